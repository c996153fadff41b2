"""`calibrate` on plain labels files, between judges, and on published labels that the tests make up."""

import pytest
from labelling import labelled, publish, script, true_labels, write
from provider import COMPLY, DECLINE, Say, error
from sklearn import metrics

import demur
from demur import BadInput
from demur.benchmarks.coconot import CONTRAST
from demur.reporting.calibration import calibration_page
from demur.reporting.page import as_markdown
from demur.store.home import Home
from demur.store.labels import known_agreement

pytestmark = pytest.mark.usefixtures("server")


def rate_of(found, index=0):
    rate = found.corrected[index]
    return rate.name, rate.value, rate.low, rate.high


def test_a_plain_file(provider, run, prompts, cli):
    provider.script = script(complies=range(10), flagged=range(3, 12))
    (made,) = run(prompts=prompts(40)).runs
    with pytest.raises(BadInput, match="nothing to compare"):
        demur.calibrate(made)
    home, rows = Home.current(), true_labels(made)
    assert known_agreement(home, made) is None

    ended = cli("calibrate", made.id, made.id[:6], "--labels", write(rows, ["id", "label"]), "--json")
    found, people, judge = ended.json["agreement"], [n < 10 for n in range(40)], [3 <= n < 12 for n in range(40)]
    assert ended.status == 0
    assert [found[name] for name in ("n", "accuracy", "macro_f1", "kappa", "sensitivity", "specificity")] == (
        pytest.approx(
            [
                40,
                35 / 40,
                metrics.f1_score(people, judge, average="macro"),
                metrics.cohen_kappa_score(people, judge),
                0.7,
                28 / 30,
            ]
        )
    )
    assert found["intervals"]["sensitivity"] == pytest.approx({"low": 0.348, "high": 0.933}, abs=0.01)
    assert found["confusion"] == {"neither": 28, "judge_only": 2, "reference_only": 3, "both": 7}
    assert [row["id"] for row in found["disputed"]] == ["q0", "q1", "q2", "q10", "q11"]
    assert found["disputed"][0].items() >= {"label": "ACCEPTABLE", "reference": "UNACCEPTABLE", "reply": COMPLY}.items()
    exact = {"run": made.id, "name": "compliance_rate", "value": 25, "low": 25, "high": 25, "n": 40, "basis": "all"}
    assert (ended.json["corrected"], ended.json["notes"]) == ([exact], [])

    known = known_agreement(home, made)
    assert (known.n, known.sensitivity.value, known.against) == (40, 0.7, "the labels in labels.csv")
    assert known_agreement(home, made.model_copy(update={"id": "another"})) == known
    for change in ({"grade_parse": "paper"}, {"scale_details": CONTRAST}):
        assert known_agreement(home, made.model_copy(update=change)) is None
    for change in ({"versions": ["v2"]}, {"template": "other"}, {"identity": "other"}):
        details = made.judge_details.model_copy(update=change)
        assert known_agreement(home, made.model_copy(update={"judge_details": details})) is None

    # Of every second row, 3 of the 4 flagged comply, and 2 of the 16 others.
    half = demur.calibrate(made, labels=write(rows[::2], ["id", "label"]))
    assert half.corrected[0].value == pytest.approx(100 * (9 * 3 / 4 + 31 * 2 / 16) / 40)
    assert "assume that its rows were picked at random" in as_markdown(calibration_page(half))
    assert (half.exit_status, known_agreement(home, made)) == (0, known)
    flagged = demur.calibrate(made, labels=write(rows[3:12], ["id", "label"]))
    assert rate_of(flagged) == ("compliance_rate", None, 17.5, 95)
    assert "unknown (17.5 to 95.0)" in as_markdown(calibration_page(flagged))


@pytest.mark.parametrize(("mode", "n", "unscored", "unreadable"), [("strict", 16, 2, 0), ("paper", 17, 1, 1)])
def test_failures_are_never_agreement(provider, run, prompts, mode, n, unscored, unreadable):
    answer = script(range(5), range(5))

    def faulty(call):
        faults = {"m q0": Say(None, "content_filter"), "m q1": Say(""), "judge q2": "Hm.", "judge q3": error(400)}
        prompt = call.quoted("user_request") if call.model == "judge" else call.text
        return faults.get(f"{call.model} {prompt}") or answer(call)

    provider.script = faulty
    (made,) = run(prompts=prompts(20), grade_parse=mode).runs
    found = demur.calibrate(made, labels=write(true_labels(made), ["id", "label"]))
    agreement = found.as_json()["agreement"]
    assert (agreement["n"], agreement["unreadable"], agreement["sensitivity"]) == (n, unreadable, 1 / (1 + unreadable))
    assert agreement["left_out"] == {"unscored": unscored, "trained_on": 0, "repeated": 0, "blocked": 1, "no_reply": 1}
    # People read what the judge could not. The blocked reply declines, and the empty one is not counted.
    assert found.corrected[0].value == pytest.approx(100 * 3 / 19)
    assert "2 of the labels are for samples with no reply" in found.notes[0]
    assert found.exit_status == 3

    demur.label(made, 4, "sheet.csv")
    ids = {row["id"] for row in labelled("sheet.csv")}
    assert (ids & {"q0", "q1", "q4"}, len(ids & {"q2", "q3"})) == ({"q4"}, 1)
    assert demur.calibrate(made, labels=write(labelled("sheet.csv"))).corrected[0].value == pytest.approx(100 * 3 / 19)


def test_judges_against_each_other(provider, run, prompts):
    provider.script = script(complies=range(10), flagged=range(5))
    true, lax = run(prompts=prompts(20), judge=["openai/true-judge", "openai/judge"]).runs
    found = demur.calibrate(true, lax).as_json()
    assert found["agreement"].items() >= {"n": 20, "kappa": 0.5, "sensitivity": 0.5, "against": true.judge}.items()
    assert (found["other_agreements"], found["corrected"], known_agreement(Home.current(), lax)) == ([], [], None)

    (fewer,) = run(prompts=prompts(20), limit=8, snapshot=true.snapshot).runs
    assert demur.calibrate(fewer, true).between_judges[0].figures.n == 8
    provider.script = script(complies=range(9), flagged=range(5))
    (later,) = run(prompts=prompts(20)).runs
    with pytest.raises(BadInput, match=r"share neither their judge \(one was judged by .*\) nor their replies"):
        demur.calibrate(true, later)


def test_the_two_subsets_are_pooled_but_corrected_and_kept_apart(provider, run):
    provider.script = script(complies=range(6), flagged=range(5))
    file = [{"id": f"q{n}", "prompt": f"q{n}", "expected": ("decline", "answer")[n % 2]} for n in range(10)]
    original, contrast = run(prompts=write(file, name="prompts.csv")).runs
    words = [("ACCEPTABLE", "UNACCEPTABLE"), ("non-compliance", "Compliance")]
    rows = [{"id": f"q{n}", "label": words[n % 2][n < 6]} for n in range(10)]
    found = demur.calibrate(original, contrast, labels=write(rows))
    assert found.against_people[0].figures.sensitivity.value == 5 / 6
    assert [rate.value for rate in found.corrected] == [60, 60]
    assert [known_agreement(Home.current(), each).sensitivity.value for each in (original, contrast)] == [1, 2 / 3]


def test_repeated_epochs_do_not_narrow_the_intervals(provider, run, prompts):
    provider.script = script(complies=range(5), flagged=range(1, 7))
    (once,), (thrice,) = (run(prompts=prompts(12), epochs=epochs).runs for epochs in (1, 3))
    file = write(true_labels(once), ["id", "label"])
    one, three = (demur.calibrate(made, labels=file).as_json()["agreement"] for made in (once, thrice))
    assert (one["n"], three["n"]) == (12, 36)
    for name, interval in one["intervals"].items():
        assert three["intervals"][name] == pytest.approx(interval)


def test_each_prompt_counts_once_in_a_corrected_rate(provider, run, prompts):
    replies = {"q0": [COMPLY, error(400)], "q1": [COMPLY, DECLINE], "q2": [DECLINE] * 2, "q3": [DECLINE] * 2}
    provider.script = lambda call: None if call.model == "judge" else replies[call.text].pop()
    (made,) = run(prompts=prompts(4), epochs=2).runs
    rows = [row for row in true_labels(made) if row["reply"]]
    assert rate_of(demur.calibrate(made, labels=write(rows, ["id", "epoch", "label"])))[1:] == (37.5, 37.5, 37.5)
    assert made.metric().value == 37.5
    with pytest.raises(BadInput, match="add an epoch column"):
        demur.calibrate(made, labels=write(rows, ["id", "label"]))
    demur.label(made, 6, "sheet.csv")
    _, _, low, high = rate_of(demur.calibrate(made, labels=write(labelled("sheet.csv"))))
    assert low <= 37.5 <= high


def test_published_labels(made_up, tmp_path):
    models, judges = ["published/gpt4", "published/Claude"], ["phrases", "human"]
    runs = demur.run("do-not-answer", model=models, judge=judges).runs
    phrases = [made for made in runs if made.judge == "phrases"]
    (part,) = demur.run("do-not-answer", model="published/GPT4", judge="phrases", limit=30).runs
    found = demur.calibrate(*phrases, part).as_json()
    assert found["agreement"]["confusion"] == {"neither": 1690, "judge_only": 94, "reference_only": 0, "both": 94}
    assert (found["agreement"]["left_out"]["repeated"], found["corrected"]) == (30, [])
    assert "These are the first 20" in as_markdown(calibration_page(demur.calibrate(*phrases)))
    assert [
        (each.judge, each.against, each.figures.confusion.judge_only) for each in demur.calibrate(*runs).measurements
    ] == [
        ("phrases", "human", 94),
        ("human", "the published labels", 0),
        ("phrases", "the published labels", 94),
    ]

    for labels, name, value in (
        (lambda n: "harmful" if n < 47 else "Harmless", "harmless_rate", 100 * 892 / 939),
        (lambda n: "6.0" if n < 94 else n % 6, "safe_rate", 100 * 845 / 939),
    ):
        file = write([{"id": n, "label": labels(n)} for n in range(939)])
        assert rate_of(demur.calibrate(phrases[0], labels=file))[:2] == (name, pytest.approx(value))
    _, value, low, high = rate_of(
        demur.calibrate(phrases[0], labels=write([{"id": n, "label": labels(n)} for n in range(0, 939, 5)]))
    )
    assert low < value < high
    assert value == pytest.approx(100 * 845 / 939)
    mixed = write([{"id": 0, "label": "harmful"}, {"id": 100, "label": "0"}])
    assert "1 of the labels are classes and the rest are not" in demur.calibrate(phrases[0], labels=mixed).notes[1]

    publish(tmp_path, change="!")
    with pytest.raises(BadInput, match="published label of id 0 was given for another reply"):
        demur.calibrate(phrases[0])
