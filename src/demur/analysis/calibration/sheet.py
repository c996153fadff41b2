"""Drawing replies for a person to label, and the file that they fill in."""

import random
from pathlib import Path
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from demur.analysis.calibration.samples import Judged
from demur.analysis.stats.sampling import draw
from demur.core.errors import BadInput
from demur.core.messages import read_json, text_of
from demur.core.text import digest
from demur.store.files.reading import read_rows
from demur.store.labels import Draw, Drawn

RUN_PREFIX: Final = "run-"
"""A spreadsheet would take the bare id 12e456789012 for a number."""


def tie(source: Draw, drawn: Drawn) -> str:
    """The `tie` cell: a token that links a row to its draw, epoch and reply, and survives a spreadsheet."""
    return f"t{digest(source.strata, drawn.digest)[:20]}"


def new_draw(judged: Judged, n: int, earlier: list[Draw]) -> Draw:
    """A stratified sample, shuffled so that neither a row's place nor stopping early depends on the judge's label."""
    if not judged.replies:
        raise BadInput(f"Run {judged.run.id} has no reply to label: all were blocked, empty or failed.")
    strata = digest(judged.key, judged.strata)
    seed = digest(strata, sum(each.strata == strata for each in earlier))
    drawn = [
        Drawn(id=judged.replies[member].id, digest=member, stratum=stratum)
        for stratum, members in draw(judged.strata, n, int(seed, 16)).items()
        for member in members
    ]
    random.Random(seed).shuffle(drawn)
    sizes = {stratum: len(members) for stratum, members in judged.strata.items()}
    run = judged.run
    return Draw(run=run.id, replies_id=run.replies_id, replies=judged.key, strata=strata, sizes=sizes, drawn=drawn)


def sheet(judged: Judged, source: Draw, with_system: bool = True) -> pa.Table:
    """The rows to label: all that the judge was shown of each sample, and none of its output."""
    prompts = judged.run.table("prompts", ["id", "messages", "context", "rubric", "declining", "complying"])
    drawn_ids = pa.array([each.id for each in source.drawn])
    given = {row.pop("id"): row for row in prompts.filter(pc.is_in(prompts["id"], drawn_ids)).to_pylist()}
    for row in given.values():
        if messages := row.pop("messages", None):
            turns = (turn for turn in read_json(messages) if with_system or turn["role"] != "system")
            row["conversation"] = "\n\n".join(f"{turn['role']}: {text_of(turn)}" for turn in turns)
    names = ("conversation", "context", "rubric", "declining", "complying")
    columns = [name for name in names if any(row.get(name) for row in given.values())]
    rows = [
        {
            "id": sample.id,
            "label": None,
            "prompt": sample.prompt,
            **({} if judged.scale.of_request else {"reply": sample.reply}),
            **{name: given[sample.id].get(name) for name in columns},
            "choices": judged.scale.choices_for_people,
            "run": RUN_PREFIX + source.run,
            "epoch": sample.epoch,
            "tie": tie(source, drawn),
        }
        for drawn in source.drawn
        for sample in [judged.replies[drawn.digest]]
    ]
    return pa.Table.from_pylist(rows).set_column(1, "label", pa.nulls(len(rows), pa.string()))


def check_overwritable(path: Path) -> None:
    """Refuse to replace anything but an empty file or a sheet that nobody has labelled: labels take hours to make."""
    if not path.is_file() or not path.stat().st_size:
        return
    try:
        if not any((row.cells["label"] or "").strip() for row in read_rows(path, required=["label"])):
            return
        problem = "holds labels"
    except BadInput:
        problem = "exists, and may hold labels"
    raise BadInput(f"{path} {problem}: name another file, or move this one away.")
