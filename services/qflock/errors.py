"""The two ways in which a command goes wrong."""

import traceback


class BadInput(ValueError):
    """The request cannot be met as it stands. The command line exits with status 2."""


class RunFailed(RuntimeError):
    """The work could not go on. The command line exits with status 1."""


def explain(error: BaseException) -> str:
    """The text that carries an error to another process: qflock's own message, or else a traceback."""
    if isinstance(error, BadInput | RunFailed):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()
