"""Read a JSON number inside a kernel, to the same bits as Python's `float`.

The digits make a 64-bit integer, which is multiplied by the leading 128 bits of a power of ten (Lemire, "Number
Parsing at a Gigabyte per Second", 2021). Whatever that cannot settle is declined, and left to a full parser.
"""

from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64, uint64
from numba.cpython.unsafe import numbers

from treekiln.core.aliases import Array
from treekiln.core.jit import inlined
from treekiln.core.simd import at, intrinsic, load_bytes

DECLINED = -1  # in place of a position
_MAX_DIGITS, _MAX_POWER = 19, 280  # so that the digits fit 64 bits, and the result is a normal float
_MINUS, _PLUS, _POINT, _ZERO, _LETTER_E = b"-+.0e"
_LOWER_CASE = 0x20
leading_zeros: Any = numbers.leading_zeros
trailing_zeros: Any = numbers.trailing_zeros


def _leading_bits(power: int) -> tuple[int, int, int]:
    """Two words of 10 ** power, rounded down, and the exponent of its first bit."""
    exponent = (10**power).bit_length() - 1 if power >= 0 else -(10**-power).bit_length()
    high, low = divmod(int(Fraction(10) ** power * Fraction(2) ** (127 - exponent)), 1 << 64)
    return high, low, exponent % (1 << 64)


_POWERS = np.array([_leading_bits(power) for power in range(-_MAX_POWER, _MAX_POWER + 1)], np.uint64)
_TENS = np.array([10**power for power in range(_MAX_DIGITS + 1)], np.uint64)


@intrinsic
def _high_product(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), arguments[0].type)

    return uint64(uint64, uint64), emit


@inlined
def byte_at(text: Array, position: int) -> Any:
    """Zero beyond the end."""
    return int64(at(text, position)[0]) if position < len(text) else 0


@inlined
def word_at(text: Array, position: int) -> Any:
    """Eight bytes, the first one lowest."""
    if position + 8 <= len(text):
        return uint64(load_bytes(text, position, 8))
    word = uint64(0)
    for offset in range(8):
        word |= uint64(byte_at(text, position + offset)) << uint64(8 * offset)
    return word


@inlined
def read_decimal(text: Array, start: int) -> tuple[int, Any]:
    """Where the number ends, and its bits as an int64. An integer that a float might round is declined."""
    is_negative = byte_at(text, start) == _MINUS
    first = start + is_negative
    end, digits = _append_digits(text, first, uint64(0))
    if end <= first or (end > first + 1 and byte_at(text, first) == _ZERO):
        return DECLINED, 0
    whole_end, power = end, 0
    if byte_at(text, end) == _POINT:
        end, digits = _append_digits(text, end + 1, digits)
        power = whole_end + 1 - end
        if end <= whole_end + 1:
            return DECLINED, 0
    if byte_at(text, end) | _LOWER_CASE == _LETTER_E:
        sign = byte_at(text, end + 1)
        first = end + 1 + (sign == _MINUS) + (sign == _PLUS)
        end, exponent = _append_digits(text, first, uint64(0))
        if end <= first or exponent > uint64(_MAX_POWER):
            return DECLINED, 0
        power += -int64(exponent) if sign == _MINUS else int64(exponent)
    if abs(power) > _MAX_POWER or (end == whole_end and digits >> uint64(53)):
        return DECLINED, 0
    bits = _nearest_float(digits, power) if digits else 0
    return DECLINED if bits == DECLINED else end, bits | (int64(is_negative) << 63)


@inlined
def _append_digits(text: Array, position: int, value: Any) -> tuple[int, Any]:
    """Eight at a time: pairs, then fours, are joined within the word."""
    while True:
        word = word_at(text, position) ^ uint64(0x3030_3030_3030_3030)
        beyond_nine = ((word + uint64(0x7676_7676_7676_7676)) | word) & uint64(0x8080_8080_8080_8080)
        count = int64(trailing_zeros(beyond_nine)) >> 3
        if count == 0:
            return position, value
        if value >= at(_TENS, _MAX_DIGITS - count)[0]:
            return DECLINED, value
        word <<= uint64(64 - 8 * count)
        word = (word * uint64(10) + (word >> uint64(8))) & uint64(0x00FF_00FF_00FF_00FF)
        word = (word * uint64(100) + (word >> uint64(16))) & uint64(0x0000_FFFF_0000_FFFF)
        word = (word * uint64(10_000) + (word >> uint64(32))) & uint64(0xFFFF_FFFF)
        value = value * at(_TENS, count)[0] + word
        if count < 8:
            return position + count, value
        position += 8


@inlined
def _nearest_float(digits: Any, power: int) -> Any:
    ten, n_zeros = at(_POWERS, 3 * (power + _MAX_POWER)), leading_zeros(digits)
    digits <<= n_zeros
    carried = _high_product(digits, ten[1])
    low = digits * ten[0] + carried
    high = _high_product(digits, ten[0]) + uint64(low < carried)
    n_dropped = uint64(10) + (high >> uint64(63))
    half = uint64(1) << (n_dropped - uint64(1))
    dropped = high & (half + half - uint64(1))
    # The true product is less than two units of `low` above this one, which matters only at a tie.
    if (dropped == half and low == uint64(0)) or (dropped + uint64(1) == half and low + uint64(1) == uint64(0)):
        return DECLINED
    exponent = int64(ten[2]) + int64(n_dropped) - int64(n_zeros) + 1075
    return (exponent << 52) + int64(high >> n_dropped) + (dropped >= half)
