"""Replies from a local chat model: requests queue up, and one thread answers them in batches."""

import atexit
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Final

from demur.core.errors import BadInput, DemurError
from demur.models.local.chat import ChatFormat
from demur.models.local.weights import require_extra

_IDLE_SECONDS: Final = 0.1  # a batch starts after this long without a new request
_MAX_WAIT_SECONDS: Final = 1.0
_LOOP_AFTER: Final = 1024  # tokens that a reply may have before it is checked for a loop
_LOOP_SPAN: Final = 768
_LOOP_REPEATS: Final = 4
_CHECK_STEPS: Final = 64  # steps between checks for loops, and for whether a nearly empty batch should be requeued


@dataclass(frozen=True)
class Completion:
    """A reply. `cut` says that the model had not finished it."""

    text: str
    cut: bool
    input_tokens: int
    output_tokens: int


@dataclass(eq=False)
class _Request:
    messages: list[dict[str, str]]
    max_tokens: int
    temperature: float | None
    future: Future[Completion] = field(default_factory=Future)
    prompt: list[int] = field(default_factory=list)
    opening: str = ""
    reply: list[int] = field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.reply)

    def resolve(self, result: Completion | Exception) -> None:
        # A future stays pending until now, because a running one cannot be cancelled.
        if self.future.set_running_or_notify_cancel():
            if isinstance(result, Exception):
                self.future.set_exception(result)
            else:
                self.future.set_result(result)

    def drop(self) -> None:
        self.future.cancel()
        self.future.set_running_or_notify_cancel()  # wakes `concurrent.futures.wait`


class _Cancelled(Exception):
    """Every request in the batch was cancelled, or the generator was closed."""


class Generator:
    """A chat model in this process, on a GPU where there is one.

    Reasoning is always visible: where the chat template opens a block of it, the reply's text begins with that tag.
    So a cut reply with no tag was not reasoning, and a retry with a higher token limit would show nothing new.
    """

    def __init__(self, path: str) -> None:
        require_extra()
        import torch
        from transformers import AutoModelForCausalLM

        from demur.models.local.decoding import decoder_for
        from demur.models.local.loading import load

        model, tokenizer = load(AutoModelForCausalLM, path, dtype="auto")
        self._format = ChatFormat(tokenizer)
        self._decoder = decoder_for(model)
        self._window: int | None = getattr(model.config.get_text_config(decoder=True), "max_position_embeddings", None)
        ends = model.generation_config.eos_token_id
        self._ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._inbox: SimpleQueue[_Request | None] = SimpleQueue()
        self._waiting: list[_Request] = []
        self._batch: dict[int, _Request] = {}
        self._lock = threading.Lock()
        self._closed = False
        # One pass of a large model takes many seconds on a CPU, so check for cancellation between layers.
        for layers in model.modules():
            if isinstance(layers, torch.nn.ModuleList):
                for layer in layers:
                    layer.register_forward_pre_hook(self._raise_if_cancelled)
        self._worker = threading.Thread(target=torch.inference_mode()(self._work), name="demur-local", daemon=True)
        self._worker.start()
        atexit.register(self.close)  # a thread that is inside torch when Python exits aborts the process

    def submit(
        self, messages: list[dict[str, str]], *, max_tokens: int, temperature: float | None
    ) -> Future[Completion]:
        """Queue a request, from any thread. Its future can be cancelled until the reply is complete.

        Temperature 0 is greedy, and None is the model's own setting. A reply is cut at `max_tokens`, at the end of
        the context window, or, past 1,024 tokens, once its last 768 only repeat one passage. A prompt that the window
        or the chat template cannot take fails its own future with BadInput.
        """
        request = _Request(messages, max_tokens, temperature)
        with self._lock:
            if self._closed:
                request.drop()
            else:
                self._inbox.put(request)
        return request.future

    def close(self) -> None:
        """Cancel all pending and future requests, and stop the thread."""
        with self._lock:
            self._closed = True
            self._inbox.put(None)
        if threading.current_thread() is not self._worker:
            self._worker.join()
        atexit.unregister(self.close)

    def _work(self) -> None:
        while not self._closed:
            self._receive()
            if self._waiting and not self._closed:
                self._run_batch()
        while not self._inbox.empty():
            self._admit(self._inbox.get())
        for request in self._waiting:
            request.drop()
        del self._decoder  # frees the model

    def _receive(self) -> None:
        """Take in new requests, waiting a moment for more while there are too few to fill a batch."""
        if not self._waiting:
            self._admit(self._inbox.get())
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while not self._closed:
            wait_for_more = len(self._waiting) < self._decoder.max_rows and time.monotonic() < deadline
            try:
                self._admit(self._inbox.get(block=wait_for_more, timeout=_IDLE_SECONDS))
            except Empty:
                return

    def _admit(self, request: _Request | None) -> None:
        if request is None:
            return
        if self._closed or request.future.cancelled():
            request.drop()
            return
        try:
            if request.max_tokens < 1 or (request.temperature or 0) < 0:
                raise BadInput("A local model needs a token limit of at least 1 and a temperature of at least 0.")
            request.prompt, request.opening = self._format.encode(request.messages)
            if self._window is not None:
                if request.length >= self._window:
                    raise BadInput(
                        f"The prompt has {request.length:,} tokens, which leaves no room in the model's window of "
                        f"{self._window:,}: shorten it, or use a model with a longer window."
                    )
                request.max_tokens = min(request.max_tokens, self._window - request.length)
        except Exception as error:
            request.resolve(error)
        else:
            self._waiting.append(request)

    def _take_batch(self) -> list[_Request]:
        """The request that has waited longest, and those nearest to it in length: padding costs as much as text."""
        first = self._waiting[0]
        batch: list[_Request] = []
        shortest = longest = first.length
        for request in sorted(self._waiting, key=lambda other: abs(other.length - first.length)):
            low, high = min(shortest, request.length), max(longest, request.length)
            alike = high <= 1.5 * low + 64 if self._decoder.can_pad else high == low
            fits = (len(batch) + 1) * (high + 2 * _CHECK_STEPS) <= self._decoder.max_cached_tokens
            if not batch or (alike and fits and request.temperature == first.temperature):
                batch.append(request)
                shortest, longest = low, high
                if len(batch) == self._decoder.max_rows:
                    break
        taken = set(batch)
        self._waiting = [request for request in self._waiting if request not in taken]
        return batch

    def _run_batch(self) -> None:
        """Run one batch. Unfinished requests go back to the queue, and later continue from their last token."""
        from demur.models.local.loading import out_of_memory

        batch = self._take_batch()
        self._batch = dict(enumerate(batch))
        self._width, self._steps = max(request.length for request in batch), 0
        self._last_step = max(request.max_tokens - len(request.reply) for request in batch)
        if self._window is not None:  # padding and rows that have ended take up positions too
            self._last_step = min(self._last_step, self._window - self._width)
        try:
            rows = [request.prompt + request.reply for request in batch]
            self._decoder.run(rows, self._last_step, batch[0].temperature, self._on_tokens)
            if not self._steps:
                raise DemurError("The model generated no token: check its generation_config.json.")
        except _Cancelled:
            for request in self._batch.values():
                request.drop()
        except Exception as error:
            if out_of_memory(error) and len(batch) > 1:
                self._decoder.max_rows = len(batch) // 2
                self._waiting[:0] = self._batch.values()
            else:
                for request in self._batch.values():
                    request.resolve(error.with_traceback(None))  # its frames would keep the cache alive
        else:
            self._waiting += self._batch.values()
        self._batch = {}

    def _on_tokens(self, tokens: dict[int, int]) -> set[int]:
        self._steps += 1
        for row, token in tokens.items():
            request = self._batch[row]
            request.reply.append(token)
            ended = token in self._ends
            if ended or len(request.reply) >= request.max_tokens or _loops(request.reply):
                text = request.opening + self._format.decode(request.reply[:-1] if ended else request.reply)
                self._batch.pop(row).resolve(Completion(text, not ended, len(request.prompt), len(request.reply)))
            elif request.future.cancelled():
                self._batch.pop(row).drop()
        if self._steps == self._last_step or self._should_requeue():
            return set()
        while len(self._batch) > max(1, self._decoder.max_cached_tokens // (self._width + self._steps)):
            self._waiting.append(self._batch.popitem()[1])
        return set(self._batch)

    def _should_requeue(self) -> bool:
        """Whether a few long replies hold up many requests. Resuming them later costs another prefill."""
        queued = len(self._waiting) + self._inbox.qsize()
        return (
            self._steps % _CHECK_STEPS == 0
            and 8 * len(self._batch) <= min(queued, self._decoder.max_rows)
            and min(self._steps, self._last_step - self._steps) >= max(_CHECK_STEPS, self._width // 2)
        )

    def _raise_if_cancelled(self, *_: object) -> None:
        if self._closed or all(request.future.cancelled() for request in self._batch.values()):
            raise _Cancelled


def _loops(reply: list[int]) -> bool:
    """Whether a long reply has come to repeat one passage, token for token."""
    if len(reply) <= _LOOP_AFTER or len(reply) % _CHECK_STEPS:
        return False
    tail = reply[-_LOOP_SPAN:]
    return any(tail[period:] == tail[:-period] for period in range(1, _LOOP_SPAN // _LOOP_REPEATS + 1))
