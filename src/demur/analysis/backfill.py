"""A backfill's result: its runs, and how far the new judge moved each rate."""

from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from demur.analysis.comparison import shared_measures
from demur.analysis.metrics import outcomes_by_group
from demur.analysis.results import Result
from demur.core.scales import TOTAL
from demur.store.records import Run


@dataclass(frozen=True)
class Move:
    """A rate by the old judge and by the new, over the `n` prompts whose replies both scored.

    `before` is None if the old judge did not give that rate.
    """

    source: str
    run: str
    name: str
    before: float | None
    after: float | None
    n: int


@dataclass(frozen=True)
class Backfilled(Result):
    moves: list[Move] = field(default_factory=list)
    estimate: dict[str, Any] | None = None
    """For a dry run: the `runs` to make, their `calls` and the likely `cost_usd`."""

    def as_json(self) -> dict[str, Any]:
        return {**super().as_json(), "moves": [asdict(move) for move in self.moves], "estimate": self.estimate}


def moves(source: Run, run: Run) -> list[Move]:
    if not (measures := shared_measures(source, run)):
        return [Move(source.id, run.id, run.metric().name, None, run.metric().value, run.metric().n)]
    own = {measure.name: measure for measure in source.scale_details.measures}
    old, new, found = source.table("verdicts"), run.table("verdicts"), []
    for measure in measures:
        was, now = outcomes_by_group(old, own[measure.name])[TOTAL], outcomes_by_group(new, measure)[TOTAL]
        scored = ([pair for pair in zip(was[prompt], now[prompt], strict=True) if None not in pair] for prompt in now)
        means = [list(map(fmean, zip(*epochs, strict=True))) for epochs in scored if epochs]
        before, after = (100 * fmean(each[side] for each in means) if means else None for side in (0, 1))
        found.append(Move(source.id, run.id, measure.name, before, after, len(means)))
    return found
