"""Choose the parameters that the user left unset."""

from typing import Any, NamedTuple

import numpy as np

from treekiln.core import sums
from treekiln.core.aliases import Array
from treekiln.core.errors import ParameterError
from treekiln.core.metrics import Truth, metric_names
from treekiln.core.params import MAX_BIN, MAX_LEAVES, Params
from treekiln.core.team import Team
from treekiln.trainer.edges import BinRules
from treekiln.trainer.objectives import Loss, class_totals, loss_of
from treekiln.trainer.quantiles import median
from treekiln.trainer.training_set import TrainingSet, selected
from treekiln.trainer.workspace import TreeRules

FIXED_ROUNDS, SEARCHED_ROUNDS, PATIENCE = 100, 2000, 50
HOLDOUT_SHARE, MAX_HOLDOUT_ROWS = 0.15, 100_000
MIN_ROWS_TO_HOLD_OUT = 200  # With fewer, the held-out loss is too noisy to stop on.
CATEGORY_SMOOTHING = 10.0  # in hessians of rows of mean weight
BINS, CATEGORIES = 255, 64
MAX_STATISTICS_OUTPUTS = 16  # A feature for each of more classes costs more than it gives.
HUBER_DEVIATIONS = 2.0  # median absolute deviations: 95% as efficient as squared error on normal data


class Plan(NamedTuple):
    loss: Loss
    truth: Truth  # with the user's weights
    fit_weights: Array  # those times the classes' weights
    metrics: list[str]  # The first decides early stopping.
    bins: BinRules
    max_categories: int
    rules: TreeRules
    n_estimators: int
    patience: int
    holdout_share: float  # 0 unless early stopping needs rows and was given none
    params: dict[str, Any]  # everything that shapes the model, as it was settled


def plan_training(params: Params, data: TrainingSet) -> Plan:
    team, in_training, has_valid = data.team, data.in_training, data.team.any(data.is_valid.any())
    n_rows, fit_weights = team.count(in_training), _weigh_classes(params, data)
    shapes = {"quantile": params.quantile or 0.5, "tweedie_power": params.tweedie_power or 1.5, "huber_delta": 1.0}
    if data.objective == "huber":
        shapes["huber_delta"] = params.huber_delta or _huber_delta(
            team, (data.target - (0 if data.start is None else data.start[0]))[in_training]
        )
    loss = loss_of(data.objective, data.n_classes, **shapes)
    metrics = metric_names(data.objective, params.metric, data.groups is not None)

    patience = _patience(params, data, n_rows, has_valid)
    searches = patience > 0 and params.n_estimators is None
    max_leaves, max_depth = _tree_size(params)
    min_samples_leaf = params.min_samples_leaf or max(1, min(20, n_rows // 20))
    rules = TreeRules(
        growth=params.growth,
        max_leaves=max_leaves,
        max_depth=max_depth or max_leaves,
        min_samples_leaf=min_samples_leaf,
        min_child_weight=params.min_child_weight,
        min_split_gain=params.min_split_gain,
        reg_lambda=params.reg_lambda,
        reg_alpha=params.reg_alpha,
        learning_rate=params.learning_rate or (0.05 if searches and n_rows < 100_000 else 0.1),
        max_step=loss.max_step,
        colsample_node=params.colsample_node,
        category_smoothing=CATEGORY_SMOOTHING * sums.mean(team, selected(fit_weights, in_training)),
        min_category_rows=max(1, min(10, min_samples_leaf, n_rows // 50)),
    )
    bins = BinRules(None if params.exact else params.max_bin or BINS, rules.min_category_rows, min_samples_leaf)
    max_categories = params.max_categories
    if max_categories is None:
        max_categories = CATEGORIES if loss.n_outputs <= MAX_STATISTICS_OUTPUTS else MAX_BIN
    n_estimators = params.n_estimators or (SEARCHED_ROUNDS if searches else FIXED_ROUNDS)
    settled = params.model_dump(mode="json", exclude={"threads", "device", "time_limit", "positive_class"}) | {
        **{name: shape for name, shape in shapes.items() if name.startswith(data.objective)},
        "objective": data.objective,
        "n_estimators": n_estimators,
        "learning_rate": rules.learning_rate,
        "early_stopping": patience,
        "metric": metrics[0],
        "max_leaves": max_leaves,
        "max_depth": max_depth,
        "max_bin": bins.max_bin,
        "max_categories": max_categories,
        "min_samples_leaf": min_samples_leaf,
    }
    share = params.valid_share or min(HOLDOUT_SHARE, MAX_HOLDOUT_ROWS / n_rows)
    truth = Truth(data.target, data.weights, data.groups, **shapes, team=team, row_numbers=data.row_numbers)
    rounds = (n_estimators, patience, share if patience and not has_valid else 0.0)
    return Plan(loss, truth, fit_weights, metrics, bins, max_categories, rules, *rounds, settled)


def _patience(params: Params, data: TrainingSet, n_rows: int, has_valid: bool) -> int:
    if data.objective == "custom" and params.metric is None:
        if params.early_stopping or params.split or params.valid_share:
            raise ParameterError("Early stopping cannot judge your objective function. Set `metric`.", "metric")
        return 0
    if params.early_stopping is not None:
        return params.early_stopping
    is_asked_for = has_valid or params.split or params.valid_share
    return PATIENCE if is_asked_for or (params.n_estimators is None and n_rows >= MIN_ROWS_TO_HOLD_OUT) else 0


def _weigh_classes(params: Params, data: TrainingSet) -> Array:
    if params.class_weight is None:
        return data.weights
    classes, factors = data.target.astype(np.int64), data.class_factors
    if factors is None:
        totals = class_totals(data.team, classes, data.weights * data.in_training, data.n_classes)
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, totals.sum())
    return np.asarray(data.weights * factors[classes])


def _huber_delta(team: Team, errors: Array) -> float:
    deviations = np.abs(errors - median(team, errors))
    return HUBER_DEVIATIONS * (median(team, deviations) or sums.mean(team, deviations) or 1)


def _tree_size(params: Params) -> tuple[int, int | None]:
    leaves, depth = params.max_leaves, params.max_depth
    if params.growth == "oblivious":
        limits = [limit for limit in (depth, leaves and leaves.bit_length() - 1) if limit]
        depth = min(limits, default=6)
        return 1 << depth, depth
    if leaves is None and depth is None:
        return (31, None) if params.growth == "leafwise" else (64, 6)
    return leaves or min(1 << (depth or 0), MAX_LEAVES), depth
