"""The errors that users see. Each carries one clear message and the command's exit status."""

PLUGIN_ERRORS = (Exception, SystemExit)
"""What to catch from a plug-in's code. A `sys.exit` there would end the event loop, or set the exit status."""


class DemurError(Exception):
    """Base of all errors that demur raises on purpose."""

    exit_status = 3


class BadInput(DemurError):
    """Bad usage or bad input: running the same command again will not help."""

    exit_status = 2


class Unfinished(DemurError):
    """The work stopped early. Paid responses are stored, and the command can be resumed."""


def error_chain(error: BaseException, stop_at: type[BaseException] | tuple[()] = ()) -> list[BaseException]:
    """The error and its causes, stopping before the first cause of type `stop_at`."""
    chain = [error]
    while (
        (inner := chain[-1].__cause__ or chain[-1].__context__)
        and inner not in chain
        and not isinstance(inner, stop_at)
    ):
        chain.append(inner)
    return chain
