"""Find the best split of each open node.

The gain is `GL²/(HL + λ) + GR²/(HR + λ) - G²/(H + λ)`. A group's gain is the sum over those of its nodes that
allow the split; the others stay whole. With an L1 penalty or monotone features, each term is instead the loss that
the side's best allowed step saves.
"""

from typing import NamedTuple

from treekiln.core.aliases import Array
from treekiln.core.jit import helper, inlined
from treekiln.core.links import ROUNDER, ROUNDER_BITS
from treekiln.core.simd import Pointer, at, bits_as_float, float_as_bits
from treekiln.trainer.candidates import (
    CATEGORY_SET,
    LEFT_GRADIENTS,
    LEFT_PACKED,
    Candidates,
    list_candidates,
    mark_left,
    sum_left,
)
from treekiln.trainer.constraints import best_step, is_drawn, may_use, saving
from treekiln.trainer.histograms import finish_feature
from treekiln.trainer.sieve import may_beat, start_sieve
from treekiln.trainer.workspace import Record, Workspace, cells_of, count_in, hessian_in, new_task

MIN_TASK_CELLS = 1000
ROUNDING_ALLOWANCE = 1e-12  # A gain this small beside the parent's own score is noise.
INDEX_BITS = 0x1FFFF  # The lowest bits of a gain give way to its candidate's number.


class _Parent(NamedTuple):
    """What scoring a node's candidates needs, in registers."""

    gradient: float
    hessian: float
    max_rows: int
    min_rows: int
    min_hessian: float
    penalty: float
    score_to_beat: float
    count_bits: int
    gradient_unit: float
    hessian_unit: float
    limits: tuple[float, float, float]  # as `best_step` takes them
    direction: int


@inlined
def _parent(work: Workspace, index: int, feature: int, kind: int) -> _Parent:
    tree, node = work.tree[0], work.nodes[index]
    gradient, hessian = node.gradient * tree.gradient_unit, hessian_in(tree, node.packed)
    curvature, limits = hessian + tree.reg_lambda, (tree.reg_alpha, node.low, node.high)
    score = gradient * gradient / curvature
    if tree.bounded:
        score = saving(gradient, curvature, tree.reg_alpha, best_step(gradient, curvature, limits))
    return _Parent(
        gradient,
        hessian,
        count_in(tree, node.packed) - tree.min_samples_leaf if may_use(work, index, feature) else 0,
        tree.min_samples_leaf,
        max(tree.min_child_weight, tree.hessian_unit),
        # A set chosen by its own gradients looks better than it is.
        tree.reg_lambda + (tree.category_smoothing if kind == CATEGORY_SET else 0.0),
        score + abs(score) * ROUNDING_ALLOWANCE + tree.min_split_gain,
        tree.count_bits,
        tree.gradient_unit,
        tree.hessian_unit,
        limits,
        work.constraints.directions[feature],
    )


@inlined
def _surplus(parent: _Parent, fixed_gradient: int, packed: int, bounded: bool) -> float:
    """A candidate's gain beyond `min_split_gain`, or 0 if it has none or is not allowed. No branches."""
    n_rows = packed & (1 << parent.count_bits) - 1
    # AVX2 has no conversion from int64, but sums stay below 2**51, where this one is exact.
    left_gradient = (bits_as_float(fixed_gradient + ROUNDER_BITS) - ROUNDER) * parent.gradient_unit
    left_hessian = (bits_as_float((packed >> parent.count_bits) + ROUNDER_BITS) - ROUNDER) * parent.hessian_unit
    right_gradient, right_hessian = parent.gradient - left_gradient, parent.hessian - left_hessian
    left, right = left_hessian + parent.penalty, right_hessian + parent.penalty
    allowed = (n_rows >= parent.min_rows) & (n_rows <= parent.max_rows)
    if bounded:
        left_step, right_step = (
            best_step(left_gradient, left, parent.limits),
            best_step(right_gradient, right, parent.limits),
        )
        score = saving(left_gradient, left, parent.limits[0], left_step)
        score += saving(right_gradient, right, parent.limits[0], right_step)
        allowed &= parent.direction * (right_step - left_step) >= 0
    else:
        score = (left_gradient * left_gradient * right + right_gradient * right_gradient * left) / (left * right)
    allowed &= score > parent.score_to_beat
    allowed &= (left_hessian >= parent.min_hessian) & (right_hessian >= parent.min_hessian)
    return float(score - parent.score_to_beat) if allowed else 0.0


@inlined
def surplus_of(work: Workspace, index: int, feature: int, kind: int, left_gradient: int, left_packed: int) -> float:
    return _surplus(_parent(work, index, feature, kind), left_gradient, left_packed, work.tree[0].bounded != 0)


@inlined
def n_groups_of(tree: Record) -> int:
    return int(min(tree.n_open, 1) if tree.oblivious else tree.n_open)


@inlined
def group_end(tree: Record, group: int) -> int:
    return int(tree.n_open if tree.oblivious else group + 1)


@helper
def plan_scanning(work: Workspace) -> None:
    tree = work.tree[0]
    n_cells = tree.n_open * work.table.column_start[-1] * tree.n_features // len(work.features)
    n_tasks = min(max(1, n_cells // MIN_TASK_CELLS), tree.n_threads, tree.n_features) if tree.n_open else 0
    for index in range(n_tasks):
        task = new_task(work)
        task.first, task.last = tree.n_features * index // n_tasks, tree.n_features * (index + 1) // n_tasks - 1


@helper
def scan(work: Workspace, task: Record, thread: int) -> None:
    tree, n_groups = work.tree[0], n_groups_of(work.tree[0])
    can_sift = n_groups == tree.n_open and not tree.bounded
    for group in range(n_groups):
        start_sieve(work.sieves[thread, group], tree, work.nodes[work.open_nodes[group]])
    for drawn in range(task.first, task.last + 1):
        feature = work.features[drawn]
        finish_feature(work, feature)
        for group in range(n_groups):
            choice, sieve = work.choices[group, drawn], work.sieves[thread, group]
            node, own = work.nodes[work.open_nodes[group]], work.table.features[feature]
            choice.gain, cells = 0.0, cells_of(work, node.slot, feature)
            if not is_drawn(work, node, feature):
                continue
            if not can_sift or own.is_category or may_beat(sieve, tree, node, cells, own.n_bins):
                record_choice(choice, _best_candidate(work, group, feature, thread))
                sieve.gain = max(sieve.gain, choice.gain)


@helper
def _best_candidate(work: Workspace, group: int, feature: int, thread: int) -> int:
    members = work.open_nodes[group : group_end(work.tree[0], group)]
    sums = at(work.int_scratch[thread, LEFT_GRADIENTS], 0), at(work.int_scratch[thread, LEFT_PACKED], 0)
    candidates, gains, best = list_candidates(work, members, feature, thread), at(work.float_scratch[thread], 0), 0
    for member in range(len(members)):
        parent = _parent(work, members[member], feature, candidates.kind)
        count = sum_left(work, candidates, cells_of(work, work.nodes[members[member]].slot, feature), thread)
        if work.tree[0].bounded:  # A constant flag, so that each call becomes a loop of its own.
            best = _add_gains(parent, sums, count, gains, member > 0, True)
        else:
            best = _add_gains(parent, sums, count, gains, member > 0, False)
    return best


@inlined
def _add_gains(
    parent: _Parent, sums: tuple[Pointer, Pointer], count: int, gains: Pointer, to_others: bool, bounded: bool
) -> int:
    """Return the best `ranked_gain` so far."""
    best = 0
    for index in range(count):
        gain = _surplus(parent, sums[0][index], sums[1][index], bounded)
        if to_others:
            gain += gains[index]
        gains[index] = gain
        best = max(best, ranked_gain(gain, index))
    return best


@inlined
def ranked_gain(gain: float, candidate: int) -> int:
    """As integers, gains keep their order and their maximum vectorises. The first of equals wins."""
    return int((float_as_bits(gain) | INDEX_BITS) - candidate)


@inlined
def record_choice(choice: Record, best: int) -> None:
    choice.gain, choice.candidate = bits_as_float(best & ~INDEX_BITS), INDEX_BITS - (best & INDEX_BITS)


@helper
def choose_split(work: Workspace, group: int) -> None:
    """Give the group's nodes its best split. A node left with a gain of 0 has none."""
    best, members = best_drawn(work, group), work.open_nodes[group : group_end(work.tree[0], group)]
    if work.choices[group, best].gain == 0:
        return
    feature, candidate = work.features[best], work.choices[group, best].candidate
    candidates = list_candidates(work, members, feature, 0)
    for index in members:
        node = work.nodes[index]
        sum_left(work, candidates, cells_of(work, node.slot, feature), 0)
        node.left_gradient = work.int_scratch[0, LEFT_GRADIENTS, candidate]
        node.left_packed = work.int_scratch[0, LEFT_PACKED, candidate]
        take_split(work, index, feature, candidates, candidate, 0)
    send_missing(work, members, candidates)


@inlined
def best_drawn(work: Workspace, group: int) -> int:
    """The place, among the drawn features, of the first with the highest gain."""
    choices, best = work.choices[group], 0
    for drawn in range(1, work.tree[0].n_features):
        if choices[drawn].gain > choices[best].gain:
            best = drawn
    return best


@inlined
def take_split(work: Workspace, index: int, feature: int, candidates: Candidates, candidate: int, thread: int) -> None:
    """For a node that has been given the candidate's left sums."""
    tree, node = work.tree[0], work.nodes[index]
    surplus = surplus_of(work, index, feature, candidates.kind, node.left_gradient, node.left_packed)
    node.gain = surplus + tree.min_split_gain if surplus > 0 else 0.0
    node.feature, node.bin = feature, candidate % candidates.n_plain
    mark_left(work, candidates, candidate, thread, at(work.goes_left[index], 0))


@inlined
def send_missing(work: Workspace, members: Array, candidates: Candidates) -> None:
    """With none to learn from, missing values follow most rows."""
    if candidates.has_missing:
        return
    tree, left_lead = work.tree[0], 0
    for index in members:
        left_lead += 2 * count_in(tree, work.nodes[index].left_packed) - count_in(tree, work.nodes[index].packed)
    for index in members:
        work.goes_left[index, candidates.n_bins - 1] = left_lead > 0
