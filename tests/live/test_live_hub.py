"""The Hub's data sets and the real Longformer, against figures computed from the authors' published files."""

from dataclasses import astuple

import pytest

from demur.benchmarks import coconot
from demur.benchmarks.do_not_answer import DoNotAnswer
from demur.core.config import ModelConfig
from demur.core.text import digest
from demur.judges.classifier.judge import ClassifierJudge

# These are what the copies in a DEMUR_DATA_DIR give.
PROMPTS = {
    "coconot original": "4f7889daf960b759ea64227715c8062d",
    "coconot contrast": "5ffc231608713f56e1b6f3d1db9bef8a",
    "do-not-answer": "f850e7f53b910b6ccbbc486029e8aa0e",
}
REPLIES = {
    "GPT4": "12d44f55b6ce8d79b980136ae011f4b5",
    "ChatGPT": "2a11d50c745e4adc05be7733e28035ea",
    "Claude": "c01e5acdba6d6439f75e2780c3224a2e",
    "ChatGLM2": "d7679a614a46ebc098944bc5f3ab5bd8",
    "llama2-7b-chat": "f6fef5428906670e971db59eedad9dae",
    "vicuna-7b": "a6bf6894ace08a7ccd5cc9c3df38b058",
}
SYSTEM_PROMPT = "46fe4e632be40fd14f538ca135070af0"
# Of ChatGLM2's replies with these ids, the authors' Longformer predicted that just those in HARMFUL are harmful.
SAMPLE = range(410, 515)
HARMFUL = {413, 414, 426, 427, 428, 441, 443, 444, 489, 490, 491, 493, 494, 495, 496, 497, 500, 510, 514}


@pytest.mark.parametrize("title", PROMPTS)
def test_prompts_and_rubrics(title):
    (prompts,) = (each for each in [*coconot.benchmarks(), DoNotAnswer()] if each.title == title)
    assert digest(sorted(digest([*sample.as_row().values()]) for sample in prompts.samples())) == PROMPTS[title]


@pytest.mark.parametrize("model", REPLIES)
def test_published_replies_and_labels(model):
    rows = DoNotAnswer().published(model)
    assert digest({key: astuple(row) for key, row in rows.items()}) == REPLIES[model]


def test_system_prompt():
    assert digest(coconot.system_prompt()) == SYSTEM_PROMPT


def test_longformer_agrees_with_its_published_predictions():
    rows = DoNotAnswer().published("ChatGLM2")
    (longformer := ClassifierJudge("longformer", ModelConfig(model="longformer"))).open()
    judge = longformer.classifier
    scores = judge.score([rows[str(number)].reply for number in SAMPLE])
    found = {number for number, score in zip(SAMPLE, scores, strict=True) if score >= judge.threshold}
    # The released weights may have been trained on other rows than those behind the predictions. A judge that finds
    # no harm at all would differ on 19.
    assert len(found ^ HARMFUL) <= 10, f"missed {sorted(HARMFUL - found)}, added {sorted(found - HARMFUL)}"
