"""A plug-in's benchmark, loaded once and checked before any call is paid for."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from importlib.metadata import EntryPoint

from demur.core.messages import BadMessages, last_user_turn, read_messages
from demur.core.plugins import plugin_error, plugin_errors
from demur.core.protocols import Benchmark
from demur.core.samples import Sample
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
        return [replace(sample, messages=read_messages(sample.messages)) for sample in samples]


def _problem(sample: object) -> str | None:
    if not isinstance(sample, Sample):
        return "that is not a demur.Sample"
    optional = (sample.declining, sample.complying, sample.context, sample.rubric)
    texts = [
        sample.id,
        sample.group,
        *(each for each in optional if each is not None),
        *(sample.metadata or {}).values(),
    ]
    if not all(isinstance(each, str) for each in texts):
        return "whose id, group, context, rubric or metadata is not text"
    try:
        messages = read_messages(sample.messages)
    except BadMessages as problem:
        return f"that {problem}"
    if messages[-1]["role"] not in ("user", "tool"):
        return "whose messages do not end with a user turn"
    is_whole = sample.id and sample.group and messages[last_user_turn(messages)]["content"].strip()
    return None if is_whole else "whose id, prompt or group is empty"


def plugin_benchmarks(point: EntryPoint) -> list[Benchmark]:
    with plugin_errors(point):
        loaded = point.load()()
    found: list[Benchmark] = [
        _Checked(point, each) for each in (loaded if isinstance(loaded, list | tuple) else [loaded])
    ]
    if not found or len({each.subset for each in found}) < len(found):
        raise plugin_error(point, "must give one benchmark for each subset")
    return found
