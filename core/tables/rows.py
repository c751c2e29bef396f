"""Encode rows given as Python lists or dicts. This is the path of a JSON request, so it avoids Arrow's overhead."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treekiln.core.aliases import Array, CategoryNumbers
from treekiln.core.cells import BadCell
from treekiln.core.errors import DataError, quote
from treekiln.core.schema import Schema


def encode_rows(schema: Schema, rows: Sequence[Any], numbers_are: CategoryNumbers | None) -> Array:
    """Return the (n_rows, n_features) float64 matrix. A dict must have every column; None is a missing value."""
    width = len(schema.columns)
    ordered = rows_in_order(schema, rows)
    if schema.all_numbers and (matrix := _as_plain_numbers(ordered)) is not None:
        return schema.with_derived(matrix)
    by_position = not all(isinstance(row, Mapping) for row in rows)
    readers = [column.reader(numbers_are, by_position) for column in schema.columns]
    encoded: list[float] = []
    try:
        for row in ordered:
            for read, value in zip(readers, row, strict=True):
                encoded.append(read(value))
    except BadCell as problem:
        index, column = divmod(len(encoded), width)
        raise problem.at(schema.names[column], index, ordered[index][column]) from None
    return schema.with_derived(np.array(encoded).reshape(-1, width))


def rows_in_order(schema: Schema, rows: Sequence[Any]) -> list[Sequence[Any]]:
    """Each row's cells in the order of the model's columns."""
    width = len(schema.columns)
    return [
        row if type(row) is list and len(row) == width else _in_order(schema, row, index)
        for index, row in enumerate(rows)
    ]


def _as_plain_numbers(rows: list[Sequence[Any]]) -> Array | None:
    """NumPy's quick conversion, where it cannot differ from reading each cell."""
    if {type(value) for row in rows for value in row} <= {float, int, bool, type(None)} and rows:
        try:
            return np.array(rows, np.float64)
        except OverflowError:
            pass
    return None


def _in_order(schema: Schema, row: Any, index: int) -> Sequence[Any]:
    if type(row) is dict:
        try:
            return [row[name] for name in schema.names]
        except KeyError:
            pass
    check_row(row, index)
    is_named = isinstance(row, Mapping)
    if is_named and not schema.named:  # The order of an object's keys means nothing.
        schema = schema.model_copy(update={"named": True})
    values = list(row.values() if is_named else row)
    try:
        return [values[at] for at in schema.locate(list(map(str, row)) if is_named else None, len(values))]
    except DataError as error:
        raise DataError(f"Row {index}: {error}", error.field, index) from None


def check_row(row: Any, index: int) -> None:
    if not isinstance(row, Mapping | list | tuple) and not (isinstance(row, np.ndarray) and row.ndim == 1):
        message = f"Row {index} is {quote(row)}, not a list or a dict of values. Give a list of rows, even for one row."
        raise DataError(message, row=index)
