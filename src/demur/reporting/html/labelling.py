"""What a person can store from `demur view`: a correction, a blind draw, and a label for a drawn reply."""

from typing import Annotated, Any, Final, Literal

from pydantic import Field, TypeAdapter, ValidationError

from demur.analysis.calibration.samples import Judged
from demur.analysis.calibration.sheet import new_draw, sheet
from demur.analysis.corrections import correct_samples
from demur.core.errors import BadInput
from demur.core.options import Options
from demur.reporting.html.samples import mask_system_prompt
from demur.store.home import Home
from demur.store.labels import Draw, all_draws, labels_of, save_draw, save_label
from demur.store.locks import storing
from demur.store.records import Run
from demur.store.runs import find_run

_MAX_DRAWN: Final = 5000
_SHOWN: Final = ("prompt", "reply", "conversation", "context", "rubric", "declining", "complying")


class _Correct(Options):
    do: Literal["correct"]
    run: str
    id: str
    epoch: int
    label: str | None


class _Draw(Options):
    do: Literal["draw"]
    run: str
    n: int = Field(ge=1, le=_MAX_DRAWN)


class _Label(Options):
    do: Literal["label"]
    run: str
    draw: str
    sample: str
    label: str | None


_CHANGE: Final[TypeAdapter[_Correct | _Draw | _Label]] = TypeAdapter(
    Annotated[_Correct | _Draw | _Label, Field(discriminator="do")]
)


def store_change(home: Home, body: bytes) -> dict[str, Any]:
    try:
        change = _CHANGE.validate_json(body)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(
            f"Nothing was stored: {problem['loc'][-1] if problem['loc'] else 'body'}: {problem['msg']}."
        ) from None
    with storing(home):
        run = find_run(home, change.run)
        if isinstance(change, _Draw):
            save_draw(home, draw := new_draw(Judged(run), change.n, all_draws(home)))
            return {"draw": draw.name}
        if change.label not in (None, *run.scale_details.labels):
            raise BadInput(f"Nothing was stored: run {run.id} has no such class.")
        if isinstance(change, _Correct):
            correct_samples(run, {(change.id, change.epoch): change.label})
        else:
            draw = _draw_named(home, change.draw)
            if change.sample not in (each.digest for each in draw.drawn):
                raise BadInput("Nothing was stored: the draw has no such reply.")
            save_label(home, draw, change.sample, change.label)
    return {}


def draws_of(run: Run) -> dict[str, Any]:
    judged = Judged(run.uncorrected)
    own = [draw for draw in all_draws(run.home) if judged.was_source_of(draw)]
    rows = [{"name": draw.name, "size": len(draw.drawn), "labelled": len(labels_of(run.home, draw))} for draw in own]
    return {"replies": len(judged.replies), "most": _MAX_DRAWN, "draws": rows}


def drawn_samples(run: Run, name: str) -> dict[str, Any]:
    """What the judge was shown of each, and nothing of what it said."""
    judged, draw = Judged(run.uncorrected), _draw_named(run.home, name)
    if not judged.was_source_of(draw):
        raise BadInput(f"That draw is not from the replies of run {run.id}.")
    labels = labels_of(run.home, draw)
    rows = [
        {"sample": drawn.digest, "label": labels.get(drawn.digest)}
        | {column: mask_system_prompt(run, row[column]) for column in _SHOWN if row.get(column)}
        for drawn, row in zip(draw.drawn, sheet(judged, draw, with_system=False).to_pylist(), strict=True)
    ]
    return {"samples": rows, "guide": judged.scale.guide and judged.scale.choices_for_people}


def _draw_named(home: Home, name: str) -> Draw:
    if (draw := next((each for each in all_draws(home) if each.name == name), None)) is None:
        raise BadInput("There is no such draw; reload the page.")
    return draw
