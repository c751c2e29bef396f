"""Exact quantiles of values that a team's members share.

The members settle a quantile's bits a byte at a time, by adding up how much weight has each next byte.
"""

import math
from collections.abc import Sequence

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.team import Team

SIGN = np.uint64(1 << 63)


def quantiles(team: Team, sets: Sequence[Array], weights: Sequence[Array] | None, share: float) -> Array:
    """For each set, the lowest value at or below which that share of the weight lies. Weights are `summable`."""
    if team.size > 1:
        return _shared_quantiles(team, sets, weights, share)
    if weights is None:
        return np.array([_quantile(values, share) for values in sets])
    return np.array([_weighted_quantile(*each, share) for each in zip(sets, weights, strict=True)])


def median(team: Team, values: Array) -> float:
    """Of an even number of values, halfway between the middle two."""
    lower, negated_upper = quantiles(team, [values, -values], None, 0.5)
    return float(lower - negated_upper) / 2


def _quantile(values: Array, share: float) -> float:
    place = math.ceil(share * len(values)) - 1
    return float(np.partition(values, place)[place])


def _weighted_quantile(values: Array, weights: Array, share: float) -> float:
    order = values.argsort()
    reached = weights[order].cumsum()
    return float(values[order[reached.searchsorted(share * reached[-1])]])


def _shared_quantiles(team: Team, sets: Sequence[Array], weights: Sequence[Array] | None, share: float) -> Array:
    bits = np.concatenate(sets).view(np.uint64)
    keys = bits ^ ((bits.view(np.int64) >> 63).view(np.uint64) | SIGN)  # They sort as the floats do.
    first_cells = np.repeat(np.arange(len(sets)) * 256, [len(each) for each in sets])
    weight = None if weights is None else np.concatenate(weights)
    found, below, each_set = np.zeros(len(sets), np.uint64), np.zeros(len(sets)), np.arange(len(sets))
    for byte in reversed(range(8)):
        cells = first_cells + (keys >> np.uint64(8 * byte)).astype(np.uint8)
        counts = team.add(np.bincount(cells, weight, 256 * len(sets)).astype(np.float64)).reshape(-1, 256)
        reached = below[:, None] + counts.cumsum(axis=1)
        if byte == 7:
            wanted = share * reached[:, -1:]
        digits = (reached >= wanted).argmax(axis=1)
        found, below = found << np.uint64(8) | digits.astype(np.uint64), (reached - counts)[each_set, digits]
        is_chosen = (np.arange(256) == digits[:, None]).ravel()
        left = np.flatnonzero(is_chosen.take(cells))
        keys, first_cells, weight = keys[left], first_cells[left], None if weight is None else weight[left]
    return np.where(found >= SIGN, found ^ SIGN, ~found).view(np.float64)
