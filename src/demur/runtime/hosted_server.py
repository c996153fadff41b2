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

from demur.core.process import exit_with_parent, freeze_gc
from demur.runtime.internals import server_app
from demur.runtime.server import is_loopback

_ATTEMPTS: Final = 20


class SameOriginOnly:
    """Keep other web pages out. CORS only hides responses: their plain POSTs and websockets would still arrive."""

    def __init__(self, app: ASGIApp, has_password: bool) -> None:
        self._app, self._has_password = app, has_password

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                policy = "frame-ancestors 'none'; connect-src 'self' data: blob:"
                MutableHeaders(scope=message)["Content-Security-Policy"] = policy
            await send(message)

        if scope["type"] == "lifespan" or self._admits(Headers(scope=scope)):
            await self._app(scope, receive, send_with_policy)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await PlainTextResponse("This server answers only its own pages.", 403)(scope, receive, send)

    def _admits(self, headers: Headers) -> bool:
        host = headers.get("host", "")
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            return False
        # With DNS rebinding a page counts as the same origin, but it does not know the password.
        return self._has_password or is_loopback(host)


class RetryWhenBusy:
    """Prefect responds with 503 when another write has locked SQLite. Its client retries, but its UI does not."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].endswith("/create_flow_run"):
            return await self._app(scope, receive, send)
        body = await Request(scope, receive).body()
        for _ in range(_ATTEMPTS):
            response = await self._attempt(scope, body, receive)
            if response[0]["status"] != 503:
                break
            await asyncio.sleep(0.05)
        for message in response:
            await send(message)

    async def _attempt(self, scope: Scope, body: bytes, receive: Receive) -> list[Message]:
        unread: list[Message] = [{"type": "http.request", "body": body}]
        response: list[Message] = []

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def capture(message: Message) -> None:
            response.append(message)

        try:
            await self._app(dict(scope), replay, capture)
        except Exception:
            # Starlette raises an error again after it has sent the error response.
            if not response:
                raise
        return response


def main() -> None:
    freeze_gc()
    import uvicorn

    app = SameOriginOnly(RetryWhenBusy(server_app()), "PREFECT_SERVER_API_AUTH_STRING" in os.environ)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
    exit_with_parent(lambda: setattr(server, "should_exit", True), grace=5)
    server.run([socket.socket(fileno=int(sys.argv[1]))])
    os._exit(0)


if __name__ == "__main__":
    main()
