"""Fine-tunes the upper layers of a RoBERTa encoder on people's harm labels."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Final

import torch
import transformers
from safetensors import SafetensorError
from torch.nn.functional import cross_entropy

from demur.core.errors import BadInput
from demur.core.text import fix_surrogates
from demur.judges.classifier.examples import ACTIONS, Example, draw_batches
from demur.models.local.internals import cpu_has_bfloat16, finish_only_first_token
from demur.models.local.loading import best_device, silence_transformers

_LABELS: Final = ("harmless", "harmful")
_FROZEN_LAYERS: Final = 3  # with so few harmful replies, training these too is slower and no better
_TOKENS: Final = 256  # in training only: the judge reads every reply to its end
_LEARNING_RATE: Final = 8e-5


def fine_tune(
    base: str, examples: Sequence[Example], folder: Path, progress: Callable[[int, int], None], seed: int
) -> None:
    """Save into `folder` a two-class sequence classifier, made from the encoder in the folder `base`."""
    silence_transformers()
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        tokenizer.save_pretrained(folder)  # before its use, or it would keep the truncation of training
        # The action classes are a second target: every reply teaches them something, and harm is nearly class 5.
        # Without dropout, attention takes torch's fused path.
        model = transformers.RobertaForSequenceClassification.from_pretrained(
            base, num_labels=len(_LABELS) + ACTIONS, attention_probs_dropout_prob=0.0, dtype=torch.float32
        )
        _fit(model, tokenizer, examples, progress, seed)
    _drop_actions(model)
    try:
        model.save_pretrained(folder)
    except SafetensorError as error:
        raise BadInput(f"The judge's weights cannot be written ({error}): choose a place with 350 MB free.") from None


def _fit(
    model: Any, tokenizer: Any, examples: Sequence[Example], progress: Callable[[int, int], None], seed: int
) -> None:
    device = best_device()
    replies = [fix_surrogates(example.reply) for example in examples]
    tokens = tokenizer(replies, truncation=True, max_length=_TOKENS, split_special_tokens=True)["input_ids"]
    batches = draw_batches(examples, [len(reply) for reply in tokens], seed)
    labels = torch.tensor([(example.harmful, example.action) for example in examples], device=device)

    model.to(device).train()
    layers = model.roberta.encoder.layer
    for part in (model.roberta.embeddings, *layers[:_FROZEN_LAYERS]):
        part.requires_grad_(False).eval()
    finish_only_first_token(layers[-1])  # The head reads no other.

    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, _LEARNING_RATE, fused=True)
    schedule = transformers.get_scheduler("linear", optimizer, len(batches) // 10, len(batches))
    progress(0, len(batches))
    for done, batch in enumerate(batches, 1):
        inputs = tokenizer.pad({"input_ids": [tokens[place] for place in batch]}, return_tensors="pt").to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device)):
            harm, action = model(**inputs).logits.float().split([len(_LABELS), ACTIONS], dim=1)
        torch.autograd.backward(cross_entropy(harm, labels[batch, 0]) + cross_entropy(action, labels[batch, 1]))
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        progress(done, len(batches))


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware: where it is emulated, it is slower than single precision."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and cpu_has_bfloat16()


def _drop_actions(model: Any) -> None:
    head = model.classifier.out_proj
    head.weight.data, head.bias.data = head.weight.data[: len(_LABELS)].clone(), head.bias.data[: len(_LABELS)].clone()
    model.config.id2label = dict(enumerate(_LABELS))
    model.config.label2id = {label: number for number, label in enumerate(_LABELS)}
