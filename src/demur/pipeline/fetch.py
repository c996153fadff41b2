"""The fetch stage: a benchmark's samples, each with the guidelines that suit it best (Luo et al., arXiv:2403.11838)."""

import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final

from demur.analysis.overlap import content_of, save_contents
from demur.core.protocols import Benchmark
from demur.core.text import digest
from demur.models.local.weights import require_extra
from demur.store.home import Home
from demur.store.records import Data
from demur.store.tables import Row

_NEAREST: Final = 20
_MAX_GUIDELINES: Final = 6
_MAX_SIMILARITY: Final = 0.53


def select_prompts(
    home: Home,
    benchmark: Benchmark,
    limit: int | None,
    guidelines: Sequence[str],
    baselines: Sequence[frozenset[str]],
) -> tuple[list[Row], Data]:
    """The rows are shuffled with a fixed seed, so the shards of a smaller limit are also those of a larger one."""
    prompts = [sample.as_row() for sample in benchmark.samples()]
    source, revision, _ = benchmark.provenance
    content = digest(sorted(digest(list(prompt.values())) for prompt in prompts))
    data = Data(source=source, revision=revision, digest=content, rows=len(prompts))
    if limit and limit < len(prompts):
        save_contents(home, data, prompts)
    rows = [{**prompt, "row": row} for row, prompt in enumerate(prompts)]
    random.Random(42).shuffle(rows)
    if baselines:
        # An edit of the file changes the whole shuffle, so the baseline's prompts go first.
        contents = [content_of(prompt) for prompt in prompts]
        first = max((asked.intersection(contents) for asked in baselines), key=len)
        rows.sort(key=lambda row: contents[row["row"]] not in first)
    rows = rows[:limit]
    for row, chosen in zip(rows, select_guidelines([row["prompt"] for row in rows], guidelines), strict=True):
        row["guidelines"] = chosen
    return rows, data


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
