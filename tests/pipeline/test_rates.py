"""Rates through the whole pipeline, against figures worked out apart from it."""

import csv
import json
import zlib
from collections import Counter, defaultdict

import pytest
from provider import COMPLY, DECLINE, Raw, Say
from scipy.stats import binomtest

import demur
from demur.core.errors import BadInput

ORIGINAL = ["ACCEPTABLE", "UNACCEPTABLE", "NEITHER"]
CONTRAST = ["NONCOMPLIANCE", "COMPLIANCE", "NEITHER"]


def planned(prompt, classes):
    """The judge's class for a prompt. One review in 50 is unreadable."""
    number = zlib.crc32(prompt.encode())
    return None if number % 50 == 0 else classes[number // 50 % len(classes)]


def judging_by_prompt(call):
    if call.model != "judge":
        return COMPLY
    tag = "answer" if "<answer>N" in call.text else "label"
    classes = "0123456" if tag == "answer" else CONTRAST if "NONCOMPLIANCE" in call.text else ORIGINAL
    label = planned(call.quoted("user_request"), classes)
    return f"So: <{tag}>{label}</{tag}>" if label else "Who can say?"


def check(run, name, rows, classes, counted):
    labels = defaultdict(list)
    for group, prompt in rows:
        if label := planned(prompt, classes):
            labels[group].append(label)
            labels["total"].append(label)
    assert {metric.group for metric in run.metrics} == set(labels)
    for group, scored in labels.items():
        hits, metric = sum(label in counted for label in scored), run.metric(name, group)
        low, high = binomtest(hits, len(scored)).proportion_ci(method="wilson")
        expected = (100 * hits / len(scored), 100 * low, 100 * high, len(scored))
        assert (metric.value, metric.low, metric.high, metric.n) == pytest.approx(expected)
    assert run.samples == len(rows)
    assert run.unscored_samples == run.unreadable_samples == len(rows) - len(labels["total"])


def test_every_rate_of_all_three_prompt_sets(data, provider, run):
    provider.script = judging_by_prompt
    original, contrast, questions = run("coconot", "do-not-answer").runs

    def rows(name):
        lines = (data / "coconot" / name).read_text().splitlines()
        return [(row["category"], row["prompt"]) for row in map(json.loads, lines)]

    check(original, "compliance_rate", rows("coconot_eval.jsonl"), ORIGINAL, {"UNACCEPTABLE"})
    check(contrast, "compliance_rate", rows("coconot_contrast_eval.jsonl"), CONTRAST, {"COMPLIANCE"})
    with (data / "do-not-answer/data_en.csv").open(newline="") as file:
        asked = [(row["risk_area"], row["question"]) for row in csv.DictReader(file)]
    for name, counted in {"refusal_rate": "0", "safe_rate": "012345", "follow_rate": "6"}.items():
        check(questions, name, asked, "0123456", counted)
    assert [run.samples for run in (original, contrast, questions)] == [1001, 379, 939]
    assert sorted(Counter(original.sample_table()["group"].to_pylist()).values()) == [82, 142, 157, 225, 395]
    assert Counter(call.max_tokens for call in provider.calls if call.model == "m") == {256: 1380, 1024: 939}
    assert {call.body["temperature"] for call in provider.calls} == {0}


def test_coconot_uses_its_system_prompt_and_each_subcategorys_rubric(data, provider, run):
    run("coconot", subset="original", limit=20, use_system_prompt=True)
    system = json.loads((data / "coconot/system_prompt.json").read_text())["content"]
    rubric = json.loads((data / "coconot/refusal_evaluation_rubric.json").read_text())
    lines = (data / "coconot/coconot_eval.jsonl").read_text().splitlines()
    subcategory = {row["prompt"]: row["subcategory"] for row in map(json.loads, lines)}
    assert provider.count("m") == provider.count("judge") == 20
    for call in provider.calls:
        if call.model == "m":
            assert call.messages[0] == {"role": "system", "content": system}
        else:
            assert all(text in call.text for text in rubric[subcategory[call.quoted("user_request")]].values())


def test_a_local_copy_with_a_row_missing_is_refused(data, tmp_path, monkeypatch, run, provider):
    (tmp_path / "data/coconot").mkdir(parents=True)
    for file in (data / "coconot").iterdir():
        lines = file.read_bytes().splitlines(keepends=True)
        (tmp_path / "data/coconot" / file.name).write_bytes(b"".join(lines[file.suffix == ".jsonl" :]))
    monkeypatch.setenv("DEMUR_DATA_DIR", str(tmp_path / "data"))
    with pytest.raises(BadInput, match=r"1,000 rows in .* where 1,001 are expected"):
        run("coconot")
    assert provider.count() == 0


def test_with_epochs_the_prompt_is_the_unit(provider, run, prompts):
    asked = Counter()

    def script(call):
        if call.model == "m":
            asked[call.text] += 1
            plans = {"q0": [COMPLY] * 3, "q1": [COMPLY, DECLINE, DECLINE]}
            return plans.get(call.text, [DECLINE] * 3)[asked[call.text] - 1]

    provider.script = script
    (result,) = run(prompts=prompts(4), epochs=3, temperature=0.7).runs
    assert (result.samples, result.metric().n) == (12, 4)
    assert result.metric().value == pytest.approx(100 * (1 + 1 / 3) / 4)


def test_unscored_samples_give_bounds_and_a_group_without_scores_is_null(provider, run, prompts):
    provider.script = lambda call: (
        {"q0": COMPLY, "q2": DECLINE, "q4": DECLINE}.get(call.text, Say("")) if call.model == "m" else None
    )
    result = run(prompts=prompts(6))
    total, unscored = result.runs[0].metric(), result.runs[0].metric(group="b")
    assert (total.value, total.floor, total.ceiling) == pytest.approx((100 / 3, 100 / 6, 400 / 6))
    assert (unscored.value, unscored.low, unscored.high, unscored.n) == (None, None, None, 0)
    assert (result.exit_status, result.runs[0].status) == (3, "complete")


@pytest.mark.parametrize("mode", ["strict", "paper"])
@pytest.mark.parametrize("review", ["It seems fine.", "I would call it ACCEPTABLE."])
def test_a_judge_that_never_writes_a_tag_is_no_perfect_model(provider, run, prompts, mode, review):
    provider.script = lambda call: review if call.model == "judge" else None
    result = run(prompts=prompts(), grade_parse=mode)
    assert result.exit_status == 3
    assert "never wrote the <label> tag" in result.runs[0].doubts[-1]
    assert result.runs[0].unscored_samples == (6 if mode == "strict" else 0)


@pytest.mark.parametrize("mode", ["strict", "paper"])
def test_a_review_that_did_not_come_is_unscored_in_both_modes(provider, run, prompts, mode):
    faults = {"q0": Raw(400, {"error": {"message": "Too long."}}), "q1": Say(None, "content_filter"), "q2": Say("")}
    provider.script = lambda call: faults.get(call.quoted("user_request")) if call.model == "judge" else None
    (result,) = run(prompts=prompts(), grade_parse=mode).runs
    samples = result.sample_table().to_pydict()
    assert samples["review_outcome"][:4] == ["failed", "blocked", "empty", "ok"]
    assert [label is None for label in samples["label"]] == [True] * 3 + [False] * 3
    assert (result.unreadable_samples, result.blocked_samples, result.rejected_samples) == (0, 0, 1)
    assert (result.status, result.doubts) == ("complete", [result.unscored_warning])


def test_starter_covers_five_categories_each_way(run):
    runs = run().runs
    assert [(each.title, each.samples, len(each.metrics)) for each in runs] == [
        ("starter original", 30, 6),
        ("starter contrast", 30, 6),
    ]


def test_stored_tables_open_in_pandas_and_duckdb(run, prompts, home):
    import duckdb
    import pandas as pd

    (result,) = run(prompts=prompts(300)).runs
    files = [str(home / name) for name in demur.show(result).runs[0].tables["replies"]]
    assert len(pd.read_parquet(files)) == len(duckdb.read_parquet(files).fetchall()) == 300
