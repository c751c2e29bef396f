"""A table of any origin, seen as columns that turn into Arrow arrays only when they are used."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treekiln.core.aliases import Array
from treekiln.core.cells import BadCell, category_text, is_missing
from treekiln.core.dialect import UNSTATED, Dialect
from treekiln.core.errors import DataError, quote
from treekiln.core.schema import Column, generated_name

UsualMark = Literal[".", ",", "both"]
FEW_ROWS = 32  # Reading each is quicker than finding the distinct ones.
_OBJECT = np.dtype(object)
_PLAIN_KINDS: list[set[type]] = [{int, float}, {bool}, {str, np.str_}]


class Cells(NamedTuple):
    """One column."""

    name: str
    stored: Any  # a pyarrow Array, which may be dictionary-encoded if its dictionary has no nulls and no repeats
    untyped: bool = False  # Text whose type must be inferred, as in a CSV file.
    declared_category: bool = False
    delimiter: str | None = None  # These three are the table's.
    usual_mark: UsualMark | None = None
    dialect: Dialect = UNSTATED

    @property
    def type(self) -> Any:
        return self.stored.type.value_type if self._is_coded else self.stored.type

    @property
    def array(self) -> Any:
        return self.stored.dictionary_decode() if self._is_coded else self.stored

    @property
    def texts(self) -> Any:
        """The cells of a text column or, where that is known, each distinct one once. `by_row` undoes this."""
        return self.stored.dictionary if self._is_coded else self.stored

    def by_row(self, floats: Array) -> Array:
        if not self._is_coded:
            return floats
        codes: Array = self.stored.indices.fill_null(-1).to_numpy()
        return np.append(floats, np.nan).take(codes)

    def coded(self) -> "Cells":
        return self if self._is_coded else self._replace(stored=pc.dictionary_encode(self.stored))

    @property
    def _is_coded(self) -> bool:
        return isinstance(self.stored, pa.DictionaryArray)

    @property
    def is_text(self) -> bool:
        return bool(self.type in (pa.string(), pa.large_string()))

    @property
    def is_number(self) -> bool:
        checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)
        return any(check(self.type) for check in checks)

    @property
    def is_date(self) -> bool:
        return bool(pa.types.is_timestamp(self.type) or pa.types.is_date(self.type))

    @property
    def is_blank(self) -> bool:
        """Neither its type nor its cells say what it holds."""
        return bool((self.is_text or pa.types.is_null(self.type)) and self.stored.null_count == len(self.stored))

    def distinct(self) -> tuple[list[Any], Array]:
        """The distinct values, None among them, and each row's position in that list."""
        if self._is_coded and self.untyped:  # Our own coding, which has no unused values.
            values = self.texts.to_pylist() + [None] * bool(self.stored.null_count)
            return values, self.stored.indices.fill_null(len(self.texts)).to_numpy()
        try:
            encoded = pc.dictionary_encode(
                self.stored.indices if self._is_coded else self.stored, null_encoding="encode"
            )
            values = self.stored.dictionary.take(encoded.dictionary) if self._is_coded else encoded.dictionary
            return values.to_pylist(), encoded.indices.fill_null(0).to_numpy()
        except (pa.ArrowException, OverflowError, ValueError):
            raise unusable(self.name, str(self.type)) from None

    def read_each(self, read: Callable[[Any], Any]) -> tuple[list[Any], Array]:
        """Like `distinct`, with a cell reader applied once to each value."""
        values, positions = self.distinct()
        results = []
        for index, value in enumerate(values):
            try:
                results.append(read(value))
            except BadCell as problem:
                raise problem.at(self.name, first_row(positions, index), value) from None
        return results, positions

    def read_floats(self, read: Callable[[Any], float]) -> Array:
        if self.is_text and len(self.stored) <= FEW_ROWS:
            with suppress(BadCell):  # The way below reports it.
                return np.array(list(map(read, self.array.to_pylist())), np.float64)
        values, positions = self.read_each(read)
        return np.array(values, np.float64).take(positions)


def first_row(positions: Array, index: int) -> int:
    return int(np.argmax(positions == index))


def unusable(name: str, what: str) -> DataError:
    return DataError(f"Column {quote(name)} holds {what} values. Convert it to numbers, text or dates.", name)


class LazyColumns(Sequence[Any]):
    def __init__(self, width: int, column_at: Callable[[int], Any]) -> None:
        self._width, self._column_at = width, column_at

    def __len__(self) -> int:
        return self._width

    def __getitem__(self, position: Any) -> Any:
        return self._column_at(range(self._width)[position])


@dataclass(frozen=True)
class FileColumn:
    """Plain numbers that were left in a long file."""

    file: Any  # see long_files.py
    position: int
    inferred: Column

    def to_arrow(self) -> Any:
        return self.file.column(self.position)


@dataclass(frozen=True)
class Table:
    names: list[str] | None  # None when the source names no columns
    columns: Sequence[Any]  # Arrow arrays, NumPy arrays, pandas arrays, Polars series or lists
    n_rows: int
    delimiter: str | None = None  # set for CSV, whose cells are all untyped text
    usual_mark: UsualMark | None = None  # the decimal mark that its first rows show
    dialect: Dialect = UNSTATED
    settled: dict[str, Any] | None = None  # by column, the decimal mark or date order that earlier parts were read by

    def name_of(self, position: int) -> str:
        return self.names[position] if self.names else generated_name(position)

    def cells(self, position: int) -> Cells:
        cells = cells_of(self.name_of(position), self.columns[position])
        if self.delimiter:
            return Cells(cells.name, cells.stored, True, False, self.delimiter, self.usual_mark, self.dialect)
        return cells._replace(dialect=self.dialect)

    def between(self, start: int, stop: int) -> "Table":
        columns = LazyColumns(len(self.columns), lambda position: self.columns[position][start:stop])
        return replace(self, columns=columns, n_rows=stop - start)

    def without(self, positions: set[int]) -> "Table":
        kept = [position for position in range(len(self.columns)) if position not in positions]
        return replace(self, names=list(map(self.name_of, kept)), columns=[self.columns[position] for position in kept])


def cells_of(name: str, values: Any) -> Cells:
    if isinstance(values, np.ndarray):
        _check_array(name, values)
    try:
        array, untyped = _as_arrow(values), False
    except (pa.ArrowException, OverflowError, TypeError, ValueError):  # Mixed types: read them as a CSV's would be.
        array, untyped = _as_text(name, values), True
    try:
        if declared_category := pa.types.is_dictionary(array.type):
            array = array.cast(pa.dictionary(array.type.index_type, _plain(array.type.value_type)))
            if isinstance(array, pa.ChunkedArray) and not any(chunk.dictionary.null_count for chunk in array.chunks):
                array = array.cast(pa.dictionary(pa.int32(), array.type.value_type)).combine_chunks()
            if not _is_worth_keeping_coded(array):
                array = array.cast(array.type.value_type)
        if (plain := _plain(array.type)) != array.type:
            array = array.cast(plain)
    except pa.ArrowException:
        raise unusable(name, str(array.type)) from None
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return Cells(name, array, untyped, declared_category)


def _check_array(name: str, values: Array) -> None:
    """A `.npy` file can hold what Arrow would convert without a check."""
    if values.dtype.kind == "M" and np.datetime_data(values.dtype)[0] == "generic":
        raise unusable(name, "unitless datetime64")
    if values.dtype.kind == "U" and values.nbytes:
        points = np.ascontiguousarray(values, values.dtype.newbyteorder("=")).view(np.uint32)
        if points.max() > sys.maxunicode:
            raise unusable(name, "invalid Unicode")


def _is_worth_keeping_coded(array: Any) -> bool:
    """Finding the distinct codes is far quicker than finding the distinct texts."""
    if isinstance(array, pa.ChunkedArray) or len(array.dictionary) >= len(array):
        return False
    return bool(pc.count_distinct(array.dictionary).as_py() == len(array.dictionary))


def _as_arrow(values: Any) -> Any:
    if hasattr(values, "to_arrow"):  # Polars
        return values.to_arrow()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if getattr(values, "dtype", _OBJECT) == _OBJECT:
        values = [value if isinstance(value, str) or not is_missing(value) else None for value in values]
        kinds = set(map(type, values)) - {type(None)}
        if not any(kinds <= plain for plain in _PLAIN_KINDS):
            raise TypeError("Given other objects, Arrow can cut times to dates, take numbers for times, or crash.")
    return pa.array(values, from_pandas=True)


def _plain(arrow_type: Any) -> Any:
    """The type that Arrow's compute functions all accept."""
    if arrow_type in (pa.string(), pa.string_view()):
        return pa.large_string()
    return pa.float32() if arrow_type == pa.float16() else arrow_type


def _as_text(name: str, values: Any) -> Any:
    texts = []
    for row, value in enumerate(values):
        try:
            texts.append(category_text(value))
        except BadCell:
            raise BadCell("which is not a number, text or a date. Give one of those.").at(name, row, value) from None
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeError:
        raise unusable(name, "invalid Unicode") from None
