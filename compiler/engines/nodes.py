"""Packed node tables: fits every forest, and is the fastest for a few rows or huge trees.

A node is one 64-bit entry, and a split's children stand side by side further on. A leaf leads to itself. Many
(tree, row) walkers advance in turn, without branches, so their loads overlap; those at a leaf drop out of the list.
"""

from typing import Any, NamedTuple

import numpy as np

from treekiln.compiler.engines.base import Engine, Packed, find_leaves, read_block
from treekiln.compiler.engines.places import find_places
from treekiln.compiler.planes import Planes, Ranks, Tests, lay_planes, quantise
from treekiln.core.aliases import Array
from treekiln.core.errors import LimitError
from treekiln.core.forest import offsets_of
from treekiln.core.jit import implements, inlined
from treekiln.core.simd import Pointer, at, prefetch

# An entry's fields, lowest first: shift 6 bits, plane 18, distance to the left child 24, limit 16. A row goes right
# if its code, shifted, exceeds the whole entry: a numeric code lands on the limit, a category's bit on the top bit.
PLANE_AT, CHILD_AT, LIMIT_AT = 6, 24, 48
MAX_PLANES = 1 << CHILD_AT - PLANE_AT
LEAF = 0xFFFF << LIMIT_AT | LIMIT_AT

# A walker's fields, lowest first: position 32 bits, place in `found` 12, where its row's codes start 20.
PLACE_AT, CODES_AT = 32, 44
MAX_WALKERS = 1 << CODES_AT - PLACE_AT
STEPS_PER_TURN = 3  # More would waste steps at leaves, and fewer would spend more on keeping the list.
CACHE_BYTES, ENTRIES_PER_LINE = 1 << 21, 8
MANY_ROWS = 256  # They visit most of even a large tree.
CODES_PER_BLOCK = 1 << 18
MAX_BLOCK_SCORES = 1 << 16


class NodeTables(NamedTuple):
    roots: Array
    entries: Array
    n_planes: int
    block: int
    is_large: int


class NodesEngine(Engine):
    name = "nodes"

    def why_unfit(self) -> str | None:
        return None

    def cost_ns(self, n_rows: Array) -> Array:
        return n_rows * 2.0 * float(np.log2(self.forest.split_counts + 2).sum())

    def pack(self) -> Packed:
        forest, (planes, tests) = self.forest, lay_planes(self.cuts, np.uint16)
        n_planes = max(1, len(planes.recipes))
        if n_planes > MAX_PLANES:
            raise LimitError(f"The model needs {n_planes} codes per row; the limit is {MAX_PLANES}. Use fewer trees.")
        roots = offsets_of(2 * forest.split_counts + 1)
        entries, leaf_at = np.full(roots[-1], LEAF, np.uint64), np.repeat(forest.leaf_start[:-1], np.diff(roots))
        # In preorder, the small subtrees at the bottom each lie within a cache line or two.
        position = roots[forest.split_tree]
        left_child = position + 2 * find_places(forest).preorder + 1
        for side, children in enumerate((forest.left, forest.right)):
            is_split = children >= 0
            position[(forest.tree_start[forest.split_tree] + children)[is_split]] = left_child[is_split] + side
            leaf_at[left_child[~is_split] + side] += ~children[~is_split]
        entries[position] = entries_of(tests, forest.is_category) | left_child - position << CHILD_AT
        block = max(1, min(MAX_WALKERS, CODES_PER_BLOCK // n_planes, MAX_BLOCK_SCORES // forest.n_outputs))
        tables, first_position = (
            NodeTables(roots, entries, n_planes, block, int(entries.nbytes > CACHE_BYTES)),
            np.zeros(forest.n_trees, np.int64),
        )
        return Packed(planes, tables, leaf_at, first_position, np.uint32, block, MAX_WALKERS, MAX_WALKERS)


def entries_of(tests: Tests, is_category: Array) -> Array:
    """Each split's entry, without the distance to its children."""
    shift = np.where(is_category, 64 - np.frexp(tests.mask)[1], LIMIT_AT)
    return np.asarray(shift | tests.plane << PLANE_AT | np.where(is_category, 0x7FFF, tests.limit) << LIMIT_AT)


@implements(read_block, NodeTables)
def _read_block(
    tables: NodeTables,
    planes: Planes,
    rows: Array,
    first: int,
    n_rows: int,
    ranks: Ranks,
    codes: Pointer,
    work: Pointer,
) -> int:
    quantise(planes, rows, first, n_rows, ranks, codes, 1, tables.n_planes)
    return _stride(tables, n_rows)


@inlined
def _stride(tables: NodeTables, n_rows: int) -> int:
    """With many rows, a wider stride has large trees taken one at a time, so that each stays in the cache."""
    return tables.block if tables.is_large and n_rows >= MANY_ROWS else n_rows


@implements(find_leaves, NodeTables)
def _find_leaves(
    tables: NodeTables, first_tree: int, n_trees: int, n_rows: int, codes: Pointer, walkers: Pointer, found: Pointer
) -> None:
    roots, stride = at(tables.roots, first_tree), _stride(tables, n_rows)
    if n_rows == 1:
        for tree in range(n_trees):
            walkers[tree] = tree << PLACE_AT | roots[tree]
    else:
        for tree in range(n_trees):
            first, apart = tree * stride << PLACE_AT | roots[tree], tables.n_planes << CODES_AT | 1 << PLACE_AT
            for row in range(n_rows):
                walkers[tree * n_rows + row] = first + row * apart
    entries, n_walking, upcoming = at(tables.entries, 0), n_trees * n_rows, roots[n_trees]
    # Constant flags, so that each call becomes a loop of its own without the tests.
    if not tables.is_large:
        _walk(entries, codes, walkers, n_walking, found, False, 0, 0)
    elif n_rows < MANY_ROWS:
        _walk(entries, codes, walkers, n_walking, found, True, 0, 0)
    else:
        _walk(entries, codes, walkers, n_walking, found, False, upcoming, 2 * upcoming - roots[0])


@inlined
def _walk(
    entries: Pointer,
    codes: Pointer,
    walkers: Pointer,
    n_walking: int,
    found: Pointer,
    is_cold: bool,
    ahead: int,
    end: int,
) -> None:
    """In cold trees a walker takes one step, and its next entry loads while the others take theirs.

    Meanwhile the entries from `ahead` to `end`, about those of the next trees, are brought into the cache.
    """
    while n_walking:
        n_left = 0
        for index in range(n_walking):
            if end:
                prefetch(entries, ahead)
                ahead = min(ahead + ENTRIES_PER_LINE, end)
            walker = walkers[index]
            row_codes, start = at(codes, walker >> np.uint64(CODES_AT)), np.uint64(np.uint32(walker))
            position = start
            for _ in range(1 if is_cold else STEPS_PER_TURN):
                position = step(entries[position], position, row_codes)
            found[walker >> np.uint64(PLACE_AT) & np.uint64(MAX_WALKERS - 1)] = position
            walkers[n_left] = walker - start + position
            if is_cold:
                prefetch(entries, position)
            n_left += position != start if is_cold else entries[position] != np.uint64(LEAF)
        n_walking = n_left


@inlined
def step(entry: Any, position: Any, codes: Pointer) -> Any:
    return position + (entry >> np.uint64(CHILD_AT) & np.uint64(0xFFFFFF)) + goes_right(entry, codes)


@inlined
def goes_right(entry: Any, codes: Pointer) -> Any:
    code = np.uint64(codes[entry >> np.uint64(PLANE_AT) & np.uint64(MAX_PLANES - 1)])
    return np.uint64(code << (entry & np.uint64(63)) > entry)
