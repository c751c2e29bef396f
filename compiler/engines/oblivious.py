"""The bit-index form: each of a tree's distinct tests gives one bit, and the bits index a table of leaves.

An oblivious tree of depth d asks d tests, but any tree with at most eight distinct tests fits. Rows stand in
vector lanes, so a test is one compare for a whole block.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from treekiln.compiler.engines.base import BLOCK, Engine, find_leaves
from treekiln.compiler.engines.lanes import FOUR_TIMES
from treekiln.core.aliases import Array
from treekiln.core.forest import offsets_of
from treekiln.core.jit import implements
from treekiln.core.simd import Pointer, at, load, repeat_bytes, store, where

MAX_TESTS = 8  # The index is one byte.
CODES_AT, MASK, LIMIT, BIT, TEST_SIZE = range(5)
TREE_AT = 36  # A test's sort key holds, lowest first: limit 8 bits, mask 8, plane 20, tree.


class ObliviousTables(NamedTuple):
    tree_start: Array
    tests: Array  # (n_tests, TEST_SIZE) uint32


class ObliviousEngine(Engine):
    name = "oblivious"
    leaf_type = np.uint8
    fills_blocks = True

    @cached_property
    def _distinct(self) -> tuple[Array, Array, Array]:
        """One split for each distinct test of each tree, the test that each split asks, and each tree's first."""
        keys = self.forest.split_tree << TREE_AT | self.tests.plane << 16 | self.tests.mask << 8 | self.tests.limit
        distinct, examples, test_of_split = np.unique(keys, return_index=True, return_inverse=True)
        return examples, test_of_split, offsets_of(np.bincount(distinct >> TREE_AT, minlength=self.forest.n_trees))

    def why_unfit(self) -> str | None:
        most = np.diff(self._distinct[2]).max(initial=0)
        return f"a tree asks {most} different tests and the limit is {MAX_TESTS}" if most > MAX_TESTS else None

    def cost_ns(self) -> tuple[float, float]:
        return 2.0 * len(self._distinct[0]), 0.3 * self.forest.n_trees

    def pack(self) -> tuple[ObliviousTables, Array, Array]:
        forest = self.forest
        examples, test_of_split, tree_start = self._distinct
        bit = 1 << test_of_split - tree_start[forest.split_tree]
        tests = np.column_stack([self.tests.plane * BLOCK, self.tests.mask, self.tests.limit, bit])[examples]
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
        return ObliviousTables(tree_start, tests.astype(np.uint32)), index_start, ~node


@implements(find_leaves, ObliviousTables)
def _find_leaves(
    tables: ObliviousTables, first_tree: int, n_trees: int, codes: Pointer, n_rows: int, found: Pointer
) -> None:
    tree_start = at(tables.tree_start, first_tree)
    for tree in range(n_trees):
        index = repeat_bytes(np.uint32(0), BLOCK)
        for level in range(tree_start[tree], tree_start[tree + 1]):
            test = at(tables.tests, level * TEST_SIZE)
            code = load(codes, test[CODES_AT], BLOCK) & repeat_bytes(test[MASK], BLOCK)
            index = where(code > repeat_bytes(test[LIMIT], BLOCK), index + repeat_bytes(test[BIT], BLOCK), index)
        store(found, tree * BLOCK, index)
