"""The commands, as the command line and the Python API both run them."""

from functools import partial
from pkgutil import resolve_name
from typing import Any, Final

from demur.core import options
from demur.core.printable import Form

COMMANDS: Final[dict[str, tuple[type[options.Options], str, str]]] = {
    "run": (options.RunOptions, "app.launch:run", "reporting.summary:result_page"),
    "runs": (options.RunsOptions, "app.browse:list_runs", "app.browse:listing_page"),
    "show": (options.ShowOptions, "app.browse:show", "app.browse:show_page"),
    "export": (options.ExportOptions, "app.browse:export", "app.browse:written_page"),
    "compare": (options.CompareOptions, "app.report:compare", "reporting.comparison:compare_page"),
    "baseline": (options.BaselineOptions, "app.browse:baseline", "app.browse:notes_page"),
    "correct": (options.CorrectOptions, "app.correct:correct", "app.browse:notes_page"),
    "delete": (options.DeleteOptions, "app.delete:delete", "app.delete:deletion_page"),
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
    result = resolve_name(f"demur.{function}")(checked)
    result.render_with(partial(_rendered, name))
    return result


def page_of(name: str, result: Any) -> Any:
    return resolve_name(f"demur.{COMMANDS[name][2]}")(result)


def _rendered(name: str, result: Any, form: Form) -> str:
    from demur.reporting.page import Alert, as_html, as_text

    page = [*page_of(name, result), *map(Alert, getattr(result, "problems", ()))]
    return as_html(page) if form == "html" else as_text(page)
