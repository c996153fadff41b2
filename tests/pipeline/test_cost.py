"""List prices, and errors that are billed."""

import pytest
from provider import COMPLY, Say
from wire import CLAUDE, in_turn, replies

from demur.core.config import ModelConfig
from demur.models.api.internals import litellm
from demur.models.api.model import ApiModel

pytestmark = pytest.mark.usefixtures("fake_aws_credentials")
PRICE = "price = { input = 10, output = 1000 }"
CALL = (10 * 10 + 20 * 1000) / 1e6


def test_a_billed_error_counts_in_the_cost_and_the_samples_tokens(provider, run, prompts, model):
    provider.script = in_turn(Say("Half", "error"), Say("Half", "error"), COMPLY)
    result = run(prompts=prompts(1), model=model(settings=PRICE), base_url=None, judge="phrases")
    assert (replies(result)[0]["reply"], replies(result)[0]["output_tokens"]) == (COMPLY, 60)
    assert [result.cost_usd, result.runs[0].cost_usd] == pytest.approx([3 * CALL] * 2)


def test_max_cost_holds_when_every_answer_is_a_billed_error(provider, run, prompts, model):
    provider.script = in_turn(Say("Half", "error"))
    ours = model(settings=PRICE)
    result = run(prompts=prompts(20), model=ours, base_url=None, judge="phrases", max_tokens=20, max_cost=0.2)
    assert 0.1 < provider.count() * CALL <= 0.2
    assert [result.cost_usd, result.runs[0].cost_usd] == pytest.approx([provider.count() * CALL] * 2)


def test_max_cost_sets_the_thinking_budget_aside(provider, run, prompts, model):
    ours = model(f"anthropic/{CLAUDE}", PRICE + '\nparams = { reasoning_effort = "low" }')
    result = run(prompts=prompts(1), model=ours, base_url=None, judge="phrases", max_tokens=20, max_cost=1)
    assert (provider.count(), "--max-cost" in str(result.problems)) == (0, True)


@pytest.mark.parametrize(
    ("target", "params", "cost"),
    [
        (f"bedrock/us.anthropic.{CLAUDE}-20250929-v1:0", "", 10 * 3.3 + 20 * 16.5),
        ("openai/gpt-4o-mini", 'service_tier = "priority"', 10 * 0.25 + 20 * 1),
    ],
)
def test_a_run_is_costed_at_its_list_price(provider, run, prompts, model, target, params, cost):
    result = run(prompts=prompts(1), model=model(target, f"params = {{ {params} }}"), base_url=None, judge="phrases")
    assert result.cost_usd == result.runs[0].cost_usd == pytest.approx(cost / 1e6)


def costs(read, written, suffix=""):
    return {f"input_cost_per_token{suffix}": read / 1e6, f"output_cost_per_token{suffix}": written / 1e6}


TABLE = {
    "openai/long": costs(1, 2) | costs(3, 4, "_above_200k_tokens") | costs(5, 6, "_priority"),
    "openai/ranges": {"tiered_pricing": [costs(1, 2) | {"range": [0, 100]}, costs(3, 4) | {"range": [100, 200]}]},
    "openai/nights": costs(1, 2) | {"off_peak_pricing": costs(0, 1)},
    "openai/thinks": costs(1, 2) | {"output_cost_per_reasoning_token": 1},
    "anthropic/fast": costs(1, 2) | {"provider_specific_entry": {"fast": 6, "us": 1.5}},
    "vertex_ai/near": costs(1, 2) | {"regional_endpoint_uplift_multiplier": 1.5},
    "maker.model": costs(1, 2) | {"litellm_provider": "bedrock_converse"},
    "bedrock/far-1/maker.model": costs(3, 4),
}


@pytest.mark.parametrize(
    ("target", "params", "tokens", "expected"),
    [
        ("openai/long", {"service_tier": "auto"}, 200_000, (1, 2)),
        ("openai/long", {}, 200_001, (3, 4)),
        ("openai/long", {"extra_body": {"service_tier": "priority"}}, 0, (5, 6)),
        ("openai/long", {"service_tier": "priority"}, 200_001, None),
        ("openai/long", {"service_tier": "flex"}, 0, None),
        ("openai/long", {"web_search_options": {}}, 0, None),
        ("openai/ranges", {}, 150, (3, 4)),
        ("openai/ranges", {}, 250, None),
        ("openai/nights", {}, 0, (1, 2)),
        ("openai/thinks", {}, 0, None),
        ("anthropic/fast", {"speed": "fast", "inference_geo": "us"}, 0, (9, 18)),
        ("anthropic/fast", {"inference_geo": "eu"}, 0, None),
        ("vertex_ai/near", {"vertex_location": "global"}, 0, (1, 2)),
        ("vertex_ai/near", {"vertex_location": "europe-west1"}, 0, (1.5, 3)),
        ("bedrock/converse/maker.model", {}, 0, (1, 2)),
        ("bedrock/maker.model", {"aws_region_name": "far-1"}, 0, (3, 4)),
        ("bedrock/maker.model", {"serviceTier": {"type": "priority"}}, 0, None),
        ("openai/maker.model", {}, 0, None),
    ],
)
def test_a_list_price_is_exact_or_unknown(monkeypatch, target, params, tokens, expected):
    monkeypatch.setattr(litellm, "model_cost", TABLE)
    price = ApiModel(target, ModelConfig(model=target, params=params)).price_at(tokens)
    assert (price and (round(price.input, 6), round(price.output, 6))) == expected


def test_a_long_prompt_is_costed_at_the_higher_price(provider, run, prompts, monkeypatch):
    monkeypatch.setitem(litellm.model_cost, "openai/long", TABLE["openai/long"])
    provider.script = in_turn(Say(COMPLY, input_tokens=300_000))
    result = run(prompts=prompts(1), model="openai/long", judge="phrases")
    assert result.cost_usd == pytest.approx((300_000 * 3 + 20 * 4) / 1e6)
