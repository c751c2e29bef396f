"""One member's partitions, seen as one table whose columns have the types that all members agree on."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from treekiln.core.aliases import Array
from treekiln.core.dialect import Dialect, described
from treekiln.core.errors import DataError, TreekilnError, listing
from treekiln.core.schema import Column
from treekiln.core.tables.inference import are_flags, plain_quantities
from treekiln.core.tables.numerals import decimal_mark
from treekiln.core.tables.sources import as_table, open_source
from treekiln.core.tables.table import Cells, FileColumn, Table
from treekiln.core.tables.targets import vector_cells
from treekiln.core.team import ALONE, Team

BATCH_VALUES = 1 << 18


class Partition(NamedTuple):
    first_row: int  # in the whole table
    rows: Any
    vectors: dict[str, Any]  # by role: values that were given beside the table


@dataclass(frozen=True)
class SharedTable(Table):
    """Its columns are `Cells` or, for numbers, which stay in the partitions, `FileColumn`s."""

    team: Team = ALONE
    row_numbers: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def cells(self, position: int) -> Cells:
        column = self.columns[position]
        if isinstance(column, FileColumn):
            column = column.file.cells(column.position)
        return column if isinstance(column, Cells) else super().cells(position)


def join_partitions(
    team: Team, partitions: Sequence[Partition], dialect: Dialect
) -> tuple[SharedTable, dict[str, Cells]]:
    """The table, and the vectors beside it. Some member has a partition."""
    tables = {each.first_row: as_table(open_source(described(each.rows, dialect), ())) for each in partitions}
    names, width = _agreed_header(team, tables)
    stored = _Stored(team, list(tables.values()), width)
    columns = [stored.column(position) for position in range(width)]
    ranges = [first_row + np.arange(table.n_rows) for first_row, table in tables.items()]
    numbers = np.concatenate([np.empty(0, np.int64), *ranges])

    vectors = {}
    for role in max(team.gather([*partitions[0].vectors] if partitions else [])):
        pieces = [_as_cells(role, each.vectors[role]) for each in partitions]
        vectors[role] = _joined(_common_form(chain(*team.gather(list(map(_form_of, pieces))))), pieces)
    return SharedTable(names, columns, len(numbers), team=team, row_numbers=numbers), vectors


def _agreed_header(team: Team, tables: dict[int, Table]) -> tuple[list[str] | None, int]:
    own = [(first_row, table.names, len(table.columns)) for first_row, table in tables.items()]
    (_, names, width), *others = sorted(chain(*team.gather(own)))
    for first_row, other_names, other_width in others:
        if (other_names, other_width) != (names, width):
            ours, theirs = listing(names or range(width)), listing(other_names or range(other_width))
            problem = f"The table starts with the columns {ours}, but from row {first_row} it has {theirs}."
            raise DataError(f"{problem} Give every part the same columns, in the same order.")
    return names, width


@contextmanager
def rows_numbered(row_numbers: Array | None) -> Iterator[None]:
    """Have errors name a row by its place in the whole table."""
    try:
        yield
    except TreekilnError as error:
        if error.row is None or row_numbers is None:
            raise
        row = int(row_numbers[error.row])
        message = re.sub(rf"\b([Rr]ow) {error.row}\b", rf"\1 {row}", str(error), count=1)
        raise DataError(message, error.field, row) from None


def _as_cells(role: str, vector: Any) -> Cells:
    return vector if isinstance(vector, Cells) else vector_cells(role, vector, len(vector))


def _form_of(cells: Cells) -> Cells:
    """All but the values, with a type in their place."""
    return cells._replace(stored=pa.null() if cells.is_blank else cells.type)


def _common_form(forms: Iterable[Cells]) -> Cells:
    """Partitions may differ, such as by whole numbers in one and fractions in another."""
    distinct = sorted(set(forms), key=repr)
    first, types = distinct[0], [pa.schema([("", each.stored)]) for each in distinct]
    try:
        common = pa.unify_schemas(types, promote_options="permissive")[0].type
    except pa.ArrowException:  # Read them as a CSV's would be.
        return first._replace(stored=pa.large_string(), untyped=True)
    return first._replace(
        stored=pa.large_string() if common == pa.null() else common,
        untyped=any(each.untyped for each in distinct),
        declared_category=any(each.declared_category for each in distinct),
        usual_mark=next((each.usual_mark for each in distinct if each.usual_mark), None),
    )


def _joined(form: Cells, pieces: Iterable[Cells]) -> Cells:
    common = form.stored
    arrays = [
        pa.nulls(len(each.stored), common) if each.is_blank else each.array.cast(common, False) for each in pieces
    ]
    return form._replace(stored=pa.concat_arrays([pa.nulls(0, common), *arrays]))


class _Survey(NamedTuple):
    """Of one column, in some of the partitions."""

    forms: set[Cells]
    has_numbers: bool  # throughout
    has_flags: bool


class _Stored:
    """A member's partitions. A `FileColumn` reads from it."""

    def __init__(self, team: Team, tables: Sequence[Table], width: int) -> None:
        self._tables = tables
        own = [self._survey(position) for position in range(width)]
        self._surveys = team.combine(own, lambda one, other: list(map(_merged, one, other)))

    def column(self, position: int) -> Cells | FileColumn:
        forms, has_numbers, has_flags = self._surveys[position]
        if not has_numbers or all(each.stored == pa.null() for each in forms):
            return self.cells(position)
        return FileColumn(self, position, Column(name=_common_form(forms).name, boolean=has_flags))

    def cells(self, position: int) -> Cells:
        return _joined(_common_form(self._surveys[position].forms), (each.cells(position) for each in self._tables))

    def numbers(self, positions: Sequence[int]) -> Iterator[list[Array]]:
        size = max(1, BATCH_VALUES // len(positions))
        if not self._tables:
            yield [np.empty(0)] * len(positions)
        for table in self._tables:
            columns = [np.asarray(_numbers_in(table, position)) for position in positions]
            for start in range(0, table.n_rows, size):
                yield [column[start : start + size] for column in columns]

    def _survey(self, position: int) -> _Survey:
        survey = _Survey(set(), True, True)
        for table in self._tables:
            numbers = _numbers_in(table, position) if survey.has_numbers else None
            telling = table.between(0, 1) if _is_plain(table.columns[position]) else table
            has_flags = survey.has_flags and numbers is not None and are_flags(numbers)
            survey = _Survey(survey.forms | {_form_of(telling.cells(position))}, numbers is not None, has_flags)
        return survey


def _merged(one: _Survey, other: _Survey) -> _Survey:
    return _Survey(one.forms | other.forms, one.has_numbers and other.has_numbers, one.has_flags and other.has_flags)


def _numbers_in(table: Table, position: int) -> Array | None:
    """None unless they are plain quantities, whatever other partitions hold."""
    if _is_plain(column := table.columns[position]):
        return np.asarray(column)
    cells = table.cells(position)
    return plain_quantities(cells, ".") if decimal_mark(cells) == "." else None


def _is_plain(column: Any) -> bool:
    return type(column) is np.ndarray and column.dtype.kind in "fiub"
