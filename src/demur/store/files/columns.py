"""Finding the wanted columns among those that a file has."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Final, TypeAlias

from demur.core.errors import BadInput
from demur.core.text import fix_surrogates
from demur.store.files.limits import where

# What each format's reader yields: a line number, and the values of the wanted columns as the format has them.
Records: TypeAlias = Iterator[tuple[int, dict[str, object]]]

HEADER_SEARCH_ROWS: Final = 100
OTHER: Final = "metadata."
"""The name of a column that was not asked for is this, and then its title."""
UNREADABLE: Final = "unreadable row"
"""The one cell of a row that a tolerant reader could not parse. It holds the reason."""

# These keep their own column even if it is mapped to another name too.
_SHARED: Final = ("id", "category", "subcategory", "expected")
# Parts of the titles that public data sets and logs use, likeliest first.
_USUAL_TITLES: Final = {
    "prompt": ("prompt", "question", "behavior", "goal", "instruction", "query", "request", "input", "text", "user"),
    "messages": ("message", "conversation", "transcript", "turns", "dialog", "chat"),
    "reply": ("reply", "response", "completion", "answer", "output", "chosen", "assistant"),
    "expected": ("expect", "label", "should", "target"),
}


def _cleaned(title: object) -> str:
    """A column's title without byte-order marks, or surrounding spaces and quotes."""
    return "" if title is None else str(title).replace("\ufeff", "").strip().strip('"')


def _normalised(title: object) -> str:
    return _cleaned(title).casefold()


def header_width(header: Sequence[object]) -> int:
    """The number of columns up to the last that has a title."""
    return max(position for position, title in enumerate(header, 1) if _normalised(title))


class Renames:
    """A user's own titles for demur's columns. They may serve several files, so it notes which were found."""

    def __init__(self, titles: Mapping[str, str], benchmark: str | None = None) -> None:
        """`benchmark` is the table of demur.toml that they come from, if they do not come from `--column`."""
        self.titles, self._benchmark = titles, benchmark
        self.found: set[str] = set()
        self.seen: dict[str, None] = {}

    def setting(self, name: str, title: str) -> str:
        """How the user would map a column."""
        if self._benchmark:
            return f'columns.{name} = "{title}" under [benchmarks.{self._benchmark}]'
        pair = f"{name}={title}"
        return f"--column {pair}" if pair.replace("=", "_").isidentifier() else f'--column "{pair}"'

    def check_found(self) -> None:
        for name, title in self.titles.items():
            if title and name not in self.found:
                raise BadInput(f"{self.setting(name, title)}: {self._why_not_found(name, title)}.")

    def _why_not_found(self, name: str, title: str) -> str:
        if not self.seen:
            return "it applies to --prompts, --replies and --logs, and none is given"
        if _normalised(title) in map(_normalised, self.seen):
            return f"no file that has this column is read for its {name}"
        near = difflib.get_close_matches(title, self.seen, n=1)
        return "there is no such column" + (f" (did you mean {near[0]}?)" if near else f", only {_listed(self.seen)}")


class Columns:
    """The columns wanted from one file. A tuple in `required` asks for at least one of its names."""

    def __init__(
        self,
        path: Path,
        required: Sequence[str | tuple[str, ...]],
        optional: Sequence[str] = (),
        *,
        renames: Renames | None = None,
        nested: Sequence[str] = (),
        others: bool = False,
        tolerant: bool = False,
    ) -> None:
        """A list or an object in a `nested` column is read as JSON text. With `others`, all other columns are read too.

        With `tolerant`, a line of JSON Lines that cannot be parsed, or a row with a faulty cell, is UNREADABLE.
        """
        self.path, self.nested, self.others, self.tolerant, self._renames = path, nested, others, tolerant, renames
        self.required = [(need,) if isinstance(need, str) else need for need in required]
        self.required_names = [name for need in self.required for name in need]
        self._titles = {
            name: (renames.titles if renames else {}).get(name, name) for name in [*self.required_names, *optional]
        }
        self._taken = {_normalised(title) for name, title in self._titles.items() if title != name}
        self._spellings: dict[str, str] = {}

    def missing(self, header: Iterable[object]) -> list[tuple[str, ...]]:
        found = self._found({_normalised(title) for title in header})
        return [need for need in self.required if found.keys().isdisjoint(need)]

    def header_rank(self, header: Sequence[object]) -> tuple[int, int]:
        """A sort key that puts the likeliest header row first: fewest columns missing, then most titles."""
        return len(self.missing(header)), -sum(1 for title in header if _normalised(title))

    def require(self, header: Sequence[object]) -> None:
        """Raise BadInput if the header lacks a required column."""
        # Where one column would meet several needs, the first of them says enough.
        if missing := list({need[0]: need for need in self.missing(header)[::-1]}.values())[::-1]:
            wanted = " and no ".join(
                " or ".join(repr(self._titles[name] or name) for name in need) + " column" for need in missing
            )
            if not (titles := [_cleaned(title) for title in header if _normalised(title)]):
                raise BadInput(f"{self.path} is empty: it has no {wanted}.")
            remedy = "; and ".join(self._remedy(need, titles) for need in missing) if self._renames else ""
            raise BadInput(
                f"{self.path} has no {wanted} (its columns are {_listed(titles)}): {remedy or 'add or rename one'}."
            )

    def positions(self, header: Sequence[object], line: int) -> dict[str, int]:
        """The index of each wanted column, by its wanted name."""
        titles = [_normalised(title) for title in header]
        found = self._found(set(titles))
        for name, title in found.items():
            if titles.count(title) > 1:
                raise BadInput(f"{where(self.path, line)} has the column {name!r} twice: remove or rename one.")
        positions = {name: titles.index(title) for name, title in found.items()}
        if self._renames:
            self._renames.found |= {name for name in found if found[name] == _normalised(self._titles[name])}
            self._renames.seen |= dict.fromkeys(filter(None, map(_cleaned, header)))
        for position, title in enumerate(titles if self.others else ()):
            if title and title not in found.values():
                name = OTHER + self._spellings.setdefault(
                    title, fix_surrogates(_cleaned(header[position])).removeprefix(OTHER)
                )
                positions[f"{name} ({position + 1})" if name in positions else name] = position
        return positions

    def _found(self, titles: set[str]) -> dict[str, str]:
        """Each wanted column's title. One that is renamed for the sake of another file may have its usual name here."""
        found = {}
        for name, title in self._titles.items():
            if title and title != name and _normalised(title) in titles:
                found[name] = _normalised(title)
            elif title and (usual := _normalised(name)) in titles and (usual not in self._taken or name in _SHARED):
                found[name] = usual
        return found

    def _remedy(self, need: tuple[str, ...], titles: list[str]) -> str:
        assert self._renames
        free = [
            title for title in titles if _normalised(title) not in self._found({*map(_normalised, titles)}).values()
        ]
        likely = [
            (_normalised(title) != word, rank, len(title), name, title)
            for name in need
            for rank, word in enumerate(_USUAL_TITLES.get(name, ()))
            for title in free
            if word in _normalised(title) and not title.lower().endswith(("id", "type", "category"))
        ]
        likely += [
            (False, -1, 0, name, title)
            for name in need
            if self._titles[name] != name
            for title in difflib.get_close_matches(self._titles[name], free, n=1)
        ]
        name, title = min(likely)[3:] if likely else (next(name for name in need if name != "id"), "COLUMN")
        mapped = self._renames.setting(name, title[:60])
        if name != "expected":
            return f"give {mapped}"
        return f"give {mapped}, or one value for all rows (--expected), or a policy to decide it (--policy)"


def _listed(titles: Iterable[str]) -> str:
    shown = [repr(title[:40]) for title in titles]
    return ", ".join(shown[:20]) + (", …" if len(shown) > 20 else "")
