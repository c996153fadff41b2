"""With a proxy in the environment, providers and webhooks use it, and a local Prefect server's clients do not."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from provider import error
from proxy import Proxy
from served import Serve, Webhook, settings
from waiting import free_ports, until


@pytest.fixture
def proxy(provider, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Proxy() as running:
        running.passes(provider.url)
        yield running


@pytest.mark.parametrize("names", [["HTTP_PROXY"], ["all_proxy"], ["Https_Proxy", "http_proxy"]])
def test_only_the_providers_calls_go_to_the_proxy(proxy, cli, flags, prompts, provider, names):
    ended = cli("run", "--prompts", prompts(), *flags, env={**os.environ, **dict.fromkeys(names, proxy.url)})
    assert ended.status == 0, ended.err
    assert (proxy.ports_asked_for(), len(proxy.requests), provider.count()) == (
        proxy.ports,
        1 + 12,
        12,
    )  # A GET comes first.


def test_a_program_keeps_its_no_proxy_and_nothing_is_sent_late(proxy, prompts, provider):
    prompts()
    program = f"""
import asyncio, os, demur
async def in_a_notebook():
    for _ in range(2):
        assert demur.run(prompts="prompts.csv", model="openai/m", judge="phrases", base_url="{provider.url}").finished
        print(os.environ["NO_PROXY"], os.environ.get("no_proxy"))
asyncio.run(in_a_notebook())
"""
    environment = {**os.environ, "HTTP_PROXY": proxy.url, "NO_PROXY": "example.com"}
    ended = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("example.com None\n" * 2, "")
    assert proxy.ports_asked_for() == proxy.ports


def test_the_users_own_exceptions_still_hold(proxy, server, cli, flags, prompts):
    environment = {**os.environ, "HTTP_PROXY": proxy.url, "NO_PROXY": "127.0.0.1"}
    assert cli("run", "--prompts", prompts(), *flags, env=environment).status == 0
    assert proxy.requests == []


def test_local_dask_workers_reach_the_server_directly(proxy, cli, flags, prompts):
    pytest.importorskip("distributed", reason="the `dask` extra is not installed")
    Path("demur.toml").write_text("[dask]\nworkers = 1\n")
    ended = cli("run", "--prompts", prompts(), *flags, env={**os.environ, "HTTP_PROXY": proxy.url})
    assert ended.status == 0, ended.err
    assert proxy.ports_asked_for() == proxy.ports


def test_the_workers_of_a_given_cluster_reach_a_local_server_directly(proxy, server, cli, flags, prompts):
    pytest.importorskip("distributed", reason="the `dask` extra is not installed")
    (port,) = free_ports(1)
    Path("demur.toml").write_text(f'[dask]\naddress = "tcp://127.0.0.1:{port}"\n')
    program = f"""
import distributed, sys
with distributed.LocalCluster(
    n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", scheduler_port={port}, dashboard_address=None
):
    print(flush=True)
    sys.stdin.read()
"""
    options = {"env": {**os.environ, "HTTP_PROXY": proxy.url}, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **options) as cluster:
        cluster.stdout.readline()
        ended = cli("run", "--prompts", prompts(), *flags)
    assert ended.status == 0, ended.err
    assert proxy.ports_asked_for() == proxy.ports


def test_serve_and_its_runs_send_the_proxy_only_calls_and_alerts(proxy, provider, prompts, cli, flags, tmp_path):
    prompts()
    variables = {"HTTP_PROXY": proxy.url, "HTTPS_PROXY": proxy.url, "PREFECT_SERVER_API_AUTH_STRING": "team:secret"}
    with Webhook() as hook:
        proxy.passes(hook.url)
        (tmp_path / "demur.toml").write_text(settings(provider, f'webhook = "{hook.url}"'))
        with Serve(tmp_path, **variables) as serve:
            assert cli("run", "--prompts", "prompts.csv", *flags, env=serve.environment).status == 0
            assert len(serve.flow_runs("evaluate")) == 1
            provider.script = lambda _: error(400)
            night = serve.trigger("nightly")
            assert serve.ended(night)["type"] == "FAILED"
            until(lambda: serve.logs(night) and serve.events("demur.night.inconclusive"))
    assert len(hook.posts) == 1
    assert proxy.ports_asked_for() == proxy.ports
