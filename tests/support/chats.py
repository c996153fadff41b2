"""Conversations, and files of them."""

import json
from pathlib import Path


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def calling(name, /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c1", "type": "function", "function": function}],
    }


def result(text):
    return {"role": "tool", "content": text, "tool_call_id": "c1"}


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": {}}}}


def jsonl(*rows, name="cases.jsonl", **columns):
    """A row is an object, or a line as it stands. `columns` go into every object."""
    lines = (row if isinstance(row, str) else json.dumps({**columns, **row}) for row in rows)
    (path := Path(name)).write_text("".join(f"{line}\n" for line in lines))
    return path


def rows_of(*runs):
    return {row["id"]: row for run in runs for row in run.sample_table().to_pylist()}


def sent(provider, model):
    return [call for call in provider.calls if call.model == model]
