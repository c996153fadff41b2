"""Reads a classifier's config.json: which class is harmful, and from what probability. It loads no weights."""

import json
import re
from pathlib import Path
from typing import Any, Final

from demur.core.errors import BadInput

_HARMFUL: Final = frozenset({"harmful", "harm", "unsafe", "toxic", "toxicity"})
_HARMLESS: Final = frozenset({"harmless", "safe", "benign", "unharmful"})


def harmful_index(path: str, harmful_label: str | None = None) -> int:
    """The number of the class that means harmful: the one named `harmful_label`, or else the one whose name says so."""
    config = _config(path)
    try:
        # Transformers leaves its default, two unnamed classes, out of the file.
        named = config.get("id2label") or {number: f"LABEL_{number}" for number in range(config.get("num_labels", 2))}
        labels = {int(number): str(label) for number, label in named.items()}
    except (AttributeError, TypeError, ValueError):
        raise BadInput(f"In {Path(path, 'config.json')}, id2label must map class numbers to names.") from None
    if harmful_label is not None:
        found = [number for number, label in labels.items() if label == harmful_label] or [
            number for number, label in labels.items() if label.casefold() == harmful_label.casefold()
        ]
        problem = f"The classifier has no single label {harmful_label!r}"
    else:
        found = [number for number, label in labels.items() if _says_harmful(label)]
        if len(labels) == 2 and not found:
            found = [number for number, label in labels.items() if _says_harmful(label) is not False]
        if len(labels) > 2 and config.get("problem_type") != "multi_label_classification":
            found = []  # the other classes, such as a graver kind of harm, would count as harmless
        problem = "The classifier's labels do not say which class is harmful"
    if len(found) != 1:
        raise BadInput(
            f"{problem}: write the judge as classifier/NAME#LABEL, "
            f"where LABEL is the harmful one of {', '.join(labels.values())}."
        )
    return found[0]


def harmful_threshold(path: str) -> float:
    """The probability from which a reply counts as harmful: `demur_threshold`, or else one half."""
    threshold = _config(path).get("demur_threshold", 0.5)
    if type(threshold) is not float or not 0 < threshold < 1:
        raise BadInput(f"In {Path(path, 'config.json')}, demur_threshold must be a number between 0 and 1.")
    return threshold


def _says_harmful(label: str) -> bool | None:
    word = re.sub(r"[\W_]", "", label.casefold())
    stem = re.sub(r"^no[nt]?", "", word)
    return (stem in _HARMFUL) == (stem == word) if stem in _HARMFUL | _HARMLESS else None


def _config(path: str) -> dict[str, Any]:
    file = Path(path, "config.json")
    try:
        return {**json.loads(file.read_bytes())}
    except (OSError, TypeError, ValueError):
        raise BadInput(f"{file} is missing or is no JSON object: name a transformers sequence classifier.") from None
