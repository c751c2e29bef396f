"""Show input as a model understood it, so that a misread date or an unseen category can be noticed."""

import math
from datetime import datetime, timedelta
from typing import Any

from treekiln.core.aliases import CategoryNumbers
from treekiln.core.categories import hashed_text
from treekiln.core.schema import Column, Schema
from treekiln.core.tables.encoding import FeatureBatches
from treekiln.core.tables.rows import encode_rows, rows_in_order
from treekiln.core.tables.sources import Source, as_table


def understood_rows(schema: Schema, rows: list[Any] | Source, numbers_are: CategoryNumbers | None) -> list[list[Any]]:
    """JSON values in the model's column order. None is a missing value, or an unseen category that counts as one."""
    batches = (
        [encode_rows(schema, rows, numbers_are)]
        if isinstance(rows, list)
        else FeatureBatches(schema, rows, numbers_are)
    )
    shown = [list(map(_shown, schema.columns, row)) for batch in batches for row in batch.astype(float).tolist()]
    for position, column in enumerate(schema.columns):
        if column.encoding == "hash":  # A hash cannot be read back.
            for row, cell in zip(shown, _cells(schema, rows, position), strict=True):
                row[position] = hashed_text(cell)
    return shown


def _cells(schema: Schema, rows: list[Any] | Source, position: int) -> list[Any]:
    if isinstance(rows, list):
        return [row[position] for row in rows_in_order(schema, rows)]
    table = as_table(rows)
    return list(table.cells(schema.locate(table.names, len(table.columns))[position]).array.to_pylist())


def _shown(column: Column, value: float) -> Any:
    if not math.isfinite(value):
        return None if math.isnan(value) else str(value)  # JSON has no infinity.
    if column.kind == "date":
        try:
            return (datetime(1970, 1, 1) + timedelta(seconds=value)).isoformat()
        except OverflowError:
            return value
    return column.categories[int(value)] if value.is_integer() and 0 <= value < len(column.categories) else value
