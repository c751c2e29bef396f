"""Open a user's table, and take out the columns that steer training or evaluation instead of being learned from."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from treekiln.cluster.shared_table import SharedTable, rows_numbered
from treekiln.cluster.summaries import agree_on_column, agree_on_target, agree_on_times, number_groups
from treekiln.core.aliases import Array, Label
from treekiln.core.errors import DataError, LimitError, ParameterError, listing, quote
from treekiln.core.schema import Column, Schema, find_columns, fold_name, generated_name
from treekiln.core.tables.inference import infer_column
from treekiln.core.tables.libsvm import LABEL, QUERY, Libsvm
from treekiln.core.tables.long_files import open_for_training
from treekiln.core.tables.numerals import numbers_of
from treekiln.core.tables.sources import Source, as_table, n_rows_of, with_column
from treekiln.core.tables.table import Cells, Table, cells_of
from treekiln.core.tables.targets import (
    Target,
    read_groups,
    read_more_targets,
    read_target,
    read_times,
    read_weights,
    vector_cells,
)
from treekiln.core.team import ALONE, Team

MAX_ROWS = 1 << 30
OFFSET_ROLES = ("offset", "exposure")
_STAYING = (*OFFSET_ROLES, "time")  # Their columns remain inputs of the model.


class Data(NamedTuple):
    features: Source
    roles: dict[str, Cells]

    @property
    def n_rows(self) -> int:
        return n_rows_of(self.features)

    @property
    def team(self) -> Team:
        return self.features.team if isinstance(self.features, SharedTable) else ALONE

    @property
    def row_numbers(self) -> Array | None:
        """On a cluster, the rows' places in the whole table."""
        return self.features.row_numbers if isinstance(self.features, SharedTable) else None

    def places(self) -> Array:
        return np.arange(self.n_rows) if self.row_numbers is None else self.row_numbers

    def reading(self) -> AbstractContextManager[None]:
        """For whatever may find fault with a row."""
        return rows_numbered(self.row_numbers)

    def column(self, cells: Cells, categorical: bool) -> Column:
        source = self.features
        return (
            agree_on_column(source, cells, categorical)
            if isinstance(source, SharedTable)
            else infer_column(cells, categorical)
        )

    def target(self, objective: str, positive_class: Label | None) -> Target:
        source, arguments = self.features, (self.roles["target"], objective, positive_class)
        return agree_on_target(source, *arguments) if isinstance(source, SharedTable) else read_target(*arguments)

    def more_targets(self, objective: str, classes: Sequence[Label] | None) -> Array:
        with self.reading():
            return read_more_targets(self.roles["target"], objective, classes)

    def times(self) -> Array:
        source, cells = self.features, self.roles["time"]
        return agree_on_times(source, cells) if isinstance(source, SharedTable) else read_times(cells)

    def weights(self) -> Array:
        """Read-only, if none were given."""
        with self.reading():
            return read_weights(self.roles["weight"]) if "weight" in self.roles else np.broadcast_to(1.0, self.n_rows)

    def groups(self) -> Array | None:
        if (cells := self.roles.get("group")) is None:
            return None
        return number_groups(self.features, cells) if isinstance(self.features, SharedTable) else read_groups(cells)


def target_of(y: Any, target: Any) -> Any:
    """Neither need be given for a LIBSVM file."""
    if not (y is None or target is None) or not isinstance(target, str | None):
        raise _needs_one_target()
    return y if target is None else target


def _needs_one_target() -> ParameterError:
    return ParameterError("Name the column to predict in `target` or, in Python, give the labels as `y`.", "target")


def offset_roles(offset: Any, exposure: Any, existing: Schema | None) -> dict[str, Any]:
    """For an existing model, they may only repeat what it was trained with."""
    given = {role: value for role, value in zip(OFFSET_ROLES, (offset, exposure), strict=True) if value is not None}
    if len(given) > 1:
        raise ParameterError("Give `offset` or `exposure`, not both: an exposure's logarithm is the offset.", "offset")
    for role, value in given.items() if existing else ():
        if not (existing and existing.offset and existing.offset.role == role):
            raise ParameterError(f"The model was trained without an {role}. Leave it out.", role)
        name = existing.names[existing.offset.column]
        if fold_name(value if isinstance(value, str) else role) != fold_name(name):
            raise ParameterError(f"The model reads its {role} from the column {quote(name)}. Put it there.", role)
    return given


def open_data(table: Any, given: dict[str, Any], inputs: Sequence[str] = (), marked: Sequence[str] = ()) -> Data:
    """A role's value is a column's name, a vector or None. An offset given as a vector becomes the last column.

    `inputs` are the columns of an existing model, which stay in the table even if they have a role. `marked`
    are columns that will not be read as numbers, whatever they hold.
    """
    named = {role: name for role, name in given.items() if isinstance(name, str)}
    expected = [name for role, name in named.items() if role != "valid"] + [*inputs]
    source = open_for_training(table, expected, [*named.values(), *marked])
    unread = Data(source, {})
    n_rows = unread.team.add(unread.n_rows)
    if n_rows == 0:
        raise DataError("The table has no rows. Give at least one row below the header.")
    if n_rows > MAX_ROWS:
        raise LimitError(f"The table has {n_rows} rows, and the limit is {MAX_ROWS}. Train on a sample.")
    roles = {
        role: values
        if isinstance(values, Cells)
        else vector_cells("y" if role == "target" else role, _per_row(role, values, n_rows), n_rows)
        for role, values in given.items()
        if values is not None and role not in named
    }
    if isinstance(source, Libsvm):
        roles = _roles_in_libsvm(source, named) | roles
    elif named:
        source = _take_columns(source, named, roles, inputs)
    if "target" not in roles:
        raise _needs_one_target()
    for role in OFFSET_ROLES:
        if role in roles and role not in named:
            with unread.reading():
                source = with_column(source, role, numbers_of(roles[role]))
    return Data(source, roles)


def validation_roles(valid: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The table and its roles. `given` are the training table's. Those that name columns hold for this table too."""
    if isinstance(valid, list) and len(valid) == 1 and isinstance(valid[0], tuple):  # the peers' eval_set
        valid = valid[0]
    roles = {role: name for role, name in given.items() if isinstance(name, str) and role != "time"}
    if isinstance(valid, dict) and "X" in valid and valid.keys() <= {"X", "y", "weight", "group", *OFFSET_ROLES}:
        table, roles = valid["X"], roles | {"target" if key == "y" else key: valid[key] for key in valid.keys() - {"X"}}
    elif isinstance(valid, tuple) or (isinstance(valid, list) and "target" not in roles):
        table, own = valid[:1] and valid[0], dict(zip(("target", "weight"), valid[1:], strict=False))
        roles = roles | own if len(valid) in (2, 3) else {}
    else:
        table = valid
    if roles.get("target") is None and not (given["target"] is None and table is valid):
        shapes = '(X, y), (X, y, weight), {"X": ..., "y": ..., "group": ...}'
        raise ParameterError(f"`valid` must be {shapes} or, with `target`, a table.", "valid")
    for role in OFFSET_ROLES:
        if (given.get(role) is None) != (roles.get(role) is None):
            cure = f'Give it for both, as in valid={{"X": ..., "y": ..., "{role}": ...}}.'
            raise ParameterError(f"`{role}` is given for only one of the two tables. {cure}", "valid")
    return table, roles


def _per_row(role: str, values: Any, n_rows: int) -> Any:
    """Groups may also come as the sizes of consecutive runs of rows."""
    if role == "group" and hasattr(values, "__len__") and getattr(values, "ndim", 1) != 0 and len(values) != n_rows:
        sizes = np.array([size if isinstance(size, Real) else -1 for size in values], np.float64)
        if ((sizes >= 0) & (np.floor(sizes) == sizes)).all() and sizes.sum() == n_rows:
            return np.repeat(np.arange(len(sizes)), sizes.astype(np.int64))
    return values


def _roles_in_libsvm(source: Libsvm, named: dict[str, str]) -> dict[str, Cells]:
    """The format has no names, so the label goes by any that is not a feature's."""
    columns = {"target": LABEL} | ({"group": QUERY} if QUERY in source.columns else {})
    for role, name in named.items():
        if role not in columns or re.fullmatch(r"f[0-9]+", name):
            problem = f"A LIBSVM file has {listing(source.columns)} and features, so {role} cannot be {quote(name)}."
            raise DataError(f"{problem} Leave it out.", role)
    return {role: cells_of(named.get(role, name), source.columns[name]) for role, name in columns.items()}


def _take_columns(source: Source, named: dict[str, str], roles: dict[str, Cells], inputs: Sequence[str]) -> Table:
    if not isinstance(source, Table) or source.names is None:
        source = as_table(source)
        names = list(map(generated_name, range(len(source.columns))))
        for role, name in named.items():
            if name not in names:
                cure = f"Name one of its columns, f0 to f{len(names) - 1}, or give it a header."
                cure += " If its first row is one, say so with header=true." if source.delimiter else ""
                raise DataError(f"The table has no column names, so {role} cannot be {quote(name)}. {cure}", name)
        source = replace(source, names=names)
    positions = {role: find_columns([name], source.names, f"{role} column")[0] for role, name in named.items()}
    for position in set(positions.values()):
        if len(sharing := [role for role in positions if positions[role] == position]) > 1:
            raise ParameterError(f"One column cannot be both {' and '.join(sharing)}. Name different ones.", sharing[0])
    roles |= {role: source.cells(position) for role, position in positions.items()}
    table: Table = source
    return table.without(
        {at for role, at in positions.items() if role not in _STAYING and source.names[at] not in inputs}
    )
