"""JSON Lines and JSON arrays of objects. Either is accepted under either extension."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, TextIO

from demur.core.errors import BadInput
from demur.store.files import limits
from demur.store.files.columns import UNREADABLE, Columns, Records
from demur.store.files.limits import open_text, where

# Concatenating files leaves byte-order marks between their lines.
_GAP: Final = re.compile(r"[\s,\ufeff]*")
_READ_CHARACTERS: Final = 2**16
_ARRAY_OF_ROWS: Final = re.compile(r"\[\s*(\{|$)")
_NOT_UTF_8: Final = re.compile("[\udc80-\udcff]")


class _Repeated(dict[str, Any]):
    """An object with a repeated key, which a plain dict would hide."""

    pairs: list[tuple[str, Any]]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) == len(pairs):
        return found
    (repeated := _Repeated(pairs)).pairs = pairs
    return repeated


def records(path: Path, columns: Columns) -> Records:
    layouts: dict[tuple[str, ...], dict[str, int]] = {}
    with open_text(path, limits.FILE_BYTES, errors="surrogateescape" if columns.tolerant else "strict") as file:
        for line, row in _values(path, file, columns.tolerant):
            if not isinstance(row, dict):
                if not columns.tolerant:
                    raise BadInput(f'{where(path, line)} is not a JSON object: write each row as {{"column": "text"}}.')
                yield line, {UNREADABLE: "is not one JSON object in UTF-8"}
            elif row:
                keys, values = zip(*getattr(row, "pairs", row.items()), strict=True)
                if keys not in layouts:
                    layouts[keys] = columns.positions(keys, line)
                if any(value is not None and value != "" for value in values):
                    yield line, {name: values[at] for name, at in layouts[keys].items()}
    columns.require(list(dict.fromkeys(key for keys in layouts for key in keys)))


def _values(path: Path, file: TextIO, tolerant: bool) -> Iterator[tuple[int, object]]:
    """Each value with its line. Only some whole lines are in memory at a time."""
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    text, start, line = "", 0, 1
    in_array: bool | None = None

    def skip_to(end: int) -> None:
        nonlocal start, line
        start, line = end, line + text.count("\n", start, end)

    def read_more() -> bool:
        nonlocal text, start
        if more := "".join(file.readlines(_READ_CHARACTERS + len(text) - start)):
            begins = text.rfind("\n", 0, start) + 1
            text, start = text[begins:] + more, start - begins
        return bool(more)

    while True:
        skip_to(_skip_gap(text, start))
        if start == len(text):
            if not read_more():
                break
        elif in_array is None:
            skip_to(start + (in_array := bool(_ARRAY_OF_ROWS.match(text, start)) if tolerant else text[start] == "["))
        elif in_array and text[start] == "]":
            in_array = False
            skip_to(start + 1)
        else:
            try:
                value, end = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                # No token spans two lines, so only an error at the very end can be for want of text.
                if error.pos == len(text) and read_more():
                    continue
                if in_array or not tolerant:
                    cause = error.msg.removesuffix(" at").removesuffix(" starting")
                    place = f"line {line + text.count(chr(10), start, error.pos)}, column {error.colno}"
                    raise BadInput(
                        f"{where(path, line)} starts a row that is not valid JSON: {cause} at {place}."
                    ) from None
                value, end = None, start
            except (RecursionError, ValueError):
                raise BadInput(
                    f"{where(path, line)} is nested too deeply or has too long a number: simplify it."
                ) from None
            if tolerant and not in_array:
                line_end = text.find("\n", end) + 1 or len(text)
                value, end = value if _skip_gap(text, end) >= line_end else None, line_end
            yield line, None if tolerant and _NOT_UTF_8.search(text, start, end) else value
            skip_to(end)
    if in_array:
        raise BadInput(f"{path} opens a JSON array and does not end with ']': check that the file is whole.")


def _skip_gap(text: str, start: int) -> int:
    gap = _GAP.match(text, start)
    return gap.end() if gap else start
