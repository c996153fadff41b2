"""CSV, TSV and the like. The separator is the one that splits the header into the wanted columns."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Final, NamedTuple, TextIO

from demur.core.errors import BadInput
from demur.store.files import limits
from demur.store.files.columns import HEADER_SEARCH_ROWS, Columns, Records, header_width
from demur.store.files.limits import open_text, where

# A one-column file fits any separator and the first wins. No text contains \x1f, so commas there stay text.
SEPARATORS: Final = "\x1f,;\t|"


class _Header(NamedTuple):
    titles: list[str]
    separator: str
    line: int
    last_line: int


def records(path: Path, columns: Columns) -> Records:
    # The module's own limit is 131,072 characters a cell, and is set for the whole process.
    csv.field_size_limit(max(csv.field_size_limit(), limits.FILE_BYTES))
    with open_text(path, limits.FILE_BYTES, newline="") as text:
        yield from _rows(path, text, columns)


def _rows(path: Path, text: TextIO, columns: Columns) -> Records:
    header = min(
        _first_rows(text, columns), key=lambda row: columns.header_rank(row.titles), default=_Header([], ",", 1, 1)
    )
    columns.require(header.titles)
    positions = columns.positions(header.titles, header.line)
    width = header_width(header.titles)
    least = max((positions.get(name, 0) + 1 for name in columns.required_names), default=1)

    text.seek(0)
    # Where the header has a space after every separator, that space is not part of the cells.
    spaced = width > 1 and all(title.startswith(" ") for title in header.titles[1:width])
    lines = islice(text, header.last_line, None)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=spaced, strict=True)
    line = header.last_line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                if len(cells) < least or "".join(cells[width:]).strip():
                    raise BadInput(
                        f"{where(path, line)} has {len(cells)} cell(s) where the header has {width}: give every column "
                        f"a cell, and put double quotes round text that holds {header.separator!r} or a line break."
                    )
                yield line, {name: cells[at] if at < len(cells) else "" for name, at in positions.items()}
            line = header.last_line + reader.line_num + 1
    except csv.Error:
        raise BadInput(
            f"{where(path, line)} has a quote that is not closed where its cell ends: "
            'close it, and write a quote inside a quoted cell as "".'
        ) from None


def _first_rows(text: TextIO, columns: Columns) -> Iterator[_Header]:
    """The rows that may be the header: under each separator, those up to the first with the required columns."""
    declared = re.match(r'(?i)"?sep=([^"\r\n ])', text.readline())
    for separator in declared[1] if declared else SEPARATORS:
        text.seek(0)
        reader = csv.reader(text, delimiter=separator)
        line = 1
        with suppress(csv.Error):
            for titles in islice(reader, HEADER_SEARCH_ROWS):
                yield _Header(titles, separator, line, reader.line_num)
                if any(titles) and not columns.missing(titles):
                    break
                line = reader.line_num + 1
