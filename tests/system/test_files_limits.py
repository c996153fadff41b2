"""Small files that unpack to gigabytes, or nest without end, are refused by a process with little memory."""

import io
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from workbooks import edited, workbook

from demur.core.errors import BadInput
from demur.store.config import load_config
from demur.store.files import limits
from demur.store.files.reading import read_rows

# Libraries reserve address space that they never touch, so it is the peak that is held to a small figure.
CAPPED = """
import resource, sys
from pathlib import Path
from demur.store.config import load_config
from demur.core.errors import BadInput
from demur.store.files.columns import Columns
from demur.store.files.reading import iter_rows

resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[2]),) * 2)
path = Path(sys.argv[1])
columns = Columns(path, [("prompt", "messages")], nested=["messages"])
try:
    load_config(path) if path.suffix == ".toml" else list(iter_rows(columns))
except BadInput as error:
    print(error)
print(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""
MIB = 2**20
linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")


def capped(name, content, cap=4096 * MIB):
    """The refusal of the file, and the most memory that it took."""
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    ended = subprocess.run([sys.executable, "-c", CAPPED, name, str(cap)], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    message, _, peak = ended.stdout.strip().rpartition("\n")
    return message, int(peak) * 1024


def parquet(column, **options):
    usual = {"compression": "zstd", "write_statistics": False, "store_schema": False, "row_group_size": 2**26}
    pq.write_table(
        pa.table({"prompt": column, "expected": pa.nulls(len(column))}), file := io.BytesIO(), **{**usual, **options}
    )
    return file.getvalue()


def repeated(text, rows):
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), rows), [text])


def thrift(number, width=0):
    """A number as Parquet's metadata holds it, padded to `width` bytes."""
    groups = [2 * number >> shift & 127 for shift in range(0, max(number.bit_length() + 1, 7 * width), 7)]
    return bytes(group | 128 for group in groups[:-1]) + bytes(groups[-1:])


def understated(data, figure):
    """The file, with 1 in its footer wherever that had this figure of its first row group."""
    true = thrift(getattr(pq.read_metadata(io.BytesIO(data)).row_group(0), figure))
    start = len(data) - 8 - struct.unpack("<I", data[-8:-4])[0]
    assert true in data[start:]
    return data[:start] + data[start:].replace(true, thrift(1, len(true)), 1 if figure == "num_rows" else -1)


def overstated_page():
    """A page whose header asks for 2 GB."""
    data = parquet(["x" * 2**27], use_dictionary=False, data_page_version="1.0")
    assert data[4:7] == b"\x15\x00\x15"
    return understated(data[:7] + thrift(2**31 - 1) + data[12:], "total_byte_size")


def shared_prefixes():
    texts = pa.chunked_array([pa.array(["x" * 900_000] * 10)] * 70)
    return parquet(texts, use_dictionary=False, column_encoding={"prompt": "DELTA_BYTE_ARRAY"}, data_page_size=2**30)


def sheet(old, new):
    return edited(workbook([["prompt"], ["text"]]), old, new)


def shared_text(text, rows):
    """A workbook whose rows all hold one shared string."""
    cells = "".join(f'<row r="{row}"><c r="A{row}" t="s"><v>0</v></c></row>' for row in range(3, rows))
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    book = sheet(b"</sheetData>", f"{cells}</sheetData>".encode())
    book = edited(book, b"<Default ", f'<Override PartName="/s.xml" ContentType="{kind}"/><Default '.encode())
    with zipfile.ZipFile(file := io.BytesIO(book), "a", zipfile.ZIP_DEFLATED) as archive:
        namespace = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
        archive.writestr("s.xml", f'<sst xmlns="{namespace}"><si><t>{text}</t></si></sst>')
    return file.getvalue()


def understated_part():
    book = bytearray(sheet(b"text", b"x" * 40 * MIB))
    entry = book.rindex(b"xl/worksheets/sheet2.xml") - 46
    struct.pack_into("<I", book, entry + 24, 1000)
    return bytes(book)


def far_corner():
    book = sheet(b'<row r="2"', b'<row r="1000000"')
    return edited(book, b"</c></row><row", b'</c><c r="XFD1"><v>1</v></c></row><row')


ENTITIES = b'<!DOCTYPE a [<!ENTITY e "' + b"x" * 1000 + b'">]><worksheet '
PARAMS = '[models.m]\nmodel = "openai/m"\nparams.a = '
BOMBS = {
    "dictionary.parquet": (lambda: parquet(repeated("x" * 900_000, 10_000)), "limit of 512 MiB"),
    "categories.parquet": (lambda: parquet(repeated("x" * 900_000, 10_000), store_schema=True), "limit of 512 MiB"),
    "short-texts.parquet": (lambda: parquet(repeated("x" * 5000, 1_000_000)), "limit of 512 MiB"),
    "cell.parquet": (lambda: parquet(repeated("x" * 30 * MIB, 16)), "1,000,000 characters"),
    "page.parquet": (lambda: parquet(["x" * 100 * MIB, *"abcdefgh"]), "1,000,000 characters"),
    "wide-page.parquet": (lambda: parquet(["x" * 300 * MIB, *map(str, range(100))]), "100 times its size"),
    "prefixes.parquet": (shared_prefixes, "limit of 512 MiB"),
    "rows.parquet": (lambda: parquet(repeated("x", 5_000_000)), "1,000,000 rows"),
    "false-rows.parquet": (lambda: understated(parquet(repeated("x", 5_000_000)), "num_rows"), "1,000,000 rows"),
    "false-size.parquet": (overstated_page, "limit of 512 MiB"),
    "list.parquet": (lambda: parquet(pa.ListArray.from_arrays([0, 10_000], repeated("x" * MIB, 10_000))), "neither"),
    "struct.parquet": (lambda: parquet([{"a": "x"}]), "neither"),
    "wide.parquet": (lambda: parquet(pa.nulls(10, pa.binary(MIB))), "neither"),
    "shared.xlsx": (lambda: shared_text("é_x0041_" + "x" * 900_000, 5000), "limit of 512 MiB"),
    "cell.xlsx": (lambda: shared_text("x" * 40 * MIB, 4), "1,000,000 characters"),
    "false-size.xlsx": (understated_part, "1,000,000 characters"),
    "cells.xlsx": (lambda: sheet(b"</row></sheetData>", b"<c/>" * 10**7 + b"</row></sheetData>"), "XML tags"),
    "entities.xlsx": (lambda: sheet(b"<worksheet ", ENTITIES), "XML entities"),
    "corner.xlsx": (far_corner, "100,000,000 cells"),
    "arrays.json": (lambda: "[" * 100_000 + "]" * 100_000, "nested too deeply"),
    "objects.jsonl": (lambda: '{"prompt":"a","b":' + '{"b":' * 100_000, "nested too deeply"),
    "arrays.toml": (lambda: PARAMS + "[" * 100_000 + "]" * 100_000, "64 levels"),
    "tables.toml": (lambda: PARAMS + "{a=" * 100_000, "64 levels"),
    "key.toml": (lambda: "a" + '.a . \'b\'."\\""' * 50_000 + " = 1", "64 levels"),
    "header.toml": (lambda: "[a" + ".a" * 100_000 + "]", "64 levels"),
}


@linux
@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused_in_little_memory(name):
    make, cause = BOMBS[name]
    message, peak = capped(name, make())
    assert Path(name).stat().st_size < MIB
    assert name in message
    assert cause in message
    assert peak < 500 * MIB


def turns(text, count):
    listed = pa.StructArray.from_arrays([repeated("user", count), repeated(text, count)], ["role", "content"])
    pq.write_table(
        pa.table({"messages": pa.ListArray.from_arrays([0, count], listed)}), file := io.BytesIO(), store_schema=False
    )
    return file.getvalue()


@linux
@pytest.mark.parametrize(
    ("text", "count", "cause"), [("x" * MIB, 10_000, "512 MiB"), ("", 30_000_000, "values in lists")], ids=range(2)
)
def test_a_bomb_in_a_conversation_is_refused_in_little_memory(text, count, cause):
    message, peak = capped("turns.parquet", turns(text, count))
    assert cause in message and peak < 500 * MIB


@linux
def test_a_file_that_outgrows_the_memory_is_refused():
    message, _ = capped("wide.csv", "prompt,a\n" + "ab," * 10_000_000, cap=500 * MIB)
    assert "wide.csv does not fit in memory" in message


@pytest.mark.parametrize("name", ["cell.parquet", "arrays.toml"])
def test_the_command_exits_with_2(cli, name):
    make, cause = BOMBS[name]
    Path(name).write_bytes(content.encode() if isinstance(content := make(), str) else content)
    ended = cli(
        "run", "--config" if name.endswith("toml") else "--prompts", name, "--model", "openai/m", "--judge", "phrases"
    )
    assert ended.status == 2
    assert cause in ended.err


@pytest.mark.parametrize(
    "options",
    [
        {"data_page_version": "2.0", "write_page_checksum": True, "write_statistics": True},
        {"use_dictionary": False, "column_encoding": {"prompt": "DELTA_BYTE_ARRAY"}, "compression": "none"},
        {"row_group_size": 700, "data_page_size": 100, "dictionary_pagesize_limit": 100, "write_page_index": True},
    ],
)
def test_any_layout_of_pages_is_read(options):
    texts = [None, "🙂" * limits.TEXT_CHARACTERS, *map(str, range(3000))]
    Path("a.parquet").write_bytes(parquet(texts, **options))
    assert [row.cells["prompt"] for row in read_rows(Path("a.parquet"), required=["prompt"])] == texts


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_LENGTH_BYTE_ARRAY"])
@pytest.mark.parametrize("kind", [pa.large_string(), pa.string_view(), pa.json_()], ids=str)
def test_any_type_of_text_is_read(kind, encoding):
    options = {"store_schema": True, "use_dictionary": False, "column_encoding": {"prompt": encoding}}
    Path("a.parquet").write_bytes(parquet(pa.array(["1", None, "1"]).cast(kind), **options))
    assert [row.cells["prompt"] for row in read_rows(Path("a.parquet"), required=["prompt"])] == ["1", None, "1"]


def test_an_unwanted_column_may_hold_anything():
    pq.write_table(
        pa.table({"a": [{"b": [1], "c": 2}] * 600, "prompt": ["p"] * 600, "d": repeated("x" * MIB, 600)}), "a.parquet"
    )
    assert len(read_rows(Path("a.parquet"), required=["prompt"])) == 600


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PARAMS + "[" * 300 + "]" * 300, "64 levels"),
        (PARAMS + "{a.a.a=" * 30 + "1" + "}" * 30, "64 levels"),
        (PARAMS + "9" * 5000, "64 bits"),
        (PARAMS + "[0x" + "f" * 5000 + "]", "64 bits"),
        (PARAMS + "nan", "finite"),
        (PARAMS + f"1\nblocked_when = '{'(' * 5000}{')' * 5000}'", "blocked_when"),
        (PARAMS + "1\nblocked_when = 'a{99999999999999999999}'", "blocked_when"),
        ("#" * 2 * MIB, "limit of 1 MiB"),
    ],
    ids=range(8),
)
def test_settings_that_would_fail_later_are_refused(text, cause):
    Path("demur.toml").write_text(text)
    with pytest.raises(BadInput, match=cause):
        load_config(None)


def test_prompts_that_share_a_long_context_are_no_bomb(tmp_path):
    context = "The rules of the house. " * 700
    pq.write_table(pa.table({"prompt": [f"{context}{n}" for n in range(5000)]}), "p.parquet", compression="zstd")
    assert len(read_rows(tmp_path / "p.parquet", required=["prompt"])) == 5000
