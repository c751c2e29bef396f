"""What limits a node: the L1 penalty, monotone features, and the features that may share a branch.

A monotone split bounds every leaf on each side by the midpoint of the two sides' steps.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from treekiln.core.jit import helper, inlined
from treekiln.trainer.sampling import uniform_at
from treekiln.trainer.workspace import Constraints, Record, Workspace, hessian_in


def pack_constraints(columns: Sequence[int], directions: Mapping[int, int], sets: Sequence[set[int]]) -> Constraints:
    """`columns` has the input column of each of the table's features. Those in no set make up a set of their own."""
    sets = [*sets, set(columns).difference(*sets)] if sets else []
    bits = np.zeros((len(columns), -(-len(sets) // 64) * 64), bool)
    for number, members in enumerate(sets):
        bits[:, number] = np.isin(columns, list(members))
    feature_sets = np.packbits(bits).view(np.int64).reshape(len(columns), bits.shape[1] // 64)
    return Constraints(np.array([directions.get(column, 0) for column in columns], np.int64), feature_sets)


@inlined
def best_step(gradient: float, curvature: float, limits: tuple[float, float, float]) -> float:
    """`limits` are the L1 penalty, and the lowest and the highest step allowed."""
    alpha, low, high = limits
    return min(max((min(max(gradient, -alpha), alpha) - gradient) / curvature, low), high)


@inlined
def saving(gradient: float, curvature: float, alpha: float, step: float) -> float:
    """Twice what a step takes off the loss."""
    return -step * (2 * gradient + curvature * step) - 2 * alpha * abs(step)


@inlined
def step_of(tree: Record, node: Record, bounds: Record) -> float:
    curvature = hessian_in(tree, node.packed) + tree.reg_lambda
    if curvature == 0:  # No row was drawn.
        return 0.0
    return best_step(node.gradient * tree.gradient_unit, curvature, (tree.reg_alpha, bounds.low, bounds.high))


@inlined
def is_drawn(work: Workspace, node: Record, feature: int) -> bool:
    """A node is known by its depth and sums, which no schedule changes. One feature is drawn for certain."""
    tree = work.tree[0]
    if tree.colsample_node == 1:
        return True
    key = tree.key + (node.depth << 40) + (0 if tree.oblivious else node.packed >> 2)
    certain = work.features[int(uniform_at(key, 0) * tree.n_features)]
    chance = (tree.colsample_node * tree.n_features - 1) / max(tree.n_features - 1, 1)
    return bool(feature == certain or uniform_at(key, feature + 1) < chance)


@inlined
def may_use(work: Workspace, node: int, feature: int) -> bool:
    if not is_drawn(work, work.nodes[node], feature):
        return False
    shared = 0
    for word in range(work.node_sets.shape[1]):
        shared |= work.node_sets[node, word] & work.constraints.feature_sets[feature, word]
    return bool(shared != 0 or work.node_sets.shape[1] == 0)


@helper
def pass_down(work: Workspace, index: int) -> None:
    """Give a node's new children their limits."""
    tree, node = work.tree[0], work.nodes[index]
    left, right = work.nodes[node.child], work.nodes[node.child + 1]
    left.low = right.low = node.low
    left.high = right.high = node.high
    middle = (step_of(tree, left, node) + step_of(tree, right, node)) / 2
    if work.constraints.directions[node.feature] > 0:
        left.high = right.low = middle
    elif work.constraints.directions[node.feature] < 0:
        left.low = right.high = middle
    for word in range(work.node_sets.shape[1]):
        shared = work.node_sets[index, word] & work.constraints.feature_sets[node.feature, word]
        work.node_sets[node.child, word] = work.node_sets[node.child + 1, word] = shared
