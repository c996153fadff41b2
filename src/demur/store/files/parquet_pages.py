"""The sizes of a Parquet column's pages, from their own headers.

pyarrow allocates what a page's header asks for, whatever the file's footer says, and has no way to limit it.
The headers are structs in Thrift's compact protocol.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO, Final, NamedTuple

_UNPACKED_BYTES: Final = 2
_STORED_BYTES: Final = 3
_DICTIONARY_PAGE: Final = 2
_DELTA_BYTE_ARRAY: Final = 7
_KINDS: Final = {0: (5, 2), _DICTIONARY_PAGE: (7, 2), 3: (8, 4)}
"""For each kind of page: the field that holds its own header, and the field of that which holds its encoding."""


class Page(NamedTuple):
    size: int
    """In bytes, unpacked."""
    values: int
    shared: bool
    """Whether a text in it can be shared by many rows."""


def pages(file: BinaryIO, chunk: Any) -> Iterator[Page]:
    """The pages of one column in one row group. A damaged header raises ValueError."""
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    place, values = start, 0
    # pyarrow too reads on until it has the number of values that the footer gives.
    while values < chunk.num_values:
        file.seek(place)
        try:
            header = _struct(file)
            kind, size, stored = header[1], header[_UNPACKED_BYTES], header[_STORED_BYTES]
            own, field = _KINDS[kind]
            count, encoding = header[own][1], header[own][field]
            if min(size, stored, count) < 0:
                raise ValueError("A page has a negative size.")
        except (LookupError, TypeError, RecursionError) as error:
            raise ValueError("A page's header is damaged.") from error
        place = file.tell() + stored
        values += 0 if kind == _DICTIONARY_PAGE else count
        yield Page(max(size, stored), count, kind == _DICTIONARY_PAGE or encoding == _DELTA_BYTE_ARRAY)


def _struct(file: BinaryIO) -> dict[int, Any]:
    """A struct's integers and structs, by field number. Its booleans and bytes are skipped."""
    fields: dict[int, Any] = {}
    number = 0
    while byte := file.read(1)[0]:
        step, kind = divmod(byte, 16)
        number = number + step if step else _signed(file)
        match kind:
            case 4 | 5 | 6:
                fields[number] = _signed(file)
            case 8:
                file.seek(_unsigned(file), 1)
            case 12:
                fields[number] = _struct(file)
            case _ if kind not in (1, 2):
                raise ValueError("No page header has a field of this type.")
    return fields


def _unsigned(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("A number is too long.")


def _signed(file: BinaryIO) -> int:
    value = _unsigned(file)
    return (value >> 1) ^ -(value & 1)
