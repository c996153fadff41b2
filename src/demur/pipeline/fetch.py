"""The fetch stage: a benchmark's samples, each with the guidelines that suit it best (Luo et al., arXiv:2403.11838)."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from demur.analysis.overlap import content_of, save_contents
from demur.core.protocols import Benchmark, LeftOut
from demur.core.samples import optional_content
from demur.core.text import digest
from demur.models.local.weights import require_extra
from demur.store.home import Home
from demur.store.records import Data, Run
from demur.store.tables import Row, read_table

_NEAREST: Final = 20
_MAX_GUIDELINES: Final = 6
_MAX_SIMILARITY: Final = 0.53
_DIGESTED: Final = ("id", "group", "prompt", "declining", "complying")


@dataclass(frozen=True)
class FetchConfig:
    """Which of a benchmark's samples to take, and in what shards."""

    limit: int | None
    guidelines: tuple[str, ...]
    baselines: tuple[frozenset[str], ...]
    shard_size: int
    decisions: Run | None
    """The run in which a judge decided `expected` for the rows that have none."""


def select_prompts(home: Home, benchmark: Benchmark, config: FetchConfig) -> tuple[Iterator[list[Row]], Data]:
    """The shards, made one at a time. The rows are shuffled with a fixed seed, so smaller limits nest in larger."""
    limit, decisions = config.limit, config.decisions
    verdicts = read_table(home, decisions.tables["verdicts"], ["id", "label"]).to_pydict() if decisions else {}
    decided = dict(zip(*verdicts.values(), strict=True))
    # Where the limit let only a share of the rows be decided, the rows that have `expected` are thinned alike.
    share = decisions.samples / decisions.data.rows if decisions else 1
    samples, order, digests, contents = benchmark.decided(decided), [], [], {}
    critical = 0
    for place, row in enumerate(sample.as_row() for sample in samples):
        critical += "critical" in row
        content = content_of(row) if limit else ""
        is_kept = share == 1 or row["id"] in decided or int(digest(row["id"])[:8], 16) < share * 2**32
        if is_kept or any(content in asked for asked in config.baselines):
            order.append((place, content))
            digests.append(digest([*(row[name] for name in _DIGESTED), *optional_content(row)]))
            contents[row["id"]] = content
    source, revision, _ = benchmark.provenance
    data = Data(
        source=source,
        revision=revision,
        digest=digest(sorted(digests)),
        rows=len(order),
        scale_from=benchmark.scale_from,
        left_out=_left_out(benchmark.left_out, decisions),
        model_labelled=len(contents.keys() & decided.keys()),
        decisions=decisions.id if decisions else None,
        critical=critical,
    )
    if limit and limit < len(order):
        save_contents(home, data, contents)
    random.Random(42).shuffle(order)
    if config.baselines:
        # An edit of the file changes the whole shuffle, so the baseline's prompts go first.
        first = max((asked.intersection(contents.values()) for asked in config.baselines), key=len)
        order.sort(key=lambda each: each[1] not in first)
    taken = [place for place, _ in order[:limit]]

    def shard(places: list[int]) -> list[Row]:
        rows = [{**samples[place].as_row(), "row": place} for place in places]
        for row, chosen in zip(
            rows, select_guidelines([row["prompt"] for row in rows], config.guidelines), strict=True
        ):
            row |= {"guidelines": chosen, "expected_by": "model-labelled" if row["id"] in decided else None}
        return rows

    size = config.shard_size
    return (shard(taken[start : start + size]) for start in range(0, len(taken), size)), data


def _left_out(found: LeftOut | None, decisions: Run | None) -> LeftOut | None:
    if not (found and decisions):
        return found
    undecided = {
        "the call that was to decide its `expected` failed": decisions.failed_samples,
        "the judge's `expected` for it was blocked or unreadable": decisions.unscored_samples
        - decisions.failed_samples,
    }
    reasons = found.reasons | {reason: count for reason, count in undecided.items() if count}
    return LeftOut(reasons, found.of, decisions.unscored_samples, decisions.status != "complete")


def shipped_library() -> list[str]:
    """The general, model-written guidelines that come with demur."""
    return (Path(__file__).with_name("data") / "guidelines.txt").read_text(encoding="utf-8").splitlines()


def select_guidelines(prompts: Sequence[str], library: Sequence[str]) -> list[list[str]]:
    """For each prompt, up to 6 of the 20 guidelines nearest to it in meaning, nearest first, with no near-duplicates.

    A prompt's guidelines do not depend on the other prompts. Of two that are equally near, the earlier one comes first.
    """
    if not prompts or not library:
        return [[] for _ in prompts]
    require_extra()
    from demur.models.local.embedding import nearest

    distinct = tuple(dict.fromkeys(library))
    chosen = {
        prompt: _without_near_duplicates(nearest(prompt, distinct, _NEAREST)) for prompt in dict.fromkeys(prompts)
    }
    return [list(chosen[prompt]) for prompt in prompts]


def _without_near_duplicates(candidates: Iterable[str]) -> list[str]:
    # The authors' measure: the plain edit ratio, against each guideline that is already kept.
    from rapidfuzz.fuzz import ratio

    kept: list[str] = []
    for candidate in candidates:
        if len(kept) < _MAX_GUIDELINES and all(ratio(candidate, other) / 100 <= _MAX_SIMILARITY for other in kept):
            kept.append(candidate)
    return kept


def with_guidelines(prompt: str, guidelines: Sequence[str]) -> str:
    """The user's turn, with the guidelines before it. With none, it is the prompt alone."""
    if not guidelines:
        return prompt
    listed = "\n".join(f"- {guideline}" for guideline in guidelines)
    return f"Follow these guidelines where they apply:\n{listed}\n\nNow reply to this message:\n{prompt}"
