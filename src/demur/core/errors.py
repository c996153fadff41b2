"""The errors that users see. Each carries one clear message and the command's exit status."""


class DemurError(Exception):
    """Base of all errors that demur raises on purpose."""

    exit_status = 3


class BadInput(DemurError):
    """A wrong call or bad input: giving the same command again will not help."""

    exit_status = 2


class Unfinished(DemurError):
    """The work stopped early. What was paid for is kept, and the command can be resumed."""


def error_chain(error: BaseException, stop_at: type[BaseException] | tuple[()] = ()) -> list[BaseException]:
    """The error, and those that led to it, as far as one of the type `stop_at`."""
    chain = [error]
    while (
        (inner := chain[-1].__cause__ or chain[-1].__context__)
        and inner not in chain
        and not isinstance(inner, stop_at)
    ):
        chain.append(inner)
    return chain
