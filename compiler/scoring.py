"""The kernel that every engine runs in: quantise a block of rows, find leaves, add their values, transform."""

from typing import Any, NamedTuple

import numpy as np

from treekiln.compiler.engines.base import BLOCK, MAX_WALKERS, Engine, find_leaves
from treekiln.compiler.planes import Planes, quantise
from treekiln.core.aliases import Array
from treekiln.core.jit import aligned_zeros, any_matrix, bind, inlined, kernel
from treekiln.core.links import IDENTITY, apply_link
from treekiln.core.simd import Pointer, at

LEAF_NUMBERS, RAW = -1, -2  # in place of a link


class Leaves(NamedTuple):
    """Leaf values, laid out by the positions that an engine finds."""

    tree_start: Array
    tree_output: Array
    values: Array  # (width, n_positions)
    base_score: Array
    scaling: Array  # the divisor and the link's scale


class Scratch(NamedTuple):
    ranks: Array
    codes: Array
    found: Array
    scores: Array


class Program:
    """A forest packed for one engine. Any number of threads may run it at once."""

    def __init__(self, engine: Engine, planes: Planes) -> None:
        forest = engine.forest
        tables, tree_start, leaf_at = engine.pack()
        leaf = np.repeat(forest.leaf_start[:-1], np.diff(tree_start)) + leaf_at
        self._leaf_at = forest.leaf_id[leaf] if len(forest.leaf_id) else leaf_at
        values, scaling = (
            np.ascontiguousarray(forest.leaf_value[leaf].T),
            np.array([forest.divisor, forest.link_scale], float),
        )
        self._leaves = Leaves(tree_start.copy(), forest.tree_output, values, forest.base_score, scaling)
        self._engine = engine
        self._tables = (planes, tables, self._leaves)
        self._entry_points: dict[Any, Any] = {}
        self._idle_scratch: list[Scratch] = []
        self._n_planes = max(1, len(planes.recipes))

    @property
    def n_bytes(self) -> int:
        return sum(array.nbytes for part in self._tables for array in part)

    def run(self, rows: Array, link: int, out: Array, start: int, stop: int) -> None:
        """Score `rows[start:stop]` into the same rows of `out`.

        The caller guarantees an aligned, native float32 or float64 matrix with the forest's features, and a
        C-ordered float64 `out` with a column per output (per tree, for LEAF_NUMBERS).
        """
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            scratch = self._new_scratch()
        arguments = (*self._tables, scratch, self._engine.fills_blocks, link, out, start, stop)
        entry_point = self._entry_points.get(rows.itemsize)
        if entry_point is None:
            entry_point = self._entry_points[rows.itemsize] = bind(_score, any_matrix(rows.dtype), *arguments)
        entry_point(rows, *arguments)
        self._idle_scratch.append(scratch)
        if link == LEAF_NUMBERS:
            out[start:stop] = self._leaf_at[out[start:stop].astype(np.int64)]

    def _new_scratch(self) -> Scratch:
        return Scratch(
            aligned_zeros((BLOCK,), np.int32),
            aligned_zeros((self._n_planes * BLOCK,), np.uint8),
            aligned_zeros((3 * MAX_WALKERS,), self._engine.leaf_type),
            aligned_zeros(((self._engine.forest.n_outputs + 1) * BLOCK,), np.float64),
        )


@kernel
def _score(
    rows: Array,
    planes: Planes,
    tables: Any,
    leaves: Leaves,
    scratch: Scratch,
    fills_blocks: bool,
    link: int,
    out: Array,
    start: int,
    stop: int,
) -> None:
    codes, found, scores = at(scratch.codes, 0), at(scratch.found, 0), at(scratch.scores, 0)
    n_outputs, total_trees, n_columns = len(leaves.base_score), len(leaves.tree_output), out.shape[1]
    divisor, scale = leaves.scaling[0], 1.0 if link == RAW else leaves.scaling[1]
    for first in range(start, stop, BLOCK):
        n_rows = min(BLOCK, stop - first)
        stride = BLOCK if fills_blocks else n_rows
        results = at(out, first * n_columns)
        quantise(planes, rows, first, n_rows, at(scratch.ranks, 0), codes, stride)
        for output in range(n_outputs):
            for row in range(n_rows):
                scores[output * stride + row] = leaves.base_score[output]
        for first_tree in range(0, total_trees, MAX_WALKERS // stride):
            n_trees = min(MAX_WALKERS // stride, total_trees - first_tree)
            find_leaves(tables, first_tree, n_trees, codes, n_rows, found)
            if link == LEAF_NUMBERS:
                for tree in range(n_trees):
                    for row in range(n_rows):
                        position = leaves.tree_start[first_tree + tree] + found[tree * stride + row]
                        results[row * n_columns + first_tree + tree] = position
            else:
                _add_leaves(leaves, first_tree, n_trees, found, n_rows, stride, scores)
        if link != LEAF_NUMBERS:
            if divisor != 1 or scale != 1:
                for index in range(n_outputs * stride):
                    scores[index] = scores[index] / divisor * scale
            apply_link(IDENTITY if link == RAW else link, scores, n_outputs, stride, n_rows)
            for output in range(n_outputs):
                for row in range(n_rows):
                    results[row * n_columns + output] = scores[output * stride + row]


@inlined
def _add_leaves(
    leaves: Leaves, first_tree: int, n_trees: int, found: Pointer, n_rows: int, stride: int, scores: Pointer
) -> None:
    starts, outputs = at(leaves.tree_start, first_tree), at(leaves.tree_output, first_tree)
    if len(leaves.base_score) == 1:  # The sum stays in a register from tree to tree.
        values = at(leaves.values, 0)
        if n_trees == 4:
            a, b, c, d = at(values, starts[0]), at(values, starts[1]), at(values, starts[2]), at(values, starts[3])
            for row in range(n_rows):
                total = scores[row] + a[found[row]] + b[found[stride + row]]
                scores[row] = total + c[found[2 * stride + row]] + d[found[3 * stride + row]]
        else:
            for row in range(n_rows):
                total = scores[row]
                for tree in range(n_trees):
                    total += values[starts[tree] + found[tree * stride + row]]
                scores[row] = total
        return
    width, n_positions = leaves.values.shape
    for tree in range(n_trees):
        positions = at(found, tree * stride)
        for column in range(width):
            values = at(leaves.values, column * n_positions + starts[tree])
            totals = at(scores, (outputs[tree] + column) * stride)
            for row in range(n_rows):
                totals[row] += values[positions[row]]
