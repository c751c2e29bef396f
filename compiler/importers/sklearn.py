"""scikit-learn's fitted tree ensembles. It has no file format but pickle."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from treekiln.compiler.importers.inputs import (
    Imported,
    before_float32_cast,
    category_names,
    class_labels,
    make_schema,
    unsupported,
)
from treekiln.compiler.importers.trees import Nodes, build_forest, link_children, numbers_within, set_bits
from treekiln.core.aliases import Array
from treekiln.core.cells import is_missing
from treekiln.core.errors import ModelError
from treekiln.core.forest import Forest, offsets_of
from treekiln.core.schema import Schema

_SUPPORTED = "HistGradientBoosting, GradientBoosting, RandomForest, ExtraTrees or DecisionTree"


def from_object(fitted: Any) -> Imported:
    name, bases = type(fitted).__name__, {kind.__name__ for kind in type(fitted).__mro__}
    importers = {
        "BaseHistGradientBoosting": _histogram_boosting,
        "BaseGradientBoosting": _gradient_boosting,
        "ForestClassifier": _averaged,
        "ForestRegressor": _averaged,
        "BaseDecisionTree": _averaged,
    }
    importer = next((importer for base, importer in importers.items() if base in bases), None)
    if "Pipeline" in bases:
        raise unsupported("a pipeline's other steps are code", "Load pipeline[-1], and give it transformed rows.")
    if "BaseSearchCV" in bases:
        raise ModelError(f"A {name} is a search, not a model. Load its best_estimator_.")
    if "IsolationForest" in bases:
        raise unsupported("an isolation forest's score is not a sum of leaves", "Serve it in scikit-learn.")
    if importer is None:
        raise ModelError(f"A {name} cannot be loaded. Give a fitted {_SUPPORTED} classifier or regressor.")
    if not hasattr(fitted, "n_features_in_"):
        raise ModelError(f"The {name} is not fitted. Call fit first.")
    if not isinstance(getattr(fitted, "loss", ""), str):
        raise unsupported("its loss is a custom object", "Train with one of the named losses.")
    if hasattr(fitted, "classes_") and getattr(fitted, "n_outputs_", 1) > 1:
        raise unsupported("it classifies several outputs at once", "Train a model for each output.")
    if importer is not _histogram_boosting and getattr(fitted, "categorical_features", None) is not None:
        raise unsupported("its trees split on categories", "Encode them as numbers, or use HistGradientBoosting.")
    if len(getattr(fitted, "classes_", "ab")) < 2:
        raise ModelError(f"The {name} knows only one class. Train it on at least two.")
    return Imported(*importer(fitted), "scikit-learn")


def _schema(fitted: Any, categories: dict[int, dict[str, Any]], **fields: Any) -> Schema:
    classes = class_labels(fitted.classes_) if hasattr(fitted, "classes_") else None
    names = list(getattr(fitted, "feature_names_in_", ()))
    return make_schema(fitted.n_features_in_, names, categories, classes=classes, **fields)


def _averaged(fitted: Any) -> tuple[Forest, Schema]:
    nodes = _nodes([each.tree_ for each in getattr(fitted, "estimators_", [fitted])])
    if hasattr(fitted, "classes_") and nodes.value.sum(axis=1).max() > 1 + 1e-6:
        raise unsupported("its leaves hold counts, not fractions", "Train with scikit-learn 1.4 or newer.")
    if len(getattr(fitted, "classes_", ())) == 2:
        nodes = nodes._replace(value=nodes.value[:, 1:])
    n_trees, n_outputs = len(nodes.roots), nodes.value.shape[1]
    outputs: dict[str, Any] = {"link": "identity", "base_score": np.zeros(n_outputs), "tree_output": np.zeros(n_trees)}
    return build_forest(nodes, fitted.n_features_in_, divisor=n_trees, **outputs), _schema(fitted, {})


def _gradient_boosting(fitted: Any) -> tuple[Forest, Schema]:
    if fitted.init not in (None, "zero"):
        raise unsupported("it starts from a custom `init` estimator", "Train with init=None or init='zero'.")
    nodes, n_outputs = _nodes([each.tree_ for each in fitted.estimators_.ravel()]), fitted.estimators_.shape[1]
    forest = build_forest(
        nodes._replace(value=fitted.learning_rate * nodes.value),
        fitted.n_features_in_,
        link=_classifier_link(n_outputs) if hasattr(fitted, "classes_") else "identity",
        link_scale=2.0 if fitted.loss == "exponential" else 1.0,
        base_score=fitted._raw_predict_init(np.zeros((1, fitted.n_features_in_), np.float32))[0],
        tree_output=np.arange(len(nodes.roots)) % n_outputs,
    )
    return forest, _schema(fitted, {}, label_cut=math.nextafter(0.5, 0))  # A tie goes to the second class.


def _classifier_link(n_outputs: int) -> str:
    return "sigmoid" if n_outputs == 1 else "softmax"


def _nodes(trees: Sequence[Any]) -> Nodes:
    def column(name: str) -> Array:
        return np.concatenate([getattr(tree, name) for tree in trees])

    sizes, cover = np.array([tree.node_count for tree in trees]), column("weighted_n_node_samples")
    left, right = (link_children(column(name), sizes) for name in ("children_left", "children_right"))
    impurity = cover * column("impurity")
    return Nodes(
        roots=offsets_of(sizes)[:-1],
        is_leaf=left < 0,
        left=left,
        right=right,
        feature=column("feature"),
        threshold=before_float32_cast(column("threshold")),
        missing_left=column("missing_go_to_left"),
        value=column("value").reshape(len(cover), -1),
        leaf_id=numbers_within(sizes),
        cover=cover,
        gain=impurity - impurity[left] - impurity[right],
    )


def _known_categories(values: Array) -> tuple[str, ...]:
    known = [value for value in values.tolist() if not (isinstance(value, float) and math.isnan(value))]
    if any(is_missing(value) for value in known if not isinstance(value, str)):
        raise unsupported("it takes None for a category, unlike NaN", "Train with NaN there, or with a category dtype.")
    return category_names(known)


def _histogram_boosting(fitted: Any) -> tuple[Forest, Schema]:
    trees = [tree for round_ in fitted._predictors for tree in round_]
    sizes, flat = np.array([len(tree.nodes) for tree in trees]), np.concatenate([tree.nodes for tree in trees])
    tree_of, is_leaf = np.repeat(np.arange(len(trees)), sizes), flat["is_leaf"].astype(bool)
    is_category = flat["is_categorical"].astype(bool) & ~is_leaf
    columns, categories = np.arange(fitted.n_features_in_), {}
    if fitted._preprocessor is not None:  # It moves the category columns to the front.
        columns = np.argsort(~fitted.is_categorical_, kind="stable")
        for column, values in zip(
            columns.tolist(), fitted._preprocessor.named_transformers_["encoder"].categories_, strict=False
        ):
            categories[column] = {"categories": _known_categories(values)}
    nodes = Nodes(
        roots=offsets_of(sizes)[:-1],
        is_leaf=is_leaf,
        left=link_children(flat["left"], sizes),
        right=link_children(flat["right"], sizes),
        feature=columns[flat["feature_idx"]],
        threshold=np.where(is_category, np.nan, flat["num_threshold"]),
        missing_left=flat["missing_go_to_left"],
        value=flat["value"][:, None],
        leaf_id=numbers_within(sizes),
        cover=flat["count"],
        gain=flat["gain"],
        members={
            node: set_bits(trees[tree_of[node]].raw_left_cat_bitsets[flat["bitset_idx"][node]])
            for node in np.flatnonzero(is_category).tolist()
        },
    )
    n_outputs, regression_link = (
        len(fitted._predictors[0]),
        "exp" if fitted.loss in ("poisson", "gamma") else "identity",
    )
    forest = build_forest(
        nodes,
        fitted.n_features_in_,
        link=_classifier_link(n_outputs) if hasattr(fitted, "classes_") else regression_link,
        base_score=fitted._baseline_prediction.ravel(),
        tree_output=np.arange(len(trees)) % n_outputs,
    )
    return forest, _schema(fitted, categories)
