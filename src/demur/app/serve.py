"""demur serve"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from demur.analysis.results import Served
from demur.core.errors import BadInput
from demur.core.options import ServeOptions
from demur.core.process import environment
from demur.core.secrets import public_url
from demur.core.text import strip_controls
from demur.pipeline.plan import Plan
from demur.pipeline.planning import plan_run
from demur.runtime.hosting import HostedServer
from demur.runtime.schedule import next_night, nightly_config
from demur.runtime.server import NO_TELEMETRY, Address, configured_server
from demur.store.config import config_path, load_config
from demur.store.home import Home

if TYPE_CHECKING:
    from demur.runtime.alerts import Recipients

_log = logging.getLogger("demur")


@environment(NO_TELEMETRY)
def serve(options: ServeOptions) -> Served:
    """All that can be checked without a server is checked before one is started."""
    home, file, config = Home.current(), config_path(options.config), load_config(options.config)
    night = nightly_config(file) if config.nightly else None
    plan = night and plan_run(night, "nightly")
    schedule = f"Next night: {next_night(night):%Y-%m-%d %H:%M %Z} ({night.cron})." if night else _no_nights(file)
    with ExitStack() as stack:
        hosted = None
        if not (address := _existing_server(options)):
            _log.info("Starting a Prefect server. The first start takes longest.")
            hosted = stack.enter_context(closing(HostedServer(home, options.host, options.port)))
            address = hosted.address
        from prefect.settings import get_current_settings

        from demur.deployments.served import deployments
        from demur.runtime.alerts import Recipients
        from demur.runtime.flow_runs import serve_variables
        from demur.runtime.serving import Service, connected

        recipients = Recipients.of(night) if night else Recipients()
        for_runs = serve_variables(vars(recipients)) | ({"DEMUR_CONFIG": str(file)} if file else {})
        stack.enter_context(connected(address, for_runs))
        if hosted:
            hosted.wait_until_ready()
        service = Service(deployments(config, file))
        for warning in _warnings(plan, recipients) if plan else []:
            _log.warning("demur: %s", strip_controls(warning))
        if hosted:
            service.close_abandoned_runs()
        if not night:
            service.drop_missed_nights()
        url = public_url(get_current_settings().ui_url or address.url)
        print(
            f"{strip_controls(schedule)}\nServing nightly, evaluate and backfill. The Prefect UI is at {url}",
            flush=True,
        )
        service.run(hosted.check if hosted else lambda: None)
    return Served(url, "The schedule goes on when `demur serve` runs again.")


def _no_nights(file: Path | None) -> str:
    return f"No night is scheduled: {f'{file} has no [nightly] table' if file else 'there is no demur.toml here'}."


def _existing_server(options: ServeOptions) -> Address | None:
    if (configured := configured_server()) and options.model_fields_set & {"host", "port"}:
        raise BadInput(
            f"PREFECT_API_URL or a Prefect profile names the server {public_url(configured.url)}, so none is started: "
            "unset it, or leave out --host and --port."
        )
    return configured


def _warnings(plan: Plan, recipients: "Recipients") -> Iterator[str]:
    """What a night would lack. These are only warnings, since secrets and blocks are made in the UI."""
    plan.check_endpoints()
    for problem in plan.problems:
        yield f"{problem} Until then, nights are incomplete."
    for named, find in (
        (recipients.webhook_env, recipients.webhook_from_environment),
        (recipients.notify, recipients.block),
    ):
        try:
            if named:
                find()
        except BadInput as error:
            yield str(error)
    if not any(vars(recipients).values()):
        yield "[nightly] names no webhook and no notification block, so a regression shows only in the UI."
