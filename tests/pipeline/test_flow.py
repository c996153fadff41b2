"""The one `evaluate` flow, as the Python API runs it."""

import asyncio
import functools
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prefect import flow
from prefect.settings import temporary_settings
from provider import usual
from served import Api
from waiting import until, until_async

import demur
from demur.flows.evaluate import evaluate
from demur.pipeline import context
from demur.pipeline.context import event_loop


def test_python_runs_the_deployed_flow_and_prefect_stores_no_key(server, provider, run, prompts, monkeypatch):
    ended = []
    monkeypatch.setattr(evaluate, "on_completion_hooks", [lambda flow, flow_run, state: ended.append(flow_run.id)])
    run(prompts=prompts(), base_url=f"{provider.url}?key=secret-0123456789", limit=2)
    (flow_run,) = ended
    stored = Api(server.url.removesuffix("/api"), server.auth).http.get(f"/flow_runs/{flow_run}").json()
    assert (stored["name"], stored["parameters"]["limit"]) == ("openai/m, judged by openai/judge", 2)
    assert "secret-0" not in json.dumps(stored) and stored["parameters"]["plan"] == "<Planned>"
    assert "plan" not in evaluate.parameters.properties


def test_inside_a_users_flow_the_result_comes_back_and_so_does_an_error(server, run, prompts):
    @flow(persist_result=True)
    def theirs():
        with pytest.raises(demur.BadInput, match="Unknown model"):
            run(prompts=prompts(), model="nobody-knows", base_url=None)
        return run(prompts=prompts()).runs[0].samples

    with temporary_settings(server.settings):
        assert theirs() == 6


def test_replies_are_judged_while_the_rest_of_their_shard_is_still_out(provider, run, prompts):
    async def script(call):
        if call.text == "q0":
            await until_async(lambda: provider.count("judge") == 5, seconds=60)
        return usual(call)

    provider.script = script
    assert (run(prompts=prompts()).exit_status, provider.count("m"), provider.count("judge")) == (0, 6, 6)


def test_an_error_that_nothing_waits_for_is_logged_without_its_text(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("demur"), "handlers", [caplog.handler])

    async def fail():
        raise KeyError("a prompt")

    event_loop().call_soon_threadsafe(lambda: asyncio.ensure_future(fail()) and None)
    until(lambda: "Background work failed with KeyError" in caplog.text, seconds=30)
    assert "a prompt" not in caplog.text


def test_threads_that_start_together_get_one_event_loop(monkeypatch):
    monkeypatch.setattr(context, "_start_loop", functools.cache(context._start_loop.__wrapped__))
    together = threading.Barrier(16)

    def start(_):
        together.wait()
        return event_loop()

    with ThreadPoolExecutor(16) as pool:
        (loop,) = set(pool.map(start, range(16)))
    assert asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "runs"), loop).result() == "runs"
    loop.call_soon_threadsafe(loop.stop)
