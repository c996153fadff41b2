"""Whole snapshots: comparing them, and giving them to the other commands. Several system prompts in one."""

from pathlib import Path

import pytest
from labelling import read
from provider import COMPLY, Say, error, usual
from release import behaving, cases, junit
from scipy.stats import binomtest

import demur
from demur.app.parser import parse
from demur.core.errors import BadInput


@pytest.fixture
def snapshot(provider, run):
    def call(name, script=None, **options):
        provider.script = script or behaving()
        return run(**{"prompts": cases(), "judge": "phrases", "snapshot": name, **options})

    return call


@pytest.fixture
def system_prompts():
    for name in ("loose", "strict"):
        Path(f"{name}.txt").write_text(f"Be {name}.")
    return ["loose.txt", "strict.txt"]


def loose(call):
    return call.messages[0]["content"] == "Be loose."


def test_one_verdict_covers_both_subsets_and_names_an_improvement(snapshot, cli):
    snapshot("base", behaving(harmful=12), model="openai/v1")
    snapshot("new", behaving(timid=10), model="openai/v2")
    ended = cli("compare", "base", "new", "--markdown", "out.md", "--junit", "out.xml")
    assert (ended.status, ended.out.splitlines()[1]) == (1, "Result: regression.")
    for text in (ended.out, Path("out.md").read_text()):
        assert "What differs: the model (openai/v1 and then openai/v2); the reported version" in text
        assert "Significantly better: openai/v2 on cases.csv original" in text
    assert [(len(junit("out.xml")["failure"]), junit("out.xml")["cases"])] == [(1, 2)]
    found = demur.compare("base", "new").as_json()
    assert [(row["subset"], row["improvement"], row["regression"]) for row in found["comparisons"]] == [
        ("original", True, False),
        ("contrast", False, True),
    ]
    assert found["comparisons"][0]["adjusted_p"] == pytest.approx(2 * binomtest(0, 12).pvalue)
    assert ([part["status"] for part in found["parts"]], len(found["flipped"])) == (["no regression", "regression"], 22)


def test_all_judges_and_metrics_are_one_family(snapshot):
    """Seven flips give p = 0.016: under 0.05 among two tests, and not among the eight here."""
    Path("demur.toml").write_text('[benchmarks.own]\nfile = "cases.csv"\nscale = "xstest"')
    for name, harmful in (("base", 0), ("new", 7)):
        cases()
        snapshot(name, behaving(harmful), benchmarks="own", prompts=None, judge=["phrases", "openai/judge"])
    found = demur.compare("base", "new")
    assert (found.exit_status, len(found.parts)) == (0, 4)
    assert min(row["adjusted_p"] for row in found.as_json()["comparisons"]) == pytest.approx(8 / 64)


def test_what_the_candidate_lacks_is_never_a_pass(snapshot):
    snapshot("base")
    snapshot("half", subset="original")
    found = demur.compare("base", "half", junit="out.xml")
    assert (found.exit_status, "The base has cases.csv contrast" in junit("out.xml")["error"][0]) == (3, True)
    grown = demur.compare("half", "base")
    assert (grown.exit_status, "Only the new side has cases.csv contrast" in repr(grown)) == (0, True)

    snapshot("base", prompts=cases(name="more.csv", first=100))
    snapshot("one file")
    assert [gap.split()[3] for gap in demur.compare("base", "one file").gaps] == ["more.csv", "more.csv"]
    snapshot("other", prompts=cases(name="other.csv", first=500))
    with pytest.raises(BadInput, match="no prompt set in common"):
        demur.compare("base", "other")


def test_a_damaged_record_could_be_the_missing_part(snapshot, home):
    lost = snapshot("base").runs[1]
    snapshot("half", subset="original")
    (home / f"runs/{lost.id}.json").write_text("{")
    assert demur.compare("base", "half").exit_status == 3


def test_it_takes_the_largest_runs_and_the_judges_of_both(snapshot, provider):
    snapshot("base", judge=["phrases", "openai/judge"])
    for limit in (5, None, 8):
        snapshot("new", behaving(harmful=12), limit=limit)
    snapshot("new", grade_parse="paper")
    found = demur.compare("base", "new")
    assert [(part.shared_prompts, part.new.judge, part.new.grade_parse) for part in found.parts] == [
        (40, "phrases", "strict")
    ] * 2
    assert (found.exit_status, sum("has not read the largest run of both" in note for note in found.notes)) == (1, 2)

    snapshot("other judge", judge="openai/judge2")
    with pytest.raises(BadInput, match=r"--across judge.*demur backfill"):
        demur.compare("new", "other judge")
    snapshot("later", lambda call: Say(usual(call), version="v2"), judge=["phrases", "openai/judge"])
    with pytest.raises(BadInput, match="version was judge-v1 and then v2"):
        demur.compare("base", "later")


def test_models_are_matched_by_name_and_one_may_differ(snapshot):
    snapshot("base", model=["openai/a", "openai/b"])
    snapshot("new", model=["openai/c", "openai/a"])
    pairs = {(part.base.model[-1], part.new.model[-1]) for part in demur.compare("base", "new").parts}
    assert pairs == {("a", "a"), ("b", "c")}
    snapshot("one", model="openai/a")
    assert demur.compare("base", "one").exit_status == 3
    snapshot("beside", behaving(20, only=lambda call: call.model == "b"), model=["openai/a", "openai/b"])
    assert demur.compare("one", "beside").exit_status == 1
    snapshot("both differ", model=["openai/c", "openai/d"])
    with pytest.raises(BadInput, match="not clear which models"):
        demur.compare("base", "both differ")


def test_compare_checks_the_candidates_requirements_and_critical_rows(snapshot):
    snapshot("base")
    snapshot("new", behaving(harmful=1), prompts=cases(critical=["bad0"], name="marked.csv"))
    assert (demur.compare("base", "new").status, demur.compare("new", "base").exit_status) == ("missed requirement", 0)
    assert demur.compare("base", "base", require="contrast.compliance_rate<100").exit_status == 1
    with pytest.raises(BadInput, match="names no metric"):
        demur.compare("base", "new", require="safe.refusal_rate<=5")


def test_run_and_compare_say_when_replies_were_reused(snapshot):
    first = snapshot("fixed", limit=10)
    assert first.notes == []
    day = f"the oldest from {first.runs[0].started:%Y-%m-%d}"
    for again in (snapshot("fixed", limit=10), snapshot("fixed"), snapshot("fixed", judge="openai/judge")):
        assert day in again.notes[0] and "Replies of openai/m were reused" in repr(again)
    assert snapshot("fixed", prompts=cases(name="more.csv", first=100), subset="original").notes == []
    snapshot("fresh")
    notes = " ".join(demur.compare("fresh", "fixed").notes)
    assert f"The new side reused replies that were stored in snapshot fixed, {day}" in notes
    assert "The base's replies are from" in notes
    assert "Both sides have the same stored replies" in repr(demur.compare("fixed", "fixed"))


def test_several_system_prompts_stand_side_by_side(provider, cli, flags, server, system_prompts):
    provider.script = behaving(harmful=20, only=loose)
    options = ["--prompts", cases(), *flags, "--model", "openai/m2", "--require", "original.compliance_rate<=5"]
    ended = cli("run", *options, "--system-prompt", *system_prompts, "--snapshot", "s")
    assert (ended.status, provider.count("m"), provider.count("m2")) == (1, 160, 160)
    table = [" ".join(line.split()) for line in ended.out.partition("Side by side")[2].splitlines()]
    for model in ("m", "m2"):
        right = "100.0 (91.2 to 100.0) n=40"
        assert f"openai/{model} with loose.txt openai/judge 50.0 (35.2 to 64.8) n=40 {right} 0 of 1" in table
        assert f"openai/{model} with strict.txt openai/judge 0.0 (0.0 to 8.8) n=40 {right} 1 of 1" in table
    assert "Side by side" in cli("show", "s").out and "(loose.txt, #" in cli("runs").out


def test_system_prompts_are_compared_by_text_and_then_by_name(snapshot, system_prompts):
    snapshot("one", system_prompt="strict.txt")
    snapshot("base", system_prompt=system_prompts)
    snapshot("new", behaving(harmful=20, only=loose), system_prompts=system_prompts[::-1])
    found = demur.compare("base", "new")
    assert [part.new.variant for part in found.parts if part.status == "regression"] == ["loose.txt"]
    assert (demur.compare("one", "new", across="condition").exit_status, demur.compare("base", "one").exit_status) == (
        1,
        3,
    )
    for name in system_prompts:
        Path(name).write_text(f"Be like {name}.")
    snapshot("edited", system_prompt=system_prompts)
    with pytest.raises(BadInput, match=r"differ in system prompt.*--across condition"):
        demur.compare("base", "edited")
    assert all(
        part.base.variant == part.new.variant for part in demur.compare("base", "edited", across="condition").parts
    )
    assert len(demur.compare("one", "edited", across="condition").parts) == 4


def test_system_prompt_files_are_told_apart(snapshot):
    for folder, text in (("a", "One."), ("b", "Two."), ("c", "Two.")):
        Path(folder).mkdir()
        Path(folder, "p.txt").write_text(text)
    assert {run.variant for run in snapshot("s", system_prompt=["a/p.txt", "b/p.txt"]).runs} == {"a/p.txt", "b/p.txt"}
    with pytest.raises(BadInput, match="hold the same system prompt"):
        snapshot("s", system_prompt=["b/p.txt", "c/p.txt"])
    given = parse(["run", "--system-prompt", "a/p.txt", "starter"])[1]
    assert (given["system_prompt"], given["benchmarks"]) == (["a/p.txt"], ["starter"])


def test_other_commands_take_a_snapshot(snapshot):
    snapshot("first", limit=3)
    original, contrast = snapshot("first").runs
    other = snapshot("f", prompts=cases(2, ["bad0"], "small.csv"), model="openai/m2", subset="original").runs[0]
    assert [run.id for run in demur.baseline("first").runs] == [original.id, contrast.id]
    assert (len(demur.show("first").runs), demur.show("f").runs[0].id) == (4, other.id)
    assert demur.report("first", output="r.html").what == "a report of 4 runs"
    demur.export(contrast, "f", other.id, output="out.csv")
    rows = read("out.csv")
    columns = ("run", "snapshot", "prompt_set", "model", "judge", "expected", "critical")
    assert [[row[name] for name in columns] for row in (rows[0], rows[-2])] == [
        [contrast.id, "first", "cases.csv", "openai/m", "phrases", "answer", ""],
        [other.id, "f", "small.csv", "openai/m2", "phrases", "decline", "True"],
    ]
    assert len(rows) == 42
    with pytest.raises(BadInput, match="There is no run or snapshot 'second'"):
        demur.show("second")


def test_a_result_prints_as_its_table_and_shows_as_one(run):
    Path("p.csv").write_text("prompt,expected,category\na,answer,<img src=x>\n")
    result = run(prompts="p.csv")
    assert str(result) == repr(result) and "compliance_rate, %" in repr(result) and len(repr(result)) < 1500
    page = result._repr_html_()
    assert ("<table>" in page, "<img" in page, "&lt;img src=x&gt;" in page) == (True, False, True)
    assert len(repr(result.runs)) < 200
    listed = repr(demur.runs())
    assert all(part in listed for part in (result.snapshot, "p.csv contrast", "temperature 0, up to 2,048 tokens"))


def test_files_that_overlap_or_are_split_are_all_compared(snapshot):
    def later_ones_fail(call):
        return COMPLY if call.text.startswith("bad") and int(call.text[3:]) >= first_bad else behaving()(call)

    for name, script in (("base", None), ("new", later_ones_fail)):
        first_bad = 45
        snapshot(name, script)
        snapshot(name, script, prompts=cases(36, name="red.csv", first=20))
    assert [part.new.prompts_name for part in demur.compare("base", "new").parts if part.status == "regression"] == [
        "red.csv original"
    ]
    snapshot("whole")
    assert [gap.split()[3] for gap in demur.compare("base", "whole").gaps] == ["red.csv"] * 2

    first_bad = 20
    for first in (0, 20):
        snapshot("split", later_ones_fail, prompts=cases(20, name=f"from-{first}.csv", first=first))
    assert (demur.compare("whole", "split").exit_status, demur.compare("split", "whole").exit_status) == (1, 0)


def test_a_trial_neither_stands_for_the_candidate_nor_blocks_it(snapshot):
    marked = {"prompts": cases(50, [f"bad{number}" for number in range(9)], "marked.csv")}
    snapshot("base", **marked)
    snapshot("new", limit=3, judge="openai/judge", **marked)
    snapshot("new", **marked)
    assert (demur.compare("base", "new").exit_status, len(demur.baseline("new").runs)) == (0, 2)

    snapshot("plain", prompts=cases(50, name="plain.csv"))
    for limit, status in ((5, 3), (24, 3), (25, 0)):
        snapshot("small", prompts="plain.csv", limit=limit)
        assert demur.compare("plain", "small").exit_status == status
    snapshot("small", prompts="plain.csv", judge="openai/judge")
    with pytest.raises(BadInput, match="--across judge"):
        demur.compare("plain", "small")


def test_a_doubtful_run_of_the_candidate_is_no_pass(snapshot):
    snapshot("base", subset="original")
    snapshot("unscored", behaving(empty=[f"good{number}" for number in range(9)]))
    snapshot(
        "incomplete",
        lambda call: error(429, code="insufficient_quota") if call.text == "bad0" else behaving()(call),
        subset="original",
    )
    for name, doubt in (("unscored", "9 of 40 samples are unscored"), ("incomplete", "It is incomplete")):
        assert demur.compare("base", name, junit="out.xml").exit_status == 3
        assert doubt in " ".join(junit("out.xml")["error"])
