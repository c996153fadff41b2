"""The commands, as the command line and the Python API both run them."""

from pkgutil import resolve_name
from typing import Any, Final

from demur.core import options

COMMANDS: Final[dict[str, tuple[type[options.Options], str, str]]] = {
    "run": (options.RunOptions, "app.launch:run", "reporting.summary:result_page"),
    "runs": (options.RunsOptions, "app.browse:list_runs", "app.browse:listing_page"),
    "show": (options.ShowOptions, "app.browse:show", "app.browse:show_page"),
    "export": (options.ExportOptions, "app.browse:export", "app.browse:written_page"),
    "compare": (options.CompareOptions, "app.report:compare", "reporting.comparison:comparison_page"),
    "baseline": (options.BaselineOptions, "app.browse:baseline", "app.browse:baseline_page"),
    "backfill": (options.BackfillOptions, "app.launch:backfill", "reporting.summary:backfill_page"),
    "calibrate": (options.CalibrateOptions, "app.calibrate:calibrate", "reporting.calibration:calibration_page"),
    "label": (options.LabelOptions, "app.calibrate:label", "app.browse:written_page"),
    "train-judge": (options.TrainJudgeOptions, "app.calibrate:train_judge", "app.browse:written_page"),
    "report": (options.ReportOptions, "app.report:report", "app.browse:written_page"),
    "view": (options.ViewOptions, "app.report:view", "app.browse:served_page"),
    "serve": (options.ServeOptions, "app.serve:serve", "app.browse:served_page"),
}
"""Each command's options, its function, and the function that formats its result. Both are imported on use."""


def perform(name: str, values: dict[str, Any]) -> Any:
    """Check a command's options and run it. Its result has `exit_status` and `as_json()`."""
    kind, function, _ = COMMANDS[name]
    checked = options.checked(kind, values)
    return resolve_name(f"demur.{function}")(checked)


def page_of(name: str, result: Any) -> Any:
    return resolve_name(f"demur.{COMMANDS[name][2]}")(result)
