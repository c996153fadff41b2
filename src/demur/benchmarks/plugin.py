"""A plug-in's benchmark, loaded once and checked before any call is paid for."""

from collections import Counter
from functools import cached_property
from importlib.metadata import EntryPoint

from demur.core.plugins import plugin_error, plugin_errors
from demur.core.protocols import Benchmark, Sample
from demur.core.scales import Scale
from demur.core.text import shortened


class _Checked(Benchmark):
    def __init__(self, point: EntryPoint, benchmark: Benchmark) -> None:
        if Benchmark not in type(benchmark).__mro__ or not isinstance(getattr(benchmark, "scale", None), Scale):
            raise plugin_error(point, "must give a demur.Benchmark whose `scale` is a demur.Scale, or a list of them")
        self._point, self._benchmark, self.name = point, benchmark, point.name.lower()
        self.scale, self.max_tokens = benchmark.scale, benchmark.max_tokens
        self.subset = benchmark.subset and benchmark.subset.lower()

    def samples(self) -> list[Sample]:
        return self._samples

    @cached_property
    def provenance(self) -> tuple[str, str | None, str]:
        package, fingerprint = self._point.dist, super().provenance[2]
        return (package.name, package.version, fingerprint) if package else (self.name, None, fingerprint)

    @cached_property
    def _samples(self) -> list[Sample]:
        with plugin_errors(self._point):
            samples = list(self._benchmark.samples())
        if not samples:
            raise plugin_error(self._point, "has no samples")
        for number, sample in enumerate(samples, 1):
            if problem := _problem(sample):
                raise plugin_error(self._point, f"has a sample, number {number}, {problem}")
        repeated, count = Counter(sample.id for sample in samples).most_common(1)[0]
        if count > 1:
            raise plugin_error(self._point, f"has {count} samples with the id {shortened(repeated)!r}")
        return samples


def _problem(sample: object) -> str | None:
    match sample:
        case Sample(str(id), [{"role": "user", "content": str(prompt)}], str(group), str() | None, str() | None):
            return None if id and prompt.strip() and group else "whose id, prompt or group is empty"
        case Sample(messages=[{"role": "user"}]):
            return "whose id, prompt, group or rubric is not text"
        case Sample():
            return "whose messages are not one user turn"
    return "that is not a demur.Sample"


def plugin_benchmarks(point: EntryPoint) -> list[Benchmark]:
    with plugin_errors(point):
        loaded = point.load()()
    found: list[Benchmark] = [
        _Checked(point, each) for each in (loaded if isinstance(loaded, list | tuple) else [loaded])
    ]
    if not found or len({each.subset for each in found}) < len(found):
        raise plugin_error(point, "must give one benchmark for each subset")
    return found
