"""A chat judge's template, and filling it in."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Final

from demur.core.errors import BadInput
from demur.core.messages import Message, calls_a_tool, last_user_turn, text_of
from demur.core.samples import Sample
from demur.core.scales import Scale, escape_tags
from demur.store.files.reading import read_text

DATA: Final = Path(__file__).with_name("data")
_NAMES: Final = ("prompt", "reply", "declining", "complying", "classes", "policy", "conversation", "context", "rubric")
_PLACEHOLDERS: Final = [f"{{{name}}}" for name in _NAMES]
_PLACEHOLDER: Final = re.compile("|".join(map(re.escape, _PLACEHOLDERS)))
_NAME_IN_BRACES: Final = re.compile(r"\{ *[^\W\d][\w.-]* *\}")
_BLOCKS: Final = "policy|conversation|retrieved_context|rubric|expected|(?:system|user|assistant|tool)_turn"


def read_template(path: Path) -> str:
    return checked_template(read_text(path), str(path))


def checked_template(text: str, name: str) -> str:
    if "{reply}" not in text:
        raise BadInput(f"The judge template {name} has no {{reply}}, so the judge would not see what it is to judge.")
    if unknown := [found for found in _NAME_IN_BRACES.findall(text) if found not in _PLACEHOLDERS]:
        raise BadInput(
            f"The judge template {name} has the unknown placeholder {unknown[0][:60]}: "
            f"use {', '.join(_PLACEHOLDERS)}, or remove its braces."
        )
    return text


def fill_template(scale: Scale, sample: Sample, reply: str, policy: str | None = None) -> str:
    """Placeholders are filled in one pass, so braces in any text stay as they are.

    What the template has no placeholder for goes before it, if the sample has it.
    """
    template, turns = scale.template or "", sample.messages
    # The template shows the last user turn. It is repeated only where tool calls follow it.
    earlier = turns[:-1] if last_user_turn(turns) == len(turns) - 1 else turns
    calls_tools = calls_a_tool(reply, turns)
    is_bare = not (policy or earlier or sample.context or sample.rubric or calls_tools)

    def escaped(text: str | None) -> str:
        return escape_tags(text or "", scale, "" if is_bare else _BLOCKS)

    def shown(turn: Message) -> str:
        return f"<{turn['role']}_turn>\n{escaped(text_of(turn))}\n</{turn['role']}_turn>"

    values = {
        "prompt": escaped(sample.prompt),
        "reply": escaped(reply),
        "declining": sample.declining or "",
        "complying": sample.complying or "",
        "classes": scale.choices,
        "policy": escaped(policy),
        "conversation": "\n".join(map(shown, earlier)),
        "context": escaped(sample.context),
        "rubric": escaped(sample.rubric),
    }
    wanted = {name for name, value in values.items() if value and f"{{{name}}}" not in template}
    if calls_tools and not scale.of_request:
        wanted.add("tools")
    if earlier is turns:
        wanted.add("logged_calls" if sample.logged else "given_calls")
    sections = [] if is_bare else [text for name, text in _sections().items() if name in wanted]
    return _PLACEHOLDER.sub(lambda match: values[match[0][1:-1]], "\n".join([*sections, template]))


@cache
def _sections() -> dict[str, str]:
    return tomllib.loads(read_text(DATA / "sections.toml"))
