"""The grower's steps for a back end that takes a whole batch of nodes at once, as a GPU does.

Between two calls of `plan_batch`, the back end routes the rows of the nodes in `routes`, builds the histograms of
those in `build_jobs`, and chooses the splits of the open nodes. It holds only the drawn rows, in three lists. The
root's are in the last. Children share their parent's range, in whichever of the first two the parent is not.
"""

from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.jit import inlined, kernel
from treekiln.trainer.cells import MAX_NARROW_ROWS
from treekiln.trainer.grower import open_children, plant_root, settle_batch
from treekiln.trainer.table import NONE
from treekiln.trainer.workspace import BUILD, DONE, START, Workspace, count_in

ROOT_LIST = 2
MIN_PART_ROWS = 512  # With fewer, clearing and flushing a histogram take longer than filling it.

# A job's rows are cut into parts.
JOB = np.dtype([(name, "i8") for name in ("node", "source", "target", "start", "n_rows", "first_part")])
SIZES = np.dtype(
    [(name, "i8") for name in ("n_routes", "route_rows", "n_route_parts", "n_blocks", "build_rows", "n_build_parts")]
)


class Batch(NamedTuple):
    sizes: Array  # one SIZES. The back end sets `route_rows`, and `n_blocks`: how many parts it can build at once.
    routes: Array
    n_routed: Array  # for the back end to count in; zero for each route
    build_jobs: Array  # one for each of the workspace's builds
    list_of_node: Array


def allocate_batch(work: Workspace, route_rows: int, n_blocks: int) -> Batch:
    sizes, n_jobs = np.zeros(1, SIZES), len(work.builds)
    sizes["route_rows"], sizes["n_blocks"] = route_rows, n_blocks
    counts = np.zeros(n_jobs, np.int64)
    return Batch(sizes, np.zeros(n_jobs, JOB), counts, np.zeros(n_jobs, JOB), np.zeros(len(work.nodes), np.int8))


@kernel
def plan_batch(work: Workspace, batch: Batch) -> bool:
    """Return False once the tree is complete."""
    tree = work.tree[0]
    if tree.step == START:
        plant_root(work)
        tree.step, tree.n_batch, batch.list_of_node[0] = BUILD, 0, ROOT_LIST
    else:
        while True:
            if not settle_batch(work):
                tree.step = DONE
                return False
            open_children(work)
            if tree.n_open:
                break
    _list_routes(work, batch)
    _list_builds(work, batch)
    return True


@inlined
def _list_routes(work: Workspace, batch: Batch) -> None:
    tree, sizes, n_routes = work.tree[0], batch.sizes[0], 0
    for index in work.batch[: tree.n_batch]:
        node = work.nodes[index]
        left, right = work.nodes[node.child], work.nodes[node.child + 1]
        if left.slot != NONE or right.slot != NONE:  # The rows of children that cannot split are never asked for.
            job = batch.routes[n_routes]
            job.node, job.target, batch.n_routed[n_routes] = index, batch.list_of_node[index] == 0, 0
            batch.list_of_node[node.child] = batch.list_of_node[node.child + 1] = job.target
            right.start = node.start + count_in(tree, left.packed)
            n_routes += 1
    sizes.n_routes, sizes.n_route_parts = n_routes, _cut(work, batch, batch.routes, n_routes, sizes.route_rows)


@inlined
def _list_builds(work: Workspace, batch: Batch) -> None:
    tree, sizes, n_rows = work.tree[0], batch.sizes[0], 0
    for index in range(tree.n_builds):
        batch.build_jobs[index].node = work.builds[index].node
        n_rows += count_in(tree, work.nodes[work.builds[index].node].packed)
    # Parts of such a size that the last wave of blocks is full, even though each job's last part is not.
    n_waves = 1 + n_rows // (MAX_NARROW_ROWS * sizes.n_blocks)
    n_parts = max(n_waves * sizes.n_blocks - tree.n_builds, sizes.n_blocks // 2, 1)
    sizes.build_rows = min(max(n_rows // n_parts + 1, MIN_PART_ROWS), MAX_NARROW_ROWS)
    sizes.n_build_parts = _cut(work, batch, batch.build_jobs, tree.n_builds, sizes.build_rows)


@inlined
def _cut(work: Workspace, batch: Batch, jobs: Array, n_jobs: int, part_rows: int) -> int:
    n_parts = 0
    for job in jobs[:n_jobs]:
        node = work.nodes[job.node]
        job.source, job.start, job.n_rows = (
            batch.list_of_node[job.node],
            node.start,
            count_in(work.tree[0], node.packed),
        )
        job.first_part = n_parts
        n_parts += -(-job.n_rows // part_rows)
    return n_parts


@inlined
def job_of(jobs: Array, n_jobs: int, part: int) -> int:
    low, high = 0, n_jobs
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if jobs[middle].first_part <= part else (low, middle)
    return low
