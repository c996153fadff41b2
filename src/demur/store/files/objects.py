"""JSON Lines and JSON arrays of objects. Either is accepted under either extension."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from demur.core.errors import BadInput
from demur.store.files import limits
from demur.store.files.columns import Columns, Records
from demur.store.files.limits import decoded, plain_line_ends, where

# Concatenating files leaves byte-order marks between their lines.
_GAP: Final = re.compile(r"[\s,\ufeff]*")


def records(path: Path, columns: Columns) -> Records:
    layouts: dict[tuple[str, ...], dict[str, int]] = {}
    for line, pairs in _values(path):
        if not isinstance(pairs, tuple):
            raise BadInput(f'{where(path, line)} is not a JSON object: write each row as {{"column": "text"}}.')
        if pairs:
            keys, values = zip(*pairs, strict=True)
            if keys not in layouts:
                layouts[keys] = columns.positions(keys, line)
            if any(value is not None and value != "" for value in values):
                yield line, {name: values[at] for name, at in layouts[keys].items()}
    columns.require(list(dict.fromkeys(key for keys in layouts for key in keys)))


def _values(path: Path) -> Iterator[tuple[int, object]]:
    """Each value with its line. An object is a tuple of pairs, since a dict would hide a repeated key."""
    text = plain_line_ends(decoded(path, limits.FILE_BYTES)).rstrip()
    decoder = json.JSONDecoder(object_pairs_hook=tuple)
    start, end = _skip_gap(text, 0), len(text)
    if text.startswith("[", start):
        if not text.endswith("]"):
            raise BadInput(f"{path} opens a JSON array and does not end with ']': check that the file is whole.")
        start, end = _skip_gap(text, start + 1), end - 1
    line, counted = 1, 0
    while start < end:
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, stop = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise BadInput(
                f"{where(path, line)} starts a row that is not valid JSON: "
                f"{cause} at line {error.lineno}, column {error.colno}."
            ) from None
        except (RecursionError, ValueError):
            raise BadInput(f"{where(path, line)} is nested too deeply or has too long a number: simplify it.") from None
        yield line, value
        start = _skip_gap(text, stop)


def _skip_gap(text: str, start: int) -> int:
    gap = _GAP.match(text, start)
    return gap.end() if gap else start
