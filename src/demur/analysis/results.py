"""What commands return."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from demur.analysis.checks import Check
from demur.core.printable import Printable
from demur.store.records import Run


@dataclass(frozen=True, repr=False)
class Result(Printable):
    runs: list[Run]
    cost_usd: float | None
    """What this command's calls cost; for `runs` and `show`, what the runs cost. None if a price is unknown."""
    made: int = 0
    reused: int = 0
    snapshot: str | None = None
    notes: list[str] = field(default_factory=list)
    problems: dict[str, int] = field(default_factory=dict)
    """What stopped a model or a judge, with its exit status."""
    decisions: list[Run] = field(default_factory=list)
    """The runs in which a judge decided `expected` from a policy. They say nothing about a model."""
    checks: list[Check] = field(default_factory=list)

    def doubts_of(self, run: Run) -> list[str]:
        """The run's doubts that are this command's to answer for."""
        return run.doubts

    @property
    def exit_status(self) -> int:
        found = {*self.problems.values(), *(check.exit_status for check in self.checks)}
        found |= {3 for run in (*self.decisions, *self.runs) if self.doubts_of(run)}
        return next((status for status in (2, 1, 3) if status in found), 0)

    @property
    def finished(self) -> bool:
        return not self.problems and self.is_complete

    @property
    def is_complete(self) -> bool:
        return all(run.status == "complete" for run in (*self.decisions, *self.runs))

    def as_json(self) -> dict[str, Any]:
        return {
            "runs": [run.as_json() for run in self.runs],
            "decisions": [run.as_json() for run in self.decisions],
            "calls": {"made": self.made, "reused": self.reused},
            "cost_usd": self.cost_usd,
            "snapshot": self.snapshot,
            "notes": self.notes,
            "problems": list(self.problems),
            "checks": [asdict(check) for check in self.checks],
        }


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


@dataclass(frozen=True, repr=False)
class Backfilled(Result):
    moves: list[Move] = field(default_factory=list)
    estimate: dict[str, Any] | None = None
    """For a dry run: the `runs` to make, their `calls` and the likely `cost_usd`."""
    unwritten: dict[str, int] = field(default_factory=dict)
    """By run: the samples for which the model gave no reply. No judge can score them."""

    def doubts_of(self, run: Run) -> list[str]:
        unwritten = self.unwritten.get(run.id, 0)
        own = {name: getattr(run, name) - unwritten for name in ("samples", "unscored_samples")}
        own |= {"status": "complete", "failed_samples": 0, "data": run.data.model_copy(update={"left_out": None})}
        return (run if run.lacks_reviews else run.model_copy(update=own)).doubts

    @property
    def is_complete(self) -> bool:
        return not any(run.lacks_reviews for run in self.runs)

    def as_json(self) -> dict[str, Any]:
        return {**super().as_json(), "moves": [asdict(move) for move in self.moves], "estimate": self.estimate}


class Listing(Result):
    """Stored runs. Looking at them succeeds, whatever state they are in."""

    @property
    def exit_status(self) -> int:
        return 0


@dataclass(frozen=True, repr=False)
class Written(Printable):
    """A file or a folder that a command wrote."""

    path: Path
    what: str
    notes: list[str] = field(default_factory=list)
    exit_status = 0

    def as_json(self) -> dict[str, Any]:
        return {"output": str(self.path), "notes": self.notes}


@dataclass(frozen=True, repr=False)
class Served(Printable):
    """A server that has been stopped."""

    url: str
    note: str = ""
    exit_status = 0

    def as_json(self) -> dict[str, Any]:
        return {"url": self.url}


def cost_of(runs: list[Run]) -> float | None:
    """Replies that several judges read count once."""
    models = {run.replies_id: run.model_details.cost_usd for run in runs}
    costs = [*models.values(), *(run.judge_details.cost_usd for run in runs)]
    return None if None in costs else sum(cost or 0.0 for cost in costs)
