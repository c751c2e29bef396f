"""Hold a model against the first rows of a labelled table, without loading the trainer."""

from typing import Any

import numpy as np

from treekiln.core import metrics
from treekiln.core.errors import DataError, ParameterError
from treekiln.core.schema import find_columns
from treekiln.diagnosis import diagnose
from treekiln.model import Model

MAX_ROWS, MAX_VALUES = 100_000, 1 << 24


def check_up(model: Model, data: Any, target: str | None, threads: int) -> dict[str, Any]:
    """The diagnosis, with `metrics`."""
    from treekiln.core.tables.parts import parts_of  # Arrow is slow to load, and a server starts without it.
    from treekiln.core.tables.sources import as_table
    from treekiln.core.tables.targets import read_more_targets

    if model.task == "ranking" or (model.classes is None and model.forest.n_outputs > 1):
        problem = "This model ranks rows or has several outputs, so it has neither probabilities nor residuals."
        raise ParameterError(f"{problem} Choose a classifier or a regressor.", "model")
    if (target := target or model.schema.target) is None:
        raise ParameterError("The model does not record its target. Name the labels' column in `target`.", "target")
    max_rows = max(1, min(MAX_ROWS, MAX_VALUES // max(model.schema.n_features, model.forest.n_outputs)))
    table = as_table(next(parts_of(data, [target, *model.feature_names], max_rows))[1])
    if not table.n_rows:
        raise DataError("The table has no rows. Give at least one row below the header.")
    (position,) = find_columns([target], table.names or [], "target column")
    labels = read_more_targets(table.cells(position), model.objective, model.classes)
    truth = metrics.Truth(labels, np.ones(table.n_rows), None, **model.loss_parameters)
    values = model.predict(table.without({position}), threads=threads)
    scores = metrics.measure_all(metrics.metric_names(model.objective, None, False), values, truth)
    return diagnose(values, truth, model.classes is not None) | {"metrics": scores}
