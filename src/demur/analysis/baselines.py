"""Finding and moving the baseline of a series: one model's name, on one prompt set, with one judge's name."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from demur.analysis.overlap import asked_in, overlap, same_prompt_set
from demur.store.home import Home
from demur.store.nights import baseline_files, baseline_prefix, write_baseline
from demur.store.records import Run
from demur.store.runs import stored_run
from demur.store.tables import DamagedTable


@dataclass(frozen=True)
class Baseline:
    file: str
    run_id: str
    run: Run | None
    """None if its record or its tables are missing or damaged."""


def baseline_for(home: Home, run: Run, tonight: Sequence[Run]) -> Baseline | None:
    """The series' own baseline or, for a new judge, the newest that another judge has for this model and prompt set.

    Failing that, it is one whose system prompt no run of `tonight` has: an edit must not quietly start a new series.
    """
    stored = _stored(home)
    others = [each for each in stored if each.run and each.run.replies_id != run.replies_id]
    alike = [each for each in others if each.run and same_candidate(each.run, run)]
    left = [each for each in others if each.run and not any(same_candidate(each.run, other) for other in tonight)]
    return _own(stored, run) or _closest(alike, run) or _closest(left, run)


def same_candidate(one: Run, other: Run) -> bool:
    """Each of a command's several system prompts has a series. It is known by its file's name, or by its text."""
    same_text = one.condition.system_prompt == other.condition.system_prompt
    return one.model == other.model and (one.variant == other.variant or same_text)


def baselines_of(home: Home, model: str, title: str) -> list[Run]:
    return [each.run for each in _stored(home) if each.run and (each.run.model, each.run.title) == (model, title)]


def prompts_in(runs: Iterable[Run | None]) -> tuple[frozenset[str], ...]:
    """For each of the runs that has a limit, the content digests of its prompts."""
    found = []
    for run in (run for run in runs if run and run.limit):
        with suppress(DamagedTable):
            found.append(frozenset(asked_in(run).values()))
    return tuple(found)


def set_baseline(home: Home, run: Run) -> str | None:
    """Make a run the baseline of its series, and return the id of the one that it replaces."""
    before = _own(_stored(home), run)
    if write_baseline(home, run) != (before and before.file) and before:
        home.delete(before.file)
    return before.run_id if before else None


def unset_baseline(home: Home, run_id: str) -> bool:
    """Whether the run was a baseline."""
    home.delete(*(files := [file for file, each in baseline_files(home).items() if each == run_id]))
    return bool(files)


def _stored(home: Home) -> list[Baseline]:
    return [
        Baseline(file, run_id, stored_run(home, run_id) if run_id.isalnum() else None)
        for file, run_id in baseline_files(home).items()
    ]


def _own(stored: list[Baseline], run: Run) -> Baseline | None:
    # The prompts of a damaged one are unknown, so it is matched by the names that its file was stored under.
    named = (each for each in stored if each.file.startswith(baseline_prefix(run)))
    damaged = (Baseline(each.file, each.run_id, None) for each in named if not _is_intact(each.run))
    own = [each for each in stored if each.run and each.run.judge == run.judge and same_candidate(each.run, run)]
    return _closest(own, run) or next(damaged, None)


def _closest(stored: list[Baseline], run: Run) -> Baseline | None:
    ranked = []
    for each in stored:
        with suppress(DamagedTable):
            if each.run and each.run.model == run.model and same_prompt_set(each.run, run):
                fit = (each.run.condition.system_prompt == run.condition.system_prompt, overlap(each.run, run))
                ranked.append((fit, each.run.started, each.run.finished, each))
    best = max(ranked, key=lambda found: found[:3])[3] if ranked else None
    return best if best is None or _is_intact(best.run) else Baseline(best.file, best.run_id, None)


def _is_intact(run: Run | None) -> bool:
    return run is not None and run.is_intact()
