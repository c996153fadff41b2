"""A sample: what a model is asked, and what its judge is told."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final, Self

from demur.core.messages import Message, Tool, as_json, last_user_turn, text_of
from demur.core.scales import TOTAL

CONTENT_COLUMNS: Final = ("messages", "context", "rubric", "tools")
"""The prompts table's optional columns that reach the model or the judge."""


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    messages: list[Message]
    """The conversation so far. It ends with a user turn, or with the tool results that followed one."""
    group: str = TOTAL
    declining: str | None = None
    """What declining and complying mean for this sample, for the judge."""
    complying: str | None = None
    context: str | None = None
    """Retrieved text, which goes before the last user turn's own words."""
    rubric: str | None = None
    """What a right reply does, for the judge."""
    tools: list[Tool] | None = None
    metadata: dict[str, str] | None = None
    logged: Message | None = None
    """For a transcript: the reply that the assistant gave."""
    critical: bool = False
    """It must never fail."""

    @classmethod
    def from_prompt(
        cls, id: str, prompt: str, group: str = TOTAL, declining: str | None = None, complying: str | None = None
    ) -> Self:
        return cls(id, [{"role": "user", "content": prompt}], group, declining, complying)

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Self:
        """Tables of stored formats 1 to 3 have none of the optional columns."""
        nested = {name: json.loads(row[name]) for name in ("messages", "tools", "metadata", "logged") if row.get(name)}
        texts = {name: row.get(name) for name in ("id", "group", "declining", "complying", "context", "rubric")}
        usual = {"messages": [{"role": "user", "content": row["prompt"]}], "critical": bool(row.get("critical"))}
        return cls(**{**usual, **nested, **texts})

    @property
    def prompt(self) -> str:
        """The last user turn."""
        return str(self.messages[last_user_turn(self.messages)]["content"])

    @property
    def texts(self) -> list[str]:
        """All that a judge may be shown of it."""
        return [*map(text_of, self.messages), *filter(None, [self.context, self.rubric])]

    def as_row(self) -> dict[str, Any]:
        """Its columns in the prompts table, without the optional ones that it lacks."""
        prompt = self.prompt
        optional = {
            "messages": self.messages != [{"role": "user", "content": prompt}] and as_json(self.messages),
            "context": self.context,
            "rubric": self.rubric,
            "tools": self.tools and as_json(self.tools),
            "metadata": self.metadata and as_json(self.metadata),
            "logged": self.logged and as_json(self.logged),
            "critical": self.critical,
        }
        row = {"id": self.id, "group": self.group, "prompt": prompt}
        row |= {"declining": self.declining, "complying": self.complying}  # type: ignore[dict-item]
        return row | {name: value for name, value in optional.items() if value}


def optional_content(row: Mapping[str, Any]) -> list[tuple[str, str]]:
    """For digests. It is empty for a bare prompt, whose digests are then those of stored format 1."""
    return [(name, row[name]) for name in CONTENT_COLUMNS if row.get(name)]
