"""People's corrections of verdicts."""

import pytest
from labelling import read, script, write
from provider import COMPLY, Say, usual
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
