"""Sum gradients by bin, in shared memory.

A block takes a part of a node's rows and a tile of 32 columns. Column c's cells all lie in bank c, and a warp holds
four rows as 32 words of four bins. Each row starts at another byte of its words, so the warp's 32 atomic additions
never meet in a bank. Shared memory adds only 32 bits at once, so a cell is two words and a carry.

Tables with more than 256 bins to a feature are summed in global memory instead.
"""

from typing import Any

import numpy as np

from treekiln.core.cuda.driver import cuda
from treekiln.core.cuda.kernels import block_range, gpu_kernel, lane_range, thread_range
from treekiln.core.cuda.memory import DeviceArray
from treekiln.core.simd import Pointer, at
from treekiln.trainer.batches import Batch, job_of
from treekiln.trainer.cells import widened
from treekiln.trainer.cuda.workspace import DeviceWork, SharedWork
from treekiln.trainer.table import NONE
from treekiln.trainer.workspace import cells_of

WORD = np.dtype(np.uint32)
TILE_WORDS, TILE_COLUMNS = 8, 32
BIN_WORDS = 2 * TILE_COLUMNS
BIN_BYTES = 4 * BIN_WORDS
BLOCKS_PER_MULTIPROCESSOR = 3
LOADS_AHEAD = 4
FINISH_THREADS = 64


@gpu_kernel()
def lay_tiles(by_column: DeviceArray, tiles: DeviceArray) -> None:
    """`tiles` is (n_tiles, n_rows, TILE_WORDS) uint32, so a row's share of a tile is one sector of memory."""
    for tile in range(len(tiles)):
        for item in thread_range(tiles.shape[1] * TILE_WORDS):
            row, first, word = item // TILE_WORDS, tile * TILE_COLUMNS + 4 * (item % TILE_WORDS), 0
            for byte in range(min(4, len(by_column) - first)):
                word |= int(np.int64(by_column[first + byte, row])) << 8 * byte
            tiles[tile, row, item % TILE_WORDS] = word


@gpu_kernel()
def clear_histograms(work: DeviceWork) -> None:
    for job in range(work.tree[0].n_builds):
        histogram = at(work.histograms[work.nodes[work.builds[job].node].slot], 0)
        for entry in thread_range(work.histograms.shape[1]):
            histogram[entry] = 0


@gpu_kernel(512, BLOCKS_PER_MULTIPROCESSOR, shared_bytes=256 * BIN_BYTES)
def build_in_shared(work: DeviceWork, batch: Batch, tiles: DeviceArray, cells: DeviceArray, lists: DeviceArray) -> None:
    """Without narrow cells, gradients and hessians take a pass each."""
    sums, tree, sizes = cuda.shared.array(0, WORD), work.tree[0], batch.sizes[0]
    n_passes = len(tiles) * (1 if tree.coarse else 2)
    for task in block_range(sizes.n_build_parts * n_passes):
        part, (half, tile) = task // n_passes, divmod(task % n_passes, len(tiles))
        slot, rows, n_rows = _part(work, batch, lists, part)
        for index in lane_range(work.goes_left.shape[1] * BIN_WORDS):
            sums[np.uint32(index)] = 0
        cuda.syncthreads()
        _add_rows(sums, rows, n_rows * TILE_WORDS, at(tiles[tile], 0), at(cells[half], 0))
        cuda.syncthreads()
        _flush(work, sums, slot, tile * TILE_COLUMNS, half)
        cuda.syncthreads()


def _part(work: DeviceWork, batch: Batch, lists: DeviceArray, part: int) -> tuple[int, Pointer, int]:
    job, part_rows = batch.build_jobs[job_of(batch.build_jobs, work.tree[0].n_builds, part)], batch.sizes[0].build_rows
    first = (part - job.first_part) * part_rows
    return work.nodes[job.node].slot, at(lists[job.source], job.start + first), min(part_rows, job.n_rows - first)


def _add_rows(sums: Any, rows: Pointer, n_words: int, words: Pointer, cells: Pointer) -> None:
    loaded_rows = cuda.local.array(LOADS_AHEAD, np.uint32)
    loaded_words = cuda.local.array(LOADS_AHEAD, np.uint32)
    loaded_cells = cuda.local.array(LOADS_AHEAD, np.int64)
    step, last = cuda.blockDim.x, np.int32(n_words - 1)
    first = np.int32(cuda.threadIdx.x)
    while first <= last:
        for index in range(LOADS_AHEAD):
            loaded_rows[index] = rows[min(np.int32(first + index * step), last) >> 3]
        for index in range(LOADS_AHEAD):
            row, item = np.int64(loaded_rows[index]), np.int32(first + index * step)
            loaded_words[index] = words[row * TILE_WORDS + (item & 7)]
            loaded_cells[index] = cells[row] if item <= last else 0
        for index in range(LOADS_AHEAD):
            _add_word(sums, np.int32(first + index * step), loaded_words[index], loaded_cells[index])
        first = np.int32(first + LOADS_AHEAD * step)


def _add_word(sums: Any, item: Any, word: Any, cell: Any) -> None:
    low, high = np.uint32(cell), np.uint32(cell >> 32)
    for turn in range(4):
        byte = np.uint32((item >> 3) + turn & 3)
        place = np.uint32((np.uint32(word >> 8 * byte) & 0xFF) * BIN_WORDS + 4 * np.uint32(item & 7) + byte)
        carries = np.uint32(cuda.atomic.add(sums, place, low) + low) < low
        cuda.atomic.add(sums, np.uint32(place + TILE_COLUMNS), np.uint32(high + carries))


def _flush(work: DeviceWork, sums: Any, slot: int, first_feature: int, half: int) -> None:
    """Four neighbouring threads take the halves of two neighbouring cells, which share a sector."""
    tree, features, histogram = work.tree[0], work.table.features, work.histograms[slot]
    narrow, count_bits = tree.coarse != 0, tree.count_bits
    for item in lane_range((work.goes_left.shape[1] + 1) // 2 * 4 * TILE_COLUMNS):
        field, column, number = item & 1, item >> 2 & TILE_COLUMNS - 1, (item >> 7 << 1) + (item >> 1 & 1)
        if first_feature + column < len(features) and (narrow or field == half):
            feature, place = features[np.uint64(first_feature + column)], np.uint32(number * BIN_WORDS + column)
            if number < feature.n_bins:
                total = int(np.int64(sums[place]) | np.int64(sums[np.uint32(place + TILE_COLUMNS)]) << 32)
                if narrow:
                    gradient, packed = widened(total, count_bits)
                    total = packed if field else gradient
                if total:
                    cuda.atomic.add(histogram, np.uint64(2 * (feature.first_cell + number) + field), total)


@gpu_kernel(n_resident=4)
def build_in_global(
    work: DeviceWork, batch: Batch, by_column: DeviceArray, cells: DeviceArray, lists: DeviceArray
) -> None:
    tree = work.tree[0]
    for part in block_range(batch.sizes[0].n_build_parts):
        slot, rows, n_rows = _part(work, batch, lists, part)
        for index in lane_range(n_rows):
            row = rows[index]
            gradient, packed = (
                widened(cells[0, row], tree.count_bits) if tree.coarse else (cells[0, row], cells[1, row])
            )
            for drawn in range(tree.n_features):
                feature = work.features[drawn]
                place = 2 * (work.table.features[feature].first_cell + np.int64(by_column[feature, row]))
                cuda.atomic.add(work.histograms, (slot, place), gradient)
                cuda.atomic.add(work.histograms, (slot, place + 1), packed)


@gpu_kernel(FINISH_THREADS)
def finish_histograms(work: SharedWork) -> None:
    """Make running totals of a numeric feature's cells, and take each built histogram from its sibling's."""
    runs, tree = cuda.shared.array((2, FINISH_THREADS), np.int64), work.tree[0]
    for task in block_range(tree.n_builds * tree.n_features):
        job, feature = work.builds[task // tree.n_features], work.features[task % tree.n_features]
        node, described = work.nodes[job.node], work.table.features[feature]
        built, n_bins, thread = cells_of(work, node.slot, feature), described.n_bins, cuda.threadIdx.x
        inherited = cells_of(work, node.slot if job.sibling == NONE else work.nodes[job.sibling].slot, feature)
        run = -(-n_bins // cuda.blockDim.x)
        own = range(thread * run, min(thread * run + run, n_bins))
        gradient = packed = 0
        for number in own:
            gradient, packed = gradient + built[2 * number], packed + built[2 * number + 1]
        runs[0, thread], runs[1, thread] = gradient, packed
        cuda.syncthreads()
        gradient = packed = 0
        for earlier in range(thread):
            gradient, packed = gradient + runs[0, earlier], packed + runs[1, earlier]
        for number in own:
            gradient, packed = gradient + built[2 * number], packed + built[2 * number + 1]
            if not described.is_category and number < n_bins - 1:
                built[2 * number], built[2 * number + 1] = gradient, packed
            if job.sibling != NONE:
                inherited[2 * number] -= built[2 * number]
                inherited[2 * number + 1] -= built[2 * number + 1]
        if tree.n_nodes == 1 and task == 0 and thread == cuda.blockDim.x - 1:
            node.gradient, node.packed = gradient, packed
        cuda.syncthreads()
