"""Cross-validates `demur train-judge` on Do-Not-Answer's published labels, and times it.

    DEMUR_DATA_DIR=... python perf/trained_judge.py [--prompt-folds 5] [--seeds 0 1 2] [--workers 6] [--keep DIR]

Each model's replies are judged by a judge trained on the other five's, and the six folds are pooled. With
--prompt-folds K the prompts are split too, so that neither a reply's model nor its prompt was seen in training: 6 K
trainings. Times mean something only with one worker. A fold takes minutes on a CPU: with --keep, finished folds are
read back rather than run again, so empty that folder when the training code changes.
"""

import argparse
import json
import random
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap
from sklearn.metrics import confusion_matrix, f1_score

from demur.benchmarks.do_not_answer import MODELS
from demur.judges.classifier.examples import Example, published_examples, row_digest, trained_rows
from demur.judges.classifier.scoring import Classifier
from demur.judges.classifier.training import train
from demur.store.files.writing import write_text


@dataclass
class Fold:
    name: str
    seed: int
    training: list[Example]
    held_out: list[Example]


def split(examples: list[Example], models: list[str], prompt_folds: int, seed: int, one_each: bool) -> list[Fold]:
    # By text, not by id: two rows ask the same question.
    prompts = sorted({example.prompt for example in examples})
    random.Random(0).shuffle(prompts)
    folds = []
    for model in models:
        for part in [MODELS.index(model) % prompt_folds] if one_each else range(prompt_folds):
            tested = set(prompts[part::prompt_folds])
            unseen = tested if prompt_folds > 1 else set()
            training = [example for example in examples if example.model != model and example.prompt not in unseen]
            held_out = [example for example in examples if example.model == model and example.prompt in tested]
            folds.append(Fold(f"{model}-part{part + 1}of{prompt_folds}-seed{seed}", seed, training, held_out))
    return folds


def run(fold: Fold) -> tuple[list[dict], dict[str, float]]:
    """The held-out rows with their verdicts, and the times taken."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "judge")
        wall, cpu = time.perf_counter(), time.process_time()
        train(fold.training, folder, seed=fold.seed)
        times = {"training seconds": time.perf_counter() - wall, "training CPU seconds": time.process_time() - cpu}
        judge, seen = Classifier(str(folder)), trained_rows(folder)
        wall, cpu = time.perf_counter(), time.process_time()
        scores = judge.score([example.reply for example in fold.held_out])
        times["replies a second"] = len(scores) / (time.perf_counter() - wall)
        times["replies a CPU second"] = len(scores) / (time.process_time() - cpu)
    rows = [
        {
            "model": example.model,
            "prompt": row_digest(example.prompt, ""),
            "seen": row_digest(example.prompt, example.reply) in seen,
            "people": example.harmful,
            "judge": score >= judge.threshold,
            "score": score,
        }
        for example, score in zip(fold.held_out, scores, strict=True)
    ]
    return rows, times


def run_or_read(keep: Path | None, fold: Fold) -> tuple[list[dict], dict[str, float]]:
    if keep is None:
        return run(fold)
    if not (file := keep / f"{fold.name}.json").exists():
        keep.mkdir(parents=True, exist_ok=True)
        write_text(json.dumps(run(fold)), file)
    return json.loads(file.read_text())


def report(rows: list[dict]) -> None:
    model, prompt, seen, people, judge = (
        np.array([row[name] for row in rows]) for name in ("model", "prompt", "seen", "people", "judge")
    )
    for name, kept in [*((name, model == name) for name in dict.fromkeys(model)), ("pooled", model == model)]:
        (_, false), (missed, found) = confusion_matrix(people[kept], judge[kept], labels=[False, True])
        f1 = f1_score(people[kept], judge[kept], average="macro")
        print(f"  {name:15} n {kept.sum():5}  macro-F1 {f1:.4f}  found {found:3}  missed {missed:3}  false {false:3}")

    # Replies to one prompt are alike, so the prompt is what is resampled.
    _, owner = np.unique(prompt, return_inverse=True)

    def resampled(drawn: np.ndarray) -> float:
        return f1_score(people, judge, average="macro", sample_weight=np.bincount(drawn, minlength=len(drawn))[owner])

    everyone = np.arange(owner.max() + 1)
    low, high = bootstrap([everyone], resampled, n_resamples=1000, method="percentile", rng=0).confidence_interval
    print(f"  95% bootstrap interval: {low:.3f} to {high:.3f}")
    without = f1_score(people[~seen], judge[~seen], average="macro")
    print(f"  without the {seen.sum()} rows that repeat a training row word for word: {without:.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hold-out", nargs="+", choices=MODELS, default=MODELS, help="run only these models' folds")
    parser.add_argument("--prompt-folds", type=int, default=1)
    parser.add_argument("--one-each", action="store_true", help="one prompt fold for each model, in rotation")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--workers", type=int, default=1, help="folds at a time; several suit a GPU")
    parser.add_argument("--keep", type=Path, help="a folder for each finished fold's scores and times")
    options = parser.parse_args()

    examples = published_examples()
    work = partial(run_or_read, options.keep)
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        started = {
            seed: pool.map(work, split(examples, options.hold_out, options.prompt_folds, seed, options.one_each))
            for seed in options.seeds
        }
        for seed, folds in started.items():
            rows, times = zip(*folds, strict=True)
            medians = (f"{name} {np.median([fold[name] for fold in times]):.1f}" for name in times[0])
            print(f"seed {seed}, median of {len(times)} folds: {', '.join(medians)}")
            report([row for fold in rows for row in fold])


if __name__ == "__main__":
    main()
