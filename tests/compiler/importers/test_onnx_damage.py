"""A damaged ONNX file is refused, or else gives a model that works."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper

import treekiln as tk
from treekiln.core.errors import ModelError, TreekilnError

ROWS = np.array([[0.0, 1], [1, 1], [1, 2], [np.nan, np.nan]])
FIRST = {
    "nodes_treeids": [0] * 5,
    "nodes_nodeids": [0, 1, 2, 3, 4],
    "nodes_modes": ["BRANCH_LEQ", "BRANCH_EQ", "LEAF", "LEAF", "LEAF"],
    "nodes_featureids": [0, 1, 0, 0, 0],
    "nodes_values": [0.5, 1.0, 0.0, 0.0, 0.0],
    "nodes_truenodeids": [2, 3, 0, 0, 0],
    "nodes_falsenodeids": [1, 4, 0, 0, 0],
    "nodes_missing_value_tracks_true": [0] * 5,
    "class_treeids": [0] * 3,
    "class_nodeids": [2, 3, 4],
    "class_ids": [0, 1, 2],
    "class_weights": [1.0, 2.0, 3.0],
    "classlabels_strings": ["a", "b", "c"],
    "base_values": [0.1, 0.2, 0.3],
    "post_transform": "SOFTMAX",
}
SECOND = {
    "tree_roots": [0],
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
}
BOTH = pytest.mark.parametrize("stored", [FIRST, SECOND], ids=["first", "second"])


def make_file(stored, width=2, **changes):
    operator, names = ("TreeEnsembleClassifier", ["label", "Y"]) if stored is FIRST else ("TreeEnsemble", ["Y"])
    attributes = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in (stored | changes).items()
    }
    node = helper.make_node(operator, ["X"], names, domain="ai.onnx.ml", **attributes)
    first, *outputs = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width]) for name in ["X", *names])
    return helper.make_model(helper.make_graph([node], "trees", [first], outputs)).SerializeToString()


def is_refused(content):
    try:
        model = tk.load(content)
    except TreekilnError:
        return True
    rows = np.zeros((3, len(model.feature_names)))
    assert len(model.predict(rows)) == len(model.predict(rows, "label" if model.classes else "leaf")) == 3
    assert model.describe()["n_trees"] == tk.load(model.to_bytes()).n_trees
    return False


@BOTH
def test_a_truncated_file_never_predicts_differently(stored):
    content = make_file(stored)
    expected = tk.load(content).predict(ROWS)
    for size in range(len(content)):
        if not is_refused(content[:size]):
            assert_array_equal(tk.load(content[:size]).predict(ROWS), expected)


@BOTH
def test_attributes_of_the_wrong_kind(stored):
    wrong = [None, -1, 2**62, 0.5, "text", ["text"], [0.5] * 3, [2**62] * 2, [-1] * 5, np.zeros(0), np.full(3, np.inf)]
    refused = [is_refused(make_file(stored, **{name: value})) for name in stored for value in wrong]
    assert 0 < sum(refused) < len(refused)


@BOTH
def test_a_list_of_the_wrong_length_is_refused(stored):
    for name, value in stored.items():
        if not np.isscalar(value) and name not in ("tree_roots", "membership_values"):
            for changed in (value[:1], value[:-1], np.append(value, value[-1:]).tolist()):
                assert is_refused(make_file(stored, **{name: changed})), name


@pytest.mark.parametrize(
    ("stored", "changes"),
    [
        (FIRST, {"nodes_falsenodeids": [1, 0, 0, 0, 0]}),
        (FIRST, {"nodes_falsenodeids": [1, 1, 0, 0, 0]}),
        (FIRST, {"nodes_falsenodeids": [1, 9, 0, 0, 0]}),
        (FIRST, {"nodes_nodeids": [0, 1, 2, 3, 3]}),
        (FIRST, {"nodes_featureids": [0, 2, 0, 0, 0]}),
        (FIRST, {"nodes_featureids": [-1, 1, 0, 0, 0]}),
        (FIRST, {"class_ids": [0, 1, 3]}),
        (FIRST, {"class_nodeids": [2, 3, 9]}),
        (SECOND, {"nodes_falsenodeids": [0, 2]}),
        (SECOND, {"nodes_falsenodeids": [1, 3]}),
        (SECOND, {"tree_roots": [-1]}),
        (SECOND, {"tree_roots": [2]}),
        (SECOND, {"membership_values": np.array([1, 5], np.float32)}),
        (SECOND, {"n_targets": 2**40}),
    ],
)
def test_cycles_and_numbers_out_of_range_are_refused(stored, changes):
    with pytest.raises(ModelError, match="damaged"):
        tk.load(make_file(stored, **changes))


def test_a_small_file_cannot_stand_for_a_huge_model():
    members, leaves = np.append(np.arange(9000), np.nan).astype(np.float32), np.ones(300, np.float32)
    shared = make_file(
        SECOND, tree_roots=[0] * 900, membership_values=members, leaf_weights=leaves, leaf_targetids=[0] * 300
    )
    with pytest.raises(ModelError, match="too many of its splits share"):
        tk.load(shared)


def test_a_huge_claimed_width_is_refused():
    with pytest.raises(TreekilnError, match="the limit is"):
        tk.load(make_file(FIRST, width=2**40))
