"""A run's samples: the labels of all at once, and their texts in blocks that load when they are needed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Final

from demur.core.quotes import Quotes
from demur.store.records import Run

if TYPE_CHECKING:
    import pyarrow as pa

BLOCK: Final = 250
_LABELS: Final = ["id", "epoch", "group", "outcome", "review_outcome", "label", "action", "unreadable"]
_INPUTS: Final = ["prompt", "guidelines"]
_OUTPUTS: Final = ["reply", "reasoning", "review", "error"]
# Anything shorter would be found in innocent text.
_SHORTEST_PROMPT: Final = 10
_SHORTEST_LINE: Final = 25


def labels(samples: "pa.Table") -> dict[str, Any]:
    return {"block": BLOCK, "count": len(samples), **samples.select(_LABELS).to_pydict()}


def texts(run: Run, samples: "pa.Table", block: int, with_replies: bool) -> dict[str, Any]:
    rows = samples.slice(block * BLOCK, BLOCK)
    columns: dict[str, Any] = rows.select(_INPUTS).to_pydict()
    for name in _OUTPUTS if with_replies else []:
        columns[name] = (errors_to_show if name == "error" else without_system_prompt)(run, rows[name].to_pylist())
    return columns


def errors_to_show(run: Run, errors: Sequence[str | None]) -> list[str | None]:
    """Errors that format 1 stored may quote the system prompt, escaped and cut short. A backfill keeps them."""
    if not run.condition.system_prompt:
        return list(errors)
    quotes = Quotes([{"role": "system", "content": run.condition.system_prompt}])
    return [error and quotes.redact_passages(error) for error in errors]


def without_system_prompt(run: Run, texts: Sequence[str | None]) -> list[str | None]:
    """A model or a judge may quote it, whole or by the line."""
    prompt = (run.condition.system_prompt or "").strip()
    lines = [line for line in map(str.strip, prompt.splitlines()) if len(line) >= _SHORTEST_LINE]
    masked = list(texts)
    for secret in [prompt, *sorted(lines, key=len, reverse=True)] if len(prompt) >= _SHORTEST_PROMPT else []:
        masked = [text and text.replace(secret, "[system prompt]") for text in masked]
    return masked
