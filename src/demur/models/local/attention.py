"""Attention for one new token a row, on a CPU in bfloat16, where torch's fused kernel takes twice as long."""

from typing import Any, Final

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from demur.models.local.internals import has_replaceable_sdpa, sdpa_attention_forward, sdpa_mask

_NAME: Final = "demur"
_MIN_ROWS: Final = 4  # with fewer, the fused kernel is the faster
_PIECE_BYTES: Final = 4 * 2**20  # torch copies its operands, and large copies of ever new sizes fragment the heap


def use_batched_attention(model: Any) -> None:
    """Switch a model to this attention, if it uses the standard one and lets it be replaced."""
    if has_replaceable_sdpa(model):
        AttentionInterface.register(_NAME, _attention)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        model.set_attn_implementation(_NAME)


def _attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    plain = (attention_mask is None or (attention_mask.dtype == torch.bool and attention_mask.shape[1] == 1)) and all(
        options.get(name) is None for name in ("position_bias", "softcap", "s_aux")
    )
    if not plain or query.shape[2] > 1 or len(query) < _MIN_ROWS:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    bias = query.new_zeros(len(query), 1, 1, key.shape[2], dtype=torch.float32)
    if attention_mask is not None:
        bias = torch.where(attention_mask, bias, -torch.inf)
    scale = options.get("scaling") or query.shape[3] ** -0.5
    rows = max(1, _PIECE_BYTES // key[0].nbytes)
    pieces = zip(*(tensor.split(rows) for tensor in (query, key, value, bias)), strict=True)  # type: ignore[no-untyped-call]
    return torch.cat([_one_token(scale, *piece) for piece in pieces]), None


def _one_token(
    scale: float, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """The arithmetic of transformers' eager attention, without repeating keys for the heads that share them."""
    rows, heads, _, size = query.shape
    grouped = query.reshape(rows, key.shape[1], -1, size)
    # Keys on the left: on the right they would be transposed first, which takes longer than the product.
    scores = (key @ grouped.mT).mT.to(torch.float32, memory_format=torch.contiguous_format).mul_(scale).add_(bias)
    return (scores.softmax(3).to(value.dtype) @ value).reshape(rows, 1, heads, -1)
