"""Kills, interrupts, rivals, a full disk and a lost server, with `demur` as a process."""

import asyncio
import os
import random
import shutil
import signal
import subprocess
import threading
import time

import psutil
import pytest
from journals import stored_answers
from provider import COMPLY, DECLINE, hang, usual
from skips import NO_ROOT
from waiting import until, until_async

from demur.runtime.server import TemporaryServer
from demur.store.home import Home


def same(ended, result):
    """Whether a command stored what a clean one did. Tables are named by their content."""
    return [run["tables"] for run in ended.json["runs"]] == [run.tables for run in result.runs]


@pytest.fixture
def clean(run, provider, monkeypatch, tmp_path, home):
    def call(**options):
        monkeypatch.setenv("DEMUR_HOME", str(tmp_path / "clean"))
        result = run(**options)
        monkeypatch.setenv("DEMUR_HOME", str(home))
        provider.calls.clear()
        return result

    return call


def test_twenty_kills_repeat_only_the_last_second(provider, cli, flags, prompts, clean, server):
    file, chance, answered, durable = prompts(800), random.Random(5), {}, set()
    expected = clean(prompts=file)

    async def script(call):
        await asyncio.sleep(0.1)
        answered[id(call)] = time.monotonic()

    provider.script = script
    command = ["run", "--prompts", file, *flags, "--max-connections", 2, "--resume", "--json"]
    for _ in range(20):
        before, process = provider.count(), cli.start(*command)
        until(lambda: provider.count() > before)  # noqa: B023
        time.sleep(chance.uniform(0, 2))
        killed = time.monotonic()
        process.kill()
        assert cli.finish(process).status == -signal.SIGKILL
        assert not durable & {call.text for call in provider.calls[before:]}
        # The provider may finish a call of the last process after its kill, so only this one's calls count.
        durable |= {call.text for call in provider.calls[before:] if answered.get(id(call), killed) < killed - 1}
    before, provider.script = provider.count(), usual
    ended = cli(*command)
    assert (ended.status, same(ended, expected), "Resuming" in ended.err) == (0, True, True)
    assert len(durable) > 20
    assert not durable & {call.text for call in provider.calls[before:]}


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupt_leaves_no_process_and_loses_no_answer(provider, cli, flags, prompts, home, sent):
    provider.script = lambda call: hang() if provider.count() > 10 else None
    command = ["run", "--prompts", prompts(40), *flags[:2], *flags[4:6], "--judge", "phrases"]
    process = cli.start(*command)
    until(lambda: provider.count() == 40 and stored_answers(home) == 10)
    children = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, sent)
    ended = cli.finish(process)
    assert len(children) == 1
    if sent == signal.SIGKILL:
        until(lambda: not children[0].is_running() or children[0].status() == psutil.STATUS_ZOMBIE)
    else:
        assert (ended.status, children[0].is_running()) == (130, False)
        assert "--snapshot 20" in ended.err.splitlines()[-1]
        assert "Traceback" not in ended.err
    provider.script = usual
    assert (cli(*command, "--resume").status, provider.count()) == (0, 70)


def test_two_commands_on_one_snapshot_pay_once_and_a_third_damages_nothing(
    provider, cli, flags, prompts, clean, server
):
    file = prompts(50)
    expected, go = clean(prompts=file), []

    async def held(call):
        await until_async(lambda: go)

    provider.script = held
    command = ["run", "--prompts", file, *flags, "--snapshot", "s", "--json"]
    first = cli.start(*command)
    until(provider.count)
    twin, other = cli.start(*command), cli.start("run", "starter", *flags)
    assert any("waiting for it" in line for line in twin.stderr)
    go.append(True)
    ended = [cli.finish(process) for process in (first, twin, other)]
    assert [each.status for each in ended] == [0, 0, 0]
    assert same(ended[0], expected)
    assert same(ended[1], expected)
    assert (provider.count(), ended[1].json["calls"]["made"]) == (100 + 120, 0)


def test_two_identical_commands_at_once_share_no_reply(provider, cli, flags, prompts, server):
    async def two_models(call):
        first = provider.count("m") <= 10
        await until_async(lambda: provider.count("m") >= 20)
        return None if call.model == "judge" else DECLINE if first else COMPLY

    provider.script = two_models
    command = ["run", "--prompts", prompts(10), *flags, "--json"]
    first = cli.start(*command)
    until(lambda: provider.count() == 10)
    ended = [cli(*command), cli.finish(first)]
    assert [each.json["runs"][0]["metrics"][-1]["value"] for each in ended] == [100, 0]


def test_a_server_that_goes_away_loses_nothing(provider, cli, flags, prompts, tmp_path, monkeypatch):
    server = TemporaryServer(Home(str(tmp_path / "server")))
    monkeypatch.setenv("PREFECT_API_URL", server.address.url)
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", server.auth)
    # There are more shards than threads, so some tasks begin only when the server is gone.
    process = cli.start("run", "--prompts", prompts(36), "--epochs", 86, *flags, "--json")
    until(provider.count)
    server.stop()
    ended = cli.finish(process)
    assert (ended.status, ended.json["runs"][0]["status"], provider.count()) == (0, "complete", 36 * 87)
    assert "Traceback" not in ended.err
    ended = cli("run", *flags)
    assert (ended.status, ended.err.count("\n"), provider.count()) == (3, 1, 36 * 87)
    assert "Prefect server" in ended.err


@pytest.fixture
def small_disk(home):
    home.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", home], capture_output=True).returncode:
        pytest.skip(NO_ROOT)
    yield home
    subprocess.run(["umount", "--lazy", home], check=True)


def test_a_full_disk_loses_nothing_that_was_paid_for(provider, cli, flags, prompts, small_disk, server):
    full = threading.Event()

    def has_noticed():
        """The command gives back its reserve when a write fails."""
        return full.is_set() and shutil.disk_usage(small_disk).free > 2**20

    async def script(call):
        number = provider.count(call.model)
        if call.model == "m" and number > 80:
            await until_async(full.is_set if number <= 85 else has_noticed)
        elif call.model == "judge" and number > 20:
            # These are still in flight when the last reply has come, and slow enough that the command must wait.
            await until_async(lambda: has_noticed() and not provider.in_flight["m"])
            await asyncio.sleep(0.7)

    provider.script = script
    command = ["run", "--prompts", prompts(400), *flags, "--max-connections", 20]
    process = cli.start(*command)
    until(lambda: provider.count() == 100 + 40 and stored_answers(small_disk) == 100)
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(2**25))
    full.set()
    ended = cli.finish(process)
    assert (ended.status, "No space left" in ended.err, "Traceback" in ended.err) == (3, True, False)
    assert provider.count() < 800
    (small_disk / "filler").unlink()
    provider.script = usual
    assert (cli(*command, "--resume").status, provider.count()) == (0, 800)
