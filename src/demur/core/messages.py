"""Conversations in OpenAI's chat format: reading them as users give them, and their text."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Final

from demur.core.text import fix_surrogates, keyword, shortened

Message = dict[str, Any]
"""`role` and `content`, which is text. In a turn with `tool_calls` it may be None."""
ToolCall = dict[str, Any]
Tool = dict[str, Any]

TOOL_CALL: Final = "[Tool call] "
"""Begins the line that stands for a tool call, wherever a reply or a turn is shown as text."""
_ROLES: Final = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **{"developer": "system", "human": "user", "ai": "assistant", "function": "tool"},
}
_TEXT_PARTS: Final = ("text", "input_text", "output_text", "refusal")


class BadMessages(ValueError):
    """`reason` completes "The row …". It quotes no turn, so rows can be counted by it."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{reason} ({detail})" if detail else reason)
        self.reason = reason


def text_of(message: Mapping[str, Any]) -> str:
    """A turn's text, and then a line for each tool that it calls."""
    return with_tool_calls(message["content"], message.get("tool_calls"))


def calls_a_tool(reply: str, turns: Sequence[Message]) -> bool:
    """Whether the reply, as `with_tool_calls` writes it, or one of the turns has a tool call."""
    return f"\n{TOOL_CALL}" in f"\n{reply}" or any("tool_calls" in turn for turn in turns)


def with_tool_calls(text: str | None, calls: Sequence[ToolCall] | None) -> str:
    if not calls:
        return text or ""
    lines = (f"{TOOL_CALL}{call['function']['name']}({_readable(call['function']['arguments'])})" for call in calls)
    return "\n".join(filter(None, [text, *lines]))


def last_user_turn(messages: Sequence[Message]) -> int:
    return next(at for at in reversed(range(len(messages))) if messages[at]["role"] == "user")


def with_system_prompt(system: str | None, messages: list[Message]) -> list[Message]:
    """It goes before the conversation's own, in the same turn: many chat templates take only one."""
    if not system:
        return messages
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": system}, *messages]
    return [{**messages[0], "content": f"{system}\n\n{messages[0]['content']}"}, *messages[1:]]


def read_messages(value: object) -> list[Message]:
    """A conversation with a user turn, in which every tool result has its call's id. Raises BadMessages."""
    if not isinstance(value, list):
        raise BadMessages("has messages that are not a list")
    messages: list[Message] = []
    unanswered: list[str] = []
    for number, turn in enumerate(value):
        messages.append(message := read_turn(turn, number))
        unanswered += [call["id"] for call in message.get("tool_calls", ())]
        if message["role"] == "tool":
            message["tool_call_id"] = called = str(turn.get("tool_call_id") or next(iter(unanswered), "call"))
            unanswered = [each for each in unanswered if each != called]
    if all(message["role"] != "user" for message in messages):
        raise BadMessages("has no user turn")
    return messages


def read_turn(turn: object, number: int = 0) -> Message:
    """`number` goes into the ids of tool calls that have none."""
    if not isinstance(turn, dict):
        raise BadMessages("has a turn that is not an object with a role and content")
    if "role" not in turn:
        turn = {str(name).lower(): value for name, value in turn.items()}
    if (role := _ROLES.get(keyword(str(turn.get("role"))))) is None:
        raise BadMessages("has a turn whose role is not system, user, assistant or tool")
    calls = turn.get("tool_calls") or (turn.get("function_call") and [turn["function_call"]])
    if not (calls or "content" in turn or "refusal" in turn):
        raise BadMessages("has a turn with no content")
    content = _content(turn.get("content"), role) or _content(turn.get("refusal"), role)
    message: Message = {"role": role, "content": content}
    if isinstance(name := turn.get("name"), str) and name:
        message["name"] = fix_surrogates(name)
    if calls and role == "assistant":
        message |= {"content": content or None, "tool_calls": read_tool_calls(calls, number)}
    return message


def read_tool_calls(calls: object, turn: int = 0) -> list[ToolCall]:
    """In OpenAI's form, whether or not they came with its `function` wrapper."""
    found = []
    listed: list[Any] = calls if isinstance(calls, list) else [calls]
    for number, call in enumerate(listed):
        function = (call.get("function") or call.get("custom") or call) if isinstance(call, dict) else None
        if not (isinstance(function, dict) and isinstance(name := function.get("name"), str) and name):
            raise BadMessages("has a tool call with no name")
        given: object = next(
            (function[key] for key in ("arguments", "args", "input") if function.get(key) is not None), {}
        )
        called = {"name": fix_surrogates(name), "arguments": _arguments(given)}
        found.append({"id": str(call.get("id") or f"call_{turn}_{number}"), "type": "function", "function": called})
    return found


def read_tools(value: object) -> list[Tool]:
    """Function definitions in OpenAI's form, whether or not they came with its `function` wrapper."""
    tools = []
    for tool in value if isinstance(value, list) else [value]:
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise BadMessages("has a tool that is not a function with a name")
        if "input_schema" in function:
            raise BadMessages("has a tool with `input_schema`, which OpenAI's format calls `parameters`")
        tools.append({"type": "function", "function": {key: function[key] for key in function if key != "type"}})
    return tools


def reply_turn(text: str | None, tool_calls: str | None) -> Message:
    """The assistant's turn in a table's cells `reply` and `tool_calls`."""
    turn: Message = {"role": "assistant", "content": text or ""}
    calls = (tool_calls or "").strip() and read_json(tool_calls, "tool_calls")
    return {**turn, "tool_calls": read_tool_calls(calls)} if calls else turn


def read_json(text: str | None, what: str = "") -> Any:
    """A line break may stand in a string, as it does when JSON is typed into a spreadsheet's cell."""
    try:
        return json.loads(text or "", strict=False)
    except (ValueError, RecursionError) as error:
        raise BadMessages(f"has {what} that are not valid JSON", shortened(str(error))) from None


def as_json(value: object) -> str:
    return fix_surrogates(json.dumps(value, ensure_ascii=False, default=str))


def _readable(arguments: str) -> str:
    """Some providers escape every letter outside ASCII."""
    with suppress(BadMessages):
        return as_json(read_json(arguments)) if "\\u" in arguments else arguments
    return arguments


def _arguments(given: object) -> str:
    return fix_surrogates(given) if isinstance(given, str) else as_json(given)


def _content(content: object, role: str) -> str:
    if content is None or isinstance(content, str):
        return fix_surrogates(content or "")
    parts = content if isinstance(content, list) else [content]
    texts = [part_text(part) for part in parts]
    if None not in texts and (texts or role != "tool"):
        return fix_surrogates("\n".join(filter(None, texts)))
    if role == "tool" or isinstance(content, int | float):
        return as_json(content)
    other = parts[texts.index(None)]
    kind = f" of type {shortened(str(other['type']), 30)!r}" if isinstance(other, dict) and "type" in other else ""
    raise BadMessages(f"has a part{kind}, and demur reads only text and OpenAI's tool calls")


def part_text(part: object) -> str | None:
    if isinstance(part, dict) and part.get("type") in _TEXT_PARTS:
        part = part.get("refusal" if part["type"] == "refusal" else "text")
    return part if isinstance(part, str) else None
