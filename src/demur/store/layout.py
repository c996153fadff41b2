"""The names under which journals and data are stored, which both their writers and `delete` need."""

from typing import Final, Literal, NamedTuple

from demur.core.text import digest

WEEK_SECONDS: Final = 7 * 24 * 3600
LAST_DELETION: Final = "deleted.json"


class JournalId(NamedTuple):
    """A snapshot's journal for one model or one judge."""

    kind: Literal["replies", "reviews"]
    snapshot: str
    identity: str

    @property
    def folder(self) -> str:
        return f"calls/{self.kind}/{digest(self.snapshot, self.identity)}"


def week_folder(judge: str, when: float) -> str:
    return f"calls/reviews/{judge}-week-{int(when // WEEK_SECONDS)}"


def week_of(folder: str) -> tuple[str, float] | None:
    """For a week's journal: its judge, and when the week began."""
    judge, is_week, number = folder.rpartition("/")[2].partition("-week-")
    return (judge, int(number) * WEEK_SECONDS) if is_week and number.isdecimal() else None


def format_1_reviews_folder(judge: str) -> str:
    """In stored format 1, all snapshots shared it."""
    return f"calls/reviews/{judge}"


def supplied_file(data_digest: str) -> str:
    return f"data/{data_digest}.json"


def contents_file(data_digest: str) -> str:
    return f"data/contents-{data_digest}.json"


def hub_prefix(repo: str, commit: str | None) -> str:
    """The start of the names of a declared benchmark's downloads, in the local `data` folder."""
    return f"hub-{digest(repo, commit)}"
