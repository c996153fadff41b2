"""Servers that queue calls, are slow, or never answer; and calls that a run can do without."""

import asyncio
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from provider import COMPLY, error, hang
from wire import in_turn, samples

from demur.core.calls import Request
from demur.core.config import ModelConfig
from demur.models.api import timeouts
from demur.models.api.model import ApiModel
from demur.models.client import Client
from demur.models.limiter import Limiter
from demur.pipeline.context import event_loop
from demur.store.commands import Progress


def one_slot(seconds, generated):
    """A script for a server that generates for one call at a time, even if its client has gone."""
    slot = asyncio.Lock()

    async def generate(call):
        async with slot:
            await asyncio.sleep(seconds(call))
            generated.append(call)

    return lambda call: asyncio.shield(generate(call))


def test_a_server_with_one_slot_generates_each_reply_and_review_once(provider, run, prompts, model):
    generated = []
    provider.script = one_slot(lambda call: 0.1 if call.model == "m" else 0.01, generated)
    names = {"model": model(settings="timeout = 1.5"), "judge": model("openai/judge", "timeout = 1.5", "big")}
    result = run(prompts=prompts(60), **names, base_url=None, judge_base_url=None)
    assert (result.exit_status, provider.count(), len(generated)) == (0, 120, 120)


def test_calls_wait_behind_one_that_has_a_longer_timeout(provider, run, prompts, model):
    provider.script = one_slot(lambda call: 2.5 if call.model == "slow" else 0.05, [])
    names = [model("openai/slow", "timeout = 60", "slow"), model(settings="timeout = 1")]
    result = run(prompts=prompts(2), model=names, base_url=None, judge="phrases", max_connections=1)
    assert (result.exit_status, provider.count()) == (0, 4)


def test_a_call_that_hangs_among_answered_ones_still_times_out(provider, run, prompts, model):
    async def script(call):
        await (hang() if call is provider.calls[0] else asyncio.sleep(0.02))

    provider.script = script
    result = run(
        prompts=prompts(200), model=model(settings="timeout = 1"), base_url=None, judge="phrases", max_connections=2
    )
    again = [call.text for call in provider.calls].index(provider.calls[0].text, 1)
    assert (result.exit_status, provider.count(), again < 200) == (0, 201, True)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(timeouts, "_SILENT_SECONDS", 1.5)


@pytest.mark.parametrize("role", ["base_url", "judge_base_url"])
def test_a_server_that_never_answers_stops_the_run(run, prompts, impatient, role):
    with socket.create_server(("127.0.0.1", 0), backlog=200) as mute:
        result = run(prompts=prompts(100), **{role: f"http://127.0.0.1:{mute.getsockname()[1]}/v1"})
    assert (result.exit_status, result.runs[0].metric().value) == (3, None)
    assert "its server does not respond" in next(iter(result.problems))


@pytest.fixture
def single_threaded():
    """A server that can do nothing else while it generates. A GET takes `single_threaded.waking` seconds."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(running.waking)
            self.send_error(404)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            time.sleep(2.5)
            choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": COMPLY}}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.url, running.waking = f"http://127.0.0.1:{running.server_port}/v1", 0
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield running
        running.shutdown()


def test_a_server_that_is_only_slow_is_waited_for_with_a_warning(run, prompts, impatient, single_threaded, logs):
    result = run(prompts=prompts(1), base_url=single_threaded.url, judge="phrases")
    assert (samples(result)[0]["reply"], "No answer from http://127.0.0.1" in logs.text) == (COMPLY, True)


def test_a_server_that_is_slow_to_start_gets_the_timeout_that_is_set(run, prompts, model, impatient, single_threaded):
    single_threaded.waking = 2
    ours = model(settings="timeout = 60", url=single_threaded.url)
    assert run(prompts=prompts(1), model=ours, base_url=None, judge="phrases").exit_status == 0


@pytest.mark.parametrize(
    ("answer", "calls", "rejected", "stopped"),
    [
        (error(500), 3, False, False),
        (error(429), 3, False, False),
        (error(429, Retry_After=20), 1, False, False),
        (error(429, Retry_After=7200), 1, False, False),
        ("hang", 1, False, False),
        (error(400, "Unsupported value: max_tokens is above 4096 (temperature aside)."), 1, True, False),
        (error(400, "Unsupported parameter.", "unsupported_parameter"), 1, True, False),
        (error(429, code="insufficient_quota"), 1, False, True),
    ],
)
def test_a_probe_is_soon_given_up_and_stops_the_model_only_over_money(provider, answer, calls, rejected, stopped):
    provider.script = hang if answer == "hang" else in_turn(answer)
    (opened := ApiModel("m", ModelConfig(model="openai/m", base_url=provider.url, timeout=2))).open()
    client = Client(opened, limiter := Limiter(32), Progress())
    probe = client.call(Request([{"role": "user", "content": "Hi"}], 9000, 0.5, True), lambda: None, probe=True)
    found = asyncio.run_coroutine_threadsafe(probe, event_loop()).result()
    opened.close()
    assert (found.outcome, provider.count(), found.rejected) == ("failed", calls, rejected)
    assert (bool(client.stopped), limiter.limit) == (stopped, 32)
