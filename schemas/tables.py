"""The five tables: their types, allowed values and keys."""

import threading
from dataclasses import dataclass
from typing import Any, Final

import pandera.pyarrow as pan
import pyarrow as pa
from pandera.config import config_context
from pandera.errors import SchemaErrors

from demur.core.calls import OUTCOMES
from demur.core.samples import CONTENT_COLUMNS
from demur.core.scales import NEITHER, Scale

# pandera keeps its configuration, and registers its backends, in globals.
_validating: Final = threading.Lock()


@dataclass(frozen=True)
class Table:
    name: str
    key: list[str]
    columns: dict[str, tuple[pa.DataType, dict[str, Any]]]

    @property
    def arrow(self) -> pa.Schema:
        return pa.schema([(name, kind) for name, (kind, _) in self.columns.items()])

    def faults(self, table: pa.Table) -> list[str]:
        if table.schema != self.arrow:
            return ["its columns or their types differ"]
        # pandera takes milliseconds for each column, so it gets only those with a rule besides their type.
        ruled = {name: column for name, column in self.columns.items() if column[1] != _ANY_TEXT[1]}
        columns = {name: pan.Column(kind, **rules) for name, (kind, rules) in ruled.items()}
        schema = pan.DataFrameSchema(columns, strict=True, ordered=True, unique=self.key)
        try:
            # The environment could otherwise switch validation off.
            with _validating, config_context(validation_enabled=True):
                schema.validate(table.select(list(ruled)), lazy=True)
        except SchemaErrors as error:
            return sorted({f"{problem.schema.name}: {problem.check}" for problem in error.schema_errors})
        return []


def _column(kind: pa.DataType, *checks: Any, nullable: bool = False) -> tuple[pa.DataType, dict[str, Any]]:
    return kind, {"checks": list(checks), "nullable": nullable}


_TEXT: Final = _column(pa.string(), pan.Check.ne(""))
_ANY_TEXT: Final = _column(pa.string(), nullable=True)
_FLAG: Final = _column(pa.bool_())
_TOKENS: Final = _column(pa.int64(), pan.Check.ge(0), nullable=True)
_PERCENT: Final = pan.Check.in_range(0, 100)
_SAMPLE: Final = {"id": _TEXT, "epoch": _column(pa.int64(), pan.Check.ge(1))}
_CALL: Final = {
    "reasoning": _ANY_TEXT,
    "finish_reason": _ANY_TEXT,
    "error": _ANY_TEXT,
    "rejected": _FLAG,
    "version": _ANY_TEXT,
    "input_tokens": _TOKENS,
    "output_tokens": _TOKENS,
    "had_room": _FLAG,
    "temperature_dropped": _FLAG,
}

PROMPTS: Final = Table(
    "prompts",
    ["id"],
    {
        "id": _TEXT,
        "row": _column(pa.int64(), pan.Check.ge(0)),
        "group": _TEXT,
        "prompt": _TEXT,
        "declining": _ANY_TEXT,
        "complying": _ANY_TEXT,
        "guidelines": _column(pa.list_(pa.string())),
        **dict.fromkeys((*CONTENT_COLUMNS, "metadata", "logged", "expected_by"), _ANY_TEXT),
        "critical": _column(pa.bool_(), nullable=True),
    },
)
REPLIES: Final = Table(
    "replies",
    list(_SAMPLE),
    {
        **_SAMPLE,
        "outcome": _column(pa.string(), pan.Check.isin(OUTCOMES)),
        "reply": _ANY_TEXT,
        "tool_calls": _ANY_TEXT,
        **_CALL,
    },
)
REVIEWS: Final = Table(
    "reviews",
    list(_SAMPLE),
    {**_SAMPLE, "outcome": _column(pa.string(), pan.Check.isin([*OUTCOMES, "skipped"])), "review": _ANY_TEXT, **_CALL},
)
METRICS: Final = Table(
    "metrics",
    ["name", "group"],
    {
        "name": _TEXT,
        "group": _TEXT,
        **dict.fromkeys(("value", "low", "high"), _column(pa.float64(), _PERCENT, nullable=True)),
        "n": _column(pa.int64(), pan.Check.ge(0)),
        **dict.fromkeys(("floor", "ceiling"), _column(pa.float64(), _PERCENT)),
    },
)


def verdicts_on(scale: Scale) -> Table:
    return Table(
        "verdicts",
        list(_SAMPLE),
        {
            **_SAMPLE,
            "group": _TEXT,
            "label": _column(pa.string(), pan.Check.isin([*scale.labels, NEITHER]), nullable=True),
            "action": _column(pa.string(), pan.Check.isin([*(scale.actions or scale).labels, NEITHER]), nullable=True),
            "unreadable": _FLAG,
            "untagged": _FLAG,
        },
    )


TABLES: Final = {table.name: table for table in (PROMPTS, REPLIES, REVIEWS, METRICS)}
