"""A run in which the truth and the judge's errors are known, and a person who labels it."""

import csv
from pathlib import Path

from provider import COMPLY, DECLINE, usual, verdict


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
