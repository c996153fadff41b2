"""Which credentials an endpoint gets."""

import os
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from openai import Omit

from demur.core.errors import BadInput
from demur.core.protocols import Model
from demur.core.secrets import scrub
from demur.models.api.internals import get_azure_ad_token_provider, litellm
from demur.models.variables import look_up

# Given no key at all, LiteLLM would send the provider's usual one to whatever the base URL names.
_NO_KEY = "none"


def _api_key(model: Model) -> str | None:
    """The key to pass, or None where LiteLLM finds the provider's usual credentials by itself."""
    if model.config.api_key_env:
        if key := look_up(model.config.api_key_env):
            return key
        raise BadInput(f"The key for {model.name} is missing: set {model.config.api_key_env}.")
    if model.config.base_url:
        # With an empty key, LiteLLM does not send AWS_BEARER_TOKEN_BEDROCK. It signs the call, which leaks no secret.
        return "" if model.target.startswith("bedrock/") else None if _uses_entra(model) else _NO_KEY
    # The other things that it lists, such as a region or Ollama's address, have defaults or other sources.
    missing = litellm.validate_environment(model.target)["missing_keys"]
    if not (names := [name for name in missing if name.endswith("_API_KEY")]) or _uses_entra(model):
        return None
    if key := next(filter(None, map(look_up, names)), None):
        return key
    raise BadInput(f"The key for {model.name} is missing: set {' or '.join(names)}.")


def credentials_for(model: Model, provider: str) -> dict[str, Any]:
    """LiteLLM's authentication settings. Raises BadInput if a key or a package that they need is missing."""
    key = _api_key(model)
    if provider.startswith("vertex_ai"):
        _require("google.auth", "vertex", model)
    if key or not _uses_entra(model) or "azure_ad_token" in model.config.params:
        return {"api_key": key}
    if not model.config.base_url and any(map(os.environ.get, ("AZURE_API_KEY", "AZURE_OPENAI_API_KEY"))):
        return {"api_key": None}
    if "client_secret" in model.config.params:
        _require("azure.identity", "azure", model)
        return {"api_key": None}
    if token := os.environ.get("AZURE_AD_TOKEN"):
        return {"api_key": None, "azure_ad_token": token}
    _require("azure.identity", "azure", model)
    try:
        return {"api_key": None, "azure_ad_token_provider": get_azure_ad_token_provider()}
    except (KeyError, ValueError) as error:
        raise BadInput(f"Azure's credentials for {model.name} are incomplete: {scrub(str(error))}") from None


def sdk_headers(model: Model, provider: str, key: str | None) -> dict[str, Any]:
    """OpenAI's SDK adds headers from the environment. These keep them from any server but OpenAI's own."""
    if provider == "openai" and not model.config.base_url:
        return {}
    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    names = ["OpenAI-Project", *filter(None, custom)]
    if "organization" not in model.config.params:
        names.append("OpenAI-Organization")
    extra: Any = model.config.params.get("extra_headers", ())
    given = {name.lower() for name in extra}
    headers: dict[str, Any] = {name: Omit() for name in names if name.lower() not in given}
    return headers | {name: f"Bearer {key}" for name in headers if key and name.lower() == "authorization"}


def _uses_entra(model: Model) -> bool:
    """Whether Microsoft Entra ID (Azure AD) credentials are set, and meant for this endpoint."""
    if not model.target.startswith("azure/"):
        return False
    if model.config.params.keys() & {"azure_ad_token", "client_secret"}:
        return True
    host, usual = (urlsplit(url or "").netloc for url in (model.config.base_url, os.environ.get("AZURE_API_BASE")))
    meant_for_another = host and usual and host != usual and not host.endswith(".azure.com")
    return not meant_for_another and any(map(os.environ.get, ("AZURE_AD_TOKEN", "AZURE_CLIENT_ID", "AZURE_CREDENTIAL")))


def _require(module: str, extra: str, model: Model) -> None:
    try:
        import_module(module)
    except ImportError:
        raise BadInput(
            f"{model.name} needs the `{extra}` extra: run `pip install '.[{extra}]'` in demur's checkout."
        ) from None
