"""Rank values among sorted cuts, sixteen comparisons at a time. Binning and the engines both quantise this way.

A ladder is a 16-way search tree in one array, top level first. Its last level holds the cuts, padded with infinity;
each entry above is the largest value of the sixteen below it. 255 cuts take two steps.
"""

from collections.abc import Sequence

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.jit import aligned_zeros, inlined
from treekiln.core.simd import Pointer, count_below

FAN = 16


def pack_ladders(cut_lists: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Return all ladders in one array, where each starts, and how far from there its cuts start."""
    ladders = [_levels(cuts) for cuts in cut_lists]
    sizes = np.array([sum(map(len, levels)) for levels in ladders], np.int64)
    packed = aligned_zeros((int(sizes.sum()),), np.float64)
    if ladders:
        np.concatenate([level for levels in ladders for level in levels], out=packed)
    return packed, np.cumsum(sizes) - sizes, sizes - np.array([len(levels[-1]) for levels in ladders], np.int64)


def _levels(cuts: Array) -> list[Array]:
    levels = [_padded(cuts, (len(cuts) // FAN + 1) * FAN)]
    while len(levels[0]) > FAN:
        largest = levels[0][FAN - 1 :: FAN]
        levels.insert(0, _padded(largest, -(-len(largest) // FAN) * FAN))
    return [_padded(level, FAN ** (depth + 1)) for depth, level in enumerate(levels[:-1])] + levels[-1:]


def _padded(values: Array, size: int) -> Array:
    padded = np.full(size, np.inf)
    padded[: len(values)] = values
    return padded


@inlined
def rank(ladder: Pointer, cuts_at: int, value: float) -> int:
    """The number of cuts below `value`; 0 for NaN."""
    return rank_within(ladder, cuts_at, find_group(ladder, cuts_at, value), value)


@inlined
def find_group(ladder: Pointer, cuts_at: int, value: float) -> int:
    """Where in the ladder the sixteen cuts around `value` start."""
    group = 0
    while group < cuts_at:
        group = (group + count_below(ladder, group, FAN, value) + 1) * FAN
    return group


@inlined
def rank_within(ladder: Pointer, cuts_at: int, group: int, value: float) -> int:
    below: int = count_below(ladder, group, FAN, value)
    return group - cuts_at + below
