"""The `demur` command."""

import io
import json
import logging
import os
import signal
import sys
import traceback
import warnings
from contextlib import redirect_stdout, suppress
from typing import NoReturn

from demur.core.errors import DemurError
from demur.core.process import freeze_gc

_INTERRUPTED = 130


def main() -> NoReturn:
    freeze_gc()
    # Arrow's own allocator keeps a heap for each of a run's threads: 240 MiB more, and no faster.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:]
    try:
        status = _perform(arguments)
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except BrokenPipeError:
        status = 0
    except Exception as error:
        status = _report(error, arguments)
    _exit(status)


def _perform(arguments: list[str]) -> int:
    from demur.app import page_of, perform
    from demur.app.parser import parse

    name, values = parse(arguments)
    as_json = values.pop("json", False)
    _log_to_stderr(values.pop("verbose", False))
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        result = perform(name, values)
    from demur.core.text import strip_controls
    from demur.reporting.page import print_page

    if as_json:
        print(json.dumps(result.as_json(), allow_nan=False))
    elif getattr(result, "runs", True) or result.exit_status != 2:
        print_page(page_of(name, result))
    for problem in getattr(result, "problems", ()):
        print(f"demur: {strip_controls(problem)}", file=sys.stderr)
    return int(result.exit_status)


def _log_to_stderr(verbose: bool) -> None:
    log = logging.getLogger("demur")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
    log.propagate = False
    if not verbose:
        warnings.simplefilter("ignore")
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        os.environ.setdefault("PREFECT_LOGGING_INTERNAL_LEVEL", "CRITICAL")


def _report(error: Exception, arguments: list[str]) -> int:
    from demur.core.secrets import scrub
    from demur.core.text import strip_controls

    if "--verbose" in arguments:
        print(scrub("".join(traceback.format_exception(error))), file=sys.stderr)
    known = isinstance(error, DemurError)
    message = str(error) if known else scrub(f"{type(error).__name__}: {error} (--verbose shows where).")
    print(f"demur: {strip_controls(message)}", file=sys.stderr)
    if "--json" in arguments:
        print(json.dumps({"error": message}))
    # Python's own status for an uncaught error is 1, which would read as a regression.
    return getattr(error, "exit_status", DemurError.exit_status)


def _exit(status: int) -> NoReturn:
    """All is stored by now. Python's own exit would take a second more, and wait for threads that a Ctrl-C left."""
    with suppress(KeyboardInterrupt, OSError):
        if "demur.runtime.server" in sys.modules:
            from demur.runtime.server import shutdown

            shutdown(timeout=0.5 if status == _INTERRUPTED else 5)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)
