import errno
import json
import os
import zipfile

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from demur.core.errors import BadInput
from demur.store.files.reading import read_rows
from demur.store.files.writing import write_table, write_text

FORMATS = ["csv", "xlsx", "jsonl", "parquet"]
FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " \n=1", "\uff1d1"]


def round_trip(texts, path):
    write_table(pa.table({"id": range(len(texts)), "reply": texts}), path)
    return [row.cells["reply"] for row in read_rows(path, required=["id", "reply"])]


@pytest.mark.parametrize("extension", FORMATS)
@settings(derandomize=True, deadline=None, max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(texts=st.lists(st.text() | st.text("_x005FD\r\0"), min_size=1, max_size=5))
@example(texts=["", " ", "007", "#N/A", "a\0\x1b\r\n\uffff\u2028", "_x000D_", "_x005F_", "_x0041\r", *FORMULAS])
def test_any_text_comes_back(tmp_path, extension, texts):
    for text, back in zip(texts, round_trip(texts, tmp_path / f"a.{extension}"), strict=True):
        assert back == text or (extension == "csv" and back == f"'{text}")


def test_formulas_are_inert_in_csv(tmp_path):
    assert round_trip([*FORMULAS, "1+1"], tmp_path / "a.csv") == [*(f"'{text}" for text in FORMULAS), "1+1"]


def test_formulas_are_inert_in_a_workbook(tmp_path):
    write_table(pa.table({"=title": FORMULAS}), tmp_path / "a.xlsx")
    assert {cell.data_type for cell in openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]} == {"s"}
    assert b"<f>" not in zipfile.ZipFile(tmp_path / "a.xlsx").read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize("character", ["a", "😀", "\0"])
def test_a_text_too_long_for_a_cell_says_so(tmp_path, character):
    [back] = round_trip([character * 50_000], tmp_path / "a.xlsx")
    kept, note = back.split("… [")
    assert set(kept) == {character}
    assert note.startswith(f"{50_000 - len(kept):,} more characters")
    assert (
        30_000 < len(openpyxl.load_workbook(tmp_path / "a.xlsx").active["B2"].value.encode("utf-16-le")) / 2 <= 32_767
    )


def test_lists_numbers_and_nulls(tmp_path):
    table = pa.table({"guidelines": [["é", "b"], None], "change": [-1.5, float("nan")], "reply": ["a\u2028b", None]})
    for extension in FORMATS:
        write_table(table, tmp_path / f"a.{extension}")
    assert (tmp_path / "a.csv").read_bytes().decode() == (
        '\ufeff"guidelines","change","reply"\r\n"[""é"", ""b""]",-1.5,"a\u2028b"\r\n"","",""\r\n'
    )
    assert list(map(json.loads, (tmp_path / "a.jsonl").read_bytes().decode().splitlines())) == [
        {"guidelines": ["é", "b"], "change": -1.5, "reply": "a\u2028b"},
        dict.fromkeys(table.column_names),
    ]
    assert list(openpyxl.load_workbook(tmp_path / "a.xlsx").active.values)[1] == ('["é", "b"]', -1.5, "a\u2028b")


@pytest.mark.parametrize("extension", FORMATS)
def test_a_file_is_private_and_whole_or_untouched(tmp_path, monkeypatch, extension):
    path = tmp_path / f"a.{extension}"
    path.touch(0o644)
    assert round_trip(["old"], path) == ["old"]
    assert path.stat().st_mode & 0o777 == 0o600
    before = path.read_bytes()

    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(BadInput, match="No space left"):
        round_trip(["new"], path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_wrong_places_are_refused(tmp_path):
    with pytest.raises(BadInput, match=r"one of \.csv"):
        round_trip(["a"], tmp_path / "a.pdf")
    with pytest.raises(BadInput, match="No such file"):
        write_text("a", tmp_path / "absent" / "a.md")
    with pytest.raises(BadInput, match="a folder"):
        write_text("a", tmp_path)
    with pytest.raises(BadInput, match="sheet cannot hold"):
        write_table(pa.table({"a": pa.nulls(2**20)}), tmp_path / "a.xlsx")
    assert list(tmp_path.iterdir()) == []


def test_text_is_written_through_a_link(tmp_path):
    (tmp_path / "link.md").symlink_to("real.md")
    write_text("é\ud800\n", tmp_path / "link.md")
    assert (tmp_path / "real.md").read_bytes() == "é\ufffd\n".encode()
