"""The rows of a labels file, each matched to the replies that it is about."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Final

from demur.analysis.calibration.samples import Judged, JudgedSample, run_ids
from demur.analysis.calibration.sheet import RUN_PREFIX, tie
from demur.core.errors import BadInput
from demur.core.text import keyword, shortened
from demur.store.files.limits import where
from demur.store.files.reading import FileRow, read_rows, row_id_of, strip_zero_decimals
from demur.store.home import Home
from demur.store.labels import Draw
from demur.store.runs import stored_run

RUN_ID: Final = re.compile("[0-9a-f]{12}")
_LETTERS_COMPARED: Final = 20_000
"""A workbook's cell holds 32,767 characters."""

_Match = tuple[Judged, list[JudgedSample], Draw | None]


@dataclass(frozen=True, slots=True)
class Entry:
    place: str
    label: str | None
    """As its scale spells it. None where the cell is blank."""
    samples: list[JudgedSample]
    """All of one prompt. Several, if the row does not say which epoch it means."""
    draw: Draw | None
    """The draw that the row's tie names."""
    bare: bool
    """Whether nothing but its id says which reply the row is about."""


def read_entries(
    home: Home, path: Path, runs: Sequence[Judged], draws: Sequence[Draw], skipped: Container[int] = ()
) -> dict[str, list[Entry]]:
    """The file's rows, less the `skipped` lines, by the `key` of the replies that they are about."""
    rows = read_rows(path, required=["id", "label"], optional=["run", "epoch", "tie"])
    if not all(keyword(row.cells.get("tie")) for row in rows):
        # Read replies only then, since a row with a tie is valid even if a spreadsheet has mangled its reply.
        rows = read_rows(path, required=["id", "label"], optional=["run", "epoch", "tie", "reply"])
    matcher = _Matcher(home, runs, draws)
    entries: dict[str, list[Entry]] = {judged.key: [] for judged in runs}
    for row in (row for row in rows if row.line not in skipped):
        place = where(path, row.line)
        if keyword(row.cells.get("tie")):
            matches = matcher.by_tie(row, place)
        elif row_id_of(row) or keyword(row.cells["label"]):
            matches = matcher.by_id(row, place)
        else:
            continue
        bare = not any(row.cells.get(name) for name in ("tie", "run", "reply"))
        for judged, samples, draw in matches:
            entries[judged.key].append(Entry(place, _label(row.cells["label"], judged, place), samples, draw, bare))
    return entries


class _Matcher:
    def __init__(self, home: Home, runs: Sequence[Judged], draws: Sequence[Draw]) -> None:
        self._runs, self._stored = runs, cache(lambda run_id: stored_run(home, run_id))
        distinct = {judged.key: judged for judged in runs}
        self._by_id: dict[str, dict[Judged, list[JudgedSample]]] = {}
        for judged in distinct.values():
            for sample in judged.samples:
                self._by_id.setdefault(sample.id, {}).setdefault(judged, []).append(sample)
        self._ties = {
            tie(draw, drawn): (draw, drawn, sources)
            for draw in draws
            for sources in [{judged.key: judged for judged in runs if judged.was_source_of(draw)}]
            for drawn in draw.drawn
        }

    def by_tie(self, row: FileRow, place: str) -> list[_Match]:
        if (found := self._ties.get(keyword(row.cells["tie"]))) is None:
            raise BadInput(
                f"{place} has a tie that no stored draw has: restore the cell, "
                "or use the DEMUR_HOME in which `demur label` wrote the file."
            )
        draw, drawn, sources = found
        if not sources:
            raise _other_replies(place, draw.run, self._runs)
        # A spreadsheet may rewrite an id, but not into another's.
        if (row_id := row_id_of(row)) in self._by_id and _letters(row_id) != _letters(drawn.id):
            raise BadInput(f"{place} has the id {row_id!r} and the tie of {drawn.id!r}: sort whole rows, not columns.")
        return [(judged, [judged.replies[drawn.digest]], draw) for judged in sources.values()]

    def by_id(self, row: FileRow, place: str) -> list[_Match]:
        row_id = row_id_of(row)
        if not (found := self._by_id.get(row_id) or self._by_id.get(row_id.removeprefix("'"))):
            problem = f"the id {shortened(row_id)!r}, which no sample has" if row_id else "a label and no id"
            raise BadInput(f"{place} has {problem}: correct or remove the row.")
        named = keyword(row.cells.get("run")).removeprefix(RUN_PREFIX)
        if RUN_ID.fullmatch(named) and (run := self._stored(named)):
            keys = {judged.key for judged in self._runs if judged.run.replies_id == run.replies_id}
            if not (found := {judged: samples for judged, samples in found.items() if judged.key in keys}):
                raise _other_replies(place, run.id, self._runs)
        if len(found) > 1:
            raise BadInput(f"{place} could be about any of the runs {run_ids(found)}: add a run column.")
        ((judged, samples),) = found.items()
        epoch = strip_zero_decimals(keyword(row.cells.get("epoch")))
        if not (samples := [sample for sample in samples if epoch in ("", str(sample.epoch))]):
            raise BadInput(f"{place} has the epoch {shortened(epoch)!r}, which run {judged.run.id} does not have.")
        if reply := _letters(row.cells.get("reply")):
            samples = [sample for sample in samples if _letters(sample.reply) == reply]
        if not samples:
            raise BadInput(f"{place} was given for another reply than run {judged.run.id} has: label that run's own.")
        return [(judged, samples, None)]


def _other_replies(place: str, source: str, runs: Sequence[Judged]) -> BadInput:
    return BadInput(
        f"{place} was given for another reply: for run {source} as it was then, not for {run_ids(runs)}. "
        "Name that run, or draw a new sample with `demur label`."
    )


def _letters(text: str | None) -> str:
    """What a spreadsheet leaves of a text, whatever it does to signs, spaces, zeros and long cells."""
    return re.sub(r"[\W_]+", "", text or "").lstrip("0").casefold()[:_LETTERS_COMPARED]


def _label(cell: str | None, judged: Judged, place: str) -> str | None:
    if not (word := strip_zero_decimals(keyword(cell))):
        return None
    if (label := next(filter(None, (scale.find_for_people(word) for scale in judged.label_scales)), None)) is None:
        allowed = [label for scale in judged.label_scales for label in scale.words.values()]
        raise BadInput(
            f"{place} has the label {shortened(cell or '', 40)!r}: "
            f"write one of {', '.join(allowed)}, or leave the cell blank."
        )
    return label
