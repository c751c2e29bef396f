"""Bit lanes: a block of rows goes through every split of a tree, one row per bit, at one operation per split.

Count a tree's leaves left to right. Between each two lies the boundary of one split, and for each boundary a slice
says which rows end beyond it. A row is beyond a split's boundary if it goes right there and is beyond the subtree's
first boundary, or is beyond the subtree's last anyway: one bitwise choice among three slices. Neighbouring leaves'
Gray codes differ in one bit, so the xor of the right boundaries gives each bit of a row's position.

A symmetric tree needs none of this: its tests' slices are its position's bits. See oblivious.py.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from treekiln.compiler.engines.base import Engine, Packed, find_leaves, read_block
from treekiln.compiler.engines.places import find_places
from treekiln.compiler.engines.slices import (
    ALL_ROWS,
    BLOCK,
    CHUNK,
    FIRST_FREE,
    NO_ROWS,
    WORDS,
    SlicedTests,
    Slices,
    answer_tests,
    choose,
    slice_tests,
    transpose,
)
from treekiln.compiler.planes import Planes, Ranks, lay_planes, quantise
from treekiln.core.aliases import Array
from treekiln.core.forest import offsets_of
from treekiln.core.jit import implements, inlined
from treekiln.core.simd import Pointer, Vector, at, join_bytes, load, splat, store, view

MAX_LEAVES = 4096
MAX_TESTS = 1 << 19  # Their slices take 32 MiB.
MAX_GROUP_TREES, GROUP_STEPS = 16, 512  # Trees take turns, so that no step waits for the one before.
POSITION_BITS, BOUNDARIES = FIRST_FREE, FIRST_FREE + 16 * WORDS  # in the work area; the tests follow
# A step is the places of four slices, in one word because loads are what limits the loop.
FIRST_AT, LAST_AT, TEST_AT = 13, 26, 39

# The position bit that boundary 8, 16, 24... flips.
_EIGHTHS_BIT = np.array([2 + (count & -count).bit_length() for count in range(1, MAX_LEAVES // 8 + 1)], np.uint8)


class LaneTables(NamedTuple):
    tests: SlicedTests
    first_answer: int  # in the work area
    first_step: Array  # per tree, plus one; multiples of eight. The steps of a group's trees are mingled.
    steps: Array
    position_bits: Array  # (n_trees, 8 or 16): where each bit's slice is


class LanesEngine(Engine):
    name = "lanes"

    @cached_property
    def is_indexed(self) -> Array:
        """The trees that take the bit-index form."""
        return self.index.fits(entries_per_leaf=2, free_bits=6)

    def why_unfit(self) -> str | None:
        most_leaves = self.forest.split_counts[~self.is_indexed].max(initial=0) + 1
        if most_leaves > MAX_LEAVES:
            return f"a tree has {most_leaves} leaves and the limit is {MAX_LEAVES}"
        if self.index.n_forest_tests > MAX_TESTS:
            return f"the trees ask {self.index.n_forest_tests} different tests and the limit is {MAX_TESTS}"
        return None

    def cost_ns(self, n_rows: Array) -> Array:
        forest = self.forest
        per_block = 1.5 * forest.split_counts[~self.is_indexed].sum() + self.index.n_forest_tests + 12 * forest.n_trees
        return np.asarray(-(-n_rows // BLOCK) * per_block + n_rows * 0.15 * forest.leaf_value.shape[1] * forest.n_trees)

    def pack(self) -> Packed:
        forest, is_indexed = self.forest, self.is_indexed
        planes, tests = lay_planes(self.cuts, np.uint8)
        sliced, test_of_split = slice_tests(tests, forest.is_category, len(planes.recipes))
        n_steps = np.where(is_indexed, 0, -(-forest.split_counts // 8) * 8)
        most_steps = int(n_steps.max(initial=0))
        group = max(1, min(MAX_GROUP_TREES, GROUP_STEPS // max(most_steps, 64 if is_indexed.any() else 1)))
        first_answer = BOUNDARIES + WORDS * group * most_steps
        answer_of_split = first_answer + WORDS * test_of_split
        n_bits = np.where(is_indexed, self.index.n_tests, np.frexp(forest.split_counts)[1])
        is_wide = n_bits.max(initial=0) > 8
        first_position = offsets_of(np.maximum(1 << n_bits, CHUNK))
        leaf_at = np.repeat(forest.leaf_start[:-1], np.diff(first_position))

        bit = np.arange(16 if is_wide else 8)
        position_bits = np.where(bit < n_bits[:, None], POSITION_BITS + WORDS * bit, NO_ROWS).astype(np.uint32)
        indexed = np.flatnonzero(is_indexed[forest.split_tree])
        position_bits[forest.split_tree[indexed], self.index.bit_of_split[indexed]] = answer_of_split[indexed]
        self.index.place_leaves(np.flatnonzero(is_indexed), first_position, leaf_at)
        steps = self._lay_steps(n_steps, group, answer_of_split, first_position, leaf_at)
        tables = LaneTables(sliced, first_answer, *steps, position_bits)
        n_words, position_type = first_answer + WORDS * int(sliced.first_test[-1]), np.uint16 if is_wide else np.uint8
        return Packed(
            planes, tables, leaf_at, first_position, position_type, BLOCK, group * BLOCK, n_words, not is_wide
        )

    def _lay_steps(
        self, n_steps: Array, group: int, answer_of_split: Array, first_position: Array, leaf_at: Array
    ) -> tuple[Array, Array]:
        """Also put the leaves of these trees into `leaf_at`."""
        forest, first_step = self.forest, offsets_of(n_steps)
        splits = np.flatnonzero(n_steps[forest.split_tree])
        tree = forest.split_tree[splits]
        start, middle, stop, depth, _ = (each[splits] for each in find_places(forest))
        for children, leaf in ((forest.left[splits], middle - 1), (forest.right[splits], middle)):
            leaf_at[(first_position[tree] + (leaf ^ leaf >> 1))[children < 0]] += ~children[children < 0]

        # Each boundary has a step. Those that pad a tree put no row beyond theirs.
        step_group = np.repeat(np.arange(forest.n_trees) // group, n_steps)
        steps = BOUNDARIES // WORDS + np.arange(first_step[-1]) - first_step[step_group * group]
        step, levels = first_step[tree] + middle - 1, np.zeros(len(steps), np.int64)
        first = np.where(start > 0, steps[step] - middle + start, ALL_ROWS // WORDS)
        last = np.where(stop <= forest.split_counts[tree], steps[step] - middle + stop, NO_ROWS // WORDS)
        steps[step] |= first << FIRST_AT | last << LAST_AT | answer_of_split[splits] // WORDS << TEST_AT
        levels[step] = depth
        return first_step, steps[np.argsort(step_group * MAX_LEAVES + levels, kind="stable")]


@implements(read_block, LaneTables)
def _read_block(
    tables: LaneTables,
    planes: Planes,
    rows: Array,
    first: int,
    n_rows: int,
    ranks: Ranks,
    codes: Pointer,
    work: Pointer,
) -> int:
    quantise(planes, rows, first, n_rows, ranks, codes, BLOCK, 1)
    answer_tests(tables.tests, codes, work, at(work, tables.first_answer))
    return BLOCK


@implements(find_leaves, LaneTables)
def _find_leaves(
    tables: LaneTables, first_tree: int, n_trees: int, n_rows: int, codes: Pointer, work: Pointer, found: Pointer
) -> None:
    first_step, n_bits = at(tables.first_step, first_tree), tables.position_bits.shape[1]
    _run_steps(at(tables.steps, first_step[0]), first_step[n_trees] - first_step[0], work)
    for tree in range(n_trees):
        if first_step[tree + 1] > first_step[tree]:
            boundaries = at(work, BOUNDARIES + WORDS * (first_step[tree] - first_step[0]))
            _gather_bits(boundaries, first_step[tree + 1] - first_step[tree], work)
        bits, out = at(tables.position_bits, (first_tree + tree) * n_bits), at(found, tree * BLOCK)
        low = _position_bytes(bits, work)
        high = _position_bytes(at(bits, 8), work) if n_bits > 8 else low
        for chunk in range(8):
            store(out, chunk * CHUNK, join_bytes(view(low[chunk], np.uint8), view(high[chunk], np.uint8), out))


@inlined
def _run_steps(steps: Pointer, n_steps: int, work: Pointer) -> None:
    place = (1 << FIRST_AT) - 1
    for eighth in range(n_steps >> 3):
        for index in range(8):
            step = steps[8 * eighth + index]
            first, last = _slice(work, step >> FIRST_AT & place), _slice(work, step >> LAST_AT & place)
            store(work, (step & place) * WORDS, choose(_slice(work, step >> TEST_AT), first, last))


@inlined
def _gather_bits(boundaries: Pointer, n_steps: int, work: Pointer) -> None:
    """Boundary b flips the position bit that is b's lowest set bit."""
    ones = twos = fours = splat(np.uint64(0), WORDS)
    bits = at(work, POSITION_BITS)
    for eighth in range(n_steps >> 3):
        eight = at(boundaries, eighth * 8 * WORDS)
        ones = ones ^ _slice(eight, 0) ^ _slice(eight, 2) ^ _slice(eight, 4) ^ _slice(eight, 6)
        twos, fours = twos ^ _slice(eight, 1) ^ _slice(eight, 5), fours ^ _slice(eight, 3)
        bit = np.int64(_EIGHTHS_BIT[eighth])
        so_far = load(work, NO_ROWS if eighth & eighth + 1 == 0 else POSITION_BITS + bit * WORDS, WORDS)
        store(bits, bit * WORDS, so_far ^ _slice(eight, 7))
    store(bits, 0, ones)
    store(bits, WORDS, twos)
    store(bits, 2 * WORDS, fours)


@inlined
def _slice(slices: Pointer, index: int) -> Vector:
    return load(slices, index * WORDS, WORDS)


@inlined
def _position_bytes(bits: Pointer, work: Pointer) -> Slices:
    def bit(index: int) -> Vector:
        return load(work, bits[index], WORDS)

    return transpose((bit(0), bit(1), bit(2), bit(3), bit(4), bit(5), bit(6), bit(7)))
