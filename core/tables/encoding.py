"""Turn a table into the float matrix that trees read, by the rules of a schema."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treekiln.core.aliases import Array, CategoryNumbers
from treekiln.core.cells import MISSING_IN_NUMBERS, BadCell, read_number
from treekiln.core.errors import DataError, listing, quote
from treekiln.core.schema import Column, Schema
from treekiln.core.tables.sources import Source, as_table, beside, n_rows_of
from treekiln.core.tables.table import Cells, FileColumn, Table

BATCH_VALUES, TABLE_VALUES = 1 << 22, 1 << 20  # A table's batches are copies, and so take memory.
FEW_ROWS = 32  # Reading each is quicker than finding the distinct ones.
_COMMA_NUMBER = re.compile(r"\s*[+-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?\s*")
_THOUSANDS = re.compile(r"\s*[+-]?[1-9][0-9]{0,2},[0-9]{3}\s*")
_POINT_NUMBER = re.compile(r"\.[0-9]")
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class FeatureBatches:
    """A source's features as float matrices of bounded size. It can be iterated more than once."""

    def __init__(self, schema: Schema, source: Source, numbers_are: CategoryNumbers | None = None) -> None:
        self.n_rows = n_rows_of(source)
        self._schema = schema
        self._matrix = None if isinstance(source, Table) else source  # A matrix's numbers are read as they lie.
        table = as_table(source)
        _refuse_doubtful_header(schema, table)
        positions = schema.locate(table.names, len(table.columns))
        self._encoded: dict[int, Any] = {
            index: _encode(column, table, positions[index], numbers_are)
            for index, column in enumerate(schema.columns)
            if self._matrix is None or not column.takes_matrix(numbers_are)
        }

    def __iter__(self) -> Iterator[Array]:
        in_file = {index: each for index, each in self._encoded.items() if isinstance(each, FileColumn)}
        size = max(1, (TABLE_VALUES if self._matrix is None else BATCH_VALUES) // self._schema.n_features)
        slices = (slice(start, start + size) for start in range(0, max(self.n_rows, 1), size))
        return map(
            self._schema.with_derived, self._parts_of_file(in_file) if in_file else map(self._columns_of, slices)
        )

    def _parts_of_file(self, in_file: dict[int, FileColumn]) -> Iterator[Array]:
        first = 0
        for numbers in next(iter(in_file.values())).file.numbers([each.position for each in in_file.values()]):
            read, rows = dict(zip(in_file, numbers, strict=True)), slice(first, first + len(numbers[0]))
            yield np.array([read[at] if at in read else each[rows] for at, each in self._encoded.items()], np.float64).T
            first = rows.stop

    def as_sparse(self) -> Any:
        """All features as one CSC matrix, if the source is sparse and what it leaves out are zeros. Else None."""
        if not hasattr(self._matrix, "tocsc") or self._schema.absent_is_missing:
            return None
        columns, width = cast(Any, self._matrix).tocsc(), len(self._schema.columns)
        if self._encoded or self._schema.derived:
            order = np.arange(self._schema.n_features)
            changed = [*self._encoded, *order[width:]]
            order[changed] = width + np.arange(len(changed))
            parts = (
                (batch[:, changed] for batch in self)
                if self._schema.derived
                else [np.column_stack([*self._encoded.values()])]
            )
            columns = beside(columns, np.concatenate([*parts]))[:, order]
        return columns

    def _columns_of(self, rows: slice) -> Array:
        if self._matrix is None:
            return np.array([column[rows] for column in self._encoded.values()], np.float64).T
        batch: Array = self._matrix[rows] if isinstance(self._matrix, np.ndarray) else self._dense(self._matrix[rows])
        if self._encoded:
            batch = batch.astype(np.float64)
            for index, column in self._encoded.items():
                batch[:, index] = np.where(np.isnan(batch[:, index]), np.nan, column[rows])  # NaN may mean absent.
        return batch

    def _dense(self, sparse: Any) -> Array:
        dense: Array = sparse.toarray()
        if not self._schema.absent_is_missing:
            return dense
        is_stored, entries = np.zeros(dense.shape, bool), sparse.tocoo()
        is_stored[entries.row, entries.col] = True
        return np.where(is_stored, dense, np.nan)


def _refuse_doubtful_header(schema: Schema, table: Table) -> None:
    """Where a model has no names to look for and takes text, a file's first row of text might be data."""
    if table.delimiter and table.names and not (schema.named or schema.all_numbers or schema.names[0] in table.names):
        raise DataError(
            f"The file's first row, {listing(table.names, 4)}, could be a header or data, since the model was trained "
            f"without column names. Give the file the header {listing(schema.names, 4)}."
        )


def _encode(column: Column, table: Table, position: int, numbers_are: CategoryNumbers | None) -> Array | FileColumn:
    values = table.columns[position]
    if column.kind == "number":  # Plain numbers need no trip through Arrow.
        if isinstance(values, FileColumn):
            return values
        if hasattr(values, "to_arrow") and (values.dtype.is_float() or values.dtype.is_integer()):
            values = values.to_numpy()
        if type(values) is np.ndarray and values.dtype.kind in "fiub":
            return values
    return encode_column(column, table.cells(position), numbers_are, table.names is None)


def encode_column(
    column: Column, cells: Cells, numbers_are: CategoryNumbers | None = None, unnamed: bool = False
) -> Array:
    cells = cells._replace(name=column.name)
    if column.kind == "number":
        if cells.declared_category and column.encoding == "code" and numbers_are is None:
            raise DataError(
                f"Column {quote(column.name)} is of a category type, but the model records no categories for it. "
                "Give the numbers or codes that it was trained on, in a plain column.",
                column.name,
            )
        return numbers_of(cells)
    if column.kind == "date" and cells.is_date:
        unit = getattr(cells.type, "unit", "ms")
        ticks = cells.array.cast(pa.timestamp(unit), safe=False).cast(pa.int64())
        seconds: Array = _floats(ticks) / _TICKS_PER_SECOND[unit]
        return seconds
    return _read(cells, column.reader(numbers_are, unnamed and not cells.declared_category, cells.untyped))


def numbers_of(cells: Cells) -> Array:
    floats = plain_numbers(cells)
    return _read(cells, number_reader(cells)) if floats is None else floats


def plain_numbers(cells: Cells) -> Array | None:
    """The column as floats, if Arrow can convert all of it."""
    if pa.types.is_decimal(cells.type):  # Arrow's direct conversion does not round correctly.
        return _floats(cells.array.cast(pa.string()))
    if cells.is_number:
        return _floats(cells.array)
    for convert in (_floats, _floats_of_untidy_text) if cells.is_text else ():
        with contextlib.suppress(pa.ArrowInvalid):
            convert(cells.array[:16])  # Arrow is slow to fail on a long column.
            return convert(cells.array)
    return None


def _floats_of_untidy_text(texts: Any) -> Array:
    texts = pc.utf8_trim_whitespace(texts)
    is_missing = pc.is_in(pc.ascii_lower(texts), pa.array(MISSING_IN_NUMBERS, texts.type))
    return _floats(pc.if_else(is_missing, None, texts))


def number_reader(cells: Cells) -> Callable[[Any], float]:
    """`read_number`, or one that takes decimal commas where the column's text shows that it has only those."""
    texts = pc.unique(cells.array).drop_null().to_pylist() if cells.is_text and cells.untyped else []
    with_commas = [text for text in texts if _COMMA_NUMBER.fullmatch(text)]
    could_be_thousands = not cells.semicolons and all(map(_THOUSANDS.fullmatch, with_commas))
    if not with_commas or could_be_thousands or any(map(_POINT_NUMBER.search, texts)):
        return read_number
    return lambda text: read_number(text and text.replace(",", "."))


def _floats(array: Any) -> Array:
    floats: Array = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return floats


def _read(cells: Cells, read: Callable[[Any], float]) -> Array:
    if cells.is_text and len(cells.stored) <= FEW_ROWS:
        with contextlib.suppress(BadCell):  # The way below reports it.
            return np.array(list(map(read, cells.array.to_pylist())), np.float64)
    values, positions = cells.read_each(read)
    return np.array(values, np.float64).take(positions)
