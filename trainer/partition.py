"""Keep each node's rows together in `order`, in a stable order, and add leaf values to their scores."""

import numpy as np

from treekiln.core.jit import helper, inlined
from treekiln.core.simd import Pointer, at, prefetch
from treekiln.trainer.table import NONE
from treekiln.trainer.workspace import MAX_SCORE_TASKS, Record, Workspace, count_in, new_task

MIN_TASK_ROWS = 8192
ROWS_AHEAD = 48
SCORE_BLOCK_ROWS = 1 << 15  # Their scores stay in the cache while every leaf visits them.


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
    table, goes_left = work.table, at(work.goes_left[task.node], 0)
    feature, sides = table.features[work.nodes[task.node].feature], at(work.side_scratch[thread], 0)
    entries = range(feature.first_entry, feature.first_entry + feature.n_entries)
    is_listed = feature.column == len(table.by_column)
    values = at(work.column_scratch[thread], 0) if is_listed else at(table.by_column[feature.column], 0)
    if is_listed:  # Spread it into a column, which is 1 where a row does not go the usual way.
        sides[0], sides[1] = goes_left[feature.usual_bin], 1 - goes_left[feature.usual_bin]
        for entry in entries:
            values[table.entry_rows[entry]] = goes_left[table.entry_bins[entry]] ^ sides[0]
    elif feature.usual_bin != NONE:
        for cell in range(work.side_scratch.shape[1]):
            own = cell + table.column_start[feature.column] - feature.first_cell
            sides[cell] = goes_left[own if 0 <= own < feature.n_bins else feature.usual_bin]
    else:
        sides = goes_left
    rows, routed, n_rows = at(work.order, task.start), at(work.routed, task.start), task.stop - task.start
    n_left = np.int64(0)
    for index in range(n_rows):
        prefetch(values, rows[index + ROWS_AHEAD])
        row = rows[index]
        step = np.int64(sides[values[row]])
        routed[n_left] = routed[n_rows - 1 - index + n_left] = row
        n_left += step
    task.n_left = n_left
    for entry in entries:
        values[table.entry_rows[entry]] = 0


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
def plan_scoring(work: Workspace) -> None:
    n_rows = len(work.routed)
    task_rows = max(SCORE_BLOCK_ROWS, -(-n_rows // MAX_SCORE_TASKS))
    for start in range(0, n_rows, task_rows):
        task = new_task(work)
        task.start, task.stop = start, start + task_rows


@helper
def score(work: Workspace, task: Record) -> None:
    """Update the rows numbered from `task.start` to `task.stop`, wherever they stand in `order`."""
    tree, order = work.tree[0], at(work.order, 0)
    scores, last_row = at(work.raw_scores[tree.output], 0), task.stop - 1
    for leaf in work.leaves[: tree.n_leaves]:
        child, value = work.nodes[leaf.node].child, leaf.value
        # If a leaf was expanded in vain, its rows ascend only within each child.
        for node in work.nodes[leaf.node : leaf.node + 1] if child == NONE else work.nodes[child : child + 2]:
            middle = node.start + count_in(tree, node.packed)
            for start, stop in ((node.start, middle), (middle, node.stop)):
                for index in range(_first_from(order, start, stop, task.start), stop):
                    if order[index] > last_row:
                        break
                    scores[order[index]] += value


@inlined
def _first_from(ascending: Pointer, start: int, stop: int, row: int) -> int:
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if ascending[middle] < row else (start, middle)
    return start
