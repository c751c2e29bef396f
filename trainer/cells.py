"""What a row adds to a histogram's cell, in fixed point.

When a tree's unit is coarse, a few thousand rows' gradients, hessians and count fit one int64. Such narrow cells
halve the memory that the inner loop touches; they are flushed into the histogram before they overflow.
"""

from typing import Any

import numpy as np

from treekiln.core.jit import helper, inlined
from treekiln.core.links import ROUNDER, ROUNDER_BITS
from treekiln.core.simd import Pointer, at, float_as_bits
from treekiln.trainer.workspace import Record, Workspace

COARSE_BITS = 12  # for a row's |gradient| or hessian
NARROW_COUNT_BITS = 13
NARROW_GRADIENT_AT = 2 * NARROW_COUNT_BITS + COARSE_BITS
MAX_NARROW_ROWS = (1 << NARROW_COUNT_BITS) - 1

Scales = tuple[float, float, float, int]


@inlined
def scales_of(tree: Record) -> Scales:
    return 1 / tree.gradient_unit, 1 / tree.hessian_unit, 2.0**-32 if tree.coarse else 0.0, tree.count_bits


@inlined
def cell_of(row: Any, gradient: float, hessian: float, scales: Scales, narrow: bool) -> tuple[int, int]:
    """If `narrow`, the first number holds all of it."""
    per_gradient, per_hessian, dither_scale, count_bits = scales
    # Coarse rounding is dithered by row number, so that equal gradients do not all err the same way.
    dither = np.int32(row * np.uint32(0x9E3779B9)) * dither_scale
    first = float_as_bits(gradient * per_gradient + dither + ROUNDER) - ROUNDER_BITS
    second = float_as_bits(max(hessian * per_hessian + dither, 1.0) + ROUNDER) - ROUNDER_BITS  # It may not vanish.
    return first << NARROW_GRADIENT_AT | second << NARROW_COUNT_BITS | 1 if narrow else first, second << count_bits | 1


@inlined
def widened(narrow_cell: int, count_bits: int) -> tuple[int, int]:
    hessian = (narrow_cell & (1 << NARROW_GRADIENT_AT) - 1) >> NARROW_COUNT_BITS
    return narrow_cell >> NARROW_GRADIENT_AT, hessian << count_bits | narrow_cell & MAX_NARROW_ROWS


@inlined
def _cell_of_pair(row: int, pair: int, scales: Scales, narrow: bool) -> tuple[int, int]:
    gradient, hessian = np.int32(pair).view(np.float32), np.int32(pair >> 32).view(np.float32)
    return cell_of(np.uint32(row), np.float64(gradient), np.float64(hessian), scales, narrow)


@helper
def narrow_rows(work: Workspace, task: Record) -> None:
    """Replace a block's pairs by narrow cells."""
    tree, start = work.tree[0], task.start
    pairs, scales = at(work.pairs[tree.output], start), scales_of(tree)
    if len(work.row_numbers):
        numbers = at(work.row_numbers, start)
        for index in range(task.stop - start):
            pairs[index] = _cell_of_pair(numbers[index], pairs[index], scales, True)[0]
    else:
        for index in range(task.stop - start):
            pairs[index] = _cell_of_pair(start + index, pairs[index], scales, True)[0]


@helper
def gather_cells(work: Workspace, rows: Pointer, n_rows: int, narrow: bool, thread: int) -> Pointer:
    tree, pairs = work.tree[0], at(work.pairs[work.tree[0].output], 0)
    gathered, cells = at(work.cell_scratch[thread], 0), at(work.cell_scratch[thread], work.cell_scratch.shape[2])
    for index in range(n_rows):
        gathered[index] = pairs[rows[index]]
    if narrow:
        return gathered
    scales = scales_of(tree)
    if tree.coarse:
        for index in range(n_rows):
            cells[2 * index], cells[2 * index + 1] = widened(gathered[index], scales[3])
    else:
        for index in range(n_rows):
            cells[2 * index], cells[2 * index + 1] = _cell_of_pair(0, gathered[index], scales, False)
    return cells


@helper
def flush(narrow_cells: Pointer, cells: Pointer, n_cells: int, count_bits: int, is_first: bool) -> None:
    """Move narrow sums into a histogram, which holds nothing yet if `is_first`."""
    for index in range(n_cells):
        gradient, packed = widened(narrow_cells[index], count_bits)
        if not is_first:
            gradient, packed = gradient + cells[2 * index], packed + cells[2 * index + 1]
        narrow_cells[index], cells[2 * index], cells[2 * index + 1] = 0, gradient, packed
