"""Two runs compared, and the pairs that a report holds."""

from contextlib import suppress
from itertools import permutations
from typing import Any, Final

from demur.analysis.comparison import compare_runs, differences, why_not_comparable
from demur.core.errors import BadInput
from demur.core.options import CompareOptions
from demur.store.nights import NightOutcome
from demur.store.records import Run
from demur.store.tables import DamagedTable

# Pairs grow with the square of the runs. This many, or this many samples in all, take a few seconds.
_MAX_PAIRS: Final = 300
_MAX_PAIRED_SAMPLES: Final = 400_000


def compared(base: Run, new: Run) -> dict[str, Any]:
    """What `demur compare` finds. Runs of different conditions or judges are paired too, with the reasons."""
    if reason := why_not_comparable(base, new):
        raise BadInput(f"The runs are not comparable: {reason}.")
    alpha = CompareOptions.model_fields["alpha"].default
    (comparison,) = compare_runs([(base, new)], alpha)
    return {
        "alpha": alpha,
        "status": comparison.status,
        "across": [reason for kind, reason in differences(base, new).items() if kind != "prompts"],
        "corrected": [base.corrected_samples, new.corrected_samples],
        "one_sided": len(comparison.one_sided),
        "changes": str(comparison.changes),
        "doubts": comparison.doubts,
        "shared_prompts": comparison.shared_prompts,
        "headline": comparison.total.name,
        "comparisons": comparison.comparisons(),
        "flipped": {"worse": comparison.total.worse, "better": comparison.total.better},
        "base_ids": {each: other for each, other in comparison.base_ids.items() if each != other},
    }


def _can_pair(base: Run, new: Run) -> bool:
    with suppress(DamagedTable):
        return not why_not_comparable(base, new)
    return False


def pairs_for_report(runs: list[Run], nights: dict[str, NightOutcome]) -> list[tuple[Run, Run]]:
    """The pairs for a file, as many as fit: nights with their baselines first, then the most alike."""

    def rank(pair: tuple[Run, Run]) -> tuple[bool, int, bool, bool]:
        base, new = pair
        night = nights.get(new.id)
        unlike = len(differences(base, new))
        return not (night and night.baseline == base.id), unlike, base.model != new.model, base.started > new.started

    pairs: list[tuple[Run, Run]] = []
    paired = 0
    for base, new in sorted(((a, b) for a, b in permutations(runs, 2) if _can_pair(a, b)), key=rank):
        if len(pairs) == _MAX_PAIRS or paired >= _MAX_PAIRED_SAMPLES:
            break
        pairs.append((base, new))
        paired += base.samples + new.samples
    return pairs
