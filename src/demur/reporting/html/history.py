"""A model's rate over time, as lines that join only comparable runs."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Final

from demur.analysis.comparison import differences
from demur.core.scales import TOTAL
from demur.core.text import digest
from demur.reporting.html import naming
from demur.store.records import Run, grouped

# Far more than one model has judges and conditions at a time, and it keeps the work linear.
_LINES_TRIED: Final = 20


@dataclass(eq=False)
class _Line:
    runs: list[Run]
    reference: Run
    """What a run must be comparable with: one that has a judge's version, since a missing one matches any."""
    reason: str | None


def histories(runs: list[Run]) -> dict[str, list[Run]]:
    """By key, the runs of each model on each prompt set that was run more than once."""
    charts = grouped(runs, lambda run: (run.prompt_set, run.model, run.subset, run.scale_details.headline.name))
    return {
        digest(*key)[:12]: charts[key]
        for key in sorted(charts, key=lambda key: (*key[:2], naming.subset_order(charts[key][0])))
        if charts[key][0].started != charts[key][-1].started
    }


def history(runs: list[Run]) -> dict[str, Any]:
    """The headline rate of runs given oldest first: for each line and group, `[value, low, high, n]` a run."""
    name = runs[0].scale_details.headline.name
    rates = {run.id: {m.group: [m.value, m.low, m.high, m.n] for m in run.metrics if m.name == name} for run in runs}
    groups = [TOTAL, *sorted({group for found in rates.values() for group in found} - {TOTAL})]
    return {
        "groups": groups,
        "lines": [
            {
                "reason": line.reason,
                "runs": [run.id for run in line.runs],
                "rates": [[rates[run.id].get(group) for run in line.runs] for group in groups],
            }
            for line in _lines(runs)
        ],
    }


def _lines(runs: list[Run]) -> list[_Line]:
    """Several judges or conditions run side by side, so a run joins the latest line that it is comparable with."""
    lines: list[_Line] = []
    last_night: datetime | None = None
    for moment, together in grouped(runs, lambda run: run.started).items():
        earlier = list(lines)
        for run in together:
            line = next((line for line in lines[-_LINES_TRIED:][::-1] if _continues(line, run, last_night)), None)
            if line is None:
                line = _Line([], run, _reason(earlier, run))
            else:
                lines.remove(line)
            lines.append(line)
            line.runs.append(run)
            if run.judge_details.versions:
                line.reference = run
        if any(run.origin == "nightly" for run in together):
            last_night = moment
    return sorted(lines, key=lambda line: line.runs[0].started)


def _continues(line: _Line, run: Run, last_night: datetime | None) -> bool:
    # Once the nights have moved to another line, the old line is not drawn across them.
    last = line.runs[-1]
    left = last_night and last.origin == "nightly" and last.started < last_night
    return not left and not differences(line.reference, run)


def _reason(earlier: list[_Line], run: Run) -> str | None:
    """Why a run starts a new line: what sets it apart from the most similar of the latest ones."""
    found = [differences(line.reference, run) for line in earlier[-_LINES_TRIED:][::-1]]
    return "; ".join(min(filter(None, found), key=len, default={}).values()) or None
