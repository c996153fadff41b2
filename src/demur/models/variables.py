"""Keys and other values that come from the environment."""

import os
from contextlib import suppress
from typing import Any


def look_up(variable: str) -> str | None:
    """The environment variable, else the Prefect secret of that name: MY_KEY is `my-key`."""
    if key := os.environ.get(variable, "").strip():
        return key
    from prefect.blocks.system import Secret
    from prefect.settings import get_current_settings

    # With no server named, Prefect would start an empty one to look in.
    with suppress(ValueError):
        if get_current_settings().api.url:
            secret: Any = Secret.load(variable.lower().replace("_", "-"))
            return str(secret.get())
    return None
