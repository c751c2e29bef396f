"""Everything that users pass as `X`, brought to one of two forms: a numeric matrix or a `Table`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from treekiln.core.aliases import Array
from treekiln.core.dialect import Described, undescribed
from treekiln.core.errors import DataError, quote
from treekiln.core.files import read_file
from treekiln.core.schema import Schema, fold_name
from treekiln.core.tables.csv_layout import Wanted
from treekiln.core.tables.formats import read_content
from treekiln.core.tables.frames import pandas_names
from treekiln.core.tables.libsvm import Libsvm
from treekiln.core.tables.rows import check_row, rows_in_order, with_field_names
from treekiln.core.tables.table import LazyColumns, Table

Source = Any  # A `Table`, a numeric 2-D NumPy array, a SciPy CSR matrix or a `Libsvm`.

_MAX_EMPTY_SIDE = 100_000  # A few bytes of .npy can claim any number of empty rows or columns.


def open_source(data: Any, expected: Sequence[str], training: bool = False) -> Source:
    """`expected` are column names that help to find a file's header. Bytes are a file's content."""
    is_described, (data, dialect) = isinstance(data, Described), undescribed(data)
    if isinstance(data, str | os.PathLike):
        data = read_file(data)
    if isinstance(data, bytes):
        data = read_content(data, Wanted(expected, training, dialect))
    source = _from_memory(data)
    return replace(source, dialect=dialect) if is_described and getattr(source, "delimiter", 0) is None else source


def _from_memory(data: Any) -> Source:
    if isinstance(data, Table | Libsvm):
        return data
    if hasattr(type(data), "__dask_graph__"):
        raise DataError("Only `train` and `predict` take a Dask table. Call compute() on it, or on a sample of it.")
    if isinstance(data, np.ndarray):
        return _from_array(data)
    if isinstance(data, list | tuple):
        return _from_rows(with_field_names(data))
    if hasattr(data, "tocsr") and data.ndim == 2 and data.dtype.kind in "fiub":
        return data.tocsr()
    if hasattr(data, "iloc") and data.ndim == 2:
        # Unlike the public ways, this makes no Series, which takes longer than reading a few rows.
        return Table(pandas_names(data), LazyColumns(data.shape[1], data._get_column_array), len(data))
    if hasattr(data, "get_columns"):  # Polars
        return Table(list(data.columns), data.get_columns(), len(data))
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _from_arrow(data)
    raise DataError(
        f"A {type(data).__name__} cannot be read as a table. Give a 2-D NumPy array, a pandas, Polars or Arrow table, "
        "a SciPy sparse matrix, a list of rows or a file's path."
    )


def checked_rows(schema: Schema, data: Any) -> Any:
    """A list of rows that comes with options, as a table. As without them, each row must have every column."""
    rows, dialect = undescribed(data)
    if not isinstance(rows, list | tuple):
        return data
    rows = with_field_names(rows) if schema.named else rows
    columns = [list(column) for column in zip(*rows_in_order(schema, rows), strict=True)] or [[] for _ in schema.names]
    return Table(schema.names if rows and isinstance(rows[0], Mapping) else None, columns, len(rows), dialect=dialect)


def n_rows_of(source: Source) -> int:
    return source.n_rows if isinstance(source, Table) else int(source.shape[0])


def as_table(source: Source) -> Table:
    if isinstance(source, Table):
        return source
    if isinstance(source, Libsvm):
        source = source.features()

    def column(position: int) -> Any:
        """A sparse matrix is made dense only in the columns that are asked for."""
        return source[:, position] if isinstance(source, np.ndarray) else source[:, [position]].toarray()[:, 0]

    return Table(None, LazyColumns(source.shape[1], column), source.shape[0])


def with_column(source: Source, name: str, values: Array, position: int | None = None) -> Source:
    """Insert a column, by default as the last."""
    if isinstance(source, Libsvm):
        raise DataError(f"A LIBSVM file cannot take {quote(name)} beside it. Give a table or a sparse matrix.", name)
    width = len(as_table(source).columns)
    order = [*range(width)]
    order.insert(width if position is None else position, width)
    if isinstance(source, Table):
        names, columns = [*(source.names or map(source.name_of, range(width))), name], [*source.columns, values]
        return replace(
            source, names=source.names and [names[at] for at in order], columns=[columns[at] for at in order]
        )
    if isinstance(source, np.ndarray):
        return np.insert(source.astype(np.float64, copy=False), order.index(width), values, axis=1)
    return beside(source, values[:, None])[:, order].tocsr()


def beside(sparse: Any, dense: Array) -> Any:
    """A sparse matrix with further columns."""
    import scipy.sparse  # Whoever has such a matrix has SciPy.

    return scipy.sparse.hstack([sparse, scipy.sparse.csc_matrix(dense)], format="csc")


def _from_arrow(table: Any) -> Table:
    names = table.schema.names
    kept = [position for position, name in enumerate(names) if not name.startswith("__index_level_")]  # pandas' index
    return Table([names[position] for position in kept], table.select(kept).columns, len(table))


def _from_array(array: Any) -> Source:
    if not array.nbytes and max(array.shape, default=0) > _MAX_EMPTY_SIDE:
        raise DataError(f"The array has shape {array.shape} but holds nothing. Give an array of values.")
    if array.dtype.names and array.ndim == 1:
        return Table(list(array.dtype.names), [array[name] for name in array.dtype.names], len(array))
    if array.ndim != 2:
        raise DataError(f"The array has shape {array.shape}. Give (rows, columns); for one row, use reshape(1, -1).")
    if array.dtype.kind not in "fiub":
        return Table(None, list(array.T), len(array))
    return np.ma.filled(array.astype(np.float64), np.nan) if np.ma.is_masked(array) else np.asarray(array)


def _from_rows(rows: Sequence[Any]) -> Table:
    """A key that a dict lacks is a missing value."""
    named = bool(rows) and isinstance(rows[0], Mapping)
    for index, row in enumerate(rows):
        check_row(row, index)
        if isinstance(row, Mapping) != named or (not named and len(row) != len(rows[0])):
            raise DataError(f"Row {index} is not shaped like row 0. Give all dicts, or lists of one length.", row=index)
    if not named:
        return Table(None, [list(column) for column in zip(*rows, strict=True)], len(rows))
    keys = list(dict.fromkeys(key for row in rows for key in row))
    if len(keys) * len(rows) > 100 * sum(map(len, rows)) + 1_000_000:
        raise DataError("The rows share almost no keys. Use the same keys, the column names, in every row.")
    spellings: dict[str, Any] = {}
    for key in keys:
        other = spellings.setdefault(fold_name(str(key)), key)
        if other != key and not any(key in row and other in row for row in rows):
            raise DataError(f"Some rows have {quote(other)} and others {quote(key)}. Use one spelling.", str(key))
    return Table(list(map(str, keys)), [[row.get(key) for row in rows] for key in keys], len(rows))
