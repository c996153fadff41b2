"""Parquet files. A few hundred bytes can unpack to gigabytes, so a file is measured before its rows are read."""

from pathlib import Path
from typing import Any, BinaryIO, Final

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from demur.core.errors import BadInput
from demur.store.files import limits
from demur.store.files.columns import Columns, Records
from demur.store.files.limits import check_rows, check_size, opened
from demur.store.files.parquet_pages import pages

_BATCH_BYTES: Final = 32 * 2**20
_MAX_NUMBER_BYTES: Final = 32
_MAX_TEXT_BYTES: Final = 4 * limits.TEXT_CHARACTERS
_ALWAYS_ALLOWED_BYTES: Final = 256 * 2**20
_MAX_COMPRESSION: Final = 100


def records(path: Path, columns: Columns) -> Records:
    with opened(path, limits.FILE_BYTES) as source:
        try:
            file = pq.ParquetFile(source, pre_buffer=False)
            check_rows(path, file.metadata.num_rows)
            header = file.schema_arrow.names
            columns.require(header)
            titles = {name: header[at] for name, at in columns.positions(header, 1).items()}
            longest = _longest_cell(path, source, file, _chunks(path, file, titles))
            size = _batch_rows(longest, 2048)
            batches = file.iter_batches(size, columns=(wanted := list(titles.values())), use_threads=False)
            named = (batch.select(wanted).rename_columns(list(titles)) for batch in batches)
            yield from enumerate((row for batch in named for row in batch.to_pylist()), 1)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError, OverflowError):
            raise BadInput(f"{path} is damaged or is not a Parquet file: write it again.") from None


def _batch_rows(cell_bytes: int, most: int) -> int:
    return min(_BATCH_BYTES // (cell_bytes + 1) + 1, most)


def _chunks(path: Path, file: Any, titles: dict[str, str]) -> dict[str, list[Any]]:
    """Each wanted column's chunks, by title. Lists and wide binary types are rejected: a cell can have any size."""
    plain = {
        column.path: number
        for number, column in enumerate(file.schema)
        if not column.max_repetition_level and column.length <= _MAX_NUMBER_BYTES
    }
    for name, title in titles.items():
        if title not in plain:
            raise BadInput(f"{path} has a {name!r} column that is neither text nor numbers: write it as text.")
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    return {title: [group.column(plain[title]) for group in groups] for title in titles.values()}


def _longest_cell(path: Path, source: BinaryIO, file: Any, chunks: dict[str, list[Any]]) -> int:
    """In bytes. Rejects a file whose actual rows exceed a limit, whatever its footer says."""
    page = _largest_shared_page(path, source, [chunk for column in chunks.values() for chunk in column])
    longest = unpacked = 0
    for title, column in chunks.items():
        # Read as a dictionary, a repeated text is held once. Delta encodings cannot be read that way, so they go in
        # batches that are small enough even if every cell fills a shared page.
        delta = any(encoding.endswith("BYTE_ARRAY") for chunk in column for encoding in chunk.encodings)
        reader = pq.ParquetFile(source, metadata=file.metadata, read_dictionary=[] if delta else [title])
        rows = 0
        for batch in reader.iter_batches(_batch_rows(page if delta else 0, 2**17), columns=[title], use_threads=False):
            check_rows(path, rows := rows + batch.num_rows)
            lengths = _lengths(batch[0])
            longest = max(longest, pc.max(lengths).as_py() or 0)
            check_size(path, unpacked := unpacked + (pc.sum(lengths).as_py() or 0), limits.FILE_BYTES)
    return longest


def _largest_shared_page(path: Path, source: BinaryIO, chunks: list[Any]) -> int:
    largest, unpacked, most = 0, 0, _ALWAYS_ALLOWED_BYTES + _MAX_COMPRESSION * path.stat().st_size
    for page in (page for chunk in chunks for page in pages(source, chunk)):
        largest, unpacked = max(largest, page.size if page.shared else 0), unpacked + page.size
        check_size(path, unpacked, limits.FILE_BYTES)
        check_rows(path, page.values)
        if page.size > _MAX_TEXT_BYTES * (page.values + 1):
            raise BadInput(f"{path} has a cell longer than the limit of {limits.TEXT_CHARACTERS:,} characters.")
        if unpacked > most:
            raise BadInput(
                f"{path} unpacks to more than the limit of {_MAX_COMPRESSION} times its size: "
                "look for a huge cell, or write it without compression."
            )
    return largest


def _lengths(cells: Any) -> Any:
    """The bytes in each cell that holds text."""
    if pa.types.is_dictionary(cells.type):
        return _lengths(cells.dictionary).take(cells.indices)
    cells = getattr(cells, "storage", cells)
    if pa.types.is_primitive(cells.type) or pa.types.is_decimal(cells.type):
        return pa.nulls(len(cells), pa.int64())
    return pc.binary_length(cells.cast(pa.large_binary()))
