"""LiteLLM, set up to reach no host but the provider and to print nothing. It takes seconds to import.

The one place for the private parts of LiteLLM and of OpenAI's SDK, tested by tests/unit/test_internals_litellm.py.
"""

import os
import uuid
import warnings
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from demur.core.process import environment
from demur.models.api.isolation import isolate, silence

# These stay set, since LiteLLM reads them whenever it could fetch something.
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_OFFLINE_MODE="true")

with environment({"LITELLM_MODE": "PRODUCTION"}):  # Or its import would load a `.env` file.
    import litellm
    import openai
    from litellm.litellm_core_utils.litellm_logging import Logging
    from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler
    from litellm.secret_managers.get_azure_ad_token_provider import get_azure_ad_token_provider

__all__ = ["get_azure_ad_token_provider", "litellm"]

# LiteLLM's globals that change the request, its destination, or who else sees it. Those for TLS are left alone.
isolate(
    litellm,
    {
        **dict.fromkeys(name for name in vars(litellm) if name.endswith("_key") and not name.startswith("overwrite")),
        **dict.fromkeys(("cache", "api_base", "api_version", "headers", "organization", "project", "proxy_auth")),
        **dict.fromkeys(("model_fallbacks", "num_retries", "num_retries_per_request", "max_budget")),
        **dict.fromkeys(("vertex_project", "vertex_location", "vertex_ai_safety_settings", "aclient_session")),
        **dict.fromkeys(("drop_params", "modify_params", "use_litellm_proxy", "network_mock", "set_verbose"), False),
        **dict.fromkeys(("route_all_chat_openai_to_responses", "enable_gemini_default_thinking_level_low"), False),
        **dict.fromkeys(("enable_anthropic_prompt_caching", "enable_json_schema_validation"), False),
        **{name: [] for name in ("callbacks", "input_callback", "pre_call_rules", "post_call_rules")},
        **{f"{kind}{end}_callback": [] for kind in ("", "_async_") for end in ("success", "failure")},
        **{name: {} for name in ("model_alias_map", "custom_prompt_dict")},
        "suppress_debug_info": True,
    },
)
isolate(openai, {"organization": None})  # LiteLLM sets it on every call.
silence("LiteLLM", "openai._base_client")  # Both log whole requests.
# Pydantic would print a reply that comes as a list of parts.
warnings.filterwarnings("ignore", r"(?s)Pydantic serializer warnings.*field_name='content'")


def _ignore(*_: Any, **__: Any) -> None:
    return None


async def _ignore_async(*_: Any, **__: Any) -> None:
    return None


class CallLog(Logging):
    """LiteLLM's record of one call, reduced to the provider's raw response. The rest is half of a call's CPU time."""

    body: Any = None
    """The response before LiteLLM parses it: JSON text, or a dict."""
    sdk_headers: dict[str, Any] | None = None
    """Headers to set or omit, if the call goes through OpenAI's SDK."""
    uses_sdk = False
    """Whether it does. LiteLLM reports this, except for a stream or a text completion."""

    def __init__(self, model: str, messages: list[Any], stream: bool) -> None:
        super().__init__(model, messages, stream, "acompletion", datetime.now(), str(uuid.uuid4()), "")

    def arguments(self) -> dict[str, Any]:
        """The arguments that make `acompletion` use this record."""
        return {"litellm_call_id": self.litellm_call_id, "litellm_logging_obj": self}

    def pre_call(self, *_: Any, additional_args: Any = None, **__: Any) -> None:
        completes_text = self.model_call_details.get("custom_llm_provider") == "text-completion-openai"
        self.uses_sdk |= completes_text or bool(additional_args and additional_args.get("openai_sdk"))
        if self.sdk_headers and self.uses_sdk:
            sent = additional_args["complete_input_dict"]
            sent["extra_headers"] = {**self.sdk_headers, **(sent.get("extra_headers") or {})}

    def post_call(self, original_response: Any, *_: Any, **__: Any) -> None:
        self.body = original_response
        for choice in (original_response.get("choices") or ()) if isinstance(original_response, dict) else ():
            _join_parts(choice.get("message") or {})

    def claim_async_success_log(self) -> bool:
        return False

    response_cost_calculator = success_handler = failure_handler = _ignore
    async_success_handler = async_failure_handler = _ignore_async


def _join_parts(message: dict[str, Any]) -> None:
    """Some servers with OpenAI's API give the content as a list of parts, which LiteLLM cannot read."""
    if isinstance(parts := message.get("content"), list):
        message["content"] = _text_of(parts)
        if thinking := "".join(_text_of(part.get("thinking")) for part in parts if isinstance(part, dict)):
            message["reasoning_content"] = thinking


def _text_of(parts: Any) -> str:
    if isinstance(parts, list):
        return "".join(map(_text_of, parts))
    if isinstance(parts, dict):
        return _text_of(parts.get("text") or parts.get("refusal")) if parts.get("type") != "reasoning" else ""
    return parts if isinstance(parts, str) else ""


class RecordingClient(AsyncHTTPHandler):
    """Gives the CallLog the raw response, for a LiteLLM adapter that does not."""

    async def post(self, *arguments: Any, **options: Any) -> Any:
        response = await super().post(*arguments, **options)
        if (log := options.get("logging_obj")) and not options.get("stream"):
            log.body = response.text
        return response


async def join_stream(stream: Any) -> Any:
    """A stream's chunks as one response. LiteLLM's own joining would invent a finish reason and token counts."""
    text, reasoning, model = [], [], None
    functions: dict[int, dict[str, str]] = {}
    finishes = _raw_finishes(stream.completion_stream)
    async for chunk in stream:
        model = model or chunk.model
        for choice in chunk.choices:
            text.append(choice.delta.content or getattr(choice.delta, "refusal", None) or "")
            reasoning.append(getattr(choice.delta, "reasoning_content", None) or "")
            for call in choice.delta.tool_calls or ():
                function = functions.setdefault(call.index, {"name": "", "arguments": ""})
                function["name"] = function["name"] or call.function.name or ""
                function["arguments"] += call.function.arguments or ""
    finish = next(filter(None, [*finishes, stream.received_finish_reason, stream.intermittent_finish_reason]), "error")
    calls = [{"id": str(index), "type": "function", "function": each} for index, each in functions.items()]
    message = {"content": "".join(text), "reasoning_content": "".join(reasoning), "tool_calls": calls or None}
    usage = next(filter(None, (getattr(chunk, "usage", None) for chunk in reversed(stream.chunks))), None)
    return litellm.ModelResponse(model=model, choices=[{"message": message, "finish_reason": finish}], usage=usage)


def _raw_finishes(chunks: Any) -> list[str | None]:
    """A list that fills with the stream's finish reasons. Most of LiteLLM's parsers turn `error` into `stop`."""
    finishes: list[str | None] = []
    if parse := getattr(chunks, "chunk_parser", None):

        def parse_and_record(chunk: dict[str, Any]) -> Any:
            finishes.extend(choice.get("finish_reason") for choice in chunk.get("choices") or ())
            return parse(chunk)

        chunks.chunk_parser = parse_and_record
    return finishes


def thinking_budget(model: str, provider: str, params: dict[str, Any]) -> int:
    """The tokens that the params set aside for thinking. They count toward the token limit, so they go on top of it."""
    asked = {name: params[name] for name in ("reasoning_effort", "thinking") if name in params}
    if asked:
        with suppress(Exception):  # The first call reports what is wrong with them.
            sent = litellm.utils.get_optional_params(model=model, custom_llm_provider=provider, **asked)
            budget = sent.get("thinking", {}).get("budget_tokens") or sent["thinkingConfig"]["thinkingBudget"]
            return max(0, int(budget))
    return 0


def headers_of(error: Exception) -> Mapping[str, str]:
    return getattr(error, "litellm_response_headers", None) or {}
