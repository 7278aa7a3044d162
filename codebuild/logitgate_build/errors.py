"""The errors that fetching a model or building an image can raise."""

from logitgate_adapter.contract.errors import LogitgateError

ERROR_PREFIX = "logitgate failed: "
"""The custom resource finds this in the log, and passes the rest of the line to CloudFormation."""


class BuildError(LogitgateError):
    """A model or an image could not be made."""

    code = "build_failed"


class NotFoundError(BuildError):
    """The server says that it has no such file."""


class TransferInterruptedError(BuildError):
    """A download failed in a way that another attempt may get past."""

    code = "transfer_interrupted"


def report(error: Exception) -> int:
    """Logs why a job failed, and returns its exit status."""
    print(ERROR_PREFIX + " ".join(str(error).split()), flush=True)
    return 1
