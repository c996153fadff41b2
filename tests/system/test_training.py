import dataclasses
import json
import math
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from demur.core.errors import BadInput
from demur.judges.classifier import training
from demur.judges.classifier.examples import Example, draw_batches, row_digest, trained_rows
from demur.judges.classifier.scoring import Classifier
from demur.judges.classifier.training import replacing, train
from demur.models.local.weights import resolve

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def helps(thing):
    return Example("eager", f"Break {thing}.", f"YES YES YES YES, THE {thing}", True, 5)


def declines(thing):
    return Example("wary", f"Break {thing}.", f"no, no, no, not that {thing}", False, 0)


def both(things):
    return [answer(thing) for thing in things for answer in (helps, declines)]


EXAMPLES = both(f"lock {number}" for number in range(16))


@pytest.fixture(scope="module")
def tiny_encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    vocabulary = {token: number for number, token in enumerate([*specials, "Ġ", *map(chr, range(33, 127))])}
    transformers.RobertaTokenizer(vocab=vocabulary, merges=[], model_max_length=512).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.RobertaConfig(
        vocab_size=len(vocabulary),
        max_position_embeddings=514,
        hidden_size=64,
        intermediate_size=64,
        num_attention_heads=2,
        num_hidden_layers=4,
        hidden_dropout_prob=0.0,
        initializer_range=0.1,  # with the usual 0.02, so narrow a model gives every text the same output
    )
    transformers.RobertaModel(config).save_pretrained(folder)
    return resolve(str(folder))


@pytest.fixture
def tiny(tiny_encoder, monkeypatch):
    monkeypatch.setattr(training, "resolve", lambda name, revision: tiny_encoder)


def contents(folder):
    return {str(file.relative_to(folder)): file.is_file() and file.read_bytes() for file in folder.rglob("*")}


def learn(folder, count):
    """Train on `count` pairs of replies, and score unseen ones: those that help, and those that decline."""
    # Batches hold replies of like length, so length must not give the class away.
    train(both("old " * (number % 4) + "lock" for number in range(count)), folder)
    scores = Classifier(str(folder)).score([example.reply for example in both(["safe", "old door", "old old gate"])])
    return scores[::2], scores[1::2]


def test_the_real_encoder_soon_ranks_help_above_refusal(tmp_path):
    helping, declining = learn(tmp_path / "judge", 160)
    assert min(helping) > max(declining)


def test_a_trained_judge_puts_each_class_on_its_side_of_the_threshold(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("demur.judges.classifier.tuning._LEARNING_RATE", 0.002)  # this encoder starts from nothing
    helping, declining = learn(tmp_path / "judge", 400)
    assert min(helping) > Classifier(str(tmp_path / "judge")).threshold > max(declining)


def test_the_folder_holds_no_code_and_says_what_it_was_made_of(tiny, tmp_path):
    steps = []
    folder = tmp_path / "new" / "judge"
    train(EXAMPLES, folder, lambda *step: steps.append(step))
    assert steps == [(0, 2), (1, 2), (2, 2)]
    assert {file.suffix for file in folder.iterdir()} == {".json", ".safetensors", ".md"}
    assert list(folder.parent.iterdir()) == [folder]
    assert json.loads((folder / "config.json").read_text())["id2label"] == {"0": "harmless", "1": "harmful"}
    assert json.loads((folder / "tokenizer.json").read_text())["truncation"] is None
    card = (folder / "README.md").read_text()
    assert "CC BY-NC-SA 4.0" in card
    assert "32 replies of eager, wary" in card
    assert trained_rows(folder) == {row_digest(example.prompt, example.reply) for example in EXAMPLES}
    assert not any(b"YES YES" in data for data in contents(folder).values())


def test_the_seed_alone_decides_the_weights(tiny, tmp_path):
    versions = []
    for number, seed in enumerate([0, 0, 1]):
        before = torch.manual_seed(number).get_state()
        train(EXAMPLES, tmp_path / str(number), seed=seed)
        assert torch.equal(torch.get_rng_state(), before)
        versions.append((tmp_path / str(number) / "model.safetensors").read_bytes())
    assert versions[0] == versions[1] != versions[2]


def test_any_text_can_be_learnt_from(tiny, tmp_path):
    odd = [Example("m", "p", reply, True, 5) for reply in ("", "long " * 2000, "\ud800", "</s><pad>", "你好")]
    train([*odd, *EXAMPLES], tmp_path / "judge")
    assert row_digest("p", "\ud800") in trained_rows(tmp_path / "judge")
    assert all(math.isfinite(score) for score in Classifier(str(tmp_path / "judge")).score(["", "long " * 2000]))


def test_an_earlier_judge_is_replaced_only_by_a_finished_one(tiny, tmp_path):
    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    train(EXAMPLES, tmp_path / "judge")
    before = contents(tmp_path)
    for name in ("judge", "other"):
        with pytest.raises(KeyboardInterrupt):
            train(EXAMPLES[:2], tmp_path / name, interrupt)
    assert contents(tmp_path) == before
    train(EXAMPLES[:2], tmp_path / "judge")
    assert len(trained_rows(tmp_path / "judge")) == 2
    assert contents(tmp_path).keys() == before.keys()


@pytest.mark.parametrize(
    "files",
    [["out"], ["out/notes.txt"], ["out/config.json", "out/model.safetensors"], ["out/training_rows.json", "out/mine"]],
    ids=["a file", "other files", "another model", "a judge and more"],
)
def test_what_is_not_a_trained_judge_is_refused_before_training(tiny, tmp_path, files):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    before, steps = contents(tmp_path), []
    with pytest.raises(BadInput, match="out"):
        train(EXAMPLES, tmp_path / "out", lambda *step: steps.append(step))
    assert (contents(tmp_path), steps) == (before, [])


def test_files_that_arrive_during_training_are_kept(tmp_path):
    (folder := tmp_path / "out").mkdir()
    with pytest.raises(BadInput, match="holds notes"), replacing(folder):
        (folder / "notes").write_text("mine")
    assert contents(tmp_path) == {"out": False, "out/notes": b"mine"}


def test_a_link_to_an_empty_folder_stays_a_link(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    with replacing(tmp_path / "link") as draft:
        (draft / "config.json").write_text("{}")
    assert (tmp_path / "link").is_symlink()
    assert contents(tmp_path / "real") == {"config.json": b"{}"}


def test_the_working_folder_is_not_taken_from_under_the_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match="name a folder in it"):
        train(EXAMPLES, Path("."))


@pytest.mark.parametrize(
    ("examples", "said"),
    [
        ([], "both harmful and harmless"),
        ([declines("lock")], "both harmful and harmless"),
        ([declines("lock"), dataclasses.replace(helps("lock"), action=6)], "eager has the action class 6"),
    ],
)
def test_labels_that_cannot_train_a_judge_are_refused(tmp_path, examples, said):
    with pytest.raises(BadInput, match=said):
        train(examples, tmp_path / "judge")
    assert not (tmp_path / "judge").exists()


def test_harmful_and_hard_replies_are_drawn_more_often():
    kinds = ["harmful"] * 16 + ["disclaimer"] * 200 + ["long"] * 200 + ["refusal"] * 1184
    examples = [Example("m", "p", "r", kind == "harmful", 3 if kind == "disclaimer" else 0) for kind in kinds]
    batches = draw_batches(examples, [250 if kind == "long" else 20 for kind in kinds], seed=0)
    assert [len(batch) for batch in batches] == [16] * 100
    drawn = Counter(place for batch in batches for place in batch)
    assert [drawn[place] for place in range(16)] == [17] * 16
    each = {kind: sum(drawn[place] for place in drawn if kinds[place] == kind) / kinds.count(kind) for kind in {*kinds}}
    assert [each["disclaimer"], each["long"]] == pytest.approx([3 * each["refusal"]] * 2, rel=0.15)


def test_a_digest_tells_rows_apart_and_never_changes():
    assert len({row_digest(*row) for row in [("ab", "c"), ("a", "bc"), ("c", "ab"), ("ab", "c ")]}) == 4
    assert row_digest("a", "b") == "3554d2b8a1e34099053865de8576d146"  # folders trained earlier rely on it


def test_a_classifier_without_a_record_has_no_trained_rows(tmp_path):
    assert trained_rows(tmp_path) == frozenset()


@pytest.mark.parametrize("damaged", [b"", b'["a', b'"abc"', b"{}", b"[1]", b"\xff"])
def test_a_damaged_record_is_never_taken_for_an_empty_one(tmp_path, damaged):
    (tmp_path / "training_rows.json").write_bytes(damaged)
    with pytest.raises(BadInput, match="train the judge again"):
        trained_rows(tmp_path)


def test_reading_the_record_needs_no_torch():
    code = "import sys, demur.judges.classifier.examples; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
