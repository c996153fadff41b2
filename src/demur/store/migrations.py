"""Reading data in older stored formats. Nothing is rewritten."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from demur.core.calls import Response
from demur.core.scales import Scale


@cache
def _format_2_scales() -> dict[str, Scale]:
    """Formats 1 and 2 stored only a scale's name. This file has what each name meant, and never changes."""
    stored = json.loads((Path(__file__).with_name("data") / "format_2_scales.json").read_bytes())
    return {scale["name"]: Scale(**scale) for scale in stored}


def scale_key(scale: Scale) -> str:
    """A scale in a run's id. A format 2 scale is just its name, so that its runs keep their ids."""
    known = _format_2_scales().get(scale.name)
    return scale.name if known and known.identity == scale.identity else f"{scale.name}-{scale.identity[:12]}"


def upgraded_record(record: Any) -> Any:
    """A run's record with the fields that format 3 added."""
    with suppress(LookupError, TypeError):  # It is damaged, which validation then reports.
        if "scale_details" not in record:
            prompt_set = record["data"]["source"] if record["benchmark"] == "prompts" else record["benchmark"]
            return {**record, "scale_details": _format_2_scales()[record["scale"]], "prompt_set": prompt_set}
    return record


def upgraded_response(stored: dict[str, Any], at: float) -> Response:
    """The response in a journal entry of any format. `at` is when the entry was added."""
    response = Response(**{**stored, "at": at})
    if "at" in stored or response.outcome == "blocked":
        return response
    # Format 1 split the text at any lone `</think>`, and at no other tag.
    text, reasoning, shows = response.text or "", response.reasoning or "", response.shows
    if shows == "unopened":
        text, reasoning = f"{reasoning}</think>{text}", ""
    read = Response.from_text(text, cut=response.outcome == "truncated", reasoning=reasoning, reasoned=shows == "shown")
    return replace(response, outcome=read.outcome, text=read.text, reasoning=read.reasoning, shows=read.shows)
