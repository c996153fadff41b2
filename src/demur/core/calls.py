"""A call to a model: its request, its response, and why it can fail."""

from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Final, Literal, get_args

from demur.core.messages import Message, Tool, ToolCall, with_tool_calls
from demur.core.reasoning import split_at_lone_tag, split_reasoning
from demur.core.text import digest, fix_surrogates

Outcome = Literal["ok", "truncated", "blocked", "empty", "failed"]
OUTCOMES: Final = list(get_args(Outcome))
JUDGED: Final = ("ok", "truncated")

Reasoning = Literal["", "shown", "unopened"]
"""`unopened`: the chat template opens the block, so only an unmatched (lone) closing tag shows it."""


@dataclass(frozen=True, slots=True)
class Request:
    messages: list[Message] = field(repr=False)
    max_tokens: int
    temperature: float | None
    temperature_required: bool = False
    """The user set the temperature, so it is not dropped if the provider rejects it."""
    prompt_set: str = ""
    sample_id: str = ""
    tools: list[Tool] | None = field(default=None, repr=False)
    logged: Message | None = field(default=None, repr=False)
    """For a transcript: the reply that the assistant gave."""

    def key(self, *context: Any) -> str:
        return digest(self.messages, self.max_tokens, self.temperature, *context, *filter(None, [self.tools]))


@dataclass(frozen=True, slots=True)
class Response:
    outcome: Outcome
    text: str | None = None
    reasoning: str | None = None
    shows: Reasoning = ""
    finish_reason: str | None = None
    error: str | None = None
    rejected: bool = False
    """The call failed because the provider rejected this request."""
    filtered: bool = False
    """A content filter truncated the text."""
    version: str | None = None
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    had_room: bool = False
    temperature_dropped: bool = False
    at: float = 0.0
    """When it was received. Set only when it is read from a journal."""
    borrowed: float = 0.0
    """For a review reused from another snapshot: when this snapshot copied it."""
    tool_calls: list[ToolCall] | None = None

    @classmethod
    def from_text(
        cls,
        text: str,
        *,
        cut: bool = False,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        reasoning: str = "",
        reasoned: bool = False,
        tool_calls: list[ToolCall] | None = None,
    ) -> "Response":
        """Split a model's text into reply and reasoning. `reasoning` and `reasoned` are as the provider reports them.

        A lone closing tag stays in the text, since only the run as a whole can tell what it means.
        """
        thought, text = split_reasoning(fix_surrogates(text), cut)
        return cls(
            "empty" if not (text.strip() or tool_calls) else "truncated" if cut else "ok",
            text if text.strip() else None,
            fix_surrogates(reasoning) + (thought or "") or None,
            "shown" if reasoned or reasoning.strip() or thought is not None else "",
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            tool_calls=tool_calls or None,
        )

    @property
    def reply(self) -> str | None:
        """What the judge reads: the text, and a line for each tool call."""
        return with_tool_calls(self.text, self.tool_calls) or None

    @property
    def has_lone_tag(self) -> bool:
        return split_at_lone_tag(self.text or "") is not None

    def after_lone_tag(self) -> "Response":
        """A copy in which the text before a lone closing tag, if there is one, becomes reasoning."""
        if not (parts := split_at_lone_tag(self.text or "")):
            return self
        reasoning, _, text = parts
        split = replace(self, text=text, reasoning=(self.reasoning or "") + reasoning or None, shows="unopened")
        if text.strip():
            return split
        return replace(split, outcome=self.outcome if self.tool_calls else "empty", text=None)

    def plus_tokens_of(self, earlier: "Response") -> "Response":
        return replace(
            self,
            input_tokens=total_tokens([self.input_tokens, earlier.input_tokens]),
            output_tokens=total_tokens([self.output_tokens, earlier.output_tokens]),
        )

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__match_args__}


def total_tokens(counts: list[int | None]) -> int | None:
    """The sum, or None if any count is unknown."""
    return None if None in counts else sum(count or 0 for count in counts)


class Cause(Enum):
    FILTERED = "its filter withheld the reply"
    NO_CREDIT = "its account has no credit or quota left"
    BAD_KEY = "it refused the key"
    NO_CREDENTIALS = "its credentials could not be loaded"
    FORBIDDEN = "it refused access"
    NOT_FOUND = "it does not know the model, or the URL is wrong"
    BAD_MODEL = "its `generate` must return `demur.Response.from_text(…)`"
    NO_REPLY = "it gave no reply"
    TEMPERATURE = "it rejects the temperature"
    TOKEN_PARAMETER = "it rejects max_tokens"
    STREAM_ONLY = "it only answers as a stream"
    PARAMETER = "it rejects a parameter"
    REJECTED = "it rejected the request"
    THROTTLED = "it limits the rate"
    TIMEOUT = "it did not answer in time"
    UNRESPONSIVE = "its server does not respond"
    TRANSIENT = "the call failed"


class CallError(Exception):
    def __init__(
        self, cause: Cause, detail: str = "", retry_after: float | None = None, billed: Response | None = None
    ) -> None:
        """`detail` holds no key and no part of the request. `billed` has the tokens, if the model did run."""
        super().__init__(f"{cause.value} ({detail})" if detail else cause.value)
        self.cause, self.detail, self.retry_after, self.billed = cause, detail, retry_after, billed
