"""The errors that a user can cause. Each message names the cause and the cure; none knows of HTTP."""

import difflib
from collections.abc import Iterable
from typing import Any


class TreekilnError(Exception):
    """Base of every error that a user can cause.

    `field` is the column or parameter at fault and `row` the data row, counted from 0, where they apply.
    """

    code = "error"

    def __init__(self, message: str, field: str | None = None, row: int | None = None) -> None:
        super().__init__(message)
        self.field, self.row = field, row

    def as_json(self) -> dict[str, Any]:
        body = {"error": str(self), "code": self.code, "field": self.field, "row": self.row}
        return {key: value for key, value in body.items() if value is not None}


class DataError(TreekilnError, ValueError):
    code = "bad_data"


class ParameterError(TreekilnError, ValueError):
    code = "bad_parameter"


class ModelError(TreekilnError, ValueError):
    code = "bad_model"


class FileError(TreekilnError):
    """A file cannot be read or written."""

    code = "file_error"


class NotFoundError(TreekilnError):
    code = "not_found"


class ConflictError(TreekilnError):
    code = "conflict"


class LimitError(TreekilnError):
    code = "too_large"


def quote(value: object) -> str:
    """Show a user's value in a message, cut to a readable length."""
    try:
        text = repr(value)
    except (RecursionError, ValueError):  # Deep nesting, or an integer too long to print.
        text = f"<{type(value).__name__}>"
    return text if len(text) <= 60 else text[:57] + "..."


def listing(values: Iterable[object], limit: int = 12) -> str:
    values = list(values)
    shown = ", ".join(map(quote, values[:limit]))
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit} more"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, with a leading space, or nothing."""
    close = difflib.get_close_matches(word[:200], list(choices), n=1)
    return f" Did you mean {quote(close[0])}?" if close else ""
