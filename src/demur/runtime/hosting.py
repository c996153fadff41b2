"""Starting and stopping the Prefect server of `demur serve`, with its database in DEMUR_HOME."""

import errno
import os
import socket
from ipaddress import ip_address
from pathlib import Path
from typing import Final

import httpx

from demur.core.errors import BadInput, Unfinished
from demur.runtime.server import Address, served_file, served_server, start_child
from demur.store.home import Home
from demur.store.locks import this_process

_PASSWORD: Final = "PREFECT_SERVER_API_AUTH_STRING"
_START_SECONDS: Final = 600


class HostedServer:
    """It starts in the background, and ends on `close` or with this process."""

    def __init__(self, home: Home, host: str, port: int) -> None:
        if running := served_server(home):
            raise BadInput(f"`demur serve` already runs for {home}, at {running.url.removesuffix('/api')}.")
        folder, auth = home.local_folder("prefect"), os.environ.get(_PASSWORD) or None
        if auth and not all(auth.partition(":")):
            raise BadInput(f"{_PASSWORD} must be user:password.")
        self.log, self._served = folder / "server.log", served_file(home)
        with _listen(host, port, auth is not None) as listener, self.log.open("ab") as log:
            origin = _origin(listener)
            self.address = Address(f"{origin}/api", auth, own=True)
            settings = {
                "PREFECT_HOME": str(folder),
                "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": origin,
                "PREFECT_SERVER_UI_API_URL": "/api",
                "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
                # By default the UI is copied into Prefect's own folder, which may be read-only.
                "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
                "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
            }
            env = {name: value for name, value in os.environ.items() if value} | settings
            script, fd = Path(__file__).with_name("hosted_server.py"), listener.fileno()
            self._process = start_child(script, [str(fd)], env, log, cwd=folder, pass_fds=[fd], stdout=log)
        Home(str(folder)).write_json(self._served.name, {**this_process(), "url": self.address.url, "auth": auth})

    def wait_until_ready(self) -> None:
        try:
            httpx.get(f"{self.address.url}/health", timeout=_START_SECONDS, trust_env=False).raise_for_status()
        except httpx.HTTPError:
            raise Unfinished(f"The Prefect server did not start: see {self.log}.") from None

    def check(self) -> None:
        if self._process.poll() is not None:
            raise Unfinished(f"The Prefect server has stopped: see {self.log}.")

    def close(self) -> None:
        self._served.unlink(missing_ok=True)
        self._process.communicate(b"end")


def _listen(host: str, port: int, has_password: bool) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if not has_password and not ip_address(address[0]).is_loopback:
            raise BadInput(f"To listen on {host}, the server needs a password: set {_PASSWORD} to user:password.")
        return socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            remedy = "give another --port, or set PREFECT_API_URL to use a Prefect server that is there"
            raise BadInput(f"Port {port} is in use: {remedy}.") from None
        raise BadInput(f"The server cannot listen on {host}, port {port}: {error}.") from None


def _origin(listener: socket.socket) -> str:
    """Where this machine reaches the listener."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
