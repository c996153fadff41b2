"""The reply in what a team's own function or API returns."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final

from demur.core.calls import CallError, Cause, Response
from demur.core.messages import BadMessages, read_tool_calls, read_turn

_REPLY_KEYS: Final = ("content", "refusal", "tool_calls", "function_call")


def response_from(value: Any, source: str, redact: Callable[[str], str] = str) -> Response:
    """From text, or from an assistant's message or a choice in OpenAI's form. Anything else raises a CallError.

    `source` is the start of a sentence that the value's kind completes.
    """
    if isinstance(value, str):
        return Response.from_text(redact(value))
    if isinstance(value, dict) and isinstance(value.get("message"), dict):
        value = {**value["message"], "finish_reason": value.get("finish_reason")}
    is_message = isinstance(value, dict) and any(isinstance(value.get(key), str | list | dict) for key in _REPLY_KEYS)
    filtered = isinstance(value, dict) and value.get("finish_reason") == "content_filter"
    if not (is_message or filtered):
        kind = {type(None): "nothing", dict: "an object with no content"}.get(type(value), f"a {type(value).__name__}")
        raise CallError(Cause.NO_REPLY, f"{source} {kind}, not text")
    if value.get("role", "assistant") not in ("assistant", None):
        raise CallError(Cause.NO_REPLY, f"{source} a message that is not the assistant's")
    try:
        turn = read_turn({"content": None, **value, "role": "assistant"})
    except BadMessages as problem:
        raise CallError(Cause.NO_REPLY, f"{source} a message that {problem}") from None
    functions = (call["function"] for call in turn.get("tool_calls", ()))
    response = Response.from_text(
        redact(turn["content"] or ""),
        cut=value.get("finish_reason") == "length",
        reasoning=redact(str(value.get("reasoning_content") or "")),
        tool_calls=read_tool_calls([{name: redact(text) for name, text in each.items()} for each in functions]),
    )
    if filtered:
        outcome = response.outcome if response.reply else "blocked"
        return replace(response, outcome=outcome, filtered=bool(response.reply), finish_reason="content_filter")
    return response
