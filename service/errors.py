"""The errors that only the service raises, and the one place where errors get their status codes."""

from treekiln.core.errors import TreekilnError


class RequestError(TreekilnError):
    """The body cannot be parsed at all."""

    code = "bad_request"


class BusyError(TreekilnError):
    code = "busy"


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
    "not_found": 404,
    "conflict": 409,
    "cancelled": 409,
    "too_large": 413,
    "busy": 429,
    "file_error": 503,
    "job_failed": 503,
}


def status_of(code: str) -> int:
    return _STATUS.get(code, 422)
