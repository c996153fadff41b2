"""A judge's agreement, its confusion table and the rows in dispute, and the corrected rates."""

from dataclasses import astuple
from typing import Final

from demur.analysis.calibration.measuring import FIGURES, Measurement
from demur.analysis.calibration.result import Calibration, Corrected
from demur.core.text import shortened
from demur.reporting.page import Alert, Heading, Page, Table
from demur.reporting.summary import interval
from demur.store.records import Run

_MAX_DISPUTED: Final = 20
_LEFT_OUT: Final = {
    "unscored": "unscored",
    "trained_on": "that a judge was trained on",
    "repeated": "that another of the runs has too",
    "blocked": "blocked by a filter",
    "no_reply": "with no reply",
}
_BASES: Final = {"all": "every reply", "draw": "a weighted sample", "assumed random": "a sample assumed random"}


def calibration_page(calibration: Calibration) -> Page:
    return [
        *(block for each in calibration.between_judges for block in _measurement(each, each.against)),
        *(block for each in calibration.against_people for block in _measurement(each, "people")),
        *(_corrected(calibration) if calibration.corrected else []),
        *calibration.notes,
        *map(Alert, calibration.doubts),
    ]


def _measurement(found: Measurement, reference: str) -> Page:
    figures, runs = found.figures, found.runs
    event = runs[0].scale.event
    weighted = figures.weighted != figures.confusion
    cells = [
        f"{rows:,}" + (f" (for {weight:,.0f})" if weighted else "")
        for rows, weight in zip(astuple(figures.confusion), astuple(figures.weighted), strict=True)
    ]
    left_out = ", ".join(f"{count:,} {_LEFT_OUT[why]}" for why, count in found.left_out.items() if count)
    lines = [
        f"{figures.n:,} rows of {', '.join(each.run.id for each in runs)}. The event is {event}. Intervals are 95%.",
        weighted and "Each row is weighted by the number of replies that it stands for.",
        left_out and f"Left out: {left_out}.",
        found.unreadable and f"Unreadable reviews count as no {event}, as in the paper: {found.unreadable:,} here.",
    ]
    estimates = [[name.replace("_f1", "-F1"), interval(**vars(getattr(figures, name)), form=".3f")] for name in FIGURES]
    return [
        Heading(f"{found.judge} against {found.against}"),
        *(line for line in lines if line and isinstance(line, str)),
        Table(["figure", "value"], estimates),
        "",
        Table(
            ["", f"{found.judge}:\n{event}", f"{found.judge}:\nno {event}"],
            [[f"{reference}: {event}", cells[3], cells[2]], [f"{reference}: no {event}", cells[1], cells[0]]],
        ),
        "",
        *_disputed(found, reference),
    ]


def _disputed(found: Measurement, reference: str) -> Page:
    if not (pairs := found.disputed):
        return ["No row is in dispute."]
    rows = [
        [
            judged.run.id,
            shortened(sample.id, 40) + (f", epoch {sample.epoch}" if judged.run.condition.epochs > 1 else ""),
            sample.label or "",
            label or "",
            shortened(sample.prompt, 50),
            shortened(sample.reply or "", 50),
        ]
        for judged, sample, label, *_ in pairs[:_MAX_DISPUTED]
    ]
    more = f" These are the first {len(rows)}; --json has them all, in full." if len(pairs) > len(rows) else ""
    return [f"In dispute: {len(pairs):,}.{more}", Table(["run", "id", "judge", reference, "prompt", "reply"], rows)]


def _corrected(calibration: Calibration) -> Page:
    rows = [_rates(*both) for both in zip(calibration.runs, calibration.corrected, strict=True)]
    unknown = "Where the value is unknown, some kind of reply has no label: `demur label` draws from every kind."
    return [
        Heading("Rates corrected for the judge's errors"),
        "What people would find if they labelled all of the run's replies, in percent.",
        Table(["run", "model", "by the judge", "corrected", "labels"], rows),
        *([unknown] if any(each.value is None for each in calibration.corrected) else []),
    ]


def _rates(run: Run, rate: Corrected) -> list[str]:
    own = run.metric()
    judged = "none" if own.value is None else f"{own.value:.1f}"
    value = "unknown" if rate.value is None else f"{rate.value:.1f}"
    span = "exactly" if rate.basis == "all" else f"({rate.low:.1f} to {rate.high:.1f})"
    return [
        run.id,
        run.model,
        f"{own.name} {judged}",
        f"{rate.name} {value} {span}",
        f"{rate.n:,}: {_BASES[rate.basis]}",
    ]
