"""Reading users' input files: tables in any format, plain text and guidelines."""

import math
import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Final

from demur.core.errors import BadInput
from demur.core.messages import as_json
from demur.core.text import fix_surrogates, keyword
from demur.store.files import limits
from demur.store.files.columns import OTHER, UNREADABLE, Columns
from demur.store.files.limits import check_rows, check_size, decoded, where

# Each module has `records(path, columns)`, and is imported on use: openpyxl and pyarrow are slow to load.
_READERS: Final = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".txt": "delimited",
    ".jsonl": "objects",
    ".ndjson": "objects",
    ".json": "objects",
    ".parquet": "parquet",
    ".xlsx": "workbook",
}
# Text that is copied from a chat comes between Markdown's code fences.
_FENCE: Final = re.compile(r"```\w*")
# Spreadsheets save a ticked cell in their own language.
_TRUE: Final = {"true", "t", "yes", "y", "1", "x", "✓", "✔", "critical", "wahr", "vrai", "verdadero", "vero", "waar"}
_FALSE: Final = {"", "false", "f", "no", "n", "0", "-", "falsch", "faux", "falso", "onwaar"}


@dataclass(frozen=True, slots=True)
class FileRow:
    """One row of a user's table, and the line or row of the file on which it starts."""

    line: int
    cells: dict[str, str | None]


def read_rows(path: Path, *, required: Sequence[str | tuple[str, ...]], optional: Sequence[str] = ()) -> list[FileRow]:
    """Read the named columns of a table as text. Every row has each named column that the file has."""
    with _memory_checked(path):
        rows = list(iter_rows(Columns(path, required, optional)))
    absent = dict.fromkeys(name for row in rows for name in row.cells)
    return [row if len(row.cells) == len(absent) else FileRow(row.line, absent | row.cells) for row in rows]


def iter_rows(columns: Columns) -> Iterator[FileRow]:
    """A table's rows, as they are read. There is at least one. Whatever is ambiguous raises BadInput.

    An empty cell is "", and a null is None. JSON is known to lack a column only after its last row.
    """
    path, rows, characters = columns.path, 0, 0
    if path.suffix.lower() not in _READERS:
        raise BadInput(f"Cannot tell the format of {path} from its name: save it as one of {', '.join(_READERS)}.")
    reader = import_module(f"demur.store.files.{_READERS[path.suffix.lower()]}")
    with _memory_checked(path), closing(reader.records(path, columns)) as records:
        for rows, (line, values) in enumerate(records, 1):
            try:
                cells = {name: _cell(value, name, columns, line) for name, value in values.items()}
            except BadInput as error:
                if not columns.tolerant:
                    raise
                cells = {UNREADABLE: str(error).removeprefix(f"{where(path, line)} ").partition(":")[0]}
            check_rows(path, rows)
            # A workbook stores a repeated text once, so its size does not bound this.
            characters += sum(map(len, filter(None, cells.values())))
            check_size(path, characters, limits.FILE_BYTES)
            yield FileRow(line, cells)
    if not rows:
        raise BadInput(f"{path} has no rows below its header: add at least one.")


@contextmanager
def _memory_checked(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        traceback.clear_frames(error.__traceback__)
        raise BadInput(f"{path} does not fit in memory once it is unpacked: use a smaller file.") from None


def _cell(value: object, name: str, columns: Columns, line: int) -> str | None:
    is_other = name.startswith(OTHER)
    if isinstance(value, list | dict) and (is_other or name in columns.nested):
        try:
            value = as_json(value)
        except RecursionError:
            raise BadInput(f"{where(columns.path, line)} is nested too deeply: simplify it.") from None
    elif is_other and not isinstance(value, str | int | float | Decimal | None):
        value = str(value).removesuffix(" 00:00:00")  # A workbook's date has a time.
    return _as_text(value, name.removeprefix(OTHER), columns.path, line)


def read_text(path: Path) -> str:
    """Read a UTF-8 text file, without its byte-order mark and with "\\n" for every line end."""
    return decoded(path, limits.TEXT_FILE_BYTES)


def read_document(path: Path, what: str) -> str:
    """A text file that must say something, such as a policy or a system prompt."""
    if not (text := read_text(path).strip()):
        raise BadInput(f"The {what} {path} is empty.")
    return text


def read_guidelines(path: Path) -> list[str]:
    """Read guidelines: the `guideline` column of a table, or else one a line. There is at least one."""
    if path.suffix.lower() in _READERS.keys() - {".txt"}:
        texts = [row.cells["guideline"] for row in read_rows(path, required=["guideline"])]
    else:
        lines = read_text(path).split("\n")
        check_rows(path, len(lines))
        texts = [_as_text(text, "guideline", path, line) for line, text in enumerate(lines, 1)]
    guidelines = [text.strip() for text in texts if text and text.strip() and not _FENCE.fullmatch(text.strip())]
    if not guidelines:
        raise BadInput(f"{path} holds no guideline: add at least one.")
    return guidelines


def _as_text(value: object, name: str, path: Path, line: int) -> str | None:
    match value:
        case str() if len(value) > limits.TEXT_CHARACTERS:
            raise BadInput(
                f"{where(path, line)} has a {name!r} longer than the limit of {limits.TEXT_CHARACTERS:,} characters: "
                "shorten it."
            )
        case str():
            # Rows that share a workbook's text keep sharing it.
            return value if (text := fix_surrogates(value)) == value else text
        case None:
            return None
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):  # How pandas writes a missing value.
            return None
        case int() | float() | Decimal():
            return str(value).removesuffix(".0")
    other = " or, for a conversation, map it to `messages`" if name == "prompt" and isinstance(value, list) else ""
    raise BadInput(f"{where(path, line)} has a {name!r} that is neither text nor a number: write it as text{other}.")


def strip_zero_decimals(text: str) -> str:
    """A spreadsheet or pandas may have saved 12 as 12.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text)


def is_true(cell: str | None) -> bool | None:
    """False for an empty cell, and None for one that is neither true nor false."""
    word = strip_zero_decimals(keyword(cell)) if cell else ""
    return True if word in _TRUE else False if word in _FALSE else None


def row_id_of(row: FileRow) -> str:
    """The row's `id`, or "" if it has none."""
    return strip_zero_decimals((row.cells.get("id") or "").strip())
