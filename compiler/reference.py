"""The slow, obvious interpreter that defines what a forest predicts. Every engine is tested against it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treekiln.compiler.rare_links import RARE_LINKS
from treekiln.core.aliases import Array
from treekiln.core.forest import Forest

_ROUNDINGS: dict[str, Callable[[float], Any]] = {
    "exact": float,
    "truncate": np.trunc,
    "float32": np.float32,
    "float32_floor": lambda value: np.floor(np.float32(value)),
}


def find_leaves(forest: Forest, rows: Array) -> Array:
    """(n_rows, n_trees): the leaf that each row reaches, numbered within its tree."""
    with np.errstate(over="ignore"):
        leaves = [[_walk(forest, tree, row) for tree in range(forest.n_trees)] for row in rows.tolist()]
    return np.array(leaves, np.int32).reshape(len(rows), forest.n_trees)


def _walk(forest: Forest, tree: int, row: list[float]) -> int:
    node = 0 if forest.split_counts[tree] else ~0
    while node >= 0:
        split = forest.tree_start[tree] + node
        value = row[forest.feature[split]]
        if math.isnan(value):
            goes_left = forest.missing_left[split]
        elif forest.is_category[split]:
            goes_left = _ROUNDINGS[forest.category_rounding](value) in forest.members_of(split)
        else:
            goes_left = value <= forest.threshold[split]
        node = forest.left[split] if goes_left else forest.right[split]
    return ~node


def raw_scores(forest: Forest, rows: Array) -> Array:
    """(n_rows, n_outputs)"""
    scores = np.tile(forest.base_score, (len(rows), 1))
    leaves = find_leaves(forest, rows)
    for tree, output in enumerate(forest.tree_output):
        values = forest.leaf_value[forest.leaf_start[tree] + leaves[:, tree]]
        scores[:, output : output + values.shape[1]] += values
    scores /= forest.divisor
    return scores


def values(forest: Forest, rows: Array) -> Array:
    """(n_rows, n_outputs): the raw scores after the forest's output transform."""
    scores = raw_scores(forest, rows) * forest.link_scale
    with np.errstate(over="ignore"):
        if forest.link == "sigmoid":
            scores = 1 / (1 + np.exp(-scores))
        elif forest.link == "exp":
            scores = np.exp(scores)
        elif forest.link == "softmax":
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            scores /= scores.sum(axis=1, keepdims=True)
        elif forest.link != "identity":
            scores = RARE_LINKS[forest.link](scores)
    return scores
