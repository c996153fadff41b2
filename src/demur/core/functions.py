"""A Python function that is passed where a model's or a judge's name goes."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

PREFIX: Final = "python/"


class FunctionName(str):
    """The name under which it is shown and stored. Prefect gets only this text."""

    function: Callable[..., Any]


def named_functions(values: list[Any]) -> list[Any]:
    """The values, with a FunctionName for each function. Different functions get different names."""
    named: list[Any] = []
    for value in values:
        if callable(value):
            earlier = [each for each in named if isinstance(each, FunctionName)]
            if any(each.function == value for each in earlier):
                continue
            name = _name_of(value)
            taken = sum(each.partition("#")[0] == name for each in earlier)
            function, value = value, FunctionName(f"{name}#{taken + 1}" if taken else name)
            value.function = function
        named.append(value)
    return named


def _name_of(function: Callable[..., Any]) -> str:
    function = getattr(function, "func", function)  # A partial has no name.
    owner = function if hasattr(function, "__qualname__") else type(function)
    module = owner.__module__
    if module == "__main__" and (script := getattr(sys.modules[module], "__file__", None)):
        module = Path(script).name
    return f"{PREFIX}{module}:{owner.__qualname__.rpartition('<locals>.')[2]}"
