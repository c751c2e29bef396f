"""Hold a model against the first rows of a labelled table, without loading the trainer."""

from typing import Any

from treekiln.core import metrics
from treekiln.core.diagnosis import diagnose
from treekiln.core.errors import ParameterError
from treekiln.core.tables.parts import parts_of
from treekiln.core.tables.targets import read_more_targets
from treekiln.model import Model
from treekiln.training_data import open_data

MAX_ROWS, MAX_VALUES = 100_000, 1 << 24


def check_up(model: Model, data: Any, target: str | None, threads: int) -> dict[str, Any]:
    """The diagnosis, with `metrics`."""
    if model.task == "ranking" or (model.classes is None and model.forest.n_outputs > 1):
        problem = "This model ranks rows or has several outputs, so it has neither probabilities nor residuals."
        raise ParameterError(f"{problem} Choose a classifier or a regressor.", "model")
    if (target := target or model.schema.target) is None:
        raise ParameterError("The model does not record its target. Name the labels' column in `target`.", "target")
    max_rows = max(1, min(MAX_ROWS, MAX_VALUES // max(model.schema.n_features, model.forest.n_outputs)))
    _, part = next(parts_of(data, [target, *model.feature_names], max_rows))
    rows = open_data(part, {"target": target}, model.feature_names, model.schema.names_not_of_numbers)
    labels = read_more_targets(rows.roles["target"], model.objective, model.classes)
    truth = metrics.Truth(labels, rows.weights(), None, **model.loss_parameters)
    values = model.predict(rows.features, threads=threads)
    scores = metrics.measure_all(metrics.metric_names(model.objective, None, False), values, truth)
    return diagnose(values, truth, model.classes is not None) | {"metrics": scores}
