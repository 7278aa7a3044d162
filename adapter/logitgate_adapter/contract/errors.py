"""The root of all logitgate's errors, and the two ways in which the adapter fails.

The root is here because the container, the build jobs and the client all have this package.
"""

from enum import StrEnum


class LogitgateError(Exception):
    """An operation failed. Its message gives the cause, and then the fix if there is one.

    A program should branch on the class or on `code`, since a later release may reword a message.
    """

    exit_status = 1
    code: str | None = "failed"
    """The kind of failure. If a server or AWS refused the request, this is their error code."""

    def __init__(self, cause: str = "", fix: str | None = None, code: str | None = None) -> None:
        separator = "\n" if "\n" in str(cause) else "; "  # After a list, the fix has its own line.
        super().__init__(f"{cause}{separator}{fix}" if fix else cause)
        self.cause, self.fix = cause, fix
        if code:
            self.code = code


class StartupError(LogitgateError):
    """The server cannot start because of the model, the libraries or the host."""

    code = "startup_failed"


class Code(StrEnum):
    """The stable `code` of an error reply."""

    INVALID_JSON = "invalid_json"
    INVALID_REQUEST = "invalid_request"
    INVALID_ROW = "invalid_row"
    INVALID_QUESTION = "invalid_question"
    INVALID_TEXT = "invalid_text"
    UNKNOWN_DECISION = "unknown_decision"
    NOT_LEARNED = "not_learned"
    WRONG_FIELDS = "wrong_fields"
    NOT_FOUND = "not_found"
    METHOD_NOT_ALLOWED = "method_not_allowed"
    UNSUPPORTED_MEDIA_TYPE = "unsupported_media_type"
    BODY_TOO_LARGE = "body_too_large"
    TOO_MANY_ROWS = "too_many_rows"
    TOO_MANY_TOKENS = "too_many_tokens"
    TOO_SLOW = "too_slow"
    CALLER_LEFT = "caller_left"
    OVERLOADED = "overloaded"
    DEADLINE_EXCEEDED = "deadline_exceeded"
    UNAVAILABLE = "unavailable"
    NON_FINITE_LOGITS = "non_finite_logits"
    ENGINE_FAILED = "engine_failed"


_STATUS = {
    Code.NOT_FOUND: 404,
    Code.METHOD_NOT_ALLOWED: 405,
    Code.BODY_TOO_LARGE: 413,
    Code.TOO_MANY_ROWS: 413,
    Code.TOO_MANY_TOKENS: 413,
    Code.TOO_SLOW: 413,
    Code.UNSUPPORTED_MEDIA_TYPE: 415,
    Code.INVALID_QUESTION: 422,
    Code.CALLER_LEFT: 499,
    Code.NON_FINITE_LOGITS: 500,
    Code.ENGINE_FAILED: 500,
    Code.OVERLOADED: 503,
    Code.DEADLINE_EXCEEDED: 503,
    Code.UNAVAILABLE: 503,
}


class RequestError(LogitgateError):
    """A request cannot be scored. The next request is unaffected."""

    code: Code

    def __init__(self, code: Code, cause: str, fix: str | None = None) -> None:
        super().__init__(cause, fix, code)
        self.status = _STATUS.get(code, 400)

    @property
    def retryable(self) -> bool:
        return self.status == 503

    def body(self) -> dict[str, object]:
        return {"error": str(self), "code": self.code.value, "retryable": self.retryable}


def overloaded(detail: str = "") -> RequestError:
    """Returns the error for a busy server, which starts with the same words as the AWS sample's."""
    return RequestError(Code.OVERLOADED, "model is busy", f"retry the request{detail}")


def quoted(text: str) -> str:
    """Quotes a caller's text for use in a message.

    The result can always be encoded, and is short because SageMaker passes on only 2 KB.
    """
    shown = text if len(text) <= 40 else text[:40] + "..."
    return repr(shown)
