"""Sum gradients by bin. Only the smaller child is built from rows; the larger is its parent minus that.

A chunk of rows has its bins gathered into words. Each pass over the chunk then adds to one word's columns, whose
cells fit the first-level cache, and meanwhile prefetches the next chunk.
"""

from typing import Any

import numpy as np

from treekiln.core.jit import helper, inlined
from treekiln.core.simd import Pointer, Vector, as_bytes, at, load, load_bytes, prefetch, splat, store
from treekiln.trainer.cells import MAX_NARROW_ROWS, flush, gather_cells
from treekiln.trainer.table import NONE, WORD_BYTES
from treekiln.trainer.workspace import BLOCK_WORDS, CHUNK_ROWS, Record, Workspace, cells_of, n_drawn_in, new_task

MIN_TASK_UPDATES = 1000
MIN_PART_ROWS = 2000  # With fewer, clearing and merging a spare histogram costs too much: divide the columns.
ROWS_AHEAD = 24

Ahead = tuple[Pointer, int, Pointer]  # what to prefetch: an address, how far apart rows lie, and the rows


@helper
def plan_building(work: Workspace) -> None:
    """Give each build as many tasks as its share of the batch's rows deserves."""
    tree, total_rows, n_spare, n_cells = work.tree[0], 1, 0, work.table.column_start[-1]
    for job in work.builds[: tree.n_builds]:
        total_rows += n_drawn_in(work, work.nodes[job.node])
    for job in work.builds[: tree.n_builds]:
        node = work.nodes[job.node]
        n_rows = n_drawn_in(work, node)
        n_parts = max(
            1, min(1 + tree.n_threads * n_rows // total_rows, (n_rows * tree.row_width + n_cells) // MIN_TASK_UPDATES)
        )
        by_rows = n_rows >= n_parts * MIN_PART_ROWS and tree.n_columns < n_parts * BLOCK_WORDS * WORD_BYTES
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
    tree, first = work.tree[0], task.first
    end_of_stored = task.last + (work.columns[task.last] != tree.n_stored)  # The lists come last, as one column.
    while first <= task.last:
        n_columns = max(1, min(BLOCK_WORDS * WORD_BYTES // tree.bin_bytes, end_of_stored - first))
        _build_block(work, task, at(work.columns, first), n_columns, thread)
        first += n_columns


@inlined
def _build_block(work: Workspace, task: Record, columns: Pointer, n_columns: int, thread: int) -> None:
    tree, column_start, histogram = work.tree[0], at(work.table.column_start, 0), at(work.histograms[task.slot], 0)
    narrow = tree.coarse != 0 and min(task.stop - task.start, MAX_NARROW_ROWS) > tree.min_narrow_rows
    sums = at(work.narrow_sums[thread], 0) if narrow else histogram
    run = n_columns if columns[n_columns - 1] - columns[0] < n_columns else 1  # columns whose cells lie together
    for index in range(0, 0 if narrow else n_columns, run):
        start, stop = column_start[columns[index]], column_start[columns[index] + run]
        cleared = at(histogram, 2 * start)
        for entry in range(2 * (stop - start)):
            cleared[entry] = 0
    flushed_to = task.start
    for first in range(task.start, task.stop, CHUNK_ROWS):
        rows, n_rows = at(work.order, first), min(CHUNK_ROWS, task.stop - first)
        cells, is_last = gather_cells(work, rows, n_rows, narrow, thread), first + n_rows == task.stop
        if columns[0] == tree.n_stored:
            _add_lists(work, sums, rows, n_rows, cells, narrow)
        else:
            _gather_bins(work, rows, n_rows, columns, n_columns, thread)
            next_rows = at(work.order, task.start if is_last else first + n_rows)
            _add_words(work, sums, n_rows, cells, columns, n_columns, narrow, next_rows, is_last, thread)
        if narrow and (is_last or first + 2 * CHUNK_ROWS - flushed_to > MAX_NARROW_ROWS):
            for index in range(0, n_columns, run):
                start, stop = column_start[columns[index]], column_start[columns[index] + run]
                flush(
                    at(sums, start), at(histogram, 2 * start), stop - start, tree.count_bits, flushed_to == task.start
                )
            flushed_to = first + n_rows


@helper
def _gather_bins(work: Workspace, rows: Pointer, n_rows: int, columns: Pointer, n_columns: int, thread: int) -> None:
    size, width, bins = work.tree[0].bin_bytes, work.table.by_row.shape[1], at(work.table.by_row, 0)
    words, stride = at(work.word_scratch[thread], 0), work.word_scratch.shape[2]
    if columns[n_columns - 1] - columns[0] < n_columns:
        for word in range(0, -(-n_columns * size // WORD_BYTES), 2):  # Two at a time, whether needed or not.
            source, target = at(bins, columns[0] * size + word * WORD_BYTES), at(words, word * stride)
            for index in range(n_rows):
                place = np.int64(rows[index]) * width
                target[index] = load_bytes(source, place, 8)
                target[stride + index] = load_bytes(source, place + WORD_BYTES, 8)
    else:
        for byte in range(n_columns * size):
            source = at(bins, columns[byte // size] * size + byte % size)
            narrow_target = as_bytes(at(words, byte // WORD_BYTES * stride))
            for index in range(n_rows):
                narrow_target[index * WORD_BYTES + byte % WORD_BYTES] = source[np.int64(rows[index]) * width]


@helper
def _add_words(
    work: Workspace,
    sums: Pointer,
    n_rows: int,
    cells: Pointer,
    columns: Pointer,
    n_columns: int,
    narrow: bool,
    next_rows: Pointer,
    is_last: bool,
    thread: int,
) -> None:
    tree, bins, width = work.tree[0], as_bytes(work.table.by_row), work.table.by_row.shape[1]
    per_word, shift = WORD_BYTES // tree.bin_bytes, is_last * BLOCK_WORDS * WORD_BYTES  # The next block follows.
    for word in range(-(-n_columns // per_word)):
        place = (columns[n_columns - 1 if word else 0] * tree.bin_bytes + shift) * (shift < width)
        ahead = at(bins, place), width, next_rows
        if word == 1:
            ahead = as_bytes(work.pairs[tree.output]), WORD_BYTES, next_rows
        own, count = at(columns, word * per_word), min(per_word, n_columns - word * per_word)
        lanes, words = _lanes_of(work, sums, own, count, narrow), at(work.word_scratch[thread, word], 0)
        # Constants, so that each call becomes a loop of its own without the tests.
        if count == WORD_BYTES and narrow:
            _add_word(lanes, WORD_BYTES, 8, words, cells, n_rows, True, ahead)
        elif count == WORD_BYTES:
            _add_word(lanes, WORD_BYTES, 8, words, cells, n_rows, False, ahead)
        elif narrow:
            _add_word(lanes, count, 8 * tree.bin_bytes, words, cells, n_rows, True, ahead)
        else:
            _add_word(lanes, count, 8 * tree.bin_bytes, words, cells, n_rows, False, ahead)


@inlined
def _lanes_of(work: Workspace, sums: Pointer, columns: Pointer, count: int, narrow: bool) -> tuple[Pointer, ...]:
    """Each column's cells, as a tuple so that they stay in registers."""

    def lane(index: int) -> Pointer:
        return at(sums, at(work.table.column_start, 0)[columns[min(index, count - 1)]] * (2 - narrow))

    return lane(0), lane(1), lane(2), lane(3), lane(4), lane(5), lane(6), lane(7)


@inlined
def _add_word(
    lanes: tuple[Pointer, ...],
    count: int,
    bits: int,
    words: Pointer,
    cells: Pointer,
    n_rows: int,
    narrow: bool,
    ahead: Ahead,
) -> None:
    memory, row_bytes, next_rows = ahead
    for index in range(n_rows):
        prefetch(memory, np.int64(next_rows[index]) * row_bytes)
        word, cell, narrow_cell = words[index], load(cells, 2 * index, 2), cells[index]
        for lane in range(WORD_BYTES):
            if lane < count:
                _add(lanes[lane], word & (1 << bits) - 1, cell, narrow_cell, narrow)
                word >>= bits


@helper
def _add_lists(work: Workspace, sums: Pointer, rows: Pointer, n_rows: int, cells: Pointer, narrow: bool) -> None:
    row_start, row_cells, total = at(work.table.row_start, 0), at(work.table.row_cells, 0), work.table.column_start[-2]
    for index in range(n_rows):
        prefetch(row_start, rows[index + ROWS_AHEAD])
        coming = np.int64(rows[index + ROWS_AHEAD // 3])
        for line in range(4):
            prefetch(row_cells, min(row_start[coming] + 16 * line, row_start[coming + 1]))
        row, cell, narrow_cell = np.int64(rows[index]), load(cells, 2 * index, 2), cells[index]
        _add(sums, total, cell, narrow_cell, narrow)
        own = at(row_cells, row_start[row])
        for entry in range(row_start[row + 1] - row_start[row]):
            _add(sums, np.int64(own[entry]), cell, narrow_cell, narrow)


@inlined
def _add(sums: Pointer, place: Any, cell: Vector, narrow_cell: int, narrow: bool) -> None:
    if narrow:
        sums[place] += narrow_cell
    else:
        store(sums, 2 * place, load(sums, 2 * place, 2) + cell)


@inlined
def finish_feature(work: Workspace, feature: int) -> None:
    """Merge the parts of each built histogram, and take it from the parent's, which its sibling has inherited."""
    own = work.table.features[np.uint64(feature)]
    n_bins, usual_bin = own.n_bins, own.usual_bin
    for number in range(work.tree[0].n_builds):
        job = work.builds[number]
        node = work.nodes[job.node]
        built = cells_of(work, node.slot, feature)
        for spare in range(job.first_spare, job.first_spare + job.n_spare):
            part = cells_of(work, spare, feature)
            for entry in range(2 * n_bins):
                built[entry] += part[entry]
        if usual_bin != NONE:
            gradient, packed = node.gradient, node.packed
            for entry in range(n_bins):
                gradient -= built[2 * entry]
                packed -= built[2 * entry + 1]
            built[2 * usual_bin], built[2 * usual_bin + 1] = gradient, packed
        n_totals, total = 0 if own.is_category else n_bins - 1, splat(0, 2)
        if job.sibling == NONE:
            for entry in range(n_totals):
                total = total + load(built, 2 * entry, 2)
                store(built, 2 * entry, total)
            continue
        inherited = cells_of(work, work.nodes[job.sibling].slot, feature)
        for entry in range(n_totals):
            total = total + load(built, 2 * entry, 2)
            store(built, 2 * entry, total)
            store(inherited, 2 * entry, load(inherited, 2 * entry, 2) - total)
        for entry in range(n_totals, n_bins):
            store(inherited, 2 * entry, load(inherited, 2 * entry, 2) - load(built, 2 * entry, 2))


@helper
def total_root(work: Workspace) -> None:
    """Set the root's sums from its first column's cells, before the parts are merged."""
    root, job, column = work.nodes[0], work.builds[0], work.columns[0]
    start = work.table.column_start[column]
    stop = start + 1 if column == work.tree[0].n_stored else work.table.column_start[column + 1]
    root.gradient = root.packed = 0
    for part in range(job.n_spare + 1):
        cells = at(work.histograms[root.slot if part == job.n_spare else job.first_spare + part], 0)
        for index in range(start, stop):
            root.gradient += cells[2 * index]
            root.packed += cells[2 * index + 1]
