"""LightGBM's text format, and its fitted objects."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from treekiln.compiler.importers import pandas_columns
from treekiln.compiler.importers.inputs import (
    Imported,
    category_names,
    make_schema,
    numbered_classes,
    require,
    unknown_objective,
    unsupported,
    with_classes,
)
from treekiln.compiler.importers.trees import Nodes, build_forest, numbers_within, set_bits
from treekiln.core.aliases import Array
from treekiln.core.derived import MissingRange
from treekiln.core.errors import ModelError
from treekiln.core.forest import MAX_OUTPUTS, offsets_of

ZERO = float(np.float32(1e-35))  # LightGBM reads anything this small as 0.
IS_CATEGORY, DEFAULT_LEFT = 1, 2  # bits of a decision type; the next two say what is missing
NOTHING_MISSING, ZERO_MISSING, NAN_MISSING = range(3)
PIECE_TREES = 16  # One long call would hold the GIL, and with it a server's requests.

_PLAIN = "custom regression regression_l1 huber fair quantile mape lambdarank rank_xendcg"
_LINKS = {
    **dict.fromkeys(_PLAIN.split(), "identity"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "exp"),
    **dict.fromkeys(["binary", "multiclassova", "cross_entropy"], "sigmoid"),
    "multiclass": "softmax",
    "cross_entropy_lambda": "softplus",
}
_PANDAS_LINE = re.compile(r"^pandas_categorical:(.*)", re.MULTILINE)
_ENDS_OUTSIDE_PYTHON = ("\nend of parameters", "\nend of parser")

Fields = dict[str, str]


def from_object(fitted: Any) -> Imported:
    if isinstance(getattr(fitted, "boosters", None), list):
        raise ModelError("A CVBooster holds a model for each fold. Load one of its `boosters`.")
    if not hasattr(fitted, "model_to_string") and not getattr(fitted, "fitted_", False):
        raise ModelError(f"The {type(fitted).__name__} is not a fitted model. Give a Booster, or call fit first.")
    imported = from_text(getattr(fitted, "booster_", fitted).model_to_string())
    # With a custom objective, LightGBM's own classifier gives raw scores and no labels.
    has_labels = hasattr(fitted, "classes_") and not callable(fitted.objective_)
    return with_classes(imported, fitted.classes_) if has_labels else imported


def from_text(text: str) -> Imported:
    body, _, tail = (text.replace("\r\n", "\n") if "\r" in text else text).rpartition("\nend of trees")
    # Python adds the categories' names as the last line, so a file cut anywhere in its tail would be misread.
    require(_PANDAS_LINE.search(tail) or tail.rstrip().endswith(_ENDS_OUTSIDE_PYTHON), "it ends early")
    header, *trees = map(_fields, _blocks(body))
    n_outputs, n_columns = int(header["num_tree_per_iteration"]), int(header["max_feature_idx"]) + 1
    require(1 <= n_outputs <= MAX_OUTPUTS and len(trees) % n_outputs == 0, "its trees do not match its classes")
    require(len(header.get("tree_sizes", "").split()) in (0, len(trees)), "a tree is missing")
    if any(tree.get("is_linear", "0") != "0" for tree in trees):
        raise unsupported("it has linear leaves", "Train without linear_tree.")
    objective, *options = header.get("objective", "custom").split()
    if objective not in _LINKS:
        raise unknown_objective(objective)
    steepness = next((float(each.partition(":")[2]) for each in options if each.startswith("sigmoid:")), 1.0)
    n_averaged = max(1, len(trees) // n_outputs) if "average_output" in header else 1

    infos = header["feature_infos"].split(" ")
    require(len(infos) == n_columns, "the feature ranges do not match the features")
    nodes, zero_missing = _nodes(trees, n_columns)
    schema = make_schema(
        n_columns,
        header["feature_names"].split(" "),
        _category_columns(infos, tail),
        generated="Column_{}",
        by_code=True,
        derived=(MissingRange(columns=zero_missing.tolist(), low=-ZERO, high=ZERO),) if len(zero_missing) else (),
        classes=numbered_classes(n_outputs) if objective.startswith(("binary", "multiclass")) else None,
    )
    forest = build_forest(
        nodes,
        schema.n_features,
        link="signed_square" if "sqrt" in options else _LINKS[objective],
        link_scale=steepness / n_averaged,  # LightGBM's raw scores are the undivided sums.
        base_score=np.zeros(n_outputs),
        tree_output=np.arange(len(trees)) % n_outputs,
        category_rounding="truncate",
    )
    return Imported(forest, schema, "LightGBM")


def _blocks(body: str) -> Iterator[str]:
    """The header, then each tree. Unlike `split`, it lets other threads run in between."""
    start = 0
    while (end := body.find("\nTree=", start)) >= 0:
        yield body[start:end]
        start = end + 1
    yield body[start:]


def _fields(block: str) -> Fields:
    return {name: value for name, _, value in (line.partition("=") for line in block.split("\n"))}


def _column(trees: list[Fields], name: str, sizes: Array, dtype: type = np.float64) -> Array:
    """One field of all trees. Trees of one leaf leave some fields blank."""
    texts = [tree[name].strip() for tree, size in zip(trees, sizes, strict=True) if size]
    pieces = (" ".join(texts[start : start + PIECE_TREES]) for start in range(0, max(1, len(texts)), PIECE_TREES))
    values: Array = np.concatenate([np.fromstring(piece, dtype, sep=" ") for piece in pieces])
    counts = [text.count(" ") + 1 for text in texts]
    require(counts == sizes[sizes > 0].tolist() and len(values) == sizes.sum(), f"a tree's {name} has the wrong length")
    return values


def _nodes(trees: list[Fields], n_columns: int) -> tuple[Nodes, Array]:
    """All splits come first, then all leaves. Also return the columns that are read with zero as missing."""
    n_leaves = np.array([int(tree["num_leaves"]) for tree in trees], np.int64)
    require((n_leaves > 0).all(), "a tree has no leaves")
    n_splits = n_leaves - 1
    value = _column(trees, "leaf_value", n_leaves)
    feature, decision = (_column(trees, name, n_splits, np.int64) for name in ("split_feature", "decision_type"))
    require(((feature >= 0) & (feature < n_columns)).all(), "a split reads a feature that is not there")
    tree_of = np.repeat(np.arange(len(trees)), n_splits)
    first_split, first_leaf = offsets_of(n_splits)[:-1], len(feature) + offsets_of(n_leaves)[:-1]

    def children(name: str) -> Array:
        child = _column(trees, name, n_splits, np.int64)
        require(((child < n_splits[tree_of]) & (~child < n_leaves[tree_of])).all(), "a split's child is out of range")
        return np.where(child < 0, first_leaf[tree_of] + ~child, first_split[tree_of] + child)

    stated, is_category, mode = _column(trees, "threshold", n_splits), decision & IS_CATEGORY > 0, decision >> 2 & 3
    require(not np.isnan(stated).any(), "a threshold is not a number")
    require(((decision >= 0) & (decision >> 2 <= NAN_MISSING)).all(), "a split is of an unknown type")
    missing_left = np.where(mode == NOTHING_MISSING, stated >= 0, decision & DEFAULT_LEFT > 0) & ~is_category
    near_zero = np.where(stated < 0, np.nextafter(-ZERO, -1), ZERO)
    threshold = np.where(is_category, np.nan, np.where(np.abs(stated) <= ZERO, near_zero, stated))
    reads_derived = (mode == ZERO_MISSING) & ~is_category
    zero_missing, derived = np.unique(feature[reads_derived], return_inverse=True)
    feature[reads_derived] = n_columns + derived

    for tree in trees:
        if tree["num_leaves"] == "1":
            tree["leaf_count"] = "1"
    has_cover, has_gain = (all(name in tree for tree in trees) for name in ("leaf_count", "split_gain"))
    at_splits, at_leaves = (0, len(value)), (len(feature), 0)
    nodes = Nodes(
        roots=np.where(n_splits > 0, first_split, first_leaf),
        is_leaf=np.pad(np.ones(len(value), bool), at_leaves),
        left=np.pad(children("left_child"), at_splits),
        right=np.pad(children("right_child"), at_splits),
        feature=np.pad(feature, at_splits),
        threshold=np.pad(threshold, at_splits),
        missing_left=np.pad(missing_left, at_splits),
        value=np.pad(value, at_leaves)[:, None],
        leaf_id=np.pad(numbers_within(n_leaves), at_leaves),
        cover=np.pad(_column(trees, "leaf_count", n_leaves, np.int64), at_leaves).astype(float) if has_cover else None,
        gain=np.pad(_column(trees, "split_gain", n_splits), at_splits) if has_gain else None,
        members=_members(trees, np.flatnonzero(is_category), tree_of, stated),
    )
    return nodes, zero_missing


def _members(trees: list[Fields], splits: Array, tree_of: Array, stated: Array) -> dict[int, Array]:
    """A category split's threshold is the number of its bitset within the tree."""
    sets = {}
    for tree in np.unique(tree_of[splits]).tolist():
        bounds, words = (list(map(int, trees[tree][name].split())) for name in ("cat_boundaries", "cat_threshold"))
        require(bounds == sorted(bounds) and bounds[0] == 0 and bounds[-1] == len(words), "a category set is cut short")
        sets[tree] = {number: set_bits(words[bounds[number] : end]) for number, end in enumerate(bounds[1:])}
    return {split: sets[tree_of[split]].pop(stated[split]) for split in splits.tolist()}


def _category_columns(infos: list[str], tail: str) -> dict[int, dict[str, Any]]:
    declared = re.search(r"^\[categorical_feature: ([0-9,]+)\]", tail, re.MULTILINE)
    marked = set(map(int, declared[1].split(","))) if declared else set()
    is_category = np.array([at in marked or (info != "none" and info[0] != "[") for at, info in enumerate(infos)])
    if not (stored := _PANDAS_LINE.search(tail)):  # Nothing says whether the codes stood for other values.
        return {column: {} for column in np.flatnonzero(is_category).tolist()}
    lists = [category_names(each) for each in json.loads(stored[1]) or ()]
    owners = pandas_columns.find_owners(infos, is_category, lists)
    return {column: {"categories": () if number is None else lists[number]} for column, number in owners.items()}
