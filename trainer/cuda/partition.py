"""Keep each node's drawn rows together, and add leaf values to all rows' scores.

Sums of integers do not depend on their order, so the partition need not be stable, and takes one pass: a block
sorts a part of the rows by side, and claims room for both sides with one atomic addition. Left rows fill their
parent's range from its start, and right rows from its end.
"""

from typing import Any

import numpy as np

from treekiln.core.cuda.driver import cuda
from treekiln.core.cuda.kernels import block_range, gpu_kernel, lane_range, thread_range
from treekiln.core.cuda.memory import DeviceArray
from treekiln.core.simd import Pointer, at
from treekiln.trainer.batches import ROOT_LIST, Batch, job_of
from treekiln.trainer.cuda.workspace import DeviceWork
from treekiln.trainer.sampling import uniform_at

THREADS, THREAD_ROWS = 256, 8
PART_ROWS = THREADS * THREAD_ROWS


@gpu_kernel(THREADS, n_resident=6)
def draw_root(key: int, share: float, taught: DeviceArray, lists: DeviceArray, n_placed: DeviceArray) -> None:
    """The low half of `n_placed[0]` ends as the number of rows drawn."""
    rows, part_rows = cuda.local.array(THREAD_ROWS, np.uint32), THREAD_ROWS * cuda.blockDim.x
    for part in block_range(-(-len(taught) // part_rows)):
        first, sides = part * part_rows + THREAD_ROWS * cuda.threadIdx.x, 0
        for index in range(THREAD_ROWS):
            rows[index] = row = min(first + index, len(taught) - 1)
            sides |= int(taught[row] and uniform_at(key, row) < share) << index
        _place(rows, sides, len(taught) - first, at(lists[ROOT_LIST], 0), len(taught), n_placed, 0)


@gpu_kernel(THREADS, n_resident=4)
def route_rows(work: DeviceWork, batch: Batch, by_column: DeviceArray, lists: DeviceArray) -> None:
    rows, sizes = cuda.local.array(THREAD_ROWS, np.uint32), batch.sizes[0]
    for part in block_range(sizes.n_route_parts):
        number = job_of(batch.routes, sizes.n_routes, part)
        job, sides = batch.routes[number], 0
        first = (part - job.first_part) * sizes.route_rows + THREAD_ROWS * cuda.threadIdx.x
        source, bins = at(lists[job.source], job.start), at(by_column[work.nodes[job.node].feature], 0)
        goes_left, n_rows = at(work.goes_left[job.node], 0), job.n_rows
        for index in range(THREAD_ROWS):
            rows[index] = source[min(first + index, n_rows - 1)]
        for index in range(THREAD_ROWS):
            sides |= int(np.int64(goes_left[bins[rows[index]]])) << index
        _place(rows, sides, n_rows - first, at(lists[job.target], job.start), n_rows, batch.n_routed, number)


def _place(rows: Any, sides: int, n_own: int, out: Pointer, n_rows: int, n_placed: DeviceArray, job: int) -> None:
    """Each thread has up to `n_own` rows, and a bit in `sides` for each that goes left. Counts come in pairs."""
    staged = cuda.shared.array(PART_ROWS, np.uint32)
    counts = cuda.shared.array(1, np.uint32)
    claimed = cuda.shared.array(1, np.int64)
    if cuda.threadIdx.x == 0:
        counts[0] = 0
    cuda.syncthreads()
    n_own = min(max(n_own, 0), THREAD_ROWS)
    own_left = np.int64(cuda.popc(np.uint32(sides & (1 << n_own) - 1)))
    before = np.int64(cuda.atomic.add(counts, 0, np.uint32(own_left | n_own - own_left << 16)))
    left, right, stage = before & 0xFFFF, PART_ROWS - 1 - (before >> 16), at(staged, 0)
    for index in range(THREAD_ROWS):
        if index < n_own:
            is_left = sides >> index & 1
            stage[left if is_left else right] = rows[index]
            left, right = left + is_left, right - 1 + is_left
    cuda.syncthreads()
    n_left, n_right = np.int64(counts[0]) & 0xFFFF, np.int64(counts[0]) >> 16
    if cuda.threadIdx.x == 0:
        claimed[0] = cuda.atomic.add(n_placed, job, n_left | n_right << 32)
    cuda.syncthreads()
    left, right = claimed[0] & 0xFFFFFFFF, n_rows - (claimed[0] >> 32) - n_right
    for index in lane_range(n_left):
        out[left + index] = stage[index]
    for index in lane_range(n_right):
        out[right + index] = stage[PART_ROWS - 1 - index]


@gpu_kernel()
def add_leaf_values(
    work: DeviceWork, splits: DeviceArray, leaves: DeviceArray, by_column: DeviceArray, raw_scores: DeviceArray
) -> None:
    scores = at(raw_scores[work.tree[0].output], 0)
    for row in thread_range(by_column.shape[1]):
        scores[row] += leaves[_leaf_of(work, splits, by_column, row)].value


@gpu_kernel()
def find_leaves(work: DeviceWork, splits: DeviceArray, by_column: DeviceArray, found: DeviceArray) -> None:
    for row in thread_range(len(found)):
        found[row] = _leaf_of(work, splits, by_column, row)


def _leaf_of(work: DeviceWork, splits: DeviceArray, by_column: DeviceArray, row: int) -> int:
    """Walking the tree reads memory in row order, and spares the rows that were not drawn any routing."""
    number, bins, goes_left = 0 if work.tree[0].n_leaves > 1 else ~0, at(by_column, row), at(work.goes_left, 0)
    while number >= 0:
        split = splits[np.uint64(number)]
        is_left = goes_left[split.node * work.goes_left.shape[1] + np.int64(bins[split.feature * by_column.shape[1]])]
        number = split.left if is_left else split.right
    return ~number


@gpu_kernel()
def gather_scores(raw_scores: DeviceArray, rows: DeviceArray, out: DeviceArray) -> None:
    for index in thread_range(len(rows)):
        for output in range(len(out)):
            out[output, index] = raw_scores[output, rows[index]]
