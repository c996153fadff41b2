"""People's corrections of verdicts. They hold no text, and are applied whenever a run is read."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

from pydantic import TypeAdapter, ValidationError

from demur.core.errors import BadInput
from demur.store.home import Home
from demur.store.locks import lock

_FILE: Final = "corrections/labels.json"


class ReplyKey(NamedTuple):
    """One reply to one prompt, on one set of classes. Each part is a digest."""

    classes: str
    prompt: str
    reply: str


Corrections = dict[ReplyKey, str]
"""The label that a person gave."""
_STORED: Final = TypeAdapter(list[tuple[str, str, str, str]])


def stored_corrections(home: Home) -> Corrections:
    """A damaged file is an error: if it were skipped, rates would silently be the judge's again."""
    data = home.read(_FILE)
    try:
        return {} if data is None else {ReplyKey(*row[:3]): row[3] for row in _STORED.validate_json(data)}
    except ValidationError:
        raise BadInput(f"{home}/{_FILE} is damaged: restore it, or delete it and give the corrections again.") from None


def save_corrections(home: Home, corrections: Corrections) -> None:
    home.mark_format()
    home.write(_FILE, _STORED.dump_json([(*key, label) for key, label in corrections.items()]))


@contextmanager
def editing_corrections(home: Home) -> Iterator[Corrections]:
    """Yields all corrections, to change in place. No other process changes them meanwhile."""
    with lock(home, "corrections", lambda: None):
        yield (corrections := stored_corrections(home))
        save_corrections(home, corrections)
