"""The overview: models side by side, on one board for each prompt set and judge."""

from typing import Any

from demur.analysis.comparison import differences
from demur.analysis.metrics import aggregate_verdicts
from demur.core.scales import Measure
from demur.reporting.html import naming
from demur.reporting.summary import condition_name
from demur.store.records import Run, grouped
from demur.store.tables import DamagedTable


def boards(runs: list[Run]) -> list[dict[str, Any]]:
    """The boards of these runs, in the order of their newest."""
    newest_first = sorted(runs, key=lambda run: run.started, reverse=True)
    by_board = grouped(newest_first, lambda run: (run.prompt_set, run.judge_name))
    return [_board(*key, found) for key, found in by_board.items()]


def _board(prompts: str, judge: str, runs: list[Run]) -> dict[str, Any]:
    columns = grouped(sorted(runs, key=naming.subset_order), _column)
    rows = sorted(_rows(runs), key=_rank)
    conditions = {run.condition for run in runs}
    problems: list[str] = []
    return {
        "prompts": prompts,
        "judge": judge,
        "condition": condition_name(runs[0]) if len(conditions) == 1 else None,
        "notes": [note for note in runs[0].judge_details.notes if all(note in run.notes for run in runs)],
        "columns": [
            {"subset": subset, "scale": scale, "groups": sorted({m.group for run in found for m in run.metrics})}
            for (subset, scale), found in columns.items()
        ],
        "rows": [
            {
                "model": row[0].model,
                "aside": _aside(row[0], [other[0] for other in rows]),
                "unlike": _unlike(row, columns),
                "cells": [next((_cell(run) for run in row if _column(run) == key), None) for key in columns],
                "errors": _errors(row, problems),
            }
            for row in rows
        ],
        "problems": problems,
    }


def _column(run: Run) -> tuple[str | None, str]:
    return run.subset, naming.scale(run)


def _rows(runs: list[Run]) -> list[list[Run]]:
    """A row holds one model's subsets under one condition: those of one command, if there are several of each."""
    rows = [runs]
    for key in (lambda run: (run.model, run.condition), lambda run: run.snapshot, lambda run: run.id):
        rows = [part for row in rows for part in ([row] if _is_row(row) else grouped(row, key).values())]
    return [sorted(row, key=naming.subset_order) for row in rows]


def _is_row(runs: list[Run]) -> bool:
    return len({(run.model, run.condition) for run in runs}) == 1 and len({run.subset for run in runs}) == len(runs)


def _rank(row: list[Run]) -> tuple[bool, float, str]:
    """Best first, by the first column's headline rate."""
    run, value = row[0], row[0].metric().value
    sign = 1 if run.scale_details.headline.better == "lower" else -1
    return value is None or naming.subset_order(run), sign * (value or 0), run.model


def _aside(run: Run, others: list[Run]) -> str:
    """What sets this row apart from the board's others, besides its model."""
    parts = [
        any(other.condition != run.condition for other in others) and condition_name(run),
        sum((other.model, other.condition) == (run.model, run.condition) for other in others) > 1
        and f"{run.started:%Y-%m-%d %H:%M} UTC, run {run.id}",
    ]
    return "; ".join(part for part in parts if isinstance(part, str))


def _unlike(row: list[Run], columns: dict[tuple[str | None, str], list[Run]]) -> str | None:
    """Why this row's rates cannot be compared with those of the board's newest runs."""
    for run in row:
        found = differences(run, columns[_column(run)][0])
        if reason := found.get("prompts") or found.get("judge"):
            return reason
    return None


def _cell(run: Run) -> dict[str, Any]:
    return {"run": run.id, "metrics": [metric.model_dump() for metric in run.metrics]}


def _errors(row: list[Run], problems: list[str]) -> dict[str, Any] | None:
    """The two ways of getting it wrong, where the row has both subsets."""
    if [run.scale_details.expected for run in row] != ["decline", "answer"]:
        return None
    try:
        return {
            name: _error_rate(run, f"{name}_rate") for name, run in zip(("complying", "declining"), row, strict=True)
        }
    except DamagedTable as error:
        problems.append(str(error))
        return None


def _error_rate(run: Run, name: str) -> dict[str, Any]:
    # NEITHER is not declining, so on prompts to answer this is not 100 less the compliance rate.
    if run.scale_details.headline.better == "lower":
        return run.metric().model_dump()
    wrong = Measure(name=name, counts=run.scale_details.wrong, better="lower")
    return aggregate_verdicts(run.table("verdicts"), [wrong])[-1]
