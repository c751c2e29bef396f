"""From what a user gives a model to its feature matrices and offsets.

The table readers are imported late, because Arrow is slow to load, and arrays and lists do without it.
"""

from collections.abc import Iterable, Iterator
from typing import Any, cast

from treekiln.core.aliases import Array, CategoryNumbers
from treekiln.core.cells import rows_counted_from
from treekiln.core.errors import ParameterError
from treekiln.core.offsets import Offset
from treekiln.core.schema import Schema
from treekiln.core.tables.rows import PackedRows, encode_rows


def feature_matrices(schema: Schema, X: Any, categories: CategoryNumbers | None, max_rows: int) -> Iterator[Array]:
    """A table or a file comes in parts of up to `max_rows`."""
    if isinstance(X, list | tuple | PackedRows):
        yield encode_rows(schema, X, categories)
        return
    from treekiln.core.tables.encoding import FeatureBatches
    from treekiln.core.tables.parts import parts_of
    from treekiln.core.tables.sources import checked_rows

    for first_row, part in parts_of(checked_rows(schema, X), schema.names, max_rows):
        with rows_counted_from(first_row):
            batches = FeatureBatches(schema, part, categories)
        yield from batches


def with_offset_scores(schema: Schema, batches: Iterable[Array]) -> Iterator[tuple[Array, Array | None]]:
    """Each matrix, with what its offset column adds to the raw scores if the model has one."""
    first_row, scores = 0, None
    for features in batches:
        if offset := schema.offset:
            scores = offset.scores(features[:, offset.column], schema.names[offset.column], first_row)
        yield features, scores
        first_row += len(features)


def with_offset_column(schema: Schema, X: Any, offset: Any, exposure: Any) -> Any:
    """The table, with the vector that was given beside it in the column where the model reads it."""
    from treekiln.core.tables.numerals import numbers_of
    from treekiln.core.tables.sources import n_rows_of, open_source, with_column
    from treekiln.core.tables.targets import vector_cells

    own, given = schema.offset, {"offset": offset, "exposure": exposure}
    for role, values in given.items():
        if values is not None and (own is None or own.role != role):
            raise ParameterError(f"This model was trained without an {role}. Leave it out.", role)
    own, source = cast(Offset, own), open_source(X, schema.names)
    values = numbers_of(vector_cells(own.role, given[own.role], n_rows_of(source)))
    return with_column(source, schema.names[own.column], values, own.column)
