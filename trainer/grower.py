"""Grow one tree in resumable steps.

`advance` does the serial work between two steps and lists the next step's tasks; `run_task` does one task. A step's
tasks are independent, so a driver may run them in any order, on any threads:

    START -> NARROW -> BUILD -> SCAN -> ROUTE -> PLACE -> BUILD -> ... -> VALUED -> SCORE -> DONE

In a team, REDUCE follows each BUILD: the driver adds up the members' histograms, and all choose the same splits.

A batch of the most promising leaves is expanded at a time: their rows routed, their children's histograms built and
scanned. Expanding is speculative. Splits enter the tree strictly in the frontier's order, so the tree is the same
for every batch size.

What shapes the tree is in `plant_root`, `open_children` and `settle_batch`, which any back end can call.
"""

import math

from treekiln.core.jit import helper, inlined
from treekiln.trainer import cells, constraints, frontier, histograms, partition, splits
from treekiln.trainer.table import NONE
from treekiln.trainer.workspace import (
    BUILD,
    DONE,
    NARROW,
    PLACE,
    REDUCE,
    ROUTE,
    SCAN,
    SCORE,
    START,
    VALUED,
    Record,
    Workspace,
    count_in,
    n_bins_of,
    plan_blocks,
)


@helper
def advance(work: Workspace) -> None:
    tree = work.tree[0]
    if tree.step == ROUTE:
        partition.plan_placing(work)
        tree.step = PLACE
        return
    tree.n_tasks = 0
    if tree.step == START:
        if tree.coarse:
            plan_blocks(work)
        tree.step = NARROW
    elif tree.step in (NARROW, PLACE):
        if tree.step == NARROW:
            plant_root(work)
        else:
            open_children(work)
        histograms.plan_building(work)
        tree.step = BUILD
    elif tree.step == BUILD and len(work.row_numbers) and tree.n_builds:
        tree.step = REDUCE
    elif tree.step in (BUILD, REDUCE):
        if tree.n_nodes == 1:
            histograms.total_root(work)
        splits.plan_scanning(work)
        tree.step = SCAN
    elif tree.step == SCAN:
        for group in range(splits.n_groups_of(tree)):
            splits.choose_split(work, group)
        if settle_batch(work):
            partition.plan_routing(work)
            tree.step = ROUTE
        else:
            tree.step = VALUED
    elif tree.step == VALUED:
        plan_blocks(work)
        tree.step = SCORE
    else:
        tree.step = DONE


@helper
def run_task(work: Workspace, index: int, thread: int) -> None:
    step, task = work.tree[0].step, work.tasks[index]
    if step == BUILD:
        histograms.build(work, task, thread)
    elif step == SCAN:
        splits.scan(work, task, thread)
    elif step == ROUTE:
        partition.route(work, task, thread)
    elif step == NARROW:
        cells.narrow_rows(work, task)
    elif step == PLACE:
        partition.place(work, task)
    else:
        partition.score(work, task)


@inlined
def settle_batch(work: Workspace) -> bool:
    """Take in the splits chosen for the open nodes. Expand the next batch, or value the leaves and return False."""
    tree = work.tree[0]
    _close_nodes(work)
    _commit_splits(work)
    if tree.n_frontier > 0 and tree.n_leaves < tree.max_leaves:
        _expand_batch(work)
        return True
    _value_leaves(work)
    return False


@inlined
def plant_root(work: Workspace) -> None:
    tree = work.tree[0]
    tree.n_nodes = tree.n_frontier = tree.n_builds = tree.level = 0
    tree.n_free_slots = len(work.free_slots)
    for index in range(tree.n_free_slots):
        work.free_slots[index] = len(work.histograms) - 1 - index
    root = _new_node(work, 0, len(work.routed), 0, 0, tree.n_drawn)
    root.low, root.high = -math.inf, math.inf
    root.leaf = work.leaves[0].node = work.open_nodes[0] = 0
    tree.n_leaves = tree.n_open = 1
    _schedule_build(work, 0, NONE)


@inlined
def _new_node(work: Workspace, start: int, stop: int, depth: int, gradient: int, packed: int) -> Record:
    tree = work.tree[0]
    node = work.nodes[tree.n_nodes]
    tree.n_nodes += 1
    node.start, node.stop, node.depth, node.gradient, node.packed = start, stop, depth, gradient, packed
    node.slot = node.leaf = node.parent_split = node.child = NONE
    node.gain = 0.0
    return node


@inlined
def _schedule_build(work: Workspace, node: int, sibling: int) -> None:
    tree = work.tree[0]
    tree.n_free_slots -= 1
    work.nodes[node].slot = work.free_slots[tree.n_free_slots]
    job = work.builds[tree.n_builds]
    job.node, job.sibling = node, sibling
    tree.n_builds += 1


@inlined
def _release_slot(work: Workspace, node: Record) -> None:
    if node.slot != NONE:
        tree = work.tree[0]
        work.free_slots[tree.n_free_slots], node.slot = node.slot, NONE
        tree.n_free_slots += 1


@inlined
def _can_split(tree: Record, node: Record) -> bool:
    has_room = node.depth < tree.max_depth and tree.n_leaves + 1 < tree.max_leaves
    return bool(has_room and count_in(tree, node.packed) >= 2 * tree.min_samples_leaf)


@helper
def _expand_batch(work: Workspace) -> None:
    """Give children to the best leaves that have none yet. The very best is always among them."""
    tree = work.tree[0]
    n_splits_left = tree.max_leaves - tree.n_leaves
    spare_pairs = (len(work.nodes) - tree.n_nodes) // 2 - n_splits_left
    # An oblivious level is expanded whole, and none of it is wasted.
    size = tree.batch_size if tree.oblivious else min(tree.batch_size, 1 + spare_pairs)
    tree.n_batch = n_seen = 0
    while tree.n_batch < size and n_seen < n_splits_left and tree.n_frontier > 0:
        work.batch[n_seen] = index = frontier.pop(work)
        node = work.nodes[index]
        if node.child == NONE:
            node.child, depth = tree.n_nodes, node.depth + 1
            _new_node(work, node.start, node.start, depth, node.left_gradient, node.left_packed)
            right_gradient, right_packed = node.gradient - node.left_gradient, node.packed - node.left_packed
            _new_node(work, node.start, node.stop, depth, right_gradient, right_packed)
            constraints.pass_down(work, index)
            work.batch[n_seen], work.batch[tree.n_batch] = work.batch[tree.n_batch], index
            tree.n_batch += 1
        n_seen += 1
    for index in work.batch[:n_seen]:
        frontier.push(work, index)


@helper
def open_children(work: Workspace) -> None:
    """Decide which of the batch's children need a histogram, and how each gets it."""
    tree = work.tree[0]
    tree.n_builds = tree.n_open = 0
    tree.level += 1
    for index in work.batch[: tree.n_batch]:
        parent = work.nodes[index]
        right_is_smaller = 2 * count_in(tree, parent.left_packed) > count_in(tree, parent.packed)
        smaller, larger = parent.child + right_is_smaller, parent.child + 1 - right_is_smaller
        if not _can_split(tree, work.nodes[larger]):
            _release_slot(work, parent)
            continue
        if parent.slot == NONE:
            _schedule_build(work, larger, NONE)
            _schedule_build(work, smaller, NONE)
        else:
            work.nodes[larger].slot, parent.slot = parent.slot, NONE
            _schedule_build(work, smaller, larger)
        for child in (smaller, larger):
            if _can_split(tree, work.nodes[child]):
                work.open_nodes[tree.n_open] = child
                tree.n_open += 1
    if tree.oblivious and tree.level < tree.max_depth:  # Leaves that skipped a level take part in the next.
        for leaf in work.leaves[: tree.n_leaves]:
            if work.nodes[leaf.node].slot != NONE:
                work.nodes[leaf.node].depth, work.open_nodes[tree.n_open] = tree.level, leaf.node
                tree.n_open += 1


@helper
def _close_nodes(work: Workspace) -> None:
    tree = work.tree[0]
    for job in work.builds[: tree.n_builds]:
        if not _can_split(tree, work.nodes[job.node]):  # It was built only to be subtracted.
            _release_slot(work, work.nodes[job.node])
    for index in work.open_nodes[: tree.n_open]:
        node = work.nodes[index]
        if node.gain > 0 and node.leaf != NONE:  # Other nodes join when their parent's split is committed.
            frontier.push(work, index)
        if (node.gain == 0 and not tree.oblivious) or tree.n_free_slots < tree.reserved_slots:
            _release_slot(work, node)


@helper
def _commit_splits(work: Workspace) -> None:
    """The left child keeps its parent's leaf number, and the right child takes the next."""
    tree = work.tree[0]
    while tree.n_leaves < tree.max_leaves and tree.n_frontier > 0 and work.nodes[work.frontier[0]].child != NONE:
        index, number = frontier.pop(work), tree.n_leaves - 1
        node, split = work.nodes[index], work.splits[number]
        if node.parent_split != NONE:
            above = work.splits[node.parent_split]
            if above.left == ~node.leaf:
                above.left = number
            else:
                above.right = number
        split.node, split.feature, split.bin, split.gain = index, node.feature, node.bin, node.gain
        split.missing_left = work.goes_left[index, n_bins_of(work, node.feature) - 1]
        split.left, split.right = ~node.leaf, ~tree.n_leaves
        for child, leaf in ((node.child, node.leaf), (node.child + 1, tree.n_leaves)):
            work.nodes[child].leaf, work.nodes[child].parent_split, work.leaves[leaf].node = leaf, number, child
            if work.nodes[child].gain > 0:
                frontier.push(work, child)
        tree.n_leaves += 1


@inlined
def _value_leaves(work: Workspace) -> None:
    tree = work.tree[0]
    for leaf in work.leaves[: tree.n_leaves]:
        node = work.nodes[leaf.node]
        step = constraints.step_of(tree, node, node)
        leaf.value = tree.learning_rate * min(max(step, -tree.max_step), tree.max_step)
        leaf.n_rows = count_in(tree, node.packed)
