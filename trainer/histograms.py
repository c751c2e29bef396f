"""Sum gradients by bin. Only the smaller child is built from rows; the larger is its parent minus that.

When a tree's fixed-point unit is coarse, a few thousand rows' gradients, hessians and count fit one int64. Such
narrow cells halve the memory that the inner loop touches; they are flushed into the histogram before they overflow.
"""

from typing import Any

import numpy as np

from treekiln.core.jit import helper, inlined
from treekiln.core.links import ROUNDER, ROUNDER_BITS
from treekiln.core.simd import Pointer, Vector, at, float_as_bits, load, prefetch, store
from treekiln.trainer.table import NONE
from treekiln.trainer.workspace import (
    CHUNK_ROWS,
    PAIRS_AHEAD,
    Record,
    Workspace,
    cells_of,
    count_in,
    new_task,
)

MIN_TASK_UPDATES = 20_000
MIN_PART_ROWS = 1000  # With fewer, clearing and merging a spare histogram costs too much: divide the columns.
TILE_COLUMNS = 32
ROWS_AHEAD = 24

COARSE_BITS = 12  # for a row's |gradient| or hessian
NARROW_COUNT_BITS = 13
NARROW_GRADIENT_AT = 2 * NARROW_COUNT_BITS + COARSE_BITS
MAX_NARROW_ROWS = (1 << NARROW_COUNT_BITS) - 1


@helper
def plan_building(work: Workspace) -> None:
    """Give each build as many tasks as its share of the batch's rows deserves."""
    tree, total_rows, n_spare = work.tree[0], 1, 0
    for job in work.builds[: tree.n_builds]:
        total_rows += count_in(tree, work.nodes[job.node].packed)
    for job in work.builds[: tree.n_builds]:
        node = work.nodes[job.node]
        n_rows = count_in(tree, node.packed)
        n_parts = max(1, min(1 + tree.n_threads * n_rows // total_rows, n_rows * tree.row_width // MIN_TASK_UPDATES))
        by_rows = n_rows >= n_parts * MIN_PART_ROWS
        n_parts = n_parts if by_rows else min(n_parts, tree.n_columns)
        job.first_spare, job.n_spare = n_spare, n_parts - 1 if by_rows else 0
        n_spare += job.n_spare
        for part in range(n_parts):
            task = new_task(work)
            task.slot = job.first_spare + part if part < job.n_spare else node.slot
            task.start, task.stop = node.start, node.start + n_rows
            task.first, task.last = 0, tree.n_columns - 1
            if by_rows:
                task.stop = node.start + n_rows * (part + 1) // n_parts
                task.start = node.start + n_rows * part // n_parts
            else:
                task.first, task.last = tree.n_columns * part // n_parts, tree.n_columns * (part + 1) // n_parts - 1


@helper
def build(work: Workspace, task: Record, thread: int) -> None:
    tree, column_start, histogram = work.tree[0], at(work.table.column_start, 0), at(work.histograms[task.slot], 0)
    columns, n_columns = at(work.columns, task.first), task.last + 1 - task.first
    for index in range(n_columns):
        for entry in range(2 * column_start[columns[index]], 2 * column_start[columns[index] + 1]):
            histogram[entry] = 0
    has_lists = columns[n_columns - 1] == work.table.by_row.shape[1]
    # A wide table goes a tile of columns at a time, over enough rows to pay for loading the tile's cells.
    n_stored = n_columns - has_lists
    n_tiles = -(-n_stored // TILE_COLUMNS)
    chunk_rows = CHUNK_ROWS if n_tiles + has_lists > 1 else PAIRS_AHEAD
    narrow = tree.coarse != 0 and min(task.stop - task.start, MAX_NARROW_ROWS) >= tree.min_narrow_rows
    sums = at(work.narrow_sums[thread], 0) if narrow else histogram
    row_cells, n_unflushed = at(work.int_scratch[thread], 0), 0
    for first in range(task.start, task.stop, chunk_rows):
        rows, n_rows = at(work.order, first), min(chunk_rows, task.stop - first)
        _quantise(work, rows, n_rows, narrow, row_cells, at(work.pair_scratch[thread], 0))
        for tile in range(n_tiles):
            start, stop = n_stored * tile // n_tiles, n_stored * (tile + 1) // n_tiles
            drawn, count = at(columns, start), stop - start
            # Constant flags, so that each call becomes a loop of its own without the tests.
            if not narrow:
                _add_rows(work, sums, rows, n_rows, row_cells, drawn, count, False, False)
            elif drawn[count - 1] - drawn[0] == count - 1:
                _add_rows(work, sums, rows, n_rows, row_cells, drawn, count, True, True)
            else:
                _add_rows(work, sums, rows, n_rows, row_cells, drawn, count, True, False)
        if has_lists:
            _add_lists(work, sums, rows, n_rows, row_cells, narrow)
        n_unflushed += n_rows
        if narrow and (n_unflushed + chunk_rows > MAX_NARROW_ROWS or first + n_rows == task.stop):
            for index in range(n_columns):
                start, stop = column_start[columns[index]], column_start[columns[index] + 1]
                _flush(at(sums, start), at(histogram, 2 * start), stop - start, tree.count_bits)
            n_unflushed = 0


@inlined
def _quantise(work: Workspace, rows: Pointer, n_rows: int, narrow: bool, cells: Pointer, gathered: Pointer) -> None:
    """Turn each row's gradient and hessian into a cell. An empty cell follows, to fill the last pair of rows."""
    tree = work.tree[0]
    pairs = at(work.pairs[tree.output], 0)
    for index in range(n_rows):
        store(gathered, 2 * index, load(pairs, 2 * np.int64(rows[index]), 2))
    scales = scales_of(tree)
    for index in range(n_rows):
        cell = cell_of(rows[index], gathered[2 * index], gathered[2 * index + 1], scales, narrow)
        cells[2 * index], cells[2 * index + 1] = cell
    cells[2 * n_rows] = cells[2 * n_rows + 1] = 0


@inlined
def scales_of(tree: Record) -> tuple[float, float, float, int]:
    return 1 / tree.gradient_unit, 1 / tree.hessian_unit, 2.0**-32 if tree.coarse else 0.0, tree.count_bits


@inlined
def cell_of(
    row: Any, gradient: float, hessian: float, scales: tuple[float, float, float, int], narrow: bool
) -> tuple[int, int]:
    """What a row adds to a cell. If `narrow`, the first number holds all of it."""
    per_gradient, per_hessian, dither_scale, count_bits = scales
    # Coarse rounding is dithered by row number, so that equal gradients do not all err the same way.
    dither = np.int32(row * np.uint32(0x9E3779B9)) * dither_scale
    first = float_as_bits(gradient * per_gradient + dither + ROUNDER) - ROUNDER_BITS
    second = max(float_as_bits(hessian * per_hessian + dither + ROUNDER) - ROUNDER_BITS, 1)  # It may not vanish.
    return first << NARROW_GRADIENT_AT | second << NARROW_COUNT_BITS | 1 if narrow else first, second << count_bits | 1


@inlined
def _add_rows(
    work: Workspace,
    sums: Pointer,
    rows: Pointer,
    n_rows: int,
    cells: Pointer,
    columns: Pointer,
    n_columns: int,
    narrow: bool,
    consecutive: bool,
) -> None:
    """Two rows at a time share the cost of finding each column's cells. `order` is padded for reading ahead."""
    bins, width, pairs = at(work.table.by_row, 0), work.table.by_row.shape[1], at(work.pairs[work.tree[0].output], 0)
    column_start, lowest, highest = at(work.table.column_start, 0), columns[0], columns[n_columns - 1]
    for first in range(0, n_rows, 2):
        for index in range(2):
            ahead = at(bins, np.int64(rows[first + index + ROWS_AHEAD]) * width)
            prefetch(ahead, lowest)
            prefetch(ahead, highest)
            prefetch(pairs, 2 * np.int64(rows[first + index + PAIRS_AHEAD]))
        one, other = at(bins, np.int64(rows[first]) * width), at(bins, np.int64(rows[first + 1]) * width)
        one_cell, other_cell = load(cells, 2 * first, 2), load(cells, 2 * first + 2, 2)
        one_narrow, other_narrow = cells[2 * first], cells[2 * first + 2]
        for index in range(n_columns):
            column = lowest + index if consecutive else columns[index]
            one_bin, other_bin = np.int64(one[column]), np.int64(other[column])
            column_sums = at(sums, column_start[column] * (1 if narrow else 2))
            _add(column_sums, one_bin, one_cell, one_narrow, narrow)
            _add(column_sums, other_bin, other_cell, other_narrow, narrow)


@helper
def _add_lists(work: Workspace, sums: Pointer, rows: Pointer, n_rows: int, cells: Pointer, narrow: bool) -> None:
    row_start, row_cells, total = at(work.table.row_start, 0), at(work.table.row_cells, 0), work.table.column_start[-2]
    for index in range(n_rows):
        prefetch(row_start, rows[index + ROWS_AHEAD])
        prefetch(row_cells, row_start[rows[index + ROWS_AHEAD // 2]])
        row, cell, narrow_cell = np.int64(rows[index]), load(cells, 2 * index, 2), cells[2 * index]
        _add(sums, total, cell, narrow_cell, narrow)
        for entry in range(row_start[row], row_start[row + 1]):
            _add(sums, np.int64(row_cells[entry]), cell, narrow_cell, narrow)


@inlined
def _add(sums: Pointer, place: Any, cell: Vector, narrow_cell: int, narrow: bool) -> None:
    if narrow:
        sums[place] += narrow_cell
    else:
        store(sums, 2 * place, load(sums, 2 * place, 2) + cell)


@inlined
def _flush(narrow_cells: Pointer, cells: Pointer, n_bins: int, count_bits: int) -> None:
    for index in range(n_bins):
        gradient, packed = widened(narrow_cells[index], count_bits)
        narrow_cells[index] = 0
        cells[2 * index] += gradient
        cells[2 * index + 1] += packed


@inlined
def widened(narrow_cell: int, count_bits: int) -> tuple[int, int]:
    hessian = (narrow_cell & (1 << NARROW_GRADIENT_AT) - 1) >> NARROW_COUNT_BITS
    return narrow_cell >> NARROW_GRADIENT_AT, hessian << count_bits | narrow_cell & MAX_NARROW_ROWS


@inlined
def finish_feature(work: Workspace, feature: int) -> None:
    """Merge the parts of each built histogram, and take it from the parent's, which its sibling has inherited."""
    size, usual_bin = 2 * work.table.features[feature].n_bins, work.table.features[feature].usual_bin
    for job in work.builds[: work.tree[0].n_builds]:
        node = work.nodes[job.node]
        built = cells_of(work, node.slot, feature)
        for spare in range(job.first_spare, job.first_spare + job.n_spare):
            part = cells_of(work, spare, feature)
            for entry in range(size):
                built[entry] += part[entry]
        if usual_bin != NONE:
            gradient, packed = node.gradient, node.packed
            for entry in range(0, size, 2):
                gradient -= built[entry]
                packed -= built[entry + 1]
            built[2 * usual_bin], built[2 * usual_bin + 1] = gradient, packed
        if job.sibling != NONE:
            inherited = cells_of(work, work.nodes[job.sibling].slot, feature)
            for entry in range(size):
                inherited[entry] -= built[entry]


@helper
def total_root(work: Workspace) -> None:
    """Set the root's sums from its first column's cells, before the parts are merged."""
    root, job, column = work.nodes[0], work.builds[0], work.columns[0]
    start = work.table.column_start[column]
    stop = start + 1 if column == work.table.by_row.shape[1] else work.table.column_start[column + 1]
    root.gradient = root.packed = 0
    for part in range(job.n_spare + 1):
        cells = at(work.histograms[root.slot if part == job.n_spare else job.first_spare + part], 0)
        for index in range(start, stop):
            root.gradient += cells[2 * index]
            root.packed += cells[2 * index + 1]
