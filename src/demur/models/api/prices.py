"""List prices from LiteLLM's table. A price that the table cannot give exactly is unknown."""

import math
import os
import re
from typing import Any, Final

from demur.core.config import Price
from demur.core.protocols import Model

Entry = dict[str, Any]

_STANDARD_TIERS: Final = ("auto", "default", "standard", "standard_only", "on_demand")
_LONG_INPUT: Final = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")
# Prices that depend on more than the two token counts.
_OTHER_CHARGES: Final = ("scheduled_pricing", "input_cost_per_request", "cost_per_second")
_PAID_PARAMS: Final = ("web_search_options", "search_parameters", "plugins", "performanceConfig", "guardrailConfig")


def list_price(table: dict[str, Entry], model: Model, input_tokens: int) -> Price | None:
    extra: Any = model.config.params.get("extra_body")
    params = {**model.config.params, **(extra if isinstance(extra, dict) else {})}
    entry = _entry(table, model.target, params)
    if any(map(entry.get, _OTHER_CHARGES)) or _has_paid_extras(model.target, entry, params):
        return None
    costs = entry
    if ranges := entry.get("tiered_pricing"):
        costs = next((each for each in ranges if input_tokens <= each.get("range", (0, -1))[1]), {})
    suffix = _length_suffix(costs, input_tokens) + _tier_suffix(params)
    cost_in, cost_out = (costs.get(f"{side}_cost_per_token{suffix}") for side in ("input", "output"))
    reasoning_differs = costs.get("output_cost_per_reasoning_token") not in (None, costs.get("output_cost_per_token"))
    factor = _price_multiplier(entry, model, params)
    if cost_in is None or cost_out is None or factor is None or reasoning_differs:
        return None
    return Price(input=cost_in * factor * 1e6, output=cost_out * factor * 1e6)


def _entry(table: dict[str, Entry], target: str, params: dict[str, Any]) -> Entry:
    provider, _, name = target.partition("/")
    if provider == "bedrock":
        name = name.removeprefix("converse/").removeprefix("invoke/")
        region = params.get("aws_region_name") or _first_env("AWS_REGION_NAME", "AWS_REGION", "AWS_DEFAULT_REGION")
        if regional := table.get(f"bedrock/{region}/{name}"):
            return regional
    if listed := table.get(target):
        return listed
    # The table lists some models without their provider, which it then names as `bedrock_converse` or the like.
    listed = table.get(name, {})
    return listed if re.match(rf"{re.escape(provider)}($|[-_])", listed.get("litellm_provider", "")) else {}


def _has_paid_extras(target: str, entry: Entry, params: dict[str, Any]) -> bool:
    """Searches, guardrails and the provider's own tools are billed by use."""
    always_searches = "search_context_cost_per_query" in entry and re.search("search|/sonar", target)
    own_tools = any(not isinstance(tool, dict) or "function" not in tool for tool in params.get("tools") or ())
    return bool(always_searches or own_tools or params.keys() & _PAID_PARAMS)


def _length_suffix(costs: Entry, input_tokens: int) -> str:
    steps = [(int(match[2]) * 1000, match[1]) for match in map(_LONG_INPUT.fullmatch, costs) if match]
    return max((step for step in steps if input_tokens > step[0]), default=(0, ""))[1]


def _tier_suffix(params: dict[str, Any]) -> str:
    tier = params.get("service_tier") or params.get("serviceTier") or "default"
    tier = str(tier.get("type") if isinstance(tier, dict) else tier).lower()
    return "" if tier in _STANDARD_TIERS else f"_{tier}"


def _price_multiplier(entry: Entry, model: Model, params: dict[str, Any]) -> float | None:
    """The surcharge for a faster mode, or for keeping the data in one region."""
    factors = [
        entry.get("provider_specific_entry", {}).get(str(choice))
        for choice in (params.get("speed"), params.get("inference_geo"))
        if choice not in (None, "standard", "global")
    ]
    if region := re.match(r"https://(\w+)\.api\.openai\.com", model.address or ""):
        factors.append(entry.get(f"regional_processing_uplift_multiplier_{region[1]}", 1))
    if uplift := entry.get("regional_endpoint_uplift_multiplier"):
        place = params.get("vertex_location") or _first_env("VERTEXAI_LOCATION", "VERTEX_LOCATION")
        # LiteLLM moves a call to the model's first region, unless the model is offered where it was sent.
        if (offered := entry.get("supported_regions")) and place not in offered:
            place = offered[0]
        factors.append(1 if place == "global" else uplift)
    return None if None in factors else float(math.prod(factors))


def _first_env(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
