"""The private parts of Prefect are still what demur.runtime.internals takes them for.

The `server` fixture starts the temporary server, and so tests `server_app` and `create_tables`.
"""

import asyncio
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import AsyncMock
from zoneinfo import ZoneInfo

import pytest

from demur.runtime import internals
from demur.store.commands import Command
from demur.store.home import Home


@pytest.fixture
def engine(server):
    """Prefect is imported no sooner than here, when it has a home of the tests' own."""
    from prefect.settings import temporary_settings

    from demur.runtime.internals import engine

    with temporary_settings(server.settings):
        yield engine


def stand_in():
    pass


def test_what_starts_a_server_does_not_import_prefect():
    modules = ", ".join(f"demur.runtime.{name}" for name in ("server", "schedule", "temporary_server", "hosted_server"))
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'prefect' not in sys.modules"], check=True)


def test_settings_are_read_anew_unless_the_caller_has_entered_some(monkeypatch):
    from prefect import context
    from prefect.settings import temporary_settings

    assert context.get_settings_context() is context.GLOBAL_SETTINGS_CONTEXT
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1/later")
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", "a:b")
    api = internals.api_settings()
    assert (api.url, api.auth_string.get_secret_value()) == ("http://127.0.0.1/later", "a:b")
    with temporary_settings({"PREFECT_API_URL": "http://127.0.0.1/entered"}):
        assert internals.api_settings().url == "http://127.0.0.1/entered"


def test_the_scheduler_gives_the_next_date():
    (date,) = internals.next_dates("0 2 * * *", "Asia/Tokyo")
    assert date.astimezone(ZoneInfo("Asia/Tokyo")).hour == 2
    assert date - datetime.now(UTC) <= timedelta(days=1)
    assert internals.next_dates("nightly", "UTC") == internals.next_dates("0 0 30 2 *", "UTC") == []


def test_a_task_is_cached_in_the_home_unless_it_says_otherwise(engine):
    from prefect import flow

    from demur.runtime.cache import Output, cached_task

    class Context:
        home = Home(str(Path.cwd() / "home"))
        command = Command(home, "id", "folder", "claim", "snapshot", 0, resumed=False)

    ran = []

    @cached_task(1, lambda context, name: name)
    def stage(context, name):
        ran.append(name)
        return Output(tables=[], complete=name == "complete")

    task = engine.cached_in(Context.home, stage)
    flow(lambda: [task(Context, name) for name in ("complete", "failed") * 2], name="cached")()
    assert ran == ["complete", "failed", "failed"]
    assert len(list(Context.home.local_folder("prefect/cache").glob("stage-*"))) == 1
    assert pickle.loads(pickle.dumps(task.result_storage)) == task.result_storage


def test_prefect_asks_the_cache_to_resolve_its_paths(engine, home):
    from prefect.results import ResultStore

    record = ResultStore(result_storage=engine.TaskCache(home=str(home))).create_result_record(1, key="key")
    assert Path(record.metadata.storage_key) == Home(str(home)).local_folder("prefect/cache") / "key"


def test_a_flows_context_travels_without_its_function_and_parameters(engine, server):
    from prefect import flow
    from prefect.context import FlowRunContext
    from prefect.settings import get_current_settings, temporary_settings

    @flow
    def sender(plan):
        assert FlowRunContext.get().parameters == {"plan": plan}
        with engine.flow_context_with(stand_in):
            return engine.serialize_context()

    sent = sender("large")
    with temporary_settings({"PREFECT_API_URL": "http://127.0.0.1/other"}), engine.hydrated_context(sent):
        context = FlowRunContext.get()
        assert (context.flow.name, context.flow.fn, context.parameters or {}) == ("sender", stand_in, {})
        assert get_current_settings().api.url == server.url


def test_a_flow_run_has_a_link_and_a_log_that_flushing_delivers(engine):
    from prefect import flow, get_client
    from prefect.client.schemas.filters import LogFilter
    from prefect.context import FlowRunContext
    from prefect.events.worker import EventsWorker

    run = flow(lambda: FlowRunContext.get().flow_run, name="logged")()
    assert engine.url_for(run).endswith(f"/runs/flow-run/{run.id}")
    engine.flow_run_logger(run).error("Not told.")
    assert "prefect.flow_engine" in sys.modules
    worker = EventsWorker.instance()
    assert internals.flush_events(30)
    assert EventsWorker.instance() is not worker
    with get_client(sync_client=True) as client:
        logs = client.read_logs(LogFilter(flow_run_id={"any_": [run.id]}))
    assert "Not told." in [log.message for log in logs]


def test_a_coroutine_is_run_with_or_without_an_event_loop(engine):
    async def inside():
        return engine.run_coro_as_sync(asyncio.sleep(0, "done"))

    assert engine.run_coro_as_sync(asyncio.sleep(0, "done")) == asyncio.run(inside()) == "done"


@pytest.mark.timeout(120)
def test_a_runner_is_stopped_from_another_thread(engine, monkeypatch):
    from prefect.client.orchestration import PrefectClient
    from prefect.runner import Runner

    # The temporary server has no background services, which this request needs.
    monkeypatch.setattr(PrefectClient, "get_scheduled_flow_runs_for_deployments", AsyncMock(return_value=[]))
    runner, ended = Runner("stopped", query_seconds=1, pause_on_shutdown=False), Future()

    def work():
        try:
            ended.set_result(asyncio.run(runner.start()))
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
    engine.stop_runner(runner, ended)
    ended.result()
    assert runner.last_polled
