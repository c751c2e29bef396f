"""Take a pandas or Polars frame of plain numbers as a matrix, which spares reading it a column at a time."""

from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.schema import Schema

FEW_POLARS_VALUES = 200  # Up to here, Python tuples are quicker to get than an array.


def pandas_names(frame: Any) -> list[str] | None:
    """The labels 0, 1, 2... are what pandas makes up for an array."""
    labels = frame.columns.tolist()
    return None if labels[:1] == [0] and labels == list(range(len(labels))) else list(map(str, labels))


class NumericFrames:
    """For a model whose columns are all numbers. It remembers the last frame's columns, which seldom change."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._pandas: tuple[Any, Array | None] = (None, None)
        self._polars: tuple[Any, Array | None] = (None, None)

    def matrix_of(self, frame: Any, max_rows: int) -> Array | None:
        """None for anything else, and for a frame of over `max_rows` that would have to be copied."""
        if hasattr(frame, "_mgr") and frame.ndim == 2:
            return self._from_pandas(frame, max_rows)
        return self._from_polars(frame) if hasattr(frame, "get_columns") and len(frame) <= max_rows else None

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
        columns, (last_columns, order) = (frame.columns, frame.dtypes), self._polars
        if columns != last_columns:
            if not columns[1] or not all(kind.is_float() or kind.is_integer() for kind in columns[1]):
                return None
            order = self._order(columns[0], len(columns[0]))
            self._polars = columns, order
        matrix: Array = (
            np.array(frame.rows(), np.float64)
            if 0 < len(frame) * len(columns[0]) <= FEW_POLARS_VALUES
            else frame.to_numpy()
        )
        return matrix if order is None else matrix[:, order]

    def _order(self, names: list[str] | None, width: int) -> Array | None:
        positions = list(self._schema.locate(names, width))
        return None if positions == list(range(width)) else np.array(positions)
