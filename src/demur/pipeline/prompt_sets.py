"""The prompt sets that a command's options name."""

from collections.abc import Sequence

from demur.analysis.slices import MAX_VALUES, check_columns
from demur.benchmarks import declared_benchmarks, find_benchmarks, own
from demur.core.config import Config
from demur.core.errors import BadInput
from demur.core.options import RunOptions
from demur.core.protocols import Benchmark
from demur.store.files.columns import Renames


def named_benchmarks(options: RunOptions, config: Config, policy: str | None, renames: Renames) -> list[Benchmark]:
    found: list[Benchmark] = []
    for name in dict.fromkeys(name.strip().lower() for name in options.benchmarks):
        table = config.benchmarks.get(name)
        found += declared_benchmarks(name, table, policy) if table else find_benchmarks(name, config.benchmarks)
    for name, path in ((own.PROMPTS, options.prompts), (own.LOGS, options.logs)):
        if path:
            found += own.benchmarks(own.OwnFile(path, name, renames, options.expected, policy, own.SCALES[name]))
    if not options.replies:
        renames.check_found()
    return found


def in_subset(benchmarks: Sequence[Benchmark], subset: str | None) -> list[Benchmark]:
    selected = [each for each in benchmarks if subset is None or each.subset in (None, subset)]
    if subset and not any(each.subset for each in selected):
        known = ", ".join(dict.fromkeys(each.subset for each in benchmarks if each.subset))
        raise BadInput(
            f"None of these prompt sets has the subset {subset}" + (f": they have {known}." if known else ".")
        )
    return selected


def check_group_by(benchmarks: Sequence[Benchmark], wanted: Sequence[str]) -> None:
    values: dict[str, set[str]] = {}
    for sample in (sample for each in benchmarks if wanted for sample in each.samples()):
        for name, value in (sample.metadata or {}).items():
            if len(seen := values.setdefault(name, set())) <= MAX_VALUES:
                seen.add(value)
    check_columns(wanted, values, "the prompts have")
