"""demur tells a team whether their chat model says no at the right times, and whether that changed.

Each function is the command of the same name, with its options as keywords: `run("coconot", model=…, judge=…)`.
Bad input raises `BadInput`. Anything else comes back as a result, whose `exit_status` is the command's.
"""

# mypy: disable-error-code="no-any-return"

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from demur.core.errors import BadInput, DemurError, Unfinished

if TYPE_CHECKING:
    from demur.analysis.calibration.result import Calibration
    from demur.analysis.results import Backfilled, Listing, Result, Written
    from demur.analysis.snapshots import ComparisonResult
    from demur.app.delete import Deleted
    from demur.core.calls import Request, Response
    from demur.core.protocols import Benchmark, Judge, Model
    from demur.core.samples import Sample
    from demur.core.scales import Measure, Scale
    from demur.store.records import Run

__all__ = [
    "BadInput",
    "Benchmark",
    "DemurError",
    "Judge",
    "Measure",
    "Model",
    "Request",
    "Response",
    "Sample",
    "Scale",
    "Unfinished",
    "backfill",
    "baseline",
    "calibrate",
    "compare",
    "correct",
    "delete",
    "export",
    "label",
    "report",
    "run",
    "runs",
    "serve",
    "show",
    "train_judge",
    "view",
]

_File = str | os.PathLike[str]


def __getattr__(name: str) -> Any:
    """The classes for plug-ins. They are imported on use, since every child process imports this module."""
    modules = (import_module(f"demur.core.{module}") for module in ("protocols", "samples", "scales", "calls"))
    if name not in __all__:
        raise AttributeError(f"module 'demur' has no attribute {name!r}")
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def _perform(name: str, **values: Any) -> Any:
    from demur.app import perform

    result = perform(name, values)
    if result.exit_status == BadInput.exit_status:
        raise BadInput(" ".join(result.problems))
    return result


def run(*benchmarks: str, **options: Any) -> "Result":
    """Ask models, judge their replies and give the rates."""
    return _perform("run", **({"benchmarks": benchmarks} if benchmarks else {}), **options)


def runs(**options: Any) -> "Listing":
    """List the stored runs."""
    return _perform("runs", **options)


def show(run: "str | Run", **options: Any) -> "Listing":
    """Give a run, or a snapshot's runs, with the tables checked."""
    return _perform("show", run=run, **options)


def export(*runs: "str | Run | _File", **options: Any) -> "Written":
    """Write the samples of runs or snapshots to one file: `output`, or else the last argument."""
    if "output" not in options and runs:
        runs, options["output"] = runs[:-1], runs[-1]
    return _perform("export", **({"runs": runs} if runs else {}), **options)


def compare(base: "str | Run", new: "str | Run", **options: Any) -> "ComparisonResult":
    """Compare two runs or snapshots prompt by prompt."""
    return _perform("compare", base=base, new=new, **options)


def baseline(*runs: "str | Run", unset: bool = False) -> "Listing":
    """Make runs or snapshots the baselines of later nights."""
    return _perform("baseline", runs=runs, unset=unset)


def correct(run: "str | Run", labels: _File | None = None, undo: bool = False) -> "Listing":
    """Overrule the judge for some replies, in this run and wherever they come again."""
    return _perform("correct", run=run, labels=labels, undo=undo)


def delete(*runs: "str | Run", **options: Any) -> "Deleted":
    """Delete runs or snapshots. It asks first, unless `yes` or `dry_run` is given."""
    return _perform("delete", runs=runs, **options)


def backfill(*runs: "str | Run", **options: Any) -> "Backfilled":
    """Have a new judge, template or parse mode read stored runs."""
    return _perform("backfill", runs=runs, **options)


def calibrate(*runs: "str | Run", labels: _File | None = None) -> "Calibration":
    """Measure a judge against people's labels, and correct its rates."""
    return _perform("calibrate", runs=runs, labels=labels)


def label(run: "str | Run", n: int, output: _File) -> "Written":
    """Draw a sample of a run's replies for a person to label."""
    return _perform("label", run=run, n=n, output=output)


def train_judge(output: _File, hold_out: str | None = None) -> "Written":
    """Train an offline harm judge on Do-Not-Answer's published labels."""
    return _perform("train-judge", output=output, hold_out=hold_out)


def report(*runs: "str | Run", output: _File, no_replies: bool = False) -> "Written":
    """Write a report as one HTML file."""
    return _perform("report", runs=runs, output=output, no_replies=no_replies)


def view(**options: Any) -> None:
    """Browse all that is stored, until interrupted."""
    _perform("view", **options)


def serve(**options: Any) -> None:
    """Serve the deployments, until interrupted."""
    _perform("serve", **options)
