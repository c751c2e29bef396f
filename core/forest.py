"""The one model type: what the trainer writes, the file stores and the compiler reads.

Splits and leaves of all trees lie in flat arrays. A tree with n splits has n + 1 leaves, and its split 0 is the
root. A child is a split's number within the tree or, when negative, `~leaf` within the tree.

A row goes left at
- a numeric split when `value <= threshold`;
- a category split, marked by a NaN threshold, when its value, after `category_rounding`, is one of the split's members;
- either, if its value is NaN, when `missing_left` is set.

A raw score is the base score plus the leaf values, added in float64 in tree order, over the divisor. A prediction
is the link of the raw scores times `link_scale`.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.errors import ModelError

Link = Literal[
    "identity",
    "sigmoid",
    "softmax",
    "exp",
    "softplus",
    "signed_square",
    "step",
    "sorted",
    "softmax_zero",
    "mean_variance",
]
LINKS: tuple[Link, ...] = get_args(Link)
Rounding = Literal["exact", "truncate", "float32", "float32_floor"]
ROUNDINGS: tuple[Rounding, ...] = get_args(Rounding)

MAX_SPLITS_PER_TREE = 1 << 22
MAX_OUTPUTS = 1000
MAX_TOTAL = 1e307  # of scores or covers, so that their sums and differences are finite

ARRAY_TYPES = {
    "base_score": "<f8",
    "tree_start": "<i8",
    "tree_output": "<i4",
    "feature": "<i4",
    "threshold": "<f8",
    "missing_left": "|b1",
    "left": "<i4",
    "right": "<i4",
    "gain": "<f8",
    "member_start": "<i8",
    "members": "<f8",
    "leaf_value": "<f8",
    "leaf_cover": "<f8",
    "leaf_id": "<i4",
}


@dataclass(frozen=True, eq=False)
class Forest:
    """Validated when built, since kernels check no bounds. Its arrays are read-only copies."""

    n_features: int
    link: Link
    base_score: Array  # (n_outputs,)
    tree_start: Array  # (n_trees + 1,) each tree's first split
    tree_output: Array  # (n_trees,) the first output that a tree adds to
    feature: Array  # (n_splits,), like the next five
    threshold: Array
    missing_left: Array
    left: Array
    right: Array
    gain: Array
    member_start: Array  # (n_splits + 1,) each split's first member
    members: Array  # ascending within a split
    leaf_value: Array  # (n_leaves, width): a leaf adds to `width` consecutive outputs
    leaf_cover: Array  # (n_leaves,) how much training data reached each leaf, or empty if that is unknown
    leaf_id: Array = field(default_factory=lambda: np.empty(0))  # (n_leaves,) its library's number, or empty
    divisor: float = 1.0
    link_scale: float = 1.0
    category_rounding: Rounding = "exact"

    def __post_init__(self) -> None:
        for name, dtype in ARRAY_TYPES.items():
            array = np.asarray(getattr(self, name)).astype(dtype, order="C")
            _require(array.ndim == (2 if name == "leaf_value" else 1), f"{name} has the wrong number of dimensions")
            array.flags.writeable = False
            object.__setattr__(self, name, array)
        self._check_sizes()
        self._check_values()
        self._check_totals()
        self._check_children()

    @property
    def n_trees(self) -> int:
        return len(self.tree_output)

    @property
    def n_outputs(self) -> int:
        return len(self.base_score)

    @cached_property
    def split_counts(self) -> Array:
        return np.diff(self.tree_start)

    @cached_property
    def leaf_start(self) -> Array:
        """(n_trees + 1,) each tree's first leaf."""
        return self.tree_start + np.arange(self.n_trees + 1)

    @cached_property
    def split_tree(self) -> Array:
        """(n_splits,) the tree that each split belongs to."""
        return np.repeat(np.arange(self.n_trees), self.split_counts)

    @cached_property
    def split_number(self) -> Array:
        """(n_splits,) each split's number within its tree."""
        numbers: Array = np.arange(len(self.feature)) - self.tree_start[self.split_tree]
        return numbers

    @cached_property
    def is_category(self) -> Array:
        return np.asarray(np.isnan(self.threshold))

    @property
    def max_leaves(self) -> int:
        return int(self.split_counts.max(initial=0)) + 1

    def members_of(self, split: int) -> Array:
        return self.members[self.member_start[split] : self.member_start[split + 1]]

    def followed_by(self, later: "Forest") -> "Forest":
        """One forest that adds up both. `later` may read further features, and its base score is dropped."""
        arrays = {name: np.concatenate([getattr(self, name), getattr(later, name)]) for name in ARRAY_TYPES}
        for name in ("tree_start", "member_start"):
            arrays[name] = np.concatenate([getattr(self, name)[:-1], getattr(self, name)[-1] + getattr(later, name)])
        for name in ("leaf_cover", "leaf_id"):
            arrays[name] = arrays[name] if len(arrays[name]) == len(arrays["leaf_value"]) else np.empty(0)
        changes: dict[str, Any] = arrays | {"base_score": self.base_score, "n_features": later.n_features}
        return replace(self, **changes)

    def _check_sizes(self) -> None:
        n_splits = len(self.feature)
        _require(self.link in LINKS, "its output transform is unknown")
        _require(1 <= self.n_outputs <= MAX_OUTPUTS, f"it must have 1 to {MAX_OUTPUTS} outputs")
        for name in ("threshold", "missing_left", "left", "right", "gain"):
            _require(len(getattr(self, name)) == n_splits, f"{name} does not have one entry per split")
        _require(_are_offsets(self.tree_start, self.n_trees, n_splits), "the trees do not add up to its splits")
        _require(_are_offsets(self.member_start, n_splits, len(self.members)), "its category lists do not add up")
        _require(self.max_leaves - 1 <= MAX_SPLITS_PER_TREE, f"a tree has over {MAX_SPLITS_PER_TREE} splits")
        _require(len(self.leaf_value) == n_splits + self.n_trees, "leaf_value does not have one row per leaf")
        for name in ("leaf_cover", "leaf_id"):
            _require(len(getattr(self, name)) in (0, len(self.leaf_value)), f"{name} does not have one entry per leaf")

    def _check_values(self) -> None:
        width = self.leaf_value.shape[1]
        _require(1 <= width <= self.n_outputs, "its leaves do not match its outputs")
        _require(_in_range(self.tree_output, self.n_outputs - width + 1), "a tree adds to an output that is not there")
        _require(_in_range(self.feature, self.n_features), "a split reads a feature that is not there")
        for name in ("base_score", "leaf_value", "leaf_cover", "gain", "members", "divisor", "link_scale"):
            _require(np.isfinite(getattr(self, name)).all(), f"{name} holds a number that is not finite")
        _require(self.divisor > 0 and (self.leaf_cover >= 0).all(), "its divisor or a leaf's cover is negative")
        _require(self.link != "mean_variance" or self.n_outputs == 2, "a mean and a variance need two outputs")
        sizes = np.diff(self.member_start)
        _require(not sizes[~self.is_category].any(), "a numeric split lists categories")
        same_split = np.diff(np.repeat(np.arange(len(sizes)), sizes)) == 0
        _require((self.members[1:] > self.members[:-1])[same_split].all(), "a category list is not in ascending order")

    def _check_totals(self) -> None:
        with np.errstate(over="ignore"):
            largest_leaves = np.maximum.reduceat(np.abs(self.leaf_value).max(axis=1), self.leaf_start[:-1])
            largest_sum = np.abs(self.base_score).max() + largest_leaves.sum()
            largest_score = largest_sum / min(1, self.divisor) * max(1, abs(self.link_scale))
            _require(max(largest_score, self.leaf_cover.sum()) < MAX_TOTAL, "its scores or covers could overflow")

    def _check_children(self) -> None:
        """Children come after their parents and each is used once, so every tree is a tree."""
        children = np.concatenate([self.left, self.right])
        tree, parent = np.tile(self.split_tree, 2), np.tile(self.split_number, 2)
        size, is_leaf = self.split_counts[tree], children < 0
        in_range = np.where(is_leaf, ~children <= size, (parent < children) & (children < size))
        _require(in_range.all(), "a split's child is out of range or does not come after it")
        n_splits = len(self.feature)
        node = np.where(is_leaf, n_splits + self.leaf_start[tree] + ~children, self.tree_start[tree] + children)
        _require(np.bincount(node).max(initial=0) <= 1, "two splits share a child")


def _require(condition: bool | np.bool_, problem: str) -> None:
    if not condition:
        raise ModelError(f"The model is inconsistent: {problem}. Save it again from its source.")


def _in_range(values: Array, stop: int) -> bool:
    return bool(((values >= 0) & (values < stop)).all())


def _are_offsets(offsets: Array, count: int, total: int) -> bool:
    ends_fit = len(offsets) == count + 1 and offsets[0] == 0 and offsets[-1] == total
    return bool(ends_fit and (offsets[1:] >= offsets[:-1]).all())


def offsets_of(sizes: Array | list[int]) -> Array:
    """Where each of some consecutive runs starts, followed by their total size."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
