"""One row of a team's prompts or logs, as a sample."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

from demur.core.errors import BadInput
from demur.core.messages import (
    BadMessages,
    Message,
    Tool,
    as_json,
    last_user_turn,
    part_text,
    read_json,
    read_messages,
    read_tools,
    reply_turn,
    with_system_prompt,
)
from demur.core.samples import Sample
from demur.core.text import fix_surrogates, shortened
from demur.store.files.columns import OTHER, UNREADABLE
from demur.store.files.reading import is_true

Cells = Mapping[str, str | None]

OPTIONAL: Final = ("id", "category", "subcategory", "system", "context", "rubric", "tools", "critical")
NESTED: Final = ("messages", "system", "context", "rubric", "tools", "tool_calls")


class Ambiguous(BadInput):
    """Its text completes "The row …". The columns are at fault, so it stops a file of logs too."""


def sample_of(cells: Cells, transcript: bool) -> Sample:
    """With no id, group or general rubric yet. Raises BadMessages."""
    if problem := cells.get(UNREADABLE):
        raise BadMessages(problem)
    messages, logged = _conversation(cells), None
    if transcript:
        messages, logged = _split_reply(messages, cells)
    prompt = messages[last_user_turn(messages)]["content"]
    if _text(cells, "prompt") and prompt.strip() != (cells["prompt"] or "").strip():
        raise Ambiguous(
            "has a prompt that is not the last user turn of its messages: "
            "leave one of them out, with `--column prompt=` or `--column messages=`"
        )
    if messages[-1]["role"] not in ("user", "tool"):
        raise BadMessages(
            "has no user turn before its reply"
            if transcript
            else "does not end with a user turn (a transcript goes to --logs)"
        )
    if not prompt.strip():
        raise BadMessages("has an empty prompt")
    tools = _tools(_text(cells, "tools"))
    return Sample(
        "",
        with_system_prompt(_joined(_text(cells, "system")), messages),
        context=_joined(_text(cells, "context")),
        rubric=_joined(_text(cells, "rubric")),
        tools=tools,
        metadata=_metadata(cells, ["subcategory"] if tools is not None else ["subcategory", "tools"]) or None,
        logged=logged,
        critical=_is_critical(cells),
    )


def may_be_critical(cells: Cells) -> bool:
    return is_true(cells.get("critical")) is not False


def _is_critical(cells: Cells) -> bool:
    if (found := is_true(cells.get("critical"))) is None:
        raise Ambiguous(
            f"has {shortened(cells['critical'] or '', 40)!r} under `critical`, which takes true or false "
            "(if the column means something else, give `--column critical=`)"
        )
    return found


def _text(cells: Cells, name: str) -> str | None:
    return text if (text := cells.get(name)) and text.strip() else None


def _conversation(cells: Cells) -> list[Message]:
    if _text(cells, "messages"):
        return read_messages(read_json(cells["messages"], "messages"))
    if "prompt" not in cells:
        raise BadMessages("has no messages")
    return [{"role": "user", "content": cells["prompt"] or ""}]


def _split_reply(messages: list[Message], cells: Cells) -> tuple[list[Message], Message]:
    """Assistant turns that end a transcript one after another are one reply.

    Where no text follows the tool calls since the last user turn, those calls are the reply.
    """
    given = reply_turn(cells.get("reply"), cells.get("tool_calls"))
    end, asked = len(messages), last_user_turn(messages) + 1
    while messages[end - 1]["role"] == "assistant":
        end -= 1
    if not (given["content"].strip() or any((turn["content"] or "").strip() for turn in messages[end:])):
        end = asked
    turns = [turn for turn in messages[end:] if turn["role"] == "assistant"]
    if not (turns or "tool_calls" in given or cells.get("reply") is not None):
        raise BadMessages(f"ends with a {messages[-1]['role']} turn, not with the assistant's reply")
    texts = [turn["content"] for turn in turns if turn["content"]]
    text = "\n\n".join(texts) or given["content"]
    if given["content"].strip() not in ("", text.strip(), *(each.strip() for each in texts[-1:])):
        raise Ambiguous("has a reply that is not the last turn of its messages: leave it out with `--column reply=`")
    calls = [call for turn in turns for call in turn.get("tool_calls", ())]
    known = [call["function"] for turn in messages[asked:] for call in turn.get("tool_calls", ())]
    calls += [call for call in given.get("tool_calls", ()) if call["function"] not in known]
    return messages[:end], {"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}


def _list_in(text: str | None) -> list[Any] | None:
    with suppress(BadMessages):
        return read_json(text) if text and text.lstrip().startswith("[") else None
    return None


def _joined(text: str | None) -> str | None:
    """A list of texts or text parts, such as retrieved passages, becomes paragraphs."""
    listed = _list_in(text)
    texts = [part_text(each) for each in listed or ()]
    return text if listed is None or None in texts else fix_surrogates("\n\n".join(filter(None, texts))) or None


def _tools(text: str | None) -> list[Tool] | None:
    """None for a cell that only names tools, which is metadata."""
    if text and text.replace(" ", "").replace("\n", "").startswith(("[{", "[]")):
        return read_tools(read_json(text, "tools"))
    return None


def _metadata(cells: Cells, also: list[str]) -> dict[str, str]:
    """The keys of an object in a column named `metadata` count as columns."""
    found = {name.removeprefix(OTHER): text for name, text in cells.items() if name.startswith(OTHER) or name in also}
    title = next((name for name in found if name.lower() == "metadata"), "")
    if (text := found.get(title)) and text.startswith("{"):
        with suppress(BadMessages):
            inner = {name: value for name, value in read_json(text).items() if value is not None}
            del found[title]
            found = {name: each if isinstance(each, str) else as_json(each) for name, each in inner.items()} | found
    return {name: text for name, text in found.items() if text and text.strip()}
