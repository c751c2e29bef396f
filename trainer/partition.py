"""Keep each node's rows together in `order`, in a stable order, and add leaf values to their scores."""

import numpy as np

from treekiln.core.jit import helper, inlined
from treekiln.core.simd import Pointer, at, load, load_bytes, permute, prefetch, store
from treekiln.trainer.table import NONE
from treekiln.trainer.workspace import Record, Workspace, n_drawn_in, new_task

MIN_TASK_ROWS = 2048
ROWS_AHEAD = 48
CACHED_ROWS, DENSE_GAP = 1 << 18, 8  # With fewer rows, or rows that lie closer, prefetching only costs time.

# For each pattern of sides in a group: how many go left, and an order that has those first and the others backwards.
GROUP_ROWS = 8
_GOES_LEFT = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
GROUP_LEFTS = _GOES_LEFT.sum(axis=1, dtype=np.uint8)
GROUP_ORDERS = np.where(_GOES_LEFT, np.arange(8), 16 - np.arange(8)).argsort(axis=1).astype(np.uint32)


@helper
def plan_routing(work: Workspace) -> None:
    tree, total_rows = work.tree[0], 0
    for index in work.batch[: tree.n_batch]:
        total_rows += work.nodes[index].stop - work.nodes[index].start
    task_rows = max(MIN_TASK_ROWS, -(-total_rows // tree.n_threads))
    for index in work.batch[: tree.n_batch]:
        node = work.nodes[index]
        for start in range(node.start, node.stop, task_rows):
            task = new_task(work)
            task.node, task.start, task.stop = index, start, min(start + task_rows, node.stop)


@helper
def route(work: Workspace, task: Record, thread: int) -> None:
    """Copy a task's rows to `routed`: those that go left from its start, the others backwards from its end."""
    table, goes_left, size = work.table, at(work.goes_left[task.node], 0), work.tree[0].bin_bytes
    feature, sides = table.features[work.nodes[task.node].feature], at(work.side_scratch[thread], 0)
    entries = range(feature.first_entry, feature.first_entry + feature.n_entries)
    if feature.column == work.tree[0].n_stored:  # Spread the list into a column: 1 where a row goes the unusual way.
        values, step, size = at(work.column_scratch[thread], 0), 1, 1
        sides[0], sides[1] = goes_left[feature.usual_bin], 1 - goes_left[feature.usual_bin]
        for entry in entries:
            values[table.entry_rows[entry]] = goes_left[table.entry_bins[entry]] ^ sides[0]
    else:
        if len(table.by_column):
            values, step = at(table.by_column[feature.column], 0), size
        else:
            values, step = at(table.by_row, feature.column * size), table.by_row.shape[1]
        if feature.usual_bin == NONE:
            sides = goes_left
        else:
            for cell in range(work.side_scratch.shape[1]):
                own = cell + table.column_start[feature.column] - feature.first_cell
                sides[cell] = goes_left[own if 0 <= own < feature.n_bins else feature.usual_bin]
    rows, routed, n_rows = at(work.order, task.start), at(work.routed, task.start), task.stop - task.start
    if step == 1 and len(work.routed) <= max(CACHED_ROWS, DENSE_GAP * n_rows):
        task.n_left = _divide(rows, n_rows, values, 1, 1, sides, routed, False)
    else:
        task.n_left = _divide(rows, n_rows, values, step, size, sides, routed, True)
    for entry in entries:
        values[table.entry_rows[entry]] = 0


@inlined
def _divide(
    rows: Pointer, n_rows: int, values: Pointer, step: int, size: int, sides: Pointer, routed: Pointer, is_far: bool
) -> int:
    """Values take `size` bytes, and lie `step` apart."""
    n_left, mask, n_grouped = np.int64(0), (1 << 8 * size) - 1, max(n_rows - GROUP_ROWS, 0) // GROUP_ROWS * GROUP_ROWS
    for first in range(0, n_grouped, GROUP_ROWS):
        pattern = 0
        for index in range(GROUP_ROWS):
            if is_far:
                prefetch(values, np.int64(rows[first + index + ROWS_AHEAD]) * step)
            pattern = 2 * pattern + sides[load_bytes(values, np.int64(rows[first + index]) * step, 2) & mask]
        # The whole group goes to both ends. What does not belong there is overwritten later.
        group = permute(load(rows, first, 8), load(GROUP_ORDERS, pattern * GROUP_ROWS, 8))
        store(routed, n_left, group)
        store(routed, n_rows - GROUP_ROWS - first + n_left, group)
        n_left += at(GROUP_LEFTS, 0)[pattern]
    for index in range(n_grouped, n_rows):
        routed[n_left] = routed[n_rows - 1 - index + n_left] = rows[index]
        n_left += sides[load_bytes(values, np.int64(rows[index]) * step, 2) & mask]
    return int(n_left)


@helper
def plan_placing(work: Workspace) -> None:
    """Reuse the routing tasks: tell each where its two sides belong, and the children which rows are theirs."""
    tasks = work.tasks[: work.tree[0].n_tasks]
    for task in tasks:
        left = work.nodes[work.nodes[task.node].child]
        task.left_to = left.stop
        left.stop += task.n_left
    for task in tasks:
        node = work.nodes[task.node]
        middle = work.nodes[node.child + 1].start = work.nodes[node.child].stop
        task.right_to = middle + task.start - task.left_to


@helper
def place(work: Workspace, task: Record) -> None:
    routed, n_rows, n_left = at(work.routed, task.start), task.stop - task.start, task.n_left
    left, right = at(work.order, task.left_to), at(work.order, task.right_to)
    for index in range(n_left):
        left[index] = routed[index]
    for index in range(n_rows - n_left):
        right[index] = routed[n_rows - 1 - index]


@helper
def score(work: Workspace, task: Record) -> None:
    """Update the rows numbered from `task.start` to `task.stop`, wherever they stand in `order`."""
    tree, order = work.tree[0], at(work.order, 0)
    scores = at(work.raw_scores[tree.output], 0)
    for leaf in work.leaves[: tree.n_leaves]:
        child, value = work.nodes[leaf.node].child, leaf.value
        # If a leaf was expanded in vain, its rows ascend only within each child.
        for node in work.nodes[leaf.node : leaf.node + 1] if child == NONE else work.nodes[child : child + 2]:
            middle = node.start + n_drawn_in(work, node)
            for start, stop in ((node.start, middle), (middle, node.stop)):
                first = _first_from(order, start, stop, task.start)
                for index in range(first, _first_from(order, first, stop, task.stop)):
                    scores[order[index]] += value


@inlined
def _first_from(ascending: Pointer, start: int, stop: int, row: int) -> int:
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if ascending[middle] < row else (start, middle)
    return start
