"""Raw scores to values, for gradients and predictions alike.

`exp` is a polynomial here because the C library's neither vectorises nor gives the same bits on every machine.
"""

import math

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.forest import LINKS, Link
from treekiln.core.jit import inlined, kernel
from treekiln.core.simd import Pointer, at, bits_as_float, float_as_bits

IDENTITY, SIGMOID, SOFTMAX, EXP = map(LINKS.index, ("identity", "sigmoid", "softmax", "exp"))

# Adding this rounds a float below 2**51 to a whole number, which then stands in the low bits of the sum.
ROUNDER = 1.5 * 2.0**52
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))

_LN2, _LOG2_E = math.log(2), 1 / math.log(2)
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10  # Multiples of the first are exact.
_TAYLOR = tuple(1 / math.factorial(power) for power in range(14))
_ROUGH = (0.500000004712, 0.16666666719, 0.0416663528968, 0.00833329848318, 0.0013941108434, 0.000198992742976)


@inlined
def exp(x: float) -> float:
    """Within a few units in the last place."""
    x = -750.0 if x < -750.0 else 710.0 if x > 710.0 else x
    shifted = x * _LOG2_E + ROUNDER
    whole = shifted - ROUNDER
    r = x - whole * _LN2_HIGH - whole * _LN2_LOW
    c, r2 = _TAYLOR, r * r
    r4 = r2 * r2
    low = (c[2] + c[3] * r) + (c[4] + c[5] * r) * r2
    middle = (c[6] + c[7] * r) + (c[8] + c[9] * r) * r2
    high = (c[10] + c[11] * r) + (c[12] + c[13] * r) * r2
    series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))
    # Two factors, so that the result overflows and underflows as it should.
    power = float_as_bits(shifted) - ROUNDER_BITS
    half = power >> 1
    result: float = series * bits_as_float((half + 1023) << 52) * bits_as_float((power - half + 1023) << 52)
    return result


@inlined
def rough_exp(x: float) -> float:
    """Within 2e-10 from -700 to 700, at half the cost. That is enough for gradients, which are kept as float32."""
    x = min(max(x, -700.0), 700.0)
    shifted = x * _LOG2_E + ROUNDER
    r = x - (shifted - ROUNDER) * _LN2
    c, r2 = _ROUGH, r * r  # Chebyshev's interpolation of (exp(r) - 1) / r, after its leading 1
    series = (1.0 + r) + r2 * (c[0] + c[1] * r) + r2 * r2 * ((c[2] + c[3] * r) + r2 * (c[4] + c[5] * r))
    result: float = series * bits_as_float((float_as_bits(shifted) + 1023) << 52)
    return result


@inlined
def larger(kept: float, other: float) -> float:
    """For storing over `kept`. Without the sum, LLVM would make a masked store of that, which is slow on AMD."""
    return max(kept, other) + 0.0


def linked(link: Link, raw_scores: Array) -> Array:
    """The values of (n_outputs, n_rows) raw scores, shaped as `Model.predict` gives them."""
    values = np.empty((len(raw_scores) + 1, raw_scores.shape[1]))
    values[:-1] = raw_scores
    _link_all(LINKS.index(link), values)
    return values[:-1].T if len(raw_scores) > 1 else values[0]


@kernel
def _link_all(link: int, values: Array) -> None:
    apply_link(link, at(values, 0), len(values) - 1, values.shape[1], values.shape[1], False)


@inlined
def apply_link(link: int, scores: Pointer, n_outputs: int, stride: int, n_rows: int, rough: bool) -> None:
    """Transform scores in place. Output k's start at `k * stride`; room for one more output follows, as scratch."""
    if link == SOFTMAX:
        _softmax(scores, n_outputs, stride, n_rows, rough)
    elif link != IDENTITY:
        for output in range(n_outputs):
            values = at(scores, output * stride)
            for row in range(n_rows):
                power = -values[row] if link == SIGMOID else values[row]
                value = rough_exp(power) if rough else exp(power)
                values[row] = 1.0 / (1.0 + value) if link == SIGMOID else value


@inlined
def _softmax(scores: Pointer, n_outputs: int, stride: int, n_rows: int, rough: bool) -> None:
    spare = at(scores, n_outputs * stride)
    for row in range(n_rows):
        spare[row] = scores[row]
    for output in range(1, n_outputs):
        values = at(scores, output * stride)
        for row in range(n_rows):
            spare[row] = larger(spare[row], values[row])
    for output in range(n_outputs):
        values = at(scores, output * stride)
        for row in range(n_rows):
            values[row] = rough_exp(values[row] - spare[row]) if rough else exp(values[row] - spare[row])
    for row in range(n_rows):
        spare[row] = 0.0
    for output in range(n_outputs):
        values = at(scores, output * stride)
        for row in range(n_rows):
            spare[row] += values[row]
    for output in range(n_outputs):
        values = at(scores, output * stride)
        for row in range(n_rows):
            values[row] /= spare[row]
