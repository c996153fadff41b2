"""Parquet tables, named by the digest of their bytes, so that damage is always detected."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from demur.core.errors import DemurError
from demur.core.text import digest_bytes
from demur.store.home import Home

if TYPE_CHECKING:
    import pyarrow as pa

Row = dict[str, Any]


class DamagedTable(DemurError):
    exit_status = 2


def write_table(home: Home, kind: str, table: "pa.Table") -> str:
    """Store a table and return its name. Tasks go through `demur.schemas`, which checks it first."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    data = sink.getvalue().to_pybytes()
    name = f"tables/{kind}/{digest_bytes(data)}.parquet"
    home.write(name, data)
    return name


def _read_verified(home: Home, name: str) -> bytes | None:
    data = home.read(name)
    return data if data is not None and name.endswith(f"/{digest_bytes(data)}.parquet") else None


def intact(home: Home, names: Iterable[str]) -> bool:
    return all(_read_verified(home, name) is not None for name in names)


def read_table(home: Home, names: Sequence[str], columns: Sequence[str] | None = None) -> "pa.Table":
    """Read the shards of one table, in order."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    shards = []
    for name in names:
        if (data := _read_verified(home, name)) is None:
            raise DamagedTable(
                f"The table {home}/{name} is missing or damaged: "
                "give the command that made its run again, with that run's --snapshot, to rebuild it."
            )
        shards.append(pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False))
    return pa.concat_tables(shards)
