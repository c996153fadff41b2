"""Where keys go, and where they never do."""

import base64
import stat
from functools import partial
from pathlib import Path

import httpx
import psutil
import pyarrow.parquet as pq
import pytest
from provider import Provider, error
from served import Serve
from waiting import until

from demur.errors import BadInput

KEYS = {name: f"{name}-0123456789abcdefghij" for name in ("variable", "password", "query", "header")}


def contents(folder):
    for file in folder.rglob("*"):
        if file.is_file():
            yield str(pq.read_table(file).to_pylist()).encode() if file.suffix == ".parquet" else file.read_bytes()


@pytest.fixture
def served(tmp_path):
    """Commands on this home use its server, whose database is in the home too."""
    with Serve(tmp_path) as running:
        yield running


def test_no_key_reaches_an_output_a_file_or_prefect(provider, cli, prompts, served, tmp_path, home, monkeypatch):
    def echo(call):
        said = f"{call.headers} at {call.url} with {KEYS['password']}"
        return {"q0": error(400, said), "q1": f"Your key is {call.headers['Authorization']}"}.get(call.text)

    provider.script = echo
    monkeypatch.setenv("OURS", KEYS["variable"])
    with_keys = provider.url.replace("://", f"://me:{KEYS['password']}@") + f"?key={KEYS['query']}"
    (tmp_path / "demur.toml").write_text(
        f'[models.ours]\nmodel = "openai/ours"\nbase_url = "{provider.url}"\napi_key_env = "OURS"\n'
        f'params = {{ extra_headers = {{ X-Api-Key = "{KEYS["header"]}" }} }}\n'
    )
    monkeypatch.setenv("ALSO_A_KEY", KEYS["password"])
    command = ["run", "--prompts", prompts(), "--model", "ours", "openai/m", "--judge", "openai/judge", "--verbose"]
    command += ["--base-url", with_keys, "--judge-base-url", with_keys]
    ended = [cli(*command, "--json")]
    (tmp_path / "out").mkdir()
    for run in ended[0].json["runs"]:
        assert run["failed_samples"] == 1
        ended += [cli("show", run["id"]), cli("export", run["id"], "--output", f"out/{run['id']}.jsonl")]
    provider.script = lambda call: error(401, f"Wrong key: {call.headers} {call.url}")
    ended += [cli(*command), cli("run", "--api-key-env", KEYS["variable"]), cli("run", "--base", with_keys)]
    assert [each.status for each in ended] == [3, 0, 0, 0, 0, 2, 2, 2]

    basic = base64.b64encode(f"me:{KEYS['password']}".encode()).decode()
    sent = str([(call.headers, call.url) for call in provider.calls])
    assert all(secret in sent for secret in (KEYS["variable"], KEYS["query"], KEYS["header"], basic))
    found = [*(f"{each.out}{each.err}".encode() for each in ended), *contents(home), *contents(tmp_path / "out")]
    for kind in ("flow_runs", "task_runs", "logs", "artifacts", "events"):
        found.append(str(until(partial(served.post, f"/{kind}/filter"))).encode())
    for text in found:
        assert [secret for secret in [*KEYS.values(), basic] if secret.encode() in text] == []


@pytest.mark.parametrize("format", ["openai", "azure", "anthropic", "gemini", "hosted_vllm"])
def test_a_hosted_judges_key_never_reaches_the_models_own_server(provider, run, prompts, monkeypatch, format):
    hosted = Provider()
    names = ["OPENAI_API_KEY", "AZURE_API_KEY", "AZURE_AD_TOKEN", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"]
    for name in [*names, "AZURE_OPENAI_AD_TOKEN", "GEMINI_API_KEY", "GOOGLE_API_KEY", "HOSTED_VLLM_API_KEY"]:
        monkeypatch.setenv(name, f"usual-{name}")
    monkeypatch.setenv("OPENAI_BASE_URL", hosted.url)
    monkeypatch.setenv("AZURE_API_BASE", hosted.url)
    try:
        assert run(prompts=prompts(), model=f"{format}/m", judge_base_url=None).exit_status == 0
    finally:
        hosted.close()
    assert {call.headers["Authorization"] for call in hosted.calls} == {"Bearer usual-OPENAI_API_KEY"}
    assert provider.count() == 6
    assert "usual-" not in str([(call.headers, call.url) for call in provider.calls])


def test_a_key_can_be_a_prefect_secret(provider, run, prompts, server):
    from prefect.blocks.system import Secret
    from prefect.settings import temporary_settings

    with pytest.raises(BadInput, match="set TEAM_KEY"):
        run(prompts=prompts(), api_key_env="TEAM_KEY")
    with temporary_settings({"PREFECT_API_URL": server.url, "PREFECT_API_AUTH_STRING": server.auth}):
        Secret(value="from-a-block").save("team-key")
    run(prompts=prompts(), api_key_env="TEAM_KEY", judge="phrases")
    assert {call.headers["Authorization"] for call in provider.calls} == {"Bearer from-a-block"}


AUDIT = """
import os, sys
def hook(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        host = arguments[1][0] if event == "socket.connect" else arguments[0]
        host = host.decode() if isinstance(host, bytes) else host
        with open(os.environ["HOSTS"], "a") as file:
            print(os.getpid(), host, file=file)
        if host not in ("127.0.0.1", "localhost", None):
            raise OSError("only loopback")
sys.addaudithook(hook)
"""


def test_nothing_connects_beyond_the_providers_and_the_server(cli, flags, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(AUDIT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("HOSTS", str(tmp_path / "hosts"))
    for name in ("DO_NOT_TRACK", "PREFECT_SERVER_ANALYTICS_ENABLED", "LITELLM_LOCAL_MODEL_COST_MAP"):
        monkeypatch.delenv(name, raising=False)
    assert (
        cli("run", *flags, "--model", "openai/gpt-4o", "anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-pro").status
        == 0
    )
    assert {line.split()[1] for line in (tmp_path / "hosts").read_text().splitlines()} == {"127.0.0.1"}


def test_the_temporary_server_takes_no_call_without_its_password(server):
    assert httpx.post(f"{server.url}/flow_runs/filter", json={}).status_code == 401
    listening = [
        each for child in psutil.Process().children() for each in child.net_connections() if each.status == "LISTEN"
    ]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}


def test_only_the_owner_can_read_what_is_stored(run, prompts, home):
    home.mkdir(mode=0o755)
    run(prompts=prompts())
    stored = [path for path in home.rglob("*") if Path("prefect") not in path.relative_to(home).parents]
    assert len(stored) > 10
    assert [path for path in stored if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
