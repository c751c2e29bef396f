"""Input columns that are passed through to the output, such as an id."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from treekiln.core.errors import DataError
from treekiln.core.schema import find_columns
from treekiln.core.tables.libsvm import Libsvm
from treekiln.core.tables.sources import Source, as_table
from treekiln.core.tables.table import Cells, Table, unusable


def kept_columns(source: Source, names: Sequence[str]) -> list[Cells]:
    """Each as numbers, booleans or text. Columns without a name are f0, f1 and so on."""
    if isinstance(source, Libsvm):
        source = Table(list(source.columns), list(source.columns.values()), source.shape[0])
    table = as_table(source)
    if len(names) > len(table.columns):
        raise DataError("`keep` names more columns than the input has. Name each once.", "keep")
    positions = find_columns(names, list(map(table.name_of, range(len(table.columns)))), "column to keep,")
    return [cells._replace(stored=_plain(cells)) for cells in map(table.cells, positions)]


def _plain(cells: Cells) -> Any:
    if cells.is_number and not (pa.types.is_decimal(cells.type) or pa.types.is_null(cells.type)):
        return cells.array
    try:
        return cells.array.cast(pa.large_string())
    except pa.ArrowException:
        raise unusable(cells.name, str(cells.type)) from None
