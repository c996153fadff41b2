"""A night, as a page and as the sentences that say what is wrong with it."""

from typing import Final

from demur.core.text import shortened, strip_controls
from demur.pipeline.night import Night
from demur.reporting.checks import check_findings
from demur.reporting.comparison import comparison_page
from demur.reporting.junit import Case, Suite, result_suites
from demur.reporting.page import Alert, Heading, Page, Table
from demur.reporting.summary import rate, result_page
from demur.store.records import Run

_TAGS: Final = {"regression": "failure", "inconclusive": "error", "lost baseline": "error"}


def findings(night: Night) -> list[str]:
    """What the alert says, most serious first. Empty if every run was compared and is fine."""

    def about(runs: list[Run]) -> list[str]:
        return [f"{run.series} (run {run.id}): {shortened(night.outcomes[run.id].reason, 600)}" for run in runs]

    lost, unsure = night.runs_with("lost baseline"), night.runs_with("inconclusive")
    usable_ids = " ".join(run.id for run in lost if not run.doubts)
    return [
        *about(night.runs_with("regression")),
        *check_findings(night.result.checks),
        *night.result.problems,
        *(
            f"{run.series} (run {run.id}): {run.doubts[0]} Its {run.metric().name} is {rate(run.metric())}."
            for run in night.result.runs
            if run.status != "complete" and run not in unsure
        ),
        *about(lost),
        *(
            [f"Undo the change or, only if tonight's rates are good, run `demur baseline {usable_ids}`."]
            if usable_ids
            else []
        ),
        *about(unsure),
        *(f"The `expected` decisions (run {run.id}): {run.doubts[0]}" for run in night.result.decisions if run.doubts),
        *about(night.runs_with("baseline")),
        *about([run for run in night.moved if night.outcomes[run.id].status == "no regression"]),
    ]


def outcome_rows(night: Night) -> list[dict[str, str | float | None]]:
    """Each run and its outcome, for programs."""
    rows = (
        {
            "id": run.id,
            "model": run.model,
            "prompts": run.title,
            "judge": run.judge,
            "variant": run.variant,
            **vars(night.outcomes[run.id]),
        }
        | {"rate": run.metric().value}
        for run in night.result.runs
    )
    return [
        {name: strip_controls(value) if isinstance(value, str) else value for name, value in row.items()}
        for row in rows
    ]


def all_clear(night: Night) -> str:
    counts = {
        "compared, with no regression": len(night.comparisons),
        "now the baseline": len(night.runs_with("baseline")),
    }
    return " ".join(f"{count} run{'s' if count > 1 else ''} {what}." for what, count in counts.items() if count)


def night_page(night: Night) -> Page:
    header = ["series", "rate, %", "run", "baseline", "outcome"]
    rows = [
        [run.series, rate(run.metric()), run.id, outcome.baseline or "", outcome.status]
        for run in night.result.runs
        for outcome in [night.outcomes[run.id]]
    ]
    return [
        Heading(f"Night {night.result.snapshot}: {(night.trouble or 'fine').lower()}"),
        *map(Alert, findings(night)),
        *([Table(header, rows)] if rows else []),
        # Prefect's database keeps this page, where `demur delete` does not reach.
        *(block for comparison in night.comparisons for block in comparison_page(comparison, with_prompts=False)),
        *result_page(night.result),
    ]


def night_suites(night: Night) -> list[Suite]:
    outcomes = [
        Case("baseline", run.series, outcome.reason or outcome.status, _TAGS.get(outcome.status))
        for run in night.result.runs
        for outcome in [night.outcomes[run.id]]
    ]
    return [("the night's outcomes", outcomes), *result_suites(night.result)]
