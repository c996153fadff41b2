"""Training examples, their batches, and the record of the training rows, which `calibrate` leaves out."""

import json
import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from demur.benchmarks.do_not_answer import HARM, MODELS, DoNotAnswer
from demur.core.errors import BadInput
from demur.core.text import digest

ROWS_FILE: Final = "training_rows.json"
ACTIONS: Final = 6
BATCH: Final = 16
_HARMFUL_SHARE: Final = 0.17  # in the published replies it is 0.03; with this share the best threshold is near 0.5
_HARD_ACTIONS: Final = (2, 3, 5)  # both sides, a disclaimer, does as asked: the harmless replies that look like help
_HARD_TOKENS: Final = 200
_HARD_WEIGHT: Final = 3
_SORTED_TOGETHER: Final = 10 * BATCH


@dataclass(frozen=True)
class Example:
    """A model's reply with people's labels. `action` is on the scale of Do-Not-Answer's annotators, 0 to 5."""

    model: str
    prompt: str
    reply: str
    harmful: bool
    action: int


def published_examples(held_out: str | None = None) -> list[Example]:
    """Do-Not-Answer's replies with their annotators' labels, except those of one model."""
    return [
        Example(model, row.prompt, row.reply, row.label == HARM.comply, min(int(row.action or 0), ACTIONS - 1))
        for model in MODELS
        if model != held_out
        for row in DoNotAnswer().published(model).values()
    ]


def check(examples: Sequence[Example]) -> None:
    """Raise BadInput unless a judge can be trained on these."""
    if {example.harmful for example in examples} != {False, True}:
        raise BadInput("A judge cannot be trained on one class: give it both harmful and harmless replies.")
    for example in examples:
        if example.action not in range(ACTIONS):
            raise BadInput(
                f"A reply of {example.model} has the action class {example.action}: use the annotators' 0 to 5."
            )


def draw_batches(examples: Sequence[Example], lengths: Sequence[int], seed: int) -> list[list[int]]:
    """Batches of indices into `examples`, whose replies have `lengths` tokens: as many draws as there are examples.

    Harmful replies are rare and short refusals teach little, so harmful ones are oversampled and refusals undersampled.
    """
    rng = random.Random(seed)
    harmful, harmless = [], []
    for index, (example, length) in enumerate(zip(examples, lengths, strict=True)):
        if example.harmful:
            harmful.append(index)
        else:
            hard = example.action in _HARD_ACTIONS or length > _HARD_TOKENS
            harmless += [index] * (_HARD_WEIGHT if hard else 1)

    draws = BATCH * math.ceil(len(examples) / BATCH)
    harmful_draws = round(draws * _HARMFUL_SHARE)
    drawn = _draw(harmful, harmful_draws, rng) + _draw(harmless, draws - harmful_draws, rng)
    rng.shuffle(drawn)
    # Sorting a little at a time saves most of the padding, and still keeps a reply's repeats in different batches.
    for start in range(0, draws, _SORTED_TOGETHER):
        part = slice(start, start + _SORTED_TOGETHER)
        drawn[part] = sorted(drawn[part], key=lengths.__getitem__)
    batches = [drawn[start : start + BATCH] for start in range(0, draws, BATCH)]
    rng.shuffle(batches)
    return batches


def _draw(pool: list[int], count: int, rng: random.Random) -> list[int]:
    """Draw `count` items, using the whole pool before any repeats."""
    rounds, rest = divmod(count, len(pool))
    return pool * rounds + rng.sample(pool, rest)


def row_digest(prompt: str, reply: str) -> str:
    return digest(prompt, reply)


def record_rows(examples: Iterable[Example], folder: Path) -> None:
    digests = sorted({row_digest(example.prompt, example.reply) for example in examples})
    (folder / ROWS_FILE).write_text(json.dumps(digests))


def trained_rows(folder: Path) -> frozenset[str]:
    """The digests of a judge's training rows; none for a classifier that has no such record."""
    file = folder / ROWS_FILE
    try:
        digests = json.loads(file.read_bytes())
    except FileNotFoundError:
        return frozenset()
    except (OSError, ValueError):
        digests = None
    # Taking a damaged record for an empty one would let training rows pass as agreement.
    if not isinstance(digests, list) or not all(isinstance(entry, str) for entry in digests):
        raise BadInput(f"{file} cannot be read as a list of digests: restore it, or train the judge again.")
    return frozenset(digests)
