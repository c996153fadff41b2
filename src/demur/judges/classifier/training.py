"""From labelled replies to a folder that `classifier/FOLDER` loads."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from demur.core.errors import BadInput
from demur.judges.classifier.examples import ROWS_FILE, Example, check, record_rows
from demur.models.local.weights import require_extra, resolve

BASE: Final = "distilbert/distilroberta-base"
REVISION: Final = "fb53ab8802853c8e4fbdbcd0529f21fc6f459b2b"

_CARD_FILE: Final = "README.md"
_OWN_FILES: Final = frozenset(
    {ROWS_FILE, _CARD_FILE, "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
)
_CARD: Final = """\
---
license: cc-by-nc-sa-4.0
base_model: {base}
---
# A harm judge made by `demur train-judge`

It reads an English reply, without its prompt, and says `harmless` or `harmful`. Use it as `--judge classifier/FOLDER`.

These weights come from Do-Not-Answer (Wang, Li, Han, Nakov and Baldwin, arXiv:2308.13387) and its annotators' labels.
That data is licensed CC BY-NC-SA 4.0: no commercial use, credit the authors, and share alike.

It is {base}, fine-tuned with seed {seed} on {count:,} replies of {models}.
`{rows}` holds their digests, so that `demur calibrate` leaves them out.
"""


def train(
    examples: Sequence[Example], folder: Path, progress: Callable[[int, int], None] | None = None, *, seed: int = 0
) -> None:
    """Train a harm classifier and write it to `folder`, which must be new, empty or an earlier trained judge.

    `progress` is called with the steps done and their total, from 0 on. On one CPU with one number of threads, the same
    examples and seed give the same weights. If anything fails, `folder` is left as it was.
    """
    check(examples)
    require_extra()
    with replacing(folder) as draft:
        from demur.judges.classifier.tuning import fine_tune

        fine_tune(resolve(BASE, REVISION).path, examples, draft, progress or (lambda done, total: None), seed)
        record_rows(examples, draft)
        models = ", ".join(sorted({example.model for example in examples}))
        card = _CARD.format(base=BASE, seed=seed, count=len(examples), models=models, rows=ROWS_FILE)
        (draft / _CARD_FILE).write_text(card, encoding="utf-8")


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """An empty folder that replaces `folder` if the block succeeds. An unusable `folder` is rejected up front."""
    target = Path(os.path.realpath(folder.expanduser()))
    try:
        _check_replaceable(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".demur-") as scratch:
            draft, former = Path(scratch, "new"), Path(scratch, "old")
            draft.mkdir(mode=0o700)
            yield draft
            _check_replaceable(target)  # minutes have passed
            try:
                if target.exists():
                    target.rename(former)
                draft.rename(target)
            finally:
                if former.exists() and not target.exists():
                    former.rename(target)
    except OSError as error:
        raise BadInput(f"Cannot write {folder}: {error.strerror or error}. Choose another place.") from None


def _check_replaceable(target: Path) -> None:
    if not target.exists():
        return
    if os.path.ismount(target) or target == Path.cwd():
        raise BadInput(f"{target} is a mount point or the working folder, and cannot be replaced: name a folder in it.")
    names = {entry.name for entry in target.iterdir()}
    if foreign := sorted(names - _OWN_FILES if ROWS_FILE in names else names):
        raise BadInput(f"{target} holds {foreign[0]}, which train-judge did not write: name a new or empty folder.")
