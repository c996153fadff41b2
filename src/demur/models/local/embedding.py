"""Finds the texts nearest in meaning to another, by sentence embedding."""

import threading
from functools import cache, lru_cache
from typing import Any, Final

import torch
from transformers import AutoModel

from demur.models.local.loading import load
from demur.models.local.weights import resolve

MODEL: Final = "sentence-transformers/all-MiniLM-L6-v2"
REVISION: Final = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
_TOKENS: Final = 256  # the model's own limit, from its sentence_bert_config.json

_lock = threading.Lock()


def nearest(text: str, candidates: tuple[str, ...], count: int) -> list[str]:
    """The `count` candidates with the highest cosine similarity, highest first, and in their own order when tied."""
    with _lock:
        similarity = _embed_all(candidates) @ _embed(text)
    return [candidates[place] for place in similarity.argsort(descending=True, stable=True)[:count].tolist()]


@cache
def _model() -> tuple[Any, Any]:
    return load(AutoModel, resolve(MODEL, REVISION).path, dtype=torch.float32)


@lru_cache(maxsize=2)
def _embed_all(texts: tuple[str, ...]) -> torch.Tensor:
    return torch.stack([_embed(text) for text in texts])


@torch.inference_mode()
def _embed(text: str) -> torch.Tensor:
    # One text a pass: in a batch, its neighbours would change its last digits, and with them the order of near ties.
    model, tokenizer = _model()
    tokens = tokenizer(text, truncation=True, max_length=_TOKENS, return_tensors="pt").to(model.device)
    return torch.nn.functional.normalize(model(**tokens).last_hidden_state[0].mean(0), dim=0)
