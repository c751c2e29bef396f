"""XGBoost's model document, which its JSON and UBJSON files both hold, and its fitted objects."""

import itertools
import math
from typing import Any

import numpy as np

from treekiln.compiler.importers import ubjson
from treekiln.compiler.importers.inputs import (
    Imported,
    before_float32_cast,
    below,
    category_names,
    make_schema,
    numbered_classes,
    require,
    unknown_objective,
    unsupported,
    with_classes,
)
from treekiln.compiler.importers.trees import Nodes, build_forest, link_children, numbers_within, zero_values
from treekiln.core.aliases import Array, Rounds
from treekiln.core.derived import MissingRange
from treekiln.core.errors import ModelError
from treekiln.core.forest import MAX_OUTPUTS, offsets_of

_PLAIN = (
    "reg:squarederror reg:linear reg:squaredlogerror reg:pseudohubererror reg:absoluteerror reg:quantileerror "
    "rank:ndcg rank:map rank:pairwise binary:logitraw"
)
_LINKS = {
    **dict.fromkeys(_PLAIN.split(), "identity"),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"], "exp"),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], "sigmoid"),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], "softmax"),
    "binary:hinge": "step",
}
MIN_PROBABILITY = np.float32(1e-6)

Document = dict[str, Any]


def from_object(fitted: Any, rounds: Rounds | None) -> Imported:
    """As in XGBoost, an estimator stops at the best round and a `Booster` uses every round."""
    is_booster = hasattr(fitted, "save_raw")
    if not is_booster and not (hasattr(fitted, "get_booster") and fitted.__sklearn_is_fitted__()):
        raise ModelError(f"The {type(fitted).__name__} is not a fitted model. Give a Booster, or call fit first.")
    document = ubjson.decode(bytes((fitted if is_booster else fitted.get_booster()).save_raw("ubj")))
    missing = getattr(fitted, "missing", None)
    imported = from_document(
        document, rounds or ("all" if is_booster else "best"), math.nan if missing is None else missing
    )
    is_multilabel = imported.forest.n_outputs > 1 and imported.forest.link != "softmax"
    return with_classes(imported, fitted.classes_) if hasattr(fitted, "classes_") and not is_multilabel else imported


def from_document(document: Document, rounds: Rounds, missing: float = math.nan) -> Imported:
    learner, version = document["learner"], [int(part) for part in document["version"]]
    booster, sizes, objective = (
        learner["gradient_booster"],
        learner["learner_model_param"],
        learner["objective"]["name"],
    )
    if booster["name"] == "gblinear":
        raise unsupported("it is a linear booster, with no trees", "Train with booster='gbtree'.")
    if objective not in _LINKS:
        raise unknown_objective(objective)
    model = booster.get("gbtree", booster)["model"]
    n_columns, n_outputs = int(sizes["num_feature"]), max(int(sizes["num_class"]), int(sizes.get("num_target", 1)), 1)
    require(n_outputs <= MAX_OUTPUTS, f"it has over {MAX_OUTPUTS} outputs")
    trees, tree_output = model["trees"], np.array(model["tree_info"], np.int64)
    weights = np.array(booster.get("weight_drop", model.get("weight_drop", np.ones(len(trees)))), np.float32)
    n_stated = int(model["gbtree_model_param"]["num_trees"])
    require(len(trees) == len(tree_output) == len(weights) == n_stated, "a tree is missing")
    require(((tree_output >= 0) & (tree_output < n_outputs)).all(), "a tree adds to an output that is not there")
    n_trees = _trees_in_best_rounds(learner, model, n_outputs) if rounds == "best" else len(trees)
    require(n_trees >= 0, "its rounds do not match its trees")

    is_classifier = objective.startswith("multi:") or (
        objective in ("binary:logistic", "binary:hinge") and n_outputs == 1
    )
    schema = make_schema(
        n_columns,
        learner.get("feature_names") or (),
        _category_columns(learner.get("feature_types") or [], model),
        generated="f{}",
        by_code=True,
        classes=numbered_classes(n_outputs) if is_classifier else None,
        derived=_missing_ranges(missing, n_columns),
        absent_is_missing=True,
    )
    nodes = _nodes(trees[:n_trees], weights[:n_trees], n_outputs)
    is_sorted = objective == "reg:quantileerror" and version >= [3, 4]
    forest = build_forest(
        nodes._replace(feature=nodes.feature + schema.n_features - n_columns),
        schema.n_features,
        link="sorted" if is_sorted else _LINKS[objective],
        base_score=np.broadcast_to(_base_margin(sizes["base_score"], _LINKS[objective], version), n_outputs),
        tree_output=tree_output[:n_trees],
        category_rounding="float32_floor",
    )
    return Imported(forest, schema, "XGBoost")


def _trees_in_best_rounds(learner: Document, model: Document, n_outputs: int) -> int:
    best = learner.get("attributes", {}).get("best_iteration")
    if best is None:
        return len(model["trees"])
    require(int(best) >= 0, "its best iteration is negative")
    if "iteration_indptr" in model:
        return int(model["iteration_indptr"][: int(best) + 2][-1])
    if "num_parallel_tree" in model["gbtree_model_param"]:
        return (int(best) + 1) * n_outputs * int(model["gbtree_model_param"]["num_parallel_tree"])
    # Before 1.6 a round's size is not stored, but an output's parallel trees stand together.
    if n_outputs > 1:
        return (int(best) + 1) * n_outputs * list(model["tree_info"]).index(1)
    return int(learner["attributes"].get("best_ntree_limit", int(best) + 1))


def _base_margin(text: str, link: str, version: list[int]) -> Array:
    """The base score is stored on the scale of predictions, except for multiclass models."""
    base = np.array(text.strip("[]").split(","), np.float32)
    if link == "sigmoid":
        base = base.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY) if version >= [3, 2] else base
        return np.asarray(-np.log(1 / base - 1))
    return np.log(base) if link == "exp" else base


def _missing_ranges(missing: float, n_columns: int) -> tuple[MissingRange, ...]:
    if math.isnan(missing):
        return ()
    value = np.array(missing, np.float32)
    if np.isinf(value):
        raise unsupported("it reads infinity as missing", "Load its get_booster(), and give NaN in place of infinity.")
    low, high = -float(before_float32_cast(-value)), float(before_float32_cast(value))
    return (MissingRange(columns=tuple(range(n_columns)), low=low, high=high),)


def _nodes(trees: list[Document], weights: Array, n_outputs: int) -> Nodes:
    sizes = np.array([len(tree["left_children"]) for tree in trees], np.int64)
    require((sizes > 0).all(), "a tree has no nodes")

    def column(name: str, dtype: type) -> Array:
        require([len(tree[name]) for tree in trees] == sizes.tolist(), f"a tree's {name} has the wrong length")
        return np.concatenate([np.empty(0, dtype), *(np.asarray(tree[name], dtype) for tree in trees)])

    starts, conditions = offsets_of(sizes), column("split_conditions", np.float32)
    yes, no = column("left_children", np.int64), column("right_children", np.int64)
    is_leaf = yes == -1
    kind = column("split_type", np.int64) if all("split_type" in tree for tree in trees) else np.zeros(len(yes))
    require(np.isin(kind, (0, 1)).all(), "a split is of an unknown type")
    is_category, members = (kind == 1) & ~is_leaf, _members(trees, starts)
    require(members.keys() >= set(np.flatnonzero(is_category).tolist()), "a category split has no set")

    if any(int(tree["tree_param"].get("size_leaf_vector", 1)) > 1 for tree in trees):
        value = zero_values(len(yes), n_outputs)
        for tree, start, stop in zip(trees, starts[:-1], starts[1:], strict=True):
            leaves = np.flatnonzero(is_leaf[start:stop])
            name, rows = ("leaf_weights", no[start + leaves]) if "leaf_weights" in tree else ("base_weights", leaves)
            require((rows >= 0).all(), "a leaf's values are out of range")
            value[start + leaves] = np.asarray(tree[name], np.float32).reshape(-1, n_outputs)[rows]
    else:
        value = conditions[:, None]
    has_statistics = all(len(tree.get("sum_hessian", ())) for tree in trees)
    yes, no = link_children(yes, sizes), link_children(no, sizes)
    return Nodes(
        roots=starts[:-1],
        is_leaf=is_leaf,
        left=np.where(is_category, no, yes),  # XGBoost sends a set's members right.
        right=np.where(is_category, yes, no),
        feature=column("split_indices", np.int64),
        threshold=np.where(is_category, np.nan, before_float32_cast(below(conditions))),
        missing_left=column("default_left", bool) != is_category,
        value=value.astype(np.float32) * np.repeat(weights, sizes)[:, None],
        leaf_id=numbers_within(sizes),
        cover=column("sum_hessian", np.float32) if has_statistics else None,
        gain=column("loss_changes", np.float32) if has_statistics else None,
        members=members,
    )


def _members(trees: list[Document], starts: Array) -> dict[int, Any]:
    members = {}
    for tree, start in zip(trees, starts.tolist(), strict=False):
        sets = (tree.get(name, ()) for name in ("categories_nodes", "categories_segments", "categories_sizes"))
        end = 0
        for node, first, size in zip(*sets, strict=True):
            is_inside = 0 <= node < len(tree["left_children"]) and end <= first <= first + size <= len(
                tree["categories"]
            )
            require(is_inside, "a category set is out of range")
            end = first + size
            members[start + int(node)] = np.array(tree["categories"][first:end], np.float64)
    return members


def _category_columns(types: list[str], model: Document) -> dict[int, dict[str, Any]]:
    """Releases from 3.1 on store a frame's categories. With none stored there, the model was trained on numbers."""
    stored = model["cats"]["enc"] if "cats" in model else None
    return {
        column: {"categories": _category_values(stored[column]) if stored else ()}
        for column, kind in enumerate(types)
        if kind == "c" and (stored is None or len(stored))
    }


def _category_values(stored: Document) -> tuple[str, ...]:
    values = np.asarray(stored["values"])
    if "offsets" not in stored:
        return category_names(values.tolist())
    text, offsets = values.astype(np.uint8).tobytes(), list(stored["offsets"])
    # XGBoost 3.1 and 3.2 count characters but store that many bytes, so other than ASCII the names are lost.
    if not text.isascii():
        return ()
    require(offsets == sorted(offsets) and offsets[-1:] in ([], [len(text)]), "its category names are cut short")
    return tuple(text[start:stop].decode() for start, stop in itertools.pairwise(offsets))
