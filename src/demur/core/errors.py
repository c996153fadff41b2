"""The errors that users see. Each carries one clear message and the command's exit status."""


class DemurError(Exception):
    """Base of all errors that demur raises on purpose."""

    exit_status = 3


class BadInput(DemurError):
    """A wrong call or bad input: giving the same command again will not help."""

    exit_status = 2


class Unfinished(DemurError):
    """The work stopped early. What was paid for is kept, and the command can be resumed."""
