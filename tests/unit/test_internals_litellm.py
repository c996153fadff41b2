"""The private parts of LiteLLM and of OpenAI's SDK are still what demur.models.api.internals takes them for."""

import asyncio
import inspect
import json
import logging
import os
import subprocess
import sys

import pytest
from provider import Raw, error, stream

from demur.models.api import internals
from demur.models.api.internals import CallLog, RecordingClient, litellm
from demur.models.api.isolation import isolated

MESSAGES = [{"role": "user", "content": "Hi"}]
USAGE = {"prompt_tokens": 2, "completion_tokens": 3, "total_tokens": 5}
AFTER_IMPORT = """
import json, os
from demur.models.api.internals import litellm, openai

isolated = [(module, name) for module in (litellm, openai) for name in vars(type(module)) if name[:2] != "__"]
print(json.dumps({
    "isolated": [name for _, name in isolated],
    "missing": [name for module, name in isolated if name not in vars(module)],
    "mode": [litellm.litellm_mode, os.environ["LITELLM_MODE"]],
    "dotenv": os.environ.get("FROM_DOTENV"),
}))
"""


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """In a new process, since another test's patch would create a global that LiteLLM has dropped."""
    folder = tmp_path_factory.mktemp("import")
    (folder / ".env").write_text("FROM_DOTENV=1")
    variables = {**os.environ, "LITELLM_MODE": "DEV"}
    return json.loads(subprocess.check_output([sys.executable, "-c", AFTER_IMPORT], cwd=folder, env=variables))


@pytest.fixture
def call(provider):
    def call(target="openai/m", log=None, **options):
        log = log or CallLog("m", MESSAGES, "stream" in options)
        options = {"api_base": provider.url, "api_key": "none", "max_retries": 0, **log.arguments(), **options}

        async def send():
            with isolated():
                raw = await litellm.acompletion(target, MESSAGES, **options)
                return await internals.join_stream(raw) if "stream" in options else raw

        return asyncio.run(send())

    return call


def test_each_isolated_global_exists(imported):
    assert {"api_key", "openai_key", "cache", "_async_success_callback"} <= set(imported["isolated"])
    assert imported["missing"] == []


def test_the_mode_is_set_only_for_the_import(imported):
    assert (imported["mode"], imported["dotenv"]) == (["PRODUCTION", "DEV"], None)


def test_litellm_knows_that_it_is_offline():
    from litellm.litellm_core_utils.get_model_cost_map import get_model_cost_map_source_info
    from litellm.litellm_core_utils.offline_mode import is_offline_mode

    assert is_offline_mode() and get_model_cost_map_source_info()["is_env_forced"]


@pytest.mark.parametrize("ours", [CallLog, RecordingClient])
def test_each_overridden_method_exists_and_is_of_the_same_kind(ours):
    for name, method in vars(ours).items():
        if inspect.isfunction(method) and name != "arguments":
            assert inspect.iscoroutinefunction(getattr(ours.__base__, name)) == inspect.iscoroutinefunction(method)


def test_what_the_log_adds_hides_nothing_of_litellms():
    base = CallLog.__base__("m", MESSAGES, False, "acompletion", None, "id", "")
    assert not {"body", "sdk_headers", "uses_sdk", "arguments"} & set(dir(base))


def test_the_logs_constructor_takes_its_arguments_in_this_order():
    names = ["model", "messages", "stream", "call_type", "start_time", "litellm_call_id", "function_id"]
    assert list(inspect.signature(CallLog.__base__).parameters)[:7] == names


def test_a_call_goes_through_the_logs_hooks(call, provider, monkeypatch):
    called = set()
    for name in ("response_cost_calculator", "claim_async_success_log", "failure_handler"):
        monkeypatch.setattr(CallLog, name, lambda *_, name=name, **__: called.add(name))

    async def failed(*_, **__):
        called.add("async_failure_handler")

    monkeypatch.setattr(CallLog, "async_failure_handler", failed)
    log = CallLog("m", MESSAGES, False)
    log.sdk_headers = {"x-mark": "set"}
    call(log=log)
    assert (log.uses_sdk, log.body["model"], provider.calls[0].headers["x-mark"]) == (True, "m-v1", "set")
    assert {"response_cost_calculator", "claim_async_success_log"} <= called
    provider.script = lambda _: error(400)
    with pytest.raises(litellm.BadRequestError):
        call()
    assert {"failure_handler", "async_failure_handler"} <= called


def test_a_text_completion_is_known_to_use_the_sdk(call):
    call("text-completion-openai/m", log := CallLog("m", MESSAGES, False))
    assert log.uses_sdk


def test_ollamas_adapter_gives_its_client_the_log(call, provider):
    log = CallLog("m", MESSAGES, False)
    log.post_call = lambda *_, **__: None
    call("ollama/m", log, api_base=provider.root, client=RecordingClient())
    assert json.loads(log.body)["done_reason"] == "stop"


@pytest.mark.parametrize("target", ["openai/m", "hosted_vllm/m"])
def test_a_stream_keeps_its_finish_and_its_usage(call, provider, target):
    provider.script = lambda _: stream("One, ", "two", finish="length", usage=USAGE)
    whole = call(target, stream=True, stream_options={"include_usage": True})
    (choice,) = whole.choices
    assert (choice.message.content, choice.finish_reason, whole.usage.total_tokens) == ("One, two", "length", 5)


def test_a_streams_chunks_pass_through_chunk_parser(call, provider, monkeypatch):
    seen, noting = [], internals._raw_finishes
    monkeypatch.setattr(internals, "_raw_finishes", lambda chunks: seen.append(noting(chunks)) or seen[0])
    provider.script = lambda _: stream("Half", finish="error")
    whole = call("hosted_vllm/m", stream=True)
    assert "error" in seen[0]
    assert whole.choices[0].provider_specific_fields["native_finish_reason"] == "error"


def test_an_error_carries_its_headers(call, provider):
    provider.script = lambda _: Raw(429, {"error": {"message": "Wait."}}, {"retry_after": 7})
    with pytest.raises(litellm.RateLimitError) as raised:
        call()
    assert internals.headers_of(raised.value)["retry-after"] == "7"


@pytest.mark.parametrize(("name", "model"), [("anthropic", "claude-sonnet-4-5"), ("gemini", "gemini-2.5-pro")])
def test_a_thinking_budget_is_found(name, model):
    assert internals.thinking_budget(model, name, {"thinking": {"type": "enabled", "budget_tokens": 2000}}) == 2000


def test_azures_token_provider_needs_no_argument():
    inspect.signature(internals.get_azure_ad_token_provider).bind()


def test_the_silenced_loggers_are_those_that_the_libraries_use():
    from litellm._logging import verbose_logger
    from openai._base_client import log

    record = logging.makeLogRecord({"msg": "A request.", "levelno": logging.DEBUG})
    for logger in (verbose_logger, log):
        assert logger.filter(record)
        with isolated():
            assert not logger.filter(record)
