"""Where keys go, and where they never do."""

import base64
from functools import partial

import pyarrow.parquet as pq
import pytest
from provider import error
from served import Serve
from waiting import until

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
