"""Turn any library's linked nodes into a `Forest`, keeping only what can be reached from the roots."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from treekiln.compiler.importers.inputs import require
from treekiln.core.aliases import Array
from treekiln.core.errors import LimitError
from treekiln.core.forest import Forest, offsets_of

MAX_DEPTH = 20_000
MAX_GROWTH = 64  # how many times their number nodes may become, when shared ones are copied
MAX_LEAF_VALUES = 1 << 28


class Nodes(NamedTuple):
    """All trees' nodes in any order. Splits follow `Forest`'s rules, and a field may hold anything where unused."""

    roots: Array  # (n_trees,)
    is_leaf: Array  # (n_nodes,), like the next fields
    left: Array
    right: Array
    feature: Array
    threshold: Array
    missing_left: Array
    value: Array  # (n_nodes, width)
    leaf_id: Array  # what the library calls the leaf
    cover: Array | None
    gain: Array | None  # None has it worked out from the leaves.
    members: Mapping[int, Any] = {}  # by category split


def link_children(children: Array, tree_sizes: Array) -> Array:
    """Make nodes' numbers within their trees into places among all nodes. One out of range becomes -1."""
    first, size = np.repeat(offsets_of(tree_sizes)[:-1], tree_sizes), np.repeat(tree_sizes, tree_sizes)
    return np.where((children >= 0) & (children < size), first + children, -1)


def numbers_within(sizes: Array) -> Array:
    """0, 1, 2... for each of some consecutive runs."""
    numbers: Array = np.arange(sizes.sum()) - np.repeat(offsets_of(sizes)[:-1], sizes)
    return numbers


def set_bits(words: Any) -> Array:
    """The members of a bitset of uint32 words."""
    return np.flatnonzero(np.unpackbits(np.asarray(words).astype("<u4").view(np.uint8), bitorder="little"))


def zero_values(n_nodes: int, width: int) -> Array:
    if n_nodes * width > MAX_LEAF_VALUES:
        raise LimitError(f"The model has over {MAX_LEAF_VALUES} leaf values. Use fewer or smaller trees.")
    return np.zeros((n_nodes, width))


def build_forest(nodes: Nodes, n_features: int, may_share: bool = False, **fields: Any) -> Forest:
    """`fields` are the forest's other fields. With `may_share`, a node with several parents is copied for each."""
    per_node = [each for each in nodes[1:-1] if each is not None]
    require(len({len(each) for each in per_node}) == 1, "a tree's arrays differ in length")
    node, tree, level_sizes = walk(nodes, may_share)
    is_leaf, n_trees = nodes.is_leaf[node], len(nodes.roots)
    by_tree = np.argsort(tree, kind="stable")
    splits, leaves = by_tree[~is_leaf[by_tree]], by_tree[is_leaf[by_tree]]
    n_splits = np.bincount(tree[splits], minlength=n_trees)
    number = np.empty(len(node), np.int64)
    number[splits], number[leaves] = numbers_within(n_splits), ~numbers_within(n_splits + 1)
    left_child = n_trees + 2 * (np.cumsum(~is_leaf) - 1)

    at_splits, at_leaves = node[splits], node[leaves]
    feature, threshold = nodes.feature[at_splits], nodes.threshold[at_splits]
    require(((feature >= 0) & (feature < n_features)).all(), "a split reads a feature that is not there")
    members = [np.unique(nodes.members.get(each, ())) for each in at_splits[np.isnan(threshold)].tolist()]
    n_members = np.zeros(len(splits), np.int64)
    n_members[np.isnan(threshold)] = [len(each) for each in members]
    if nodes.gain is not None:
        gain = np.nan_to_num(nodes.gain[at_splits], posinf=0, neginf=0)
    elif nodes.cover is not None:
        gain = _spread_gained(nodes.value[node], nodes.cover[node], is_leaf, left_child, level_sizes)[splits]
    else:
        gain = np.zeros(len(splits))
    return Forest(
        n_features=n_features,
        tree_start=offsets_of(n_splits),
        feature=feature,
        threshold=threshold,
        missing_left=nodes.missing_left[at_splits],
        left=number[left_child[splits]],
        right=number[left_child[splits] + 1],
        gain=gain,
        member_start=offsets_of(n_members),
        members=np.concatenate([np.empty(0), *members]),
        leaf_value=nodes.value[at_leaves],
        leaf_cover=np.empty(0) if nodes.cover is None else nodes.cover[at_leaves],
        leaf_id=nodes.leaf_id[at_leaves],
        **fields,
    )


def walk(nodes: Nodes, may_share: bool) -> tuple[Array, Array, list[int]]:
    """Visit all trees a level at a time. After the roots come each split's two children, in the splits' order."""
    n_nodes = len(nodes.is_leaf)
    levels, trees, room = [nodes.roots], [np.arange(len(nodes.roots))], n_nodes * (MAX_GROWTH if may_share else 1)
    while len(level := levels[-1]):
        require(((level >= 0) & (level < n_nodes)).all(), "a split's child is out of range")
        room -= len(level)
        require(room >= 0 and len(levels) <= MAX_DEPTH, "a tree has a cycle, or splits that share children")
        goes_on = ~nodes.is_leaf[level]
        levels.append(np.column_stack([nodes.left[level[goes_on]], nodes.right[level[goes_on]]]).ravel())
        trees.append(np.repeat(trees[-1][goes_on], 2))
    visited = np.concatenate(levels)
    require(may_share or np.bincount(visited).max(initial=0) <= 1, "two splits share a child")
    return visited, np.concatenate(trees), [len(level) for level in levels]


def _spread_gained(value: Array, cover: Array, is_leaf: Array, left_child: Array, level_sizes: list[int]) -> Array:
    """Each split's cover-weighted spread between its two sides' mean values. `value` and `cover` are overwritten."""
    gain, starts = np.zeros(len(cover)), offsets_of(level_sizes)
    for start, stop in zip(starts[-2::-1], starts[:0:-1], strict=True):
        splits = start + np.flatnonzero(~is_leaf[start:stop])
        left, right = left_child[splits], left_child[splits] + 1
        cover[splits] = cover[left] + cover[right]
        share, step = np.nan_to_num(cover[right] / cover[splits]), value[right] - value[left]
        value[splits] = value[left] + share[:, None] * step
        gain[splits] = cover[left] * share * (step**2).sum(axis=1)
    return gain
