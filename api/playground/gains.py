"""Show every candidate of a root's split search, of which the grower keeps only the winner."""

import math

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.params import Params
from treekiln.model import Model
from treekiln.playground.messages import RootSplit, SplitSearch
from treekiln.playground.sample import Sample
from treekiln.trainer.constraints import best_step, saving
from treekiln.trainer.gradients import Gradients
from treekiln.trainer.objectives import SQUARED, Loss

_REG_LAMBDA, _NO_LIMITS = Params().reg_lambda, (0.0, -math.inf, math.inf)


def gradient_pairs(sample: Sample, scores: Array) -> Array:
    """(1, n_points, 2): each point's gradient and hessian."""
    gradients = Gradients(Loss("regression", "identity", SQUARED), sample.truth, 1)
    gradients.update(np.ascontiguousarray(scores[None]))
    return gradients.pairs


def histogram_of(sample: Sample, edges: Array, pairs: Array) -> Array:
    """(n_bins, 2): the sums of gradients and of hessians."""
    bins = edges.searchsorted(sample.x)
    return np.column_stack([np.bincount(bins, each, len(edges) + 1) for each in pairs[0].T])


def gains_of(histogram: Array) -> Array:
    *lefts, (gradient, hessian) = histogram.cumsum(axis=0).tolist()
    halves = [_score(left, weight) + _score(gradient - left, hessian - weight) for left, weight in lefts]
    return np.asarray(np.maximum(np.array(halves) - _score(gradient, hessian), 0))


def _score(gradient: float, hessian: float) -> float:
    curvature = hessian + _REG_LAMBDA
    return saving(gradient, curvature, 0.0, best_step(gradient, curvature, _NO_LIMITS))


def last_root_search(sample: Sample, edges: Array, model: Model, scores: Array) -> SplitSearch:
    """For the model's last tree, given the scores before it."""
    forest, histogram = model.forest, histogram_of(sample, edges, gradient_pairs(sample, scores))
    root = forest.tree_start[-2]
    return SplitSearch(
        edges=edges.tolist(),
        gradients=histogram[:, 0].tolist(),
        gains=gains_of(histogram).tolist(),
        winner=RootSplit(threshold=forest.threshold[root], gain=forest.gain[root]) if forest.split_counts[-1] else None,
    )
