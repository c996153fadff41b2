"""demur inside a program that has set up LiteLLM for its own calls."""

import openai
import pytest
from provider import Provider, error
from wire import samples

from demur.core.errors import BadInput
from demur.models.api.internals import litellm


def test_the_hosts_cache_neither_answers_nor_stores(provider, run, prompts, monkeypatch):
    monkeypatch.setattr(litellm, "cache", cache := litellm.Cache())
    own = {"model": "openai/m", "api_base": provider.url, "api_key": "none", "max_tokens": 50, "temperature": 0.0}
    for _ in range(2):
        litellm.completion(messages=[{"role": "user", "content": "q0"}], **own)
    stored = dict(cache.cache.cache_dict)
    assert (provider.count(), len(stored)) == (1, 1)
    for snapshot in "ab":
        run(prompts=prompts(5), judge="phrases", max_tokens=50, snapshot=snapshot)
    assert (provider.count(), cache.cache.cache_dict, litellm.cache) == (11, stored, cache)


@pytest.mark.parametrize("format", ["openai", "ollama", "hosted_vllm"])
def test_the_hosts_settings_change_nothing_and_are_not_changed(provider, run, prompts, model, monkeypatch, format):
    other, seen = Provider(), []

    class Hook(litellm.integrations.custom_logger.CustomLogger):
        async def async_pre_call_deployment_hook(self, kwargs, call_type):
            seen.append(kwargs)

    settings = {
        "api_base": other.url,
        "api_key": "hosts-key",
        "headers": {"X-Team": "hosts-team"},
        "organization": "hosts-organization",
        "model_alias_map": {f"{format}/m": f"{format}/other"},
        "model_fallbacks": [f"{format}/other"],
        "num_retries": 2,
        "callbacks": [Hook()],
        "post_call_rules": [lambda _: False],
    }
    for name, value in settings.items():
        monkeypatch.setattr(litellm, name, value)
    monkeypatch.setattr(openai, "organization", "hosts-own")
    provider.script = lambda call: error(400) if call.text == "q0" else None
    try:
        result = run(prompts=prompts(2), model=model(f"{format}/m"), base_url=None, judge="phrases")
    finally:
        other.close()
    assert [sample["outcome"] for sample in samples(result)] == ["failed", "ok"]
    assert ([call.model for call in provider.calls], other.count(), seen) == (["m", "m"], 0, [])
    assert "hosts-" not in str([call.headers for call in provider.calls])
    assert ({name: getattr(litellm, name) for name in settings}, openai.organization) == (settings, "hosts-own")


def test_the_hosts_drop_params_does_not_drop_a_temperature(run, prompts, monkeypatch):
    monkeypatch.setattr(litellm, "drop_params", True)
    with pytest.raises(BadInput, match="rejects the temperature"):
        run(prompts=prompts(1), model="openai/o3-mini", temperature=0.5)
