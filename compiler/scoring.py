"""The kernel that every engine runs in: read a block of rows, find leaves, add their values, transform."""

from typing import Any, NamedTuple

import numpy as np

from treekiln.compiler.engines.base import Engine, find_leaves, read_block
from treekiln.compiler.leaf_sums import add_leaves, lay_leaves
from treekiln.compiler.planes import Planes, Ranks
from treekiln.core.aliases import Array
from treekiln.core.jit import aligned_zeros, any_matrix, bind, inlined, kernel
from treekiln.core.links import IDENTITY, apply_link
from treekiln.core.pinned import Pinned
from treekiln.core.simd import Pointer, at

LEAF_NUMBERS, RAW = -1, -2  # in place of a link
CODES_PADDING = 256  # The across engine loads that many at once.


class _Outputs(NamedTuple):
    tree_output: Array
    base_score: Array
    divisor: float
    link_scale: float


class _Job(NamedTuple):
    """A program's tables, and scratch for one thread."""

    planes: Planes
    tables: Any
    leaves: Any
    outputs: _Outputs
    block: int
    ranks: Ranks
    codes: Array
    work: Array
    found: Array
    scores: Array


class Program:
    """A forest packed for one engine. Any number of threads may run it at once."""

    def __init__(self, engine: Engine) -> None:
        forest = engine.forest
        self._packed = packed = engine.pack()
        self._forest, self._leaves, self.block = forest, lay_leaves(forest, packed), packed.block
        self._entry_points: dict[int, Any] = {}
        self._idle_jobs: list[Pinned] = []

    @property
    def n_bytes(self) -> int:
        return _n_bytes((self._packed.planes, self._packed.tables, self._leaves))

    def run(self, rows: Array, link: int, out: Array, start: int, stop: int) -> None:
        """Score `rows[start:stop]` into the same rows of `out`.

        The caller guarantees a native float32 or float64 matrix with the forest's features, and a flat float64 `out`
        with an entry for each row and output (each row and tree, for LEAF_NUMBERS).
        """
        try:
            job = self._idle_jobs.pop()
        except IndexError:
            job = self._new_job()
        try:
            score = self._entry_points[rows.itemsize]
        except KeyError:
            score = self._entry_points[rows.itemsize] = bind(_score, any_matrix(rows.dtype), job.type, 0, out, 0, 0)
        score(rows, job.address, link, out, start, stop)
        self._idle_jobs.append(job)
        if link == LEAF_NUMBERS:
            self._name_leaves(out.reshape(len(rows), self._forest.n_trees)[start:stop])

    def _name_leaves(self, positions: Array) -> None:
        forest, leaves = self._forest, self._packed.leaf_at[positions.astype(np.int64)]
        positions[:] = forest.leaf_id[leaves] if len(forest.leaf_id) else leaves - forest.leaf_start[:-1]

    def _new_job(self) -> Pinned:
        forest, packed = self._forest, self._packed
        n_planes = max(1, len(packed.planes.recipes))  # A walker reads a code even at a leaf.
        job = _Job(
            packed.planes,
            packed.tables,
            self._leaves,
            _Outputs(forest.tree_output, forest.base_score, float(forest.divisor), float(forest.link_scale)),
            packed.block,
            Ranks.allocate(),
            aligned_zeros((n_planes * packed.block + CODES_PADDING,), packed.planes.answers.dtype),
            aligned_zeros((packed.n_work_words,), np.uint64),
            aligned_zeros((packed.n_found,), packed.position_type),
            aligned_zeros(((forest.n_outputs + 1) * packed.block,), np.float64),
        )
        return Pinned(job)


def _n_bytes(tables: Any) -> int:
    return sum(map(_n_bytes, tables)) if isinstance(tables, tuple) else getattr(tables, "nbytes", 0)


@kernel
def _score(rows: Array, pinned: Pointer, link: int, out: Array, start: int, stop: int) -> None:
    job = pinned[0]
    codes, work, found, scores = at(job.codes, 0), at(job.work, 0), at(job.found, 0), at(job.scores, 0)
    n_outputs, total_trees = len(job.outputs.base_score), len(job.outputs.tree_output)
    for first in range(start, stop, job.block):
        n_rows = min(job.block, stop - first)
        stride = read_block(job.tables, job.planes, rows, first, n_rows, job.ranks, codes, work)
        for output in range(n_outputs):
            base_score = job.outputs.base_score[output]
            for row in range(n_rows):
                scores[output * stride + row] = base_score
        for first_tree in range(0, total_trees, len(job.found) // stride):
            n_trees = min(len(job.found) // stride, total_trees - first_tree)
            find_leaves(job.tables, first_tree, n_trees, n_rows, codes, work, found)
            if link != LEAF_NUMBERS:
                _add_trees(job, first_tree, n_trees, n_rows, stride)
                continue
            for tree in range(n_trees):
                for row in range(n_rows):
                    position = job.leaves.first_position[first_tree + tree] + found[tree * stride + row]
                    out[(first + row) * total_trees + first_tree + tree] = position
        if link != LEAF_NUMBERS:
            _finish(job.outputs, link, scores, n_rows, stride, at(out, first * n_outputs))


@inlined
def _add_trees(job: _Job, first_tree: int, n_trees: int, n_rows: int, stride: int) -> None:
    outputs, width = at(job.outputs.tree_output, first_tree), len(job.leaves.values)
    if stride == 1:
        _add_for_one_row(job, first_tree, n_trees)
        return
    n_together = n_trees if width == len(job.outputs.base_score) else 1
    for tree in range(0, n_trees, n_together):
        for column in range(width):
            found, scores = at(job.found, tree * stride), at(job.scores, (outputs[tree] + column) * stride)
            add_leaves(job.leaves, column, first_tree + tree, n_together, found, n_rows, stride, scores)


@inlined
def _add_for_one_row(job: _Job, first_tree: int, n_trees: int) -> None:
    starts, outputs = at(job.leaves.first_position, first_tree), at(job.outputs.tree_output, first_tree)
    found, scores, (width, n_positions) = at(job.found, 0), at(job.scores, 0), job.leaves.values.shape
    values = at(job.leaves.values, 0)
    if len(job.outputs.base_score) == 1:  # The sum stays in a register.
        total = scores[0]
        for tree in range(n_trees):
            total += values[starts[tree] + found[tree]]
        scores[0] = total
    elif width == 1:
        for tree in range(n_trees):
            scores[outputs[tree]] += values[starts[tree] + found[tree]]
    else:
        for tree in range(n_trees):
            for column in range(width):
                scores[outputs[tree] + column] += values[column * n_positions + starts[tree] + found[tree]]


@inlined
def _finish(outputs: _Outputs, link: int, scores: Pointer, n_rows: int, stride: int, out: Pointer) -> None:
    n_outputs, scale = len(outputs.base_score), 1.0 if link == RAW else outputs.link_scale
    if outputs.divisor != 1 or scale != 1:
        for output in range(n_outputs):
            for row in range(n_rows):
                scores[output * stride + row] = scores[output * stride + row] / outputs.divisor * scale
    apply_link(IDENTITY if link == RAW else link, scores, n_outputs, stride, n_rows, False)
    for output in range(n_outputs):
        for row in range(n_rows):
            out[row * n_outputs + output] = scores[output * stride + row]
