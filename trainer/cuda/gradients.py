"""Each round's gradients, their magnitudes, and each tree's fixed-point cells."""

import numpy as np

from treekiln.core.cuda.driver import cuda
from treekiln.core.cuda.kernels import gpu_kernel, thread_range
from treekiln.core.cuda.memory import DeviceArray
from treekiln.core.links import SOFTMAX, apply_link
from treekiln.core.simd import at
from treekiln.trainer.cells import cell_of, scales_of
from treekiln.trainer.gradients import PIECE_ROWS, SUM_LANES
from treekiln.trainer.objectives import TWEEDIE, derivatives, tweedie_derivatives

LOADS_AHEAD = 16


@gpu_kernel(n_resident=5)
def compute_pairs(
    link: int,
    family: int,
    shape: float,
    target: DeviceArray,
    weights: DeviceArray,
    raw_scores: DeviceArray,
    pairs: DeviceArray,
    scratch: DeviceArray,
) -> None:
    """`scratch` is (n_outputs + 1, n_threads). A single weight is every row's."""
    (n_outputs, n_rows), stride = raw_scores.shape, scratch.shape[1]
    values = at(scratch, cuda.grid(1))
    for row in thread_range(n_rows):
        truth, weight = target[row], np.float64(np.float32(weights[min(row, len(weights) - 1)]))
        for output in range(n_outputs):
            values[output * stride] = raw_scores[output, row]
        apply_link(link, values, n_outputs, stride, 1, True)
        for output in range(n_outputs):
            if family == TWEEDIE:
                gradient, hessian = tweedie_derivatives(shape, raw_scores[0, row], values[0], truth)
            else:
                wanted = np.float64(truth == output) if link == SOFTMAX else truth
                gradient, hessian = derivatives(family, shape, values[output * stride], wanted)
            pairs[output, row, 0], pairs[output, row, 1] = gradient * weight, hessian * weight


@gpu_kernel(SUM_LANES)
def measure_pairs(pairs: DeviceArray, lanes: DeviceArray) -> None:
    """A thread adds up what one lane of the CPU's does, in the same order, so that both choose the same units."""
    (n_outputs, n_rows, _), loaded = pairs.shape, cuda.local.array(LOADS_AHEAD, np.float32)
    for item in thread_range(len(lanes) * n_outputs * SUM_LANES):
        (piece, output), lane = divmod(item // SUM_LANES, n_outputs), item % SUM_LANES
        values = at(pairs, 2 * (output * n_rows + piece * PIECE_ROWS))
        count, total, peak = 2 * min(PIECE_ROWS, n_rows - piece * PIECE_ROWS), 0.0, 0.0
        for first in range(lane, count, LOADS_AHEAD * SUM_LANES):
            for index in range(LOADS_AHEAD):
                place = first + index * SUM_LANES
                loaded[index] = values[place] if place < count else np.float32(0)
            for index in range(LOADS_AHEAD):
                magnitude = np.float64(abs(loaded[index]))
                total, peak = total + magnitude, max(peak, magnitude)
        lanes[piece, output, 0, lane], lanes[piece, output, 1, lane] = total, peak


@gpu_kernel()
def fill_cells(trees: DeviceArray, pairs: DeviceArray, cells: DeviceArray) -> None:
    """`cells` is (2, n_rows). With coarse units only its first half is used, for narrow cells."""
    tree = trees[0]
    scales, narrow, own = scales_of(tree), tree.coarse != 0, at(pairs[tree.output], 0)
    for row in thread_range(cells.shape[1]):
        cells[0, row], packed = cell_of(np.uint32(row), own[2 * row], own[2 * row + 1], scales, narrow)
        if not narrow:
            cells[1, row] = packed
