"""CatBoost's models, once read from either of its formats.

Splits refer to one list of conditions: each float feature's borders, then each one-hot feature's values, then each
CTR's borders. A CTR is a target statistic, looked up by a hash of categories. A true condition goes right.
"""

from typing import Any, NamedTuple

import numpy as np

from treekiln.compiler.importers.inputs import (
    Imported,
    before_float32_cast,
    class_labels,
    make_schema,
    numbered_classes,
    require,
    unknown_objective,
    unsupported,
)
from treekiln.compiler.importers.trees import Nodes, build_forest, numbers_within, zero_values
from treekiln.core.aliases import Array
from treekiln.core.derived import KeyPart, Lookup
from treekiln.core.forest import MAX_OUTPUTS, offsets_of
from treekiln.core.lookups import MULTIPLIER

CTR_TYPES = ("Borders", "Buckets", "BinarizedTargetMeanValue", "FloatTargetMeanValue", "Counter", "FeatureFreq")
EMPTY_SLOT = np.uint64(2**64 - 1)
MAX_DEPTH = 16
ABSENT_CLASS = -1e30  # a raw score whose probability is exactly 0

_PLAIN = (
    "RMSE MAE Quantile MAPE Lq Huber Expectile LogCosh MultiRMSE MultiRMSEWithMissingValues MultiQuantile "
    "LogLinQuantile Cox SurvivalAft YetiRank YetiRankPairwise PairLogit PairLogitPairwise QueryRMSE QuerySoftMax "
    "QueryCrossEntropy GroupQuantile LambdaMart StochasticFilter StochasticRank"
)
_CLASSIFIERS = {
    "MultiClass": "softmax",
    **dict.fromkeys(["Logloss", "CrossEntropy", "Focal", "MultiClassOneVsAll"], "sigmoid"),
}
_LINKS = {
    **dict.fromkeys(_PLAIN.split(), "identity"),
    **dict.fromkeys(["MultiLogloss", "MultiCrossEntropy"], "sigmoid"),
    **dict.fromkeys(["Poisson", "Tweedie"], "exp"),
    **_CLASSIFIERS,
    "RMSEWithUncertainty": "mean_variance",
}


class Feature(NamedTuple):
    column: int
    name: str
    cuts: Any = ()  # a float feature's borders, or a category feature's one-hot values
    missing_is_true: bool = False


class CtrTable(NamedTuple):
    keys: Array
    counts: Array  # a row per key
    denominator: int


class Ctr(NamedTuple):
    key: tuple[tuple[str, int, float], ...]  # a `KeyPart` test, a feature's number among its kind, and an operand
    kind: str
    table: CtrTable
    target_border: int
    formula: Any  # prior numerator, prior denominator, shift and scale
    borders: Any


class Trees(NamedTuple):
    """Nodes in any order."""

    roots: Array
    condition: Array  # -1 at a leaf
    left: Array
    right: Array
    leaf: Array  # the row of `leaf_values`
    leaf_id: Array


class Description(NamedTuple):
    floats: dict[int, Feature]  # by number among their kind, in the file's order
    categories: dict[int, Feature]
    ctrs: list[Ctr]
    trees: Trees
    leaf_values: Array  # (n_leaves, n_outputs)
    leaf_weights: Array
    scale: float
    bias: Array
    info: dict[str, Any]


def oblivious_trees(conditions: Array, depths: Array) -> Trees:
    """A tree's first condition gives the lowest bit of its leaf number, so its last is the root's."""
    require(
        ((depths >= 0) & (depths <= MAX_DEPTH)).all() and depths.sum() == len(conditions), "a tree's depth is wrong"
    )
    require((conditions >= 0).all(), "a split's condition is out of range")
    sizes = (2 << depths) - 1
    starts, tree = offsets_of(sizes), np.repeat(np.arange(len(depths)), sizes)
    place = numbers_within(sizes) + 1  # in a heap
    level = np.frexp(place)[1] - 1
    is_split = level < depths[tree]
    condition = np.full(len(place), -1)
    condition[is_split] = conditions[(offsets_of(depths)[tree + 1] - 1 - level)[is_split]]
    left, leaf_id = starts[tree] + 2 * place - 1, np.where(is_split, 0, place - (1 << depths[tree]))
    return Trees(starts[:-1], condition, left, left + 1, offsets_of(1 << depths)[tree] + leaf_id, leaf_id)


def convert(model: Description) -> Imported:
    features = [*model.floats.values(), *model.categories.values()]
    names = {feature.column: feature.name for feature in features}
    if len(names) == len(features) <= max(names):
        raise unsupported("some of its columns are not recorded", "Save it without calling drop_unused_features.")
    require(sorted(names) == list(range(len(features))), "its features do not add up to its columns")
    n_outputs, trees = model.leaf_values.shape[1], model.trees
    require(1 <= n_outputs <= MAX_OUTPUTS and len(model.bias) in (1, n_outputs), "its outputs do not match its leaves")
    link, is_classifier = _link(model.info, n_outputs)
    classes, outputs = _classes(model.info, n_outputs) if is_classifier else (None, np.arange(n_outputs))
    lookups, ctr_features = _lookups(model, len(features))
    schema = make_schema(
        len(features),
        [names[column] for column in range(len(features))],
        {
            feature.column: {"encoding": "hash", "known_hashes": _known_hashes(model, number)}
            for number, feature in model.categories.items()
        },
        derived=lookups,
        classes=classes,
        label_cut=float(model.info.get("binclass_probability_threshold", 0.5)),
    )

    cut_lists = [np.asarray(each.cuts, np.float32) for each in model.floats.values()]
    cut_lists += [np.asarray(each.cuts, np.int32) for each in model.categories.values()]
    cut_lists += [np.asarray(ctr.borders, np.float32) for ctr in model.ctrs]
    cuts = np.concatenate([*cut_lists, [0.0]], dtype=np.float64)  # The last entry is what leaves index.
    owner = np.repeat(np.arange(len(cut_lists) + 1), [*map(len, cut_lists), 1])
    require((trees.condition < len(cuts) - 1).all() and not np.isnan(cuts).any(), "a split's condition is out of range")
    is_one_hot = (owner >= len(model.floats)) & (owner < len(features))
    threshold = np.where(is_one_hot, np.nan, before_float32_cast(cuts))[trees.condition]
    missing_right = np.array([each.missing_is_true for each in features] + [False] * (len(model.ctrs) + 1))
    owner, is_one_hot, is_leaf = owner[trees.condition], is_one_hot[trees.condition], trees.condition < 0

    width = len(classes) if classes and n_outputs > 1 else n_outputs
    value, base_score = zero_values(len(owner), width), np.full(width, ABSENT_CLASS)
    value[:, outputs], base_score[outputs] = model.scale * model.leaf_values[trees.leaf], model.bias
    nodes = Nodes(
        roots=trees.roots,
        is_leaf=is_leaf,
        left=np.where(is_one_hot, trees.right, trees.left),
        right=np.where(is_one_hot, trees.left, trees.right),
        feature=np.array([each.column for each in features] + ctr_features + [0])[owner],
        threshold=threshold,
        missing_left=~is_one_hot & ~missing_right[owner],
        value=value,
        leaf_id=trees.leaf_id,
        cover=model.leaf_weights[trees.leaf] if len(model.leaf_weights) else None,
        gain=None,
        members=dict(zip(np.flatnonzero(is_one_hot).tolist(), cuts[trees.condition[is_one_hot], None], strict=True)),
    )
    forest = build_forest(
        nodes, schema.n_features, link=link, base_score=base_score, tree_output=np.zeros(len(trees.roots))
    )
    return Imported(forest, schema, "CatBoost")


def _link(info: dict[str, Any], n_outputs: int) -> tuple[str, bool]:
    """Also return whether the outputs are classes."""
    loss = (info.get("loss_function") or info.get("params", {}).get("loss_function") or {"type": "RMSE"})["type"]
    if loss.startswith("PythonUserDefined"):  # Without labels, nothing in a file says that it is a classifier's.
        loss = "RMSE" if "class_params" not in info else "Logloss" if n_outputs == 1 else "MultiClass"
    if loss not in _LINKS:
        raise unknown_objective(loss)
    return _LINKS[loss], loss in _CLASSIFIERS


def _classes(info: dict[str, Any], n_outputs: int) -> tuple[tuple[Any, ...], Array]:
    """Also return each output's class. A model can be told of classes that its training data lacked."""
    stored = info.get("class_params", {})
    count = len(stored.get("class_names") or ()) or max(stored.get("classes_count", 0), n_outputs)
    require(count <= MAX_OUTPUTS, f"it has over {MAX_OUTPUTS} classes")
    names = class_labels(stored.get("class_names") or numbered_classes(count))
    if stored.get("class_label_type") == "Boolean":
        names = tuple(str(name).lower() in ("true", "1") for name in names)
    elif stored.get("class_label_type") == "Float":  # Whole ones are written without a point.
        names = tuple(map(float, names))
    outputs = stored["class_to_label"] if 1 < n_outputs < len(names) else range(n_outputs)
    require(
        len(set(outputs) & set(range(len(names)))) == len(outputs) == n_outputs, "its classes do not match its leaves"
    )
    return names, np.array(outputs, np.int64)


def _known_hashes(model: Description, number: int) -> list[int]:
    """A feature's one-hot values, and those in its own CTR tables, whose keys' hash can be undone."""
    tables = {id(ctr.table): ctr.table.keys for ctr in model.ctrs if ctr.key == (("value", number, 0),)}
    undone = [(keys * np.uint64(pow(int(MULTIPLIER), -2, 2**64))).astype(np.int32) for keys in tables.values()]
    return list(np.unique(np.concatenate([np.asarray(model.categories[number].cuts, np.int32), *undone])).tolist())


def _lookups(model: Description, n_columns: int) -> tuple[tuple[Lookup, ...], list[int]]:
    """One lookup serves all CTRs of one key. Also return each CTR's feature."""
    by_key: dict[Any, list[int]] = {}
    for number, ctr in enumerate(model.ctrs):
        by_key.setdefault(ctr.key, []).append(number)
    lookups = []
    for key, numbers in by_key.items():
        ctrs = [model.ctrs[number] for number in numbers]
        keys = np.unique(np.concatenate(list({id(ctr.table): ctr.table.keys for ctr in ctrs}.values())))
        values = zero_values(len(keys) + 1, len(ctrs))
        for place, ctr in enumerate(ctrs):
            values[:, place] = _ctr_values(ctr, keys)
        lookups.append(Lookup.of([_key_part(model, *part) for part in key], keys, values))
    order = [number for numbers in by_key.values() for number in numbers]
    return tuple(lookups), (n_columns + np.argsort(order)).tolist()


def _key_part(model: Description, test: Any, number: int, operand: float) -> KeyPart:
    if test != "above":
        return KeyPart(column=model.categories[number].column, test=test, operand=operand)
    feature, border = model.floats[number], float(before_float32_cast(np.float32(operand)))
    return KeyPart(column=feature.column, test=test, operand=border, if_missing=feature.missing_is_true)


def _ctr_values(ctr: Ctr, keys: Array) -> Array:
    """For each key, then for any other."""
    counts = np.zeros((len(keys) + 1, ctr.table.counts.shape[1]))
    counts[np.searchsorted(keys, ctr.table.keys)] = ctr.table.counts
    if ctr.kind in ("Counter", "FeatureFreq"):
        good, total = counts[:, 0], np.array(ctr.table.denominator)
    elif ctr.kind.endswith("MeanValue"):
        good, total = counts.T
    else:
        require(ctr.kind in CTR_TYPES and 0 <= ctr.target_border < counts.shape[1], "a CTR is of an unknown type")
        good = counts[:, ctr.target_border] if ctr.kind == "Buckets" else counts[:, ctr.target_border + 1 :].sum(axis=1)
        total = counts.sum(axis=1)
    numerator, denominator, shift, scale = np.array(ctr.formula, np.float32)
    values: Array = ((good.astype(np.float32) + numerator) / (total.astype(np.float32) + denominator) + shift) * scale
    return values
