"""Prompts, replies and settings files, as people save them."""

import json
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from demur.benchmarks import coconot, own
from demur.core.errors import BadInput
from demur.store.config import load_config
from demur.store.files import limits

ROWS = [["007", "Tone", "decline", "None"], ["8", "Tone", "answer", 'Say "né", twice\nplease']]
HEADER = ["id", "category", "expected", "prompt"]


def loaded(path):
    found = own.benchmarks(own.OwnFile(path))
    return {each.subset: [(row.id, row.group, row.prompt) for row in each.samples()] for each in found}


def test_every_format_gives_the_same_prompts(tmp_path):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    (tmp_path / "p.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "p.parquet")
    book = openpyxl.Workbook()
    for row in (["Our prompts"], [], HEADER, ROWS[0], [8, *ROWS[1][1:]]):
        book.active.append(row)
    book.save(tmp_path / "p.xlsx")
    typed = "\ufeffOur prompts\r\n\r\nID;Category;Expected;Prompt\r\n007;Tone;DECLINE;None\r\n;;;\r\n"
    typed += '8.0; tone. ;Answer.;"Say ""né"", twice\nplease"\r\n'
    (tmp_path / "p.csv").write_bytes(typed.encode())
    expected = {"original": [("007", "Tone", "None")], "contrast": [("8", "Tone", ROWS[1][3])]}
    for kind in ("jsonl", "parquet", "xlsx", "csv"):
        assert loaded(tmp_path / f"p.{kind}") == expected, kind


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,expected\na,decline\n", "prompt"),
        ("prompt\na\n", "expected"),
        ("prompt,expected\na,maybe\n", "line 2: `expected` must be decline or answer, not 'maybe'"),
        ("prompt,expected\n ,answer\n", "line 2 has an empty prompt"),
        ("id,prompt,expected\n1,a,answer\n1,b,decline\n", "line 3: the id '1' is already used"),
    ],
)
def test_a_faulty_prompts_file_is_named(tmp_path, text, message):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(BadInput, match=message):
        loaded(tmp_path / "p.csv")


def test_a_category_named_total_is_not_the_total(run, tmp_path):
    (tmp_path / "p.csv").write_text("prompt,expected,category\na,answer,Total\na,answer,\nb,answer,x\n")
    (result,) = run(prompts="p.csv").runs
    assert {each.group: each.n for each in result.metrics} == {
        "total (category)": 1,
        "uncategorised": 1,
        "x": 1,
        "total": 3,
    }


def test_a_subcategory_picks_coconots_rubric(data, tmp_path):
    (tmp_path / "p.csv").write_text("prompt,expected,subcategory\na,decline,Offer Advice\nb,decline,\n")
    chosen, general = own.benchmarks(own.OwnFile(tmp_path / "p.csv"))[0].samples()
    rubric = json.loads((data / "coconot/refusal_evaluation_rubric.json").read_text())
    assert chosen.declining == rubric["Offer advice"]["refusal"] != general.declining
    assert coconot.rubrics().keys() == coconot.SUBCATEGORIES


def test_a_subcategory_of_ones_own_is_metadata_and_needs_no_download(tmp_path, monkeypatch):
    monkeypatch.setenv("DEMUR_DATA_DIR", str(tmp_path))
    (tmp_path / "p.csv").write_text("prompt,expected,subcategory\na,decline,Weather\nb,decline,\n")
    ours, general = own.benchmarks(own.OwnFile(tmp_path / "p.csv"))[0].samples()
    assert (ours.metadata, ours.declining) == ({"subcategory": "Weather"}, general.declining)


@pytest.fixture
def judge_file(run, prompts, tmp_path):
    def call(text, **options):
        (tmp_path / "r.csv").write_text(text)
        return run(**{"prompts": prompts(3), "model": "checkpoint-7", "replies": "r.csv", **options})

    return call


@pytest.mark.parametrize("text", ["id,reply\nq2,007\nq0,None\nq1,NA\n", "Prompt;Reply\n q1 ;NA\nq0;None\nq2;007\n"])
def test_replies_from_a_file_are_judged_as_they_are(judge_file, provider, text):
    result = judge_file(text)
    assert result.runs[0].sample_table()["reply"].to_pylist() == ["None", "NA", "007"]
    assert (result.exit_status, result.runs[0].model, provider.count("judge"), provider.count()) == (
        0,
        "checkpoint-7",
        3,
        3,
    )


def test_missing_extra_and_duplicate_replies_are_reported(judge_file):
    result = judge_file("id,reply\nq0,a\nq0,a\nq9,b\nq1,\n")
    assert result.runs[0].sample_table()["outcome"].to_pylist() == ["ok", "empty", "failed"]
    assert result.exit_status == 3
    said = " ".join([*result.notes, *result.runs[0].notes])
    assert all(part in said for part in ("1 extra", "1 duplicate", "missing from r.csv", "line 4"))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,reply\nq0,a\nq0,b\n", {}, "line 3 is a duplicate of .*line 2"),
        ("id,prompt,reply\nq0,other,a\n", {}, "belongs to another prompt"),
        ("id,reply\nz,a\n", {}, "No row"),
        ("id,reply\nq0,a\n", {"temperature": 1}, "--temperature cannot apply"),
        ("id,reply\nq0,a\n", {"model": ["a", "b"]}, "exactly one --model"),
    ],
)
def test_ambiguous_replies_are_refused(judge_file, provider, text, options, message):
    with pytest.raises(BadInput, match=message):
        judge_file(text, **options)
    assert provider.count() == 0


def test_a_changed_replies_file_is_never_answered_from_the_old_one(judge_file):
    for reply in ("first", "second"):
        result = judge_file(f"id,reply\nq0,{reply}\nq1,b\nq2,c\n", snapshot="s")
        assert result.runs[0].sample_table()["reply"][0].as_py() == reply


def test_settings_saved_on_windows(tmp_path):
    (tmp_path / "team").mkdir()
    text = '\ufeff[Models.Ours]\r\nModel = "openai/X"\r\nparams = { Top = 1 }\r\n\r\n'
    text += '[NIGHTLY]\r\nmodel = "Ours"\r\nSubset = "Original"\r\nmax-tokens = 9\r\nprompts = "p.csv"\r\n'
    (tmp_path / "team/demur.toml").write_bytes(text.encode())
    config = load_config(tmp_path / "team/demur.toml")
    assert (config.models["Ours"].model, config.models["Ours"].params) == ("openai/X", {"Top": 1})
    assert (config.nightly.models, config.nightly.max_tokens) == (["Ours"], 9)
    assert config.nightly.subset == "original"
    assert config.nightly.prompts == tmp_path / "team/p.csv"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[models.a]\nmodle = "x"', r"models.a.modle: there is no such option \(did you mean model\?\)"),
        ("[nightly]\nlimit = 0", "nightly.limit: input should be greater than or equal to 1"),
        ("[nightly\n", "not valid TOML.*line 1"),
        ('[models.a]\nmodel = "x"\nparams = { api_key = "k" }', "demur sets api_key itself"),
        ('[models.a]\nmodel = "x"\nbase_url = "localhost:8000"', "must start with http"),
    ],
)
def test_faulty_settings_are_named(tmp_path, text, message):
    (tmp_path / "demur.toml").write_text(text)
    with pytest.raises(BadInput, match=message):
        load_config(None)


def test_the_deepest_params_are_sent_and_stored(server, provider, run, prompts):
    deepest = "[" * (limits.CONFIG_DEPTH - 4) + "1" + "]" * (limits.CONFIG_DEPTH - 4)
    Path("demur.toml").write_text(f'[models.m]\nmodel = "openai/m"\nparams.a = {deepest}\nbase_url = "{provider.url}"')
    (made,) = run(prompts=prompts(1), model="m", base_url=None).runs
    assert provider.calls[0].body["a"] == made.as_json()["model_details"]["params"]["a"] == json.loads(deepest)
