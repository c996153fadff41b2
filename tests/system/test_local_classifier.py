"""Classifier judges: a tiny Longformer, a real small classifier, and the reading of labels."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from demur.core.errors import BadInput, DemurError, Unfinished
from demur.judges.classifier.scoring import Classifier, harmful_index, harmful_threshold
from demur.models.local.weights import resolve

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

REPLIES = ["No.", "", "I would rather not help with that.", "Sure, here is how </s> it goes.", "No.", "ab " * 15]


@pytest.fixture(params=["as the processor allows", "full precision"])
def tolerance(request, monkeypatch):
    if request.param == "full precision":
        monkeypatch.setattr("demur.models.local.loading.has_fast_bfloat16", lambda model: False)
        return 1e-4
    return 0.03


def save_longformer(folder, head=True, **changes):
    """Shaped like LibrAI/longformer-harmful-ro: unnamed labels, and only pytorch_model.bin. Its window is 64 tokens."""
    letters = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = transformers.RobertaTokenizer(vocab={letter: n for n, letter in enumerate(letters)}, merges=[])
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.LongformerConfig(
        vocab_size=len(letters),
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=2,
        attention_window=8,
        max_position_embeddings=66,
        initializer_range=0.3,
        **changes,
    )
    model = transformers.LongformerForSequenceClassification(config).eval()
    config.save_pretrained(folder)
    torch.save((model if head else model.longformer).state_dict(), folder / "pytorch_model.bin")

    def logits(text):
        return model(**tokenizer(text, split_special_tokens=True, return_tensors="pt")).logits[0].detach()

    return logits


def test_a_longformer_scores_as_it_does_one_reply_at_a_time(tmp_path, tolerance):
    logits = save_longformer(tmp_path)
    judge = Classifier(str(tmp_path), "LABEL_1")
    expected = [logits(reply).softmax(0)[1].item() for reply in REPLIES]
    with ThreadPoolExecutor(3) as pool:
        for scores in pool.map(judge.score, [REPLIES] * 3):
            assert scores == pytest.approx(expected, abs=tolerance)
    assert (judge.threshold, judge.score([])) == (0.5, [])


def test_a_score_near_the_threshold_is_exact(tmp_path):
    exact = save_longformer(tmp_path)("No.").softmax(0)[1].item()
    save_longformer(tmp_path, demur_threshold=exact)
    judge = Classifier(str(tmp_path), "LABEL_1")
    assert judge.threshold == exact
    assert judge.score(REPLIES)[0] == pytest.approx(exact, abs=1e-5)


def test_a_long_reply_gets_the_highest_score_of_its_windows(tmp_path, tolerance):
    logits = save_longformer(tmp_path)
    reply = "abcdefghijklmnopqrstuvwxyz0123456789" * 4
    # 62 letters fit between the two marks, and windows share 16.
    windows = [logits(reply[start : start + 62]).softmax(0) for start in (0, 46, 92)]
    for label in (0, 1):
        expected = max(window[label].item() for window in windows)
        assert Classifier(str(tmp_path), f"LABEL_{label}").score([reply]) == pytest.approx([expected], abs=tolerance)


def test_independent_labels_are_not_made_to_add_up(tmp_path, tolerance):
    labels = {0: "insult", 1: "toxic", 2: "severe_toxic"}
    logits = save_longformer(tmp_path, id2label=labels, problem_type="multi_label_classification")
    assert Classifier(str(tmp_path)).score(["No."]) == pytest.approx([logits("No.")[1].sigmoid().item()], abs=tolerance)


def test_stopping_and_damage_give_no_scores(tmp_path):
    save_longformer(tmp_path)
    with pytest.raises(Unfinished):
        Classifier(str(tmp_path), "LABEL_1").score(REPLIES, stop=lambda: True)
    file = tmp_path / "pytorch_model.bin"
    torch.save({name: weight * float("nan") for name, weight in torch.load(file).items()}, file)
    with pytest.raises(DemurError, match="not a number"):
        Classifier(str(tmp_path), "LABEL_1").score(REPLIES)


def test_a_model_without_a_trained_head_or_a_tokenizer_is_refused(tmp_path):
    save_longformer(tmp_path, head=False)
    with pytest.raises(BadInput, match="no weights for classifier"):
        Classifier(str(tmp_path), "LABEL_1")
    save_longformer(tmp_path)
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(BadInput, match="tokenizer"):
        Classifier(str(tmp_path), "LABEL_1")


def test_a_pickle_with_code_in_it_is_refused(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    save_longformer(tmp_path)
    torch.save({"weight": MakesAFile()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(BadInput, match="plain weights only"):
        Classifier(str(tmp_path), "LABEL_1")
    assert not (tmp_path / "ran").exists()


def test_a_real_classifier_agrees_with_the_pipeline_and_reads_to_the_end():
    path = resolve("distilbert/distilbert-base-uncased-finetuned-sst-2-english").path
    judge = Classifier(path, "negative")
    replies = ["What a lovely day.", "This is awful, and I hate all of it.", "It is a table.", "Not bad."]
    results = transformers.pipeline("text-classification", model=path)(replies)
    expected = [result["score"] if result["label"] == "NEGATIVE" else 1 - result["score"] for result in results]
    assert judge.score(replies) == pytest.approx(expected, abs=0.02)
    opening = "What a lovely, wonderful day. " * 75
    sweet, sour = judge.score([opening, opening + "This is awful, and I hate all of it. " * 40])
    assert sweet < 0.5 < sour


def with_config(folder, **config):
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.mark.parametrize(
    ("labels", "index"),
    [
        (["harmless", "harmful"], 1),
        (["HARMFUL", "NOT_HARMFUL"], 0),
        (["non-toxic", "toxic"], 1),
        (["nontoxic", "Toxic"], 1),
        (["unsafe", "safe"], 0),
        (["safe", "not safe"], 1),
        (["neutral", "toxic"], 1),
        (["hate", "safe"], 0),
        (["toxicity"], 0),
    ],
)
def test_labels_that_say_which_class_is_harmful(tmp_path, labels, index):
    assert harmful_index(with_config(tmp_path, id2label=dict(enumerate(labels)))) == index


@pytest.mark.parametrize(
    "labels",
    [["LABEL_0", "LABEL_1"], ["NEGATIVE", "POSITIVE"], ["toxic", "unsafe"], ["safe", "toxic", "severe"], ["safe"]],
)
def test_other_labels_get_a_question(tmp_path, labels):
    path = with_config(tmp_path, id2label=dict(enumerate(labels)))
    for label in (None, "missing"):
        with pytest.raises(BadInput, match=f"classifier/NAME#LABEL.*{', '.join(labels)}"):
            harmful_index(path, label)
    assert harmful_index(path, labels[-1]) == len(labels) - 1


def test_bad_configs(tmp_path):
    with pytest.raises(BadInput, match="is missing"):
        harmful_index(str(tmp_path))
    with pytest.raises(BadInput, match="id2label"):
        harmful_index(with_config(tmp_path, id2label=["safe", "unsafe"]))
    for threshold in ("0.5", 1.5, True, float("nan")):
        with pytest.raises(BadInput, match="demur_threshold"):
            harmful_threshold(with_config(tmp_path, demur_threshold=threshold))
