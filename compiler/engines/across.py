"""One row across 64 trees at a time, a tree in each byte lane. It needs AVX-512's byte permutes.

The row's codes are a table from which one permute fetches each lane's code. Each lane holds a position, at first 0.
A left child keeps its parent's position and split i's right child takes i + 1, so step i only has to move the lanes
that stand at their split's position and go right. Trees in the bit-index form take a step per test instead.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from treekiln.compiler.engines.base import Engine, Packed, find_leaves, read_block
from treekiln.compiler.engines.places import find_places
from treekiln.compiler.planes import Planes, Ranks, Tests, lay_planes, quantise
from treekiln.core.aliases import Array
from treekiln.core.byte_tables import LANES, has_byte_permutes, look_up_bytes
from treekiln.core.forest import offsets_of
from treekiln.core.jit import aligned_zeros, implements, inlined
from treekiln.core.simd import Pointer, Vector, at, load, splat, store, where

MAX_LEAVES = MAX_PLANES = 256  # A position is one byte, and so is a plane's number.
GROUP = 2 * LANES  # Two vectors of trees take turns, since each step waits for the last.
PLANE, LIMIT, HERE, MASK = range(4)  # the rows of `AcrossTables.steps`


class AcrossTables(NamedTuple):
    first_step: Array  # per group, plus one
    steps: Array  # (4, n_steps * GROUP) bytes
    n_planes: int
    is_indexed: int
    has_categories: int


class AcrossEngine(Engine):
    name = "across"

    @cached_property
    def _layout(self) -> tuple[Planes, Tests]:
        return lay_planes(self.cuts, np.uint8)

    @cached_property
    def _is_indexed(self) -> bool:
        return bool(self.index.fits(entries_per_leaf=2, free_bits=6).all() and self.index.n_tests.max(initial=0) <= 8)

    @cached_property
    def _first_step(self) -> Array:
        sizes = self.index.n_tests if self._is_indexed else self.forest.split_counts
        return offsets_of(np.pad(sizes, (0, -len(sizes) % GROUP)).reshape(-1, GROUP).max(axis=1))

    def why_unfit(self) -> str | None:
        if not has_byte_permutes():
            return "this CPU lacks AVX-512 VBMI"
        if self.forest.max_leaves > MAX_LEAVES:
            return f"a tree has {self.forest.max_leaves} leaves and the limit is {MAX_LEAVES}"
        if (n_planes := len(self._layout[0].recipes)) > MAX_PLANES:
            return f"a row has {n_planes} codes and the limit is {MAX_PLANES}"
        return None

    def cost_ns(self, n_rows: Array) -> Array:
        return n_rows * (2.5 * float(self._first_step[-1]) + 0.8 * self.forest.n_trees)

    def pack(self) -> Packed:
        forest, (planes, tests) = self.forest, self._layout
        first_position = offsets_of(1 << self.index.n_tests) if self._is_indexed else forest.leaf_start
        leaf_at, tree = np.repeat(forest.leaf_start[:-1], np.diff(first_position)), forest.split_tree
        if self._is_indexed:
            step, here = self.index.bit_of_split, np.zeros(len(tree), np.int64)
            self.index.place_leaves(np.arange(forest.n_trees), first_position, leaf_at)
        else:
            # A subtree's position is that of the split whose boundary it starts at.
            step, places, position_at = forest.split_number, find_places(forest), np.zeros(len(leaf_at), np.int64)
            position_at[first_position[tree] + places.middle] = step + 1
            here = position_at[first_position[tree] + places.start]
            for children, position in ((forest.left, here), (forest.right, step + 1)):
                leaf_at[(first_position[tree] + position)[children < 0]] += ~children[children < 0]
        steps = aligned_zeros((4, int(self._first_step[-1]) * GROUP), np.uint8)
        steps[LIMIT] = 255  # No row goes right in a step that pads a tree.
        steps[:, (self._first_step[tree // GROUP] + step) * GROUP + tree % GROUP] = (
            tests.plane,
            tests.limit,
            here,
            tests.mask,
        )
        tables = AcrossTables(
            self._first_step, steps, len(planes.recipes), int(self._is_indexed), int(forest.is_category.any())
        )
        return Packed(planes, tables, leaf_at, first_position, np.uint8, 1, 8 * GROUP, 0)


@implements(read_block, AcrossTables)
def _read_block(
    tables: AcrossTables,
    planes: Planes,
    rows: Array,
    first: int,
    n_rows: int,
    ranks: Ranks,
    codes: Pointer,
    work: Pointer,
) -> int:
    quantise(planes, rows, first, 1, ranks, codes, 1, 1)
    return 1


@implements(find_leaves, AcrossTables)
def _find_leaves(
    tables: AcrossTables, first_tree: int, n_trees: int, n_rows: int, codes: Pointer, work: Pointer, found: Pointer
) -> None:
    for first in range(0, n_trees, GROUP):
        group, out = (first_tree + first) // GROUP, at(found, first)
        # Constant flags, so that each call becomes a loop of its own without the tests.
        if tables.is_indexed:
            _run_steps(tables, group, codes, out, True, True, True)
        elif tables.has_categories or tables.n_planes > 2 * LANES:
            _run_steps(tables, group, codes, out, False, True, True)
        else:
            _run_steps(tables, group, codes, out, False, False, False)


@inlined
def _run_steps(
    tables: AcrossTables, group: int, codes: Pointer, found: Pointer, indexed: bool, masked: bool, wide: bool
) -> None:
    start, apart = tables.first_step[group], tables.steps.shape[1]
    one = other = splat(np.uint8(0), LANES)
    moved_to = splat(np.uint8(1), LANES)
    for index in range(tables.first_step[group + 1] - start):
        step = at(tables.steps, (start + index) * GROUP)
        one = _moved(one, moved_to, step, apart, codes, indexed, masked, wide)
        other = _moved(other, moved_to, at(step, LANES), apart, codes, indexed, masked, wide)
        moved_to = moved_to + (moved_to if indexed else splat(np.uint8(1), LANES))
    store(found, 0, one)
    store(found, LANES, other)


@inlined
def _moved(
    position: Vector,
    moved_to: Vector,
    step: Pointer,
    apart: int,
    codes: Pointer,
    indexed: bool,
    masked: bool,
    wide: bool,
) -> Vector:
    plane = load(step, PLANE * apart, LANES)
    code = look_up_bytes(codes, 256, plane) if wide else look_up_bytes(codes, 128, plane)
    if masked:
        code = code & load(step, MASK * apart, LANES)
    goes_right = code > load(step, LIMIT * apart, LANES)
    if indexed:
        return where(goes_right, position + moved_to, position)
    return where(goes_right & (position == load(step, HERE * apart, LANES)), moved_to, position)
