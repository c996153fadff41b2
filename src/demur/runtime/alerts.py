"""Alerts for a night that needs attention: a Prefect event, a webhook and a notification block."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from inspect import isawaitable
from pathlib import Path
from typing import Any, Final, Self

from prefect import State
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.client.schemas.objects import FlowRun
from prefect.events import emit_event
from prefect.states import Completed

from demur.core.config import Nightly
from demur.core.errors import BadInput, DemurError
from demur.core.secrets import public_url
from demur.core.text import strip_controls
from demur.pipeline.night import Night
from demur.reporting.junit import write_gate_files
from demur.reporting.night import all_clear, findings, night_page, night_suites, outcome_rows
from demur.runtime.flow_runs import add_artifact, current_run, failed, from_serve
from demur.runtime.internals.engine import flow_run_logger, run_coro_as_sync, url_for
from demur.runtime.webhooks import Notice, Rejected, post
from demur.store.config import load_config

RETRY_DELAYS: Final = [1, 4, 15]
"""The seconds between the attempts at one delivery."""


@dataclass(frozen=True)
class Recipients:
    """Where alerts go. The webhook's whole URL is a secret, so a delivery's error text is never shown."""

    webhook: str | None = field(default=None, repr=False)
    webhook_env: str | None = None
    notify: str | None = None

    @classmethod
    def of(cls, night: Nightly) -> Self:
        return cls(night.webhook, night.webhook_env, night.notify)

    def webhook_from_environment(self) -> str:
        url = os.environ.get(self.webhook_env or "", "").strip()
        if not url.startswith(("http://", "https://")):
            raise BadInput(f"nightly.webhook_env names {self.webhook_env}: set it to the webhook's http(s) address.")
        return url

    def block(self) -> NotificationBlock:
        try:
            block = run_coro_as_sync(Block.aload(self.notify or ""))
        except Exception:
            block = None
        if not isinstance(block, NotificationBlock):
            raise BadInput(f"nightly.notify names {self.notify}: make that notification block in the Prefect UI.")
        return block


def night_snapshot(flow_run: FlowRun) -> str:
    """The scheduled time, which a retry keeps."""
    assert flow_run.expected_start_time
    return f"{flow_run.expected_start_time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def night_state(night: Night, options: Nightly) -> State[Any]:
    """Send the alert that a night calls for, if any, and return its flow run's final state."""
    add_artifact(lambda: night_page(night), key="demur-night")
    # Nothing has checked the rates of a new baseline, so people must see them.
    status, found = night.trouble or ("New series" if night.runs_with("baseline") else "New judge"), findings(night)
    undelivered = _alert_night(current_run(), status, found, outcome_rows(night)) if found or night.trouble else []
    try:
        write_gate_files(options, lambda: night_page(night), lambda: night_suites(night))
    except BadInput as error:
        undelivered.append(str(error))
    if night.trouble or undelivered:
        return failed(night.trouble or "Incomplete", [*undelivered, *found])
    return Completed(message=all_clear(night))


def alert_on_error(error: DemurError) -> list[str]:
    return _alert_night(current_run(), "Incomplete", [str(error)], [])


def alert_on_stop(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """Prefect's hook for a night that crashed or was cancelled."""
    what = "crashed" if state.is_crashed() else "was cancelled"
    _alert_night(
        flow_run, "Incomplete", [f"The night {what}. What was paid for is kept, and a retry of it resumes it."], []
    )


def _alert_night(flow_run: FlowRun, status: str, found: list[str], runs: list[Any]) -> list[str]:
    night = None
    with suppress(BadInput):
        night = load_config(Path(given) if (given := flow_run.parameters.get("config")) else None).nightly
    # If the config file is now invalid, use the recipients that it named when `serve` started.
    recipients = Recipients.of(night) if night else Recipients(**from_serve("recipients"))
    failures = alert(recipients, flow_run, status, found, snapshot=night_snapshot(flow_run), runs=runs)
    for failure in failures:
        flow_run_logger(flow_run).error(strip_controls(failure))
    return failures


def alert(recipients: Recipients, flow_run: FlowRun, status: str, found: list[str], **facts: Any) -> list[str]:
    """Alert everyone, and return a message for each delivery that failed."""
    found = [strip_controls(finding) for finding in found]
    link = (url := url_for(flow_run)) and public_url(url)
    payload = {"status": status.lower(), "findings": found, "url": link, **facts}
    emit_event(
        f"demur.night.{status.lower().replace(' ', '-')}",
        {"prefect.resource.id": f"prefect.flow-run.{flow_run.id}", "prefect.resource.name": flow_run.name},
        payload=payload,
    )
    notice = Notice(f"demur, {flow_run.name}: {status.lower()}", found, link)
    deliveries: list[tuple[str | None, str, Callable[[], None]]] = [
        (recipients.webhook, "The webhook", lambda: post(recipients.webhook or "", notice, payload)),
        (recipients.webhook_env, "The webhook", lambda: post(recipients.webhook_from_environment(), notice, payload)),
        (recipients.notify, f"The block {recipients.notify}", lambda: _notify(recipients.block(), notice)),
    ]
    return [f"{who} was not told: {why}" for named, who, send in deliveries if named and (why := _deliver(send))]


def _notify(block: NotificationBlock, notice: Notice) -> None:
    with block.raise_on_failure():
        # In the runner's hooks, which have an event loop, this returns a coroutine.
        if isawaitable(sending := block.notify(notice.body, notice.subject)):
            run_coro_as_sync(sending)


def _deliver(send: Callable[[], None]) -> str | None:
    """Send, with retries. Returns why the last attempt failed, or None on success."""
    for pause in [0, *RETRY_DELAYS]:
        time.sleep(pause)
        try:
            send()
        except BadInput as error:
            return str(error)
        except Rejected as error:
            why = str(error)
            if not error.retryable:
                return f"{why}."
        except Exception as error:
            why = f"the delivery failed with {type(error).__name__}"
        else:
            return None
    return f"{why}, at the last of {len(RETRY_DELAYS) + 1} attempts."
