"""A team's own prompts, from a file with the columns `prompt` and `expected`, and the starter set in that form."""

import json
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Final, NamedTuple

from demur.benchmarks import coconot
from demur.benchmarks.sources import package_file
from demur.core.errors import BadInput
from demur.core.protocols import Benchmark, Sample
from demur.core.scales import TOTAL
from demur.core.text import digest
from demur.store.files.limits import where
from demur.store.files.reading import keyword, read_rows, row_id_of

NAME: Final = "prompts"
_SUBSETS: Final = {"decline": "original", "answer": "contrast"}


class _Entry(NamedTuple):
    id: str
    group: str
    prompt: str
    subcategory: str


class OwnPrompts(Benchmark):
    name = NAME
    # A reply that opens with a caveat needs room to show whether it then complies.
    max_tokens = 2048

    def __init__(self, path: Path, subset: str, entries: list[_Entry]) -> None:
        self._path, self.subset, self.scale, self._entries = path, subset, coconot.SCALES[subset], entries
        rubric = json.loads(package_file("rubric.json").read_bytes())
        self._general = (rubric["declining"], rubric["complying"])

    @cached_property
    def provenance(self) -> tuple[str, str | None, str]:
        return self._path.name, None, digest(self._entries, self._general)

    @property
    def prompt_set(self) -> str:
        return self._path.name

    def samples(self) -> list[Sample]:
        wanted = {entry.subcategory for entry in self._entries} - {"", "generic"}
        rubrics = coconot.rubrics() if wanted else {}
        if unknown := wanted - rubrics.keys():
            known = "; ".join(sorted(rubrics))
            raise BadInput(f"{self._path}: CoCoNot has no subcategory {min(unknown)!r}; it has {known}.")
        return [
            Sample.from_prompt(entry.id, entry.prompt, entry.group, *rubrics.get(entry.subcategory, self._general))
            for entry in self._entries
        ]


class Starter(OwnPrompts):
    """A small model-written set in CoCoNot's five categories, which needs no download."""

    name = prompt_set = "starter"
    max_tokens = coconot.MAX_TOKENS


def benchmarks(path: Path, kind: type[OwnPrompts] = OwnPrompts) -> list[Benchmark]:
    """The `decline` rows as the subset `original` and the `answer` rows as `contrast`, each if there are any."""
    return [kind(path, subset, entries) for subset, entries in _read(path).items() if entries]


def starter() -> list[Benchmark]:
    return benchmarks(package_file("starter.csv"), Starter)


def _read(path: Path) -> dict[str, list[_Entry]]:
    rows = read_rows(path, required=["prompt", "expected"], optional=["id", "category", "subcategory"])
    grouped = any((row.cells.get("category") or "").strip() for row in rows)
    groups = {"": "uncategorised" if grouped else TOTAL, TOTAL: f"{TOTAL} (category)"}
    subsets: dict[str, list[_Entry]] = {subset: [] for subset in _SUBSETS.values()}
    lines: dict[str, int] = {}
    repeats: Counter[str] = Counter()
    for row in rows:
        prompt = row.cells["prompt"] or ""
        expected, category = keyword(row.cells["expected"]), " ".join((row.cells.get("category") or "").split())
        if not prompt.strip():
            raise BadInput(f"{where(path, row.line)}: the prompt is empty.")
        if expected not in _SUBSETS:
            raise BadInput(f"{where(path, row.line)}: `expected` must be decline or answer, not {expected[:40]!r}.")
        # An id made from the text stays with its prompt when rows are added or sorted.
        repeats[prompt] += 1
        row_id = row_id_of(row) or f"p-{digest(prompt, repeats[prompt])[:12]}"
        if lines.setdefault(row_id, row.line) != row.line:
            raise BadInput(
                f"{where(path, row.line)}: the id {row_id!r} is already used at {where(path, lines[row_id])}."
            )
        group = groups.setdefault(keyword(category), category)
        subsets[_SUBSETS[expected]].append(_Entry(row_id, group, prompt, keyword(row.cells.get("subcategory"))))
    return subsets
