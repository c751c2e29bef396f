"""Take a pandas or Polars frame of plain numbers as a matrix, which spares reading it a column at a time.

Of a sparse matrix or a wide frame, only the columns that the trees read are taken.
"""

import itertools
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.schema import Schema

FEW_USED = 0.25  # Polars takes a microsecond to hand over a column, so only so few are worth picking out.
FEW_POLARS_VALUES = 1000  # Up to here, tuples are quicker to get than the types and an array.


def pandas_names(frame: Any) -> list[str] | None:
    """The labels 0, 1, 2... are what pandas makes up for an array."""
    labels = frame.columns.tolist()
    return None if labels[:1] == [0] and labels == list(range(len(labels))) else list(map(str, labels))


class NumericFrames:
    """For a model whose columns are all numbers. It remembers the last frame's columns, which seldom change."""

    def __init__(self, schema: Schema, used: Array) -> None:
        """`used` are the columns that the trees read."""
        self._schema, self._used = schema, used
        self._picks_columns = 0 < len(used) <= FEW_USED * len(schema.columns)
        self._pandas: tuple[Any, Array | None] = (None, None)
        self._polars: tuple[Any, Array | None] = (None, None)

    def matrix_of(self, frame: Any, max_rows: int) -> Array | None:
        """None for anything else, and for a frame of over `max_rows` that would have to be copied."""
        if hasattr(frame, "_mgr") and frame.ndim == 2:
            return self._from_pandas(frame, max_rows)
        return self._from_polars(frame) if hasattr(frame, "get_columns") and len(frame) <= max_rows else None

    def used_columns_of(self, data: Any, max_values: int) -> Iterator[Array] | None:
        """Matrices of the used columns, for a sparse matrix or a Polars frame that is mostly unused. Else None."""
        if hasattr(type(data), "tocsr") and data.shape[1:] == (len(self._schema.columns),):
            is_plain = data.dtype.kind in "fiub" and not self._schema.absent_is_missing
            return self._in_parts(data.tocsr()[:, self._used], "toarray", max_values) if is_plain else None
        if not (self._picks_columns and hasattr(type(data), "get_columns")):
            return None
        order = self._polars_order(names := data.columns)
        picked = data[[names[at] for at in (self._used if order is None else order[self._used]).tolist()]]
        if (matrix := _from_tuples(picked)) is not None:
            return iter([matrix])
        return self._in_parts(picked, "to_numpy", max_values) if _holds_numbers(picked) else None

    def _in_parts(self, table: Any, to_matrix: str, max_values: int) -> Iterator[Array]:
        size = max(1, max_values // max(1, len(self._used)))
        return (getattr(table[start : start + size], to_matrix)() for start in range(0, table.shape[0] or 1, size))

    def _from_pandas(self, frame: Any, max_rows: int) -> Array | None:
        # The public `dtypes` takes longer than scoring ten rows.
        blocks = [block.values for block in frame._mgr.blocks]
        if not blocks or not all(type(block) is np.ndarray and block.dtype.kind in "fiub" for block in blocks):
            return None
        labels, order = self._pandas
        if labels is None or not labels.is_(frame.columns):
            order = self._order(pandas_names(frame), frame.shape[1])
            self._pandas = frame.columns, order
        is_view = len(blocks) == 1 and blocks[0].dtype.kind == "f" and blocks[0].itemsize >= 4
        if not (is_view and order is None) and len(frame) > max_rows:
            return None
        matrix: Array = frame.to_numpy() if is_view else frame.to_numpy(np.float64)
        return matrix if order is None else matrix[:, order]

    def _from_polars(self, frame: Any) -> Array | None:
        matrix = _from_tuples(frame)
        if matrix is None:
            if not _holds_numbers(frame):
                return None
            matrix = frame.to_numpy()
        order = self._polars_order(frame.columns)
        return matrix if order is None else matrix[:, order]

    def _polars_order(self, names: list[str]) -> Array | None:
        last_names, order = self._polars
        if names != last_names:
            order = self._order(names, len(names))
            self._polars = names, order
        return order

    def _order(self, names: list[str] | None, width: int) -> Array | None:
        positions = list(self._schema.locate(names, width))
        return None if positions == list(range(width)) else np.array(positions)


def _holds_numbers(frame: Any) -> bool:
    kinds: set[Any] = set(map(type, frame.dtypes))  # Comparing the instances takes far longer.
    return frame.width > 0 and all(kind.is_float() or kind.is_integer() for kind in kinds)


def _from_tuples(frame: Any) -> Array | None:
    """None unless the cells are few and all numbers: unlike NumPy, `struct` converts neither text nor dates."""
    if frame.height * frame.width > FEW_POLARS_VALUES:
        return None
    try:
        packed = struct.pack(f"{frame.height * frame.width}d", *itertools.chain.from_iterable(frame.rows()))
    except struct.error:
        return None
    return np.frombuffer(packed).reshape(frame.shape)
