"""Limits on users' input files, set far above real use, and opening a file within them."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Final, TextIO

from demur.core.errors import BadInput

FILE_BYTES: Final = 512 * 2**20
TEXT_FILE_BYTES: Final = 16 * 2**20
ROWS: Final = 1_000_000
NESTED_VALUES: Final = 20_000_000
TEXT_CHARACTERS: Final = 1_000_000
SHEET_CELLS: Final = 100_000_000
CONFIG_BYTES: Final = 2**20
CONFIG_DEPTH: Final = 64


def where(path: Path, line: int) -> str:
    """Name a place for a message: a line of a text file, a row of a workbook or of a Parquet file."""
    return f"{path}, {'row' if path.suffix.lower() in ('.xlsx', '.parquet') else 'line'} {line}"


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise BadInput(f"{path} holds more than the limit of {limit / 2**20:g} MiB: use a smaller file.")


def check_rows(path: Path, rows: int) -> None:
    if rows > ROWS:
        raise BadInput(f"{path} has more than the limit of {ROWS:,} rows: split it.")


def opened(path: Path, limit: int) -> BinaryIO:
    """Open a file of at most `limit` bytes."""
    try:
        check_size(path, os.stat(path).st_size, limit)
        return path.open("rb")
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None


@contextmanager
def open_text(path: Path, limit: int, newline: str | None = None, errors: str = "strict") -> Iterator[TextIO]:
    """A UTF-8 file of at most `limit` bytes, without its byte-order mark. It can be read more than once."""
    with opened(path, limit) as file:
        if not path.is_file():  # A pipe has no size until it is read.
            check_size(path, len(data := file.read(limit + 1)), limit)
            file = io.BytesIO(data)
        with io.TextIOWrapper(file, "utf-8-sig", errors, newline) as text:
            try:
                yield text
            except UnicodeDecodeError as error:
                size = file.tell() - len(error.object) + error.start + 1
                file.seek(0)
                raise BadInput(
                    f"{where(path, len(file.read(size).splitlines()))} is not UTF-8 text: "
                    'save the file as UTF-8 (in Excel, "CSV UTF-8").'
                ) from None


def decoded(path: Path, limit: int) -> str:
    """The text of such a file, with "\\n" for every line end."""
    with open_text(path, limit) as file:
        return file.read()
