"""The one place for the private parts of Prefect, tested by tests/unit/test_internals_prefect.py.

This module imports Prefect only when asked: that takes seconds, and fixes its settings. `engine` imports it at once.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

from demur.core.process import import_slow


def api_settings() -> Any:
    contexts = import_slow("prefect.context")
    from prefect.settings.models.api import APISettings

    context = contexts.get_settings_context()
    api = context.settings.api
    # Unless the caller has entered settings of its own, these date from Prefect's import.
    if context is contexts.GLOBAL_SETTINGS_CONTEXT or not api.url:
        api = APISettings()
    return api


def flush_events(timeout: float) -> bool:
    """Have Prefect's background threads send their events and logs, and stop. Returns whether they did in time."""
    if "prefect.flow_engine" not in sys.modules:
        return True
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    def flush(worker: Any) -> bool:
        return not worker.drain_all(timeout=timeout).not_done

    # In a thread with an event loop, such as a notebook's, `drain_all` would only return a coroutine.
    pool = ThreadPoolExecutor()
    try:
        return all(list(pool.map(flush, (EventsWorker, APILogWorker))))
    finally:
        pool.shutdown(wait=False)


def server_app(ephemeral: bool = False) -> Any:
    from prefect.server.api.server import create_app

    return create_app(ephemeral=ephemeral)


async def create_tables() -> None:
    """The server's tables and their unique indexes, in an empty database."""
    from prefect.server.database import provide_database_interface
    from sqlalchemy.schema import CreateIndex, CreateTable

    database = provide_database_interface()
    async with (await database.engine()).begin() as connection:
        for table in database.Base.metadata.tables.values():
            await connection.execute(CreateTable(table))
            for index in (index for index in table.indexes if index.unique):
                await connection.execute(CreateIndex(index, if_not_exists=True))


def next_dates(cron: str, timezone: str) -> list[datetime]:
    """When the server's scheduler would next fire: one date, or none for a line that is wrong or never fires."""
    from prefect.server.schemas.schedules import CronSchedule
    from prefect.utilities.asyncutils import run_coro_as_sync

    try:
        schedule = CronSchedule(cron=cron, timezone=timezone)
        return run_coro_as_sync(schedule.get_dates(n=1, start=datetime.now(UTC))) or []
    except ValueError:
        return []
