"""Find the best split of each open node: a block for each group and feature, and a thread for each candidate."""

import numpy as np

from treekiln.core.cuda.driver import cuda
from treekiln.core.cuda.kernels import block_range, gpu_kernel, lane_range
from treekiln.core.cuda.memory import DeviceArray
from treekiln.trainer.candidates import CATEGORY_SET, NUMERIC, RANKED, Candidates, list_candidates
from treekiln.trainer.cuda.workspace import SharedWork
from treekiln.trainer.splits import (
    best_drawn,
    group_end,
    n_groups_of,
    ranked_gain,
    record_choice,
    send_missing,
    surplus_of,
    take_split,
)
from treekiln.trainer.workspace import MAX_SET_SIZE, cells_of


@gpu_kernel(n_resident=3)
def scan_features(work: SharedWork) -> None:
    tree, best = work.tree[0], cuda.shared.array(1, np.int64)
    for task in block_range(n_groups_of(tree) * tree.n_features):
        group, drawn = divmod(task, tree.n_features)
        members, feature, own_best = work.open_nodes[group : group_end(work.tree[0], group)], work.features[drawn], 0
        if cuda.threadIdx.x == 0:
            best[0] = 0
        candidates = _list_in_block(work, members, feature)
        for candidate in lane_range(candidates.n_plain * (1 + candidates.has_missing)):
            gain = 0.0
            for index in members:
                gradient, packed = _left_sums(work, index, feature, candidates, candidate)
                gain += surplus_of(work, index, feature, candidates.kind, gradient, packed)
            own_best = max(own_best, ranked_gain(gain, candidate))
        cuda.atomic.max(best, 0, own_best)
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            record_choice(work.choices[group, drawn], best[0])


@gpu_kernel(64)
def choose_splits(work: SharedWork) -> None:
    for group in block_range(n_groups_of(work.tree[0])):
        drawn, members = best_drawn(work, group), work.open_nodes[group : group_end(work.tree[0], group)]
        choice, feature = work.choices[group, drawn], work.features[drawn]
        if choice.gain == 0:
            continue
        candidates = _list_in_block(work, members, feature)
        for member in lane_range(len(members)):
            node = work.nodes[members[member]]
            node.left_gradient, node.left_packed = _left_sums(
                work, members[member], feature, candidates, choice.candidate
            )
            take_split(work, members[member], feature, candidates, choice.candidate, cuda.blockIdx.x)
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            send_missing(work, members, candidates)


def _list_in_block(work: SharedWork, members: DeviceArray, feature: int) -> Candidates:
    listed = cuda.shared.array(4, np.int64)
    if cuda.threadIdx.x == 0:
        listed[0], listed[1], listed[2], listed[3] = list_candidates(work, members, feature, cuda.blockIdx.x)
    cuda.syncthreads()
    return Candidates(listed[0], listed[1], listed[2], listed[3] != 0)


def _left_sums(work: SharedWork, index: int, feature: int, candidates: Candidates, candidate: int) -> tuple[int, int]:
    cells, n_plain = cells_of(work, work.nodes[index].slot, feature), candidates.n_plain
    plain, gradient, packed = candidate, 0, 0
    if candidate >= n_plain:
        plain, gradient, packed = (
            candidate - n_plain,
            cells[2 * candidates.n_bins - 2],
            cells[2 * candidates.n_bins - 1],
        )
    if candidates.kind != NUMERIC and plain == n_plain - 1:
        return gradient, packed
    if candidates.kind != CATEGORY_SET:
        return gradient + cells[2 * plain], packed + cells[2 * plain + 1]
    end, last = divmod(plain, n_plain // 2)
    for place in range(end * MAX_SET_SIZE, end * MAX_SET_SIZE + last + 1):
        category = work.int_scratch[cuda.blockIdx.x, RANKED, place]
        gradient, packed = gradient + cells[2 * category], packed + cells[2 * category + 1]
    return gradient, packed
