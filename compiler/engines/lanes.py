"""Byte lanes: a block of rows goes through every split of a tree, one row per vector lane.

Each lane holds a position, at first 0. A left child keeps its parent's position and split i's right child takes
i + 1, so a split only has to move the lanes that stand at its position and go right. Splits come after their
parents; after the last, every position is a leaf. That is two compares and a blend, with no branch and no gather.
"""

from typing import NamedTuple

import numpy as np

from treekiln.compiler.engines.base import BLOCK, Engine, find_leaves
from treekiln.core.aliases import Array
from treekiln.core.jit import implements, inlined
from treekiln.core.simd import Pointer, at, load, repeat_bytes, store, where

MAX_LEAVES = 256  # A position is one byte.
FOUR_TIMES = 0x01010101  # Bytes are stored repeated, ready for `repeat_bytes`.
CODES_AT, LIMIT, HERE, RIGHT, MASK, STEP_SIZE = range(6)


class LaneTables(NamedTuple):
    tree_start: Array
    has_categories: Array  # per tree
    steps: Array  # (n_splits, STEP_SIZE) uint32


class LanesEngine(Engine):
    name = "lanes"
    leaf_type = np.uint8
    fills_blocks = True

    def why_unfit(self) -> str | None:
        if self.forest.max_leaves > MAX_LEAVES:
            return f"a tree has {self.forest.max_leaves} leaves and the limit is {MAX_LEAVES}"
        return None

    def cost_ns(self) -> tuple[float, float]:
        return 2.5 * len(self.forest.feature), 0.3 * self.forest.n_trees

    def pack(self) -> tuple[LaneTables, Array, Array]:
        forest, tests = self.forest, self.tests
        first_split, right = forest.tree_start[forest.split_tree], forest.split_number + 1
        here = np.zeros(len(right), np.int64)
        left_parent = np.arange(len(right))
        here[(first_split + forest.right)[forest.right >= 0]] = right[forest.right >= 0]
        left_parent[(first_split + forest.left)[forest.left >= 0]] = np.flatnonzero(forest.left >= 0)
        for _ in range(MAX_LEAVES.bit_length()):  # Doubling jumps find the top of each chain of left children.
            left_parent = left_parent[left_parent]
        here = here[left_parent]

        leaf_at = np.zeros(forest.leaf_start[-1], np.int32)
        for children, position in ((forest.left, here), (forest.right, right)):
            leaf_at[(forest.leaf_start[forest.split_tree] + position)[children < 0]] = ~children[children < 0]
        steps = np.column_stack([tests.plane * BLOCK, tests.limit, here, right, tests.mask])
        steps[:, LIMIT:] *= FOUR_TIMES
        has_categories = np.bincount(forest.split_tree[forest.is_category], minlength=forest.n_trees) > 0
        return LaneTables(forest.tree_start.copy(), has_categories, steps.astype(np.uint32)), forest.leaf_start, leaf_at


@implements(find_leaves, LaneTables)
def _find_leaves(
    tables: LaneTables, first_tree: int, n_trees: int, codes: Pointer, n_rows: int, found: Pointer
) -> None:
    for tree in range(n_trees):
        start, stop = tables.tree_start[first_tree + tree], tables.tree_start[first_tree + tree + 1]
        steps, out = at(tables.steps, start * STEP_SIZE), at(found, tree * BLOCK)
        if tables.has_categories[first_tree + tree]:  # Two copies of the loop: the mask costs a fourth operation.
            _run_steps(steps, stop - start, codes, out, True)
        else:
            _run_steps(steps, stop - start, codes, out, False)


@inlined
def _run_steps(steps: Pointer, n_steps: int, codes: Pointer, found: Pointer, masked: bool) -> None:
    position = repeat_bytes(np.uint32(0), BLOCK)
    for index in range(n_steps):
        step = at(steps, index * STEP_SIZE)
        code = load(codes, step[CODES_AT], BLOCK)
        if masked:
            code = code & repeat_bytes(step[MASK], BLOCK)
        moves = (position == repeat_bytes(step[HERE], BLOCK)) & (code > repeat_bytes(step[LIMIT], BLOCK))
        position = where(moves, repeat_bytes(step[RIGHT], BLOCK), position)
    store(found, 0, position)
