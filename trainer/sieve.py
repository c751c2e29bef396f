"""Rule out a numeric feature cheaply, if none of its splits can beat the best that a node has so far.

With L and R the two sides' hessians plus λ, and T their sum, a split's score is `G²/T + (GL - G L/T)² T/(L R)`. So
comparing it with a bar takes no division. The bar is set a little low, which leaves every close call to `splits`.
"""

import numpy as np

from treekiln.core.jit import inlined
from treekiln.core.links import ROUNDER, ROUNDER_BITS
from treekiln.core.simd import Pointer, Vector, any_lane, at, load, unzip, view, where
from treekiln.trainer.workspace import Record, count_in

LANES = 8
SLACK = 1 - 1e-6


@inlined
def start_sieve(sieve: Record, tree: Record, node: Record) -> None:
    """A sieve reckons in the tree's fixed-point units. Its `gain` is the one to beat."""
    sieve.gain, sieve.penalty = 0.0, tree.reg_lambda / tree.hessian_unit
    sieve.hessian = node.packed >> tree.count_bits
    total, squared = sieve.hessian + 2 * sieve.penalty, np.float64(node.gradient) ** 2
    sieve.slope = node.gradient / total
    sieve.floor = (SLACK * squared / (sieve.hessian + sieve.penalty) - squared / total) / total
    sieve.per_gain = SLACK * tree.hessian_unit / tree.gradient_unit**2 / total


@inlined
def may_beat(sieve: Record, tree: Record, node: Record, cells: Pointer, n_bins: int) -> bool:
    missing = at(cells, 2 * n_bins - 2)
    for share in range(1 + (missing[1] != 0)):  # Missing values go right, and then left.
        gradient, packed = share * missing[0], share * missing[1]
        start, stop = _allowed(tree, cells, n_bins - 1, count_in(tree, packed), count_in(tree, node.packed))
        if stop - start < LANES:
            for index in range(start, stop):
                if any_lane(_beats(sieve, tree.count_bits, load(cells, 2 * index, 2), gradient, packed)):
                    return True
            continue
        found = _beats(sieve, tree.count_bits, load(cells, 2 * (stop - LANES), 16), gradient, packed)
        for index in range(start, stop - LANES, LANES):
            found = found | _beats(sieve, tree.count_bits, load(cells, 2 * index, 16), gradient, packed)
        if any_lane(found):
            return True
    return False


@inlined
def _allowed(tree: Record, cells: Pointer, size: int, n_more: int, n_rows: int) -> tuple[int, int]:
    """The range of running totals that leave enough rows on both sides, with `n_more` on the left besides."""
    fewest, most, mask = tree.min_samples_leaf - n_more, n_rows - tree.min_samples_leaf - n_more, count_in(tree, -1)
    start = stop = 0
    while size > 1:
        half = size >> 1
        start = where(cells[2 * (start + half) - 1] & mask < fewest, start + half, start)
        stop = where(cells[2 * (stop + half) - 1] & mask <= most, stop + half, stop)
        size -= half
    return start + (cells[2 * start + 1] & mask < fewest), stop + (cells[2 * stop + 1] & mask <= most)


@inlined
def _beats(sieve: Record, count_bits: int, cells: Vector, more_gradient: int, more_packed: int) -> Vector:
    gradient, packed = unzip(cells)
    hessian = view((packed >> count_bits) + (ROUNDER_BITS + (more_packed >> count_bits)), np.float64) - ROUNDER
    left, minus_right = hessian + sieve.penalty, hessian - (sieve.hessian + sieve.penalty)
    excess = view(gradient + (ROUNDER_BITS + more_gradient), np.float64) - ROUNDER - left * sieve.slope
    return excess * excess > left * minus_right * -(sieve.floor + sieve.gain * sieve.per_gain)
