"""The two ways in which a command goes wrong, and the failures that get special treatment."""

import traceback


class BadInput(ValueError):
    """The request cannot be met as it stands. The command line exits with status 2."""


class RunFailed(RuntimeError):
    """The work could not go on. The command line exits with status 1."""


class EnvironmentFailed(RunFailed):
    """An environment raised an error. A job may allow for a few."""


class Fenced(RunFailed):
    """Another learner has taken the run, so this one must write nothing more."""


def explain(error: BaseException) -> str:
    """The text that carries an error to another process: qflock's own message, or else a traceback."""
    if isinstance(error, BadInput | RunFailed):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()


def portable(error: BaseException) -> BadInput | RunFailed:
    """The error as one that any other process can unpickle."""
    return error if isinstance(error, BadInput | RunFailed) else RunFailed(explain(error))
