"""Each loss's best constant, gradients and hessians."""

import functools
from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.errors import ParameterError
from treekiln.core.forest import LINKS, Link
from treekiln.core.jit import aligned_zeros, inlined, kernel
from treekiln.core.links import IDENTITY, SOFTMAX, apply_link
from treekiln.core.simd import Pointer, at, where
from treekiln.core.threads import run_in_pieces

OBJECTIVE_LINKS: dict[str, Link] = {"regression": "identity", "binary": "sigmoid", "multiclass": "softmax"}

PIECE_ROWS = 1 << 16  # Fixed, so that sums do not depend on the thread count.
TILE_ROWS = 256
SUM_LANES = 128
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


class Magnitudes(NamedTuple):
    """How large one output's gradients and hessians are, which decides their fixed-point units."""

    sums: Array  # of |gradient| and of hessian
    peaks: Array
    weight_ratio: float  # the largest weight over the smallest positive one
    n_rows: int  # of positive weight


class Gradients:
    """`pairs` is (n_outputs, n_rows, 2) float32: each row's weighted gradient and hessian."""

    def __init__(self, link: Link, n_outputs: int, target: Array, weights: Array) -> None:
        n_pieces = -(-len(target) // PIECE_ROWS)
        self.pairs = np.empty((n_outputs, len(target), 2), np.float32)
        self._weight_ratio = float(weights.max()) / float(weights.min(where=weights > 0, initial=np.inf))
        self._n_rows = int(np.count_nonzero(weights))
        self._lanes = np.empty((n_pieces, n_outputs, 2, SUM_LANES))  # sums, then peaks
        scratch = aligned_zeros((n_pieces, n_outputs + 1, TILE_ROWS), np.float64)
        arrays = (np.array(target, np.float64), weights.astype(np.float32), self.pairs, self._lanes, scratch)
        self._compute = functools.partial(_compute, LINKS.index(link), *arrays)

    def update(self, raw_scores: Array, n_threads: int) -> list[Magnitudes]:
        """Fill `pairs` for (n_outputs, n_rows) scores."""
        run_in_pieces(functools.partial(self._compute, raw_scores), raw_scores.shape[1], PIECE_ROWS, n_threads)
        lanes = self._lanes.reshape(*self._lanes.shape[:3], -1, 2)
        sums, peaks = lanes[:, :, 0].sum(axis=(0, 2)), lanes[:, :, 1].max(axis=(0, 2))
        if not np.isfinite(sums).all():
            raise ParameterError("Training diverged. Lower learning_rate.", "learning_rate")
        return [Magnitudes(*each, self._weight_ratio, self._n_rows) for each in zip(sums, peaks, strict=True)]


@kernel
def _compute(
    link: int,
    target: Array,
    weights: Array,
    pairs: Array,
    lanes: Array,
    scratch: Array,
    raw_scores: Array,
    start: int,
    stop: int,
) -> None:
    n_outputs, total_rows = raw_scores.shape
    piece = start // PIECE_ROWS
    values, piece_lanes = at(scratch[piece], 0), at(lanes[piece], 0)
    for lane in range(n_outputs * 2 * SUM_LANES):
        piece_lanes[lane] = 0.0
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
                predicted, wanted, row_weight = value[row], truth[row], weight[row]
                wanted = where(link == SOFTMAX, np.float64(wanted == output), wanted)
                curvature = where(link == IDENTITY, 1.0, redundancy * predicted * (1.0 - predicted))
                out[2 * row] = (predicted - wanted) * row_weight
                out[2 * row + 1] = max(curvature, MIN_CURVATURE) * row_weight
            _add_magnitudes(out, 2 * n_rows, at(piece_lanes, output * 2 * SUM_LANES))


@inlined
def _add_magnitudes(values: Pointer, count: int, lanes: Pointer) -> None:
    for first in range(0, count, SUM_LANES):
        for lane in range(min(SUM_LANES, count - first)):
            magnitude, peak = np.float64(abs(values[first + lane])), lanes[SUM_LANES + lane]
            lanes[lane] += magnitude
            lanes[SUM_LANES + lane] = where(magnitude > peak, magnitude, peak)
