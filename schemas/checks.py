"""The one way in which a table gets stored: checked against its schema and against the stage before it."""

import time
from collections.abc import Mapping, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import pyarrow as pa

from demur.core.errors import DemurError
from demur.core.process import import_slow
from demur.core.scales import Scale
from demur.store.home import Home
from demur.store.tables import write_table


@cache
def _tables() -> ModuleType:
    return import_slow("demur.schemas.tables")


def preload_schemas(delay: float) -> None:
    """Import pandera, which is slow, while a flow's first calls are in flight. They get `delay` seconds to be sent."""
    if not _tables.cache_info().currsize:
        time.sleep(delay)
        _tables()


def keys_of(table: pa.Table) -> list[tuple[Any, ...]]:
    return list(zip(table["id"].to_pylist(), table["epoch"].to_pylist(), strict=True))


def store_checked(
    home: Home, kind: str | Scale, rows: Sequence[Mapping[str, Any]], keys: Sequence[tuple[Any, ...]] | None = None
) -> str:
    """Store rows and return the table's name. `kind` is a stage's table or, for verdicts, their scale.

    With `keys`, the rows must have exactly those, in that order.
    """
    schema = _tables().TABLES[kind] if isinstance(kind, str) else _tables().verdicts_on(kind)
    table = pa.Table.from_pylist(rows, schema.arrow)
    if faults := schema.faults(table):
        raise DemurError(f"The {schema.name} table breaks its schema ({'; '.join(faults)}).")
    if keys is not None and keys_of(table) != list(keys):
        raise DemurError(f"The {schema.name} table has lost, gained or reordered rows.")
    return write_table(home, schema.name, table)
