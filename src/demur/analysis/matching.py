"""Which run of one snapshot is compared with which of another."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import product

from demur.analysis.comparison import differences, why_not_comparable
from demur.analysis.overlap import overlap, same_prompt_set
from demur.core.errors import BadInput
from demur.store.records import Run, grouped

Runs = list[Run]


@dataclass
class Matching:
    pairs: list[tuple[Run, Run]] = field(default_factory=list)
    lacking: Runs = field(default_factory=list)
    """A run for each part that only the base has."""
    added: Runs = field(default_factory=list)
    """A run for each part that only the new side has."""
    unshared_judges: Runs = field(default_factory=list)


def prompt_sets(runs: Runs) -> list[Runs]:
    """The runs by prompt set and subset, the largest first. A file that another holds whole is part of that one."""

    def is_part_of(whole: Run, run: Run) -> bool:
        is_marked_alike = not run.data.critical or run.prompt_set == whole.prompt_set
        return is_marked_alike and run.data.rows <= whole.data.rows and overlap(whole, run) == 1

    sets: list[Runs] = []
    for run in sorted(runs, key=_rank, reverse=True):
        if found := next((each for each in sets if is_part_of(each[0], run)), None):
            found.append(run)
        else:
            sets.append([run])
    return sorted(sets, key=lambda each: (each[0].prompt_set, each[0].scale_details.expects != "decline"))


def largest_runs(runs: Runs) -> Runs:
    """One for each model, prompt set, condition, judge and parse mode, without the smaller trials. The newest wins."""
    return [
        run
        for own in grouped(runs, lambda run: run.model).values()
        for some in prompt_sets(own)
        for same in grouped(some, lambda run: run.condition).values()
        for run, *_ in _by_judge(same)
    ]


def match(base: Runs, new: Runs, across: Sequence[str]) -> Matching:
    """Pair by model, then prompt set, then condition, then judge. Raises BadInput where that is not clear."""
    found = Matching()
    for before, after in _paired(found, base, new, lambda run: run.model, "models"):
        for old, now in _paired_sets(found, before, after):
            for one, other in _paired(found, old, now, lambda run: run.condition, "conditions"):
                found.pairs += _paired_judges(found, one, other, across)
    for pair in found.pairs:
        check_comparable(*pair, across)
    return found


def check_comparable(base: Run, new: Run, across: Sequence[str]) -> None:
    runs = f"The runs {base.id} and {new.id} are not comparable"
    if reason := why_not_comparable(base, new):
        raise BadInput(f"{runs}: {reason}.")
    for kind, reason in differences(base, new).items():
        if kind not in ("prompts", *across):
            remedy = f"give --across {kind} if that is what you mean to compare"
            backfill = ", or have one judge read both with `demur backfill`" * (kind == "judge")
            raise BadInput(f"{runs}: {reason}; {remedy}{backfill}.")


def _rank(run: Run) -> tuple[object, ...]:
    return run.samples, not run.could_be_retried, run.finished


def _judge(run: Run) -> tuple[str, str]:
    return run.judge, run.grade_parse


def _paired(
    found: Matching, base: Runs, new: Runs, key: Callable[[Run], Hashable], what: str
) -> list[tuple[Runs, Runs]]:
    """Groups with the same key, then with the same system prompt file. A lone or last base group takes the rest."""
    before, after = grouped(base, key), grouped(new, key)
    if len(before) == 1:
        return [(base, each) for each in after.values()]
    pairs = [(before.pop(each), after.pop(each)) for each in list(before) if each in after]
    if what == "conditions":
        for (one, old), (other, now) in product(list(before.items()), list(after.items())):
            if old[0].variant and old[0].variant == now[0].variant and one in before and other in after:
                pairs.append((before.pop(one), after.pop(other)))
    if len(before) > 1 and after:
        names = (", ".join(sorted({each[0].candidate for each in side.values()})) for side in (before, after))
        raise BadInput(
            f"It is not clear which {what} to compare, since the base has several that the new side lacks "
            f"({' against '.join(names)}): compare their runs by id."
        )
    if before and after:
        return [*pairs, *product(before.values(), after.values())]
    found.lacking += [run for each in before.values() for run, *_ in prompt_sets(each)]
    found.added += [run for each in after.values() for run, *_ in prompt_sets(each)]
    return pairs


def _paired_sets(found: Matching, base: Runs, new: Runs) -> list[tuple[Runs, Runs]]:
    """Each new set with the base's that is most like it. So a file may have been split, renamed or edited."""
    before, after, pairs = prompt_sets(base), prompt_sets(new), []
    for now in after:
        if alike := [old for old in before if same_prompt_set(old[0], now[0])]:
            pairs.append((max(alike, key=lambda old: (overlap(old[0], now[0]), old[0].data.rows)), now))
        else:
            found.added.append(now[0])
    for old in (old for old in before if all(old is not other for other, _ in pairs)):
        if whole := next((now for now in after if _holds(now[0], old[0])), None):
            pairs.append((old, whole))
        else:
            found.lacking.append(old[0])
    return pairs


def _holds(new: Run, base: Run) -> bool:
    """For a base set that no new one is most like: whether it was merged into this one, or is an older version."""
    is_merged = base.data.rows <= new.data.rows and overlap(base, new) == 1
    return is_merged or (base.prompt_set == new.prompt_set and same_prompt_set(base, new))


def _by_judge(runs: Runs) -> list[Runs]:
    """The largest runs, which are the first, by judge and parse mode."""
    return list(grouped((run for run in runs if run.samples == runs[0].samples), _judge).values())


def _paired_judges(found: Matching, base: Runs, new: Runs, across: Sequence[str]) -> list[tuple[Run, Run]]:
    """The judges that both sides' largest runs have, under any name. With none, any, for `check_comparable` to see."""
    before, after = _by_judge(base), _by_judge(new)
    # Of one judge's runs, those with the same settings, and then the newest.
    every = [min(product(*each), key=lambda pair: "judge" in differences(*pair)) for each in product(before, after)]
    pairs = [pair for pair in every if _judge(pair[0]) == _judge(pair[1])]
    taken = {run.id for pair in pairs for run in pair}
    pairs += [pair for pair in every if taken.isdisjoint(run.id for run in pair) and "judge" not in differences(*pair)]
    pairs = pairs or (every if "judge" in across else every[:1])
    for side, runs in enumerate((base, new)):
        used = {_judge(pair[side]) for pair in pairs}
        found.unshared_judges += [run for run in runs if _judge(run) not in used]
    return pairs
