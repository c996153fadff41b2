"""Each kind of judge."""

from collections.abc import Callable
from pathlib import Path

from demur.core.config import ModelConfig
from demur.core.errors import BadInput
from demur.core.plugins import find_plugin, plugin_endpoint
from demur.core.protocols import Judge, Model
from demur.core.text import digest
from demur.judges.chat import ChatJudge
from demur.judges.classifier.judge import ClassifierJudge
from demur.judges.human import HumanJudge
from demur.judges.phrases import PhrasesJudge
from demur.models import find_model


def find_judge(name: str, config: ModelConfig, folder: Path | None = None, template: str | None = None) -> Judge:
    """The judge that `config.model` names. `folder` holds demur.toml, and `template` is for a chat model."""
    if judge := _built_in(config.model):
        return judge(name, config, folder)
    if (plugin := plugin_endpoint("judges", Judge, name, config)) is None:  # type: ignore[type-abstract]
        return ChatJudge(_model(name, config, folder), template)
    if plugin.needs_model:
        if not (target := config.model.partition("/")[2]):
            raise BadInput(f"The judge {name} needs a model: name it as in {config.model}/openai/gpt-4o.")
        plugin.model = _model(name, config.model_copy(update={"model": target}), folder)
        plugin.identity, plugin.slow_imports = digest(plugin.identity, plugin.model.identity), plugin.model.slow_imports
        plugin.pinned = plugin.pinned and plugin.model.pinned
    return plugin


def is_judge_only(target: str) -> bool:
    """Whether a name that was given for a model belongs to a judge."""
    first = target.partition("/")[0]
    return bool(_built_in(target) or (find_plugin("judges", first) and not find_plugin("models", first)))


def _built_in(target: str) -> Callable[[str, ModelConfig, Path | None], Judge] | None:
    if target == "longformer" or target.partition("/")[0] == "classifier":
        return ClassifierJudge
    return {"phrases": PhrasesJudge, "human": HumanJudge}.get(target)


def _model(name: str, config: ModelConfig, folder: Path | None) -> Model:
    if not (model := find_model(name, config, folder)).makes_calls:
        raise BadInput(f"{name} is a set of replies, and cannot judge.")
    return model
