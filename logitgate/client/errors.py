"""The errors for a request that a server refuses. Each is a `LogitgateError`."""

from logitgate.client.transports import Reply
from logitgate.errors import LogitgateError
from logitgate_adapter.contract.errors import Code


class RefusedError(LogitgateError):
    """The server answered with an error. `cause` is its whole message, and `code` its code."""

    code: str

    def __init__(self, reply: Reply) -> None:
        body = reply.json()
        cause = body.get("error") or f"the server answered HTTP {reply.status}"
        super().__init__(cause, code=str(body.get("code", f"http_{reply.status}")))
        self.status = reply.status
        self.exit_status = 2 if reply.bad_input else 1


class BadRequestError(RefusedError):
    """The fault is in the request, which is therefore never sent again."""


class TooSlowError(RefusedError):
    """The server cannot finish the request in time. Faster hardware or more time may help."""


class OverloadedError(RefusedError):
    """The server is busy, and may answer the same request later."""


def refusal(reply: Reply) -> RefusedError:
    """Returns the error of the right class for a server's error reply."""
    if reply.json().get("code") == Code.TOO_SLOW:
        return TooSlowError(reply)
    if reply.bad_input:
        return BadRequestError(reply)
    return OverloadedError(reply) if reply.retryable else RefusedError(reply)


def caused_by_input(error: LogitgateError) -> bool:
    """Returns whether the rows caused the error, so that other rows might have succeeded."""
    if isinstance(error, BadRequestError | TooSlowError):
        return True
    return isinstance(error, RefusedError) and error.code == Code.NON_FINITE_LOGITS
