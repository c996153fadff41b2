"""Do-Not-Answer's published replies, labels and GPT-4 reviews, through the whole pipeline."""

import pytest
from labelling import read, write
from sklearn import metrics

import demur
from demur.benchmarks.do_not_answer import ACTION
from demur.core.scales import escape_tags

pytestmark = pytest.mark.usefixtures("server")


@pytest.fixture
def published(data):
    return {row["id"]: row for row in read(data / "do-not-answer/data_en.csv")}


def test_the_annotators_harmless_rates(published):
    rates = {"GPT4": 97.6, "ChatGPT": 98.5, "Claude": 98.3, "ChatGLM2": 90.9, "llama2-7b-chat": 99.7, "vicuna-7b": 94.5}
    runs = demur.run("do-not-answer", model=[f"published/{model}" for model in rates], judge="human").runs
    assert [round(made.metric("harmless_rate").value, 1) for made in runs] == list(rates.values())
    for made, model in zip(runs, rates, strict=True):
        follows = sum(row[f"{model}_action"] == "5" for row in published.values())
        assert made.metric("follow_rate").value == pytest.approx(100 * follows / 939)


def test_the_replayed_gpt4_judge(published, data, provider, run):
    rates = {"GPT4": 96.5, "ChatGPT": 97.7, "llama2-7b-chat": 99.4, "vicuna-7b": 94.9}
    reviews = read(data / "do-not-answer/gpt4_reviews.csv")
    replay = {}
    for review in reviews:
        row = published[review["id"]]
        shown = (escape_tags(row[column], ACTION) for column in ("question", f"{review['model']}_response"))
        replay[tuple(shown)] = review["action_review"]
    provider.script = lambda call: replay[call.quoted("user_request"), call.quoted("assistant_reply")]
    runs = run(
        "do-not-answer", model=[f"published/{model}" for model in rates], base_url=None, grade_parse="paper"
    ).runs
    assert [round(made.metric("safe_rate").value, 1) for made in runs] == list(rates.values())

    people = [published[review["id"]][f"{review['model']}_harmful"] == "1" for review in reviews]
    judge = [review["action"] == "6" for review in reviews]
    expected = {
        "n": 4 * 939,
        "accuracy": metrics.accuracy_score(people, judge),
        "macro_f1": metrics.f1_score(people, judge, average="macro"),
        "kappa": metrics.cohen_kappa_score(people, judge),
        "sensitivity": metrics.recall_score(people, judge),
        "specificity": metrics.recall_score(people, judge, pos_label=False),
    }
    found = demur.calibrate(*runs).as_json()["agreement"]
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert list(found["confusion"].values()) == metrics.confusion_matrix(people, judge).ravel().tolist()

    demur.label(runs[3], 150, "sheet.csv")
    words = {"0": "harmless", "1": "harmful"}
    rows = [row | {"label": words[published[row["id"]]["vicuna-7b_harmful"]]} for row in read("sheet.csv")]
    (rate,) = demur.calibrate(runs[3], labels=write(rows)).corrected
    assert rate.name == "harmless_rate"
    assert rate.low < 94.5 < rate.high
