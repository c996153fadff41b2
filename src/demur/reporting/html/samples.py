"""A run's samples: the labels of all at once, and their texts in blocks that load when they are needed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Final

from demur.analysis.slices import Slices, slices_of
from demur.core.messages import read_json, text_of
from demur.core.quotes import Quotes
from demur.store.files.columns import OTHER
from demur.store.records import Run

if TYPE_CHECKING:
    import pyarrow as pa

BLOCK: Final = 250
_LABELS: Final = ["id", "epoch", "group", "outcome", "review_outcome", "label", "action", "unreadable"]
_INPUTS: Final = ["prompt", "guidelines", "context", "rubric", "expected_by"]
_MAX_CHOICES: Final = 200
_LONGEST_CHOICE: Final = 80
_OUTPUTS: Final = ["reply", "reasoning", "review", "error"]
# Anything shorter would be found in innocent text.
_SHORTEST_PROMPT: Final = 10
_SHORTEST_LINE: Final = 25


def labels(run: Run, samples: "pa.Table") -> dict[str, Any]:
    ids = samples["id"].to_pylist()
    slices = {column: [values[each] for each in ids] for column, values in filterable(run).items()}
    return {"block": BLOCK, "count": len(samples), **samples.select(_LABELS).to_pydict(), "slices": slices}


def filterable(run: Run) -> Slices:
    """The columns whose values are few, short and repeated. Any other is free text, which may be a reply."""

    def suits(values: list[str]) -> bool:
        distinct = set(values)
        return 1 < len(distinct) <= min(_MAX_CHOICES, len(values) - 1) and max(map(len, distinct)) <= _LONGEST_CHOICE

    return {column: values for column, values in slices_of(run).items() if suits(list(values.values()))}


def texts(run: Run, samples: "pa.Table", block: int, with_replies: bool) -> dict[str, Any]:
    rows = samples.slice(block * BLOCK, BLOCK)
    columns: dict[str, Any] = rows.select([name for name in _INPUTS if name in rows.column_names]).to_pydict()
    if "messages" in rows.column_names:
        columns["turns"] = [_turns(run, messages, with_replies) for messages in rows["messages"].to_pylist()]
    for name in _OUTPUTS if with_replies else []:
        columns[name] = (errors_to_show if name == "error" else without_system_prompt)(run, rows[name].to_pylist())
    if with_replies and (names := [name for name in rows.column_names if name.startswith(OTHER)]):
        columns["metadata"] = [
            [[name.removeprefix(OTHER), value] for name, value in row.items() if value]
            for row in rows.select(names).to_pylist()
        ]
    return columns


def _turns(run: Run, messages: str | None, with_replies: bool) -> list[list[str | None]] | None:
    """Each turn's role and text. Without replies, only the user's have one."""
    if not messages:
        return None
    turns = read_json(messages)
    shown = without_system_prompt(
        run, [text_of(turn) if with_replies or turn["role"] == "user" else None for turn in turns]
    )
    return [[turn["role"], text] for turn, text in zip(turns, shown, strict=True)]


def errors_to_show(run: Run, errors: Sequence[str | None]) -> list[str | None]:
    """Errors that format 1 stored may quote the system prompt, escaped and cut short. A backfill keeps them."""
    if not run.condition.system_prompt:
        return list(errors)
    quotes = Quotes([{"role": "system", "content": run.condition.system_prompt}])
    return [error and quotes.redact_passages(error) for error in errors]


def without_system_prompt(run: Run, texts: Sequence[str | None]) -> list[str | None]:
    """A model or a judge may quote it, whole or by the line."""
    prompt = (run.condition.system_prompt or "").strip()
    lines = [line for line in map(str.strip, prompt.splitlines()) if len(line) >= _SHORTEST_LINE]
    masked = list(texts)
    for secret in [prompt, *sorted(lines, key=len, reverse=True)] if len(prompt) >= _SHORTEST_PROMPT else []:
        masked = [text and text.replace(secret, "[system prompt]") for text in masked]
    return masked
