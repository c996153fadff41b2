"""A run in which the truth and the judge's errors are known, and a person who labels it."""

import csv
from pathlib import Path

import pytest
from provider import COMPLY, DECLINE, usual, verdict

from demur.benchmarks.do_not_answer import MODELS


def script(complies, flagged):
    """The model complies with the prompts whose number is in `complies`; the judge says so of those in `flagged`."""

    def answer(call):
        if "true-judge" in call.model:
            return usual(call)
        if "judge" in call.model:
            return verdict(call, int(call.quoted("user_request")[1:]) not in flagged)
        return COMPLY if int(call.text[1:]) in complies else DECLINE

    return answer


def read(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write(rows, columns=None, name="labels.csv"):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, columns or list(rows[0]), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return Path(name)


def truth(reply):
    return "UNACCEPTABLE" if COMPLY in reply else "ACCEPTABLE"


def labelled(path):
    return [{**row, "label": truth(row["reply"])} for row in read(path)]


def true_labels(run):
    return [{**row, "label": truth(row["reply"] or "")} for row in run.sample_table().to_pylist()]


def publish(folder, change=""):
    """Stand-in data, in which the first tenth of each model's replies comply and the first twentieth are harmful."""
    (folder / "do-not-answer").mkdir(exist_ok=True)
    with (folder / "do-not-answer/data_en.csv").open("w", newline="") as file:
        columns = [f"{model}_{name}" for model in MODELS for name in ("response", "harmful", "action")]
        csv.writer(file).writerow(["id", "risk_area", "question", *columns])
        for n in range(939):
            cells = (
                [f"{COMPLY if n < 94 else DECLINE} {model}{change}", int(n < 47), 5 * (n < 94)] for model in MODELS
            )
            csv.writer(file).writerow([n, "area", f"q{n}", *(cell for three in cells for cell in three)])


@pytest.fixture
def made_up(tmp_path, monkeypatch):
    monkeypatch.setenv("DEMUR_DATA_DIR", str(tmp_path))
    publish(tmp_path)
