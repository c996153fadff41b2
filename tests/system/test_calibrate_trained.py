"""`calibrate` on a judge that `train-judge` made."""

from pathlib import Path

import pytest
from test_local_classifier import save_longformer

import demur
from demur import BadInput
from demur.judges.classifier.examples import trained_rows

pytestmark = pytest.mark.usefixtures("server")


def test_training_rows_never_count(made_up, monkeypatch):
    def fine_tune(base, examples, folder, progress, seed):
        """Only the learning is left out, which has tests of its own."""
        assert sum(example.harmful for example in examples) == 5 * 47
        save_longformer(folder, id2label={0: "harmless", 1: "harmful"})
        progress(0, 1)
        progress(1, 1)

    monkeypatch.setattr("demur.judges.classifier.tuning.fine_tune", fine_tune)
    monkeypatch.setattr("demur.judges.classifier.training.BASE", str(Path.cwd()))
    monkeypatch.setattr("demur.judges.classifier.training.REVISION", None)
    Path("config.json").write_text("{}")
    with pytest.raises(BadInput, match="publishes no replies of 'GPT5'"):
        demur.train_judge("judge", hold_out="GPT5")
    written = demur.train_judge("judge", hold_out="published/gpt4")
    assert len(trained_rows(Path("judge"))) == 5 * 939
    assert "CC BY-NC-SA" in written.notes[0]

    models, judges = ["published/GPT4", "published/Claude"], ["classifier/judge", "phrases"]
    runs = demur.run("do-not-answer", model=models, judge=judges, limit=20).runs
    new, seen = (made for made in runs if made.judge != "phrases")
    counted = [(each.figures.n, each.left_out["trained_on"]) for each in demur.calibrate(*runs).measurements]
    assert counted == [(20, 20), (20, 20), (40, 0)]
    with pytest.raises(BadInput, match="trained on all 20"):
        demur.calibrate(seen)

    Path("judge/training_rows.json").write_text("[]")
    with pytest.raises(BadInput, match="is gone or has changed"):
        demur.calibrate(seen)
    Path("judge").rename("moved")
    with pytest.raises(BadInput, match="is gone or has changed"):
        demur.calibrate(new)
