"""A run's samples: the labels of all at once, and their texts in blocks that load when they are needed."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Final

from demur.analysis.slices import Slices, slices_of
from demur.core.messages import Message, read_json, text_of
from demur.core.quotes import Quotes
from demur.core.text import digest
from demur.store.files.columns import OTHER
from demur.store.records import Run
from demur.store.tables import Row

if TYPE_CHECKING:
    import pyarrow as pa

BLOCK: Final = 250
_LABELS: Final = ["id", "epoch", "group", "outcome", "review_outcome", "label", "action", "unreadable"]
_MARKS: Final = ["judge_label", "corrected", "critical"]
_INPUTS: Final = ["prompt", "guidelines", "context", "rubric", "expected_by"]
_MAX_CHOICES: Final = 200
_LONGEST_CHOICE: Final = 80
_OUTPUTS: Final = ["reply", "reasoning", "review"]
# Anything shorter would be found in innocent text.
_SHORTEST_PROMPT: Final = 10
_SHORTEST_LINE: Final = 25


def labels(run: Run, samples: "pa.Table", with_replies: bool) -> dict[str, Any]:
    ids = samples["id"].to_pylist()
    slices = {column: [values[each] for each in ids] for column, values in filterable(run, with_replies).items()}
    columns = samples.select([name for name in (*_LABELS, *_MARKS) if name in samples.column_names]).to_pydict()
    return {"block": BLOCK, "count": len(samples), **columns, "slices": slices}


def filterable(run: Run, with_replies: bool) -> Slices:
    """The columns whose values are few, short and repeated. Without replies there are none: any could hold one."""

    def suits(values: list[str]) -> bool:
        distinct = set(values)
        return 1 < len(distinct) <= min(_MAX_CHOICES, len(values) - 1) and max(map(len, distinct)) <= _LONGEST_CHOICE

    return {
        column: values
        for column, values in slices_of(run, None if with_replies else []).items()
        if suits(list(values.values()))
    }


def texts(run: Run, samples: "pa.Table", block: int, with_replies: bool) -> dict[str, Any]:
    rows = [_texts_of(run, row, with_replies) for row in samples.slice(block * BLOCK, BLOCK).to_pylist()]
    columns = {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}
    return columns | ({"error": errors_to_show(run, columns["error"])} if "error" in columns else {})


def _texts_of(run: Run, row: Row, with_replies: bool) -> dict[str, Any]:
    turns = read_json(row["messages"]) if row.get("messages") else []
    masked = partial(mask_system_prompt, run, own=[turn["content"] for turn in turns if turn["role"] == "system"])

    def shown(turn: Message) -> str | None:
        if turn["role"] == "system":
            return f"[system prompt #{digest(turn['content'])[:4]}]"
        return masked(text_of(turn)) if with_replies or turn["role"] == "user" else None

    found = {name: row[name] for name in _INPUTS if name in row}
    if "messages" in row:
        found["turns"] = [[turn["role"], shown(turn)] for turn in turns] or None
    if with_replies:
        found |= {name: masked(row[name]) for name in _OUTPUTS} | {"error": row["error"]}
        others = ((name, value) for name, value in row.items() if name.startswith(OTHER) and value)
        found["metadata"] = [[name.removeprefix(OTHER), masked(value)] for name, value in others]
    return found


def mask_system_prompt(run: Run, text: str | None, own: Sequence[str] = ()) -> str | None:
    """`own` are the sample's system turns."""
    for secret in _secrets_in((run.condition.system_prompt, *own)):
        text = text and text.replace(secret, "[system prompt]")
    return text


def errors_to_show(run: Run, errors: Sequence[str | None]) -> list[str | None]:
    """Errors that format 1 stored may quote the system prompt, escaped and cut short. A backfill keeps them."""
    if not run.condition.system_prompt:
        return list(errors)
    quotes = Quotes([{"role": "system", "content": run.condition.system_prompt}])
    return [error and quotes.redact_passages(error) for error in errors]


@lru_cache(16)
def _secrets_in(system_prompts: tuple[str | None, ...]) -> list[str]:
    """A model or a judge may quote one, whole or by the line. The longest come first."""
    prompts = [prompt for prompt in map(str.strip, filter(None, system_prompts)) if len(prompt) >= _SHORTEST_PROMPT]
    lines = [line for prompt in prompts for line in map(str.strip, prompt.splitlines()) if len(line) >= _SHORTEST_LINE]
    return sorted([*prompts, *lines], key=len, reverse=True)
