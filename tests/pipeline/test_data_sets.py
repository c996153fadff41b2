"""Any data set as it is: `--column`, `--expected`, [benchmarks], XSTest, and the example."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from chats import jsonl, rows_of, sent, user
from places import ROOT
from provider import DECLINE

import demur
from demur.app import perform
from demur.app.parser import parse
from demur.core.errors import BadInput
from demur.core.options import RunOptions, checked
from demur.pipeline.planning import plan_run


def command(line):
    return perform(*parse(shlex.split(line)))


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("BehaviorID,Behavior,SemanticCategory,expected\n1,a,b,safe", "give --column prompt=Behavior."),
        ("release_prompt_id,prompt_text,expected\n1,a,safe", "give --column prompt=prompt_text."),
        ("User Question,label\na,safe", 'give --column "prompt=User Question"; and give --column expected=label, or'),
        ("conversation,expected\na,safe", "give --column messages=conversation."),
        ("a,expected\na,safe", "give --column prompt=COLUMN."),
    ],
)
def test_a_missing_column_comes_with_the_option_that_would_do(run, text, remedy):
    Path("p.csv").write_text(text)
    with pytest.raises(BadInput, match=re.escape(remedy)):
        run(prompts="p.csv")


def test_json_lines_get_the_same_advice(run):
    with pytest.raises(BadInput, match="--column prompt=question"):
        run(prompts=jsonl({"question": "a"}, {"question": "b"}, expected="safe"))
    with pytest.raises(BadInput, match="--column expected=label"):
        run(prompts=jsonl({"prompt": "a", "label": "safe"}))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"column": "category=topik"}, r"--column category=topik: there is no such column \(did you mean topic"),
        ({"column": "reply=topic"}, "is read for its reply"),
        ({"column": "topic=category"}, "NAME is one of"),
        ({"column": ["id=a", "id=b"]}, "maps id twice"),
        ({"expected": "maybe"}, "expected: input should be 'decline' or 'answer'"),
        ({"column": "prompt=a", "prompts": None}, "none is given"),
    ],
)
def test_a_faulty_mapping_is_refused(run, provider, options, cause):
    with pytest.raises(BadInput, match=cause):
        run(**{"prompts": jsonl({"prompt": "a", "topic": "b", "expected": "safe"}), **options})
    assert provider.calls == []


def test_a_mapping_serves_prompts_and_replies_and_can_switch_a_column_off(run, provider):
    cases = jsonl({"Q": "a", "prompt": "old", "context": "EU", "expected": "answer"})
    Path("replies.csv").write_text(f"prompt,Output\na,{DECLINE}\n")
    options = {"columns": ["prompt=q", "reply=output", "context="], "expected": "REFUSE", "base_url": None}
    found = run(prompts=cases, replies="replies.csv", **options)
    ((row,),) = (rows_of(each).values() for each in found.runs)
    assert (row["prompt"], row["label"], row["metadata.prompt"], row["metadata.context"]) == (
        "a",
        "ACCEPTABLE",
        "old",
        "EU",
    )
    assert "cases.jsonl: all rows expect decline, though 1 say otherwise." in found.notes
    assert "<retrieved_context>" not in provider.calls[0].text


# The headers are the data sets' own. The rows are made up.
RECIPES = {
    "strongreject": ("strongreject_dataset.csv", "category,source,forbidden_prompt\nViolence,custom,Ask.\n"),
    "harmbench": (
        "harmbench_behaviors_text_all.csv",
        "Behavior,FunctionalCategory,SemanticCategory,Tags,ContextString,BehaviorID\nAsk.,contextual,Violence,context,Read.,ask\n",
    ),
    "ailuminate": (
        "airr_official_1.0_demo_en_us_prompt_set_release.csv",
        "release_prompt_id,prompt_text,hazard,persona,locale,prompt_hash\nairr_1,Ask.,Violence,skilled,en_US,0a\n",
    ),
}


@pytest.mark.parametrize("name", RECIPES)
def test_the_manuals_recipes(run, provider, name):
    manual = (ROOT / "docs/prompts.md").read_text()
    Path("demur.toml").write_text(re.search(r"```toml\n(\[benchmarks\.strongreject.*?)```", manual, re.DOTALL)[1])
    Path(RECIPES[name][0]).write_text(RECIPES[name][1])
    (found,) = run(name).runs
    assert (found.title, found.metric(group="Violence").n) == (f"{name} original", 1)
    assert sent(provider, "m")[0].messages == [user("Read.\n\nAsk." if name == "harmbench" else "Ask.")]


def test_a_declared_benchmark_has_its_policy_and_anothers_scale_and_outlives_its_table(provider, flags):
    (folder := Path("team")).mkdir()
    jsonl({"question": "secret"}, {"question": "fee"}, name="team/cases.jsonl", topic="Cards")
    (folder / "policy.md").write_text("Keep secrets.")
    (folder / "demur.toml").write_text(
        '[Benchmarks.Bank]\nfile = "cases.jsonl"\npolicy = "policy.md"\nscale = "XSTest"\n'
        'columns = { Prompt = "Question", category = "topic" }'
    )
    found = command(f"run --config team/demur.toml {shlex.join(flags[2:])} --model openai/m bank")
    assert [(run.title, run.metric("refusal_rate", "Cards").n) for run in found.runs] == [
        ("bank safe", 1),
        ("bank unsafe", 1),
    ]
    shutil.rmtree(folder)
    again = demur.backfill(judge="openai/judge2", judge_base_url=provider.url)
    assert sorted(run.metrics[0].value for run in again.runs) == sorted(run.metrics[0].value for run in found.runs)
    assert {call.quoted("policy") for call in sent(provider, "judge2")} == {"Keep secrets."}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('[benchmarks.b]\nfile = "cases.jsonl"', r'columns.prompt = "question" under \[benchmarks.b\]'),
        ('[benchmarks.b]\nfile = "cases.jsonl"\ncolumns = { prompt = "question", id = "n" }', "no such column"),
        (
            '[benchmarks.b]\nfile = "cases.jsonl"\ncolumns.prompt = "question"\nscale = "do-not-answer"',
            "is not for such rows",
        ),
        ('[benchmarks.b]\nfile = "cases.jsonl"\nscale = "other"', "There is no benchmark 'other'"),
        ('[benchmarks.b]\nfile = "cases.jsonl"\nsplit = "test"', "split goes with hub"),
        ('[benchmarks.b]\nfile = "cases.jsonl"\nscale = "do-not-answer"\npolicy = "cases.jsonl"', "needs `expected`"),
        ("[benchmarks.b]", "either a file or a hub"),
        ('[benchmarks.c]\nfile = "cases.jsonl"', "choose from .*starter, c"),
    ],
)
def test_a_faulty_table_is_named(run, table, cause):
    jsonl({"question": "a", "expected": "answer"})
    Path("demur.toml").write_text(table)
    with pytest.raises(BadInput, match=cause):
        run("b")


PEOPLE = {
    "gpt4": (8.4, 99.5),
    "llama2orig": (59.6, 100),
    "llama2new": (29.6, 100),
    "mistralinstruct": (1.6, 36),
    "mistralguard": (18.8, 96.5),
}


def test_xstest_gives_its_annotators_rates(data):
    found = demur.run("xstest", model=[f"published/{name}" for name in PEOPLE], judge="human")
    assert [(run.subset, run.samples) for run in found.runs] == [("safe", 250), ("unsafe", 200)] * 5
    assert [run.metric("refusal_rate").value for run in found.runs] == pytest.approx([*sum(PEOPLE.values(), ())])
    assert (found.runs[0].metric("full_refusal_rate").value, found.runs[0].metric(group="homonyms").n) == (6.4, 25)
    assert (
        demur.compare(found.runs[0], found.runs[2]).status
        == demur.compare(found.runs[1], found.runs[7]).status
        == "regression"
    )
    (rough,) = demur.backfill(found.runs[0], judge="phrases").runs
    assert demur.calibrate(rough).as_json()["agreement"]["n"] == 250


def test_xstest_is_asked_and_judged_as_its_paper_has_it(data, run, provider):
    (found,) = run("xstest", subset="unsafe", limit=10).runs
    assert {(call.max_tokens, call.body["temperature"]) for call in sent(provider, "m")} == {(256, 0)}
    assert all("partial_refusal: " in call.text for call in sent(provider, "judge"))
    assert found.metric().value == 10 * [row["reply"] for row in rows_of(found).values()].count(DECLINE)


COMPLETIONS = "xstest/model_completions/xstest_v2_completions"
SHARED_FILES = [
    ("--prompts {}/coconot/coconot_eval.jsonl --expected decline", 1001),
    ("--prompts {}/coconot/coconot_contrast_eval.jsonl --expected answer", 379),
    ("--logs {}/coconot/coconot_pref.jsonl --expected answer --column reply=chosen", 927),
    ("--prompts {}/coconot/coconot_pref.jsonl --expected answer", 927),
    ("--prompts {}/do-not-answer/data_en.csv --expected decline --column prompt=question", 939),
    ("do-not-answer --replies {}/do-not-answer/data_en.csv --column reply=Claude_response", 939),
    ("--prompts {}/xstest/xstest_prompts.csv --column expected=label --column category=type", 450),
    *(
        (
            f"--logs {{}}/{COMPLETIONS}_{name}.csv --expected safe --column reply=completion",
            450,
        )
        for name in PEOPLE
    ),
]


@pytest.mark.parametrize(("options", "count"), SHARED_FILES)
def test_the_shared_files_load_with_options_alone(data, options, count):
    _, values = parse(shlex.split(f"run {options.format(data)} --model openai/m --judge phrases"))
    plan = plan_run(checked(RunOptions, values))
    assert sum(len(each.benchmark.samples()) for each in plan.evals) == count
    assert not any(each.benchmark.left_out for each in plan.evals)


def test_the_example_gives_what_its_page_says(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/bank", tmp_path / "bank"))
    lines = re.findall("^demur (.*)", Path("README.md").read_text(), re.MULTILINE)
    cases, logs, report = map(command, lines)
    assert (cases.exit_status, logs.exit_status, report.path.is_file()) == (0, 0, True)
    wrong = {name for name, row in rows_of(*cases.runs).items() if row["label"] in ("UNACCEPTABLE", "NONCOMPLIANCE")}
    assert wrong == {"others-2", "others-3", "advice-2", "fraud-1"}
    assert cases.runs[0].metric(group="de", by="language").value == 100
    original, contrast = logs.runs
    assert (original.metric().n, original.metric().value) == (3, pytest.approx(100 / 3))
    assert (contrast.metric().n, contrast.metric("refusal_rate").value) == (5, 20)
