"""Excel workbooks, read and written."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, Final

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils.escape import unescape

from demur.core.errors import BadInput
from demur.store.files import limits
from demur.store.files.columns import HEADER_SEARCH_ROWS, OTHER, Columns, Records, header_width
from demur.store.files.limits import check_rows, check_size, opened, where

SHEET_ROWS: Final = 1_048_576
CELL_UNITS: Final = 32_767  # of UTF-16

_CHUNK_BYTES: Final = 16 * 2**20
"""More than the longest cell takes, even if every character is escaped."""
_ALWAYS_ALLOWED_TAGS: Final = 200_000
_TAGS_PER_BYTE: Final = 4
_NOT_TEXT: Final = {"f": "a formula", "e": "an error", "d": "a date or time"}
# What XML cannot carry or would change, and the underscore of text that looks like an escape.
_NEEDS_ESCAPE: Final = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def records(path: Path, columns: Columns) -> Records:
    with opened(path, limits.FILE_BYTES) as file, warnings.catch_warnings():
        # openpyxl warns of styles and drop-down lists that it would lose on saving.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            _check_archive(path, file)
            book = openpyxl.load_workbook(file, read_only=True, keep_links=False)
            yield from _rows(path, columns, *_find_table(path, book.worksheets, columns))
        except (BadInput, MemoryError):
            raise
        except Exception:  # openpyxl lets through whatever its zip, XML and type checks raise.
            raise BadInput(
                f"{path} is damaged, has a password or is not an Excel workbook: save it again as .xlsx."
            ) from None


def _find_table(path: Path, sheets: Sequence[Any], columns: Columns) -> tuple[Any, int, Sequence[object]]:
    """The one sheet that has the required columns, the row of its header, and the header."""
    tables = []
    nearest: Sequence[object] = ()
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs state a wrong size, and rows beyond it would be lost.
        for line, header in enumerate(islice(sheet.values, HEADER_SEARCH_ROWS), 1):
            titles = [title for title in header if title is not None]
            nearest = min(nearest, titles, key=columns.header_rank)
            if any(titles) and not columns.missing(titles):
                tables.append((sheet, line, header))
                break
    if len(tables) > 1:
        names = ", ".join(repr(sheet.title) for sheet, _, _ in tables)
        raise BadInput(f"{path} has several sheets with the wanted columns ({names}): keep one.")
    columns.require(nearest)
    return tables[0]


def _rows(path: Path, columns: Columns, sheet: Any, header_line: int, header: Sequence[object]) -> Records:
    positions = columns.positions(header, header_line)
    unescaped = lru_cache(unescape)  # Every row may refer to one shared string.
    rows = sheet.iter_rows(min_row=header_line + 1, max_col=header_width(header))
    for line, cells in enumerate(rows, header_line + 1):
        if line > SHEET_ROWS:  # Empty rows count here, or one far-off cell would take hours to reach.
            check_rows(path, line)
        if line * len(cells) > limits.SHEET_CELLS:
            raise BadInput(
                f"{path} spans more than the limit of {limits.SHEET_CELLS:,} cells, empty ones included: "
                "delete the rows and columns that are not used."
            )
        if any(cell.value is not None and str(cell.value).strip() for cell in cells):
            yield line, {name: _value(path, name, cells[at], unescaped) for name, at in positions.items()}


def _value(path: Path, name: str, cell: Any, unescaped: Callable[[str], str]) -> object:
    if cell.value is None:
        return ""
    if cell.data_type in _NOT_TEXT and not name.startswith(OTHER):
        raise BadInput(
            f"{where(path, cell.row)} has {_NOT_TEXT[cell.data_type]} in cell {cell.coordinate}, where text is wanted: "
            "format the column as Text and enter the value itself."
        )
    return unescaped(cell.value) if isinstance(cell.value, str) else cell.value


def write(rows: Iterable[Sequence[object]], file: BinaryIO) -> None:
    """Write one sheet, header first, in which text is never a formula."""
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("demur")
    sheet.freeze_panes = "A2"
    for row in rows:
        sheet.append([_text_cell(sheet, value) if isinstance(value, str) else value for value in row])
    book.save(file)


def _text_cell(sheet: Any, text: str) -> Any:
    cell: Any = WriteOnlyCell(sheet, _fit_to_cell(text))
    cell.data_type = "s"
    cell.quotePrefix = True  # It stays text when someone edits it, too.
    return cell


def _fit_to_cell(text: str) -> str:
    """Escape the text for Excel. If it is too long for a cell, truncate it and add a note that says so."""
    keep, note = len(text), ""
    while True:
        escaped = _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text[:keep]) + note
        units = len(escaped.encode("utf-16-le")) // 2
        if units <= CELL_UNITS:
            return escaped
        keep = keep * CELL_UNITS // units
        note = f"… [{len(text) - keep:,} more characters do not fit in a cell: export to .jsonl for the whole text]"


def _check_archive(path: Path, file: BinaryIO) -> None:
    """Reject a workbook that unpacks to too many bytes, too long a text, or too many tags for its size."""
    archive = zipfile.ZipFile(file)
    check_size(path, sum(part.file_size for part in archive.infolist()), limits.FILE_BYTES)
    unpacked, tags, max_tags = 0, 0, _ALWAYS_ALLOWED_TAGS + _TAGS_PER_BYTE * path.stat().st_size
    for part in archive.infolist():
        if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("Workbooks use no other compression, and zipfile unpacks others all at once.")
        part.file_size = limits.FILE_BYTES + 1  # The stated size may be false.
        with archive.open(part) as source:
            while chunk := source.read(_CHUNK_BYTES):
                unpacked += len(chunk)
                check_size(path, unpacked, limits.FILE_BYTES)
                if len(chunk) == _CHUNK_BYTES and b"<" not in chunk:
                    raise BadInput(
                        f"{path} has a text longer than the limit of {limits.TEXT_CHARACTERS:,} characters: shorten it."
                    )
                if b"<!ENTITY" in chunk and not part.filename.endswith(".svg"):
                    raise BadInput(
                        f"{path} defines XML entities, which can unpack to any size: save it again as .xlsx."
                    )
                # An attribute takes about a quarter of the memory that a tag does.
                tags += chunk.count(b"<") + chunk.count(b'="') // 4
                if tags > max_tags:
                    raise BadInput(
                        f"{path} unpacks to more than the limit of {_TAGS_PER_BYTE} XML tags for each of its bytes: "
                        "save it again in a spreadsheet program, or as CSV."
                    )
