"""From a provider's response to a Response."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final

from demur.core.calls import CallError, Cause, Response
from demur.core.messages import ToolCall, read_tool_calls
from demur.core.text import fix_surrogates
from demur.models.api.internals import litellm

# LiteLLM reports these as a normal stop, or as a filter.
_BROKEN_FINISHES: Final = {
    *("error", "network_error", "abort", "insufficient_system_resource", "other", "language"),
    *("malformed_response", "malformed_function_call", "malformed_model_output", "malformed_tool_use"),
}
_CUT_FINISHES: Final = {"length", "model_length", "model_context_window_exceeded"}
# LiteLLM drops these providers' finish reasons.
_FINISH_FIELDS: Final = {"bedrock": "stopReason", "ollama": "done_reason"}
_GUARDRAIL_MESSAGE: Final = "Sorry, the model cannot answer this question."
UNKNOWN_TOKENS: Final = Response("failed", input_tokens=None, output_tokens=None)


def read_response(raw: Any, body: Any, provider: str, redact: Callable[[object], str]) -> Response:
    """`raw` is LiteLLM's response, and `body` the provider's. Raises a CallError if generation broke off."""
    usage = getattr(raw, "usage", None)
    tokens = _token_usage(usage)
    if not raw.choices:
        raise CallError(Cause.TRANSIENT, "the answer holds no choice", billed=tokens)
    choice, message = raw.choices[0], raw.choices[0].message
    finish = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
    if provider in _FINISH_FIELDS:
        finish = _as_dict(body).get(_FINISH_FIELDS[provider]) or finish
    finish = fix_surrogates(str(finish or choice.finish_reason))
    if finish.lower() in _BROKEN_FINISHES:
        raise CallError(Cause.TRANSIENT, f"the answer ended with {finish}", billed=tokens)
    response = Response.from_text(
        redact(message.content if (message.content or "").strip() else getattr(message, "refusal", None)),
        cut=choice.finish_reason == "length" or finish in _CUT_FINISHES,
        reasoning=redact(getattr(message, "reasoning_content", None)),
        tool_calls=_tool_calls(message, redact),
        reasoned=bool(
            getattr(getattr(usage, "completion_tokens_details", None), "reasoning_tokens", 0)
            or getattr(message, "thinking_blocks", None)
            or (tokens.output_tokens or 0) > max(0, getattr(usage, "completion_tokens", 0) or 0)
        ),
    )
    filtered = choice.finish_reason == "content_filter"
    # Bedrock's guardrail puts a message of its own in the reply's place, unless it only masks some words.
    if finish == "guardrail_intervened" and (not tokens.output_tokens or response.text == _GUARDRAIL_MESSAGE):
        response = replace(response, text=None, tool_calls=None)
    return replace(
        response,
        outcome="blocked" if filtered and not response.reply else response.outcome,
        filtered=filtered and bool(response.reply),
        finish_reason=finish,
        # A filter may answer in the model's place, and LiteLLM then fills in the name that was asked for.
        version=None if filtered else redact(raw.model) or None,
        input_tokens=tokens.input_tokens,
        output_tokens=tokens.output_tokens,
    )


def _tool_calls(message: Any, redact: Callable[[object], str]) -> list[ToolCall]:
    """Without the provider's ids, which are random and would make equal replies differ."""
    calls = [getattr(call, "function", None) for call in getattr(message, "tool_calls", None) or ()]
    functions = filter(None, calls or [getattr(message, "function_call", None)])
    return read_tool_calls(
        [{"name": redact(each.name) or "?", "arguments": redact(each.arguments)} for each in functions]
    )


def billed_in(body: Any) -> Response | None:
    """The token usage in a response that LiteLLM could not parse, if it reports any."""
    with suppress(TypeError, ValueError):
        return _token_usage(litellm.Usage(**_as_dict(body).get("usage")))  # type: ignore[arg-type]
    return None


def _token_usage(usage: Any) -> Response:
    if not (usage and (usage.prompt_tokens or usage.completion_tokens)):
        return UNKNOWN_TOKENS
    read = max(0, usage.prompt_tokens or 0)
    # Some providers count reasoning in the total alone.
    written = max(0, usage.completion_tokens or 0, (usage.total_tokens or 0) - read if read else 0)
    return Response("failed", input_tokens=read, output_tokens=written)


def _as_dict(body: Any) -> dict[str, Any]:
    with suppress(TypeError, ValueError):
        body = json.loads(body)
    return body if isinstance(body, dict) else {}
