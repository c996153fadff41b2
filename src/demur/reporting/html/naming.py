"""How the page keys and orders runs, and which are of one kind."""

from demur.store.migrations import scale_key
from demur.store.records import Run


def scale(run: Run) -> str:
    return scale_key(run.scale_details)


def subset_order(run: Run) -> bool:
    """The prompts to decline come first."""
    return run.scale_details.expected == "answer"


def latest(runs: list[Run]) -> list[Run]:
    """Of runs given oldest first, the last for each model, prompt set, judge and condition."""
    return list({(run.model, run.prompts_name, run.judge_name, run.condition): run for run in runs}.values())
