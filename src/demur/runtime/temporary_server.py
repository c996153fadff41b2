"""The temporary Prefect server's process. It prints its port, and ends when its standard input does."""

import asyncio
import gc
import os
import shutil
import socket
import sys
import tempfile
from functools import partial

from demur.core.process import exit_with_parent
from demur.runtime.internals import create_tables, server_app


async def _serve() -> None:
    import httpx
    import uvicorn

    # The database lives for one command, so it gets the current schema directly, without seconds of migrations.
    await create_tables()
    # The first request builds the routes, which may as well happen while the client is still importing.
    app, login = server_app(ephemeral=True), os.environ["PREFECT_SERVER_API_AUTH_STRING"].partition(":")[::2]
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), auth=login) as client:
        await client.get("http://127.0.0.1/api/admin/version")
    # Without its lifespan it runs no background service, whose work nobody would see.
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off"))
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each response waits 40 ms for an ACK.
    os.write(1, b"%d\n" % listener.getsockname()[1])
    os.dup2(2, 1)
    asyncio.get_running_loop().call_later(3, gc.enable)
    await server.serve([listener])


def main() -> None:
    gc.disable()
    folder = tempfile.mkdtemp(prefix="demur-prefect-")
    # Prefect also reads settings from files in the working folder.
    os.chdir(folder)
    os.environ.update(
        PREFECT_HOME=folder,
        PREFECT_SERVER_UI_ENABLED="false",
        PREFECT_SERVER_DATABASE_MIGRATE_ON_START="false",
        PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
    )

    remove = partial(shutil.rmtree, folder, ignore_errors=True)
    exit_with_parent(remove)
    try:
        asyncio.run(_serve())
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        remove()
        os._exit(0)


if __name__ == "__main__":
    main()
