"""The kernels that score rows: quantise them, take each through the trees in their order, and apply the link.

They are apart so that the walk has the registers to itself. Codes are (n_planes, n_rows).
"""

from typing import Any

import numpy as np

from treekiln.compiler.cuda.tables import Tables
from treekiln.compiler.cuts import NUMERIC
from treekiln.compiler.engines.nodes import CHILD_AT, LIMIT_AT, MAX_PLANES, PLANE_AT
from treekiln.compiler.planes import Planes, answer_row, numeric_code
from treekiln.core.cuda.driver import cuda
from treekiln.core.cuda.kernels import gpu_kernel, thread_range
from treekiln.core.cuda.memory import DeviceArray
from treekiln.core.ladder import rank
from treekiln.core.links import apply_link
from treekiln.core.simd import Pointer, at

CODE = np.dtype(np.uint16)
THREADS = 256
PLANE_BYTES, SHARED_BYTES = THREADS * CODE.itemsize, 64 << 10
DISTANCE_MASK = (1 << LIMIT_AT - CHILD_AT) - 1


@gpu_kernel(n_resident=5)
def quantise_rows(planes: Planes, rows: DeviceArray, first: int, n_rows: int, codes: DeviceArray) -> None:
    stride = codes.shape[1]
    for row in thread_range(n_rows):
        for source in planes.sources:
            ladder, value = at(planes.ladders, source.ladder), np.float64(rows[first + row, source.feature])
            own = at(codes, source.plane * stride + row)
            if source.table == NUMERIC:
                n_below = rank(ladder, source.cuts_at, value) - (value != value)
                for plane in range(source.n_planes):
                    own[plane * stride] = numeric_code(planes.recipes[source.plane + plane], np.int32(0xFFFF), n_below)
            else:
                place = answer_row(ladder, source.cuts_at, source.n_cuts, source.rounding, value)
                answers = at(planes.answers, source.table + source.row_bytes * place >> 1)
                for plane in range(source.n_planes):
                    own[plane * stride] = answers[plane]


@gpu_kernel(THREADS, n_resident=6, shared_bytes=SHARED_BYTES)
def add_trees_in_shared(tables: Tables, n_rows: int, codes: DeviceArray, scores: DeviceArray) -> None:
    """Two warps take turns within each word, so a thread's codes all lie in a bank that its warp leaves to it."""
    thread, stride = cuda.threadIdx.x, codes.shape[1]
    own = at(cuda.shared.array(0, CODE), np.int32(thread >> 6 << 6 | (thread & 31) << 1 | thread >> 5 & 1))
    row = cuda.grid(1)
    while row < n_rows:
        for plane in range(len(codes)):
            own[plane * THREADS] = at(codes, row)[plane * stride]
        _add_trees(tables, own, THREADS, at(scores, row), stride)
        row += cuda.gridsize(1)


@gpu_kernel(n_resident=6)
def add_trees_in_global(tables: Tables, n_rows: int, codes: DeviceArray, scores: DeviceArray) -> None:
    for row in thread_range(n_rows):
        _add_trees(tables, at(codes, row), codes.shape[1], at(scores, row), codes.shape[1])


@gpu_kernel(n_resident=5)
def finish_scores(
    scores: DeviceArray, first: int, n_rows: int, out: DeviceArray, link: int, divisor: float, scale: float
) -> None:
    """`scores` has a last row to spare."""
    n_outputs, stride = len(scores) - 1, scores.shape[1]
    for row in thread_range(n_rows):
        own = at(scores, row)
        for output in range(n_outputs):
            own[output * stride] = own[output * stride] / divisor * scale
        apply_link(link, own, n_outputs, stride, 1)
        for output in range(n_outputs):
            out[(first + row) * n_outputs + output] = own[output * stride]


@gpu_kernel(n_resident=6)
def number_leaves(tables: Tables, first: int, n_rows: int, codes: DeviceArray, out: DeviceArray) -> None:
    n_trees = len(tables.tree_output)
    for row in thread_range(n_rows):
        for tree in range(n_trees):
            position = _position(tables, tree, at(codes, row), codes.shape[1])
            out[(first + row) * n_trees + tree] = tables.leaf_numbers[position]


def _add_trees(tables: Tables, codes: Pointer, plane_step: int, scores: Pointer, stride: int) -> None:
    values, width = at(tables.values, 0), tables.values.shape[1]
    if len(tables.base_score) == 1:  # The sum stays in a register.
        total, tree = tables.base_score[0], np.int32(0)
        while tree < np.int32(len(tables.tree_output)):
            total += values[_position(tables, tree, codes, plane_step)]
            tree = np.int32(tree + 1)
        scores[0] = total
        return
    for output in range(len(tables.base_score)):
        scores[output * stride] = tables.base_score[output]
    for number in range(len(tables.tree_output)):
        first = np.int64(_position(tables, number, codes, plane_step)) * width
        for column in range(width):
            scores[(tables.tree_output[number] + column) * stride] += values[first + column]


def _position(tables: Tables, tree: Any, codes: Pointer, plane_step: int) -> Any:
    bounds = at(tables.first_entry, tree)
    entries = at(tables.entries, bounds[0])
    if len(tables.first_position):
        bit, pattern = np.int32(bounds[1] - bounds[0]), np.int32(0)
        while bit:
            bit = np.int32(bit - 1)
            pattern = np.int32(2 * pattern + _goes_right(entries[bit], codes, plane_step))
        return at(tables.first_position, tree)[0] + pattern
    position, entry = np.int32(0), entries[0]
    while _distance(entry):
        position = np.int32(position + _distance(entry) + _goes_right(entry, codes, plane_step))
        entry = entries[position]
    return bounds[0] + position


def _distance(entry: Any) -> Any:
    return np.int32(entry >> np.uint64(CHILD_AT) & np.uint64(DISTANCE_MASK))


def _goes_right(entry: Any, codes: Pointer, plane_step: int) -> Any:
    """A GPU's registers hold 32 bits, and the shifted code's lower half is zero, so only the upper ones compare."""
    low, high = np.uint32(entry & np.uint64(0xFFFFFFFF)), np.uint32(entry >> np.uint64(32))
    code = np.uint32(codes[np.int32(np.int32(low >> PLANE_AT & MAX_PLANES - 1) * plane_step)])
    return np.int32(np.uint32(code << np.uint32(low & 31)) > high)
