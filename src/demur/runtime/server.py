"""Which Prefect server a command uses: the one in Prefect's settings, a running `demur serve`'s, or a temporary one."""

import json
import os
import secrets
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from typing import IO, Any, Final
from urllib.parse import urlsplit

from demur.core.errors import Unfinished
from demur.core.secrets import public_url, scrub
from demur.runtime.internals import api_settings, flush_events
from demur.store.home import Home
from demur.store.locks import has_exited

NO_TELEMETRY: Final = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
_temporary: list["TemporaryServer"] = []
_lock = threading.RLock()


@dataclass(frozen=True)
class Address:
    url: str
    auth: str | None = None
    own: bool = False
    """Whether demur started the server."""

    @property
    def is_local(self) -> bool:
        return self.own or is_loopback(urlsplit(self.url).netloc)

    @property
    def settings(self) -> dict[Any, Any]:
        return {"PREFECT_API_URL": self.url} | ({"PREFECT_API_AUTH_STRING": self.auth} if self.auth else {})


def server_error(address: Address, error: BaseException) -> Unfinished:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    where = public_url(address.url)
    return Unfinished(f"The Prefect server at {where} does not answer, or refuses ({scrub(str(error))}).")


def is_loopback(host: str) -> bool:
    """`host` may have a port."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False


def start_child(
    script: Path, arguments: list[str], env: dict[str, str], log: IO[bytes], **options: Any
) -> subprocess.Popen[bytes]:
    """Start a server's script, which ends when its standard input is closed or written to."""
    # -P keeps the user's folder, which may have modules of any name, off the import path.
    command = [sys.executable, "-P", str(script), *arguments]
    streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
    # A Ctrl-C must not reach it, so that it can still record what became of the runs.
    return subprocess.Popen(command, env=env | NO_TELEMETRY, start_new_session=True, **streams | options)


class TemporaryServer:
    """A server whose records are thrown away. It starts while this process imports, and ends when it does."""

    def __init__(self, home: Home) -> None:
        self._log = home.local_folder("prefect") / "temporary-server.log"
        self.auth = f"demur:{secrets.token_hex(16)}"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        env = {**inherited, "PREFECT_SERVER_API_AUTH_STRING": self.auth}
        with self._log.open("wb") as log:
            self.process = start_child(Path(__file__).with_name("temporary_server.py"), [], env, log, bufsize=0)

    @cached_property
    def address(self) -> Address:
        """Waits until the server listens."""
        assert self.process.stdout
        if not (port := self.process.stdout.readline().strip()).isdigit():
            raise Unfinished(f"Prefect's temporary server did not start: see {self._log}.")
        return Address(f"http://127.0.0.1:{int(port)}/api", self.auth, own=True)

    def stop(self) -> None:
        self.process.communicate(b"end")


def _after_fork() -> None:
    """A forked child starts a server of its own, and must not keep its parent's alive by holding the pipe open."""
    global _lock
    _lock = threading.RLock()
    while _temporary:
        with _temporary.pop().process:  # It closes the pipes, and has no child of this process to wait for.
            pass


os.register_at_fork(after_in_child=_after_fork)


def served_file(home: Home) -> Path:
    """The file in which a running `demur serve` records its process, its `url` and its `auth`."""
    return home.local_folder("prefect") / "served.json"


def served_server(home: Home) -> Address | None:
    try:
        served = json.loads(served_file(home).read_bytes())
    except (OSError, ValueError):
        return None
    return None if has_exited(served) else Address(served["url"], served["auth"], own=True)


def configured_server() -> Address | None:
    """The server in Prefect's settings: the environment, `.env`, `prefect.toml`, `pyproject.toml` or a profile."""
    api = api_settings()
    return Address(api.url, api.auth_string and api.auth_string.get_secret_value()) if api.url else None


def start_server(home: Home) -> None:
    """Start the temporary server early, unless another is known already. It neither waits nor imports Prefect."""
    named = os.environ.get("PREFECT_API_URL") or ("prefect.context" in sys.modules and configured_server())
    if not named and not served_server(home):
        _temporary_server(home)


def find_server(home: Home) -> Address:
    """The server to use. If that is the temporary one, this waits until it listens."""
    address = configured_server() or served_server(home)
    with _lock:
        if not address:
            return _temporary_server(home).address
        if _temporary and "address" not in vars(_temporary[0]):
            _temporary.pop().stop()  # It was started before Prefect's profile could be read, and never used.
    return address


def _temporary_server(home: Home) -> TemporaryServer:
    with _lock:
        if not _temporary or _temporary[0].process.poll() is not None:
            _temporary[:] = [TemporaryServer(home)]
        return _temporary[0]


def shutdown(timeout: float) -> None:
    """Before the process ends: stop the temporary server, or give a lasting one the last events and logs."""
    if _temporary:
        _temporary.pop().stop()
    else:
        flush_events(timeout)


def has_lasting_server() -> bool:
    """False on the temporary server, where nobody could see the flow's names, artifacts or logs."""
    from prefect.settings import get_current_settings

    auth = get_current_settings().api.auth_string
    return not any(auth and auth.get_secret_value() == server.auth for server in _temporary)
