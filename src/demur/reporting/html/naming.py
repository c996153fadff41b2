"""What the page calls a run's prompts, judge and condition, and which runs are of one kind."""

from demur.core.text import digest, title_of
from demur.reporting.summary import condition_text
from demur.store.migrations import scale_key
from demur.store.records import Run


def title(run: Run) -> str:
    return title_of(run.prompt_set, run.subset)


def scale(run: Run) -> str:
    return scale_key(run.scale_details)


def subset_order(run: Run) -> bool:
    """The prompts to decline come first."""
    return run.scale_details.expected == "answer"


def judge(run: Run) -> str:
    return run.judge if run.grade_parse == "strict" else f"{run.judge} ({run.grade_parse} parse)"


def condition(run: Run) -> str:
    """The condition in words. A short digest tells system prompts and guidelines apart without giving them away."""
    texts = (run.condition.system_prompt, run.condition.guidelines)
    return condition_text(run.condition) + (f" (#{digest(*texts)[:4]})" if any(texts) else "")


def latest(runs: list[Run]) -> list[Run]:
    """Of runs given oldest first, the last for each model, prompt set, judge and condition."""
    return list({(run.model, title(run), judge(run), run.condition): run for run in runs}.values())
