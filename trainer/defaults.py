"""Choose the parameters that the user left unset."""

import math
from typing import Any, NamedTuple

from treekiln.core.aliases import Array
from treekiln.core.params import MAX_LEAVES, Params
from treekiln.trainer.workspace import TreeRules

FIXED_ROUNDS, SEARCHED_ROUNDS, PATIENCE = 100, 2000, 50
HOLDOUT_SHARE, MAX_HOLDOUT_ROWS = 0.15, 100_000
MIN_ROWS_TO_HOLD_OUT = 200  # With fewer, the held-out loss is too noisy to stop on.
MAX_LOGIT_STEP = 5.0  # Newton steps explode where hessians vanish.
CATEGORY_SMOOTHING = 10.0  # in hessians of rows of mean weight


class Plan(NamedTuple):
    rules: TreeRules
    n_estimators: int
    patience: int
    holdout_share: float  # 0 unless early stopping needs rows and was given none
    params: dict[str, Any]  # everything that shapes the model, as it was settled


def plan_training(params: Params, objective: str, weights: Array, has_valid: bool) -> Plan:
    """`weights` are those of the training rows."""
    n_rows, patience = len(weights), params.early_stopping
    if patience is None:
        patience = PATIENCE if has_valid or (params.n_estimators is None and n_rows >= MIN_ROWS_TO_HOLD_OUT) else 0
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
        learning_rate=params.learning_rate or (0.05 if searches and n_rows < 100_000 else 0.1),
        max_step=math.inf if objective == "regression" else MAX_LOGIT_STEP,
        min_category_rows=max(1, min(10, min_samples_leaf, n_rows // 50)),
        category_smoothing=CATEGORY_SMOOTHING * float(weights.mean()),
    )
    n_estimators = params.n_estimators or (SEARCHED_ROUNDS if searches else FIXED_ROUNDS)
    settled = params.model_dump(exclude={"threads", "positive_class"}) | {
        "objective": objective,
        "n_estimators": n_estimators,
        "learning_rate": rules.learning_rate,
        "early_stopping": patience,
        "max_leaves": max_leaves,
        "max_depth": max_depth,
        "min_samples_leaf": min_samples_leaf,
    }
    holdout_share = min(HOLDOUT_SHARE, MAX_HOLDOUT_ROWS / n_rows) if patience and not has_valid else 0.0
    return Plan(rules, n_estimators, patience, holdout_share, settled)


def _tree_size(params: Params) -> tuple[int, int | None]:
    leaves, depth = params.max_leaves, params.max_depth
    if params.growth == "oblivious":
        limits = [limit for limit in (depth, leaves and leaves.bit_length() - 1) if limit]
        depth = min(limits, default=6)
        return 1 << depth, depth
    if leaves is None and depth is None:
        return (31, None) if params.growth == "leafwise" else (64, 6)
    return leaves or min(1 << (depth or 0), MAX_LEAVES), depth
