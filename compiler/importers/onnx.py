"""ONNX tree ensembles, of both operator generations, as ONNX Runtime computes them."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from treekiln.compiler.importers.inputs import (
    Imported,
    before_float32_cast,
    below,
    class_labels,
    make_schema,
    require,
    unsupported,
)
from treekiln.compiler.importers.onnx_graph import Effect, TreeOperator, find_tree_operator
from treekiln.compiler.importers.trees import MAX_GROWTH, MAX_LEAF_VALUES, Nodes, build_forest, walk, zero_values
from treekiln.core.aliases import Array
from treekiln.core.forest import MAX_OUTPUTS

LEQ, LT, GTE, GT, EQ, NEQ, MEMBER, LEAF = range(8)
_MODES = {f"BRANCH_{name}": mode for mode, name in enumerate(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])} | {"LEAF": LEAF}
_AGGREGATES = dict(enumerate(["AVERAGE", "SUM", "MIN", "MAX"]))
_TRANSFORMS = dict(enumerate(["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]))
_LINKS = {"NONE": "identity", "SOFTMAX": "softmax", "LOGISTIC": "sigmoid", "SOFTMAX_ZERO": "softmax_zero"}
_NATIVE_FILE = "Load its own library's file instead."

Attributes = dict[str, Any]


class _Graph(NamedTuple):
    """Either operator's trees: nodes in any order, and leaf records."""

    roots: Array
    mode: Array  # (n_nodes,), like the next six
    feature: Array
    operand: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    node_id: Array
    members: dict[int, list[float]]
    record_node: Array  # (n_records,), like the next two
    record_output: Array
    record_weight: Array


def from_bytes(content: bytes) -> Imported:
    operator = find_tree_operator(content)
    stored = operator.attributes
    aggregate, transform = stored.get("aggregate_function", "SUM"), stored.get("post_transform", "NONE")
    if transform in (1, 2):  # ONNX Runtime has these two the other way round from the standard.
        raise unsupported("runtimes disagree on which of its transforms is SOFTMAX and which LOGISTIC", _NATIVE_FILE)
    aggregate, transform = _AGGREGATES.get(aggregate, aggregate), _TRANSFORMS.get(transform, transform)
    if aggregate not in ("SUM", "AVERAGE") or transform not in _LINKS:
        raise unsupported(f"it uses {transform if aggregate in ('SUM', 'AVERAGE') else aggregate}", _NATIVE_FILE)
    graph = _second_generation(stored) if operator.name == "TreeEnsemble" else _first_generation(stored)
    labels = None
    if operator.name == "TreeEnsembleClassifier":
        labels = class_labels(stored.get("classlabels_strings") or stored["classlabels_int64s"])
    n_outputs = len(labels) if labels else stored["n_targets"]
    require(1 <= n_outputs <= MAX_OUTPUTS, f"it must have 1 to {MAX_OUTPUTS} outputs")
    require(((graph.record_output >= 0) & (graph.record_output < n_outputs)).all(), "a leaf's output is out of range")
    base, label_cut = np.asarray(stored.get("base_values", ()), np.float64), 0.5
    if labels and not _label_follows_scores(stored, graph, n_outputs, transform):
        raise unsupported("runtimes disagree on the label when a class gets no score", _NATIVE_FILE)
    if labels and n_outputs == 2:
        graph, n_outputs, label_cut = _two_labels(graph, base, transform, operator.reads_float64)
    elif n_outputs == 1 and (transform != "NONE" or len(np.unique(graph.record_node)) < len(graph.record_node)):
        raise unsupported("runtimes disagree on a single output with a transform or repeated leaves", _NATIVE_FILE)
    effect = operator.effect
    if effect != Effect() and (labels or transform != "NONE"):
        raise unsupported("its graph changes the scores after their transform or their label", _NATIVE_FILE)
    require(len(base) in (0, n_outputs), "its base values do not match its outputs")

    nodes, tree_output = _with_values(_nodes(graph, operator), graph, n_outputs)
    n_columns = operator.n_columns or int(graph.feature[graph.mode != LEAF].max(initial=0)) + 1
    schema = make_schema(n_columns, (), {}, classes=labels, label_cut=label_cut)
    divisor = max(1, len(graph.roots)) if aggregate == "AVERAGE" else 1
    forest = build_forest(
        nodes,
        n_columns,
        may_share=True,
        link="exp" if effect.then_exp else _LINKS[transform],
        link_scale=effect.scale,
        divisor=divisor,
        base_score=divisor * (effect.shift / effect.scale + (base if len(base) else np.zeros(n_outputs))),
        tree_output=tree_output,
        category_rounding="exact" if operator.reads_float64 else "float32",
    )
    return Imported(forest, schema, "ONNX")


def _label_follows_scores(stored: Attributes, graph: _Graph, n_labels: int, transform: str) -> bool:
    """ONNX Runtime picks the label among the classes that a row's leaves name, though the others score 0."""
    has_base = len(stored.get("base_values", ())) > 0
    if n_labels == 2 and not graph.record_output.any():
        if not has_base:
            return True
        n_labels = 1
    if n_labels > 2 and (transform != "SOFTMAX_ZERO" if has_base else (graph.record_weight >= 0).all()):
        return True
    tree = np.unique(stored["nodes_treeids"], return_inverse=True)[1]
    node, output = np.divmod(np.unique(graph.record_node * n_labels + graph.record_output), n_labels)
    pairs, n_naming = np.unique(tree[node] * n_labels + output, return_counts=True)
    in_every_leaf = n_naming == np.bincount(tree, graph.mode == LEAF)[pairs // n_labels]
    return len(np.unique(pairs[in_every_leaf] % n_labels)) == n_labels


def _two_labels(graph: _Graph, base: Array, transform: str, in_float64: bool) -> tuple[_Graph, int, float]:
    """Exporters lay out binary models in several ways. Return the graph, its outputs and the labels' cut."""
    weights, second = graph.record_weight, graph.record_output == 1
    if not second.any() and len(base) < 2 and transform in ("NONE", "LOGISTIC"):
        if (weights < 0).any():
            return graph, 1, 0.0 if transform == "NONE" else 0.5
        if transform == "LOGISTIC":
            return graph, 1, 1 / (1 + math.exp(-0.5))
        return graph, 1, 0.5 if in_float64 or base.any() else _majority(float(weights.max()), len(graph.roots))
    # With both columns, the label says only whether the second is positive.
    if second.any() and not len(base) and transform in ("NONE", "LOGISTIC"):
        graph = graph._replace(record_output=0 * graph.record_output, record_weight=weights * second)
        return graph, 1, 0.0 if transform == "NONE" else 0.5
    if 2 * second.sum() == len(second) and not len(base) and transform == "SOFTMAX":
        are_opposite = np.allclose(np.sort(weights[second]), np.sort(-weights[~second]), atol=1e-6)
        if are_opposite:  # as boosters make them
            return graph, 2, 0.5
    raise unsupported("runtimes disagree on its layout of two classes", _NATIVE_FILE)


def _majority(vote: float, n_trees: int) -> float:
    """The cut near 0.5 that settles a forest's tied votes as ONNX Runtime's float32 sum does."""
    n_losing = int((np.cumsum(np.full(n_trees, vote, np.float32)) <= 0.5).sum())
    return max(n_losing * vote, min(0.5, (n_losing + 1) * vote - 1e-12)) if n_losing < n_trees else 0.5


def _first_generation(stored: Attributes) -> _Graph:
    trees, ids = stored["nodes_treeids"], stored["nodes_nodeids"]
    keys = trees << 32 | ids
    order = np.argsort(keys)
    require(((trees | ids) >> 31 == 0).all() and len(np.unique(keys)) == len(keys), "its node ids are not distinct")

    def find(trees: Array, ids: Array) -> Array:
        require(len(trees) == len(ids), "its arrays differ in length")
        found = order[np.searchsorted(keys, trees << 32 | ids, sorter=order).clip(max=len(keys) - 1)]
        return np.where((stored["nodes_treeids"][found] == trees) & (stored["nodes_nodeids"][found] == ids), found, -1)

    prefix = "class" if "class_ids" in stored else "target"
    record_node = find(stored[f"{prefix}_treeids"], stored[f"{prefix}_nodeids"])
    require((record_node >= 0).all(), "a leaf record names no node")
    return _Graph(
        roots=np.sort(np.unique(trees, return_index=True)[1]),
        mode=np.array([_MODES[name] for name in stored["nodes_modes"]]),
        feature=stored["nodes_featureids"],
        operand=stored["nodes_values"],
        if_true=find(trees, stored["nodes_truenodeids"]),
        if_false=find(trees, stored["nodes_falsenodeids"]),
        missing_is_true=stored.get("nodes_missing_value_tracks_true", np.zeros(len(ids))) != 0,
        node_id=ids,
        members={},
        record_node=record_node,
        record_output=stored[f"{prefix}_ids"],
        record_weight=stored[f"{prefix}_weights"],
    )


def _second_generation(stored: Attributes) -> _Graph:
    """The leaves follow the splits."""
    mode, n_leaves = stored["nodes_modes"], len(stored["leaf_weights"])
    require((mode <= MEMBER).all() and (stored["tree_roots"] < len(mode)).all(), "a node is of an unknown kind")

    def children(side: str) -> Array:
        ids, is_leaf = stored[f"nodes_{side}nodeids"], stored[f"nodes_{side}leafs"] != 0
        require(len(ids) == len(is_leaf) == len(mode), "its arrays differ in length")
        in_range = (ids >= 0) & (ids < np.where(is_leaf, n_leaves, len(mode)))
        return np.pad(np.where(in_range, ids + len(mode) * is_leaf, -1), (0, n_leaves))

    listed = stored.get("membership_values", np.empty(0))
    sets = [each[:-1].tolist() for each in np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)[:-1]]
    if (np.floor(listed) < listed).any():
        raise unsupported("runtimes disagree on sets with fractional members", _NATIVE_FILE)
    return _Graph(
        roots=stored["tree_roots"],
        mode=np.pad(mode, (0, n_leaves), constant_values=LEAF),
        feature=np.pad(stored["nodes_featureids"], (0, n_leaves)),
        operand=np.pad(stored["nodes_splits"], (0, n_leaves)),
        if_true=children("true"),
        if_false=children("false"),
        missing_is_true=np.pad(stored.get("nodes_missing_value_tracks_true", np.zeros(len(mode))) != 0, (0, n_leaves)),
        node_id=np.pad(np.arange(n_leaves), (len(mode), 0)),
        members=dict(zip(np.flatnonzero(mode == MEMBER).tolist(), sets, strict=True)),
        record_node=len(mode) + np.arange(n_leaves),
        record_output=stored["leaf_targetids"],
        record_weight=stored["leaf_weights"],
    )


def _nodes(graph: _Graph, operator: TreeOperator) -> Nodes:
    require(len({len(each) for each in graph[1:8]}) == 1, "its arrays differ in length")
    require(len({len(each) for each in graph[-3:]}) == 1, "its leaf records differ in length")
    graph = _with_sets(graph)
    if not all(map(math.isfinite, itertools.chain(*graph.members.values()))):
        raise unsupported("it tests for equality with infinity or NaN", _NATIVE_FILE)
    mode, operand = graph.mode, graph.operand.astype(np.float64)
    threshold = np.where(np.isin(mode, (LT, GTE)), below(operand), operand)
    threshold = threshold if operator.reads_float64 else before_float32_cast(threshold)
    require(not np.isnan(operand[mode < MEMBER]).any(), "a threshold is not a number")
    true_is_left = np.isin(mode, (LEQ, LT, MEMBER))
    return Nodes(
        roots=graph.roots,
        is_leaf=mode == LEAF,
        left=np.where(true_is_left, graph.if_true, graph.if_false),
        right=np.where(true_is_left, graph.if_false, graph.if_true),
        feature=graph.feature,
        threshold=np.where(mode == MEMBER, np.nan, threshold),
        missing_left=graph.missing_is_true == true_is_left,
        value=np.empty(0),
        leaf_id=graph.node_id,
        cover=None,
        gain=None,
        members=graph.members,
    )


def _with_sets(graph: _Graph) -> _Graph:
    """Make tests of equality into sets. A chain of them with one destination, as LightGBM exports, is one set."""
    is_unequal, is_single = graph.mode == NEQ, np.isin(graph.mode, (EQ, NEQ))
    if_true, if_false = np.where(is_unequal, (graph.if_false, graph.if_true), (graph.if_true, graph.if_false))
    missing_is_true, members = graph.missing_is_true & ~is_unequal, dict(graph.members)  # NaN is unequal to anything.
    following = if_false.copy()
    continues = is_single & is_single[following] & (following >= 0) & (np.bincount(following + 1)[following + 1] == 1)
    continues &= (if_true[following] == if_true) & (graph.feature[following] == graph.feature)
    continues &= ~np.isin(following, np.concatenate([if_true[graph.mode != LEAF], graph.roots]))
    for head in np.setdiff1d(np.flatnonzero(is_single), following[continues]).tolist():
        chain = [head]
        while continues[chain[-1]]:
            chain.append(following[chain[-1]])
        members[head], if_false[head] = graph.operand[chain].tolist(), following[chain[-1]]
        if missing_is_true[chain].any() and not missing_is_true[head]:
            raise unsupported("runtimes disagree on a chain of equality tests that differ on NaN", _NATIVE_FILE)
    mode = np.where(is_single, MEMBER, graph.mode)
    return graph._replace(
        mode=mode, if_true=if_true, if_false=if_false, missing_is_true=missing_is_true, members=members
    )


def _with_values(nodes: Nodes, graph: _Graph, n_outputs: int) -> tuple[Nodes, Array]:
    """Also return each tree's output. Boosted trees each add to one, and then a value per leaf is enough."""
    node, tree, _ = walk(nodes, may_share=True)
    output_of, tree_output = np.full(len(graph.mode), -1), np.zeros(len(graph.roots), np.int64)
    output_of[graph.record_node] = graph.record_output
    adds = nodes.is_leaf[node] & (output_of[node] >= 0)
    tree_output[tree[adds]] = output_of[node[adds]]
    is_scalar = (output_of[graph.record_node] == graph.record_output).all()
    is_scalar &= (tree_output[tree[adds]] == output_of[node[adds]]).all()
    value = zero_values(len(graph.mode), 1 if is_scalar else n_outputs)
    copies, sizes = np.bincount(node, minlength=len(value))[list(nodes.members)], list(map(len, nodes.members.values()))
    is_modest = (
        copies @ sizes <= MAX_GROWTH * (sum(sizes) + len(value)) and len(node) * value.shape[1] <= MAX_LEAF_VALUES
    )
    require(is_modest, "too many of its splits share children")
    np.add.at(value, (graph.record_node, graph.record_output * (not is_scalar)), graph.record_weight)
    return nodes._replace(value=value), tree_output * is_scalar
