"""The private parts of Dask are still what demur.runtime.dask.internals takes them for."""

import asyncio
import inspect
import io
import logging
import time
import warnings
from contextlib import suppress

import pytest
from waiting import until

distributed = pytest.importorskip("distributed", reason="the `dask` extra is not installed")

import dask  # noqa: E402

from demur.runtime.dask import internals  # noqa: E402

pytestmark = pytest.mark.timeout(120)


@pytest.fixture
def client():
    leases = {"lease-timeout": "1s", "lease-validation-interval": "100ms"}
    options = {"n_workers": 1, "processes": False, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with (
        dask.config.set({f"distributed.scheduler.locks.{name}": value for name, value in leases.items()}),
        distributed.LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def with_semaphore(client, work):
    """As in a task: the semaphore is made in the task's thread, and used on a loop that is not the worker's."""
    return client.submit(lambda: asyncio.run(work(internals.SchedulerSemaphore("test", 1))), pure=False).result()


def leases(client):
    return len(client.cluster.scheduler.extensions["semaphores"].leases["demur-test"])


def test_a_semaphore_takes_its_arguments_in_this_order():
    assert list(inspect.signature(distributed.Semaphore).parameters) == ["max_leases", "name", "scheduler_rpc", "loop"]


def test_a_semaphore_has_one_holder_at_a_time_and_keeps_a_text(client):
    async def count(semaphore):
        async def add():
            async with semaphore.held():
                await semaphore.write(await semaphore.read(default="") + "x")

        await asyncio.gather(add(), add(), add())
        text = await semaphore.read(default="")
        await semaphore._on_worker_loop(semaphore.close)
        return text

    assert with_semaphore(client, count) == "xxx"
    assert not client.cluster.scheduler.extensions["semaphores"].max_leases


def test_a_lease_that_is_kept_lapses(client):
    async def cancelled(semaphore):
        with suppress(asyncio.CancelledError):
            async with semaphore.held(kept_if_cancelled=True):
                assert semaphore._semaphore.refresh_leases is True
                raise asyncio.CancelledError
        return len(semaphore._semaphore._leases)

    assert with_semaphore(client, cancelled) == 1
    until(lambda: not leases(client))


def test_a_call_on_the_workers_has_a_timeout_and_ignores_errors(client, tmp_path):
    internals.run_on_workers(client, 60, lambda path: path.mkdir() or 1 / 0, tmp_path / "ran")
    assert (tmp_path / "ran").is_dir()

    async def slow():
        await asyncio.sleep(2)

    with pytest.raises(TimeoutError):
        internals.run_on_workers(client, 0.1, slow)


def test_what_a_client_raises_when_its_scheduler_has_gone(client):
    future = client.submit(time.sleep, 0, workers=["absent"])
    client.cluster.sync(client.cluster.scheduler.close)
    with pytest.raises(internals.SCHEDULER_GONE):
        future.result()


def test_dask_is_silenced_and_then_heard_again(monkeypatch):
    logger, handler = logging.getLogger("distributed"), logging.StreamHandler(printed := io.StringIO())
    monkeypatch.setattr(logger, "handlers", [handler])
    with warnings.catch_warnings(record=True) as warned:
        undo = internals.silence_dask()
        logger.critical("Silenced.")
        # The class that the client warns with.
        warnings.warn("Silenced.", distributed.client.version_module.VersionMismatchWarning, stacklevel=1)
        undo()
    logger.critical("Heard.")
    assert (printed.getvalue(), warned) == ("Heard.\n", [])
