"""nightly, evaluate and backfill, as `demur serve` offers them."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from demur.core.config import Config
from demur.core.options import BackfillOptions, JudgeOptions, RunOptions
from demur.flows.backfill import backfill
from demur.flows.evaluate import evaluate
from demur.flows.nightly import nightly
from demur.runtime.forms import form


def deployments(config: Config, file: Path | None) -> list[RunnerDeployment]:
    """Of the config, Prefect gets only the file's path, the schedule and the names of models and benchmarks."""
    night = config.nightly

    def deployment(flow: Flow[..., Any], schedules: list[Any]) -> RunnerDeployment:
        return RunnerDeployment.from_flow(
            flow,
            name=flow.name,
            description=(flow.description or "").partition("\n")[0],
            schedules=schedules,
            parameters={"config": str(file)} if file else {},
            version=version("demur"),
            # Otherwise Prefect records the git remote of whatever folder this is.
            version_type="prefect:simple",  # type: ignore[arg-type]
            entrypoint_type=EntrypointType.MODULE_PATH,
        )

    def with_names(flow: Flow[..., Any], options: type[JudgeOptions]) -> Flow[..., Any]:
        (named := flow.with_options()).__signature__ = form(options, config)  # type: ignore[attr-defined]
        return named

    return [
        deployment(nightly, [Cron(night.cron, timezone=night.timezone)] if night else []),
        deployment(with_names(evaluate, RunOptions), []),
        deployment(with_names(backfill, BackfillOptions), []),
    ]
