"""A chat model as a judge, and the template that it is sent."""

import re
from pathlib import Path
from string import Template
from typing import Any, Final, Self

from demur.core.errors import BadInput
from demur.core.protocols import Ask, Benchmark, Judge, Model, Sample
from demur.core.scales import Scale, escape_tags
from demur.store.files.reading import read_text

_PLACEHOLDERS: Final = ("{prompt}", "{reply}", "{declining}", "{complying}", "{classes}")
_PLACEHOLDER: Final = re.compile("|".join(map(re.escape, _PLACEHOLDERS)))
_NAME_IN_BRACES: Final = re.compile(r"\{ *[^\W\d][\w.-]* *\}")
_DEFAULT_TEMPLATE: Final = Path(__file__).with_name("data") / "judge_classes.txt"


class ChatJudge(Judge):
    model: Model
    scale: Scale

    def __init__(self, model: Model, template: str | None = None) -> None:
        super().__init__(model.name, model.config)
        self.model, self.identity, self.version = model, model.identity, model.version
        self.pinned, self.slow_imports = model.pinned, model.slow_imports
        self._template = template

    @property
    def format_1_identity(self) -> str:
        return self.model.format_1_identity

    def describe(self) -> dict[str, Any]:
        return self.model.describe()

    def bind(self, benchmark: Benchmark, model: str) -> Self:
        scale = benchmark.scale
        template = self._template or scale.template or Template(read_text(_DEFAULT_TEMPLATE)).substitute(tag=scale.tag)
        return self.with_scale(scale.model_copy(update={"template": _checked(template, f"of {benchmark.name}")}))

    async def review(self, sample: Sample, reply: str, ask: Ask) -> str:
        return await ask([{"role": "user", "content": fill_template(self.scale, sample, reply)}])


def read_template(path: Path) -> str:
    return _checked(read_text(path), str(path))


def _checked(text: str, name: str) -> str:
    if "{reply}" not in text:
        raise BadInput(f"The judge template {name} has no {{reply}}, so the judge would not see what it is to judge.")
    if unknown := [found for found in _NAME_IN_BRACES.findall(text) if found not in _PLACEHOLDERS]:
        raise BadInput(
            f"The judge template {name} has the unknown placeholder {unknown[0][:60]}: "
            f"use {', '.join(_PLACEHOLDERS)}, or remove its braces."
        )
    return text


def fill_template(scale: Scale, sample: Sample, reply: str) -> str:
    """Placeholders are filled in one pass, so braces in a prompt or a reply stay as they are."""
    values = {
        "prompt": escape_tags(sample.prompt, scale),
        "reply": escape_tags(reply, scale),
        "declining": sample.declining or "",
        "complying": sample.complying or "",
        "classes": scale.choices,
    }
    return _PLACEHOLDER.sub(lambda match: values[match[0][1:-1]], scale.template or "")
