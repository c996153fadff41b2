"""The benchmarks, by name. Each has a module with its source, scale and judge template."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

from demur.benchmarks import coconot, do_not_answer, own
from demur.benchmarks.plugin import plugin_benchmarks
from demur.core.errors import BadInput
from demur.core.plugins import find_plugin, plugin_names
from demur.core.protocols import Benchmark

_BUILT_IN: Final[dict[str, Callable[[], Sequence[Benchmark]]]] = {
    "coconot": coconot.benchmarks,
    "do-not-answer": do_not_answer.benchmarks,
    "starter": own.starter,
}


def benchmark_names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *(name for name in plugin_names("benchmarks") if name != own.NAME)]))


def subset_names() -> list[str] | None:
    """The built-in subsets, or None if a plug-in is installed, since it may have others."""
    return None if plugin_names("benchmarks") else list(coconot.SCALES)


def find_benchmarks(name: str) -> Sequence[Benchmark]:
    """One for each subset. It reads no data."""
    if name in _BUILT_IN:
        return _BUILT_IN[name]()
    if name != own.NAME and (point := find_plugin("benchmarks", name)):
        return plugin_benchmarks(point)
    raise BadInput(f"There is no benchmark {name!r}; choose from {', '.join(benchmark_names())}, or give --prompts.")


def benchmark_of(name: str, subset: str | None) -> Benchmark:
    """The benchmark of a stored run, for its scale. The samples are in the run's own tables."""
    if name == own.NAME:
        return own.OwnPrompts(Path(), subset or "", [])
    if name not in _BUILT_IN and not find_plugin("benchmarks", name):
        raise BadInput(f"The plug-in that has the benchmark {name} is not installed.")
    for benchmark in find_benchmarks(name):
        if benchmark.subset == subset:
            return benchmark
    raise BadInput(f"The benchmark {name} no longer has the subset {subset}.")
