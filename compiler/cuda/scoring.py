"""The kernels that score rows: a thread quantises one row, and takes it through the trees in their order.

Each thread's codes lie together, in shared memory if the block's fit there.
"""

from typing import Any, NamedTuple

import numpy as np

from treekiln.compiler.cuda.tables import Tables
from treekiln.compiler.cuts import NUMERIC
from treekiln.compiler.engines.nodes import LEAF, goes_right, step
from treekiln.compiler.planes import Planes, answer_row, numeric_code
from treekiln.core.cuda.driver import cuda
from treekiln.core.cuda.kernels import gpu_kernel, thread_range
from treekiln.core.cuda.memory import DeviceArray
from treekiln.core.ladder import rank
from treekiln.core.links import apply_link
from treekiln.core.simd import Pointer, at

CODE = np.dtype(np.uint16)
SHARED_BYTES = 48 << 10


class Scratch(NamedTuple):
    n_codes: int  # for each thread
    codes: DeviceArray  # empty if they are in shared memory
    scores: DeviceArray  # (n_outputs + 1, n_threads)


@gpu_kernel(n_resident=5, shared_bytes=SHARED_BYTES)
def score_rows(
    tables: Tables, rows: DeviceArray, scratch: Scratch, out: DeviceArray, link: int, divisor: float, scale: float
) -> None:
    shared, n_outputs, stride = cuda.shared.array(0, CODE), len(tables.base_score), scratch.scores.shape[1]
    scores = at(scratch.scores, cuda.grid(1))
    for row in thread_range(len(rows)):
        # Two calls, so that each is compiled for its kind of memory.
        if len(scratch.codes):
            _add_trees(tables, rows[row], at(scratch.codes, cuda.grid(1) * scratch.n_codes), scores, stride)
        else:
            _add_trees(tables, rows[row], at(shared, cuda.threadIdx.x * scratch.n_codes), scores, stride)
        for output in range(n_outputs):
            scores[output * stride] = scores[output * stride] / divisor * scale
        apply_link(link, scores, n_outputs, stride, 1, False)
        for output in range(n_outputs):
            out[row * n_outputs + output] = scores[output * stride]


@gpu_kernel(n_resident=5, shared_bytes=SHARED_BYTES)
def number_leaves(tables: Tables, rows: DeviceArray, scratch: Scratch, out: DeviceArray) -> None:
    shared, n_trees = cuda.shared.array(0, CODE), len(tables.tree_output)
    in_global = len(scratch.codes) > 0
    codes = (
        at(scratch.codes, cuda.grid(1) * scratch.n_codes)
        if in_global
        else at(shared, cuda.threadIdx.x * scratch.n_codes)
    )
    for row in thread_range(len(rows)):
        _quantise(tables.planes, rows[row], codes)
        for tree in range(n_trees):
            out[row * n_trees + tree] = tables.leaf_numbers[_position(tables, tree, codes)]


def _quantise(planes: Planes, row: DeviceArray, codes: Pointer) -> None:
    for source in planes.sources:
        ladder, value, first = at(planes.ladders, source.ladder), np.float64(row[source.feature]), source.plane
        if source.table == NUMERIC:
            n_below = rank(ladder, source.cuts_at, value) - (value != value)
            for plane in range(first, first + source.n_planes):
                codes[plane] = numeric_code(planes.recipes[plane], np.int32(0xFFFF), n_below)
        else:
            place = answer_row(ladder, source.cuts_at, source.n_cuts, source.rounding, value)
            answers = at(planes.answers, source.table + source.row_bytes * place >> 1)
            for plane in range(source.n_planes):
                codes[first + plane] = answers[plane]


def _add_trees(tables: Tables, row: DeviceArray, codes: Pointer, scores: Pointer, stride: int) -> None:
    _quantise(tables.planes, row, codes)
    values, width = at(tables.values, 0), tables.values.shape[1]
    if len(tables.base_score) == 1:  # The sum stays in a register.
        total = tables.base_score[0]
        for tree in range(len(tables.tree_output)):
            total += values[_position(tables, tree, codes)]
        scores[0] = total
        return
    for output in range(len(tables.base_score)):
        scores[output * stride] = tables.base_score[output]
    for tree in range(len(tables.tree_output)):
        first = np.int64(_position(tables, tree, codes)) * width
        for column in range(width):
            scores[(tables.tree_output[tree] + column) * stride] += values[first + column]


def _position(tables: Tables, tree: int, codes: Pointer) -> Any:
    entries, bounds = at(tables.entries, 0), at(tables.first_entry, tree)
    if len(tables.first_position):
        tests, pattern = at(entries, bounds[0]), np.uint32(0)
        for bit in range(np.int32(bounds[1] - bounds[0])):
            pattern = np.uint32(pattern | goes_right(tests[bit], codes) << np.uint32(bit))
        return np.uint32(at(tables.first_position, tree)[0] + pattern)
    position = np.uint32(bounds[0])
    entry = entries[position]
    while entry != np.uint64(LEAF):
        position = np.uint32(step(entry, position, codes))
        entry = entries[position]
    return position
