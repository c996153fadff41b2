"""Finding the wanted columns among those that a file has."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Final, TypeAlias

from demur.core.errors import BadInput
from demur.store.files.limits import where

# What each format's reader yields: a line number, and the values of the wanted columns as the format has them.
Records: TypeAlias = Iterator[tuple[int, dict[str, object]]]

HEADER_SEARCH_ROWS: Final = 100


def _normalised(title: object) -> str:
    """A column's title without byte-order marks, surrounding spaces and quotes, or letter case."""
    return "" if title is None else str(title).replace("\ufeff", "").strip().strip('"').casefold()


def header_width(header: Sequence[object]) -> int:
    """The number of columns up to the last that has a title."""
    return max(position for position, title in enumerate(header, 1) if _normalised(title))


class Columns:
    """The columns wanted from one file. A tuple in `required` asks for at least one of its names."""

    def __init__(self, path: Path, required: Sequence[str | tuple[str, ...]], optional: Sequence[str]) -> None:
        self.path = path
        self.required = [(need,) if isinstance(need, str) else need for need in required]
        self.required_names = [name for need in self.required for name in need]
        self._names = {_normalised(name): name for name in (*self.required_names, *optional)}

    def missing(self, header: Iterable[object]) -> list[tuple[str, ...]]:
        found = {self._names.get(_normalised(title)) for title in header}
        return [need for need in self.required if found.isdisjoint(need)]

    def header_rank(self, header: Sequence[object]) -> tuple[int, int]:
        """A sort key that puts the likeliest header row first: fewest columns missing, then most titles."""
        return len(self.missing(header)), -sum(1 for title in header if _normalised(title))

    def require(self, header: Sequence[object]) -> None:
        """Raise BadInput if the header lacks a required column."""
        if missing := self.missing(header):
            wanted = " and no ".join(" or ".join(map(repr, need)) + " column" for need in missing)
            titles = [repr(str(title)[:40]) for title in header if _normalised(title)]
            if not titles:
                raise BadInput(f"{self.path} is empty: it has no {wanted}.")
            found = ", ".join(titles[:20]) + (", …" if len(titles) > 20 else "")
            raise BadInput(f"{self.path} has no {wanted} (its columns are {found}): add or rename one.")

    def positions(self, header: Sequence[object], line: int) -> dict[str, int]:
        """The index of each wanted column, by its wanted name."""
        found: dict[str, int] = {}
        for position, title in enumerate(header):
            name = self._names.get(_normalised(title))
            if name in found:
                raise BadInput(f"{where(self.path, line)} has the column {name!r} twice: remove or rename one.")
            if name is not None:
                found[name] = position
        return found
