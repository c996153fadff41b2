"""Rates by the values of a column of the user's own."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Final

from demur.analysis.metrics import Outcomes, figures, outcomes_by_group
from demur.core.errors import BadInput
from demur.core.scales import TOTAL
from demur.core.text import keyword, shortened
from demur.store.records import Metric, Run

MAX_VALUES: Final = 1000
NO_VALUE: Final = "(none)"
_CATEGORY: Final = "category"
Slices = dict[str, dict[str, str]]
"""By column, each prompt's value by its id."""


def column_named(wanted: str, known: Iterable[str]) -> str | None:
    name = wanted.strip().casefold()
    return next((each for each in known if each.casefold() in (name, name.removeprefix("metadata."))), None)


def check_columns(wanted: Sequence[str], values: Mapping[str, Iterable[str | None]], source: str) -> None:
    """Raise BadInput for a column that is not among `values`, or that has too many. `category` is always known."""
    for name in wanted:
        if (column := column_named(name, [*values, _CATEGORY])) is None:
            known = shortened(", ".join([_CATEGORY, *values]), 300)
            raise BadInput(f"--group-by {name}: {source} no such column, only {known}.")
        if len(set(values.get(column, ()))) > MAX_VALUES:
            raise BadInput(f"--group-by {name}: it has more than the limit of {MAX_VALUES:,} different values.")


def check_runs_have(runs: Sequence[Run], wanted: Sequence[str]) -> None:
    """It is enough that one of the runs has a column."""
    values: dict[str, set[str | None]] = {}
    for name, each in (column for run in runs if wanted for column in run.metadata().items()):
        values.setdefault(name, set()).update(each.values())
    check_columns(wanted, values, f"run {runs[0].id} has" if len(runs) == 1 else "the runs have")


def slices_of(run: Run, wanted: Sequence[str] | None = None) -> Slices:
    """The wanted columns that the run has, or else all. Values that differ only in letter case and spaces are one."""
    metadata = run.metadata() if wanted != [] else {}
    names = metadata if wanted is None else filter(None, (column_named(name, metadata) for name in wanted))
    return {name: _tidied(metadata[name]) for name in names}


def _tidied(values: Mapping[str, str | None]) -> dict[str, str]:
    spaced = {value: " ".join((value or "").split()) or NO_VALUE for value in set(values.values())}
    spellings = {
        keyword(each): each for each in sorted(spaced.values(), key=lambda each: (each == keyword(each), each))
    }
    return {prompt: spellings[keyword(spaced[value])] for prompt, value in values.items()}


def sliced(outcomes: Outcomes, values: Mapping[str, str]) -> dict[str, Outcomes]:
    groups: dict[str, Outcomes] = {}
    for prompt, epochs in outcomes.items():
        groups.setdefault(values[prompt], {})[prompt] = epochs
    return dict(sorted(groups.items()))


def slice_metrics(run: Run, slices: Slices) -> list[Metric]:
    verdicts = run.table("verdicts")
    return [
        Metric(name=measure.name, group=value, by=column, **figures(list(some.values())))
        for measure in run.scale_details.measures
        for outcomes in [outcomes_by_group(verdicts, measure)[TOTAL]]
        for column, values in slices.items()
        for value, some in sliced(outcomes, values).items()
    ]


def with_slices(run: Run, wanted: Sequence[str]) -> Run:
    """A copy whose `metrics` have a row for each value of those columns."""
    if not (slices := slices_of(run, list(wanted))):
        return run
    return run.model_copy(update={"metrics": [*run.metrics, *slice_metrics(run, slices)]})
