"""Finding and reading `demur.toml`."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, Final, TypeVar

from demur.core.config import Config
from demur.core.errors import BadInput
from demur.core.options import Options, checked
from demur.store.files import limits
from demur.store.files.limits import decoded

# tomllib's time and memory grow with the square of a dotted key's parts, so a long one is found before it is parsed.
_LONG_KEY: Final = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{limits.CONFIG_DEPTH}}}"""
)
T = TypeVar("T", bound=Options)


def _read_toml(path: Path) -> dict[str, Any]:
    text = decoded(path, limits.CONFIG_BYTES)
    too_deep = BadInput(f"{path} is nested deeper than the limit of {limits.CONFIG_DEPTH} levels: simplify it.")
    too_large = BadInput(f"{path} has a whole number that does not fit in 64 bits: put it in quotes.")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise too_large from None
    level: list[object] = [table]
    for _ in range(limits.CONFIG_DEPTH + 1):
        if any(isinstance(value, int) and value.bit_length() > 64 for value in level):
            raise too_large
        if not (level := [child for value in level for child in _children(value)]):
            return table
    raise too_deep


def _children(value: object) -> list[object]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []


def config_path(given: Path | None) -> Path | None:
    """The file given, else the one in DEMUR_CONFIG, else `demur.toml` in this folder if there is one."""
    named = given or os.environ.get("DEMUR_CONFIG")
    path = Path(named or "demur.toml").absolute()
    return path if named or path.exists() else None


def load_config(given: Path | None) -> Config:
    """Paths in the file are relative to its folder. Keys are read in any letter case."""
    if (path := config_path(given)) is None:
        return Config()
    try:
        config = checked(Config, _lowercase_keys(_read_toml(path)), str(path))
    except (RecursionError, OverflowError):  # pydantic lets these through from re.compile.
        raise BadInput(f"{path} has a blocked_when that nests too deeply or repeats too often: simplify it.") from None
    named = {
        table: {name: _beside(each, path) for name, each in getattr(config, table).items()}
        for table in ("models", "benchmarks")
    }
    return config.model_copy(update={**named, "nightly": config.nightly and resolve_paths(config.nightly, path)})


def _lowercase_keys(table: dict[str, Any], names: bool = False) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for given, value in table.items():
        key = given if names else given.lower()
        if key in lowered:
            raise BadInput(f"demur.toml has the key {key} twice, in different letter case.")
        nested = isinstance(value, dict) and (names or key not in ("params", "headers", "body"))
        lowered[key] = _lowercase_keys(value, key == "models" and not names) if nested else value
    return lowered


def resolve_paths(options: T, config: Path) -> T:
    """The options with their paths resolved against the config file's folder, not the working folder."""
    return _beside(options, config).model_copy(update={"config": config})


def _beside(options: T, config: Path) -> T:
    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return [resolved(each) for each in value]
        return config.parent / value if isinstance(value, Path) else value

    return options.model_copy(update={name: new for name, value in options if (new := resolved(value)) != value})
