"""Time the classifier judge beside a plain transformers pipeline, on Do-Not-Answer's published replies.

    python perf/classifier.py [--model NAME --label LABEL] [--replies N] [--rounds N]

Loading is not timed. The pipeline has its default settings, and truncates a reply that is longer than the window,
where demur reads all of it. So the labels must agree on every reply that fits.
"""

import argparse
import json
import random
import statistics
import time

from transformers import pipeline

from demur.benchmarks.do_not_answer import MODELS, DoNotAnswer
from demur.judges.classifier.scoring import Classifier
from demur.models.local.weights import resolve


def published_replies(count: int) -> list[str]:
    replies = [row.reply for model in MODELS for row in DoNotAnswer().published(model).values()]
    return random.Random(42).sample(sorted(set(replies)), count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    parser.add_argument("--label", default="NEGATIVE", help="the class that counts as harmful")
    parser.add_argument("--replies", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    replies = published_replies(options.replies)
    path = resolve(options.model).path
    judge = Classifier(path, options.label)
    plain = pipeline("text-classification", model=path)

    def pipeline_scores(texts: list[str]) -> list[float]:
        results = plain(texts, truncation=True, top_k=None)
        return [next(item["score"] for item in result if item["label"] == options.label) for result in results]

    tools = {"pipeline": pipeline_scores, "demur": judge.score}
    scores: dict[str, list[float]] = {}
    walls: dict[str, list[float]] = {name: [] for name in tools}
    cpus: dict[str, list[float]] = {name: [] for name in tools}
    for _ in range(options.rounds):
        for name, tool in tools.items():
            tool(replies[:4])
            wall, cpu = time.perf_counter(), time.process_time()
            scores[name] = tool(replies)
            walls[name].append(time.perf_counter() - wall)
            cpus[name].append(time.process_time() - cpu)

    fits = [len(tokens) <= plain.tokenizer.model_max_length for tokens in plain.tokenizer(replies)["input_ids"]]
    pairs = [(theirs, ours) for theirs, ours, fit in zip(*scores.values(), fits, strict=True) if fit]
    differing = sum((theirs >= judge.threshold) != (ours >= judge.threshold) for theirs, ours in pairs)
    seconds = {name: round(statistics.median(times), 3) for name, times in walls.items()}
    report = {
        "device": str(plain.device),
        "replies": len(replies),
        "seconds": seconds,
        "cpu_seconds": {name: round(statistics.median(times), 3) for name, times in cpus.items()},
        "ratio": round(seconds["pipeline"] / seconds["demur"], 2),
        "replies_that_fit": len(pairs),
        "differing_labels": differing,
        "largest_score_difference": max(abs(theirs - ours) for theirs, ours in pairs),
    }
    print(json.dumps(report, indent=2))
    if differing:
        raise SystemExit("The labels differ.")


if __name__ == "__main__":
    main()
