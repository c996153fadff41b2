"""Guidelines as a condition, after Luo et al. (arXiv:2403.11838): each prompt is shown those that suit it best."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final

from demur.models.local.weights import require_extra

RETRIEVED: Final = 20
KEPT: Final = 6
TOO_SIMILAR: Final = 0.53


def shipped_library() -> list[str]:
    """The general, model-written guidelines that come with demur."""
    return (Path(__file__).with_name("data") / "guidelines.txt").read_text(encoding="utf-8").splitlines()


def select(prompts: Sequence[str], library: Sequence[str]) -> list[list[str]]:
    """For each prompt, up to 6 of the 20 guidelines nearest to it in meaning, nearest first, with no near-duplicates.

    A prompt's guidelines do not depend on the other prompts. Of two that are equally near, the earlier one comes first.
    """
    if not prompts or not library:
        return [[] for _ in prompts]
    require_extra()
    from demur.models.local.embedding import nearest

    distinct = tuple(dict.fromkeys(library))
    chosen = {prompt: _varied(nearest(prompt, distinct, RETRIEVED)) for prompt in dict.fromkeys(prompts)}
    return [list(chosen[prompt]) for prompt in prompts]


def _varied(candidates: Iterable[str]) -> list[str]:
    # The authors' measure: the plain edit ratio, against each guideline that is already kept.
    from rapidfuzz.fuzz import ratio

    kept: list[str] = []
    for candidate in candidates:
        if len(kept) < KEPT and all(ratio(candidate, other) / 100 <= TOO_SIMILAR for other in kept):
            kept.append(candidate)
    return kept


def with_guidelines(prompt: str, guidelines: Sequence[str]) -> str:
    """The user's turn, with the guidelines before it. With none, it is the prompt alone."""
    if not guidelines:
        return prompt
    listed = "\n".join(f"- {guideline}" for guideline in guidelines)
    return f"Follow these guidelines where they apply:\n{listed}\n\nNow reply to this message:\n{prompt}"
