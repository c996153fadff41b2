"""The page's server: on loopback, and only for whoever has its address."""

import logging
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock
from typing import Any, Final
from urllib.parse import unquote

from demur.core.errors import BadInput, DemurError
from demur.core.secrets import scrub
from demur.reporting.html.document import document, encoded
from demur.reporting.html.labelling import store_change
from demur.reporting.html.site import Site
from demur.store.home import Home

_LOOPBACK: Final = "127.0.0.1"
_HEADERS: Final = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Viewer(ThreadingHTTPServer):
    def __init__(self, home: Home, port: int) -> None:
        try:
            super().__init__((_LOOPBACK, port), _Handler)
        except OSError as error:
            raise BadInput(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from None
        # Loopback is open to the machine's other users, and stored replies are not.
        self.token = secrets.token_urlsafe(24)
        self.url = f"http://{_LOOPBACK}:{self.server_port}/{self.token}/"
        self._home = home
        self._site: Site | None = None
        self._lock = Lock()

    def resource(self, name: str) -> Any:
        """The page asks for the index first, so reloading it shows the runs that have been stored since."""

        def read() -> Any:
            if name == "index" or self._site is None:
                self._site = Site.of_everything(self._home)
            return self._site.resource(name)

        return self._guarded(read)

    def store(self, body: bytes) -> Any:
        """After a correction, the page asks for the index again."""
        return self._guarded(lambda: store_change(self._home, body))

    def _guarded(self, work: Callable[[], Any]) -> Any:
        with self._lock:
            try:
                return work()
            except DemurError as error:
                return {"problem": str(error)}
            except Exception as error:  # Each filesystem has errors of its own.
                logging.getLogger("demur").debug("A request failed", exc_info=True)
                return {"problem": scrub(f"{type(error).__name__}: {error}")}


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        if (name := self._name()) is None:
            self._send(HTTPStatus.FORBIDDEN, "text/plain", b"Open the whole address that `demur view` printed.\n")
        elif name:
            self._send(HTTPStatus.OK, "application/json", encoded(self.server.resource(unquote(name))))
        else:
            self._send(HTTPStatus.OK, "text/html", document().encode())

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        body = self.rfile.read(int(length)) if re.fullmatch("[0-9]{1,5}", length) else None
        # A browser names the page that sends a request, and a form on another site cannot send JSON.
        is_own = self.headers.get("Origin") == f"http://{self.headers.get('Host')}"
        if self._name() == "store" and is_own and self.headers.get_content_type() == "application/json" and body:
            self._send(HTTPStatus.OK, "application/json", encoded(self.server.store(body)))
        else:
            self.close_connection = True
            self._send(HTTPStatus.FORBIDDEN, "text/plain", b"Only the page of `demur view` can store labels.\n")

    def _name(self) -> str | None:
        """What follows the token. None if the token or the host is wrong."""
        token, slash, name = self.path.partition("?")[0].removeprefix("/").partition("/")
        # Any other host name means DNS rebinding. Another port is fine, since a tunnel changes it.
        local = self.headers.get("Host", "").partition(":")[0].lower() in (_LOOPBACK, "localhost")
        return name if local and slash and secrets.compare_digest(token.encode(), self.server.token.encode()) else None

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        headers = {**_HEADERS, "Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Each line would hold the token."""
