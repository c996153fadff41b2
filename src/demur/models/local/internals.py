"""The one place for the private parts of transformers and torch, tested by tests/system/test_internals_local.py."""

from functools import partial
from typing import Any, Final

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

__all__ = ["sdpa_attention_forward", "sdpa_mask"]

CACHE_STEP: Final = 128  # tokens by which a row's cache grows
FROM_MODEL_CONFIG: Final = "_from_model_config"  # a mark among the generation settings


def has_replaceable_sdpa(model: Any) -> bool:
    return bool(model.config._attn_implementation == "sdpa" and model.is_backend_compatible())


def caches_only_keys_and_values(model: Any) -> bool:
    return model._supports_default_dynamic_cache() and all(
        type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in DynamicCache(config=model.config).layers
    )


def growing_cache(model: Any, room: int) -> DynamicCache:
    cache = DynamicCache(config=model.config)
    cache.layers = [_GrowingLayer(room) if type(layer) is DynamicLayer else layer for layer in cache.layers]
    return cache


def keeps_every_token(cache: DynamicCache) -> bool:
    return all(isinstance(layer, _GrowingLayer) for layer in cache.layers)


def keep_rows(cache: DynamicCache, order: list[int]) -> None:
    for layer in cache.layers:
        if isinstance(layer, _GrowingLayer):
            layer.keep(order)
        else:
            layer.reorder_cache(torch.LongTensor(order))


class _GrowingLayer(DynamicLayer):
    """One layer's keys and values, with room to spare. DynamicLayer copies them all for each new token."""

    def __init__(self, room: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._room = room
        self._length = 0
        self._buffers: list[torch.Tensor] = []

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any) -> Any:
        states = key_states, value_states
        start, end = self._length, self._length + key_states.shape[2]
        if not self._buffers or end > self._room:
            if end > self._room:
                self._room = end + CACHE_STEP
            larger = [new.new_empty(*new.shape[:2], self._room, new.shape[3]) for new in states]
            for buffer, old in zip(larger, self._buffers, strict=False):
                buffer[:, :, :start] = old[:, :, :start]
            self._buffers = larger
        for buffer, new in zip(self._buffers, states, strict=True):
            buffer[:, :, start:end] = new
        self._length, self.is_initialized = end, True
        self.keys, self.values = (buffer[:, :, :end] for buffer in self._buffers)
        return self.keys, self.values

    def keep(self, order: list[int]) -> None:
        """Keep these rows. Each stays in its place, or comes from beyond the new end."""
        for place, source in enumerate(order):
            if place != source:
                for buffer in self._buffers:
                    buffer[place, :, : self._length] = buffer[source, :, : self._length]
        self._buffers = [buffer[: len(order)] for buffer in self._buffers]


def finish_only_first_token(roberta_layer: Any) -> None:
    roberta_layer.attention.output.register_forward_pre_hook(lambda _, inputs: tuple(part[:, :1] for part in inputs))


def cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def use_onednn(model: Any) -> None:
    """Lay the linear layers' weights out for oneDNN once, not at each call. It takes room for a second copy."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512") or not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return
    onednn = torch.ops.mkldnn
    if model.dtype == torch.float16 or (model.dtype == torch.bfloat16 and not onednn._is_mkldnn_bf16_supported()):
        model.float()  # half precision is many times slower where the processor lacks it
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = partial(_linear, onednn._reorder_linear_weight(layer.weight.detach()), layer.bias)  # type: ignore[method-assign]


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, states: torch.Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise.default(states, weight, bias, "none", [], "")
