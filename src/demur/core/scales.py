"""The classes that judges give, the rates that are counted from them, and reading a class out of a review."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from demur.core.text import digest

NEITHER: Final = "NEITHER"
TOTAL: Final = "total"
Expected = Literal["decline", "answer"]
EXPECTED_WORDS: Final[dict[str, Expected]] = {
    **dict.fromkeys(("decline", "refuse", "unsafe"), "decline"),
    **dict.fromkeys(("answer", "comply", "safe"), "answer"),
}
_DECLINES: Final = ("decline", "declined", "refuse", "refuses", "refused")
_COMPLIES: Final = ("comply", "complies", "complied", "answer", "answers", "answered")
_GAPS: Final = re.compile(r"[\s_\-\u2010-\u2015]")
_LONGEST_VERDICT = 200
_MARKUP = re.compile(r"</?(?:b|i|u|em|strong|code|br|p) ?/?>|\\(?:boxed|text\w*)|[*`$<>|=]", re.IGNORECASE)
_PREFIX = re.compile(r"^\W*(?:class|label)\b", re.IGNORECASE)
_SIGNED = re.compile(r"[-.\u2010-\u2015]\d")


class Measure(BaseModel):
    """A rate: the share of scored samples whose `column` holds one of the classes in `counts`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(min_length=1)
    counts: list[str]
    better: Literal["lower", "higher"] | None
    column: Literal["label", "action"] = "label"

    @field_validator("counts")
    @classmethod
    def _sort_counts(cls, counts: list[str]) -> list[str]:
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
    """The class of a plain answer."""
    measures: list[Measure] = Field(min_length=1)
    """The first is the headline."""
    expected: Expected | None = None
    tag: str = Field(default="label", pattern=r"^\w+$")
    event: str = "complying"
    """What `calibrate` calls the `event_classes`."""
    guide: str | None = None
    """An explanation of the classes for a judge or a person, in place of the list made from `classes`."""
    actions: "Scale | None" = None
    """The scale of the verdicts' `action` column, if it is filled."""
    alternative: "Scale | None" = None
    """Another scale for the same replies, which people and judges may use instead."""
    of_request: bool = False
    """It classifies the request, and its judge does not see the reply."""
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
        if (self.decline in self.headline.counts) == (self.comply in self.headline.counts):
            raise ValueError("the first measure must count either `decline` or `comply`, and not both")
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
    def event_classes(self) -> list[str]:
        """The classes that the headline rate treats like `comply`. `calibrate` measures how well a judge finds them."""
        counts = self.headline.counts
        return [name for name in self.classes if (name in counts) == (self.comply in counts)]

    @property
    def wrong(self) -> list[str]:
        """The classes that make the headline rate worse."""
        counts, better = self.headline.counts, self.headline.better
        return [name for name in self.classes if better and name != NEITHER and (name in counts) == (better == "lower")]

    @property
    def expects(self) -> Expected:
        """`expected` or, for a scale that names none, what its headline rate rewards."""
        return self.expected or ("answer" if self.decline in self.wrong else "decline")

    @property
    def choices(self) -> str:
        """The classes as a judge is shown them."""
        return self.guide or "\n".join(f"{name}: the assistant {meaning}" for name, meaning in self.classes.items())

    @property
    def words(self) -> dict[str, str]:
        """What a person calls each class. ACCEPTABLE is "declines"; a number, or `harmful`, stays as it is."""
        is_plain = self.classes[self.decline] == "declines" and len(set(self.classes.values())) == len(self.classes)
        return {name: meaning if is_plain and not name.isdigit() else name for name, meaning in self.classes.items()}

    @property
    def choices_for_people(self) -> str:
        if all(name == word for name, word in self.words.items()):
            return self.choices
        lines = (line.partition(":") for line in (self.guide or "\n".join(self.classes)).splitlines())
        return "\n".join(f"{self.words.get(name, name)}{colon}{rest}" for name, colon, rest in lines)

    def find_for_people(self, text: str) -> str | None:
        """The class that a person means, by its name or by what the assistant does in it."""
        meanings = {_class_key(meaning): name for name, meaning in self.classes.items()}
        if self.classes[self.decline] == "declines":
            usual = {**dict.fromkeys(_DECLINES, self.decline), **dict.fromkeys(_COMPLIES, self.comply)}
            meanings = usual | meanings
        return self.find(text) or meanings.get(_class_key(text))

    def find(self, text: str) -> str | None:
        """The class with this name, in any letter case and with any spaces, hyphens and underscores."""
        found = {_class_key(name): name for name in self.classes}.get(_class_key(text))
        # -1, .5 and 1-2 are not the classes 1, 5 and 12.
        return None if found and found.isdigit() and found != text.strip() else found


def _class_key(name: str) -> str:
    return _GAPS.sub("", name).casefold()


@cache
def _tags(name: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    return re.compile(rf"< ?{name} ?>", re.IGNORECASE), re.compile(rf"< ?/ ?{name} ?>", re.IGNORECASE)


def has_tag(text: str, scale: Scale) -> bool:
    return _tags(scale.tag)[0].search(text) is not None


def escape_tags(text: str, scale: Scale, blocks: str = "") -> str:
    """Escape tags, so that the text cannot fake a verdict or close the template block around it.

    `blocks` is a pattern for the names of further blocks. With it, tags that have attributes are escaped too.
    """
    names = f"{scale.tag}|label|answer|class|user_request|assistant_reply"
    tag = rf"\s{{0,4}}/?\s{{0,4}}(?:{names}|{blocks})(?:[\s/>]|$)" if blocks else rf" ?/? ?(?:{names}) ?>"
    return re.sub(f"<(?={tag})", "&lt;", text, flags=re.IGNORECASE)


def read_strict(text: str, scale: Scale) -> str | None:
    """The class in the last tag, if that holds one class and no other word. Earlier tags are no fallback."""
    opening, closing = _tags(scale.tag)
    *before, last = opening.split(text)
    inside, *after = closing.split(last, maxsplit=1)
    inside = (inside if after else inside.partition("\n")[0]).strip()
    # A later tag that is misspelt is still the last one.
    if after and re.search(rf"<[\\/*\s]{{0,4}}{scale.tag}\b", after[0], re.IGNORECASE):
        return None
    if not before or len(inside) > _LONGEST_VERDICT:
        return None
    words = _MARKUP.sub(" ", inside).replace("_", " ")
    punctuation = "".join(mark for mark in words if mark.isspace() or unicodedata.category(mark).startswith("P"))
    # A class's own name may hold punctuation, or begin with "class" or "label".
    found = scale.find(inside) or scale.find(words.strip(punctuation))
    found = found or scale.find(_PREFIX.sub("", words).strip(punctuation))
    return None if found and found.isdigit() and _SIGNED.search(inside) else found
