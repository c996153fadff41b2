"""What `demur serve` names when it starts, rather than at night."""

import socket

import pytest
from served import settings
from waiting import free_ports

import demur


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ('crn = "0 2 * * *"', r"nightly.crn: there is no such option \(did you mean cron\?\)"),
        ('cron = "0 25 * * *"', "nightly.cron: '0 25"),
        ('cron = "every night"', "nightly.cron: 'every night'"),
        ('cron = "0 2 30 2 *"', "nightly.cron: '0 2 30 2"),
        ('timezone = "Europe/Berln"', "nightly.timezone: 'Europe/Berln'"),
        ('snapshot = "a"', "nightly.snapshot"),
        ("resume = true", "nightly.resume"),
        ('notify = "evals"', "nightly.notify"),
        ('system_prompt = "missing.txt"', "missing.txt"),
    ],
)
def test_a_fault_in_the_settings_is_named_before_a_server_starts(provider, prompts, tmp_path, home, lines, named):
    prompts()
    (tmp_path / "demur.toml").write_text(settings(provider, lines))
    with pytest.raises(demur.BadInput, match=named):
        demur.serve(port=free_ports(1)[0])
    assert not (home / "prefect").exists()


def test_a_night_with_no_judge_is_named(tmp_path, cli):
    (tmp_path / "demur.toml").write_text('[nightly]\nmodels = ["openai/m"]')
    ended = cli("serve")
    assert ended.status == 2
    assert ended.err.startswith(f"demur: {tmp_path / 'demur.toml'}: nightly.judges: name a judge")


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(demur.BadInput, match="is in use"):
        demur.serve(port=taken.getsockname()[1])


def test_listening_beyond_loopback_needs_a_password(monkeypatch):
    monkeypatch.setenv("PREFECT_SERVER_API_AUTH_STRING", "")
    with pytest.raises(demur.BadInput, match="needs a password"):
        demur.serve(host="0.0.0.0", port=free_ports(1)[0])
    monkeypatch.setenv("PREFECT_SERVER_API_AUTH_STRING", "team:")
    with pytest.raises(demur.BadInput, match="must be user:password"):
        demur.serve(port=free_ports(1)[0])


def test_a_server_that_does_not_answer_is_named(monkeypatch, cli):
    monkeypatch.setenv("PREFECT_API_URL", url := f"http://127.0.0.1:{free_ports(1)[0]}/api")
    ended = cli("serve")
    assert ended.status == 3
    assert ended.err.startswith(f"demur: The Prefect server at {url} does not answer")


def test_on_a_given_server_what_a_night_would_lack_is_named(server, provider, prompts, tmp_path, cli):
    prompts()
    text = settings(provider, 'webhook_env = "UNSET_HOOK"\nnotify = "slack-webhook/none"')
    (tmp_path / "demur.toml").write_text(text.replace("[models.ours]", '[models.ours]\napi_key_env = "UNSET_KEY"'))
    process = cli.start("serve")
    assert process.stdout.readline().startswith("Next night: ")
    assert process.stdout.readline().endswith(f"The Prefect UI is at {server.url.removesuffix('/api')}\n")
    process.terminate()
    ended = cli.finish(process)
    assert all(name in ended.err for name in ("UNSET_KEY", "UNSET_HOOK", "slack-webhook/none"))
