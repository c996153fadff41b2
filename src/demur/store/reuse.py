"""Where a judge's reviews are cached, and which of them are still valid.

Each snapshot has a journal of the reviews that it uses. Each judge also has a journal for each week, with all its
reviews of that week. Other snapshots copy ("borrow") reviews from there.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from pydantic import TypeAdapter, ValidationError

from demur.core.text import digest
from demur.store.home import Home


@dataclass(frozen=True)
class Reuse:
    """Which cached reviews are valid for one snapshot and one judge with its template. Times are Unix times."""

    snapshot: str
    oldest: float = 0
    """Reviews older than this are not borrowed."""
    rejudged: float = 0
    """Reviews that the snapshot stored before this time are invalid."""
    distrusted: float = 0
    """Reviews that it borrowed up to this time are invalid."""
    checked: float = 0
    """Reviews that it borrowed up to this time have passed a recheck."""
    reason: str | None = None
    """Why reviews were asked again, for the record."""
    format_1: bool = False
    """The judge read the snapshot in stored format 1, when all snapshots had one journal."""
    version: str | None = None
    """If set, reviews by any other version of the judge are asked again."""


_REUSE: Final = TypeAdapter(Reuse)


def stored_reuse(home: Home, snapshot: str, judge_key: str) -> Reuse:
    with suppress(ValidationError):
        return _REUSE.validate_json(home.read(f"reuse/{digest(snapshot, judge_key)}.json") or b"")
    return Reuse(snapshot)


def save_reuse(home: Home, judge_key: str, reuse: Reuse) -> Reuse:
    stored = _REUSE.dump_json(reuse, exclude={"oldest", "format_1", "version"})
    home.write(f"reuse/{digest(reuse.snapshot, judge_key)}.json", stored)
    return reuse


def changed_at(home: Home, judge: str) -> float:
    """When the judge was last found to have changed. No snapshot borrows a review from before then."""
    return float(home.read_json(f"reuse/judge-{judge}.json") or 0)


def mark_changed(home: Home, judge: str, when: float) -> None:
    if when > changed_at(home, judge):
        home.write_json(f"reuse/judge-{judge}.json", when)
