"""Turn a table into the float matrix that trees read, by the rules of a schema."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treekiln.core.aliases import Array, CategoryNumbers
from treekiln.core.categories import UNSEEN
from treekiln.core.cells import MISSING_WORDS, TRUTHS, CellError, exact_number, fold
from treekiln.core.dates import order_of, read_date
from treekiln.core.errors import DataError, listing, quote
from treekiln.core.schema import Column, Schema
from treekiln.core.tables.ahead import map_ahead
from treekiln.core.tables.libsvm import Libsvm
from treekiln.core.tables.numerals import FIRST_CELLS, floats_of, numbers_of
from treekiln.core.tables.sources import Source, as_table, beside, n_rows_of
from treekiln.core.tables.table import Cells, FileColumn, Table

BATCH_VALUES, TABLE_VALUES = 1 << 22, 1 << 20  # A table's batches are copies, and so take memory.
LONG_COLUMN = 100_000  # From here on, columns are worth a thread each.
MANY_VALUES = 10_000
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class FeatureBatches:
    """A source's features as float matrices of bounded size. It can be iterated more than once."""

    def __init__(self, schema: Schema, source: Source, numbers_are: CategoryNumbers | None = None) -> None:
        self.n_rows = n_rows_of(source)
        self._schema = schema
        source = source.features_for(schema) if isinstance(source, Libsvm) else source
        self._matrix = None if isinstance(source, Table) else source  # A matrix's numbers are read as they lie.
        table = as_table(source)
        _refuse_doubtful_header(schema, table)
        positions = schema.locate(table.names, len(table.columns))
        indices = [
            at for at, each in enumerate(schema.columns) if self._matrix is None or not each.takes_matrix(numbers_are)
        ]
        encoded = (map_ahead if self.n_rows >= LONG_COLUMN else map)(
            lambda at: _encode(schema.columns[at], table, positions[at], numbers_are), indices
        )
        self._encoded: dict[int, Any] = dict(zip(indices, encoded, strict=True))

    def __iter__(self) -> Iterator[Array]:
        in_file = {index: each for index, each in self._encoded.items() if isinstance(each, FileColumn)}
        size = max(1, (TABLE_VALUES if self._matrix is None else BATCH_VALUES) // self._schema.n_features)
        slices = (slice(start, start + size) for start in range(0, max(self.n_rows, 1), size))
        return map(
            self._schema.with_derived, self._parts_of_file(in_file) if in_file else map(self._columns_of, slices)
        )

    def _parts_of_file(self, in_file: dict[int, FileColumn]) -> Iterator[Array]:
        first = 0
        for numbers in _numbers_of(in_file):
            read, rows = dict(zip(in_file, numbers, strict=True)), slice(first, first + len(numbers[0]))
            yield np.array([read[at] if at in read else each[rows] for at, each in self._encoded.items()], np.float64).T
            first = rows.stop

    def take(self, rows: Array, columns: Sequence[int]) -> Array:
        """Some of the input columns at the given rows, which ascend."""
        taken = np.empty((len(rows), len(columns)))
        if self._matrix is not None:
            part = self._matrix[rows][:, columns]
            taken[:] = part if isinstance(part, np.ndarray) else self._dense(part)
        encoded = {at: self._encoded[column] for at, column in enumerate(columns) if column in self._encoded}
        in_file = {at: each for at, each in encoded.items() if isinstance(each, FileColumn)}
        for at in encoded.keys() - in_file.keys():
            taken[:, at] = encoded[at][rows]
        first = 0
        for numbers in _numbers_of(in_file) if in_file else ():
            among = slice(*rows.searchsorted([first, first + len(numbers[0])]))
            taken[among, list(in_file)] = np.array([each[rows[among] - first] for each in numbers]).T
            first += len(numbers[0])
        return taken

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


def _numbers_of(in_file: dict[int, FileColumn]) -> Any:
    return next(iter(in_file.values())).file.numbers([each.position for each in in_file.values()])


def _refuse_doubtful_header(schema: Schema, table: Table) -> None:
    """Where a model has no names to look for and takes text, a file's first row of text might be data."""
    is_settled = schema.named or schema.all_numbers or table.dialect.header
    if table.delimiter and table.names and not (is_settled or schema.names[0] in table.names):
        raise DataError(
            f"The file's first row, {listing(table.names, 4)}, could be a header or data, since the model was trained "
            "without column names. Say which with header=true or header=false."
        )


def _encode(column: Column, table: Table, position: int, numbers_are: CategoryNumbers | None) -> Array | FileColumn:
    if column.is_dropped:
        return np.broadcast_to(np.nan, table.n_rows)
    values = table.columns[position]
    if column.kind == "number":  # Plain numbers need no trip through Arrow.
        if isinstance(values, FileColumn):
            return values
        if hasattr(values, "to_arrow") and (values.dtype.is_float() or values.dtype.is_integer()):
            values = values.to_numpy()
        if type(values) is np.ndarray and values.dtype.kind in "fiub":
            return values
    return encode_column(column, table.cells(position), numbers_are, table.names is None, table.settled)


def encode_column(
    column: Column,
    cells: Cells,
    numbers_are: CategoryNumbers | None = None,
    unnamed: bool = False,
    settled: dict[str, Any] | None = None,
) -> Array:
    cells = cells._replace(name=column.name)
    if column.kind == "number":
        if cells.declared_category and column.encoding == "code" and numbers_are is None:
            raise DataError(
                f"Column {quote(column.name)} is of a category type, but the model records no categories for it. "
                "Give the numbers or codes that it was trained on, in a plain column.",
                column.name,
            )
        return numbers_of(cells, column, settled)
    if column.kind == "date":
        return _seconds_of(cells, column, {} if settled is None else settled)
    read = partial(_positions_of, cells, column, unnamed and not cells.declared_category)
    try:
        return read(numbers_are)
    except CellError:
        if numbers_are or not cells.is_text or not _holds_names(cells, column):
            raise
        return read("values")


def _holds_names(cells: Cells, column: Column) -> bool:
    """A column that spells out categories holds no codes, so a number in it is a value too."""
    words = [text for text in column.categories if exact_number(text) is None]
    return bool(pc.any(pc.is_in(pc.utf8_trim_whitespace(cells.texts), pa.array(words, cells.type))).as_py())


def _positions_of(cells: Cells, column: Column, by_position: bool, numbers_are: CategoryNumbers | None) -> Array:
    read = column.reader(numbers_are, by_position, cells.untyped)
    many = MANY_VALUES + 2 * len(column.categories)
    if not (cells.is_text and column.n_positions and len(cells.texts) > many):
        return cells.read_floats(read)
    texts = (cells := cells.coded()).texts
    if len(texts) <= many:
        return cells.read_floats(read)
    # Most of so many values are unseen, which Arrow can tell far sooner than reading each would.
    known = pa.array([*map(fold, column.categories), *MISSING_WORDS, *TRUTHS], cells.type)
    may_be_known = pc.or_(
        pc.is_in(pc.ascii_lower(pc.utf8_trim_whitespace(texts)), known),
        pc.match_substring_regex(texts, r"[^ -~]|^[-+.0-9eE ]*$"),
    )
    is_unseen = ~may_be_known.take(cells.stored.indices).fill_null(True).to_numpy(zero_copy_only=False)
    others = cells._replace(
        untyped=False, stored=cells.stored.take(pa.array(np.arange(len(is_unseen)), mask=is_unseen))
    )
    return np.where(is_unseen, UNSEEN, others.read_floats(read))


def _seconds_of(cells: Cells, column: Column, settled: dict[str, Any]) -> Array:
    if cells.is_date:
        return _seconds_in(cells.array, pa.timestamp(getattr(cells.type, "unit", "ms")))
    if (seconds := iso_seconds(cells)) is not None:
        return seconds
    order = cells.dialect.date_order or column.date_order or settled.get(column.name) or order_of(cells.distinct()[0])
    settled[column.name] = order
    return cells.read_floats(partial(read_date, order=order))


def iso_seconds(cells: Cells) -> Array | None:
    """If Arrow can read all of the column as dates."""
    for zone in (None, "UTC") if cells.is_text else ():
        with suppress(pa.ArrowInvalid):
            if len(cells.texts) > FIRST_CELLS:
                cells.texts[:FIRST_CELLS].cast(pa.timestamp("us", zone))  # Arrow is slow to fail on a long column.
            return cells.by_row(_seconds_in(cells.texts, pa.timestamp("us", zone)))
    return None


def _seconds_in(array: Any, timestamp: Any) -> Array:
    seconds: Array = floats_of(array.cast(timestamp, safe=False).cast(pa.int64())) / _TICKS_PER_SECOND[timestamp.unit]
    return seconds
