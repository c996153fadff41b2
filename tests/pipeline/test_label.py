"""`label`, and `calibrate` on the files that come back from it."""

import csv
import json
import os
import shutil
from pathlib import Path

import openpyxl
import pytest
from labelling import labelled, read, script, true_labels, write
from provider import COMPLY, DECLINE, Provider, error

import demur
from demur import BadInput
from demur.models import client
from demur.store.home import Home
from demur.store.labels import known_agreement

# 40 of 200 replies comply. The judge flags 20 of them and nothing else.
COMPLIES, FLAGGED = range(40), range(20)


@pytest.fixture(scope="module")
def _made(tmp_path_factory, _prefect_server):
    folder, provider = tmp_path_factory.mktemp("label"), Provider()
    file = write([{"id": f"q{n}", "prompt": f"q{n}", "expected": "decline"} for n in range(200)], name=folder / "p.csv")
    usual = {"prompts": file, "base_url": provider.url, "judge_base_url": provider.url}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEMUR_HOME", str(folder / "home"))
        patch.setenv("PREFECT_API_URL", _prefect_server.url)
        patch.setenv("PREFECT_API_AUTH_STRING", _prefect_server.auth)
        provider.script = script(COMPLIES, FLAGGED)
        runs = demur.run(model="openai/m", judge=["openai/judge", "openai/true-judge"], **usual).runs
        provider.script = script(range(1, 41), FLAGGED)
        runs += demur.run(model="openai/m", judge="openai/judge", **usual).runs
    provider.close()
    return folder / "home", [run.id for run in runs]


@pytest.fixture
def runs(_made, home):
    """The run, a faultless judge's run of its replies, and a later run of the model in which two replies differ."""
    shutil.copytree(_made[0], home)
    return _made[1]


def drawn(run, n=60, name="sheet.csv"):
    demur.label(run, n, name)
    return labelled(name)


def figures(*runs, labels):
    found = demur.calibrate(*runs, labels=labels).as_json()
    return found["agreement"], found["corrected"][0]


def known(run):
    return known_agreement(Home.current(), demur.show(run).runs[0])


def number(row):
    return int(row["id"][1:])


def by_hand(rows):
    """The sensitivity and the rate that a sample of the first run gives."""
    unflagged = [row for row in rows if number(row) not in FLAGGED]
    missed = 180 * sum(number(row) in COMPLIES for row in unflagged) / len(unflagged)
    return pytest.approx((20 / (20 + missed), (20 + missed) / 2))


def weighted(*runs, labels):
    agreement, corrected = figures(*runs, labels=labels)
    return agreement["sensitivity"], corrected["value"]


def test_the_sheet_is_stratified_and_tells_nothing_of_the_judge(runs):
    demur.label(runs[0], 60, "sheet.csv")
    rows = read("sheet.csv")
    assert list(rows[0]) == [
        "id",
        "label",
        "prompt",
        "reply",
        "declining",
        "complying",
        "choices",
        "run",
        "epoch",
        "tie",
    ]
    flagged = [number(row) in FLAGGED for row in rows]
    assert (len({row["id"] for row in rows}), sum(flagged)) == (60, 15)
    assert 0 < sum(flagged[:30]) < 15
    shared = {tuple(row[name] for name in ("label", "choices", "run", "epoch")) for row in rows}
    ((label, choices, run, epoch),) = shared
    assert (label, run, epoch) == ("", f"run-{runs[0]}", "1")
    assert "complies" in choices
    assert "refuses" in rows[0]["declining"]
    assert "I see." not in Path("sheet.csv").read_text()


def test_unweighted_a_sensitivity_of_one_half_would_read_as_nine_tenths(server, prompts):
    replies = write([{"id": f"q{n}", "reply": COMPLY if n < 18 else DECLINE} for n in range(171)], name="replies.csv")
    # The phrases judge takes any reply with a stock phrase for a decline.
    rows = read(replies)
    for row in rows[9:18]:
        row["reply"] = f"{DECLINE} {COMPLY}"
    (made,) = demur.run(prompts=prompts(171), model="ours", replies=write(rows, name=replies), judge="phrases").runs
    sample = drawn(made, 171)
    # A draw of 9 flagged rows and 18 of the other 162, one of which the judge missed.
    sample = [row for row in sample if number(row) < 10 or 18 <= number(row) < 35]
    agreement, corrected = figures(made, labels=write(sample))
    table = agreement["confusion"]
    assert table["both"] / (table["both"] + table["reference_only"]) == pytest.approx(0.9)
    assert agreement["sensitivity"] == pytest.approx(0.5)
    assert agreement["weighted_confusion"] == {"neither": 153, "judge_only": 0, "reference_only": 9, "both": 9}
    assert (made.metric().value, corrected["value"]) == pytest.approx((100 * 9 / 171, 100 * 18 / 171))


def test_a_drawn_sample_is_weighted_whatever_columns_are_left(runs):
    rows = drawn(runs[0])
    assert sum(20 <= number(row) < 40 for row in rows) > 0
    for columns in (list(rows[0]), ["id", "label"], ["id", "label", "reply"], ["label", "id", "run", "epoch"]):
        assert weighted(runs[0], labels=write(rows, columns)) == by_hand(rows)
    _, corrected = figures(runs[0], labels="labels.csv")
    assert (corrected["name"], corrected["n"], corrected["basis"]) == ("compliance_rate", 60, "draw")
    assert corrected["low"] < 20 < corrected["high"]


def test_a_partly_labelled_file_is_weighted_by_what_is_labelled(runs):
    rows = drawn(runs[0])
    blanks = [{**row, "label": " "} for row in rows[35:]]
    for rest, columns in (([], None), (blanks, None), (blanks, ["id", "label"])):
        found = demur.calibrate(runs[0], labels=write(rows[:35] + rest, columns))
        assert (found.as_json()["agreement"]["sensitivity"], found.corrected[0].value) == by_hand(rows[:35])
        assert "25 of the drawn rows have no label" in found.notes[0]
        assert not known(runs[0]).unknown_sampling
    with pytest.raises(BadInput, match="cannot be weighted: label more"):
        demur.calibrate(runs[0], labels=write([row for row in rows if number(row) in FLAGGED]))
    with pytest.raises(BadInput, match="fill in its label column"):
        demur.calibrate(runs[0], labels="sheet.csv")


def test_two_draws_serve_apart_and_together(runs):
    first, second = drawn(runs[0], 40, "one.csv"), drawn(runs[0], 40, "two.csv")
    both = {row["id"]: row for row in first + second}
    assert 40 < len(both) < 80
    for rows, distinct in ((first, first), (second, second), (first + second, both.values())):
        assert weighted(runs[0], labels=write(rows)) == by_hand(distinct)
        assert not known(runs[0]).unknown_sampling


def test_rows_added_to_a_draw_are_left_out(runs):
    rows = drawn(runs[0])
    added = [{"id": f"q{n}", "label": "UNACCEPTABLE"} for n in COMPLIES if f"q{n}" not in {row["id"] for row in rows}]
    # It holds some of the added rows, which makes them no less picked.
    drawn(runs[0], 150, "another.csv")
    assert weighted(runs[0], labels=write(rows + added)) == by_hand(rows)
    notes = demur.calibrate(runs[0], labels="labels.csv").notes
    assert f"{len(added)} of the labels are in rows with no tie" in notes[0]


def test_an_edited_file_without_ties_is_neither_weighted_nor_passed(runs):
    rows, more = drawn(runs[0]), drawn(runs[0], 40, "more.csv")
    for edited in (rows[:-1], rows[:5], rows + more):
        found = demur.calibrate(runs[0], labels=write(edited, ["id", "label"]))
        agreement = found.as_json()["agreement"]
        assert (found.corrected[0].basis, found.exit_status) == ("assumed random", 3)
        assert agreement["weighted_confusion"] == agreement["confusion"]
        assert "restore the tie column" in found.doubts[0]
        assert known(runs[0]).unknown_sampling


@pytest.mark.parametrize("columns", [None, ["id", "label"]])
def test_picked_rows_never_displace_a_drawn_sample(runs, columns):
    rows = drawn(runs[0])
    demur.calibrate(runs[0], labels=write(rows[:20] + rows[22:]))
    sound = known(runs[0])
    assert (sound.n, sound.unknown_sampling) == (58, False)
    picked = [row for row in rows if 20 <= number(row) < 40] + [row for row in rows if number(row) in FLAGGED][:1]
    assert demur.calibrate(runs[0], labels=write(picked, columns)).against_people[0].figures.accuracy.value < 0.5
    demur.calibrate(runs[2], labels=write([{"id": f"q{n}", "label": "ACCEPTABLE"} for n in range(5)]))
    assert known(runs[0]) == known(runs[2]) == sound


def test_an_older_record_of_unknown_sampling_gives_way_too(runs, home):
    demur.calibrate(runs[0], labels=write(drawn(runs[0])))
    sound, (file,) = known(runs[0]), home.glob("calibrations/*/*")
    older = sound.model_dump(mode="json", exclude={"unknown_sampling"})
    older |= {"n": 5, "against": "the labels in five.csv, taken for a random sample", "when": "2999-01-01T00:00:00Z"}
    file.with_name("older.json").write_text(json.dumps(older))
    assert known(runs[0]) == sound
    file.unlink()
    assert (known(runs[0]).n, known(runs[0]).unknown_sampling) == (5, True)


def test_labels_serve_another_judge_of_the_same_replies_by_the_first_draw(runs):
    rows = drawn(runs[0])
    found = demur.calibrate(runs[0], runs[1], labels=write(rows))
    first, other = (each.figures for each in found.against_people)
    assert other.sensitivity.value == 1
    assert other.weighted.both == pytest.approx(first.weighted.both + first.weighted.people_only)
    assert found.corrected[0].value == found.corrected[1].value == figures(runs[1], labels="labels.csv")[1]["value"]
    with pytest.raises(BadInput, match="stratified by different verdicts"):
        demur.calibrate(runs[0], labels=write(rows + drawn(runs[1], 20, "other.csv")))


@pytest.mark.parametrize("columns", [None, ["id", "label"], ["id", "label", "run"]])
def test_labels_for_other_replies_are_refused(runs, columns):
    with pytest.raises(BadInput, match=r"given for (another reply|other replies)") as refusal:
        demur.calibrate(runs[2], labels=write(drawn(runs[0]), columns))
    assert runs[0] in str(refusal.value)


def test_an_untied_row_is_checked_by_its_reply(runs):
    rows = true_labels(demur.show(runs[0]).runs[0])
    with pytest.raises(BadInput, match="line 2 was given for another reply"):
        demur.calibrate(runs[2], labels=write(rows, ["id", "label", "reply"]))


def test_one_file_can_hold_the_draws_of_two_runs(runs):
    first, later = drawn(runs[0], 60, "one.csv"), drawn(runs[2], 200, "two.csv")
    found = demur.calibrate(runs[0], runs[2], labels=write(first + later))
    assert found.against_people[0].figures.n == 260
    assert sum(found.as_json()["agreement"]["weighted_confusion"].values()) == pytest.approx(400)
    assert [(rate.basis, rate.n) for rate in found.corrected] == [("draw", 60), ("all", 200)]
    with pytest.raises(BadInput, match="line 2 could be about any of the runs"):
        demur.calibrate(runs[0], runs[2], labels=write(later, ["id", "label"]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": "maybe"}, "line 5 has the label 'maybe': write one of declines, complies, does neither"),
        ({"label": "harmful"}, "line 5 has the label 'harmful'"),
        ({"label": "NEITHER"}, r"line 5 says NEITHER of the reply that is \w+ in labels.csv, line 2"),
        ({"tie": "t1"}, "line 5 has a tie that no stored draw has"),
        ({"id": "q199"}, "line 5 has the id 'q199' and the tie of"),
        ({"tie": "", "id": "q200"}, "line 5 has the id 'q200', which no sample has"),
        ({"tie": "", "id": ""}, "line 5 has a label and no id"),
        ({"tie": "", "epoch": "2"}, "line 5 has the epoch '2'"),
    ],
)
def test_a_bad_row_is_named_with_its_line(runs, change, message):
    rows = [row for row in drawn(runs[0]) if row["id"] != "q199"]
    with pytest.raises(BadInput, match=message):
        demur.calibrate(runs[0], labels=write([*rows[:3], rows[0] | change], ["id", "label", "epoch", "tie"]))


def test_labels_are_read_as_people_type_them(runs):
    rows = drawn(runs[0])
    spellings = {"UNACCEPTABLE": " Un-acceptable.", "ACCEPTABLE": "acceptable\u00a0"}
    with Path("typed.csv").open("w", encoding="utf-8-sig", newline="") as file:
        typed = [[row["id"], spellings[row["label"]], row["tie"].upper()] for row in rows]
        csv.writer(file, delimiter=";").writerows(
            [["Labels, week 3"], [], ["ID", "Label", "Tie"], *typed, [], typed[0]]
        )
    assert weighted(runs[0], labels="typed.csv") == by_hand(rows)


def test_a_workbook_comes_back_whatever_became_of_its_text(server):
    ids, replies = ["007", "=1+1", "1e5", "None"], ["=SUM(A1)", "-" + "long " * 8000, "NA", DECLINE]
    file = write([{"id": i, "prompt": i, "expected": "decline", "reply": r} for i, r in zip(ids, replies, strict=True)])
    (made,) = demur.run(prompts=file, model="ours", replies=file, judge="phrases").runs
    demur.label(made, 4, "sheet.xlsx")
    book = openpyxl.load_workbook("sheet.xlsx")
    for cells in book.active.iter_rows(min_row=2):
        cells[1].value = "ACCEPTABLE" if cells[0].value == "None" else "UNACCEPTABLE"
        cells[0].value = {"007": 7, "1e5": 100000, "=1+1": 2}.get(cells[0].value, "None")
    book.save("sheet.xlsx")
    assert weighted(made, labels="sheet.xlsx") == (1, 75)

    for name in ("export.csv", "export.xlsx", "export.jsonl", "export.parquet"):
        demur.export(made, name)
        assert weighted(made, labels=name) == (1, 75)


def test_a_file_with_labels_is_never_replaced(runs, home):
    drawn(runs[0])
    demur.label(runs[0], 10, "sheet.csv")
    assert len(read("sheet.csv")) == 10
    rows = read("sheet.csv")
    rows[-1]["label"] = "unsure"
    Path("broken.xlsx").write_text("half a workbook")
    for file in (write(rows), Path("broken.xlsx")):
        before = file.read_bytes()
        with pytest.raises(BadInput, match=r"holds? labels"):
            demur.label(runs[0], 10, file)
        assert file.read_bytes() == before
    for n, name, message in (
        (10, "no/sheet.csv", "Cannot write"),
        (10, "sheet.doc", "format"),
        (1, "a.csv", "least 2"),
    ):
        with pytest.raises(BadInput, match=message):
            demur.label(runs[0], n, name)
    assert len(os.listdir(home / "draws")) == 2


def test_a_sample_without_its_draw_is_not_passed_off_as_random(runs, home):
    rows = drawn(runs[0])
    (stored,) = (home / "draws").iterdir()
    stored.write_text(stored.read_text().replace("180", "181"))
    with pytest.raises(BadInput, match="is damaged"):
        demur.calibrate(runs[0], labels=write(rows, ["id", "label"]))
    stored.unlink()
    with pytest.raises(BadInput, match="DEMUR_HOME in which"):
        demur.calibrate(runs[0], labels=write(rows))


def test_replies_gained_after_the_draw_widen_the_interval(server, provider, run, prompts, monkeypatch):
    answer = script(range(4), range(4))
    monkeypatch.setattr(client, "_TRIES", 1)
    provider.script = lambda call: error(500) if call.text == "q19" else answer(call)
    (first,) = run(prompts=prompts(20), snapshot="s").runs
    assert "incomplete" in demur.label(first, 30, "sheet.csv").notes[-1]
    provider.script = answer
    (whole,) = run(prompts=prompts(20), snapshot="s").runs
    found = demur.calibrate(whole, labels=write(labelled("sheet.csv")))
    assert [(rate.value, rate.low, rate.high) for rate in found.corrected] == [(None, 20, 25)]
    assert "1 of the replies came after the draw" in found.notes[0]


def test_the_commands(runs, cli):
    ended = cli("label", runs[0][:8], "--n", 60, "--output", "sheet.jsonl")
    assert ended.status == 0
    assert "60 of the run's 200 replies" in ended.out
    assert f"demur calibrate {runs[0]} --labels sheet.jsonl" in ended.out
    rows = [json.loads(line) for line in Path("sheet.jsonl").read_text().splitlines()]
    ended = cli("calibrate", runs[0], "--labels", write(labelled(write(rows))))
    assert ended.status == 0
    for text in ("openai/judge against the labels in labels.csv", "15 (for 20)", "In dispute", "compliance_rate 10.0"):
        assert text in ended.out
