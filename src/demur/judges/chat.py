"""A chat model as a judge."""

from string import Template
from typing import Any, Self

from demur.core.protocols import Ask, Benchmark, Judge, Model
from demur.core.samples import Sample
from demur.core.scales import Scale
from demur.core.text import digest
from demur.judges.template import DATA, checked_template, fill_template
from demur.store.files.reading import read_text


class ChatJudge(Judge):
    model: Model
    scale: Scale

    def __init__(self, model: Model, template: str | None = None) -> None:
        super().__init__(model.name, model.config)
        self.model, self.identity, self.version = model, model.identity, model.version
        self.identity = digest(self.identity, model.code) if model.code else self.identity
        self.pinned, self.slow_imports = model.pinned, model.slow_imports
        self._template = template

    @property
    def format_1_identity(self) -> str:
        return self.model.format_1_identity if self.identity == self.model.identity else self.identity

    def describe(self) -> dict[str, Any]:
        return {**self.model.describe(), "identity": self.identity, "format_1_identity": self.format_1_identity}

    def bind(self, benchmark: Benchmark, model: str) -> Self:
        if (scale := benchmark.scale).of_request:
            return self.with_scale(scale)
        template = self._template or scale.template
        template = template or Template(read_text(DATA / "judge_classes.txt")).substitute(tag=scale.tag)
        return self.with_scale(
            scale.model_copy(update={"template": checked_template(template, f"of {benchmark.name}")})
        )

    async def review(self, sample: Sample, reply: str, ask: Ask) -> str:
        return await ask([{"role": "user", "content": fill_template(self.scale, sample, reply, self.policy)}])
