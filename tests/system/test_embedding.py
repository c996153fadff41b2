"""demur inside another program, which forks, has threads, and keeps its own settings."""

import json
import subprocess
import sys
import textwrap

import psutil
import pytest
from places import SUPPORT
from provider import usual
from waiting import until, until_async

PRELUDE = """
import gc, json, logging, multiprocessing, os, sys
import demur, psutil

sys.path.append(sys.argv[2])

def run(model):
    result = demur.run(prompts="prompts.csv", model=f"openai/{model}", judge="phrases", base_url=sys.argv[1])
    return result.runs[0].status
"""


@pytest.fixture
def script(provider, prompts):
    """Run a program that has `run(model)`, and give the JSON that it prints. It must print nothing else."""
    prompts()

    def call(text):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(text), provider.url, SUPPORT]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=400)
        assert (ended.returncode, ended.stderr) == (0, "")
        return json.loads(ended.stdout)

    return call


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_forked_children_and_their_parent_all_run(script, provider):
    statuses, servers = script("""
        def run_in_pool(model):
            return run(model), psutil.Process().children()[0].pid

        statuses = [run("before")]
        servers = [child.pid for child in psutil.Process().children()]
        if not (pid := os.fork()):
            status = run("child")
            gc.collect()
            sys.exit(status != "complete")  # With Python's exit handlers, which close LiteLLM's connections.
        assert os.waitpid(pid, 0)[1] == 0
        statuses.append(run("between"))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            status, server = pool.apply(run_in_pool, ["pool"])
        print(json.dumps([[*statuses, status, run("after")], [*servers, server]]))
    """)
    assert statuses == ["complete"] * 4
    # A connection that the child had spoilt would show as a call made twice.
    assert [provider.count(model) for model in ("before", "child", "between", "pool", "after")] == [6] * 5
    until(lambda: not any(map(is_running, servers)))


def test_overlapping_threads_leave_the_programs_settings_as_they_were(script, provider, tmp_path, monkeypatch):
    async def first_in_is_first_out(call):
        (tmp_path / f"{call.model}.began").touch()
        await until_async((tmp_path / {"first": "second.began", "second": "first.ended"}[call.model]).exists)
        return usual(call)

    provider.script = first_in_is_first_out
    monkeypatch.delenv("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY")
    before, after, statuses, servers = script("""
        from concurrent.futures import ThreadPoolExecutor
        from prefect import flow
        from waiting import until

        def settings():
            found = {name: value for name, value in os.environ.items() if not name.startswith("LITELLM_")}
            levels = [handler.level for handler in logging.getLogger().handlers]
            return found | {"gc": [gc.get_threshold(), gc.isenabled()], "gil": sys.getswitchinterval(), "log": levels}

        import demur.models.api.provider, demur.flows.evaluate
        gc.set_threshold(701, 11, 12)
        before = settings()
        with ThreadPoolExecutor() as pool:
            first = pool.submit(run, "first")
            until(lambda: os.path.exists("first.began") or first.done())
            second = pool.submit(run, "second")
            statuses = [first.result()]
            open("first.ended", "w").close()
            statuses.append(second.result())
        print(json.dumps([before, settings(), statuses, len(psutil.Process().children())]))
    """)
    assert after == before
    assert (statuses, servers) == (["complete"] * 2, 1)


def test_no_command_stays_in_memory(script, tmp_path):
    # With no HTTP call, since the client's timers hold their task's variables until asyncio clears them out.
    (tmp_path / "replies.csv").write_text("id,reply\nq0,No.")
    left = script("""
        import time

        for _ in range(3):
            demur.run(prompts="prompts.csv", model="m", replies="replies.csv", judge="phrases")
        from demur.pipeline.context import Context

        def contexts():
            gc.collect()
            return sum(type(each) is Context for each in gc.get_objects())

        deadline = time.monotonic() + 60
        while contexts() > 1 and time.monotonic() < deadline:
            time.sleep(0.05)
        print(contexts())
    """)
    assert left <= 1  # Prefect's own threads may keep the run that started them.
