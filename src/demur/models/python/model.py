"""A `python/…` model: the team's own function, from messages to a reply."""

import asyncio
import inspect
import os
import re
import sys
import time
import traceback
import uuid
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, Final

from demur.core.calls import CallError, Cause, Request, Response
from demur.core.config import ModelConfig
from demur.core.errors import PLUGIN_ERRORS, BadInput
from demur.core.functions import PREFIX
from demur.core.messages import Message
from demur.core.protocols import Model
from demur.core.text import digest_bytes
from demur.models.python.loading import find_source, load, using
from demur.models.python.threads import DaemonPool
from demur.models.replies import response_from

_NETWORK_ERROR: Final = re.compile("Connect|Timeout|Unavailable|Overloaded|InternalServer")
_tokens: dict[int, str] = {}


class PythonModel(Model):
    kind = "python"
    runs_code = True
    takes = frozenset()

    def __init__(self, name: str, config: ModelConfig, folder: Path | None) -> None:
        """It runs none of the user's code yet."""
        self._passed: Callable[..., Any] | None = getattr(name, "function", None)
        super().__init__(str.__str__(name), config.model_copy(update={"base_url": None, "api_key_env": None}))
        self.free, self._planned = config.is_free, time.time()
        module, _, self._attribute = self.target.removeprefix(PREFIX).rpartition(":")
        if not (module and self._attribute):
            raise BadInput(f"{name} names no function: write it as python/bot.py:ask or python/package.module:ask.")
        # A name in demur.toml is looked for beside that file first.
        folders = [Path.cwd(), *filter(None, [folder])][:: 1 if name == config.model else -1]
        source = find_source(module, folders)
        self._module: str | Path = module
        self._folders, self._which = list(dict.fromkeys(folders)), None
        if self._passed:
            self._folders, self._which = [], _token_for(self._passed)
        elif module.endswith(".py"):
            if source is None:
                raise BadInput(f"{name}: there is no file {folders[0] / module}.")
            self._module, self._folders, self._which = source, [source.parent], os.path.relpath(source, folder)
        self.code = digest_bytes(source.read_bytes()) if source and source.is_file() else None

    def more_identity(self) -> dict[str, Any]:
        return {"which": self._which}

    def check(self) -> None:
        self._load()

    def open(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(using(self.name, self._folders))
            self._function, self._threads = self._load(), DaemonPool()
            stack.callback(self._threads.close)
            self._opened = stack.pop_all()

    def close(self) -> None:
        self._opened.close()

    async def generate(self, request: Request) -> Response:
        messages, shown = request.messages, [dict(message) for message in request.messages]
        try:
            if inspect.iscoroutinefunction(self._function):
                value = self._call(messages)
            else:
                value = await asyncio.wrap_future(self._threads.submit(partial(self._call, messages)))
            value = await value if inspect.isawaitable(value) else value
            value = "".join([piece async for piece in value]) if isinstance(value, AsyncIterator) else value
        except (*PLUGIN_ERRORS, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            place = traceback.extract_tb(error.__traceback__)[-1]
            detail = f"{self.error_text(error, shown)}, at {Path(place.filename).name} line {place.lineno}"
            raise CallError(_cause_of(error), detail) from None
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
            found = self._passed or attrgetter(self._attribute)(load(self._module, self._folders, self._planned))
        if not callable(found):
            raise BadInput(f"{self.name} is not a function.")
        try:
            inspect.signature(found).bind([], **self.config.params)
        except TypeError as error:
            raise BadInput(f"{self.name} must take the list of messages as its one argument ({error}).") from None
        except ValueError:  # Some built-in callables have no signature.
            pass
        return found


def _cause_of(error: BaseException) -> Cause:
    """Only the errors of a client whose server is in trouble slow the calls down. Any other is about one sample."""
    status = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    if status == 429:
        return Cause.THROTTLED
    is_network = any(_NETWORK_ERROR.search(kind.__name__) for kind in type(error).__mro__)
    return Cause.TRANSIENT if is_network or (isinstance(status, int) and status >= 500) else Cause.NO_REPLY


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
