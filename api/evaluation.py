"""Judge a model on labelled rows, or a recipe by cross-validation."""

from typing import Any

import numpy as np

from treekiln.core import metrics
from treekiln.core.dialect import described, parse_dialect
from treekiln.core.errors import DataError, ParameterError, quote
from treekiln.core.tables.encoding import FeatureBatches
from treekiln.core.tables.targets import read_more_targets
from treekiln.model import Model, load
from treekiln.trainer.sampling import stream_key
from treekiln.training import Job, check_holdout
from treekiln.training_data import offset_roles, open_data, target_of

MAX_FOLDS = 1000


def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    weight: Any = None,
    group: Any = None,
    *,
    target: str | None = None,
    offset: Any = None,
    exposure: Any = None,
    metric: str | None = None,
    against: Any = None,
    threads: int | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Score a model, or anything that `load` opens, on rows given as for `train`.

    The result has `metrics`, the name of the deciding `metric`, and for a classifier its `reliability` table. With
    `against`, it also has that model's metrics, by the first model's definitions, and by how much the first is worse:
    `worse_by` is a share of the other's score, and negative if the first is better.
    """
    model = load(model)
    target = model.schema.target if y is None and target is None else target
    roles = {"target": target_of(y, target), "weight": weight, "group": group}
    roles |= offset_roles(offset, exposure, model.schema)
    data = open_data(
        described(X, parse_dialect(reading)), roles, model.feature_names, model.schema.names_not_of_numbers
    )
    objective, has_groups = model.objective, "group" in data.roles
    if model.classes is None and (has_groups or objective == "lambdarank"):
        if not has_groups:
            raise ParameterError("A ranker is judged within queries. Name their column in `group`.", "group")
        objective = "lambdarank" if objective == "regression" and "source" in model.training else objective
    labels = read_more_targets(data.roles["target"], objective, model.classes)
    truth = metrics.Truth(labels, data.weights(), data.groups(), **model.loss_parameters)
    if not truth.weights.any():
        raise DataError("No row is left to evaluate on. Give some rows a positive weight.", "weight")
    names = metrics.metric_names(objective, metric, has_groups)

    def predict(each: Model) -> Any:
        values = each.score_batches(FeatureBatches(each.schema, data.features), "value", threads)
        if values.ndim > 1 and each.classes is None:
            raise ParameterError("This model has several outputs and no classes, so no metric applies.", "model")
        return _in_order_of(model, each, values)

    values = predict(model)
    result: dict[str, Any] = {"metric": names[0], "metrics": metrics.measure_all(names, values, truth)}
    if model.classes is not None:
        result["reliability"] = [each._asdict() for each in metrics.reliability(values, truth)]
    if against is not None:
        result["against"] = metrics.measure_all(names, predict(load(against)), truth)
        result["worse_by"] = _worse_by(names[0], result["metrics"][names[0]], result["against"][names[0]])
    return result


def _in_order_of(model: Model, other: Model, values: Any) -> Any:
    ours, theirs = model.classes, other.classes
    if ours == theirs:
        return values
    if ours is None or theirs is None or set(ours) != set(theirs):
        problem = f"One model has the classes {quote(ours)} and the other {quote(theirs)}."
        raise ParameterError(f"{problem} Compare models that predict the same thing.", "against")
    return 1 - values if values.ndim == 1 else values[:, [theirs.index(label) for label in ours]]


def _worse_by(name: str, ours: float | None, theirs: float | None) -> float:
    if ours is None or theirs is None:
        raise ParameterError(f"{name} is undefined on these rows, so it cannot decide. Set another `metric`.", "metric")
    return (metrics.as_loss(name, ours) - metrics.as_loss(name, theirs)) / max(abs(theirs), metrics.TINY)


def cross_validate(X: Any, y: Any = None, *, folds: int = 5, **arguments: Any) -> dict[str, Any]:
    """Train as `train` would on all folds but one, in turn, and score the one left out.

    Folds are stratified by class, and keep each `group` whole. With `time` or split="last", the rows are cut into
    `folds + 1` spans, and each but the first is scored by a model of those before it. The result has each metric's
    `mean` and `std`, the metrics of the single `folds`, and each row's `fold` and out-of-fold `predictions`
    (-1 and NaN where it has none).
    """
    if type(folds) is not int or not 2 <= folds <= MAX_FOLDS:
        raise ParameterError(f"folds cannot be {quote(folds)}. Give a number from 2 to {MAX_FOLDS}.", "folds")
    if arguments.get("valid") is not None:
        raise ParameterError("Cross-validation chooses its own validation rows. Leave `valid` out.", "valid")
    callback, job = arguments.pop("callback", None), Job(X, y, **arguments)
    members = job.params.members or (1 if job.params.split else None)  # As in `train`, a split means one model.
    rows, params = job.rows, job.params.model_copy(update={"split": None, "members": members})
    check_holdout(params, has_valid=False)
    in_time = rows.times is not None
    fold = rows.partitioning.folds(stream_key(params.seed, "folds"), rows.in_training, folds + in_time)
    if len(np.unique(fold[fold >= 0])) < folds + in_time:
        raise ParameterError(f"There are too few rows, groups or times for {folds} folds. Use fewer.", "folds")
    scores, predictions = (
        [],
        np.full((len(fold), rows.n_classes) if rows.objective == "multiclass" else len(fold), np.nan),
    )
    for number in range(in_time, folds + in_time):
        taught, is_scored = (fold < number) if in_time else (fold != number), fold == number
        model = job.fit(rows._replace(weights=rows.weights * taught), params, callback)
        values = model.score_batches(FeatureBatches(model.schema, job.source), "value", params.threads)
        predictions[is_scored] = values[is_scored]
        truth = metrics.Truth(rows.target, rows.weights, rows.groups, **model.loss_parameters).of_rows(is_scored)
        names = metrics.metric_names(rows.objective, params.metric, rows.groups is not None)
        scores.append(metrics.measure_all(names, values[is_scored], truth))
    known = {name: [score for each in scores if (score := each[name]) is not None] for name in names}
    return {
        "mean": {name: float(np.mean(each)) if each else None for name, each in known.items()},
        "std": {name: float(np.std(each)) if each else None for name, each in known.items()},
        "folds": scores,
        "fold": np.maximum(fold - in_time, -1),
        "predictions": predictions,
    }
