"""The process of `demur serve`'s Prefect server. It is given its socket, and ends when its standard input does."""

import asyncio
import os
import socket
import sys
from typing import Final

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from demur.core.process import end_with_parent, freeze_gc
from demur.runtime.internals import server_app
from demur.runtime.server import is_loopback

_ATTEMPTS: Final = 20


class OwnPagesOnly:
    """Keep other web pages out. CORS only hides answers: their plain POSTs and websockets would still arrive."""

    def __init__(self, app: ASGIApp, has_password: bool) -> None:
        self._app, self._has_password = app, has_password

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def confined(message: Message) -> None:
            if message["type"] == "http.response.start":
                policy = "frame-ancestors 'none'; connect-src 'self' data: blob:"
                MutableHeaders(scope=message)["Content-Security-Policy"] = policy
            await send(message)

        if scope["type"] == "lifespan" or self._admits(Headers(scope=scope)):
            await self._app(scope, receive, confined)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await PlainTextResponse("This server answers only its own pages.", 403)(scope, receive, send)

    def _admits(self, headers: Headers) -> bool:
        host = headers.get("host", "")
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            return False
        # A page whose name is made to point here counts as the same origin, but it does not know the password.
        return self._has_password or is_loopback(host)


class RetriedWhenBusy:
    """Prefect answers 503 when SQLite finds another write in its way. Its client tries again, but its UI does not."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].endswith("/create_flow_run"):
            return await self._app(scope, receive, send)
        body = await Request(scope, receive).body()
        for _ in range(_ATTEMPTS):
            answer = await self._attempt(scope, body, receive)
            if answer[0]["status"] != 503:
                break
            await asyncio.sleep(0.05)
        for message in answer:
            await send(message)

    async def _attempt(self, scope: Scope, body: bytes, receive: Receive) -> list[Message]:
        unread: list[Message] = [{"type": "http.request", "body": body}]
        answer: list[Message] = []

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def keep(message: Message) -> None:
            answer.append(message)

        try:
            await self._app(dict(scope), replay, keep)
        except Exception:
            # Starlette raises an error again after it has answered for it.
            if not answer:
                raise
        return answer


def main() -> None:
    freeze_gc()
    import uvicorn

    app = OwnPagesOnly(RetriedWhenBusy(server_app()), "PREFECT_SERVER_API_AUTH_STRING" in os.environ)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
    end_with_parent(lambda: setattr(server, "should_exit", True), grace=5)
    server.run([socket.socket(fileno=int(sys.argv[1]))])
    os._exit(0)


if __name__ == "__main__":
    main()
