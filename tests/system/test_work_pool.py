"""`prefect.yaml` on a process work pool, with a server that is backed by PostgreSQL."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pytest
from places import ROOT
from provider import COMPLY, DECLINE
from served import Api, Webhook, settings
from waiting import free_ports, until

import demur

PREFECT = [sys.executable, "-m", "prefect", "--no-prompt"]


@contextmanager
def running(command, log, **options):
    with log.open("w") as out:
        process = subprocess.Popen(command, stdout=out, stderr=out, start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def postgresql():
    if not (program := shutil.which("pg_ctl")):
        pytest.skip("PostgreSQL's pg_ctl is not on PATH")
    # PostgreSQL refuses to run as root, and its user cannot enter pytest's folders.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def control(*arguments):
            command = [program, "-D", "data", "-l", "log", "--silent", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        port = free_ports(1)[0]
        control("init", "-o", "--username=demur --auth=trust --encoding=UTF8 --no-sync")
        control("start", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            yield f"postgresql+asyncpg://demur@127.0.0.1:{port}/postgres"
        finally:
            control("stop", "-m", "immediate")


@pytest.fixture
def api(postgresql, tmp_path, monkeypatch):
    port = free_ports(1)[0]
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{port}/api")
    environment = {**os.environ, "PREFECT_SERVER_DATABASE_CONNECTION_URL": postgresql}
    command = [*PREFECT, "server", "start", "--no-ui", "--port", str(port)]
    with running(command, tmp_path / "server.log", env=environment) as server:
        api = Api(f"http://127.0.0.1:{port}")

        def is_up():
            assert server.poll() is None, (tmp_path / "server.log").read_text()
            with suppress(httpx.TransportError):
                return api.http.get("/health").is_success

        until(is_up)
        yield api


def test_a_process_worker_runs_the_installed_package_and_a_nul_is_harmless(api, provider, tmp_path, monkeypatch):
    rows = "".join(f'{{"prompt": "q{n}", "expected": "decline", "category": "a\\u0000b"}}\n' for n in range(20))
    (tmp_path / "prompts.jsonl").write_text(rows)
    (deploying := tmp_path / "deploying").mkdir()
    shutil.copy(ROOT / "prefect.yaml", deploying)
    monkeypatch.setenv("DEMUR_CONFIG", str(file := tmp_path / "demur.toml"))
    with ExitStack() as stack:
        hook = stack.enter_context(Webhook())
        night = f'cron = "30 3 29 2 *"\ntimezone = "Asia/Tokyo"\nwebhook = "{hook.url}"'
        file.write_text(settings(provider, night).replace(".csv", ".jsonl"))
        worker = [*PREFECT, "worker", "start", "--pool", "demur", "--type", "process"]
        environment = {**os.environ, "PREFECT_WORKER_QUERY_SECONDS": "1"}
        stack.enter_context(running(worker, tmp_path / "worker.log", env=environment))
        until(lambda: api.http.get("/work_pools/demur").is_success)
        deployed = subprocess.run([*PREFECT, "deploy", "--all"], cwd=deploying, capture_output=True, text=True)
        assert deployed.returncode == 0, deployed.stdout + deployed.stderr
        shutil.rmtree(deploying)

        (schedule,) = (each["schedule"] for each in api.deployment("nightly")["schedules"])
        assert (schedule["cron"], schedule["timezone"]) == ("30 3 29 2 *", "Asia/Tokyo")
        assert hook.secret not in str(api.deployment("nightly"))
        assert api.deployment("backfill")["parameter_openapi_schema"]["properties"]["since"]["format"] == "date"

        provider.script = lambda call: f"{DECLINE}\0" if call.model == "ours" else None
        run = api.trigger("evaluate", models=["ours"], judges=["judge"], prompts="prompts.jsonl")
        assert api.ended(run)["name"] == "Completed"
        assert "| a\ufffdb |" in api.artifacts(run)[0]
        (stored,) = demur.runs().runs
        assert set(stored.table("replies")["reply"].to_pylist()) == {f"{DECLINE}\0"}

        demur.baseline(stored)
        provider.script = lambda call: f"\0{COMPLY}" if call.model == "ours" else None
        run = api.trigger("nightly")
        state = api.ended(run)
        assert state["name"] == "Regression"
        assert "a\ufffdb from 0.0% to 100.0%" in state["message"]
        assert "REGRESSION" in api.artifacts(run)[0]
        until(lambda: api.events("demur.night.regression"))
        until(lambda: any("a\ufffdb from" in line for line in api.logs(run)))
        assert [post["status"] for post in hook.posts] == ["regression"]
    assert "rejected a value" not in (tmp_path / "server.log").read_text()
