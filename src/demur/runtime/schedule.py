"""The nightly schedule: its config, when it fires next, and the lock that runs nights one at a time."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from demur.core.config import Nightly
from demur.core.errors import BadInput, DemurError
from demur.core.text import digest
from demur.runtime.internals import next_dates
from demur.store.config import config_path, load_config
from demur.store.home import Home
from demur.store.locks import lock

_log = logging.getLogger("demur")


def nightly_config(file: Path | None) -> Nightly:
    path, night = config_path(file), load_config(file).nightly
    if night is None:
        lacking = f"{path} has no [nightly] table" if path else "No settings file is named (DEMUR_CONFIG names one)"
        raise BadInput(f"{lacking}, so a night has nothing to run.")
    for name in ("snapshot", "resume"):
        if name in night.model_fields_set:
            raise BadInput(f"{path}: nightly.{name}: a night's snapshot is always its scheduled time; remove this key.")
    if night.models and not night.judges:
        raise BadInput(f'{path}: nightly.judges: name a judge, as in judges = ["openai/gpt-4o"].')
    if night.notify and not all(night.notify.partition("/")):
        raise BadInput(f"{path}: nightly.notify: name a Prefect block as type/name, such as slack-webhook/evals.")
    return night


def next_night(night: Nightly) -> datetime:
    """When the schedule fires next, as Prefect's scheduler reads it. Raises BadInput for one that never does."""
    if night.timezone not in available_timezones():
        raise BadInput(
            f"{night.config}: nightly.timezone: {night.timezone!r} is no time zone; use a name like Europe/Berlin."
        )
    dates = next_dates(night.cron, night.timezone)
    if not dates:
        raise BadInput(
            f"{night.config}: nightly.cron: {night.cron!r} is no cron line that ever fires; "
            'it takes minute, hour, day, month and weekday, as in "0 2 * * *".'
        )
    return dates[0].astimezone(ZoneInfo(night.timezone))


class Superseded(DemurError):
    """A scheduled night is skipped, since another has started after it was due."""


@contextmanager
def night_lock(home: Home, config: Path | None, due: datetime | None, retry: bool) -> Iterator[None]:
    """Hold the night lock, waiting for it if need be. `due` is None for a night that a person started.

    Such a night is never skipped. Nor is a retry, and it makes no other night skip, since its replies may be old.
    """
    latest = f"schedules/{digest(str(config))}.json"

    def check() -> None:
        if due and not retry and due.timestamp() < (home.read_json(latest) or 0) <= time.time():
            raise Superseded("Another night has begun since this one was due, and stands for it.")

    check()
    with lock(home, "night", lambda: _log.info("An earlier night is still running: waiting for it.")):
        check()
        if not retry:
            home.write_json(latest, time.time())
        yield
