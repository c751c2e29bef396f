"""Each loss's best constant, gradients and hessians."""

import functools

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.forest import LINKS, Link
from treekiln.core.jit import aligned_zeros, inlined, kernel
from treekiln.core.links import IDENTITY, SOFTMAX, apply_link
from treekiln.core.simd import Pointer, at
from treekiln.core.threads import run_in_pieces

OBJECTIVE_LINKS: dict[str, Link] = {"regression": "identity", "binary": "sigmoid", "multiclass": "softmax"}

PIECE_ROWS = 1 << 16  # Fixed, so that sums do not depend on the thread count.
TILE_ROWS = 256
SUM_LANES = 32
MIN_CURVATURE = 1e-16
MIN_PRIOR = 1e-15  # for a class whose rows all have weight 0


def base_score(link: Link, n_outputs: int, target: Array, weights: Array) -> Array:
    """The constant raw score with the lowest loss."""
    used = weights > 0
    target, weights = target[used], weights[used]
    if link == "identity":
        return np.array([np.average(target, weights=weights)])
    totals = np.bincount(target.astype(np.int64), weights, minlength=max(n_outputs, 2))
    log_prior = np.log(np.maximum(totals / totals.sum(), MIN_PRIOR))
    return np.asarray(log_prior if link == "softmax" else log_prior[1:] - log_prior[0])


class Gradients:
    """`pairs` is (n_outputs, n_rows, 2) float32: each row's weighted gradient and hessian."""

    def __init__(self, link: Link, n_outputs: int, target: Array, weights: Array) -> None:
        n_pieces = -(-len(target) // PIECE_ROWS)
        self.pairs = np.empty((n_outputs, len(target), 2), np.float32)
        self._sums = np.empty((n_pieces, n_outputs, SUM_LANES))
        scratch = aligned_zeros((n_pieces, n_outputs + 1, TILE_ROWS), np.float64)
        arrays = (np.array(target, np.float64), weights.astype(np.float32), self.pairs, self._sums, scratch)
        self._compute = functools.partial(_compute, LINKS.index(link), *arrays)

    def update(self, raw_scores: Array, n_threads: int) -> Array:
        """Fill `pairs` for (n_outputs, n_rows) scores. Return the (n_outputs, 2) sums of their magnitudes."""
        run_in_pieces(functools.partial(self._compute, raw_scores), raw_scores.shape[1], PIECE_ROWS, n_threads)
        totals: Array = self._sums.reshape(*self._sums.shape[:2], -1, 2).sum(axis=(0, 2))
        return totals


@kernel
def _compute(
    link: int,
    target: Array,
    weights: Array,
    pairs: Array,
    sums: Array,
    scratch: Array,
    raw_scores: Array,
    start: int,
    stop: int,
) -> None:
    n_outputs, total_rows = raw_scores.shape
    piece = start // PIECE_ROWS
    values, piece_sums = at(scratch[piece], 0), at(sums[piece], 0)
    for lane in range(n_outputs * SUM_LANES):
        piece_sums[lane] = 0.0
    # Softmax has one output more than it needs, so plain Newton steps overshoot by this factor.
    redundancy = n_outputs / (n_outputs - 1) if link == SOFTMAX else 1.0
    for first in range(start, stop, TILE_ROWS):
        n_rows, truth, weight = min(TILE_ROWS, stop - first), at(target, first), at(weights, first)
        for output in range(n_outputs):
            scores = at(raw_scores, output * total_rows + first)
            for row in range(n_rows):
                values[output * TILE_ROWS + row] = scores[row]
        apply_link(link, values, n_outputs, TILE_ROWS, n_rows)
        for output in range(n_outputs):
            value, out = at(values, output * TILE_ROWS), at(pairs, 2 * (output * total_rows + first))
            for row in range(n_rows):
                wanted = np.float64(truth[row] == output) if link == SOFTMAX else truth[row]
                curvature = 1.0 if link == IDENTITY else redundancy * value[row] * (1.0 - value[row])
                out[2 * row] = (value[row] - wanted) * weight[row]
                out[2 * row + 1] = max(curvature, MIN_CURVATURE) * weight[row]
            _add_magnitudes(out, 2 * n_rows, at(piece_sums, output * SUM_LANES))


@inlined
def _add_magnitudes(values: Pointer, count: int, lanes: Pointer) -> None:
    for first in range(0, count, SUM_LANES):
        for lane in range(min(SUM_LANES, count - first)):
            lanes[lane] += abs(values[first + lane])
