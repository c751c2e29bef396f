"""Rows from the column-wise shapes that other protocols use."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treekiln.core.errors import DataError, quote
from treekiln.core.schema import find_columns
from treekiln.core.tables.rows import PackedRows

FEW_ROWS = 100  # Up to here, dicts are quicker than a trip through Arrow.


def rows_of_columns(names: list[str], columns: Sequence[Any]) -> Any:
    """`columns` are lists or vectors. They are matched to the model's by name."""
    if len(set(names)) < len(names):
        find_columns(names, names)  # It refuses a repeated name.
    for name, column in zip(names, columns, strict=True):
        if not isinstance(column, list | np.ndarray) or len(column) != len(columns[0]):
            raise DataError(f"Column {quote(name)} is not a list as long as the others. Give a value per row.", name)
    if not columns or len(columns[0]) <= FEW_ROWS:
        lists = (column if isinstance(column, list) else column.tolist() for column in columns)
        return [dict(zip(names, row, strict=True)) for row in zip(*lists, strict=True)]
    from treekiln.core.tables.table import Table

    return Table(names, columns, len(columns[0]))


def rows_of_packed_split(names: Any, rows: PackedRows) -> PackedRows | list[Any]:
    """As `rows_of_split`, which decides on a row of positions what the names mean."""
    if rows.names is not None:
        return rows_of_split(names, rows.unpack())
    (first,) = rows_of_split(names, [list(range(rows.cells.shape[1]))])
    keys = list(first) if isinstance(first, dict) else None
    return replace(rows, names=keys, unpack=lambda: rows_of_split(names, rows.unpack()))


def rows_of_split(names: Any, rows: Any) -> list[Any]:
    """Rows as lists, with or without a list of their columns' names."""
    if not isinstance(rows, list) or not isinstance(names, list | None):
        raise DataError("The rows, and the columns if they are given, must be lists.", "rows")
    if names is None or names == list(range(len(names))):
        return rows
    names = list(map(str, names))
    find_columns(names, names)
    for index, row in enumerate(rows):
        if not isinstance(row, list) or len(row) != len(names):
            raise DataError(f"Row {index} is not a list of {len(names)} values. Give one per column.", row=index)
    return [dict(zip(names, row, strict=True)) for row in rows]


def rows_of_instances(instances: Any) -> Any:
    """A list of rows, or an object of columns. KServe also allows a list of such objects."""
    if isinstance(instances, PackedRows):
        return instances
    if isinstance(instances, dict):
        return _from_object(instances, as_table=True)
    if not isinstance(instances, list):
        raise DataError(f"The rows are {quote(instances)}. Give a list of rows, or an object of columns.", "rows")
    if instances and all(map(_holds_columns, instances)):
        return [row for each in instances for row in _from_object(each, as_table=False)]
    return instances


def _holds_columns(instance: Any) -> bool:
    return isinstance(instance, dict) and isinstance(next(iter(instance.values()), None), list | dict)


def _from_object(columns: dict[str, Any], as_table: bool) -> Any:
    """A column is a list, or an object by row label as pandas writes it."""
    labels = next((column.keys() for column in columns.values() if isinstance(column, dict)), {}.keys())
    for name, column in columns.items():
        if isinstance(column, dict) and column.keys() != labels:
            raise DataError(f"Column {quote(name)} has other row labels than the rest. Give each the same.", name)
    lists = [[each[label] for label in labels] if isinstance(each, dict) else each for each in columns.values()]
    rows = rows_of_columns(list(columns), lists)
    return (
        rows
        if as_table or isinstance(rows, list)
        else [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]
    )
