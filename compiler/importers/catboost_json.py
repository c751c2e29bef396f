"""Read CatBoost's JSON export."""

import json
from typing import Any

import numpy as np

from treekiln.compiler.importers.catboost import (
    EMPTY_SLOT,
    Ctr,
    CtrTable,
    Description,
    Feature,
    Trees,
    oblivious_trees,
)
from treekiln.compiler.importers.inputs import require, unsupported

Document = dict[str, Any]


def read(document: Document) -> Description:
    features, info = document["features_info"], dict(document.get("model_info", {}))
    for name in ("params", "class_params", "loss_function"):
        if isinstance(info.get(name), str):
            info[name] = json.loads(info[name])
    if features.get("text_features") or features.get("embedding_features") or features.get("estimated_features"):
        raise unsupported("it has text or embedding features", "Train without them.")
    scale, bias = document.get("scale_and_bias", (1, 0))
    trees, values, weights = (_oblivious if "oblivious_trees" in document else _nested)(document)
    tables = {name: _table(table) for name, table in (document.get("ctr_data") or {}).items()}
    if tables:
        _refuse_lost_tables(info)
    return Description(
        floats={each["feature_index"]: _feature(each, "borders") for each in features.get("float_features") or ()},
        categories={
            each["feature_index"]: _feature(each, "values") for each in features.get("categorical_features") or ()
        },
        ctrs=[_ctr(each, tables) for each in features.get("ctrs") or ()],
        trees=trees,
        leaf_values=values,
        leaf_weights=np.array(weights, np.float64),
        scale=float(scale),
        bias=np.array(bias or 0, np.float64).ravel(),
        info=info,
    )


def _feature(stored: Document, cuts: str) -> Feature:
    is_true = stored.get("nan_value_treatment") == "AsTrue"
    return Feature(stored["flat_feature_index"], stored.get("feature_id", ""), stored.get(cuts) or (), is_true)


def _condition(split: Document) -> int:
    require(type(split["split_index"]) is int and split["split_index"] >= 0, "a split's condition is out of range")
    return int(split["split_index"])


def _oblivious(document: Document) -> tuple[Trees, Any, list[float]]:
    stored = document["oblivious_trees"]
    levels = [list(map(_condition, tree.get("splits") or ())) for tree in stored]
    values = [np.reshape(tree["leaf_values"], (1 << len(each), -1)) for tree, each in zip(stored, levels, strict=True)]
    weights = [weight for tree in stored for weight in tree.get("leaf_weights") or ()]
    require(all(each.size for each in values), "a tree has no leaves")
    require(len(weights) in (0, sum(map(len, values))), "its leaf weights do not match its leaves")
    conditions = np.array([index for each in levels for index in each], np.int64)
    return oblivious_trees(conditions, np.array(list(map(len, levels)))), np.concatenate(values, dtype=float), weights


def _nested(document: Document) -> tuple[Trees, Any, list[float]]:
    nodes: list[tuple[int, int, int, int, int]] = []
    values: list[Any] = []
    weights: list[float] = []

    def add(node: Document, first_leaf: int) -> int:
        if "split" in node:
            # CatBoost numbers a leaf before the leaves under its sibling.
            sides = sorted(["left", "right"], key=lambda side: "split" in node[side])
            children = {side: add(node[side], first_leaf) for side in sides}
            nodes.append((_condition(node["split"]), children["left"], children["right"], 0, 0))
        else:
            nodes.append((-1, 0, 0, len(values), len(values) - first_leaf))
            values.append(node["value"])
            weights.extend([node["weight"]] if "weight" in node else [])
        return len(nodes) - 1

    roots = np.array([add(tree, len(values)) for tree in document["trees"]], np.int64)
    require(len(weights) in (0, len(values)), "its leaf weights do not match its leaves")
    return Trees(roots, *np.array(nodes, np.int64).T), np.array(values, np.float64).reshape(len(values), -1), weights


def _table(stored: Document) -> CtrTable:
    records = np.array(stored["hash_map"], object).reshape(-1, stored["hash_stride"])
    keys = np.array([int(key) for key in records[:, 0]], np.uint64)
    used = keys != EMPTY_SLOT
    return CtrTable(keys[used], records[used, 1:].astype(np.float64), stored.get("counter_denominator", 0))


def _ctr(stored: Document, tables: dict[str, CtrTable]) -> Ctr:
    formula = [stored[name] for name in ("prior_numerator", "prior_denomerator", "shift", "scale")]  # sic
    key = tuple(map(_key_part, stored["elements"]))
    table = tables[stored["identifier"]]
    return Ctr(key, stored["ctr_type"], table, stored["target_border_idx"], formula, stored.get("borders") or ())


def _key_part(element: Document) -> tuple[str, int, float]:
    if element["combination_element"] == "float_feature":
        return "above", element["float_feature_index"], element["border"]
    if element["combination_element"] == "cat_feature_exact_value":
        return "equal", element["cat_feature_index"], element["value"]
    require(element["combination_element"] == "cat_feature_value", "a CTR has an unknown element")
    return "value", element["cat_feature_index"], 0


def _refuse_lost_tables(info: Document) -> None:
    """Two tables of one type share a name in JSON, and only one is written."""
    settings = info.get("params", {}).get("cat_feature_params", {})
    per_feature = (settings.get("per_feature_ctrs") or {}).values()
    for ctrs in (settings.get("simple_ctrs"), settings.get("combinations_ctrs"), *per_feature):
        kinds = [ctr["ctr_type"] for ctr in ctrs or ()]
        if len(set(kinds)) < len(kinds):
            raise unsupported("its JSON export has lost a CTR table", "Save it as .cbm instead.")
