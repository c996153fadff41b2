"""Which key goes to which server, and who can reach what demur keeps."""

import stat
from pathlib import Path

import httpx
import psutil
import pytest
from provider import Provider

from demur.core.errors import BadInput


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
