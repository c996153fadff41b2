"""Writing files for users: atomically, and readable by their owner only."""

import csv
import io
import json
import math
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Final

from demur.core.errors import BadInput
from demur.core.text import fix_surrogates

if TYPE_CHECKING:
    import pyarrow as pa

_FORMULA: Final = re.compile(r"[\t\r]|[\s\x00]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
# JSON may hold these raw, but some readers of lines break at them.
_LINE_BREAK: Final = re.compile("[\x85\u2028\u2029]")


def write_text(text: str, path: Path) -> None:
    with _output_file(path) as file:
        file.write(fix_surrogates(text).encode())


def check_writable(path: Path) -> None:
    """For a file that is written only after calls have been paid for."""
    if path.is_dir() or not os.access(Path(os.path.realpath(path)).parent, os.W_OK):
        raise BadInput(f"Cannot write {path}: name a file in a folder that exists and can be written to.")


def write_table(table: "pa.Table", path: Path) -> None:
    """Write a table in the format that the extension names.

    JSON Lines and Parquet keep the exact text. In CSV and .xlsx no text is a formula, and a list is JSON text.
    """
    if path.suffix.lower() not in _WRITERS:
        raise BadInput(f"Cannot tell a format from the name {path}: end it in one of {', '.join(_WRITERS)}.")
    with _output_file(path) as file:
        _WRITERS[path.suffix.lower()](table, file)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A private file that replaces `path` once it is complete."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".demur-")
    try:
        with open(descriptor, "wb") as file:
            yield file
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


@contextmanager
def _output_file(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"Cannot write {path}: it is a folder or a device. Name a file.")
        with atomic_write(Path(os.path.realpath(path))) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from None


def _records(table: "pa.Table") -> Iterator[dict[str, object]]:
    """The rows, with null for NaN and infinity, which neither JSON nor a spreadsheet has."""
    for batch in table.to_batches(max_chunksize=1024):
        for row in batch.to_pylist():
            yield {name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in row.items()}


def _json(value: object) -> str:
    return _LINE_BREAK.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False, default=str))


def _grid(table: "pa.Table") -> Iterator[list[object]]:
    """The header and the rows, as values that a spreadsheet's cell can hold."""
    yield table.column_names
    for row in _records(table):
        yield [_cell(value) for value in row.values()]


def _cell(value: object) -> object:
    if value is None or isinstance(value, str | int | float):
        return value
    return _json(value) if isinstance(value, list | dict) else str(value)


def _write_csv(table: "pa.Table", file: BinaryIO) -> None:
    # Excel takes a file without the byte-order mark for the local code page.
    text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    # Quoting all text keeps a cell whole in programs that also split at semicolons and tabs.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in _grid(table)
    )
    text.detach()


def _write_xlsx(table: "pa.Table", file: BinaryIO) -> None:
    from demur.store.files import workbook

    if table.num_rows >= workbook.SHEET_ROWS:
        raise BadInput(f"A sheet cannot hold {table.num_rows:,} rows: write .csv, .jsonl or .parquet instead.")
    workbook.write(_grid(table), file)


def _write_jsonl(table: "pa.Table", file: BinaryIO) -> None:
    file.writelines(f"{_json(row)}\n".encode() for row in _records(table))


def _write_parquet(table: "pa.Table", file: BinaryIO) -> None:
    import pyarrow.parquet as pq

    pq.write_table(table, file)


_WRITERS: Final[dict[str, Callable[["pa.Table", BinaryIO], None]]] = {
    ".csv": _write_csv,
    ".xlsx": _write_xlsx,
    ".jsonl": _write_jsonl,
    ".parquet": _write_parquet,
}
