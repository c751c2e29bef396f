"""LambdaMART's gradients (Burges, 2010): each pair of a query's rows pulls by what swapping them would do to NDCG."""

import functools
import math

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.forest import offsets_of
from treekiln.core.jit import inlined, kernel
from treekiln.core.links import rough_exp
from treekiln.core.meetings import meet_by_group
from treekiln.core.metrics import Truth, relevance_gains
from treekiln.core.simd import Pointer, at, where
from treekiln.core.threads import run_in_pieces

TOP_PLACES = 30  # A pair counts if one of its rows ranks this high, so the work is linear in a query's size.
SCORE_GAP = 0.01  # Pairs that are far apart pull less; this keeps those that are level finite.
PIECE_ROWS = 4096


class Queries:
    def __init__(self, truth: Truth) -> None:
        self._meeting = meet_by_group(truth.team, np.asarray(truth.groups), truth.row_numbers)
        truth = truth.at(self._meeting)
        rows = np.flatnonzero(truth.weights)
        self._hosted_pairs = np.zeros((len(truth.weights), 2), np.float32) if truth.team.size > 1 else None
        groups = np.unique(np.asarray(truth.groups)[rows], return_inverse=True)[1]
        self._ranked = rows[np.argsort(groups, kind="stable")]  # Within a query, as the last round ranked them.
        self._start, gains = offsets_of(np.bincount(groups)), relevance_gains(truth.target)
        places = np.arange(len(rows)) - self._start[np.sort(groups)]
        discounts = 1 / np.log2(np.arange(places.max(initial=0) + 1) + 2)
        best_first = gains[rows][np.lexsort((-gains[rows], groups))]
        ideal = np.add.reduceat(best_first * discounts[places] * (places < TOP_PLACES), self._start[:-1])
        gains[rows] /= np.where(ideal > 0, ideal, 1)[groups]
        self._fixed = (self._ranked, self._start, gains, np.array(truth.weights, np.float64), discounts)

    def fill(self, pairs: Array, scores: Array, n_threads: int) -> None:
        n_queries = len(self._start) - 1
        hosted = pairs if self._hosted_pairs is None else self._hosted_pairs
        fill = functools.partial(self._fill, hosted, self._meeting.bring(scores))
        run_in_pieces(fill, n_queries, max(1, PIECE_ROWS * n_queries // max(1, len(self._ranked))), n_threads)
        if hosted is not pairs:
            pairs[:] = self._meeting.take_home(hosted)

    def _fill(self, pairs: Array, scores: Array, first: int, stop: int) -> None:
        _fill(*self._fixed, np.empty((7, len(self._fixed[-1]))), pairs, scores, first, stop)


@kernel
def _fill(
    ranked: Array,
    start: Array,
    row_gains: Array,
    weights: Array,
    all_discounts: Array,
    scratch: Array,
    pairs: Array,
    row_scores: Array,
    first: int,
    stop: int,
) -> None:
    scores, gains, gradients, hessians = at(scratch[0], 0), at(scratch[1], 0), at(scratch[2], 0), at(scratch[3], 0)
    pulls, bends, odds, discounts = at(scratch[4], 0), at(scratch[5], 0), at(scratch[6], 0), at(all_discounts, 0)
    for query in range(first, stop):
        rows, size, total = at(ranked, start[query]), start[query + 1] - start[query], 0.0
        _sort_by_score(rows, size, at(row_scores, 0))
        for place in range(size):
            scores[place], gains[place] = row_scores[rows[place]], row_gains[rows[place]]
        for place in range(size):
            gradients[place], hessians[place], odds[place] = 0.0, 0.0, rough_exp(scores[place] - scores[0])
        is_level = scores[0] == scores[size - 1]
        for upper in range(min(size, TOP_PLACES)):
            score, gain, discount, own_odds = scores[upper], gains[upper], discounts[upper], odds[upper]
            for lower in range(upper + 1, size):
                gap, swap = score - scores[lower], (gain - gains[lower]) * (discount - discounts[lower])
                swap = where(is_level, swap, swap / (SCORE_GAP + gap))
                wrong = where(swap > 0, odds[lower], own_odds) / (own_odds + odds[lower])
                pulls[lower], bends[lower] = swap * wrong, abs(swap) * wrong * (1 - wrong)
            gradient, hessian = gradients[upper], hessians[upper]
            for lower in range(upper + 1, size):  # Apart, because sums in a fixed order do not vectorise.
                gradients[lower] += pulls[lower]
                hessians[lower] += bends[lower]
                gradient -= pulls[lower]
                hessian += bends[lower]
                total += 2 * abs(pulls[lower])
            gradients[upper], hessians[upper] = gradient, hessian
        damping = math.log2(1 + total) / total if total > 0 else 1.0  # Long queries must not drown short ones.
        for place in range(size):
            factor = damping * weights[rows[place]]
            pairs[rows[place], 0], pairs[rows[place], 1] = gradients[place] * factor, hessians[place] * factor


@inlined
def _sort_by_score(rows: Pointer, size: int, scores: Pointer) -> None:
    """Shell sort: it needs no memory, and is quick on last round's order. Of equal scores, the first row leads."""
    gap = 1
    while gap < size // 9:
        gap = 3 * gap + 1
    while gap > 0:
        for index in range(gap, size):
            row, place = rows[index], index
            while place >= gap and (scores[rows[place - gap]], row) < (scores[row], rows[place - gap]):
                rows[place] = rows[place - gap]
                place -= gap
            rows[place] = row
        gap //= 3
