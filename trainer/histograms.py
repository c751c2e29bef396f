"""Sum gradients by bin. Only the smaller child is built from rows; the larger is its parent minus that."""

import numpy as np

from treekiln.core.jit import helper, inlined
from treekiln.core.simd import Pointer, at, load, prefetch, store
from treekiln.trainer.workspace import NONE, Record, Workspace, cells_of, count_in, n_bins_of, new_task

MIN_TASK_UPDATES = 20_000
MIN_PART_ROWS = 1000  # With fewer, clearing and merging a spare histogram costs too much: divide the features.
CHUNK_ROWS = 64
ROWS_AHEAD = 16


@helper
def plan_building(work: Workspace) -> None:
    """Give each build as many tasks as its share of the batch's rows deserves."""
    tree, total_rows, n_spare = work.tree[0], 1, 0
    for job in work.builds[: tree.n_builds]:
        total_rows += count_in(tree, work.nodes[job.node].packed)
    for job in work.builds[: tree.n_builds]:
        node = work.nodes[job.node]
        n_rows = count_in(tree, node.packed)
        n_parts = max(1, min(1 + tree.n_threads * n_rows // total_rows, n_rows * tree.n_features // MIN_TASK_UPDATES))
        by_rows = n_rows >= n_parts * MIN_PART_ROWS
        job.first_spare, job.n_spare = n_spare, n_parts - 1 if by_rows else 0
        n_spare += job.n_spare
        for part in range(n_parts):
            task = new_task(work)
            task.slot = job.first_spare + part if part < job.n_spare else node.slot
            task.start, task.stop = node.start, node.start + n_rows
            task.first_feature, task.stop_feature = 0, tree.n_features
            if by_rows:
                task.stop = node.start + n_rows * (part + 1) // n_parts
                task.start = node.start + n_rows * part // n_parts
            else:
                task.first_feature = tree.n_features * part // n_parts
                task.stop_feature = tree.n_features * (part + 1) // n_parts


@helper
def build(work: Workspace, task: Record, thread: int) -> None:
    tree, features = work.tree[0], at(work.features, task.first_feature)
    n_features, width = task.stop_feature - task.first_feature, work.table.by_row.shape[1]
    for index in range(n_features):
        cells = cells_of(work, task.slot, features[index])
        for entry in range(2 * n_bins_of(work, features[index])):
            cells[entry] = 0
    if n_features == 0:
        return

    histogram, first_cell, bins = (
        at(work.histograms[task.slot], 0),
        at(work.table.first_cell, 0),
        at(work.table.by_row, 0),
    )
    pairs, row_cells = at(work.pairs[tree.output], 0), at(work.int_scratch[thread], 0)
    order, last, lowest, highest = at(work.order, 0), task.stop - 1, features[0], features[n_features - 1]
    per_gradient, per_hessian, count_bits = 1 / tree.gradient_unit, 1 / tree.hessian_unit, tree.count_bits
    for first in range(task.start, task.stop, CHUNK_ROWS):
        n_rows = min(CHUNK_ROWS, task.stop - first)
        for index in range(n_rows):
            row = np.int64(order[first + index])
            row_cells[2 * index] = np.int64(np.rint(pairs[2 * row] * per_gradient))
            # Rounded up, so that no row's hessian vanishes.
            row_cells[2 * index + 1] = np.int64(np.ceil(pairs[2 * row + 1] * per_hessian)) << count_bits | 1
        for index in range(n_rows):
            prefetch(pairs, 2 * np.int64(order[min(first + index + CHUNK_ROWS, last)]))
            ahead = np.int64(order[min(first + index + ROWS_AHEAD, last)]) * width
            prefetch(bins, ahead + lowest)
            prefetch(bins, ahead + highest)
            row_bins, cell = at(bins, np.int64(order[first + index]) * width), load(row_cells, 2 * index, 2)
            if highest - lowest == n_features - 1:
                for feature in range(lowest, highest + 1):
                    _add(histogram, first_cell[feature] + row_bins[feature], cell)
            else:
                for drawn in range(n_features):
                    _add(histogram, first_cell[features[drawn]] + row_bins[features[drawn]], cell)


@inlined
def _add(histogram: Pointer, index: int, cell: Pointer) -> None:
    store(histogram, 2 * index, load(histogram, 2 * index, 2) + cell)


@inlined
def finish_feature(work: Workspace, feature: int) -> None:
    """Merge the parts of each built histogram, and take it from the parent's, which its sibling has inherited."""
    size = 2 * n_bins_of(work, feature)
    for job in work.builds[: work.tree[0].n_builds]:
        built = cells_of(work, work.nodes[job.node].slot, feature)
        for spare in range(job.first_spare, job.first_spare + job.n_spare):
            part = cells_of(work, spare, feature)
            for entry in range(size):
                built[entry] += part[entry]
        if job.sibling != NONE:
            inherited = cells_of(work, work.nodes[job.sibling].slot, feature)
            for entry in range(size):
                inherited[entry] -= built[entry]


@helper
def total_root(work: Workspace) -> None:
    """Set the root's sums from its first feature's cells, before the parts are merged."""
    root, job, feature = work.nodes[0], work.builds[0], work.features[0]
    root.gradient = root.packed = 0
    for part in range(job.n_spare + 1):
        cells = cells_of(work, root.slot if part == job.n_spare else job.first_spare + part, feature)
        for index in range(n_bins_of(work, feature)):
            root.gradient += cells[2 * index]
            root.packed += cells[2 * index + 1]
