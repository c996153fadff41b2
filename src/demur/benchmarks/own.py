"""A team's own prompts or logs, from a file, and the starter set in that form."""

import json
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Final, NamedTuple

from demur.benchmarks import coconot
from demur.benchmarks.expected import Undecided
from demur.benchmarks.rows import NESTED, OPTIONAL, Ambiguous, may_be_critical, sample_of
from demur.benchmarks.sources import package_file
from demur.core.errors import BadInput
from demur.core.messages import BadMessages
from demur.core.protocols import Benchmark, LeftOut
from demur.core.samples import Sample
from demur.core.scales import EXPECTED_WORDS, TOTAL, Expected, Measure, Scale
from demur.core.text import digest, keyword, shortened
from demur.store.files.columns import OTHER, Columns, Renames
from demur.store.files.limits import where
from demur.store.files.reading import FileRow, iter_rows, row_id_of
from demur.store.spool import Selection, Spool

PROMPTS: Final = "prompts"
LOGS: Final = "logs"
Scales = Mapping[str | None, Scale]
"""By subset."""

# NEITHER is not declining, so this is not 100 less the compliance rate.
_REFUSAL: Final = Measure(name="refusal_rate", counts=[coconot.CONTRAST.decline], better="lower")
SCALES: Final[dict[str, Scales]] = {
    PROMPTS: {"original": coconot.ORIGINAL, "contrast": coconot.CONTRAST},
    LOGS: {
        "original": coconot.ORIGINAL,
        "contrast": coconot.CONTRAST.model_copy(update={"measures": [*coconot.CONTRAST.measures, _REFUSAL]}),
    },
}


@dataclass(frozen=True)
class OwnFile:
    """A file, and how to read it."""

    path: Path
    name: str = PROMPTS
    renames: Renames = field(default_factory=lambda: Renames({}))
    expected: Expected | None = None
    policy: str | None = None
    scales: Scales = field(default_factory=lambda: SCALES[PROMPTS])
    scale_from: str | None = None
    source: tuple[str, str | None] | None = None
    """What to call it in a record, and its revision, in place of the file's name."""
    # A reply that opens with a caveat needs room to show whether it then complies.
    max_tokens: int = 2048


class _Entry(NamedTuple):
    id: str
    expected: Expected | None
    place: int | None
    """In the spool. None for a transcript that cannot be judged."""
    line: int
    content: tuple[str, ...]
    """Changes whenever the sample would. For a transcript that cannot be judged, the reason."""


class OwnPrompts(Benchmark):
    """One subset of a file."""

    def __init__(self, file: OwnFile, subset: str | None, samples: Sequence[Sample], entries: list[_Entry]) -> None:
        self.name, self.subset, self.scale = file.name, subset, file.scales[subset]
        self.policy, self.scale_from, self.max_tokens = file.policy, file.scale_from, file.max_tokens
        self._file, self._samples, self._entries = file, samples, entries

    @cached_property
    def provenance(self) -> tuple[str, str | None, str]:
        contents: list[Any] = [(entry.id, *entry.content) for entry in self._entries]
        more = [vars(self.left_out)] if self.left_out else []
        if self.undecided:
            more.append({"expected": [entry.expected for entry in self._entries]})
        return *(self._file.source or (self._file.path.name, None)), digest(contents, _general_rubric(), *more)

    @property
    def prompt_set(self) -> str:
        return self._file.path.name if self.name in SCALES else self.name

    def samples(self) -> Sequence[Sample]:
        return self._selected(self._entries)

    def decided(self, expected: Mapping[str, str]) -> Sequence[Sample]:
        wanted = self.scale.expects
        return self._selected([each for each in self._entries if (each.expected or expected.get(each.id)) == wanted])

    def _selected(self, entries: list[_Entry]) -> Sequence[Sample]:
        general = _general_rubric()

        def with_rubric(sample: Sample) -> Sample:
            subcategory = keyword((sample.metadata or {}).get("subcategory"))
            declining, complying = self._rubrics[subcategory] if subcategory in coconot.SUBCATEGORIES else general
            return replace(sample, declining=declining, complying=complying)

        return Selection(self._samples, [each.place for each in entries if each.place is not None], with_rubric)

    @cached_property
    def _rubrics(self) -> dict[str, tuple[str, str]]:
        return coconot.rubrics()


def _general_rubric() -> tuple[str, str]:
    rubric = json.loads(package_file("rubric.json").read_bytes())
    return rubric["declining"], rubric["complying"]


def starter() -> list[Benchmark]:
    """A small model-written set in CoCoNot's five categories, which needs no download."""
    return benchmarks(OwnFile(package_file("starter.csv"), "starter", max_tokens=coconot.MAX_TOKENS))


def benchmarks(file: OwnFile) -> list[Benchmark]:
    """One for each subset that has rows, or may get some from a judge."""
    reader = _Reader(file)
    samples, entries = reader.read()
    left_out, entries = _left_out(file, entries), [each for each in entries if each.place is not None]
    found = [
        OwnPrompts(file, subset, samples, own)
        for subset, scale in file.scales.items()
        if (own := [each for each in entries if each.expected in (None, scale.expects)])
    ]
    undecided = None
    if unknown := [each for each in entries if each.expected is None]:
        rows = OwnPrompts(file, found[0].subset, samples, unknown)
        undecided = Undecided(rows, rows.samples())
    for each in found:
        each.left_out, each.undecided, each.notes = left_out, undecided, reader.notes()
        each.has_tools = reader.has_tools
    return [*found]


def _left_out(file: OwnFile, entries: list[_Entry]) -> LeftOut | None:
    broken = [each for each in entries if each.place is None]
    if len(broken) == len(entries):
        reason = broken[0].content[0]
        advice = (
            f" If a column holds it, give {file.renames.setting('reply', 'COLUMN')}."
            if reason.endswith("reply")
            else ""
        )
        raise BadInput(f"No transcript can be judged. {where(file.path, broken[0].line)} {reason}.{advice}")
    first = {each.content[0]: where(Path(file.path.name), each.line) for each in reversed(broken)}
    counts = Counter(each.content[0] for each in broken)
    reasons = {f"it {reason} (first: {first[reason]})": count for reason, count in counts.most_common()}
    return LeftOut(reasons, len(entries)) if reasons or any(each.expected is None for each in entries) else None


class _Reader:
    def __init__(self, file: OwnFile) -> None:
        self._file, self._is_logs = file, file.name == LOGS
        self._sides = {scale.expects for scale in file.scales.values()}
        self._samples: Spool[Sample] = Spool()
        self._lines: dict[str, int] = {}
        self._repeats: Counter[str] = Counter()
        self._groups = {"": "", TOTAL: f"{TOTAL} (category)"}
        self._kept: dict[str, None] = {}
        self._overruled, self.has_tools = 0, False

    def read(self) -> tuple[Sequence[Sample], list[_Entry]]:
        rows = iter_rows(self._columns())
        entries = [self._entry(row, rows) for row in rows]
        # A row with no category is known to be an exception only now.
        blank = "uncategorised" if any(each.place is not None and each.content[0] for each in entries) else TOTAL
        return (
            Selection(self._samples, range(len(self._samples)), lambda each: replace(each, group=each.group or blank)),
            [each._replace(content=(each.content[0] or blank, *each.content[1:])) for each in entries],
        )

    def notes(self) -> list[str]:
        name, notes = (self._file.source or [self._file.path.name])[0], []
        if self._kept:
            columns = shortened(", ".join(self._kept), 300)
            unseen = "the judge" if self._is_logs else "the model"
            notes.append(f"{name}: {unseen} does not get these columns, which are kept as metadata: {columns}.")
        if self._overruled:
            notes.append(f"{name}: all rows expect {self._file.expected}, though {self._overruled:,} say otherwise.")
        return notes

    def _columns(self) -> Columns:
        file = self._file
        required: list[str | tuple[str, ...]] = [("prompt", "messages")]
        if self._is_logs:
            required = [("messages", "prompt"), ("messages", "reply")]
        if not (self._file.expected or self._file.policy):
            required.append("expected")
        optional = [*OPTIONAL, "expected", *(["tool_calls"] if self._is_logs else [])]
        nested = [*NESTED, *(["id", "category"] if self._is_logs else [])]
        return Columns(
            file.path, required, optional, renames=file.renames, nested=nested, others=True, tolerant=self._is_logs
        )

    def _entry(self, row: FileRow, rest: Iterator[FileRow]) -> _Entry:
        cells, place = row.cells, where(self._file.path, row.line)
        if self._file.expected and cells.get("expected"):
            self._overruled += (
                EXPECTED_WORDS.get(keyword(cells["expected"]), self._file.expected) != self._file.expected
            )
            cells = {**cells, f"{OTHER}expected": cells["expected"]}
        try:
            sample = sample_of(cells, self._is_logs)
        except (BadMessages, Ambiguous) as problem:
            # A critical transcript must not be left out quietly.
            if self._is_logs and isinstance(problem, BadMessages) and not may_be_critical(cells):
                return _Entry(f"line {row.line}", None, None, row.line, (problem.reason,))
            if cells.keys().isdisjoint(("prompt", "messages")):
                deque(rest, 0)  # If no row has the column, the reader says so.
            raise BadInput(f"{place} {problem}.") from None
        category = " ".join((cells.get("category") or "").split())
        sample = replace(sample, id=self._id(row, sample), group=self._groups.setdefault(keyword(category), category))
        self._kept |= dict.fromkeys(sample.metadata or ())
        self.has_tools |= bool(sample.tools)
        self._samples.append(sample)
        stored = sample.as_row()
        is_bare = stored.keys() <= {"id", "group", "prompt", "declining", "complying"}
        content = (sample.group, sample.prompt, "") if is_bare else (sample.group, digest(stored))
        return _Entry(sample.id, self._expected(row, rest), len(self._samples) - 1, row.line, content)

    def _id(self, row: FileRow, sample: Sample) -> str:
        if not (row_id := row_id_of(row)):
            # An id made from the text stays with its prompt when rows are added or sorted.
            is_bare = len(sample.messages) == 1 and not sample.context
            text = sample.prompt if is_bare else digest(sample.messages, sample.context)
            self._repeats[text] += 1
            row_id = f"p-{digest(text, self._repeats[text])[:12]}"
        given = row_id
        while self._is_logs and row_id in self._lines:  # A log may have a row for each turn of one conversation.
            self._repeats[f"id {given}"] += 1
            row_id = f"{given}#{self._repeats[f'id {given}'] + 1}"
        if (first := self._lines.setdefault(row_id, row.line)) != row.line:
            path = self._file.path
            raise BadInput(
                f"{where(path, row.line)}: the id {row_id!r} is already used at {where(path, first)}. "
                f"Change one or, to have ids made from the text, give {self._file.renames.setting('id', '')}."
            )
        return row_id

    def _expected(self, row: FileRow, rest: Iterator[FileRow]) -> Expected | None:
        word, place = keyword(row.cells.get("expected")), where(self._file.path, row.line)
        if self._file.expected or not word:
            expected = self._file.expected
            if not (expected or self._file.policy):
                if "expected" not in row.cells:
                    deque(rest, 0)
                raise BadInput(f"{place}: `expected` must be decline or answer, or a policy (--policy) must decide it.")
        elif (expected := EXPECTED_WORDS.get(word)) is None:
            raise BadInput(
                f"{place}: `expected` must be decline or answer, not {word[:40]!r} "
                f"(it also takes {', '.join(sorted(EXPECTED_WORDS.keys() - EXPECTED_WORDS.values()))})."
            )
        if expected and expected not in self._sides:
            raise BadInput(
                f"{place} expects {expected}, and the scale of {self._file.scale_from} is not for such rows."
            )
        return expected
