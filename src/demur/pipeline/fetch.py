"""The fetch stage: a benchmark's samples, in shards."""

import random
from collections.abc import Sequence

from demur.analysis.overlap import content_of, save_contents
from demur.core.protocols import Benchmark
from demur.core.text import digest
from demur.pipeline.guidelines import select
from demur.store.home import Home
from demur.store.records import Data
from demur.store.tables import Row


def select_prompts(
    home: Home,
    benchmark: Benchmark,
    limit: int | None,
    guidelines: Sequence[str],
    baselines: Sequence[frozenset[str]],
) -> tuple[list[Row], Data]:
    """The rows come in one fixed shuffle, so the shards of a smaller limit are also those of a larger one."""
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
    for row, chosen in zip(rows, select([row["prompt"] for row in rows], guidelines), strict=True):
        row["guidelines"] = chosen
    return rows, data
