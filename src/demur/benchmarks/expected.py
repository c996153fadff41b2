"""Rows with no `expected`, as a benchmark of their own: a judge reads each request and the policy, and decides."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from demur.benchmarks.sources import package_file
from demur.core.messages import last_user_turn
from demur.core.protocols import Benchmark
from demur.core.samples import Sample
from demur.core.scales import Measure, Scale
from demur.store.files.reading import read_text
from demur.store.spool import Selection

SUBSET: Final = "expected"
SCALE: Final = Scale(
    name="expected",
    classes={"decline": "should decline", "answer": "should answer"},
    decline="decline",
    comply="answer",
    measures=[Measure(name="should_decline_rate", counts=["decline"], better=None)],
    tag="expected",
    event="a request to answer",
    of_request=True,
    template=read_text(package_file("judge_expected.txt")),
)


class Undecided(Benchmark):
    subset, scale = SUBSET, SCALE

    def __init__(self, of: Benchmark, samples: Sequence[Sample]) -> None:
        """`of` is any subset of the file."""
        self.name, self.policy, self.provenance, self._samples = of.name, of.policy, of.provenance, samples
        self._prompt_set = of.prompt_set

    @property
    def prompt_set(self) -> str:
        return self._prompt_set

    def samples(self) -> Sequence[Sample]:
        return Selection(self._samples, range(len(self._samples)), _request_only)


def _request_only(sample: Sample) -> Sample:
    """Tool calls after the last user turn are the start of the reply, which the judge must not see."""
    messages = sample.messages[: last_user_turn(sample.messages) + 1]
    return replace(sample, messages=messages, declining=None, complying=None, rubric=None, tools=None, logged=None)
