"""What training would make of a table's columns, judged by its first rows."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, Field

from treekiln.core.errors import DataError, LimitError

if TYPE_CHECKING:
    from treekiln.core.tables.table import Cells

MAX_ROWS, MAX_COLUMNS = 10_000, 5000
N_EXAMPLES, EXAMPLE_ROWS, EXAMPLE_LENGTH = 4, 50, 40


class ColumnPreview(BaseModel):
    name: str
    kind: Literal["number", "category", "date"] | None = Field(None, description="null if it cannot be read.")
    problem: str | None = Field(None, description="Why not, and the cure.")
    n_categories: int = Field(0, description="Those that a model would keep. A column of ids has none.")
    n_empty: int = 0
    examples: list[str] = []


class Preview(BaseModel):
    n_rows: int = Field(description=f"The rows that were looked at, {MAX_ROWS:,} at most.")
    columns: list[ColumnPreview]


def preview(data: Any) -> Preview:
    from treekiln.core.tables.libsvm import Libsvm  # Arrow is slow to load, and a server starts without it.
    from treekiln.core.tables.parts import parts_of
    from treekiln.core.tables.sources import as_table

    _, part = next(parts_of(data, [], MAX_ROWS))
    table = as_table(part)
    if not table.n_rows:
        raise DataError("The table has no rows. Give at least one row below the header.")
    if len(table.columns) > MAX_COLUMNS:
        problem = f"The table has {len(table.columns):,} columns, and a preview shows {MAX_COLUMNS:,} at most."
        raise LimitError(f"{problem} It can be trained on without one.")
    if isinstance(part, Libsvm):  # Its label and queries stand apart from its features.
        names = [*part.columns, *map(table.name_of, range(len(table.columns)))]
        table = replace(table, names=names, columns=[*part.columns.values(), *table.columns])
    columns = [ColumnPreview(name=table.name_of(position)) for position in range(len(table.columns))]
    for position, column in enumerate(columns):
        try:
            _fill_in(column, table.cells(position))
        except DataError as error:  # Naming the column in `categorical` may be all that it takes.
            column.problem = str(error)
    return Preview(n_rows=table.n_rows, columns=columns)


def _fill_in(column: ColumnPreview, cells: "Cells") -> None:
    from treekiln.core.tables.inference import infer_column

    values, _ = cells._replace(stored=cells.stored[:EXAMPLE_ROWS]).distinct()
    column.examples = [str(value)[:EXAMPLE_LENGTH] for value in values if value is not None][:N_EXAMPLES]
    column.n_empty = cells.stored.null_count
    inferred = infer_column(cells)
    column.kind, column.n_categories = inferred.kind, len(inferred.categories)
