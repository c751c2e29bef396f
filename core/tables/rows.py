"""Encode rows given as Python lists or dicts. This is the path of a JSON request, so it avoids Arrow's overhead."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from treekiln.core.aliases import Array, CategoryNumbers
from treekiln.core.cells import BadCell
from treekiln.core.errors import DataError, quote
from treekiln.core.schema import Schema

NAN_BITS, OTHER_BITS, OTHER_MASK = 0x7FF8 << 48, 0x7FF9 << 48, (1 << 48) - 1
_PLAIN = frozenset({float, int, bool, type(None)})


@dataclass(frozen=True)
class PackedRows:
    """Many rows of one shape, as a float64 matrix.

    None is a NaN with NAN_BITS. A cell that no float can hold is a NaN with OTHER_BITS plus its position in `others`.
    """

    names: list[str] | None  # the keys, if the rows are dicts
    cells: Array
    others: list[Any]
    unpack: Callable[[], list[Any]]

    def __len__(self) -> int:
        return len(self.cells)

    def __repr__(self) -> str:
        """An error that quotes the rows shows them as they were sent."""
        return repr(self.unpack()[:10])


def encode_rows(schema: Schema, rows: Sequence[Any] | PackedRows, numbers_are: CategoryNumbers | None) -> Array:
    """Return the (n_rows, n_features) float64 matrix. A dict must have every column; None is a missing value."""
    if schema.named and not isinstance(rows, PackedRows):
        rows = with_field_names(rows)
    try:
        if isinstance(rows, PackedRows):
            matrix: Array | None = _read_packed(schema, rows, numbers_are)
        else:
            matrix = _read_by_column(schema, rows, numbers_are)
    except BadCell:  # Reading in order finds the first bad cell.
        matrix = None
    if matrix is None:
        matrix = _read_each_cell(schema, rows.unpack() if isinstance(rows, PackedRows) else rows, numbers_are)
    return schema.with_derived(matrix)


def with_field_names(rows: Sequence[Any]) -> Sequence[Any]:
    """Named tuples as dicts."""
    if not rows or type(rows[0]) in (list, dict):
        return rows
    return [row._asdict() if hasattr(row, "_asdict") else row for row in rows]


def rows_in_order(schema: Schema, rows: Sequence[Any]) -> list[Sequence[Any]]:
    """Each row's cells in the order of the model's columns."""
    width = len(schema.columns)
    if rows and type(rows[0]) is dict and width > 1 and set(map(type, rows)) == {dict}:
        with suppress(KeyError):
            return list(map(itemgetter(*schema.names), rows))
    return [
        row if type(row) is list and len(row) == width else _in_order(schema, row, index)
        for index, row in enumerate(rows)
    ]


def _is_by_position(rows: Sequence[Any]) -> bool:
    return not all(issubclass(kind, Mapping) for kind in set(map(type, rows)))


def _read_each_cell(schema: Schema, rows: Sequence[Any], numbers_are: CategoryNumbers | None) -> Array:
    width, ordered, by_position = len(schema.columns), rows_in_order(schema, rows), _is_by_position(rows)
    readers = [column.reader(numbers_are, by_position) for column in schema.columns]
    encoded: list[float] = []
    try:
        for row in ordered:
            for read, value in zip(readers, row, strict=True):
                encoded.append(read(value))
    except BadCell as problem:
        index, column = divmod(len(encoded), width)
        raise problem.at(schema.names[column], index, ordered[index][column]) from None
    return np.array(encoded).reshape(-1, width)


def _read_by_column(schema: Schema, rows: Sequence[Any], numbers_are: CategoryNumbers | None) -> Array | None:
    """Leave the number columns to NumPy. None if one of them holds text or an unusual type."""
    width, cells = len(schema.columns), list(chain.from_iterable(rows_in_order(schema, rows)))
    if not schema.all_numbers:
        by_position = _is_by_position(rows)
        for index, column in enumerate(schema.columns):
            if column.kind != "number":
                cells[index::width] = map(column.reader(numbers_are, by_position), cells[index::width])
    floats = plain_floats(cells)
    return None if floats is None else floats.reshape(-1, width)


def plain_floats(cells: list[Any]) -> Array | None:
    """NumPy's quick conversion, where it cannot differ from reading each cell."""
    try:
        return np.fromiter(cells, np.float64, len(cells)) if _PLAIN.issuperset(map(type, cells)) else None
    except OverflowError:
        return None


def _read_packed(schema: Schema, rows: PackedRows, numbers_are: CategoryNumbers | None) -> Array:
    """Each distinct cell is read once, and the numbers in number columns not at all."""
    positions = list(range(rows.cells.shape[1]))
    order = _in_order(schema, positions if rows.names is None else dict(zip(rows.names, positions, strict=True)), 0)
    if order == positions and schema.all_numbers and not rows.others:
        return rows.cells
    matrix = rows.cells.take(order, axis=1)
    bits = matrix.view(np.int64)
    is_other = bits >= OTHER_BITS
    for index, (column, has_others) in enumerate(zip(schema.columns, np.ravel(is_other.any(axis=0)), strict=True)):
        if column.kind != "number" or has_others:
            unread = is_other[:, index] if column.kind == "number" else slice(None)
            distinct, places = np.unique(bits[unread, index], return_inverse=True)
            values = (
                rows.others[word & OTHER_MASK] if word >= OTHER_BITS else None if word == NAN_BITS else number
                for word, number in zip(distinct.tolist(), distinct.view(np.float64).tolist(), strict=True)
            )
            matrix[unread, index] = np.fromiter(map(column.reader(numbers_are, rows.names is None), values), float)[
                places
            ]
    return matrix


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
