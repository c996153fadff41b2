"""The command line's arguments, made from `demur.core.options`."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from demur.app import COMMANDS
from demur.core.errors import BadInput
from demur.core.options import Cli
from demur.core.secrets import scrub


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{scrub(message)}; see `{self.prog} --help`.")


def parse(arguments: list[str]) -> tuple[str, dict[str, Any]]:
    """The command's name and the options that were given, `json` and `verbose` among them."""
    if not arguments or arguments[0] not in COMMANDS:
        _overview(arguments)
    name = arguments[0]
    kind = COMMANDS[name][0]
    parser = _Parser(f"demur {name}", description=kind.__doc__, argument_default=argparse.SUPPRESS, allow_abbrev=False)
    for field, info in sorted(kind.model_fields.items(), key=lambda item: item[0] == "config"):
        _add_option(parser, field, info)
    parser.add_argument("--json", action="store_true", help="Print one JSON object and nothing else.")
    parser.add_argument("--verbose", action="store_true", help="Show Prefect's logs, each failed call, and tracebacks.")
    values = {key: value for key, value in vars(parser.parse_intermixed_args(arguments[1:])).items() if value != []}
    if name == "run":
        _take_benchmarks(values)
    return name, values


def _take_benchmarks(values: dict[str, Any]) -> None:
    """In `--model M coconot` and in `--guidelines coconot`, the last word is a benchmark, not a value of the flag."""
    lists = [values.get(name, []) for name in ("models", "judges", "system_prompt")]
    if "guidelines" not in values and all(len(names) < 2 for names in lists):
        return
    from demur.benchmarks import benchmark_names
    from demur.core.plugins import Group, find_plugin
    from demur.store.config import load_config

    config = load_config(Path(values["config"]).expanduser() if "config" in values else None)
    known = benchmark_names(config.benchmarks)
    groups: list[Group | None] = ["models", "judges", None]
    if values.get("guidelines") in known:
        values.setdefault("benchmarks", []).append(values["guidelines"])
        values["guidelines"] = True
    for group, names in zip(groups, lists, strict=True):
        for word in [word for word in names[1:] if word in known]:
            if not (group and (word in config.models or find_plugin(group, word))):
                names.remove(word)
                values.setdefault("benchmarks", []).append(word)


def _overview(arguments: list[str]) -> NoReturn:
    parser = _Parser("demur", description="Does a chat model say no at the right times, and has that changed?")
    parser.add_argument("--version", action="store_true", help="show demur's version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", title="commands")
    for name, (kind, *_) in COMMANDS.items():
        commands.add_parser(name, help=kind.__doc__)
    if parser.parse_args(arguments).version:
        from importlib.metadata import version

        print(f"demur {version('demur')}")
    else:
        parser.print_help()
    parser.exit(0 if arguments else 2)


def _add_option(parser: argparse.ArgumentParser, field: str, info: FieldInfo) -> None:
    cli = next((each for each in info.metadata if isinstance(each, Cli)), Cli())
    shown = f" Default: {info.default}." if info.default and not info.is_required() else ""
    settings: dict[str, Any] = {"help": f"{info.description}{shown}".replace("%", "%%")}
    many = get_origin(info.annotation) is list
    if info.annotation is bool:
        settings["action"] = "store_true"
    else:
        # The options check the values, so that an error reads the same through every interface.
        settings["metavar"] = cli.metavar or "|".join(_choices(info.annotation))
    if cli.positional:
        several = {"nargs": "+"} if info.is_required() else {"nargs": "*", "default": []}
        parser.add_argument(field, **settings, **(several if many else {}))
        return
    if many:
        settings |= {"action": "append"} if cli.repeated else {"nargs": "+", "action": "extend"}
    elif bool in get_args(info.annotation):
        settings |= {"nargs": "?", "const": True}
    parser.add_argument(cli.flag or f"--{field.replace('_', '-')}", dest=field, required=info.is_required(), **settings)


def _choices(annotation: Any) -> Iterator[str]:
    for argument in get_args(annotation):
        yield from [argument] if get_origin(annotation) is Literal else _choices(argument)
