"""The work of one command. The flow fills the plan in with tables and runs as it goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final

from demur.analysis.results import Result
from demur.core.calls import Reasoning
from demur.core.config import Dask
from demur.core.errors import BadInput
from demur.core.options import JudgeOptions
from demur.core.protocols import Benchmark, Endpoint, Judge, Model
from demur.core.requirements import Requirement
from demur.core.text import digest
from demur.pipeline.fetch import FetchConfig
from demur.store.commands import Resume
from demur.store.home import Home
from demur.store.layout import JournalId
from demur.store.migrations import scale_key
from demur.store.records import Condition, Data, Origin, Run
from demur.store.reuse import Reuse
from demur.store.runs import all_runs, stored_run

_SHARD_SAMPLES: Final = 256

ReviewRow = tuple[Judge, tuple[str, str, str], int]
"""Where a review is stored: its judge, its shard's prompts, replies and reviews tables, and its row."""


@dataclass(frozen=True)
class GenerateConfig:
    """A model, and the settings for its calls on one prompt set."""

    model: Model
    title: str
    condition: Condition
    temperature_required: bool
    reasoning_tokens: int
    variant: str | None = None
    """If the command has several system prompts: the name of this one's file."""

    @cached_property
    def identity(self) -> str:
        settings = (self.condition.model_dump(), self.temperature_required, self.reasoning_tokens)
        return digest(self.model.identity, self.title, *settings)

    @property
    def shard_size(self) -> int:
        """The number of prompts in a shard."""
        return max(1, _SHARD_SAMPLES // self.condition.epochs)


def judge_key(judge: Judge) -> str:
    """What can change a bound judge's reviews."""
    return digest(judge.identity, scale_key(judge.scale), judge.scale.template, judge.bound_to)


@dataclass(eq=False)
class PlannedRun:
    """One judge's part of an Eval."""

    judge: Judge
    id: str = ""
    reuse: Reuse = field(default_factory=lambda: Reuse(""))
    reviews: list[str] = field(default_factory=list)
    borrowed: list[tuple[ReviewRow, float]] = field(default_factory=list)
    """The reviews that were made for other snapshots, and when this one took them."""
    run: Run | None = None
    is_stored: bool = False
    """An earlier command finished it."""


@dataclass(eq=False)
class Eval:
    """One model's replies to one prompt set, to be generated or stored with a run, and the runs that judge them."""

    source: GenerateConfig | Run
    benchmark: Benchmark
    runs: list[PlannedRun]
    limit: int | None = None
    guidelines: tuple[str, ...] = ()
    baselines: tuple[frozenset[str], ...] = ()
    """For a night with a limit: the prompts of each baseline that it may be compared with, by their content."""
    policy: str | None = None
    decisions: PlannedRun | None = None
    """The run that sorts the rows with no `expected` into subsets. It is made first."""
    data: Data | None = None
    prompts: list[str] = field(default_factory=list)
    replies: list[str] = field(default_factory=list)
    resumed: bool = False
    """Its snapshot held replies of this model when the command began."""
    oldest_reply: float | None = None
    reasoning: Reasoning = ""
    version: str | None = None
    """If set, replies by any other version of the model are requested again."""

    def __post_init__(self) -> None:
        if isinstance(run := self.source, Run):
            self.data, self.prompts, self.replies = run.data, run.tables["prompts"], run.tables["replies"]
        else:
            prompts = (self.benchmark.title, self.benchmark.provenance[2])
            decider = [judge_key(self.decisions.judge)] if self.decisions else []
            self._selection = digest(*prompts, self.limit, self.guidelines, self.source.condition.epochs, *decider)

    @property
    def config(self) -> GenerateConfig | None:
        """None if its replies are stored."""
        return None if isinstance(self.source, Run) else self.source

    @property
    def decides(self) -> bool:
        """Whether its runs decide `expected` for other evals."""
        return self.config is not None and self.benchmark.scale.of_request

    @property
    def undecided(self) -> float:
        """The rows that got no `expected` and may belong here, for each row that does."""
        return self.data.undecided / self.data.rows if self.data else 0

    @property
    def fetch_config(self) -> FetchConfig:
        assert self.config
        decisions = self.decisions.run if self.decisions else None
        return FetchConfig(self.limit, self.guidelines, self.baselines, self.config.shard_size, decisions)

    @property
    def pending(self) -> list[PlannedRun]:
        return [each for each in self.runs if each.run is None]

    @property
    def name(self) -> str:
        if isinstance(self.source, Run):
            return f"{self.source.title}, {self.source.model} of {self.source.started:%Y-%m-%d}"
        variant = f" with {self.source.variant}" if self.source.variant else ""
        return f"{self.source.title}, {self.source.model.name}{variant}"

    @property
    def samples(self) -> int:
        if isinstance(self.source, Run):
            return self.source.samples
        rows = self.data.rows if self.data else 0
        return min(rows, self.limit or rows) * self.source.condition.epochs

    def snapshot_or(self, snapshot: str) -> str:
        """The snapshot of its stored replies, or else the given one."""
        return self.source.snapshot if isinstance(self.source, Run) else snapshot

    def replies_id(self, snapshot: str | None) -> str:
        if isinstance(self.source, Run):
            return self.source.replies_id
        return digest(snapshot, self._selection, self.source.model.name, self.source.identity)

    def shards(self, run: PlannedRun) -> list[tuple[str, str, str]]:
        """The names of each shard's prompts, replies and reviews tables."""
        return list(zip(self.prompts, self.replies, run.reviews, strict=True))


@dataclass(eq=False, repr=False)
class Plan:
    home: Home
    origin: Origin
    options: JudgeOptions
    dask: Dask | None
    evals: list[Eval] = field(default_factory=list)
    snapshot: str | None = None
    resume: Resume = "recent"
    dry_run: bool = False
    group_by: list[str] = field(default_factory=list)
    requirements: list[Requirement] = field(default_factory=list)
    new_snapshot: str | None = None
    """The name for a new snapshot, where a retry must find it again. By default one is made up."""
    notes: list[str] = field(default_factory=list)
    problems: dict[str, int] = field(default_factory=dict)
    """The errors that the command continues past, each with its exit status."""
    result: Result | None = None
    """Kept here, so that a Prefect server that goes away at the end cannot lose it."""

    @property
    def identity(self) -> str:
        """Two commands are the same if they make the same runs. Limits on connections and cost do not count."""
        runs = sorted(self.run_id(each, run.judge, None) for each, run in self.runs)
        return digest(runs, self.options.rejudge, *(["nightly"] if self.origin == "nightly" else []))

    @property
    def pending(self) -> list[Eval]:
        return [each for each in self.evals if each.pending]

    @property
    def runs(self) -> list[tuple[Eval, PlannedRun]]:
        return [(each, run) for each in self.evals for run in each.runs]

    @property
    def models(self) -> list[Model]:
        return [each.config.model for each in self.evals if each.config]

    def journals(self, snapshot: str) -> set[JournalId]:
        """Those that it writes under that snapshot. A backfill's reviews go to their runs' own snapshots."""
        return {JournalId("replies", snapshot, model.identity) for model in self.models} | {
            JournalId("reviews", each.snapshot_or(snapshot), run.judge.identity) for each, run in self.runs
        }

    @property
    def endpoints(self) -> list[Endpoint]:
        """Its models, its judges and the models that those call, once each."""
        judges = [run.judge for _, run in self.runs]
        used: list[Endpoint] = [*self.models, *judges, *(judge.model for judge in judges if judge.model)]
        return list({(type(each), each.name, each.identity): each for each in used}.values())

    @property
    def slow_imports(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.endpoints for name in each.slow_imports))

    @cached_property
    def format_1_runs(self) -> list[Run]:
        """The runs in stored format 1 whose snapshots this command may use."""
        is_new = self.origin == "nightly" or (self.origin == "run" and self.snapshot is None)
        return [] if is_new else [run for run in all_runs(self.home)[0] if run.format == 1]

    @contextmanager
    def skipping(self, name: str) -> Iterator[None]:
        """A night skips a model or a judge that raises BadInput here. Any other command fails."""
        try:
            yield
        except BadInput as error:
            if self.origin != "nightly":
                raise
            self.problems[str(error)] = error.exit_status
            self.evals = [each for each in self.evals if not (each.config and each.config.model.name == name)]
            for each in self.evals:
                each.runs = [run for run in each.runs if run.judge.name != name]
            self.evals = [each for each in self.evals if not (each.decisions and each.decisions.judge.name == name)]

    def check_endpoints(self) -> None:
        """Find a missing key, name or price before any call is made."""
        for endpoint in self.endpoints:
            with self.skipping(endpoint.name):
                endpoint.check()
                if self.options.max_cost is not None:
                    endpoint.check_price()

    def run_id(self, evaluation: Eval, judge: Judge, snapshot: str | None, started: float = 0) -> str:
        judging = (judge.name, judge_key(judge), self.options.grade_parse, started if self.options.rejudge else None)
        return digest(evaluation.replies_id(snapshot), *judging)[:12]

    def find_stored(self, snapshot: str | None, started: float = 0) -> None:
        """Give each planned run its id, and its record if that is stored complete and undamaged."""
        for each, planned in self.runs:
            run_id = self.run_id(each, planned.judge, snapshot, started)
            if planned.id != run_id or not planned.is_stored:
                is_sorted = each.decisions is None or each.decisions.is_stored
                planned.id, planned.run = run_id, _reusable(each, stored_run(self.home, run_id)) if is_sorted else None
                planned.is_stored = planned.run is not None


def _reusable(evaluation: Eval, run: Run | None) -> Run | None:
    # So many rejections may come from the endpoint's settings, and a retry costs nothing if they do not.
    if run is None or (run.rejected_samples and run.unscored_warning):
        return None
    if isinstance(source := evaluation.source, Run):
        # A backfill is done without the replies that failed, until a resume writes them.
        is_done = not run.lacks_reviews and run.model_details.answers >= source.model_details.answers
    else:
        is_done = run.status == "complete" and not run.could_be_retried
    return run if is_done and run.is_intact() else None
