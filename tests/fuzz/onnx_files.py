"""Damaged ONNX files: small graphs of each tree operator, changed as documents and then serialised."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from .mutations import mutate_bytes, mutate_document

WORDS = [
    "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "LEAF", "NONE", "SOFTMAX",
    "LOGISTIC", "SOFTMAX_ZERO", "AVERAGE", "Identity", "Cast", "Exp", "Mul", "Div", "ZipMap", "X", "Y", "cast",
    "scores", "factor", "base_values", "classlabels_int64s",
]  # fmt: skip
NODES = {
    "nodes_treeids": [0] * 7 + [1],
    "nodes_nodeids": [0, 1, 2, 3, 4, 5, 6, 0],
    "nodes_modes": ["BRANCH_LEQ", "BRANCH_EQ", "LEAF", "LEAF", "BRANCH_EQ", "LEAF", "LEAF", "LEAF"],
    "nodes_featureids": [0, 1, 0, 0, 1, 0, 0, 0],
    "nodes_values": [0.5, 1.0, 0.0, 0.0, 3.0, 0.0, 0.0, 0.0],
    "nodes_truenodeids": [2, 3, 0, 0, 3, 0, 0, 0],
    "nodes_falsenodeids": [1, 4, 0, 0, 5, 0, 0, 0],
    "nodes_missing_value_tracks_true": [1] + [0] * 7,
}
SECOND_GENERATION = {
    "tree_roots": [0, 1],
    "nodes_modes": np.array([0, 6], np.uint8),
    "nodes_featureids": [0, 1],
    "nodes_splits": np.array([0.5, 0], np.float32),
    "nodes_truenodeids": [0, 1],
    "nodes_trueleafs": [1, 1],
    "nodes_falsenodeids": [1, 2],
    "nodes_falseleafs": [0, 1],
    "membership_values": np.array([1, 5, np.nan], np.float32),
    "leaf_targetids": [0, 1, 0],
    "leaf_weights": np.array([1, 2, 3], np.float32),
    "n_targets": 2,
    "aggregate_function": 1,
    "post_transform": 0,
}


def _first_generation(prefix, outputs, **attributes):
    records = {"treeids": [0, 0, 0, 1], "nodeids": [2, 3, 5, 0], "ids": outputs, "weights": [0.1, 0.2, 0.3, 0.4]}
    return NODES | {f"{prefix}_{name}": values for name, values in records.items()} | attributes


def _graph(operator, attributes, outputs, after=(("Identity", ["scores"], ["Y"]),)):
    nodes = [["Cast", ["X"], ["cast"], {"to": TensorProto.FLOAT}], [operator, ["cast"], outputs, attributes]]
    return {
        "nodes": nodes + [[*node, {}] for node in after],
        "constants": {"factor": np.array([2.0], np.float32)},
        "input": {"type": TensorProto.DOUBLE, "shape": [-1, 2]},
        "outputs": [*outputs[:-1], "Y"],
    }


GRAPHS = [
    _graph(
        "TreeEnsembleClassifier",
        _first_generation(
            "class", [0, 1, 2, 0], classlabels_strings=list("abc"), base_values=[0.1] * 3, post_transform="SOFTMAX"
        ),
        ["label", "scores"],
    ),
    _graph(
        "TreeEnsembleClassifier",
        _first_generation("class", [0] * 4, classlabels_int64s=[3, 7], post_transform="NONE"),
        ["label", "scores"],
    ),
    _graph(
        "TreeEnsembleRegressor",
        _first_generation("target", [0] * 4, n_targets=1, aggregate_function="AVERAGE", base_values=np.ones(1)),
        ["scores"],
        [("Div", ["scores", "factor"], ["a"]), ("Exp", ["a"], ["b"]), ("Mul", ["b", "factor"], ["Y"])],
    ),
    _graph("TreeEnsemble", SECOND_GENERATION, ["scores"]),
]


def _serialised(graph):
    nodes = []
    for operator, inputs, outputs, attributes in graph["nodes"]:
        stored = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        }
        nodes.append(helper.make_node(operator, inputs, outputs, domain="ai.onnx.ml" * ("Tree" in operator), **stored))
    first = helper.make_tensor_value_info("X", graph["input"]["type"], graph["input"]["shape"])
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in graph["outputs"]]
    constants = [numpy_helper.from_array(value, name) for name, value in graph["constants"].items()]
    return helper.make_model(helper.make_graph(nodes, "trees", [first], outputs, constants)).SerializeToString()


def damaged_onnx(rng):
    graph = rng.choice(GRAPHS)
    if rng.random() < 0.15:
        return mutate_bytes(rng, _serialised(graph))
    while True:
        changed = mutate_document(rng, graph, WORDS)
        try:
            return _serialised(changed)
        except Exception:  # Protocol buffers are typed, so not every document can be written.
            continue
