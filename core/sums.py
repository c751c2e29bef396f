"""Sums of floats that are the same in any order, and so however the rows are divided among a team.

Each value is rounded to 62 bits below the largest one's leading bit, and added as two integers.
"""

import math
import operator
from collections.abc import Sequence

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.jit import kernel
from treekiln.core.links import ROUNDER, ROUNDER_BITS
from treekiln.core.simd import at, bits_as_float, float_as_bits
from treekiln.core.team import Team

LIMB_BITS = 31  # So that 2**31 of them fit an int64.
MIN_EXPONENT = -960  # Below it, the scale would overflow.
SIZE_BITS = (1 << 63) - 1


def totals(team: Team, *arrays: Array) -> list[float]:
    """The sum of each one-dimensional array over all members."""
    parts = [_stored(each) for each in arrays]
    peaks = team.combine([_peak(values) for values, _ in parts], _larger_of_each)
    exponents = [max(math.frexp(peak)[1], MIN_EXPONENT) - LIMB_BITS for peak in peaks]
    own: list[float] = []
    for (values, repeats), peak, exponent in zip(parts, peaks, exponents, strict=True):
        high, low = _add_limbs(values, math.ldexp(1.0, -exponent))
        is_finite = peak < math.inf
        own.append(((high << LIMB_BITS) + low) * repeats if is_finite else sum(values[~np.isfinite(values)].tolist()))
    sums = team.combine(own, lambda one, other: list(map(operator.add, one, other)))
    return [each * math.ldexp(1.0, exponent - LIMB_BITS) for each, exponent in zip(sums, exponents, strict=True)]


def mean(team: Team, values: Array, weights: Array | None = None) -> float:
    terms = (values, np.broadcast_to(1.0, len(values))) if weights is None else (values * weights, weights)
    total, weight = totals(team, *terms)
    return total / weight if weight else math.nan


def summable(team: Team, weights: Array) -> Array:
    """The weights, rounded just enough for every sum of them to be exact. None becomes zero."""
    unit = math.ldexp(1.0, math.frexp(totals(team, weights)[0])[1] - 52)
    return np.asarray(np.maximum(np.rint(weights / unit), weights > 0) * unit)


def _stored(values: Array) -> tuple[Array, int]:
    """What a kernel can read, and how often it repeats."""
    if values.strides == (0,) and len(values):
        return values[:1].astype(np.float64), len(values)
    is_fit = values.dtype == np.float64 and values.flags.carray
    return values if is_fit else values.astype(np.float64), 1


def _larger_of_each(one: Sequence[float], other: Sequence[float]) -> list[float]:
    return list(map(max, one, other))


@kernel
def _peak(values: Array) -> float:
    """The largest size, with NaN as infinity. As integers, sizes keep their order and their maximum vectorises."""
    given, peak = at(values, 0), 0
    for index in range(len(values)):
        peak = max(peak, float_as_bits(given[index]) & SIZE_BITS)
    return float(bits_as_float(min(peak, float_as_bits(math.inf))))


@kernel
def _add_limbs(values: Array, scale: float) -> tuple[int, int]:
    given, high, low = at(values, 0), 0, 0
    for index in range(len(values)):
        scaled = given[index] * scale
        shifted = scaled + ROUNDER
        high += float_as_bits(shifted) - ROUNDER_BITS
        low += float_as_bits((scaled - (shifted - ROUNDER)) * 2.0**LIMB_BITS + ROUNDER) - ROUNDER_BITS
    return high, low
