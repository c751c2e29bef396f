"""What one cell of a table means, whether it came from a file, a frame or JSON.

A reader raises `BadCell` with the end of a sentence; its caller knows the column and the row.
"""

import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from treekiln.core.errors import DataError, quote

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?"})
DASHES = frozenset({"-", "--", "\N{EN DASH}", "\N{EM DASH}", "."})
MISSING_IN_NUMBERS = MISSING_WORDS | DASHES | {"none", "n.a.", "#na", "-nan"}  # These could be real categories.
BOOLEANS = {"true": 1.0, "false": 0.0}
TRUTHS = {**BOOLEANS, "t": 1.0, "f": 0.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "on": 1.0, "off": 0.0}
_NUMBER = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,40}")
FORMULA_STARTS = "=+-@\t\r"
ZERO_PADDED = r"\s*0[0-9]+\s*"  # Such as 007: a code, not a quantity.
_NUMBER_TYPES = (float, int, Real, Decimal, np.bool_)


class BadCell(Exception):
    def at(self, column: str, row: int, value: Any) -> DataError:
        return CellError(str(self), column, row, value)


class CellError(DataError):
    def __init__(self, problem: str, column: str, row: int, value: Any) -> None:
        super().__init__(f"Column {quote(column)} holds {quote(value)} in row {row}, {problem}", column, row)
        self.parts = problem, column, row, value

    def __reduce__(self) -> tuple[Any, ...]:
        return CellError, self.parts


@contextmanager
def rows_counted_from(first_row: int) -> Iterator[None]:
    """For reading a table that is part of a longer one."""
    try:
        yield
    except CellError as error:
        problem, column, row, value = error.parts
        raise CellError(problem, column, first_row + row, value) from None


def read_number(value: Any) -> float:
    if isinstance(value, _NUMBER_TYPES):
        try:
            return float(value)
        except OverflowError:
            raise BadCell("which is too large for a float. Scale the column down.") from None
        except (TypeError, ValueError):  # NumPy counts a duration among the integers.
            pass
    if isinstance(value, str):
        text = value.strip().lower().replace("\N{MINUS SIGN}", "-")
        if _NUMBER.fullmatch(text):
            return float(text)
        if text in BOOLEANS:
            return BOOLEANS[text]
    if is_missing(value):
        return math.nan
    raise BadCell("which is not a number. Give a plain number, or leave it empty (null) if it is missing.")


def read_boolean(value: Any) -> float:
    """For a column that is known to hold only true and false."""
    truth = TRUTHS.get(value.strip().lower()) if isinstance(value, str) else None
    return read_number(value) if truth is None else truth


def truth_of(text: str) -> float | None:
    """1 or 0 for any spelling of true or false."""
    truth = TRUTHS.get(text.lower(), exact_number(text))
    return float(truth) if truth in (0, 1) else None


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in MISSING_IN_NUMBERS
    if isinstance(value, (*_NUMBER_TYPES, date, np.datetime64)):
        return bool(value != value)
    return value is None or type(value).__name__ == "NAType"  # pandas' NA, without importing pandas


def exact_number(text: str) -> int | float | None:
    """The number that a text spells, keeping every digit of a long id, or None."""
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    return float(text) if _NUMBER.fullmatch(text) else None


def fold(text: str) -> str:
    """What is left of a name or a category once letter case, padding and Unicode form are set aside."""
    return (text if text.isascii() else unicodedata.normalize("NFKC", text)).strip().casefold()


def category_text(value: Any) -> str | None:
    """The one spelling under which a category is stored, or None for a missing value."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip()) or None
    if is_missing(value):
        return None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, _NUMBER_TYPES):
        number = read_number(value)
        return str(int(value)) if number.is_integer() else repr(number)  # type: ignore[arg-type]
    if isinstance(value, date | np.datetime64):
        return str(value).removesuffix(" 00:00:00")  # as a CSV file spells it
    raise BadCell("which cannot be a category. Give text or a number.")


def spreadsheet_text(value: Any) -> Any:
    """For writing CSV: a leading apostrophe stops a spreadsheet from running a cell as a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple(FORMULA_STARTS))
    return f"'{value}" if is_formula and exact_number(value.strip(" ")) is None else value
