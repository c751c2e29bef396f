"""The leaves that can be split, in a binary heap. Its order is all that sets the growth policies apart."""

from treekiln.core.jit import helper, inlined
from treekiln.trainer.workspace import Workspace


@inlined
def _comes_first(work: Workspace, one: int, other: int) -> bool:
    first, second = work.nodes[one], work.nodes[other]
    if work.tree[0].by_depth and first.depth != second.depth:
        return bool(first.depth < second.depth)
    return bool(first.gain > second.gain or (first.gain == second.gain and first.leaf < second.leaf))


@helper
def push(work: Workspace, node: int) -> None:
    tree, heap = work.tree[0], work.frontier
    position = tree.n_frontier
    tree.n_frontier += 1
    while position > 0 and _comes_first(work, node, heap[(position - 1) // 2]):
        heap[position] = heap[(position - 1) // 2]
        position = (position - 1) // 2
    heap[position] = node


@helper
def pop(work: Workspace) -> int:
    tree, heap = work.tree[0], work.frontier
    tree.n_frontier -= 1
    first, last, position = heap[0], heap[tree.n_frontier], 0
    while 2 * position + 1 < tree.n_frontier:
        child = 2 * position + 1
        if child + 1 < tree.n_frontier and _comes_first(work, heap[child + 1], heap[child]):
            child += 1
        if not _comes_first(work, heap[child], last):
            break
        heap[position], position = heap[child], child
    heap[position] = last
    return int(first)
