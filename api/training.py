"""From a user's table to a trained model."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.derived import DATE_PARTS, DateFeature
from treekiln.core.errors import DataError, LimitError, ParameterError, quote
from treekiln.core.params import parse_params
from treekiln.core.progress import Progress
from treekiln.core.schema import Column, Schema, find_columns
from treekiln.core.tables.encoding import FeatureBatches
from treekiln.core.tables.inference import infer_column
from treekiln.core.tables.sources import Source, as_table, n_rows_of, open_source
from treekiln.core.tables.table import Cells, Table
from treekiln.core.tables.targets import read_flags, read_more_targets, read_target, read_weights, vector_cells
from treekiln.model import Model
from treekiln.trainer.boosting import TrainingSet, fit

MAX_ROWS = 1 << 30


def train(
    X: Any,
    y: Any = None,
    weight: Any = None,
    group: Any = None,
    valid: Any = None,
    categorical: Sequence[str | int] | str | None = None,
    *,
    target: str | None = None,
    on_progress: Callable[[Progress], object] | None = None,
    **params: Any,
) -> Model:
    """Train a model on an array, a table, a list of rows or a file. docs/training.md lists the parameters.

        model = train(X, y, valid=(X_valid, y_valid), learning_rate=0.05)
        model = train("churn.csv", target="Churn", categorical=["zip"])

    Give the labels as `y`, or name their column with `target`. `weight` is a value per row or a column's name.
    `valid` is `(X, y)`, `(X, y, weight)`, a table with the same columns, or the name of a column that flags the
    validation rows. Text columns are categories; `categorical` names (or numbers) further ones.
    """
    settings = parse_params(params)
    if group is not None:
        raise ParameterError("`group` is for ranking, and no objective here ranks. Leave it out.", "group")
    if isinstance(y, str) and target is None:
        target, y = y, None
    if (y is None) == (target is None) or not isinstance(target, str | None):
        raise ParameterError("Give the labels either as `y` or as `target`, the name of their column.", "target")

    data = _open(X, {"target": y if target is None else target, "weight": weight}, valid)
    n_rows = n_rows_of(data.features)
    schema = _infer_schema(data.features, categorical)
    labels = read_target(data.roles["target"], settings.objective, settings.positive_class)
    parts, targets, weights = [FeatureBatches(schema, data.features)], [labels.values], [data.weights()]
    is_valid = read_flags(data.roles["valid"]) if "valid" in data.roles else np.zeros(n_rows, bool)
    if valid is not None and "valid" not in data.roles:
        extra = _open_validation(valid, target, weight)
        parts.append(FeatureBatches(schema, extra.features))
        targets.append(read_more_targets(extra.roles["target"], labels))
        weights.append(extra.weights())
        is_valid = np.concatenate([is_valid, np.ones(parts[1].n_rows, bool)])

    rows = TrainingSet(
        batches=_Joined(parts),
        is_category=[column.kind == "category" for column in schema.columns] + [False] * len(schema.derived),
        objective=labels.objective,
        n_outputs=len(labels.classes or ()) if labels.objective == "multiclass" else 1,
        target=np.concatenate(targets),
        weights=np.concatenate(weights),
        is_valid=is_valid,
    )
    _check_rows(rows, wants_valid=valid is not None)
    try:
        forest, report = fit(rows, settings, on_progress or (lambda _: None))
    except MemoryError:
        raise LimitError("Training needs more memory than there is. Use fewer rows, bins or leaves.") from None
    outputs = {"classes": labels.classes, "target": target and data.roles["target"].name}
    return Model(forest, schema.model_copy(update=outputs), report)


class _Data(NamedTuple):
    features: Source
    roles: dict[str, Cells]  # "target" and, where given, "weight" and "valid"

    def weights(self) -> Array:
        return read_weights(self.roles["weight"]) if "weight" in self.roles else np.ones(n_rows_of(self.features))


class _Joined:
    def __init__(self, parts: list[FeatureBatches]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[Array]:
        return (batch for part in self._parts for batch in part)


def _open(table: Any, given: dict[str, Any], valid: Any = None) -> _Data:
    """Open a table and take out the columns that have a role. A role's value is a column's name or a vector."""
    named = {role: name for role, name in given.items() if isinstance(name, str)}
    source = open_source(table, list(named.values()), training=True)
    n_rows = n_rows_of(source)
    if n_rows == 0:
        raise DataError("The table has no rows. Give at least one row below the header.")
    if n_rows > MAX_ROWS:
        raise LimitError(f"The table has {n_rows} rows, and the limit is {MAX_ROWS}. Train on a sample.")
    roles = {
        role: vector_cells("y" if role == "target" else role, values, n_rows)
        for role, values in given.items()
        if values is not None and role not in named
    }
    if isinstance(valid, str):
        named["valid"] = valid
    if not named:
        return _Data(source, roles)
    if not isinstance(source, Table) or source.names is None:
        role, name = next(iter(named.items()))
        raise DataError(f"The table has no column names, so {role} cannot be {quote(name)}. Give it a header.", name)
    positions = {role: find_columns([name], source.names, f"{role} column")[0] for role, name in named.items()}
    if len(set(positions.values())) < len(positions):
        raise ParameterError(f"One column cannot be both {' and '.join(named)}. Name different columns.", "target")
    roles |= {role: source.cells(position) for role, position in positions.items()}
    return _Data(source.without(set(positions.values())), roles)


def _open_validation(valid: Any, target: str | None, weight: Any) -> _Data:
    if isinstance(valid, list) and len(valid) == 1 and isinstance(valid[0], tuple):  # the peers' eval_set
        valid = valid[0]
    if not isinstance(valid, tuple) and target is not None:
        valid = (valid, target, weight if isinstance(weight, str) else None)
    if not isinstance(valid, tuple | list) or len(valid) not in (2, 3) or valid[1] is None:
        raise ParameterError("`valid` must be (X, y), (X, y, weight) or, with `target`, a table.", "valid")
    return _open(valid[0], dict(zip(("target", "weight"), valid[1:], strict=False)))


def _infer_schema(source: Source, categorical: Any) -> Schema:
    table = as_table(source)
    width = len(table.columns)
    if width == 0:
        raise DataError("The table has no feature columns. Give at least one besides the target.")
    names = [table.name_of(position) for position in range(width)]
    try:
        "".join(names).encode()
    except UnicodeError:  # It could not be saved.
        raise DataError("A column's name is invalid Unicode. Rename the column.") from None
    find_columns(names, names)  # Refuses a repeated name.
    marked = _marked_columns(categorical, names)
    columns = tuple(
        infer_column(table.cells(position), position in marked)
        if isinstance(source, Table) or position in marked
        else Column(name=name)
        for position, name in enumerate(names)
    )
    dates = [position for position, column in enumerate(columns) if column.kind == "date"]
    derived = tuple(DateFeature(column=position, part=part) for position in dates for part in DATE_PARTS)
    return Schema(columns=columns, derived=derived, named=table.names is not None)


def _marked_columns(categorical: Any, names: list[str]) -> set[int]:
    if categorical is None:
        return set()
    marked = set()
    for entry in [categorical] if isinstance(categorical, str) or not np.iterable(categorical) else categorical:
        if isinstance(entry, str):
            marked.update(find_columns([entry], names, "feature column"))
        elif isinstance(entry, Integral) and not isinstance(entry, bool) and 0 <= int(entry) < len(names):
            marked.add(int(entry))
        else:
            message = f"`categorical` holds {quote(entry)}. Give column names, or numbers from 0 to {len(names) - 1}."
            raise ParameterError(message, "categorical")
    return marked


def _check_rows(rows: TrainingSet, wants_valid: bool) -> None:
    counts = rows.weights > 0
    if not (counts & ~rows.is_valid).any():
        raise DataError("No row is left to train on. Give some rows a positive weight and keep them out of `valid`.")
    if wants_valid and not (counts & rows.is_valid).any():
        raise DataError("No row is left to validate on. Give `valid` some rows of positive weight.", "valid")
