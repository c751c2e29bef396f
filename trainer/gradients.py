"""Each round's gradients and hessians, and how large they are."""

import functools
from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.errors import ParameterError
from treekiln.core.forest import LINKS
from treekiln.core.jit import aligned_zeros, inlined, kernel
from treekiln.core.links import SOFTMAX, apply_link, larger
from treekiln.core.metrics import Truth
from treekiln.core.simd import Pointer, at, where
from treekiln.core.team import ALONE, Team
from treekiln.core.threads import run_in_pieces
from treekiln.trainer.objectives import LOGISTIC, TWEEDIE, CustomGradient, Loss, derivatives, tweedie_derivatives
from treekiln.trainer.ranking import Queries
from treekiln.trainer.table import NONE

PIECE_ROWS = 1 << 16  # Fixed, so that sums do not depend on the thread count.
TILE_ROWS = 256
SUM_LANES = 128


class Magnitudes(NamedTuple):
    """How large one output's gradients and hessians are, which decides their fixed-point units."""

    sums: Array  # of |gradient| and of hessian
    peaks: Array
    weight_ratio: float  # the largest weight over the smallest positive one
    n_rows: int  # that count


class WeightSpread(NamedTuple):
    ratio: float  # as in `Magnitudes`, like the next
    n_rows: int
    is_even: bool  # Then any row's weight serves all.


class Gradients:
    """`pairs` is (n_outputs, n_rows, 2) float32: each row's weighted gradient and hessian."""

    def __init__(self, loss: Loss, truth: Truth, n_threads: int, custom: CustomGradient | None = None) -> None:
        target, weights, n_pieces = truth.target, truth.weights, -(-len(truth.target) // PIECE_ROWS)
        self.pairs = np.zeros((loss.n_outputs, len(target), 2), np.float32)
        self._truth, self._custom, self._n_threads = truth, custom, n_threads
        self._queries = Queries(truth) if loss.name == "lambdarank" else None
        self._spread = weight_spread(weights, truth.team)
        self._lanes = np.empty((n_pieces, loss.n_outputs, 2, SUM_LANES))
        scratch = aligned_zeros((n_pieces, loss.n_outputs + 1, TILE_ROWS), np.float64)
        if self._spread.is_even:
            weights = weights[:TILE_ROWS]
        arrays = (
            np.require(target, np.float64, ["C", "A", "W"]),
            weights.astype(np.float32),
            self.pairs,
            self._lanes,
            scratch,
        )
        self._compute = functools.partial(_compute, LINKS.index(loss.link), loss.family, loss.shape, *arrays)

    def update(self, raw_scores: Array) -> list[Magnitudes]:
        """Fill `pairs` for (n_outputs, n_rows) scores."""
        if self._custom is not None:
            self._call(self._custom, raw_scores[0])
        elif self._queries is not None:
            self._queries.fill(self.pairs[0], raw_scores[0], self._n_threads)
        else:
            run_in_pieces(
                functools.partial(self._compute, raw_scores), raw_scores.shape[1], PIECE_ROWS, self._n_threads
            )
            return magnitudes_of(self._lanes, self._spread.ratio, self._spread.n_rows, self._truth.team)
        return self.measure(self._spread.n_rows)

    def measure(self, n_rows: int) -> list[Magnitudes]:
        """For `pairs` as they are now, of which so many count."""
        measure = functools.partial(_measure, self.pairs, self._lanes)
        run_in_pieces(measure, self.pairs.shape[1], PIECE_ROWS, self._n_threads)
        return magnitudes_of(self._lanes, self._spread.ratio, n_rows, self._truth.team)

    def _call(self, custom: CustomGradient, scores: Array) -> None:
        """The function sees only the training rows, in copies that it may change."""
        rows = np.flatnonzero(self._truth.weights)
        result = custom(self._truth.target[rows], scores[rows])
        try:
            pairs = np.column_stack([np.broadcast_to(np.asarray(each, np.float64), len(rows)) for each in result])
        except (TypeError, ValueError):
            pairs = np.empty(0)
        if pairs.shape != (len(rows), 2) or not np.isfinite(pairs).all() or (pairs[:, 1] < 0).any():
            wanted = f"two arrays of {len(rows)} finite numbers: the gradients, and hessians that are not negative"
            raise ParameterError(f"The objective function must return {wanted}.", "objective")
        self.pairs[0, rows] = pairs * self._truth.weights[rows, None]


def weight_spread(weights: Array, team: Team = ALONE) -> WeightSpread:
    if weights.strides == (0,):  # None were given.
        own = 1.0, 1.0, len(weights)
    else:
        lightest = weights.min() or weights.min(where=weights > 0, initial=np.inf)
        own = float(lightest), float(weights.max()), int(np.count_nonzero(weights))
    lows, highs, counts, lengths = zip(*team.gather((*own, len(weights))), strict=True)
    ratio = max(highs) / min(lows)
    return WeightSpread(ratio, sum(counts), ratio == 1 and counts == lengths)


def magnitudes_of(lanes: Array, weight_ratio: float, n_rows: int, team: Team = ALONE) -> list[Magnitudes]:
    """`lanes` is (n_pieces, n_outputs, 2, SUM_LANES): sums, then peaks, of gradients and hessians in turn."""
    by_kind = (lanes.shape[1], -1, 2)
    sums = lanes[:, :, 0].sum(axis=0).reshape(by_kind).sum(axis=1)
    peaks = lanes[:, :, 1].max(axis=0).reshape(by_kind).max(axis=1)
    sums, peaks = team.combine((sums, peaks), lambda one, other: (one[0] + other[0], np.maximum(one[1], other[1])))
    if not np.isfinite(sums).all():
        raise ParameterError("Training diverged. Lower learning_rate.", "learning_rate")
    return [Magnitudes(*each, weight_ratio, n_rows) for each in zip(sums, peaks, strict=True)]


@kernel
def _compute(
    link: int,
    family: int,
    shape: float,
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
    values, piece_lanes = at(scratch[start // PIECE_ROWS], 0), _cleared(lanes[start // PIECE_ROWS])
    for first in range(start, stop, TILE_ROWS):
        n_rows, truth, weight = min(TILE_ROWS, stop - first), at(target, first), at(weights, first % len(weights))
        for output in range(n_outputs):
            scores = at(raw_scores, output * total_rows + first)
            for row in range(n_rows):
                values[output * TILE_ROWS + row] = scores[row]
        apply_link(link, values, n_outputs, TILE_ROWS, n_rows, True)
        for output in range(n_outputs):
            value, out = at(values, output * TILE_ROWS), at(pairs, 2 * (output * total_rows + first))
            scores, own = at(raw_scores, first), output if link == SOFTMAX else NONE
            # Constants, so that the commonest losses get loops without the others' work.
            if family == LOGISTIC:
                _fill_pairs(LOGISTIC, shape, own, scores, value, truth, weight, out, n_rows)
            elif family == TWEEDIE and shape == 1:
                _fill_pairs(TWEEDIE, 1.0, NONE, scores, value, truth, weight, out, n_rows)
            else:
                _fill_pairs(family, shape, NONE, scores, value, truth, weight, out, n_rows)
            _add_magnitudes(out, 2 * n_rows, at(piece_lanes, output * 2 * SUM_LANES))


@inlined
def _fill_pairs(
    family: int,
    shape: float,
    own_class: int,
    scores: Pointer,
    values: Pointer,
    truth: Pointer,
    weights: Pointer,
    out: Pointer,
    n_rows: int,
) -> None:
    if family == TWEEDIE:
        for row in range(n_rows):
            gradient, hessian = tweedie_derivatives(shape, scores[row], values[row], truth[row])
            out[2 * row], out[2 * row + 1] = gradient * weights[row], hessian * weights[row]
    else:
        for row in range(n_rows):
            wanted = where(own_class == NONE, truth[row], np.float64(truth[row] == own_class))
            gradient, hessian = derivatives(family, shape, values[row], wanted)
            out[2 * row], out[2 * row + 1] = gradient * weights[row], hessian * weights[row]


@kernel
def _measure(pairs: Array, lanes: Array, start: int, stop: int) -> None:
    piece_lanes = _cleared(lanes[start // PIECE_ROWS])
    for output in range(len(pairs)):
        _add_magnitudes(at(pairs[output], 2 * start), 2 * (stop - start), at(piece_lanes, output * 2 * SUM_LANES))


@inlined
def _cleared(lanes: Array) -> Pointer:
    for lane in range(lanes.size):
        at(lanes, 0)[lane] = 0.0
    return at(lanes, 0)


@inlined
def _add_magnitudes(values: Pointer, count: int, lanes: Pointer) -> None:
    for first in range(0, count, SUM_LANES):
        for lane in range(min(SUM_LANES, count - first)):
            magnitude = np.float64(abs(values[first + lane]))
            lanes[lane] += magnitude
            lanes[SUM_LANES + lane] = larger(lanes[SUM_LANES + lane], magnitude)
