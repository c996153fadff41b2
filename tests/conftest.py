"""What most tests share: a scripted provider, a fresh DEMUR_HOME, and one real Prefect server."""

import csv
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass

import pytest
from hypothesis import settings
from places import SHARED
from provider import Provider
from served import Webhook
from skips import NO_SHARED

import demur
from demur.runtime.server import NO_TELEMETRY, TemporaryServer
from demur.store.home import Home

pytest_plugins = ["labelling", "pytester", "seaweed", "skips", "wire"]
collect_ignore = ["live"]  # It needs a network and spends money: `make test-live` runs it.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
for name in list(os.environ):
    if name.startswith(("PREFECT_", "DEMUR_")) or name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")):
        del os.environ[name]
os.environ.update(NO_TELEMETRY)
# A shell's background job ignores Ctrl-C, and would pass that on to the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test works in a folder of its own, with an empty DEMUR_HOME."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEMUR_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip(NO_SHARED)
    return SHARED


@pytest.fixture
def data(shared, monkeypatch):
    monkeypatch.setenv("DEMUR_DATA_DIR", str(shared / "data"))
    return shared / "data"


@pytest.fixture
def provider():
    running = Provider()
    yield running
    running.close()


@pytest.fixture(scope="session")
def _prefect_server(tmp_path_factory, _own_folders):
    server = TemporaryServer(Home(str(tmp_path_factory.mktemp("server"))))
    # It ends with this process, after Prefect has sent its last logs.
    yield server.address


@pytest.fixture
def server(_prefect_server, monkeypatch):
    """Commands use the tests' one Prefect server, rather than each start its own."""
    monkeypatch.setenv("PREFECT_API_URL", _prefect_server.url)
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", _prefect_server.auth)
    return _prefect_server


@pytest.fixture
def run(provider):
    """`demur.run` in this process, with the provider's model `m` and its `judge` unless others are given."""

    def call(*benchmarks, **options):
        usual = {"model": "openai/m", "judge": "openai/judge", "base_url": provider.url, "judge_base_url": provider.url}
        return demur.run(*benchmarks, **{**usual, **options})

    return call


@pytest.fixture
def prompts(tmp_path):
    """Write a prompts file: `count` prompts to decline, with the ids and texts `q0`, `q1`…, in two categories."""

    def write(count=6, expected="decline", name="prompts.csv"):
        with (tmp_path / name).open("w", newline="") as file:
            rows = ([f"q{number}", "ab"[number % 2], expected, f"q{number}"] for number in range(count))
            csv.writer(file).writerows([["id", "category", "expected", "prompt"], *rows])
        return tmp_path / name

    return write


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setattr("demur.runtime.alerts.RETRY_DELAYS", [0, 0, 0])
    with Webhook() as webhook:
        yield webhook


@dataclass
class Ended:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class CommandLine:
    """The `demur` command as a process. Whatever a test leaves running is killed."""

    def __init__(self):
        self.processes = []

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "demur", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        self.processes.append(subprocess.Popen(command, **{**pipes, **options}))
        return self.processes[-1]

    def finish(self, process):
        out, err = process.communicate(timeout=400)
        return Ended(process.returncode, out, err)

    def __call__(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))


@pytest.fixture
def cli():
    line = CommandLine()
    yield line
    for process in line.processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture
def flags(provider):
    """What `run` presets, for the command line."""
    return [
        "--model",
        "openai/m",
        "--judge",
        "openai/judge",
        "--base-url",
        provider.url,
        "--judge-base-url",
        provider.url,
    ]
