"""Bit slices: one bit for each of a block's rows, so that one vector operation decides something for them all.

Each distinct test of the forest is answered once per block, as a slice. Only and, xor and shifts are used, which
every instruction set has at full width.
"""

from typing import NamedTuple

import numpy as np

from treekiln.compiler.planes import Tests
from treekiln.core.aliases import Array
from treekiln.core.forest import offsets_of
from treekiln.core.jit import helper, inlined
from treekiln.core.simd import Pointer, Vector, at, cpu_has, load, splat, store, view

# A slice fills one register, or two of NEON's. Longer ones would gain little, and a few rows cost as much as a block.
WORDS = 8 if cpu_has("avx512f") else 4  # Slices are addressed by their first word.
BLOCK = 64 * WORDS
CHUNK = BLOCK // 8  # rows whose bytes fill a slice
# The work area starts with two constants, then "this half of the code is at least 0, 1, ... 16" for both halves.
NO_ROWS, ALL_ROWS, LOW_AT_LEAST, HIGH_AT_LEAST, FIRST_FREE = (WORDS * slot for slot in (0, 1, 2, 19, 36))

Slices = tuple[Vector, ...]


class SlicedTests(NamedTuple):
    first_test: Array  # per plane, plus one
    is_category: Array  # per plane
    lowest_right: Array  # per numeric test, the lowest code that goes right


def slice_tests(tests: Tests, is_category: Array, n_planes: int) -> tuple[SlicedTests, Array]:
    """Also return each split's test. A category plane's eight bits are eight tests, whether used or not."""
    keys = tests.plane * 256 + np.where(is_category, np.frexp(tests.mask)[1] - 1, tests.limit + 1)
    plane_is_category = np.bincount(tests.plane[is_category], minlength=n_planes) > 0
    is_used = np.zeros((n_planes, 256), bool)
    is_used.flat[keys] = is_used[plane_is_category, :8] = True
    sliced = SlicedTests(offsets_of(is_used.sum(axis=1)), plane_is_category, is_used.nonzero()[1].astype(np.uint8))
    return sliced, np.cumsum(is_used)[keys] - 1


@helper
def answer_tests(tests: SlicedTests, codes: Pointer, work: Pointer, answers: Pointer) -> None:
    """`codes` has BLOCK bytes per plane. Each test's slice, 1 for right, goes to `answers`."""
    for constant in (ALL_ROWS, LOW_AT_LEAST, HIGH_AT_LEAST):
        store(work, constant, splat(np.uint64(2**64 - 1), WORDS))
    for plane in range(len(tests.is_category)):
        bits, first = transpose(_load_eight(at(codes, plane * BLOCK))), tests.first_test[plane]
        if tests.is_category[plane]:
            store_eight(at(answers, first * WORDS), bits)
            continue
        _count_up(bits[3], bits[2], bits[1], bits[0], at(work, LOW_AT_LEAST))
        _count_up(bits[7], bits[6], bits[5], bits[4], at(work, HIGH_AT_LEAST))
        lowest_right, out = at(tests.lowest_right, first), at(answers, first * WORDS)
        for test in range(tests.first_test[plane + 1] - first):
            code = np.int64(lowest_right[test])
            high, low = (
                at(work, HIGH_AT_LEAST + (code >> 4) * WORDS),
                load(work, LOW_AT_LEAST + (code & 15) * WORDS, WORDS),
            )
            store(out, test * WORDS, choose(low, load(high, 0, WORDS), load(high, WORDS, WORDS)))


@inlined
def choose(condition: Vector, chosen: Vector, otherwise: Vector) -> Vector:
    return otherwise ^ condition & (chosen ^ otherwise)


@inlined
def _count_up(eights: Vector, fours: Vector, twos: Vector, ones: Vector, at_least: Pointer) -> None:
    """From a number's four bits, write whether it is at least 1, 2, ... 15. The slices for 0 and 16 are constant."""
    _halve(eights, 8, at_least)
    _halve(fours, 4, at_least)
    _halve(twos, 2, at_least)
    _halve(ones, 1, at_least)


@inlined
def _halve(bit: Vector, worth: int, at_least: Pointer) -> None:
    for pair in range(8 // worth):
        below, above = (
            load(at_least, 2 * pair * worth * WORDS, WORDS),
            load(at_least, (2 * pair + 2) * worth * WORDS, WORDS),
        )
        store(at_least, (2 * pair + 1) * worth * WORDS, choose(bit, below, above))


@inlined
def transpose(slices: Slices) -> Slices:
    """Turn eight chunks of bytes into their eight bits' slices, or back: each is an 8 x 8 transposition of bits."""
    a, b, c, d, e, f, g, h = slices
    (a, b), (c, d), (e, f), (g, h) = _swap(a, b, 1), _swap(c, d, 1), _swap(e, f, 1), _swap(g, h, 1)
    (a, c), (b, d), (e, g), (f, h) = _swap(a, c, 2), _swap(b, d, 2), _swap(e, g, 2), _swap(f, h, 2)
    (a, e), (b, f), (c, g), (d, h) = _swap(a, e, 4), _swap(b, f, 4), _swap(c, g, 4), _swap(d, h, 4)
    return a, b, c, d, e, f, g, h


@inlined
def _swap(one: Vector, other: Vector, distance: int) -> tuple[Vector, Vector]:
    """Exchange the upper bits of each group in `one` with the lower bits in `other`."""
    shift = splat(np.uint64(distance), WORDS)
    lower = splat(np.uint64(2**64 - 1) // np.uint64((1 << distance) + 1), WORDS)
    return choose(lower, one, other << shift), choose(lower, one >> shift, other)


@inlined
def _load_eight(codes: Pointer) -> Slices:
    def chunk(index: int) -> Vector:
        return view(load(codes, index * CHUNK, CHUNK), np.uint64)

    return chunk(0), chunk(1), chunk(2), chunk(3), chunk(4), chunk(5), chunk(6), chunk(7)


@inlined
def store_eight(out: Pointer, slices: Slices) -> None:
    for index in range(8):
        store(out, index * WORDS, slices[index])
