"""The bit-index form: each of a tree's distinct tests gives one bit, and the bits index a table of leaves.

An oblivious tree of depth d asks d tests, but any tree with few enough distinct tests fits. Rows stand in
vector lanes, so a test is one compare for a whole block.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from treekiln.compiler.engines.base import BLOCK, Engine, find_leaves
from treekiln.compiler.engines.lanes import FOUR_TIMES
from treekiln.core.aliases import Array
from treekiln.core.forest import offsets_of
from treekiln.core.jit import implements, inlined
from treekiln.core.simd import Pointer, Vector, at, join_bytes, load, repeat_bytes, store, where

BYTE_TESTS, MAX_TESTS = 8, 16  # The index is one byte, or two.
MAX_ENTRIES_PER_LEAF = 16  # in the table of a two-byte index
CODES_AT, MASK, LIMIT, BIT, TEST_SIZE = range(5)
TREE_AT = 36  # A test's sort key holds, lowest first: limit 8 bits, mask 8, plane 20, tree.


class ObliviousTables(NamedTuple):
    tree_start: Array
    tests: Array  # (n_tests, TEST_SIZE) uint32


class WideTables(NamedTuple):
    tree_start: Array
    tests: Array


class ObliviousEngine(Engine):
    name = "oblivious"
    fills_blocks = True

    @cached_property
    def _distinct(self) -> tuple[Array, Array, Array]:
        """One split for each distinct test of each tree, the test that each split asks, and each tree's first."""
        keys = self.forest.split_tree << TREE_AT | self.tests.plane << 16 | self.tests.mask << 8 | self.tests.limit
        distinct, examples, test_of_split = np.unique(keys, return_index=True, return_inverse=True)
        return examples, test_of_split, offsets_of(np.bincount(distinct >> TREE_AT, minlength=self.forest.n_trees))

    def why_unfit(self) -> str | None:
        n_tests = np.diff(self._distinct[2])
        limits = np.log2(MAX_ENTRIES_PER_LEAF * (self.forest.split_counts + 1)).astype(int).clip(BYTE_TESTS, MAX_TESTS)
        for tree in np.flatnonzero(n_tests > limits)[:1]:
            return f"a tree asks {n_tests[tree]} different tests and, for its size, the limit is {limits[tree]}"
        return None

    def cost_ns(self) -> tuple[float, float]:
        return 2.0 * len(self._distinct[0]), 0.3 * self.forest.n_trees

    def pack(self) -> tuple[ObliviousTables | WideTables, Array, Array]:
        forest = self.forest
        examples, test_of_split, tree_start = self._distinct
        bit = 1 << test_of_split - tree_start[forest.split_tree]
        tests = np.column_stack([self.tests.plane * BLOCK, self.tests.mask, self.tests.limit, bit])[examples]
        tests[:, BIT] = 1 << (test_of_split - tree_start[forest.split_tree])[examples] % BYTE_TESTS
        tests[:, MASK:] *= FOUR_TIMES

        # Walk every tree once for each pattern of bits.
        index_start = offsets_of(1 << np.diff(tree_start))
        tree = np.repeat(np.arange(forest.n_trees), np.diff(index_start))
        pattern = np.arange(len(tree)) - index_start[tree]
        node = np.where(forest.split_counts[tree] > 0, 0, ~0).astype(np.int32)
        walking = np.flatnonzero(node >= 0)
        while len(walking):
            split = forest.tree_start[tree[walking]] + node[walking]
            node[walking] = np.where(pattern[walking] & bit[split], forest.right[split], forest.left[split])
            walking = walking[node[walking] >= 0]
        is_wide = bit.max(initial=0) >> BYTE_TESTS
        self.leaf_type = np.uint16 if is_wide else np.uint8
        return (WideTables if is_wide else ObliviousTables)(tree_start, tests.astype(np.uint32)), index_start, ~node


@implements(find_leaves, ObliviousTables)
def _find_leaves(
    tables: ObliviousTables, first_tree: int, n_trees: int, codes: Pointer, n_rows: int, found: Pointer
) -> None:
    tree_start = at(tables.tree_start, first_tree)
    for tree in range(n_trees):
        store(found, tree * BLOCK, _index_byte(tables.tests, tree_start[tree], tree_start[tree + 1], codes))


@implements(find_leaves, WideTables)
def _find_wide_leaves(
    tables: WideTables, first_tree: int, n_trees: int, codes: Pointer, n_rows: int, found: Pointer
) -> None:
    tree_start = at(tables.tree_start, first_tree)
    for tree in range(n_trees):
        start, stop = tree_start[tree], tree_start[tree + 1]
        middle = min(start + BYTE_TESTS, stop)
        low, high = _index_byte(tables.tests, start, middle, codes), _index_byte(tables.tests, middle, stop, codes)
        store(found, tree * BLOCK, join_bytes(low, high))


@inlined
def _index_byte(tests: Array, start: int, stop: int, codes: Pointer) -> Vector:
    index = repeat_bytes(np.uint32(0), BLOCK)
    for level in range(start, stop):
        test = at(tests, level * TEST_SIZE)
        code = load(codes, test[CODES_AT], BLOCK) & repeat_bytes(test[MASK], BLOCK)
        index = where(code > repeat_bytes(test[LIMIT], BLOCK), index + repeat_bytes(test[BIT], BLOCK), index)
    return index
