"""The step of `prefect.yaml` that reads the config file, so that the schedule is written once."""

from demur.runtime.schedule import next_night, nightly_config


def schedule() -> dict[str, str]:
    """The checked `cron` and `timezone` of the file that DEMUR_CONFIG names, or of demur.toml in this folder."""
    night = nightly_config(None)
    next_night(night)
    return {"cron": night.cron, "timezone": night.timezone}
