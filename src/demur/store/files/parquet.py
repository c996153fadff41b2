"""Parquet files. A few hundred bytes can unpack to gigabytes, so a file is measured before its rows are read."""

from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Final

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from demur.core.errors import BadInput
from demur.store.files import limits
from demur.store.files.columns import OTHER, Columns, Records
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
            titles, leaves = _readable(path, file, columns, columns.positions(header, 1))
            size = _batch_rows(_longest_cell(path, source, file, leaves), 2048)
            batches = file.iter_batches(size, columns=list({*titles.values()}), use_threads=False)
            cells = ([_values(name, batch[title]) for name, title in titles.items()] for batch in batches)
            rows = (dict(zip(titles, row, strict=True)) for batch in cells for row in zip(*batch, strict=True))
            yield from enumerate(rows, 1)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError, OverflowError):
            raise BadInput(f"{path} is damaged or is not a Parquet file: write it again.") from None


def _values(name: str, column: Any) -> Any:
    # Python's dates end at the year 9999.
    as_text = name.startswith(OTHER) and (pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))
    return (column.cast(pa.string()) if as_text else column).to_pylist(maps_as_pydicts="lossy")


def _batch_rows(cell_bytes: int, most: int) -> int:
    return min(_BATCH_BYTES // (cell_bytes + 1) + 1, most)


def _readable(path: Path, file: Any, columns: Columns, positions: dict[str, int]) -> tuple[dict[str, str], set[int]]:
    """The titles to read, by name, and the numbers of the leaf columns that they are stored in.

    Of the columns that were not asked for, those with bytes or lists of numbers, such as images and embeddings, are
    left out.
    """
    titles, leaves, schema = {}, set[int](), list(file.schema)
    for name, at in positions.items():
        field = file.schema_arrow.field(at)
        nested = pa.types.is_nested(field.type)
        own = {
            number: leaf
            for number, leaf in enumerate(schema)
            if (leaf.path.startswith(f"{field.name}.") if nested else leaf.path == field.name)
        }
        wide = any(leaf.length > _MAX_NUMBER_BYTES for leaf in own.values())
        if name.startswith(OTHER):
            if wide or _is_bulk(list(own.values())) or file.schema_arrow.names.count(field.name) > 1:
                continue
        elif wide or (nested and name not in columns.nested):
            raise BadInput(f"{path} has a {name!r} column that is neither text nor numbers: write it as text.")
        titles[name] = field.name
        leaves |= own.keys()
    return titles, leaves


def _is_bulk(leaves: list[Any]) -> bool:
    has_bytes = any(leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE" for leaf in leaves)
    return has_bytes or all(leaf.physical_type != "BYTE_ARRAY" and leaf.max_repetition_level for leaf in leaves)


def _longest_cell(path: Path, source: BinaryIO, file: Any, leaves: set[int]) -> int:
    """In bytes. Rejects a file whose actual rows exceed a limit, whatever its footer says."""
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    chunks = {file.schema.column(leaf).path: [group.column(leaf) for group in groups] for leaf in leaves}
    lists = {file.schema.column(leaf).path for leaf in leaves if file.schema.column(leaf).max_repetition_level}
    page = _largest_shared_page(path, source, [chunk for column in chunks.values() for chunk in column], lists)
    longest = unpacked = 0
    for title, column in chunks.items():
        # Read as a dictionary, a repeated text is held once. Delta encodings cannot be read that way, so they go in
        # batches that are small enough even if every cell fills a shared page.
        delta = any(encoding.endswith("BYTE_ARRAY") for chunk in column for encoding in chunk.encodings)
        reader = pq.ParquetFile(source, metadata=file.metadata, read_dictionary=[] if delta else [title])
        rows, size = 0, _batch_rows(page if delta else 0, 2**17)
        # Group by group, since Arrow cannot read a nested dictionary across them.
        batches = (reader.iter_batches(size, [group], [title], use_threads=False) for group in range(len(groups)))
        for batch in chain.from_iterable(batches):
            check_rows(path, rows := rows + batch.num_rows)
            lengths = _lengths(batch[0])
            longest = max(longest, pc.max(lengths).as_py() or 0)
            check_size(path, unpacked := unpacked + (pc.sum(lengths).as_py() or 0), limits.FILE_BYTES)
    return longest


def _largest_shared_page(path: Path, source: BinaryIO, chunks: list[Any], lists: set[str]) -> int:
    """`lists` names the leaf columns in which a row can have any number of values."""
    largest, unpacked, listed, most = 0, 0, 0, _ALWAYS_ALLOWED_BYTES + _MAX_COMPRESSION * path.stat().st_size
    for chunk, page in ((each, page) for each in chunks for page in pages(source, each)):
        largest, unpacked = max(largest, page.size if page.shared else 0), unpacked + page.size
        check_size(path, unpacked, limits.FILE_BYTES)
        if chunk.path_in_schema not in lists:
            check_rows(path, page.values)
        elif (listed := listed + page.values) > limits.NESTED_VALUES:
            raise BadInput(f"{path} has more than the limit of {limits.NESTED_VALUES:,} values in lists: split it.")
        if page.size > _MAX_TEXT_BYTES * (page.values + 1):
            raise BadInput(f"{path} has a cell longer than the limit of {limits.TEXT_CHARACTERS:,} characters.")
        if unpacked > most:
            raise BadInput(
                f"{path} unpacks to more than the limit of {_MAX_COMPRESSION} times its size: "
                "look for a huge cell, or write it without compression."
            )
    return largest


def _lengths(cells: Any) -> Any:
    """The bytes in each text of one leaf column."""
    if pa.types.is_struct(cells.type):
        return _lengths(cells.field(0))
    if pa.types.is_nested(cells.type):
        return _lengths(cells.values)
    if pa.types.is_dictionary(cells.type):
        return _lengths(cells.dictionary).take(cells.indices)
    cells = getattr(cells, "storage", cells)
    if pa.types.is_primitive(cells.type) or pa.types.is_decimal(cells.type):
        return pa.nulls(len(cells), pa.int64())
    return pc.binary_length(cells.cast(pa.large_binary()))
