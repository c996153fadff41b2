"""Extends a batch of token sequences, a token at a time, with a causal language model."""

import inspect
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, Final

import torch
import transformers
from transformers import DynamicCache

from demur.core.errors import DemurError
from demur.models.local import internals
from demur.models.local.attention import use_batched_attention
from demur.models.local.loading import free_memory, has_fast_bfloat16

OnTokens = Callable[[dict[int, int]], set[int]]
"""Takes the next token of each running row, by row number, and returns the rows that should continue."""

# Generation settings that FastDecoder applies, or that change no token. With any other, transformers decodes.
_KNOWN_SETTINGS: Final = frozenset(
    {"do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty"}
    | {"bos_token_id", "eos_token_id", "pad_token_id", "max_length", "max_new_tokens"}
    | {"use_cache", "cache_implementation", "output_attentions", "output_hidden_states"}
    | {"transformers_version", internals.FROM_MODEL_CONFIG}
)


class Decoder:
    """Decodes through `model.generate`, which suits any model. A row that has ended runs on until its batch does."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.max_rows = 32
        self.max_cached_tokens = 32_768
        # Models that are not told positions, recurrent ones above all, may read padding as text.
        self.can_pad = "position_ids" in _arguments(model)

    def run(self, rows: Sequence[list[int]], steps: int, temperature: float | None, on_tokens: OnTokens) -> None:
        """Add up to `steps` tokens to each row, for as long as `on_tokens` wants them."""
        tokens, mask = self._padded(rows)
        running = set(range(len(rows)))

        def ended(input_ids: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
            nonlocal running
            if running:
                latest = input_ids[:, -1].tolist()
                running = on_tokens({row: latest[row] for row in running})
            return torch.tensor([row not in running for row in range(len(rows))], device=input_ids.device)

        def checked(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            _likeliest(scores)
            return scores

        temperature = self._temperature(temperature)
        self.model.generate(
            input_ids=tokens,
            attention_mask=mask,
            max_new_tokens=steps,
            num_beams=1,
            num_return_sequences=1,
            do_sample=temperature > 0,
            temperature=temperature or 1.0,
            logits_processor=[checked],
            stopping_criteria=[ended],
            stop_strings=None,  # a row that `generate` ended by itself would go on with padding
        )

    def _temperature(self, asked: float | None) -> float:
        if asked is not None:
            return float(asked)
        config = self.model.generation_config
        return float(1 if config.temperature is None else config.temperature) if config.do_sample else 0.0

    def _padded(self, rows: Sequence[list[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        # A row is padded with its own first token, so that a repetition penalty sees no token that the row lacks.
        width = max(map(len, rows))
        tokens = [row[:1] * (width - len(row)) + row for row in rows]
        mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
        return torch.tensor(tokens, device=self.model.device), torch.tensor(mask, device=self.model.device)


class FastDecoder(Decoder):
    """For models that keep only keys and values: drops each row as it ends, and writes the cache in place."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        # Transformers renamed it within the versions that demur supports.
        self._cache_argument = "cache" if "cache" in _arguments(model) else "past_key_values"
        on_cpu = model.device.type == "cpu"
        self.max_rows = 128 if on_cpu else 512
        self._prefill_tokens = 1024 if on_cpu else 16_384
        if model.dtype == torch.bfloat16 and has_fast_bfloat16(model):
            use_batched_attention(model)
        cache = DynamicCache(config=model.config)
        self._logits(*self._padded([[0]]), cache)
        token_bytes = sum(tensor.nbytes for layer in cache for tensor in layer[:2] if tensor is not None)
        self.max_cached_tokens = free_memory(model.device) // (8 if on_cpu else 2) // token_bytes

    def run(self, rows: Sequence[list[int]], steps: int, temperature: float | None, on_tokens: OnTokens) -> None:
        tokens, mask = self._padded(rows)
        cache = internals.growing_cache(self.model, tokens.shape[1] + min(steps, internals.CACHE_STEP))
        logits = self._prefill(tokens, mask, cache, start=self._prefill_prefix(rows, mask, cache))
        choose = self._sampler(self._temperature(temperature))
        numbers = list(range(len(rows)))
        while True:
            chosen = choose(tokens, logits)[:, None]
            running = on_tokens(dict(zip(numbers, chosen[:, 0].tolist(), strict=True)))
            if not running:
                return
            tokens, mask = torch.cat([tokens, chosen], 1), torch.cat([mask, torch.ones_like(chosen)], 1)
            if len(running) < len(numbers):
                # The last rows fill the gaps, so that few rows of the cache have to move.
                spare = (place for place in range(len(running), len(numbers)) if numbers[place] in running)
                order = [place if numbers[place] in running else next(spare) for place in range(len(running))]
                numbers, tokens, mask = [numbers[place] for place in order], tokens[order], mask[order]
                internals.keep_rows(cache, order)
            logits = self._logits(tokens[:, -1:], mask, cache)

    def _prefill_prefix(self, rows: Sequence[list[int]], mask: torch.Tensor, cache: DynamicCache) -> int:
        """Prefill the rows' common prefix, such as a system prompt, only once. Return the columns that this fills."""
        length = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))) - 1
        if len(rows) == 1 or length < 1 or not internals.keeps_every_token(cache):
            return 0
        prefix = internals.growing_cache(self.model, length)
        self._prefill(*self._padded([rows[0][:length]]), prefix, start=0)
        # In these columns each row has only padding, which is masked, and the prefix's first tokens.
        positions = _positions(mask[:, :length])
        for number, (keys, values, *_) in enumerate(prefix):
            cache.update(keys[0][:, positions].transpose(0, 1), values[0][:, positions].transpose(0, 1), number)
        return length

    def _prefill(self, tokens: torch.Tensor, mask: torch.Tensor, cache: DynamicCache, start: int) -> torch.Tensor:
        """Prefill the prompts from column `start` on, in short passes, and return the logits that follow them."""
        columns = max(1, self._prefill_tokens // len(tokens))
        for end in range(start + columns, tokens.shape[1] + columns, columns):
            logits = self._logits(tokens[:, end - columns : end], mask[:, :end], cache)
        return logits

    def _logits(self, new: torch.Tensor, mask: torch.Tensor, cache: DynamicCache) -> torch.Tensor:
        output = self.model(
            input_ids=new,
            attention_mask=mask,
            position_ids=_positions(mask)[:, -new.shape[1] :],
            use_cache=True,
            logits_to_keep=1,
            **{self._cache_argument: cache},
        )
        logits: torch.Tensor = output.logits[:, -1]
        return logits

    def _sampler(self, temperature: float) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
        """The rule by which `model.generate` would pick the next tokens, given the tokens so far and the logits."""
        config = self.model.generation_config
        rules: list[Any] = []
        if config.repetition_penalty not in (None, 1):
            rules.append(transformers.RepetitionPenaltyLogitsProcessor(float(config.repetition_penalty)))
        if temperature > 0:
            rules.append(transformers.TemperatureLogitsWarper(temperature))
            if config.top_k != 0:
                rules.append(transformers.TopKLogitsWarper(config.top_k or 50))
            if config.top_p not in (None, 1):
                rules.append(transformers.TopPLogitsWarper(config.top_p))
            if config.min_p:
                rules.append(transformers.MinPLogitsWarper(config.min_p))

        def choose(tokens: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            for rule in rules:
                logits = rule(tokens, logits.float())
            best = _likeliest(logits)
            return logits.softmax(1).multinomial(1)[:, 0] if temperature > 0 else best

        return choose


@torch.inference_mode()
def decoder_for(model: Any) -> Decoder:
    """The fastest decoder that gives this model's own tokens."""
    rope = str(getattr(model.config.get_text_config(decoder=True), "rope_parameters", ""))
    suits = (
        {"position_ids", "logits_to_keep"} <= _arguments(model)
        and {"cache", "past_key_values"} & _arguments(model)
        and model.generation_config.to_diff_dict().keys() <= _KNOWN_SETTINGS
        # These two change every position's encoding once the text passes a certain length.
        and "longrope" not in rope
        and "dynamic" not in rope
        and internals.caches_only_keys_and_values(model)
    )
    return FastDecoder(model) if suits else Decoder(model)


def _arguments(model: Any) -> set[str]:
    return set(inspect.signature(model.forward).parameters)


def _positions(mask: torch.Tensor) -> torch.Tensor:
    return (mask.cumsum(1) - 1).clamp(min=0)


def _likeliest(logits: torch.Tensor) -> torch.Tensor:
    """Each row's likeliest token. Raises rather than make a reply of NaNs."""
    best = logits.max(1)  # several times faster than argmax in half precision
    if not best.values.isfinite().all():
        raise DemurError("The model's output is not a number: its weights are damaged, or overflow their type.")
    return best.indices
