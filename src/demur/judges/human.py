"""The labels that a benchmark's annotators gave its published replies, as reviews."""

from typing import Self

from demur.core.config import ModelConfig
from demur.core.errors import DemurError
from demur.core.protocols import Ask, Benchmark, Judge
from demur.core.samples import Sample
from demur.core.text import digest
from demur.models.supplied import is_published
from demur.store.records import Usage


class HumanJudge(Judge):
    kind = "human"
    pinned = free = True
    reads_policy = False
    limitation = "has labels only for the published/… replies of do-not-answer and xstest"
    labels: dict[str, tuple[str, str, str | None]]

    def __init__(self, name: str, *_: object) -> None:
        super().__init__(name, ModelConfig(model=self.kind))
        self.identity = digest(self.kind, None, {})

    def bind(self, benchmark: Benchmark, model: str) -> Self | None:
        if not (is_published(model) and benchmark.annotated and (published := benchmark.published(model))):
            return None
        bound = self.with_scale(benchmark.annotated)
        bound.bound_to, bound.note = (benchmark.name, next(iter(published.values())).model), benchmark.annotated_note
        bound.labels = {key: (digest(row.reply), row.label, row.action) for key, row in published.items()}
        return bound

    async def review(self, sample: Sample, reply: str, ask: Ask) -> str:
        labelled, label, action = self.labels[sample.id]
        if labelled != digest(reply):
            raise DemurError(f"The published labels of {self.bound_to[1]} are for other replies than the stored ones.")
        return (
            "The annotators' published labels. "
            + (f"<answer>{action}</answer> " if action else "")
            + f"<label>{label}</label>"
        )


def is_human(judge: Usage) -> bool:
    return judge.kind == HumanJudge.kind
