"""Add the values of the leaves that an engine found to the scores, always in tree order."""

from typing import Any, NamedTuple

import numpy as np

from treekiln.compiler.engines.base import Packed
from treekiln.core.aliases import Array
from treekiln.core.byte_tables import LANES, as_byte_planes, has_byte_permutes, look_up_floats
from treekiln.core.forest import Forest
from treekiln.core.jit import aligned_zeros, implements, inlined
from treekiln.core.simd import Pointer, Vector, at, load, load_bytes, store


class Leaves(NamedTuple):
    first_position: Array
    values: Array  # (width, n_positions)


class ByteLeaves(NamedTuple):
    """For positions of one byte, found for whole blocks of rows."""

    first_position: Array
    values: Array


class PermutedLeaves(NamedTuple):
    first_position: Array
    values: Array  # the same, with each tree's as byte planes


def lay_leaves(forest: Forest, packed: Packed) -> Leaves | ByteLeaves | PermutedLeaves:
    values = aligned_zeros((forest.leaf_value.shape[1], len(packed.leaf_at)), np.float64)
    values[:] = forest.leaf_value[packed.leaf_at].T
    if not packed.has_whole_tables or not has_byte_permutes():
        return (ByteLeaves if packed.has_whole_tables else Leaves)(packed.first_position, values)
    sizes = np.diff(packed.first_position)
    for size in np.unique(sizes):
        positions = packed.first_position[:-1][sizes == size, None] + np.arange(size)
        values[:, positions] = as_byte_planes(values[:, positions])
    return PermutedLeaves(packed.first_position, values)


def add_leaves(
    leaves: Any, column: int, first_tree: int, n_trees: int, found: Pointer, n_rows: int, stride: int, scores: Pointer
) -> None:
    """Add one column of some consecutive trees' leaves to one output's scores."""
    raise NotImplementedError("only kernels can call this")


@implements(add_leaves, Leaves)
def _add_one_by_one(
    leaves: Leaves,
    column: int,
    first_tree: int,
    n_trees: int,
    found: Pointer,
    n_rows: int,
    stride: int,
    scores: Pointer,
) -> None:
    starts, values = at(leaves.first_position, first_tree), at(leaves.values, column * leaves.values.shape[1])
    for tree in range(0, n_trees - 3, 4):  # The sum stays in a register for four trees.
        a, b = at(values, starts[tree]), at(values, starts[tree + 1])
        c, d, positions = at(values, starts[tree + 2]), at(values, starts[tree + 3]), at(found, tree * stride)
        for row in range(n_rows):
            total = scores[row] + a[positions[row]] + b[positions[stride + row]]
            scores[row] = total + c[positions[2 * stride + row]] + d[positions[3 * stride + row]]
    for tree in range(n_trees & ~3, n_trees):
        table, positions = at(values, starts[tree]), at(found, tree * stride)
        for row in range(n_rows):
            scores[row] += table[positions[row]]


@implements(add_leaves, ByteLeaves)
def _add_by_fours(
    leaves: ByteLeaves,
    column: int,
    first_tree: int,
    n_trees: int,
    found: Pointer,
    n_rows: int,
    stride: int,
    scores: Pointer,
) -> None:
    starts, values = at(leaves.first_position, first_tree), at(leaves.values, column * leaves.values.shape[1])
    for tree in range(0, n_trees - 3, 4):
        tables = (
            at(values, starts[tree]),
            at(values, starts[tree + 1]),
            at(values, starts[tree + 2]),
            at(values, starts[tree + 3]),
        )
        _add_tables(tables, at(found, tree * stride), n_rows, stride, scores)
    for tree in range(n_trees & ~3, n_trees):
        _add_tables((at(values, starts[tree]),), at(found, tree * stride), n_rows, stride, scores)


@inlined
def _add_tables(tables: tuple[Pointer, ...], found: Pointer, n_rows: int, stride: int, scores: Pointer) -> None:
    """Loads are what limits this loop, so one fetches the positions of four rows."""
    for quarter in range(n_rows + 3 >> 2):
        four = at(scores, 4 * quarter)
        a, b, c, d = four[0], four[1], four[2], four[3]
        for tree in range(len(tables)):
            table, word = tables[tree], load_bytes(found, tree * stride + 4 * quarter, 4)
            a, b = a + table[word & 255], b + table[word >> 8 & 255]
            c, d = c + table[word >> 16 & 255], d + table[word >> 24]
        four[0], four[1], four[2], four[3] = a, b, c, d


@implements(add_leaves, PermutedLeaves)
def _add_by_permutes(
    leaves: PermutedLeaves,
    column: int,
    first_tree: int,
    n_trees: int,
    found: Pointer,
    n_rows: int,
    stride: int,
    scores: Pointer,
) -> None:
    starts, values = at(leaves.first_position, first_tree), at(leaves.values, column * leaves.values.shape[1])
    for first in range(0, n_rows, LANES):
        totals = load(scores, first, LANES)
        for tree in range(n_trees):
            positions = load(found, tree * stride + first, LANES)
            totals = totals + _values_at(at(values, starts[tree]), starts[tree + 1] - starts[tree], positions)
        store(scores, first, totals)


@inlined
def _values_at(table: Pointer, size: int, positions: Vector) -> Vector:
    if size == 64:
        return look_up_floats(table, 64, positions)
    return look_up_floats(table, 128, positions) if size == 128 else look_up_floats(table, 256, positions)
