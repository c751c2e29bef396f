"""The bit-index form of a tree: each of its distinct tests gives one bit, and the bits index a table of leaves."""

import numpy as np

from treekiln.compiler.cuts import Cuts, distinct_tests
from treekiln.core.aliases import Array
from treekiln.core.forest import Forest
from treekiln.core.jit import kernel

MAX_BITS = 16


class BitIndex:
    def __init__(self, forest: Forest, cuts: Cuts) -> None:
        self._forest, tests = forest, distinct_tests(cuts)
        self.bit_of_split, self.n_tests = np.empty(len(tests), np.int64), np.zeros(forest.n_trees, np.int64)
        last_asked = np.full((tests.max(initial=0) + 1, 2), -1)
        _number_tests(forest.tree_start, tests, last_asked, self.bit_of_split, self.n_tests)
        self.n_forest_tests = int(np.count_nonzero(last_asked[:, 0] >= 0))

    def most_bits(self, entries_per_leaf: int, free_bits: int) -> Array:
        """Per tree, the most tests whose table would not dwarf it."""
        return np.asarray(
            np.log2(entries_per_leaf * (self._forest.split_counts + 1)).astype(int).clip(free_bits, MAX_BITS)
        )

    def fits(self, entries_per_leaf: int, free_bits: int) -> Array:
        return np.asarray(self.n_tests <= self.most_bits(entries_per_leaf, free_bits))

    def place_leaves(self, trees: Array, first_position: Array, leaf_at: Array) -> None:
        """For each of these trees and each pattern of bits, add the number of the leaf reached to `leaf_at`."""
        forest = self._forest
        links = (forest.tree_start, forest.left, forest.right)
        _walk_patterns(trees, *links, self.bit_of_split, self.n_tests, first_position, leaf_at)


@kernel
def _number_tests(tree_start: Array, tests: Array, last_asked: Array, bit_of_split: Array, n_tests: Array) -> None:
    for tree in range(len(n_tests)):
        for split in range(tree_start[tree], tree_start[tree + 1]):
            if last_asked[tests[split], 0] != tree:
                last_asked[tests[split], 0], last_asked[tests[split], 1] = tree, n_tests[tree]
                n_tests[tree] += 1
            bit_of_split[split] = last_asked[tests[split], 1]


@kernel
def _walk_patterns(
    trees: Array,
    tree_start: Array,
    left: Array,
    right: Array,
    bit: Array,
    n_tests: Array,
    first_position: Array,
    leaf_at: Array,
) -> None:
    for tree in trees:
        for pattern in range(1 << n_tests[tree]):
            node = 0 if n_tests[tree] else ~0
            while node >= 0:
                split = tree_start[tree] + node
                node = right[split] if pattern >> bit[split] & 1 else left[split]
            leaf_at[first_position[tree] + pattern] += ~node
