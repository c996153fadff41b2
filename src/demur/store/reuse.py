"""Where a judge's reviews are kept, and which of them still stand.

Each snapshot has a journal of the reviews that it uses. Each judge also has a journal for each week, with all that it
answered then, from which other snapshots borrow.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from pydantic import TypeAdapter, ValidationError

from demur.core.text import digest
from demur.store.home import Home

WEEK_SECONDS: Final = 7 * 24 * 3600


@dataclass(frozen=True)
class Reuse:
    """Which reviews stand for one snapshot and one judge with its template. Times are seconds since the epoch."""

    snapshot: str
    oldest: float = 0
    """Nothing from before this time is borrowed now."""
    rejudged: float = 0
    """The reviews that the snapshot took before this time do not stand."""
    distrusted: float = 0
    """Nor do those that it borrowed up to this time."""
    checked: float = 0
    """Those that it borrowed up to this time have passed a recheck."""
    reason: str | None = None
    """Why reviews were asked again, for the record."""
    format_1: bool = False
    """The judge read the snapshot in stored format 1, when all snapshots had one journal."""
    version: str | None = None
    """If set, reviews by any other version of the judge are asked again."""


_REUSE: Final = TypeAdapter(Reuse)


def snapshot_folder(snapshot: str, judge: str) -> str:
    return f"calls/reviews/{digest(snapshot, judge)}"


def week_folder(judge: str, when: float) -> str:
    return f"calls/reviews/{judge}-week-{int(when // WEEK_SECONDS)}"


def stored_reuse(home: Home, snapshot: str, reader: str) -> Reuse:
    with suppress(ValidationError):
        return _REUSE.validate_json(home.read(f"reuse/{digest(snapshot, reader)}.json") or b"")
    return Reuse(snapshot)


def save_reuse(home: Home, reader: str, reuse: Reuse) -> Reuse:
    stored = _REUSE.dump_json(reuse, exclude={"oldest", "format_1", "version"})
    home.write(f"reuse/{digest(reuse.snapshot, reader)}.json", stored)
    return reuse


def changed_at(home: Home, judge: str) -> float:
    """When the judge was last found to have changed. No snapshot borrows a review from before then."""
    return float(home.read_json(f"reuse/judge-{judge}.json") or 0)


def mark_changed(home: Home, judge: str, when: float) -> None:
    if when > changed_at(home, judge):
        home.write_json(f"reuse/judge-{judge}.json", when)
