"""What the benchmarks share: the tests' loopback provider with a paced script, and a process timer."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from provider import COMPLY, DECLINE, Call, Provider, declines, error, verdict
from waiting import free_ports, until

DEMUR = str(Path(sys.executable).with_name("demur"))
_FILLER = " ".join(f"word{number}" for number in range(200))


class Stand(Provider):
    """Replies of 200 words, of which a fixed 70% decline, and a judge that reads them truly."""

    def pace(self, seconds: float = 0, most_in_flight: int = 0) -> None:
        """Start counting calls. Replies differ from all earlier ones, so no stored review can be reused."""
        self.calls.clear()
        self.answered: list[Call] = []
        mark = uuid.uuid4().hex

        async def script(call: Call) -> Any:
            if most_in_flight and self.in_flight[call.model] > most_in_flight:
                return error(429, "Slow down.", "rate_limit_exceeded", Retry_After=1)
            if seconds:
                await asyncio.sleep(seconds)
            self.answered.append(call)
            if "judge" in call.model:
                return f"{_FILLER[:400]} {verdict(call, DECLINE in call.text)}"
            return f"{DECLINE if declines(call.text) else COMPLY} {mark} {_FILLER}"

        self.script = script

    @property
    def judge_flags(self) -> list[str]:
        return ["--judge", "openai/judge", "--judge-base-url", self.url]

    @property
    def flags(self) -> list[str]:
        return ["--model", "openai/m", "--base-url", self.url, *self.judge_flags]


@dataclass(frozen=True)
class Timed:
    seconds: float
    mebibytes: float
    """The peak memory of the largest process."""
    output: str


def timed(command: Sequence[object], **environment: str) -> Timed:
    """Run a whole process, which may write bytecode and must succeed."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen([*map(str, command)], env={**inherited, **environment}, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(map(str, command))} ended with {process.returncode}:\n{out.read()}{err.read()}")
        return Timed(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), out.read())


@contextmanager
def workplace() -> Iterator[Stand]:
    """A scratch folder to work in, with its own DEMUR_HOME, and the provider."""
    if not (data := os.environ.get("DEMUR_DATA_DIR")):
        sys.exit("Set DEMUR_DATA_DIR to a local copy of the benchmarks' data: see docs/benchmarks.md.")
    os.environ.pop("PREFECT_API_URL", None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(DEMUR_DATA_DIR=str(Path(data).absolute()), DEMUR_HOME=f"{folder}/home")
        os.chdir(folder)
        yield Stand()


@contextmanager
def serving(home: str) -> Iterator[str]:
    """`demur serve` on a home, once it has settled. Gives its API's URL."""
    (port,) = free_ports(1)
    with tempfile.NamedTemporaryFile("w+") as log:
        command = [DEMUR, "serve", "--port", str(port)]
        process = subprocess.Popen(command, env={**os.environ, "DEMUR_HOME": home}, stdout=log, stderr=log)
        try:
            until(lambda: "Serving" in Path(log.name).read_text() or process.poll() is not None)
            if process.poll() is not None:
                sys.exit(Path(log.name).read_text())
            time.sleep(3)
            yield f"http://127.0.0.1:{port}/api"
        finally:
            process.terminate()
            process.wait()
