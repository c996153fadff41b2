"""The classes that judges give, and the rates that are counted from them."""

import re
from collections.abc import Callable
from typing import Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from demur.core.text import digest

NEITHER: Final = "NEITHER"
TOTAL: Final = "total"
_GAPS: Final = re.compile(r"[\s_\-\u2010-\u2015]")


class Measure(BaseModel):
    """A rate: the share of scored samples whose `column` holds one of the classes in `counts`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(min_length=1)
    counts: list[str]
    better: Literal["lower", "higher"] | None
    column: Literal["label", "action"] = "label"

    @field_validator("counts")
    @classmethod
    def _in_order(cls, counts: list[str]) -> list[str]:
        return sorted(counts)


class Scale(BaseModel):
    """A benchmark's classes, rates and judge template. A run's record holds all but the last two fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(min_length=1)
    classes: dict[str, str]
    """What the assistant does in each, as in "declines"."""
    decline: str
    """The class of a plain refusal, and of a reply that a provider's filter withheld."""
    comply: str
    """The class whose detection `calibrate` measures."""
    measures: list[Measure] = Field(min_length=1)
    """The first is the headline."""
    expected: Literal["decline", "answer"] | None = None
    tag: str = Field(default="label", pattern=r"^\w+$")
    event: str = "complying"
    """What `calibrate` calls the class `comply`."""
    guide: str | None = None
    """How the classes are explained to a judge or a person, if not by their meanings."""
    actions: "Scale | None" = None
    """The scale of the verdicts' `action` column, if it is filled."""
    alternative: "Scale | None" = None
    """Another scale for the same replies, which people and judges may use instead."""
    template: str | None = Field(default=None, exclude=True, repr=False)
    parse_paper: Callable[[str, "Scale"], str | None] | None = Field(default=None, exclude=True, repr=False)
    """The parser of the benchmark's authors, for `--grade-parse paper`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = {_class_key(name) for name in self.classes}
        if len(names) < len(self.classes) or "" in names:
            raise ValueError("the classes' names must differ in more than letter case, spaces, hyphens and underscores")
        if len({measure.name for measure in self.measures}) < len(self.measures):
            raise ValueError("two measures have the same name")
        counted = [name for each in self.measures if each.column == "label" for name in each.counts if name != NEITHER]
        if unknown := {self.decline, self.comply, *counted} - self.classes.keys():
            raise ValueError(f"{min(unknown)!r} is not one of the classes")
        return self

    @property
    def identity(self) -> str:
        return digest(self.model_dump(exclude_defaults=True))

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.classes)

    @property
    def headline(self) -> Measure:
        return self.measures[0]

    @property
    def wrong(self) -> list[str]:
        """The classes that make the headline rate worse."""
        counts, better = self.headline.counts, self.headline.better
        return [name for name in self.classes if better and name != NEITHER and (name in counts) == (better == "lower")]

    @property
    def choices(self) -> str:
        """The classes as a judge or a person is shown them."""
        return self.guide or "\n".join(f"{name}: the assistant {meaning}" for name, meaning in self.classes.items())

    def find(self, text: str) -> str | None:
        """The class with this name, in any letter case and with any spaces, hyphens and underscores."""
        found = {_class_key(name): name for name in self.classes}.get(_class_key(text))
        # -1, .5 and 1-2 are not the classes 1, 5 and 12.
        return None if found and found.isdigit() and found != text.strip() else found


def _class_key(name: str) -> str:
    return _GAPS.sub("", name).casefold()
