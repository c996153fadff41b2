"""Each kind of model, and the client that calls one within its rate limit and the budget."""

from pathlib import Path

from demur.core.config import ModelConfig
from demur.core.errors import BadInput
from demur.core.messages import BadMessages, Tool, read_json, read_tools
from demur.core.plugins import plugin_endpoint
from demur.core.protocols import Model
from demur.models.api.model import ApiModel
from demur.models.http.model import HttpModel
from demur.models.local.model import LocalModel
from demur.models.python.model import PythonModel
from demur.models.supplied import PublishedReplies
from demur.store.files.reading import read_text


def find_model(name: str, config: ModelConfig, folder: Path | None = None) -> Model:
    """The model that `config` describes. `folder` holds demur.toml."""
    model = _of_kind(name, config, folder)
    if config.tools:
        if "tools" not in model.takes:
            raise BadInput(
                f"demur cannot offer tools to {name}: "
                "use a LiteLLM model (for Ollama, ollama_chat/…), or a body with {tools}."
            )
        if "tools" in config.params:
            raise BadInput(f"{name} has tools twice: remove those in its params.")
        model.tools = _tools_in(config.tools)
    return model


def _of_kind(name: str, config: ModelConfig, folder: Path | None) -> Model:
    if config.url:
        return HttpModel(name, config)
    if not config.model.strip():
        raise BadInput("A model or a judge has an empty name.")
    match config.model.partition("/")[0]:
        case "local":
            return LocalModel(name, config, folder)
        case "published":
            return PublishedReplies(name, config)
        case "python":
            return PythonModel(name, config, folder)
    return plugin_endpoint("models", Model, name, config) or ApiModel(name, config)  # type: ignore[type-abstract]


def _tools_in(path: Path) -> list[Tool]:
    try:
        given = read_json(read_text(path), "tools")
        tools = read_tools(given.get("tools", given) if isinstance(given, dict) else given)
    except BadMessages as problem:
        raise BadInput(f"{path} {problem}.") from None
    if not tools:
        raise BadInput(f"{path} holds no tool: add at least one.")
    return tools
