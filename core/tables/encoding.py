"""Turn a table into the float matrix that trees read, by the rules of a schema."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treekiln.core.aliases import Array, CategoryNumbers
from treekiln.core.cells import BadCell, read_number
from treekiln.core.schema import Column, Schema
from treekiln.core.tables.sources import Source, as_table, n_rows_of
from treekiln.core.tables.table import Cells, Table

BATCH_VALUES = 1 << 22
_COMMA_NUMBER = re.compile(r"\s*[+-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?\s*")
_THOUSANDS = re.compile(r"\s*[+-]?[1-9][0-9]{0,2}[,.][0-9]{3}\s*")
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class FeatureBatches:
    """A source's features as float matrices of bounded size. It can be iterated more than once."""

    def __init__(self, schema: Schema, source: Source, numbers_are: CategoryNumbers | None = None) -> None:
        self.n_rows = n_rows_of(source)
        self._schema = schema
        self._matrix: Any = None
        self._columns: Sequence[Array] = []
        if not isinstance(source, Table) and schema.all_numbers:
            schema.locate(None, source.shape[1])
            self._matrix = source
        else:
            table = as_table(source)
            pairs = zip(schema.columns, schema.locate(table.names, len(table.columns)), strict=True)
            self._columns = [
                encode_column(column, table.cells(position)._replace(name=column.name), numbers_are)
                for column, position in pairs
            ]

    def __iter__(self) -> Iterator[Array]:
        size = max(256, BATCH_VALUES // self._schema.n_features)
        for start in range(0, max(self.n_rows, 1), size):
            if self._matrix is None:
                columns = np.array([column[start : start + size] for column in self._columns], np.float64)
                yield self._schema.with_derived(columns.T)
            else:
                batch = self._matrix[start : start + size]
                yield batch if isinstance(batch, np.ndarray) else batch.toarray()


def encode_column(column: Column, cells: Cells, numbers_are: CategoryNumbers | None = None) -> Array:
    if column.kind == "number":
        return numbers_of(cells)
    if column.kind == "date" and cells.is_date:
        unit = getattr(cells.array.type, "unit", "ms")
        ticks = cells.array.cast(pa.timestamp(unit), safe=False).cast(pa.int64())
        seconds: Array = _floats(ticks) / _TICKS_PER_SECOND[unit]
        return seconds
    return _read(cells, column.reader(numbers_are))


def numbers_of(cells: Cells) -> Array:
    floats = plain_numbers(cells)
    return _read(cells, number_reader(cells)) if floats is None else floats


def plain_numbers(cells: Cells) -> Array | None:
    """The column as floats, if Arrow can convert all of it."""
    if pa.types.is_decimal(cells.array.type):  # Arrow's direct conversion does not round correctly.
        return _floats(cells.array.cast(pa.string()))
    try:
        if cells.is_number or cells.is_text:
            _floats(cells.array[:16])  # Arrow is slow to fail on a long column.
            return _floats(cells.array)
    except pa.ArrowInvalid:
        pass
    return None


def number_reader(cells: Cells) -> Callable[[Any], float]:
    """`read_number`, or one that takes decimal commas where the column's text shows that it has them."""
    texts = pc.unique(cells.array).drop_null().to_pylist() if cells.is_text and cells.untyped else []
    with_commas = [text for text in texts if _COMMA_NUMBER.fullmatch(text)]
    if not with_commas or (not cells.semicolons and all(map(_THOUSANDS.fullmatch, with_commas))):
        return read_number

    def read_with_comma(value: Any) -> float:
        if isinstance(value, str) and _THOUSANDS.fullmatch(value) and "." in value:
            raise BadCell("beside numbers with decimal commas. Save the file without thousands separators.")
        return read_number(value.replace(",", ".") if isinstance(value, str) else value)

    return read_with_comma


def _floats(array: Any) -> Array:
    floats: Array = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return floats


def _read(cells: Cells, read: Callable[[Any], float]) -> Array:
    values, positions = cells.read_each(read)
    return np.array(values, np.float64).take(positions)
