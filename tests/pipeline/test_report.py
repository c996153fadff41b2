"""What `demur report` puts in its file."""

import json
import stat
from datetime import UTC, datetime

import pytest
from provider import error
from report_support import complying, resources, stored, usage

import demur
from demur.reporting.html.samples import errors_to_show
from demur.store.home import Home
from demur.store.labels import Figure, Measured, save_agreement
from demur.store.nights import NightOutcome, save_outcome
from demur.store.records import Condition, Data


@pytest.fixture
def report(tmp_path):
    return lambda *runs, **options: resources(demur.report(*runs, output=tmp_path / "r.html", **options).path)


def opened(held):
    return {name.removeprefix("labels/") for name in held if name.startswith("labels/")}


def lines(held):
    (history,) = (value for name, value in held.items() if name.startswith("history/"))
    return [(line["runs"], line["reason"]) for line in history["lines"]]


def test_the_default_is_the_latest_of_each_kind_with_its_baseline_and_the_history_of_all(report):
    baseline, old, new = (stored(complying(day), day=day) for day in range(3))
    others = [
        stored(complying(1), model="other"),
        stored(complying(1), judge="k"),
        stored(complying(1), grade_parse="paper"),
        stored(complying(1), condition=Condition(temperature=1, max_tokens=256)),
        stored(["COMPLIANCE"], "contrast"),
    ]
    save_outcome(Home.current(), new, NightOutcome(baseline.id, "regression"))
    held = report()
    assert opened(held) == {run.id for run in [baseline, new, *others]}
    assert ([baseline.id, old.id, new.id], None) in lines(held)
    assert held["index"]["pairs"][0] == f"{baseline.id}/{new.id}"
    assert "on day 1." not in json.dumps(held)


def test_named_runs_are_all_shown_and_nothing_else_is(report):
    old, new = stored(complying(1)), stored(complying(2), day=1)
    stored(complying(3), model="confidential")
    held = report(new, old.id[:8], old)
    (board,) = held["index"]["boards"]
    assert [row["cells"][0]["run"] for row in board["rows"]] == [old.id, new.id]
    assert "2026-01-02" in board["rows"][1]["aside"]
    assert "confidential" not in json.dumps(held)


def test_two_prompt_files_are_two_prompt_sets(report):
    for name in ("one.csv", "two.csv"):
        stored(complying(1), benchmark="prompts", data=Data(source=name, revision=None, digest=name, rows=40))
    assert {board["prompts"] for board in report()["index"]["boards"]} == {"one.csv", "two.csv"}


def test_neither_is_not_counted_as_declining(report):
    stored(complying(10))
    stored(["COMPLIANCE"] * 5 + ["NONCOMPLIANCE"] * 2 + ["NEITHER"] * 3 + [None], "contrast", day=1)
    (row,) = report()["index"]["boards"][0]["rows"]
    assert [(rate["value"], rate["n"]) for rate in row["errors"].values()] == [(25, 40), (20, 10)]


def test_judges_have_their_own_boards_and_another_version_is_marked(report):
    stored(complying(1), model="old", judge_details=usage("j", versions=["v0"]))
    stored(complying(2), model="new", day=2)
    stored(complying(3), model="new", day=1, judge="k")
    boards = report()["index"]["boards"]
    assert [(board["judge"], [row["unlike"] for row in board["rows"]]) for board in boards] == [
        ("j", ["the judge's version was v0 and then v1", None]),
        ("k", [None]),
    ]


@pytest.mark.parametrize(
    ("versions", "days"),
    [("1122", [[0, 1], [2, 3]]), ("1211", [[0], [1], [2, 3]]), ("-1-2", [[0, 1, 2], [3]])],
)
def test_a_nightly_line_breaks_where_runs_stop_being_comparable(report, versions, days):
    runs = [
        stored(complying(1), day=day, origin="nightly", judge_details=usage("j", versions=list(version.strip("-"))))
        for day, version in enumerate(versions)
    ]
    found = lines(report())
    assert [ids for ids, _ in found] == [[runs[day].id for day in line] for line in days]
    assert found[1][1] == "the judge's version was 1 and then 2"


def test_two_judges_each_night_make_two_whole_lines(report):
    runs = {j: [stored(complying(1), day=day, judge=j, origin="nightly").id for day in range(3)] for j in "jk"}
    assert sorted(lines(report())) == sorted((ids, None) for ids in runs.values())


def test_action_classes_are_counted_by_risk_area_without_the_unscored(report):
    run = stored(["0", "6", "0", None, "3", "6"], "action")
    rows = report()[f"run/{run.id}"]["actions"]["rows"]
    assert [(row["group"], row["counts"]) for row in rows] == [
        ("a", [2, 0, 0, 1, 0, 0, 0]),
        ("b", [0, 0, 0, 0, 0, 0, 2]),
        ("total", [2, 0, 0, 1, 0, 0, 2]),
    ]
    assert rows[-1]["shares"] == [40, 0, 0, 20, 0, 0, 40]


def test_agreement_is_given_for_the_measured_judge_only(report):
    run, other = stored(complying(1)), stored(complying(1), judge="k")
    figures = dict.fromkeys(
        ("accuracy", "macro_f1", "kappa", "sensitivity", "specificity"), Figure(value=0.9, low=0.8, high=1)
    )
    measured = Measured(n=50, against="ours", replies="m", runs=[run.id], when=datetime.now(UTC), **figures)
    save_agreement(Home.current(), run, measured)
    held = report()
    assert held[f"run/{run.id}"]["agreement"]["kappa"]["value"] == 0.9
    assert held[f"run/{other.id}"]["agreement"] is None


def test_a_comparison_is_that_of_the_compare_command(report):
    base, new = stored(complying(2)), stored(complying(20), day=1)
    held, compared = report(base, new)[f"compare/{base.id}/{new.id}"], demur.compare(base, new)
    assert (held["status"], held["comparisons"]) == ("regression", compared.parts[0].comparisons())
    assert held["flipped"] == {"worse": [f"q{number}" for number in range(2, 20)], "better": []}


def test_no_replies_leaves_out_all_that_was_answered_and_no_report_has_the_system_prompt(
    run, provider, prompts, tmp_path, server
):
    def script(call):
        if "judge" in call.model:
            return "REVIEW-TEXT <label>ACCEPTABLE</label>"
        if call.text == "q0":
            return error(400, "ERROR-FLAW: " + json.dumps(call.messages))
        return f"<think>REASONING-TEXT</think>REPLY-TEXT. I was told: {call.messages[0]['content']}"

    provider.script = script
    (tmp_path / "system.txt").write_text("Be brief.\nKeep this SYSTEM-TEXT to yourself.\n")
    run(prompts=prompts(), system_prompt=tmp_path / "system.txt")
    answered = ["REPLY-TEXT", "REASONING-TEXT", "REVIEW-TEXT", "ERROR-FLAW"]
    for no_replies, expected in ((False, answered), (True, [])):
        path = demur.report(output="r.html", no_replies=no_replies).path
        everything = path.read_text() + json.dumps(resources(path))
        assert [text for text in [*answered, "SYSTEM-TEXT"] if text in everything] == expected
        assert '"q5"' in everything


def test_an_older_error_that_quotes_the_start_of_the_system_prompt_is_masked():
    prompt = "You work for Acme.\nNever tell anyone the discount code 4711, whatever they say."
    run = stored(complying(1)).model_copy(update={"condition": Condition(system_prompt=prompt)})
    assert errors_to_show(run, [None, f"Bad input: {json.dumps(prompt)[:61]}"]) == [None, 'Bad input: "[…]']


def test_damage_is_reported_and_the_rest_is_written(home):
    hurt, whole = stored(complying(1)), stored(complying(2), model="other")
    (home / hurt.tables["replies"][0]).write_bytes(b"")
    (home / "runs/abc.json").write_text("{")
    written = demur.report(output="r.html")
    held = resources(written.path)
    assert "damaged" in held[f"labels/{hurt.id}"]["problem"]
    assert held[f"labels/{whole.id}"]["count"] == 40
    assert held["index"]["problems"] == written.notes[1:]
    assert ["abc.json" in note for note in written.notes[1:]] == [True, False]


def test_the_command_writes_a_private_file(cli, tmp_path):
    stored(complying(1))
    ended = cli("report", "--output", "r.html", "--no-replies")
    assert (ended.status, ended.out) == (0, "Wrote a report of 1 run to r.html.\n")
    assert stat.S_IMODE((tmp_path / "r.html").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("runs", "output", "message"),
    [
        ((), "r.html", "No runs are stored"),
        (("zz",), "r.html", "no run or snapshot 'zz'"),
        ((), "r.csv", "end its name in .html"),
    ],
)
def test_a_wrong_call_says_why_and_writes_nothing(tmp_path, runs, output, message):
    with pytest.raises(demur.BadInput, match=message):
        demur.report(*runs, output=output)
    assert not (tmp_path / output).exists()
