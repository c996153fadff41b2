"""A `python/…` model: the team's own function, from messages to a reply."""

import asyncio
import inspect
import sys
import traceback
import uuid
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, Final

from demur.core.calls import CallError, Cause, Request, Response
from demur.core.config import ModelConfig
from demur.core.errors import PLUGIN_ERRORS, BadInput
from demur.core.functions import PREFIX
from demur.core.messages import Message
from demur.core.protocols import Model
from demur.core.text import digest, digest_bytes
from demur.models.replies import response_from

_MAX_THREADS: Final = 10_000
"""As many as `--max-connections` allows. Only those that the limiter lets work are ever started."""
_tokens: dict[int, str] = {}


class PythonModel(Model):
    kind = "python"
    runs_code = True
    takes = frozenset()

    def __init__(self, name: str, config: ModelConfig, folder: Path | None) -> None:
        """It runs none of the user's code yet."""
        self._passed: Callable[..., Any] | None = getattr(name, "function", None)
        super().__init__(str.__str__(name), config)
        self.config = config.model_copy(update={"base_url": None, "api_key_env": None})
        self.free = bool(config.price and not config.price.of(1, 1))
        self._token = self._passed and _token_for(self._passed)
        self._module, _, self._attribute = self.target.removeprefix(PREFIX).rpartition(":")
        if not (self._module and self._attribute):
            raise BadInput(f"{name} names no function: write it as python/bot.py:ask or python/package.module:ask.")
        # A name in demur.toml is looked for beside that file first.
        folders = [Path.cwd(), *filter(None, [folder])]
        self._folders = folders if name == config.model else folders[::-1]

    def more_identity(self) -> dict[str, Any]:
        return {"object": self._token}

    def check(self) -> None:
        self._load()

    def open(self) -> None:
        self._function = self._load()
        self._threads = ThreadPoolExecutor(_MAX_THREADS, "demur-python")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def generate(self, request: Request) -> Response:
        messages, shown = request.messages, [dict(message) for message in request.messages]
        try:
            if inspect.iscoroutinefunction(self._function):
                value = self._call(messages)
            else:
                value = await asyncio.wrap_future(self._threads.submit(self._call, messages))
            value = await value if inspect.isawaitable(value) else value
            value = "".join([piece async for piece in value]) if isinstance(value, AsyncIterator) else value
        except PLUGIN_ERRORS as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            detail = f"{self.error_text(error, shown)}, at {Path(place.filename).name} line {place.lineno}"
            throttled = getattr(error, "status_code", None) == 429
            raise CallError(Cause.THROTTLED if throttled else Cause.TRANSIENT, detail) from None
        if isinstance(value, Response):
            return value
        return response_from(value.model_dump() if hasattr(value, "model_dump") else value, "the function returned")

    def _call(self, messages: list[Message]) -> Any:
        try:
            value = self._function(messages, **self.config.params)
            return "".join(value) if isinstance(value, Iterator) else value
        except StopIteration as error:  # A future cannot hold it, and would never finish.
            raise RuntimeError("StopIteration").with_traceback(error.__traceback__) from None

    def _load(self) -> Callable[..., Any]:
        with self.errors_as_bad_input("be loaded"):
            function: Callable[..., Any] = self._passed or attrgetter(self._attribute)(self._import())
        if not callable(function):
            raise BadInput(f"{self.name} is not a function.")
        try:
            inspect.signature(function).bind([], **self.config.params)
        except TypeError as error:
            raise BadInput(f"{self.name} must take the list of messages as its one argument ({error}).") from None
        except ValueError:  # Some built-in callables have no signature.
            pass
        return function

    def _import(self) -> ModuleType:
        if not self._module.endswith(".py"):
            _add_to_path(*self._folders)
            return import_module(self._module)
        paths = [(folder / Path(self._module).expanduser()).resolve() for folder in self._folders]
        if (path := next(filter(Path.is_file, paths), None)) is None:
            raise BadInput(f"{self.name}: there is no file {paths[0]}.")
        return _run_file(path, path.read_bytes())


def _add_to_path(*folders: Path) -> None:
    """Last, so that the user's files hide none of demur's libraries."""
    sys.path += [str(folder) for folder in dict.fromkeys(folders) if str(folder) not in sys.path]


@lru_cache(16)
def _run_file(path: Path, source: bytes) -> ModuleType:
    """Once for each content, so that a program that edits the file and runs demur again tests the new code."""
    _add_to_path(path.parent)
    module = ModuleType(f"demur_model_{digest(str(path), digest_bytes(source))[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return module


def _token_for(function: Callable[..., Any]) -> str | None:
    """Tells apart closures, lambdas and objects that have one name. It lasts as long as the object does."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    if getattr(module, getattr(function, "__qualname__", ""), None) is function:
        return None
    owner = getattr(function, "__self__", function)
    if id(owner) not in _tokens:
        try:
            weakref.finalize(owner, _tokens.pop, id(owner))
        except TypeError:  # It has slots, so its id may go to another object unseen.
            return uuid.uuid4().hex
        _tokens[id(owner)] = uuid.uuid4().hex
    return _tokens[id(owner)]
