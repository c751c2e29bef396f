"""Decide what a new model's input columns are, and describe its features to the trainer."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.derived import DATE_PARTS, CategoryStatistics, DateFeature, Lookup
from treekiln.core.errors import DataError, ParameterError, quote
from treekiln.core.offsets import Offset
from treekiln.core.params import Params
from treekiln.core.schema import Column, Schema, find_columns
from treekiln.core.tables.ahead import map_ahead
from treekiln.core.tables.encoding import LONG_COLUMN, FeatureBatches
from treekiln.core.tables.libsvm import Libsvm
from treekiln.core.tables.sources import as_table
from treekiln.core.tables.table import FileColumn, Table
from treekiln.core.tables.targets import positions_among
from treekiln.trainer.edges import Features, Kind
from treekiln.trainer.training_set import Inputs
from treekiln.training_data import OFFSET_ROLES, Data


def infer_schema(data: Data, categorical: Any) -> Schema:
    table = as_table(data.features)
    names, offset = [table.name_of(position) for position in range(len(table.columns))], None
    for role in data.roles.keys() & OFFSET_ROLES:
        if table.names is None:
            names[-1] = role
        offset = Offset(column=find_columns([data.roles[role].name], names)[0], role=role)
    if len(names) == bool(offset):
        raise DataError("The table has no feature columns. Give at least one besides the target.")
    try:
        "".join(names).encode()
    except UnicodeError:  # It could not be saved.
        raise DataError("A column's name is invalid Unicode. Rename the column.") from None
    find_columns(names, names)  # Refuses a repeated name.
    marked = _marked(categorical, names)

    def infer(position: int) -> Column:
        cells = data.features.columns[position] if isinstance(data.features, Table) else None
        if (offset and position == offset.column) or (cells is None and position not in marked):
            return Column(name=names[position])
        if isinstance(cells, FileColumn) and position not in marked:
            return cells.inferred
        return data.column(table.cells(position), position in marked)

    is_long = isinstance(data.features, Table) and table.n_rows >= LONG_COLUMN and data.team.size == 1
    columns = tuple((map_ahead if is_long else map)(infer, range(len(names))))
    dates = [position for position, column in enumerate(columns) if column.kind == "date"]
    derived = tuple(DateFeature(column=position, part=part) for position in dates for part in DATE_PARTS)
    first_index = data.features.first_index if isinstance(data.features, Libsvm) else None
    return Schema(
        columns=columns, derived=derived, named=table.names is not None, first_index=first_index, offset=offset
    )


def kept_schema(schema: Schema, categorical: Any, params: Params) -> Schema:
    """The schema of a model that is continued. Options that would shape a new one may only repeat it."""
    for column in (schema.columns[position] for position in _marked(categorical, schema.names)):
        if column.kind != "category":
            raise ParameterError(f"init_model reads {quote(column.name)} as numbers. Train a new model.", "categorical")
    if params.positive_class is not None and positions_among(schema.classes or (), [params.positive_class]) != [1]:
        problem = f"{quote(params.positive_class)} is not init_model's positive class."
        raise ParameterError(f"{problem} Leave positive_class out, or train a new model.", "positive_class")
    return schema


def describe_inputs(schema: Schema, parts: Sequence[FeatureBatches], params: Params) -> Inputs:
    # Yes and no must give the trees that 1 and 0 give.
    kinds: list[Kind] = [
        "category" if each.kind == "category" and not each.boolean else "number" for each in schema.columns
    ]
    for each in schema.derived:  # An earlier model's statistics may hold these very rows' labels.
        kinds += ["unused" if isinstance(each, CategoryStatistics | Lookup) else "number"] * len(each.owners)
    if schema.offset:
        kinds[schema.offset.column] = "unused"
    monotone = params.monotone or {}
    directions = dict(zip(_positions(monotone, schema.names, "monotone"), monotone.values(), strict=True))
    for position, direction in directions.items():
        if direction and (kinds[position], schema.columns[position].kind) != ("number", "number"):
            name = quote(schema.names[position])
            raise ParameterError(f"`monotone` names {name}, which is not a numeric feature. Remove it.", "monotone")
    return Inputs(
        features=_features_of(parts),
        kinds=kinds,
        columns=[owners[0] for owners in schema.owners],
        n_categories={
            at: each.n_positions - 1 for at, each in enumerate(schema.columns) if each.n_positions and not each.boolean
        },
        directions=directions,
        interactions=[set(_positions(each, schema.names, "interactions")) for each in params.interactions or ()],
    )


def listed(categorical: Any) -> list[Any]:
    if categorical is None:
        return []
    return [categorical] if isinstance(categorical, str) or not np.iterable(categorical) else list(categorical)


def _marked(categorical: list[Any], names: list[str]) -> set[int]:
    return set(_positions(categorical, names, "categorical"))


def _positions(entries: Any, names: list[str], parameter: str) -> list[int]:
    """Columns are given by name or by number. A command line or a query can only spell a number as text."""
    positions, known = [], {name: position for position, name in enumerate(names)}
    for entry in entries:
        if isinstance(entry, str) and entry not in known and entry.isascii() and entry.isdigit() and len(entry) < 9:
            entry = int(entry)
        if isinstance(entry, str):
            positions += [known[entry]] if entry in known else find_columns([entry], names, "feature column")
        elif isinstance(entry, Integral) and not isinstance(entry, bool) and 0 <= int(entry) < len(names):
            positions.append(int(entry))
        else:
            message = f"`{parameter}` holds {quote(entry)}. Give column names, or numbers from 0 to {len(names) - 1}."
            raise ParameterError(message, parameter)
    return positions


def _features_of(parts: Sequence[FeatureBatches]) -> Features:
    if (columns := parts[0].as_sparse()) is None:
        return _Joined(parts)
    import scipy.sparse  # Whoever has such a matrix has SciPy.

    for part in parts[1:]:
        more = part.as_sparse()
        below = list(map(scipy.sparse.csc_matrix, part)) if more is None else [more]
        columns = scipy.sparse.vstack([columns, *below], format="csc")
    columns.sum_duplicates()
    return columns


class _Joined:
    def __init__(self, parts: Sequence[FeatureBatches]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[Array]:
        return (batch for part in self._parts for batch in part)
