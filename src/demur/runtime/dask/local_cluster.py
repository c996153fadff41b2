"""The process of a Dask cluster on this machine. It writes how to reach it, and ends when its standard input does.

In a process of its own, Dask neither runs the user's script again for each worker, nor prints to the user's terminal.
"""

import os
import pickle
import shutil
import signal
import sys
import time
from typing import Any, Final

from demur.core.process import exit_with_parent, freeze_gc

# How long workers get to find that their flow was killed, and to store the responses that they hold.
_GRACE_SECONDS: Final = 1.5
_SETTINGS: Final = {
    # Workers are copies of one process that has done the slow imports.
    "distributed.worker.multiprocessing-method": "forkserver",
    "distributed.worker.profile.enabled": False,
    "distributed.worker.http.routes": [],
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.locks.lease-timeout": "15s",
    "distributed.scheduler.locks.lease-validation-interval": "1s",
    # Dask would give each worker one thread for a local model's arithmetic.
    "distributed.nanny.pre-spawn-environ.OMP_NUM_THREADS": None,
    "distributed.nanny.pre-spawn-environ.MKL_NUM_THREADS": None,
}

freeze_gc()


def _start(folder: str, workers: int, imports: list[str]) -> Any:
    import multiprocessing.forkserver

    # This module comes first for its `freeze_gc`, and Dask imports pandas to report its version.
    multiprocessing.set_forkserver_preload(["demur.runtime.dask.local_cluster", "distributed", "pandas", *imports])
    multiprocessing.forkserver.ensure_running()
    import dask

    dask.config.set(_SETTINGS)
    from distributed import LocalCluster

    return LocalCluster(  # type: ignore[no-untyped-call]
        n_workers=workers,
        threads_per_worker=4,
        memory_limit=0,
        host="127.0.0.1",
        # Whoever can talk to Dask can run code with the user's keys, so it takes a certificate made for this command.
        security=True,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=folder,
    )


def main() -> None:
    to_parent = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    folder = os.environ["TMPDIR"]  # Made for this cluster. Whichever of the two processes lives longer removes it.

    def end() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)

    def wait() -> None:
        if not os.read(0, 1):  # The parent was killed.
            time.sleep(_GRACE_SECONDS)

    watcher = exit_with_parent(end, wait=wait)
    try:
        cluster = _start(folder, int(sys.argv[1]), sys.argv[2:])
        with to_parent:
            pickle.dump((cluster.scheduler_address, cluster.security), to_parent)
        watcher.join()
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        end()


if __name__ == "__main__":
    main()
