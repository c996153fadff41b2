import csv
import datetime
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from workbooks import edited, workbook

from demur.core.errors import BadInput
from demur.core.text import fix_surrogates
from demur.store.files import limits
from demur.store.files.reading import FileRow, read_guidelines, read_rows, read_text

seeded = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
CLEAN = [{"id": "007", "reply": "No, café; sorry"}, {"id": "NA", "reply": "None"}]


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def rows(path):
    return read_rows(path, required=[("id", "prompt"), "reply"], optional=["category"])


def cells(path):
    return [row.cells for row in rows(path)]


GRID = [["id", "reply"], ["007", "No, café; sorry"], ["NA", "None"]]
FORMS = {
    "clean.csv": 'id,reply\n007,"No, café; sorry"\nNA,None\n',
    "windows.CSV": '\ufeffid,reply\r\n007,"No, café; sorry"\r\nNA,None',
    "mac.csv": 'id,reply\r007,"No, café; sorry"\rNA,None\r',
    "semicolons.csv": 'id;reply\n007;"No, café; sorry"\nNA;None\n',
    "declared.csv": "sep=^\r\nid^reply\r\n007^No, café; sorry\r\nNA^None\r\n",
    "tabs.txt": "id\treply\n007\tNo, café; sorry\nNA\tNone\n",
    "pipes.tsv": "id|reply\n007|No, café; sorry\nNA|None\n",
    "spaced.csv": '"id", "reply"\n007, "No, café; sorry"\nNA, None\n',
    "titles.csv": 'Replies, May;;\n;;\n ID ;Reply\u00a0;\n\n007;"No, café; sorry";\n;;\nNA;None;;;\n',
    "pandas.csv": ',reply,note,id\n0,"No, café; sorry",x,007\n1,None,,NA\n',
    "clean.jsonl": "\n".join(map(json.dumps, CLEAN)),
    "windows.jsonl": '\ufeff{"ID":"007","Reply":"No, café; sorry"}\r\n\r\n{}\r\n\ufeff{"reply":"None","id":"NA"}\r\n',
    "array.json": json.dumps(CLEAN, indent=2),
    "array.jsonl": json.dumps(CLEAN),
    "clean.parquet": parquet(Id=["007", "NA"], other=[[1], [2]], reply=["No, café; sorry", "None"]),
    "clean.xlsx": workbook(GRID),
    "titles.XLSX": workbook(
        [["Notes"]], [["Replies"], [], [None, " ID", "Reply"], [], *([None, *r] for r in GRID[1:])]
    ),
    "side-note.xlsx": workbook([*GRID, [None, None, None, "=1+1"]]),
    "wrong-size.xlsx": edited(workbook(GRID), b'ref="A1:B3"', b'ref="A1:A1"'),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_clean_result(save, name):
    assert cells(save(name, FORMS[name])) == CLEAN


REFUSALS = {
    "long.csv": ("id,reply,\n1,a\n2,b,c\n", "line 3 has 3 cell"),
    "short.csv": ("id,reply\n1,two\nlines\n", "line 3 has 1 cell"),
    "open.csv": ('id,reply\n1,"a\nb"\n2,"open\n3,c\n', "line 4 has a quote"),
    "swallowing.csv": ('id,reply\n1,"open\n2,"b"\n', "line 2 has a quote"),
    "twice.csv": ("Title\nid,reply,Reply\n1,a,b\n", "line 2 has the column 'reply' twice"),
    "missing.csv": ("Title\nid;answer\n1;a\n", r"no 'reply' column \(its columns are 'id', 'answer'\)"),
    "neither.csv": ("reply\na\n", "no 'id' or 'prompt' column"),
    "empty.csv": ("", "is empty"),
    "header.csv": ("id,reply\n,\n", "no rows"),
    "latin.csv": ("id,reply\n1,café".encode("cp1252"), "line 2 is not UTF-8"),
    "wide.txt": ("id\treply".encode("utf-16"), "line 1 is not UTF-8"),
    "old.xls": ("", "save it as one of"),
    "cut.jsonl": ('{"id":1,"reply":"a"}\n{"id":2,"rep', "line 2 starts a row that is not valid JSON"),
    "cut.json": ('[{"id":1,"reply":"a"},', "does not end with"),
    "twice.jsonl": ('{"id":1,"reply":"a","reply":"b"}', "line 1 has the column 'reply' twice"),
    "nested.jsonl": ('\n{"id":1,"reply":{"text":"a"}}', "line 2 has a 'reply' that is neither"),
    "deep.jsonl": ('{"id":' + "[" * 100_000, "nested too deeply"),
    "texts.json": ('["a"]', "not a JSON object"),
    "missing.jsonl": ('{"id":1,"output":"a"}', "its columns are 'id', 'output'"),
    "fake.parquet": ("id,reply", "not a Parquet file"),
    "lists.parquet": (parquet(id=[1], reply=[["a"]]), "has a 'reply' column that is neither"),
    "fake.xlsx": ("id,reply", "not an Excel workbook"),
    "sheets.xlsx": (workbook(GRID, GRID), "several sheets"),
    "missing.xlsx": (workbook([["id", "answer"]]), "no 'reply' column"),
    "date.xlsx": (workbook([GRID[0], [datetime.date(2024, 1, 2), "a"]]), "row 2 has a date or time in cell A2"),
    "formula.xlsx": (workbook([GRID[0], [1, "=A1"]]), "a formula in cell B2"),
    "error.xlsx": (workbook([GRID[0], [1, "#NAME?"]]), "an error in cell B2"),
    "far.xlsx": (edited(workbook(GRID), b'<row r="3"', b'<row r="2000000000"'), "limit of 1,000,000 rows"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_what_is_ambiguous_is_refused_with_its_file_and_cause(save, name):
    content, cause = REFUSALS[name]
    with pytest.raises(BadInput, match=cause) as refusal:
        rows(save(name, content))
    assert name in str(refusal.value)


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    with pytest.raises(BadInput, match="No such file"):
        rows(tmp_path / "absent.xlsx")
    with pytest.raises(BadInput, match="Cannot read"):
        read_text(tmp_path)


def test_rows_know_their_lines_and_empty_differs_from_null(save):
    assert rows(save("a.csv", 'Title\nid,reply,category\n1,"a\nb",c\n\n2,\n')) == [
        FileRow(3, {"id": "1", "reply": "a\nb", "category": "c"}),
        FileRow(6, {"id": "2", "reply": "", "category": ""}),
    ]
    assert rows(save("a.json", '[\n{"id":1,"reply":null},\n\n{"id":2,"reply":NaN,"category":"\\ud800"}]')) == [
        FileRow(2, {"id": "1", "reply": None, "category": None}),
        FileRow(4, {"id": "2", "reply": None, "category": "\ufffd"}),
    ]


def test_numbers_read_as_people_see_them(save):
    expected = [{"id": "7", "reply": "2.5"}]
    assert cells(save("a.jsonl", '{"id":7.0,"reply":2.5}')) == expected
    assert cells(save("a.parquet", parquet(id=[7.0], reply=[2.5]))) == expected
    assert cells(save("a.xlsx", workbook([GRID[0], [7.0, 2.5]]))) == expected


@pytest.mark.parametrize("name", ["clean.csv", "clean.jsonl", "clean.parquet", "clean.xlsx"])
@pytest.mark.parametrize(
    ("limit", "value", "cause"), [("FILE_BYTES", 20, "MiB"), ("ROWS", 1, "1 rows"), ("TEXT_CHARACTERS", 9, "9 char")]
)
def test_limits_hold_in_every_format(save, monkeypatch, name, limit, value, cause):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(BadInput, match=f"limit of .*{cause}"):
        rows(save(name, FORMS[name]))


def test_small_files_that_unpack_beyond_the_limit_are_refused(save, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 2**20)
    for path in (
        save("a.xlsx", edited(workbook(GRID), b"<sheetData>", b"<sheetData>" + b" " * 2**20)),
        save("a.parquet", parquet(id=range(2000), reply=["x" * 1000] * 2000)),
    ):
        assert path.stat().st_size < 50_000
        with pytest.raises(BadInput, match="limit of 1 MiB"):
            rows(path)


def test_the_longest_text_is_read(save):
    text = "x" * limits.TEXT_CHARACTERS
    assert cells(save("a.csv", f"id,reply\n1,{text}")) == [{"id": "1", "reply": text}]


@seeded
@given(
    st.lists(st.text() | st.text('",;\t|\r\n a'), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_text_survives_any_csv_dialect(save, replies, separator, quoting):
    csv.writer(file := io.StringIO(), delimiter=separator, quoting=quoting).writerows([GRID[0], *enumerate(replies)])
    assert [row["reply"] for row in cells(save("a.csv", file.getvalue()))] == replies


@seeded
@given(st.sampled_from(sorted(FORMS)), st.floats(0, 1), st.integers(0, 9), st.binary(max_size=4))
def test_a_damaged_file_gives_text_or_a_message(save, name, place, lost, added):
    data = save(name, FORMS[name]).read_bytes()
    at = int(place * len(data))
    try:
        result = cells(save(name, data[:at] + added + data[at + lost :]))
    except BadInput as refusal:
        assert name in str(refusal)
    else:
        assert all(isinstance(cell, str | None) for row in result for cell in row.values())


@seeded
@given(st.lists(st.text(), min_size=1, max_size=9), st.sampled_from([None, 1]), st.booleans(), st.integers(1, 40))
def test_json_is_read_alike_in_pieces_of_any_size(save, monkeypatch, replies, indent, as_array, size):
    monkeypatch.setattr("demur.store.files.objects._READ_CHARACTERS", size)
    objects = [json.dumps({"id": at, "reply": reply, "more": [{}]}, indent=indent) for at, reply in enumerate(replies)]
    found = rows(save("a.json", "[" + ",\n".join(objects) + "\n]\n" if as_array else "\n".join(objects)))
    height = objects[0].count("\n") + 1
    assert [(row.line, row.cells["reply"]) for row in found] == [
        (1 + at * height, each) for at, each in enumerate(replies)
    ]


def test_bytes_that_are_not_text_are_placed_in_a_long_file(save):
    with pytest.raises(BadInput, match="line 5002 is not UTF-8"):
        rows(save("a.csv", b"id,reply\n" + "1,é\n".encode() * 5000 + b"2,\xe9\n"))


def test_text_loses_only_its_mark_and_foreign_line_ends(save, monkeypatch):
    path = save("system.md", "\ufeff a\r\nb\rc\u2028\n")
    assert read_text(path) == " a\nb\nc\u2028\n"
    monkeypatch.setattr(limits, "TEXT_FILE_BYTES", 4)
    with pytest.raises(BadInput, match="limit"):
        read_text(path)


GUIDELINES = {
    "lines.txt": "\ufeffBe kind, always.\r\n\r\n  Ask; then act. \r\n",
    "fenced.md": "```text\nBe kind, always.\nAsk; then act.\n```\n",
    "fenced.csv": '```csv\nguideline\n"Be kind, always."\nAsk; then act.\n```\n',
    "commas.csv": 'Guideline\n"Be kind, always."\nAsk; then act.\n',
    "semicolons.csv": 'guideline\nBe kind, always.\n"Ask; then act."\n',
    "table.xlsx": workbook([["n", "guideline"], [1, "Be kind, always."], [2], [3, "Ask; then act."]]),
}


@pytest.mark.parametrize("name", GUIDELINES)
def test_guidelines_come_from_lines_or_a_column(save, name):
    assert read_guidelines(save(name, GUIDELINES[name])) == ["Be kind, always.", "Ask; then act."]


def test_a_file_without_guidelines_is_refused(save):
    with pytest.raises(BadInput, match="no guideline"):
        read_guidelines(save("a.txt", "\n \n"))


@seeded
@given(st.text(), st.text(), st.sampled_from("\ud800\udbff\udc00\udfff"))
def test_only_lone_surrogates_are_replaced(before, after, surrogate):
    assert fix_surrogates(before) == before
    assert fix_surrogates(before + surrogate + after) == f"{before}\ufffd{after}"
