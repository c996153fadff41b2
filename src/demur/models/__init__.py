"""Each kind of model, and the client that calls one within its rate limit and the budget."""

from pathlib import Path

from demur.core.config import ModelConfig
from demur.core.errors import BadInput
from demur.core.plugins import plugin_endpoint
from demur.core.protocols import Model
from demur.models.api.model import ApiModel
from demur.models.local.model import LocalModel
from demur.models.supplied import PublishedReplies


def find_model(name: str, config: ModelConfig, folder: Path | None = None) -> Model:
    """The model that `config.model` names. `folder` holds demur.toml."""
    if not config.model.strip():
        raise BadInput("A model or a judge has an empty name.")
    match config.model.partition("/")[0]:
        case "local":
            return LocalModel(name, config, folder)
        case "published":
            return PublishedReplies(name, config)
    return plugin_endpoint("models", Model, name, config) or ApiModel(name, config)  # type: ignore[type-abstract]
