"""Packed node tables: fits every forest, and is the fastest for a few rows.

A split is one 64-bit entry. Split i's children stand side by side at positions 2i + 1 and 2i + 2 of its tree. Many
(tree, row) walkers advance one level per pass, without branches, so their loads overlap; those that reach a leaf
drop out of the list.
"""

from typing import NamedTuple

import numpy as np

from treekiln.compiler.engines.base import MAX_WALKERS, Engine, find_leaves
from treekiln.core.aliases import Array
from treekiln.core.forest import offsets_of
from treekiln.core.jit import implements, inlined
from treekiln.core.simd import Pointer, at

# An entry's fields, lowest first: limit 8 bits, mask 8, plane 22, "the child is a split" 2, left child's position 24.
MASK_AT, PLANE_AT, GOES_ON_AT, CHILD_AT = 8, 16, 38, 40
PLANE_BITS = (1 << GOES_ON_AT - PLANE_AT) - 1
ROW_SHIFT = 16  # A walker is its row, shifted, and its place in `found`.


class NodeTables(NamedTuple):
    tree_start: Array
    entries: Array


class NodesEngine(Engine):
    name = "nodes"
    leaf_type = np.uint32
    fills_blocks = False

    def why_unfit(self) -> str | None:
        return None

    def cost_ns(self) -> tuple[float, float]:
        return 0.0, 1.6 * float(np.log2(self.forest.split_counts + 2).sum())

    def pack(self) -> tuple[NodeTables, Array, Array]:
        forest, tests = self.forest, self.tests
        # A tree of one leaf gets a split that always goes left.
        tree_start = offsets_of(2 * np.maximum(forest.split_counts, 1) + 1)
        entries = np.full(tree_start[-1], 1 << CHILD_AT, np.int64)
        leaf_at = np.zeros(tree_start[-1], np.int32)
        root, left_child = tree_start[forest.split_tree], 2 * forest.split_number + 1
        position = root.copy()
        for side, children in enumerate((forest.left, forest.right)):
            is_split, place = children >= 0, root + left_child + side
            position[(forest.tree_start[forest.split_tree] + children)[is_split]] = place[is_split]
            leaf_at[place[~is_split]] = ~children[~is_split]
        goes_on = (forest.left >= 0) + 2 * (forest.right >= 0)
        fields = tests.limit | tests.mask << MASK_AT | tests.plane << PLANE_AT
        entries[position] = fields | goes_on << GOES_ON_AT | left_child << CHILD_AT
        return NodeTables(tree_start, entries), tree_start, leaf_at


@implements(find_leaves, NodeTables)
def _find_leaves(
    tables: NodeTables, first_tree: int, n_trees: int, codes: Pointer, n_rows: int, found: Pointer
) -> None:
    tree_start = at(tables.tree_start, first_tree)
    entries = at(tables.entries, tree_start[0])
    walkers, roots = at(found, MAX_WALKERS), at(found, 2 * MAX_WALKERS)
    n_walking = 0
    for tree in range(n_trees):
        root = tree_start[tree] - tree_start[0]
        for row in range(n_rows):
            place = tree * n_rows + row
            found[place], goes_on = _step(entries[root], at(codes, row), n_rows)
            roots[place] = root
            walkers[n_walking] = row << ROW_SHIFT | place
            n_walking += goes_on
    while n_walking:
        n_left = 0
        for index in range(n_walking):
            walker = np.int64(walkers[index])
            place = int(walker & (1 << ROW_SHIFT) - 1)
            entry = entries[np.int64(roots[place]) + np.int64(found[place])]
            found[place], goes_on = _step(entry, at(codes, walker >> ROW_SHIFT), n_rows)
            walkers[n_left] = walker
            n_left += goes_on
        n_walking = n_left


@inlined
def _step(entry: int, codes: Pointer, stride: int) -> tuple[int, int]:
    """Return the position of the child that a row takes, and 1 if that child is a split."""
    code = codes[(entry >> PLANE_AT & PLANE_BITS) * stride]
    right = int(np.uint8(code & entry >> MASK_AT) > np.uint8(entry))
    return (entry >> CHILD_AT & 0xFFFFFF) + right, entry >> GOES_ON_AT + right & 1
