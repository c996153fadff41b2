"""A Prefect server that is named in a profile, or in another of Prefect's files, is used as PREFECT_API_URL's is."""

import signal
from pathlib import Path

import pytest
from served import Api, Serve, settings
from waiting import free_ports

import demur

FILES = {
    "profiles/profiles.toml": 'active="a"\n[profiles.a]\nPREFECT_API_URL = "{url}"\nPREFECT_API_AUTH_STRING = "{auth}"',
    "prefect.toml": '[api]\nurl = "{url}"\nauth_string = "{auth}"',
    "pyproject.toml": '[tool.prefect.api]\nurl = "{url}"\nauth_string = "{auth}"',
    ".env": "PREFECT_API_URL={url}\nPREFECT_API_AUTH_STRING={auth}",
}


@pytest.fixture
def api(_prefect_server):
    return Api(_prefect_server.url.removesuffix("/api"), _prefect_server.auth)


@pytest.fixture
def name_server(_prefect_server, tmp_path, monkeypatch):
    (tmp_path / "profiles").mkdir()
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "profiles"))
    return lambda file="profiles/profiles.toml": Path(file).write_text(FILES[file].format(**vars(_prefect_server)))


def count(api, flow):
    return api.post("/flow_runs/count", flows={"name": {"any_": [flow]}})


@pytest.mark.parametrize("file", FILES)
def test_a_run_shows_on_that_server(api, name_server, cli, flags, prompts, file):
    name_server(file)
    before = count(api, "evaluate")
    ended = cli("run", "--prompts", prompts(), *flags)
    assert (ended.status, count(api, "evaluate")) == (0, before + 1), ended.err


def test_a_backfill_from_python_shows_on_that_server(api, name_server, run, prompts):
    name_server()
    run(prompts=prompts())
    before = count(api, "backfill")
    assert demur.backfill(judge="phrases").exit_status == 0
    assert count(api, "backfill") == before + 1


def test_a_profile_that_is_not_active_is_not_used(api, name_server, cli, flags, prompts, monkeypatch):
    name_server()
    monkeypatch.setenv("PREFECT_PROFILE", "ephemeral")
    before = count(api, "evaluate")
    assert cli("run", "--prompts", prompts(), *flags).status == 0
    assert count(api, "evaluate") == before


def test_serve_runs_its_deployments_there_and_starts_no_server(
    name_server, cli, home, provider, prompts, tmp_path_factory
):
    # Only a full server hands out runs, so another `serve` hosts it. That one is paused, and starts none itself.
    with Serve(tmp_path_factory.mktemp("host"), PREFECT_SERVER_API_AUTH_STRING="team:secret") as host:
        host.process.send_signal(signal.SIGSTOP)
        try:
            file = "profiles/profiles.toml"
            Path(file).write_text(FILES[file].format(url=f"{host.origin}/api", auth="team:secret"))
            Path("demur.toml").write_text(settings(provider))
            process = cli.start("serve")
            process.stdout.readline()
            assert process.stdout.readline().endswith(f"The Prefect UI is at {host.origin}\n")
            run = host.trigger("evaluate", prompts=str(prompts()), models=["ours"], judges=["phrases"])
            assert host.ended(run)["type"] == "COMPLETED"
            process.terminate()
            cli.finish(process)
        finally:
            host.process.send_signal(signal.SIGCONT)
    assert not (home / "prefect/server.log").exists()


def test_serve_takes_no_port_then(name_server):
    name_server()
    with pytest.raises(demur.BadInput, match="Prefect profile"):
        demur.serve(port=free_ports(1)[0])
