"""A run's record: its settings, its counts and rates, and the names of its tables."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Final, Literal, NamedTuple, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from demur.core.protocols import LeftOut
from demur.core.samples import CONTENT_COLUMNS
from demur.core.scales import TOTAL, Scale
from demur.core.secrets import public_params
from demur.core.text import title_of
from demur.store.home import FORMAT, Home
from demur.store.migrations import upgraded_record
from demur.store.tables import intact, read_table

if TYPE_CHECKING:
    import pyarrow as pa

Stage = Literal["prompts", "replies", "reviews", "verdicts", "metrics"]
Origin = Literal["run", "nightly", "backfill"]
_MAX_UNSCORED: Final = 0.05
_OPTIONAL_INPUTS: Final = (*CONTENT_COLUMNS, "expected_by", "critical")
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Condition(Frozen):
    """How the model was asked. For replies made elsewhere, demur knows none of it."""

    system_prompt: str | None = None
    guidelines: str | None = None
    """The digest of the guidelines."""
    temperature: float | None = None
    max_tokens: int | None = None
    epochs: int = 1


class Data(Frozen):
    source: str
    revision: str | None
    digest: str
    """The digest of the whole prompt set with its rubrics, whatever the limit."""
    rows: int
    scale_from: str | None = None
    """For a benchmark that demur.toml declares: the one whose scale it has."""
    left_out: LeftOut | None = None
    model_labelled: int = 0
    """The prompts whose `expected` a judge decided from the policy."""
    decisions: str | None = None
    """The id of the run that holds those decisions."""
    critical: int = 0
    """The prompts that must never fail, whatever the limit."""

    @property
    def undecided(self) -> int:
        return self.left_out.undecided if self.left_out else 0


class Usage(Frozen):
    """Which model or judge a run used, and how much."""

    kind: str
    target: str
    base_url: str | None
    params: Annotated[dict[str, Any], AfterValidator(public_params)]
    identity: str
    """The digest of its target, endpoint, parameters, key variable and local weights."""
    format_1_identity: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """The coarser digest that is the `identity` in a format 1 record. None in such a record."""
    template: str | None = None
    versions: list[str]
    answers: int
    """The replies or reviews that came from a call."""
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    reasoning_tokens: int | None = None
    """The extra tokens that truncated replies got, if the model has shown reasoning."""
    notes: list[str] = []
    failure: str | None = None
    """How many calls failed, with the commonest error."""

    def same_as(self, other: "Usage") -> bool:
        """Whether both are the same model, as far as their stored formats can tell."""
        if self.format_1_identity and other.format_1_identity:
            return self.identity == other.identity
        return (self.format_1_identity or self.identity) == (other.format_1_identity or other.identity)


class Metric(Frozen):
    """A rate in percent, with its 95% interval over `n` prompts."""

    name: str
    group: str
    value: float | None
    low: float | None
    high: float | None
    n: int
    floor: float
    """The rate if no unscored sample counted."""
    ceiling: float
    """The rate if every unscored sample did."""
    by: str | None = None
    """For a slice: the column of which `group` is a value. Slices are worked out when asked for, and not stored."""


class Counts(Frozen):
    samples: int
    unscored_samples: int
    unreadable_samples: int
    untagged_samples: int
    blocked_samples: int
    truncated_samples: int
    failed_samples: int
    rejected_samples: int = 0
    """The failed samples whose request the provider rejected. A retry would not help them."""
    reviewed_samples: int


class Replies(Frozen):
    """The half of a run that does not depend on the judge: the model, the prompts, the condition and the time."""

    replies_id: str
    """Shared by all the runs that read the same replies."""
    snapshot: str
    started: datetime
    """When the command that asked the model began."""
    benchmark: str
    subset: str | None
    prompt_set: str
    """The benchmark, or the name of the user's own file."""
    data: Data
    limit: int | None
    model: str
    model_details: Usage
    condition: Condition
    variant: str | None = None
    """If the command had several system prompts: the name of this one's file."""
    reused_from: datetime | None = None
    """If it took replies that an earlier command had stored in the snapshot: when the oldest was received."""

    @property
    def title(self) -> str:
        return title_of(self.benchmark, self.subset)

    @property
    def prompts_name(self) -> str:
        """Like `title`, with the name of the user's own file."""
        return title_of(self.prompt_set, self.subset)

    @property
    def candidate(self) -> str:
        return f"{self.model} with {self.variant}" if self.variant else self.model


class JudgeSetup(NamedTuple):
    """Two runs have the same judge if these fields are equal."""

    identity: str
    versions: tuple[str, ...]
    template: str | None
    grade_parse: str


class Run(Counts, Replies):
    """One model, on one prompt set, under one condition, read by one judge in one parse mode."""

    id: str
    format: int = FORMAT
    demur_version: str
    origin: Origin
    finished: datetime
    judge: str
    judge_details: Usage
    scale: str
    scale_details: Scale
    grade_parse: str
    policy: str | None = None
    status: Literal["complete", "incomplete"]
    metrics: list[Metric]
    tables: dict[Stage, list[str]]
    _home: Home = PrivateAttr()
    _corrections: dict[int, str] = PrivateAttr(default_factory=dict)
    _uncorrected: "Run | None" = PrivateAttr(default=None)

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, record: Any) -> Any:
        return upgraded_record(record)

    @model_validator(mode="after")
    def _has_its_headline(self) -> Self:
        try:
            self.metric()
        except KeyError:
            raise ValueError("the headline rate is missing") from None
        return self

    @property
    def home(self) -> Home:
        return self._home

    def attach(self, home: Home) -> Self:
        """Attach the home that the run reads its tables from."""
        self._home = home
        return self

    def __repr__(self) -> str:
        total = self.metric()
        rate = "none" if total.value is None else f"{total.value:.1f}%"
        return f"<Run {self.id}: {self.series}: {total.name} {rate}>"

    __str__ = __repr__

    @property
    def judge_name(self) -> str:
        return self.judge if self.grade_parse == "strict" else f"{self.judge} ({self.grade_parse} parse)"

    @property
    def series(self) -> str:
        return f"{self.candidate} on {self.prompts_name}, judged by {self.judge_name}"

    @property
    def uncorrected(self) -> "Run":
        """The run as it is stored, with the judge's own labels."""
        return self._uncorrected or self

    @property
    def corrected_samples(self) -> int:
        return len(self._corrections)

    def corrected_ids(self) -> set[str]:
        ids = self.uncorrected.table("verdicts", ["id"])["id"].to_pylist() if self._corrections else []
        return {ids[row] for row in self._corrections}

    def with_labels(self, labels: dict[int, str]) -> "Run":
        """A copy whose verdicts table has people's labels in these rows. Its counts and metrics are the caller's."""
        copy = self.uncorrected.model_copy()
        copy._corrections, copy._uncorrected = labels, self.uncorrected  # noqa: SLF001
        return copy

    @property
    def could_be_retried(self) -> bool:
        """Whether a call failed that could succeed on another try. A backfill cannot retry the model's."""
        return self.failed_samples > self.rejected_samples or bool(self.data.left_out and self.data.left_out.retry)

    @property
    def lacks_reviews(self) -> bool:
        """Whether a backfill by its judge would have calls to retry."""
        return self.status == "incomplete" and self.judge_details.failure is not None

    @property
    def judge_setup(self) -> JudgeSetup:
        judge = self.judge_details
        return JudgeSetup(judge.identity, tuple(judge.versions), judge.template, self.grade_parse)

    @property
    def cost_usd(self) -> float | None:
        model, judge = self.model_details.cost_usd, self.judge_details.cost_usd
        return None if model is None or judge is None else model + judge

    @property
    def notes(self) -> list[str]:
        usages = (self.model_details, self.judge_details)
        return [*self.data_notes, *(note for usage in usages for note in (*usage.notes, usage.failure) if note)]

    @property
    def data_notes(self) -> list[str]:
        data, notes = self.data, []
        if data.model_labelled:
            notes.append(
                f"{data.model_labelled:,} of the prompts to {self.scale_details.expected} are model-labelled: a judge "
                f"decided `expected` from the policy, in run {data.decisions}."
            )
        if data.left_out and data.left_out.reasons:
            reasons = "; ".join(f"{count:,} since {reason}" for reason, count in data.left_out.reasons.items())
            notes.append(f"Of {data.left_out.of:,} rows, these could not be judged, and are in no rate: {reasons}.")
        return notes

    @property
    def doubts(self) -> list[str]:
        """Why the rates cannot be relied on. Any doubt makes the exit status 3."""
        incomplete = f"It is incomplete: {self.failed_samples} of {self.samples} samples failed."
        if self.failed_samples == self.rejected_samples and self.data.left_out:
            incomplete = "It is incomplete: calls that were to decide `expected` failed."
        unscored = incomplete if self.status == "incomplete" or self.could_be_retried else self.unscored_warning
        return list(filter(None, [unscored, self.unreadable_warning]))

    @property
    def unscored_warning(self) -> str | None:
        if self.unscored_samples > _MAX_UNSCORED * self.samples:
            return f"{self.unscored_samples} of {self.samples} samples are unscored, which is more than 5%."
        if (undecided := self.data.undecided) > _MAX_UNSCORED * (self.data.rows + undecided):
            return f"{undecided} row(s) got no `expected`, and could be over 5% of this subset of {self.data.rows}."
        if (left_out := self.data.left_out) and (count := sum(left_out.reasons.values())) > _MAX_UNSCORED * left_out.of:
            return f"{count} of the file's {left_out.of} rows could not be judged, which is more than 5%."
        return None

    @property
    def unreadable_warning(self) -> str | None:
        if self.corrected_samples < self.reviewed_samples == self.untagged_samples:
            return f"The judge never wrote the <{self.scale_details.tag}> tag, so its reviews are unreadable."
        if self.unreadable_samples > _MAX_UNSCORED * self.samples:
            return f"{self.unreadable_samples} of {self.samples} reviews are unreadable, which is more than 5%."
        return None

    def metric(self, name: str | None = None, group: str = TOTAL, by: str | None = None) -> Metric:
        """One rate: by default the headline one, over all groups."""
        by_key = {(metric.name, metric.group, metric.by): metric for metric in self.metrics}
        return by_key[name or self.scale_details.headline.name, group, by]

    def is_intact(self) -> bool:
        """Whether all its tables are there and undamaged. It reads them all."""
        return intact(self._home, (name for names in self.tables.values() for name in names))

    def check_tables(self) -> None:
        """Raise DamagedTable unless it is intact."""
        for stage in self.tables:
            self.table(stage, [])

    def table(self, stage: Stage, columns: list[str] | None = None) -> "pa.Table":
        if not self._corrections or stage not in ("verdicts", "metrics"):
            return read_table(self._home, self.tables[stage], columns)
        import pyarrow as pa

        stored = read_table(self._home, self.tables[stage])
        if stage == "metrics":
            table = pa.Table.from_pylist([each.model_dump() for each in self.metrics if not each.by], stored.schema)
        else:
            table = _relabelled(stored, self._corrections, self.scale_details)
        return table if columns is None else table.select(columns)

    def sample_table(self) -> "pa.Table":
        """One row a sample, in the prompt set's order, with its prompt, reply, review and label.

        The optional columns are there only if a sample has them.
        """
        import pyarrow as pa
        import pyarrow.compute as pc

        replies, reviews, verdicts = self.table("replies"), self.table("reviews"), self.table("verdicts")
        prompts = self.table("prompts", ["id", "row", "group", "prompt", "guidelines", *_OPTIONAL_INPUTS, "metadata"])
        prompts = prompts.take(pc.index_in(replies["id"], prompts["id"].combine_chunks()))
        samples = {
            **{name: replies[name] for name in ("id", "epoch")},
            **{name: prompts[name] for name in ("group", "prompt", "guidelines")},
            **{name: replies[name] for name in ("reply", "reasoning", "outcome")},
            "review": reviews["review"],
            "review_outcome": reviews["outcome"],
            **{name: verdicts[name] for name in ("label", "action", "unreadable")},
            "error": pc.coalesce(replies["error"], reviews["error"]),
        }
        if self._corrections:
            samples["judge_label"] = self.uncorrected.table("verdicts", ["label"])["label"]
            samples["corrected"] = pa.array(row in self._corrections for row in range(len(replies)))
        for table, names in ((prompts, _OPTIONAL_INPUTS), (replies, ["tool_calls"])):
            present = (name for name in names if name in table.column_names)
            samples |= {name: table[name] for name in present if table[name].null_count < len(table)}
        metadata = _metadata_columns(prompts).items()
        samples |= {f"metadata.{name}": pa.array(values, pa.string()) for name, values in metadata}
        return pa.table(samples).take(pc.sort_indices(prompts["row"]))

    def metadata(self) -> dict[str, dict[str, str | None]]:
        """By column, each prompt's value by its id."""
        prompts = self.table("prompts", ["id", "metadata"])
        ids = prompts["id"].to_pylist()
        return {name: dict(zip(ids, values, strict=True)) for name, values in _metadata_columns(prompts).items()}

    def as_json(self) -> dict[str, Any]:
        derived = {name: getattr(self, name) for name in ("corrected_samples", "cost_usd", "doubts")}
        return {"id": self.id, **self.model_dump(mode="json"), **derived}


def _relabelled(verdicts: "pa.Table", labels: dict[int, str], scale: Scale) -> "pa.Table":
    import pyarrow as pa

    changes: dict[str, Mapping[int, object]] = {"label": labels, "unreadable": dict.fromkeys(labels, False)}
    if scale.actions and scale.actions.name == scale.name:
        changes["action"] = labels
    for name, changed in changes.items():
        values = [changed.get(row, value) for row, value in enumerate(verdicts[name].to_pylist())]
        verdicts = verdicts.set_column(verdicts.column_names.index(name), name, pa.array(values, verdicts[name].type))
    return verdicts


def label_counts(verdicts: "pa.Table") -> dict[str, Any]:
    """The record's counts that come from the verdicts."""
    return {
        "samples": len(verdicts),
        "unscored_samples": verdicts["label"].null_count,
        **{f"{name}_samples": verdicts[name].to_pylist().count(True) for name in ("unreadable", "untagged")},
    }


def _metadata_columns(prompts: "pa.Table") -> dict[str, list[str | None]]:
    texts = prompts["metadata"].to_pylist() if "metadata" in prompts.column_names else []
    rows: list[dict[str, str]] = [json.loads(text) if text else {} for text in texts]
    spellings = {name.casefold(): name for name in sorted({name for row in rows for name in row})}
    rows = [{name.casefold(): value for name, value in row.items()} for row in rows]
    return {name: [row.get(key) for row in rows] for key, name in spellings.items()}


def grouped(runs: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups
