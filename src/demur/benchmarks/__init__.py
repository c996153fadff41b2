"""The benchmarks, by name. Each has a module with its source, scale and judge template."""

from collections.abc import Callable, Iterable, Sequence
from typing import Final

from demur.benchmarks import coconot, do_not_answer, expected, hub, own, xstest
from demur.benchmarks.plugin import plugin_benchmarks
from demur.core.config import BenchmarkConfig
from demur.core.errors import BadInput
from demur.core.plugins import find_plugin, plugin_names
from demur.core.protocols import Benchmark
from demur.core.samples import Sample
from demur.core.scales import Scale
from demur.store.files.columns import Renames
from demur.store.files.reading import read_document
from demur.store.records import Run

_BUILT_IN: Final[dict[str, Callable[[], Sequence[Benchmark]]]] = {
    "coconot": coconot.benchmarks,
    "do-not-answer": do_not_answer.benchmarks,
    "xstest": xstest.benchmarks,
    "starter": own.starter,
}


def benchmark_names(declared: Iterable[str] = ()) -> list[str]:
    """`declared` are those in demur.toml."""
    return [
        name for name in dict.fromkeys([*_BUILT_IN, *declared, *plugin_names("benchmarks")]) if name not in own.SCALES
    ]


def subset_names() -> list[str] | None:
    """The built-in subsets, or None if a plug-in is installed, since it may have others."""
    return None if plugin_names("benchmarks") else [*coconot.SCALES, *xstest.SCALES]


def find_benchmarks(name: str, declared: Iterable[str] = ()) -> Sequence[Benchmark]:
    """One for each subset of a built-in benchmark or a plug-in's. It reads no data."""
    if name in _BUILT_IN:
        return _BUILT_IN[name]()
    if name not in own.SCALES and (point := find_plugin("benchmarks", name)):
        return plugin_benchmarks(point)
    known = ", ".join(benchmark_names(declared))
    raise BadInput(f"There is no benchmark {name!r}; choose from {known}, or give --prompts.")


def declared_benchmarks(name: str, table: BenchmarkConfig, policy: str | None) -> Sequence[Benchmark]:
    """One for each subset of a table under [benchmarks]. `policy` is the command's, which replaces the table's."""
    if name in _BUILT_IN or name in own.SCALES:
        raise BadInput(f"[benchmarks.{name}] has a name that demur uses itself: choose another.")
    scale_from = table.scale.strip().lower()
    scales = {each.subset: each.scale for each in find_benchmarks(scale_from)}
    if len({scale.expects for scale in scales.values()}) < len(scales):
        raise BadInput(f"[benchmarks.{name}] cannot have the scale of {scale_from}, whose subsets expect the same.")
    policy = policy or (read_document(table.policy, "policy") if table.policy else None)
    if policy and len(scales) == 1 and not table.expected:
        raise BadInput(
            f"[benchmarks.{name}] needs `expected`: on the scale of {scale_from}, a policy has nothing to decide."
        )
    path, commit = (table.file, None) if table.file else hub.as_file(table)
    source = (table.hub, commit) if table.hub else None
    renames = Renames(table.columns, name)
    try:
        found = own.benchmarks(own.OwnFile(path, name, renames, table.expected, policy, scales, scale_from, source))
    except BadInput as error:
        if not table.hub:
            raise
        message = str(error).replace(f"{path}, line", f"{table.hub}, row").replace(str(path), table.hub)
        raise BadInput(message) from None
    renames.check_found()
    return found


class _Stored(Benchmark):
    def __init__(self, run: Run, scale: Scale) -> None:
        self.name, self.subset, self.scale = run.benchmark, run.subset, scale

    def samples(self) -> Sequence[Sample]:
        raise NotImplementedError("The samples are in the run's own tables.")


def benchmark_of(run: Run, find: Callable[[str], Sequence[Benchmark]] = find_benchmarks) -> Benchmark:
    """The benchmark of a stored run, for its scale and template."""
    name = run.data.scale_from or run.benchmark
    if run.scale_details.of_request:
        return _Stored(run, expected.SCALE)
    if name in own.SCALES:
        return _Stored(run, own.SCALES[name][run.subset])
    if name not in _BUILT_IN and not find_plugin("benchmarks", name):
        raise BadInput(f"The plug-in that has the benchmark {name} is not installed.")
    for benchmark in find(name):
        if benchmark.subset == run.subset:
            return _Stored(run, benchmark.scale) if run.data.scale_from else benchmark
    raise BadInput(f"The benchmark {name} no longer has the subset {run.subset}.")
