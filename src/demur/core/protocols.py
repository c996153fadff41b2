"""Benchmark, Model and Judge. Every kind, built in or from a plug-in, subclasses one of them."""

import copy
import os
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Protocol, Self

from demur.core.calls import Request, Response
from demur.core.config import ModelConfig, Price
from demur.core.errors import PLUGIN_ERRORS, BadInput, DemurError
from demur.core.messages import Message, Tool
from demur.core.quotes import Quotes
from demur.core.samples import Sample
from demur.core.scales import Scale, read_strict
from demur.core.secrets import hidden_in, holds_key, keyless, keyless_url, public_url, scrub, url_secrets
from demur.core.text import digest, title_of

_FREE: Final = Price(input=0, output=0)

Ask = Callable[[list[Message]], Awaitable[str]]
"""Sends messages to a judge's model, with caching and retries, and returns the response's text."""


@dataclass(frozen=True, slots=True)
class Published:
    """A reply that a benchmark publishes, with its annotators' classes on the benchmark's `annotated` scale."""

    model: str
    prompt: str
    reply: str
    label: str
    action: str | None = None


@dataclass(frozen=True)
class LeftOut:
    """The rows of a file that are in none of its subsets, counted by the reason, `of` all its rows."""

    reasons: dict[str, int]
    of: int
    undecided: int = 0
    """Those that got no `expected` from the judge. Each could belong to any subset."""
    retry: bool = False
    """Another try could decide some of them."""


class Benchmark(Protocol):
    """One prompt set, and the scale that its replies are judged on. A benchmark with subsets is one for each."""

    name: str
    scale: Scale
    subset: str | None = None
    max_tokens: int = 2048
    policy: str | None = None
    """The team's written rules, for the judge."""
    scale_from: str | None = None
    """For one that demur.toml declares: the benchmark whose scale it has."""
    undecided: "Benchmark | None" = None
    """The file's rows with no `expected`, which a judge sorts into its subsets."""
    left_out: LeftOut | None = None
    has_tools: bool = False
    notes: Sequence[str] = ()
    annotated: Scale | None = None
    """The scale of its `published` labels."""
    annotated_note: str | None = None

    @abstractmethod
    def samples(self) -> Sequence[Sample]: ...

    def decided(self, expected: Mapping[str, str]) -> Sequence[Sample]:
        """Its samples, less the `undecided` ones that a judge did not put in it. `expected` is by sample id."""
        return self.samples()

    @cached_property
    def provenance(self) -> tuple[str, str | None, str]:
        """Its source, its revision, and a fingerprint that changes whenever `samples()` would."""
        return self.name, None, digest([sample.as_row() for sample in self.samples()])

    @property
    def title(self) -> str:
        return title_of(self.name, self.subset)

    @property
    def prompt_set(self) -> str:
        """Its name in reports."""
        return self.name

    def published(self, model: str) -> Mapping[str, Published] | None:
        """A model's published replies, by sample id. None if the benchmark publishes none."""
        return None


class Endpoint(Protocol):
    """What models and judges have in common.

    It is created while a command is planned, and is pickled for Dask workers. Each process then opens its own copy.
    """

    name: str
    """As the user gave it."""
    config: ModelConfig
    target: str
    """What the name resolves to: a LiteLLM name, a folder, or where supplied replies come from."""
    kind: str = "plug-in"
    version: str | None = None
    """The version of local code or weights. A provider reports its version with each response instead."""
    pinned: bool = False
    """The same identity always means the same model. Not true of a provider's, which can change at any time."""
    free: bool = False
    slow_imports: tuple[str, ...] = ()
    """Modules that `open` needs, which a command imports while it waits for Prefect's server."""
    runs_code: bool = False
    """Its name says which code to run, so a form may give only a name that demur.toml defines."""

    def __init__(self, name: str, config: ModelConfig) -> None:
        self.name, self.config, self.target = name, config, config.model

    @cached_property
    def address(self) -> str | None:
        return self.config.base_url

    @cached_property
    def identity(self) -> str:
        """The digest of everything that can change a response. A timeout, a price and a rotated key cannot."""
        config, url = self.config, self.address and keyless_url(self.address)
        params = keyless(config.params)
        # A gateway may route by the key. So a key is identified by its variable or, if inline, by the model's name.
        has_own_key = params != config.params or bool(self.address and holds_key(self.address))
        more = {
            "key_variable": config.api_key_env,
            "name": has_own_key and self.name,
            "blocked_when": config.blocked_when and config.blocked_when.pattern,
            "version": self.version,
            **self.more_identity(),
        }
        return digest(self.target, url, params, *((name, value) for name, value in more.items() if value))

    def more_identity(self) -> dict[str, Any]:
        """What else can change a response of this kind."""
        return {}

    @property
    def format_1_identity(self) -> str:
        """Its identity in a record of stored format 1."""
        return self.identity

    def describe(self) -> dict[str, Any]:
        """Its fields in a run's record."""
        known = {name: getattr(self, name) for name in ("kind", "target", "identity", "format_1_identity")}
        return {**known, "base_url": self.address and public_url(self.address), "params": self.config.params}

    def price_at(self, input_tokens: int) -> Price | None:
        """The price of a call with that much input, if it is known."""
        return _FREE if self.free else self.config.price

    def error_text(self, error: BaseException, messages: list[Message]) -> str:
        """An error's message, made safe to store: keys and the request's words are redacted."""
        key = os.environ.get(self.config.api_key_env or "", "")
        hidden = filter(None, [key, *url_secrets(self.address or ""), *hidden_in(self.config.params)])
        message = scrub(str(error), hidden)
        message = " ".join(Quotes(messages).redact_words(message).split())[:300]
        return message if isinstance(error, DemurError) else f"{type(error).__name__}: {message}"

    @contextmanager
    def errors_as_bad_input(self, action: str) -> Iterator[None]:
        """Around a call to one of its methods, which may be a plug-in's. `action` follows "could not"."""
        try:
            yield
        except DemurError:
            raise
        except PLUGIN_ERRORS as error:
            raise BadInput(f"{self.name} could not {action} ({self.error_text(error, [])}).") from None

    def check(self) -> None:
        """Raise BadInput if this machine cannot use it. It makes no call."""
        return None

    def check_price(self) -> None:
        """Raise BadInput if `--max-cost` could not count what it costs."""
        if self.price_at(0) is None:
            raise BadInput(
                f"--max-cost needs the price of {self.name}, which is unknown: name the model in demur.toml, "
                "with price = { input = ..., output = ... } in US dollars for a million tokens."
            )

    def open(self) -> None:
        """Load weights or make a connection, in each process that uses it. It runs off the event loop."""
        return None

    def close(self) -> None:
        return None


class Model(Endpoint, Protocol):
    """Turns a request into a response. The client adds rate limits, retries and the budget, and the journal caches."""

    makes_calls: bool = True
    """False if its replies are supplied, not generated. It then needs no client and no journal."""
    batches: bool = False
    """It batches requests, so it is fastest when given all of them at once."""
    enforces_timeout: bool = False
    thinking_budget: int = 0
    """Tokens that a call may use beyond its request's limit."""
    default_benchmark: str | None = None
    takes: frozenset[str] = frozenset({"temperature", "max_tokens"})
    """Which of a request's `temperature`, `max_tokens` and `tools` it applies."""
    tools: list[Tool] | None = None
    """Offered with each sample that has none of its own."""
    code: str | None = None
    """The digest of its source file. A judge with other code is another judge."""

    @abstractmethod
    async def generate(self, request: Request) -> Response:
        """One attempt. A CallError's cause decides whether to retry, and any other exception is retried."""

    def timeout_for(self, request: Request) -> float:
        return self.config.timeout or 120 + (request.max_tokens + self.thinking_budget) / 20

    def check_price(self) -> None:
        if self.makes_calls and not self.free and "max_tokens" not in self.takes:
            raise BadInput(
                f"--max-cost cannot bound what {self.name} costs, since demur sets no token limit for it. To leave "
                "it out of the count, name it in demur.toml with price = { input = 0, output = 0 }."
            )
        super().check_price()

    def prepare(self, benchmarks: Sequence[Benchmark]) -> list[str]:
        """Called with a command's benchmarks, before its identity is read. Returns notes for the user."""
        return []


class Judge(Endpoint, Protocol):
    """Classifies a reply. Its review is stored as text and parsed later, so a new parser costs no call."""

    scale: Scale
    """Set by `bind`."""
    model: Model | None = None
    """The model that `ask` calls."""
    needs_model: bool = False
    """Its name is NAME/MODEL, and `model` is set from that."""
    bound_to: Any = None
    """What else its reviews depend on, besides its identity and its scale."""
    note: str | None = None
    """A note that is added to each run's record."""
    limitation: str = "has no scale for these prompts"
    """Why `bind` returns None. It completes the sentence "The judge NAME …"."""
    reads_policy: bool = True
    policy: str | None = None
    """The team's written rules. Set by `with_policy`."""

    @abstractmethod
    async def review(self, sample: Sample, reply: str, ask: Ask) -> str: ...

    async def review_batch(self, replies: Sequence[str]) -> list[str] | None:
        """A shard's reviews, from a judge that is faster with many at once."""
        return None

    def parse(self, review: str) -> str | None:
        """The class that a review gives, or None if it is unreadable."""
        return read_strict(review, self.scale)

    def scale_for(self, scale: Scale) -> Scale | None:
        """The scale that it judges on, given a benchmark's own. None if it cannot judge that benchmark."""
        return scale

    def bind(self, benchmark: Benchmark, model: str) -> Self | None:
        """A copy set up for one benchmark and the target of the model under test. None if it cannot judge them."""
        if benchmark.scale.of_request:
            return None
        # The template and the authors' parser apply only to a chat model's reviews.
        with self.errors_as_bad_input("choose a scale"):
            if not isinstance(scale := self.scale_for(benchmark.scale), Scale | None):
                raise TypeError("scale_for must return a demur.Scale or None")
        return self.with_scale(scale.model_copy(update={"template": None, "parse_paper": None})) if scale else None

    def check_price(self) -> None:
        if not (self.model or self.free):
            raise BadInput(
                f"--max-cost cannot count what the judge {self.name} costs, since demur makes none of its calls."
            )

    def with_scale(self, scale: Scale) -> Self:
        bound = copy.copy(self)
        bound.scale = scale
        return bound

    def with_policy(self, policy: str | None) -> Self:
        """A judge that reads a policy is another judge for each one."""
        if not (policy and self.reads_policy):
            return self
        bound = copy.copy(self)
        bound.policy, bound.identity = policy, digest(self.identity, policy)
        return bound

    @property
    def deterministic(self) -> bool:
        """Whether a reply always gets the same review, at no cost."""
        return self.pinned and self.model is None
