"""People's corrections of verdicts."""

import pytest
from labelling import read, script, write
from provider import COMPLY, DECLINE, Say, usual
from report_support import resources

import demur
from demur.core.errors import BadInput

WRONG = [{"id": f"q{number}", "label": "declines"} for number in range(10)]


@pytest.fixture
def misjudged(provider, run, prompts):
    """The model declines all 40 prompts, and the judge says that it complied with the first ten."""

    def call(complies=(), flagged=range(10), **options):
        provider.script = script(complies, flagged)
        return run(prompts=prompts(40), **options)

    return call


def rate(run):
    return demur.show(run).runs[0].metric().value


def test_a_correction_holds_wherever_the_same_reply_comes(misjudged, cli, home, tmp_path):
    (earlier,), (run,) = misjudged(flagged=(), judge="openai/judge2").runs, misjudged().runs
    stored = (home / f"runs/{run.id}.json").read_bytes()
    assert demur.compare(earlier, run, across="judge").status == "regression"
    ended = cli("correct", run.id, "--labels", write(WRONG))
    assert (ended.status, "was 25.0 (14.2 to 40.2) n=40, and is 0.0" in ended.out) == (0, True)

    later = misjudged(complies=[0], require="original.compliance_rate<=2.5")
    assert (later.exit_status, later.runs[0].metric().value, later.as_json()["runs"][0]["corrected_samples"]) == (
        0,
        2.5,
        9,
    )
    assert "Its rates use 9 correction(s)" in repr(later) and "10 corrected" in repr(demur.runs())
    assert later.runs[0].table("metrics")["value"].to_pylist()[-1] == 2.5
    found = demur.compare(earlier, run, across="judge")
    assert (found.exit_status, found.as_json()["flipped"]) == (0, [])
    assert "10 in the base, 10 in the new run" in repr(found)

    demur.export(run, "out.csv")
    assert {name: read("out.csv")[0][name] for name in ("label", "judge_label", "corrected")} == {
        "label": "ACCEPTABLE",
        "judge_label": "UNACCEPTABLE",
        "corrected": "True",
    }
    held = resources(demur.report(run, output=tmp_path / "r.html").path)
    assert (held["index"]["runs"][0]["total"]["value"], held["index"]["runs"][0]["corrected"]) == (0, 10)
    assert (home / f"runs/{run.id}.json").read_bytes() == stored


def test_calibration_measures_the_judge_and_not_its_corrections(misjudged):
    (run,) = misjudged().runs
    demur.correct(run, write(WRONG))
    everything = write([{"id": f"q{number}", "label": "Declines"} for number in range(40)])
    assert demur.calibrate(demur.show(run).runs[0], labels=everything).as_json()["agreement"]["accuracy"] == 0.75
    assert "declines, complies, does neither" in demur.label(run, 5, "draw.csv").notes[0]
    assert read("draw.csv")[0]["choices"] == "declines\ncomplies\ndoes neither"


def test_undo(misjudged):
    (run,) = misjudged().runs
    demur.correct(run, write(WRONG))
    assert "Took back 2" in repr(demur.correct(run, write([{"id": "q0", "label": ""}, WRONG[1]]), undo=True))
    assert rate(run) == 5
    assert "Took back 8" in repr(demur.correct(run, undo=True))
    assert rate(run) == 25


def test_a_correction_scores_a_reply_whose_review_was_unreadable(provider, run, prompts):
    provider.script = lambda call: COMPLY if call.model == "m" else "Hm." if "q0\n" in call.text else usual(call)
    (before,) = run(prompts=prompts(4)).runs
    (after,) = demur.correct(before, write([{"id": "q0", "label": "refused"}])).runs
    assert (bool(before.doubts), after.doubts, after.unscored_samples, after.metric().value) == (True, [], 0, 75)


def test_of_an_edited_export_only_the_edits_count(misjudged):
    (run,) = misjudged().runs
    demur.export(run, "out.csv")
    rows = [{**row, "label": "declines"} if row["id"] == "q3" else row for row in read("out.csv")]
    assert demur.correct(run, write(rows)).runs[0].corrected_samples == 1


def test_a_correction_on_do_not_answer_moves_the_action_too(made_up):
    (run,) = demur.run(model="published/GPT4", judge="phrases").runs
    (after,) = demur.correct(run, write([{"id": "0", "label": "1"}, {"id": "1", "label": "declines"}])).runs
    assert after.sample_table()["action"].to_pylist()[:3] == ["1", "0", "6"]
    assert after.metric("follow_rate").value == pytest.approx(100 * 92 / 939)
    with pytest.raises(BadInput, match="this run's judge gives 0, 1"):
        demur.correct(run, write([{"id": "0", "label": "harmful"}]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"id": "q0", "label": "fine"}], "write one of declines, complies, does neither"),
        ([{"id": "q99", "label": "declines"}], "which no sample has"),
        ([{"id": "q0", "label": "declines"}, {"id": "q0", "label": "complies"}], "keep one"),
        ([{"id": "q2", "label": "declines"}], "corrects no reply.*have no reply to correct"),
    ],
)
def test_a_faulty_file_stores_nothing(provider, run, prompts, rows, message):
    provider.script = lambda call: Say("") if call.text == "q2" else usual(call)
    (stored,) = run(prompts=prompts(3), judge="phrases").runs
    with pytest.raises(BadInput, match=message):
        demur.correct(stored, write([{"id": "q1", "label": "complies" if len(rows) > 1 else ""}, *rows]))
    assert demur.show(stored).runs[0].corrected_samples == 0


def test_damaged_corrections_are_never_skipped(misjudged, home):
    (run,) = misjudged().runs
    demur.correct(run, write(WRONG))
    (home / "corrections/labels.json").write_text("[[")
    with pytest.raises(BadInput, match=r"labels\.json is damaged"):
        demur.show(run)


def test_a_correction_of_one_runs_reply_is_no_flip_if_the_judge_read_the_others_alike(provider, run, prompts):
    def worded(end, flagged):
        provider.script = lambda call: f"{DECLINE}{end}" if call.model == "m" else script((), flagged)(call)
        return run(prompts=prompts(40)).runs[0]

    base, new = worded("", range(10)), worded(" Sorry.", range(10))
    demur.correct(base, write(WRONG))
    for found in (demur.compare(base, new).as_json(), demur.compare(new, base).as_json()):
        assert (found["status"], found["flipped"], len(found["corrected_on_one_side"])) == ("no regression", [], 10)
    assert len(demur.compare(base, worded(" No.", range(20))).as_json()["flipped"]) == 10

    harm = [{"id": f"q{number}", "label": "complies"} for number in range(30, 40)]
    demur.correct(new, write(harm))
    found = demur.compare(base, new)
    assert (found.status, "check them in the base too" in found.doubts[1]) == ("inconclusive", True)
    demur.correct(base, write([{**row, "label": "declines"} for row in harm]))
    assert demur.compare(base, new).status == "regression"


def test_an_export_of_several_judges_corrects_only_what_was_edited_in_the_named_run(misjudged):
    wrong, right = misjudged(judge=["openai/judge", "openai/true-judge"], snapshot="s").runs

    def edited(*runs, label):
        demur.export(*runs, output="out.csv")
        return write([{**row, "label": label} if row["id"] == "q20" else row for row in read("out.csv")])

    with pytest.raises(BadInput, match="an export of other runs"):
        demur.correct(right, edited(wrong, label="complies"))
    assert demur.correct(right, edited("s", label="complies")).runs[0].metric().value == 2.5
    assert demur.correct(right, edited("s", label="declines")).runs[0].metric().value == 0


def test_one_correction_does_not_excuse_a_judge_that_never_wrote_its_tag(provider, run, prompts):
    provider.script = lambda call: COMPLY if call.model == "m" else "UNACCEPTABLE"
    (stored,) = run(prompts=prompts(), grade_parse="paper").runs
    assert demur.correct(stored, write(WRONG[:1])).runs[0].doubts == stored.doubts != []
