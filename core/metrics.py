"""Losses and scores of raw predictions. `raw_scores` is (n_outputs, n_rows); `target` holds class positions."""

import numpy as np

from treekiln.core.aliases import Array


def loss_name(objective: str) -> str:
    return "rmse" if objective == "regression" else "log_loss"


def loss(objective: str, raw_scores: Array, target: Array, weights: Array | None) -> float:
    if objective == "regression":
        return float(np.sqrt(np.average((raw_scores[0] - target) ** 2, weights=weights)))
    if objective == "binary":
        margin = raw_scores[0] * (1 - 2 * target)
        losses = np.maximum(margin, 0) + np.log1p(np.exp(-np.abs(margin)))
    else:
        shifted = raw_scores - raw_scores.max(axis=0)
        losses = np.log(np.exp(shifted).sum(axis=0)) - shifted[target.astype(np.int64), np.arange(len(target))]
    return float(np.average(losses, weights=weights))


def evaluate(objective: str, raw_scores: Array, target: Array, weights: Array | None) -> dict[str, float]:
    metrics = {loss_name(objective): loss(objective, raw_scores, target, weights)}
    if objective != "regression":
        predicted = raw_scores[0] > 0 if objective == "binary" else raw_scores.argmax(axis=0)
        metrics["accuracy"] = float(np.average(predicted == target, weights=weights))
    return metrics
