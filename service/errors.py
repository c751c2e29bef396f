"""The errors that only the service raises, and the one place where errors get their status codes."""

from treekiln.core.errors import TreekilnError


class RequestError(TreekilnError):
    """The body cannot be parsed at all."""

    code = "bad_request"


class BusyError(TreekilnError):
    code = "busy"


class OverloadedError(TreekilnError):
    code = "overloaded"

    def __init__(self) -> None:
        super().__init__("The server has too much work waiting. Retry shortly.")


class NotReadyError(TreekilnError):
    code = "not_ready"


class ReadOnlyError(TreekilnError):
    code = "read_only"

    def __init__(self) -> None:
        super().__init__("This server is a read-only replica. Send changes and training to the writer.")


class CancelledError(TreekilnError):
    code = "cancelled"

    def __init__(self) -> None:
        super().__init__("The job was cancelled.")


class UnauthorizedError(TreekilnError):
    code = "unauthorized"


class ForbiddenError(TreekilnError):
    code = "forbidden"


class JobError(TreekilnError):
    """Training broke off for a reason that is not in the request."""

    code = "job_failed"


_STATUS = {
    "bad_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "read_only": 403,
    "not_found": 404,
    "conflict": 409,
    "cancelled": 409,
    "too_large": 413,
    "busy": 429,
    "file_error": 503,
    "job_failed": 503,
    "not_ready": 503,
    "overloaded": 503,
}
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "1"}}


def status_of(code: str, path: str = "") -> int:
    """Other servers' protocols answer all bad input with 400."""
    return _STATUS.get(code, 400 if path.startswith(("/v1/", "/v2/", "/invocations")) else 422)
