"""Hand-built graphs of both operator generations, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from parity import assert_same_leaves, hard_rows

import treekiln as tk
from treekiln.core.errors import ModelError

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
CUTS = [0.1, -2.0, 0.0, 1.0, 3.0, np.inf, -np.inf]
ROWS = hard_rows(np.random.default_rng(0).choice([*CUTS[:5], 2.0, np.nan], (99, 2)), {0: CUTS, 1: CUTS})
N_SPLITS, N_LEAVES = 6, 7


def make_graph(operator, attributes, dtype=np.float32, before=(), after=(), constants=()):
    """`before` leads from X to "in", and `after` from "scores" to "out"."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    scores = element if operator == "TreeEnsemble" else TensorProto.FLOAT
    outputs, names = [helper.make_tensor_value_info("out" if after else "scores", scores, None)], ["scores"]
    if operator == "TreeEnsembleClassifier":
        label = TensorProto.STRING if "classlabels_strings" in attributes else TensorProto.INT64
        outputs, names = [helper.make_tensor_value_info("label", label, None), *outputs], ["label", *names]
    trees = helper.make_node(operator, ["in" if before else "X"], names, domain="ai.onnx.ml", **attributes)
    inputs = [helper.make_tensor_value_info("X", element, [None, 2])]
    stored = [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in dict(constants).items()]
    graph = helper.make_graph([*before, trees, *after], "trees", inputs, outputs, stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5 if operator == "TreeEnsemble" else 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def random_splits(rng, modes):
    """Each split's mode, feature, operand, NaN flag and two children. Leaves follow the splits."""
    for split in range(N_SPLITS):
        mode, children = str(rng.choice(modes)), rng.permutation([2 * split + 1, 2 * split + 2]).tolist()
        operand = rng.choice(CUTS[:5] if mode in ("EQ", "NEQ") else CUTS)
        yield mode, int(rng.integers(2)), operand, int(rng.integers(2)), *children


def first_generation(seed=0, modes=MODES, dtype=np.float32, n_trees=3, outputs=(0,), weights=None, **attributes):
    """`weights` gives a leaf's weight from its id and output. A classifier is made if there are labels."""
    rng, nodes, records = np.random.default_rng(seed), [], []
    for tree in range(n_trees):
        ids = rng.permutation(N_SPLITS + N_LEAVES).tolist()
        for split, (mode, feature, operand, flag, yes, no) in enumerate(random_splits(rng, modes)):
            nodes.append((tree, ids[split], f"BRANCH_{mode}", feature, operand, flag, ids[yes], ids[no]))
        for leaf in ids[N_SPLITS : N_SPLITS + N_LEAVES]:
            nodes.append((tree, leaf, "LEAF", 0, 0.0, 0, 0, 0))
            drawn = [(output, weights(leaf, output) if weights else rng.normal()) for output in outputs]
            records += [(tree, leaf, output, float(weight)) for output, weight in drawn if weight is not None]
    is_classifier = any(name.startswith("classlabels") for name in attributes)
    prefix = "class" if is_classifier else "target"
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    stored = {f"nodes_{name}": [node[n] for node in nodes] for n, name in enumerate(names.split())}
    for n, name in enumerate(["treeids", "nodeids", "ids", "weights"]):
        stored[f"{prefix}_{name}"] = [record[n] for record in records]
    if dtype == np.float64:
        for name in ("nodes_values", f"{prefix}_weights"):
            stored[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(stored.pop(name)))
    if is_classifier:
        return "TreeEnsembleClassifier", stored | attributes
    return "TreeEnsembleRegressor", {**stored, "n_targets": max(outputs) + 1, **attributes}


def second_generation(seed=0, modes=MODES, dtype=np.float32, n_trees=3, n_targets=1, members=(), **attributes):
    """With one target, a leaf's weight is its id."""
    rng, nodes = np.random.default_rng(seed), []
    for tree in range(n_trees):
        for mode, *test, yes, no in random_splits(rng, modes):
            sides = [
                (n + tree * N_SPLITS, 0) if n < N_SPLITS else (n - N_SPLITS + tree * N_LEAVES, 1) for n in (yes, no)
            ]
            nodes.append(([*MODES, "MEMBER"].index(mode), *test, *sides[0], *sides[1]))
    names = "modes featureids splits missing_value_tracks_true truenodeids trueleafs falsenodeids falseleafs"
    stored = {f"nodes_{name}": [node[n] for node in nodes] for n, name in enumerate(names.split())}
    n_leaves, n_sets = n_trees * N_LEAVES, stored["nodes_modes"].count(6)
    stored["leaf_weights"] = np.arange(n_leaves) if n_targets == 1 else rng.normal(size=n_leaves)
    if n_sets:
        stored["membership_values"] = np.ravel([[*rng.choice(members, 3, False), np.nan] for _ in range(n_sets)])
    for name in stored.keys() & {"nodes_modes", "nodes_splits", "leaf_weights", "membership_values"}:
        stored[name] = numpy_helper.from_array(np.array(stored[name], np.uint8 if name == "nodes_modes" else dtype))
    stored |= {"tree_roots": list(range(0, len(nodes), N_SPLITS)), "n_targets": n_targets}
    return "TreeEnsemble", {**stored, "leaf_targetids": rng.integers(n_targets, size=n_leaves).tolist(), **attributes}


def check(graph, dtype=np.float32, rows=ROWS):
    """Return the model and ONNX Runtime's scores."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    with np.errstate(over="ignore"):
        cast = rows.astype(dtype)
    *labels, scores = onnxruntime.InferenceSession(graph.SerializeToString(), options).run(None, {"X": cast})
    scores = scores[:, -1] if scores.shape[1] == 1 + len(labels) else scores
    for model in (tk.load(graph), tk.load(tk.load(graph).to_bytes())):
        for given in (rows, cast):
            assert_allclose(model.predict(given), scores, rtol=2e-6, atol=1e-6)  # ONNX Runtime adds in float32.
            if labels:
                assert_array_equal(model.predict(given, "label"), labels[0])
    return model, scores


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), ["EQ", "NEQ"], MODES], ids="-".join)
def test_rows_reach_the_same_leaves(modes, dtype):
    for seed in range(6):  # One tree whose weights are its leaves' ids makes ONNX Runtime name the leaf.
        first = first_generation(seed, modes, dtype, n_trees=1, weights=lambda leaf, _: leaf)
        for trees in (first, second_generation(seed, modes, dtype, n_trees=1)):
            model, leaves = check(make_graph(*trees, dtype), dtype)
            assert_same_leaves(model, ROWS, leaves)


def equality_chain(flags, operand=0.1):
    """The first three tests share their true child."""
    stored = {
        "nodes_treeids": [0] * 7,
        "nodes_nodeids": range(7),
        "nodes_modes": ["BRANCH_EQ"] * 4 + ["LEAF"] * 3,
        "nodes_featureids": [0] * 7,
        "nodes_values": [1.0, 3.0, operand, -2.0, 0.0, 0.0, 0.0],
        "nodes_missing_value_tracks_true": [*flags, 0, 0, 0],
        "nodes_truenodeids": [4, 4, 4, 5, 0, 0, 0],
        "nodes_falsenodeids": [1, 2, 3, 6, 0, 0, 0],
    }
    leaves = {"target_treeids": [0] * 3, "target_nodeids": [4, 5, 6], "target_ids": [0] * 3, "n_targets": 1}
    return make_graph("TreeEnsembleRegressor", {**stored, **leaves, "target_weights": [4.0, 5.0, 6.0]})


@pytest.mark.parametrize("flags", [[0, 0, 0, 0], [1, 1, 1, 1], [1, 0, 0, 0], [0, 0, 0, 1]], ids=str)
def test_chains_of_equality_tests(flags):
    model, leaves = check(equality_chain(flags))
    assert_same_leaves(model, ROWS, leaves)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("members", [[1, 2, 3, 5], [0, 31, 32, 33, 1000, 2**24], [-3, -1, 0, 1, 64]], ids=str)
def test_sets(members, dtype):
    rows = np.random.default_rng(0).choice([*members, 4, -2, 65, np.nan], (300, 2))
    for seed in range(3):
        check(make_graph(*second_generation(seed, ["MEMBER", "LEQ"], dtype, members=members), dtype), dtype, rows)


def test_a_tree_of_one_leaf():
    leaves = {
        f"nodes_{side}{name}": [int(name == "leafs")] * 6 for side in ("true", "false") for name in ("nodeids", "leafs")
    }
    check(make_graph(*second_generation(n_trees=1, leaf_weights=numpy_helper.from_array(np.ones(7, "f")), **leaves)))


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("aggregate", ["AVERAGE", "SUM"])
def test_aggregates_and_transforms(aggregate, transform):
    settings = {"aggregate_function": aggregate, "post_transform": transform, "outputs": (0, 1, 2)}
    check(make_graph(*first_generation(base_values=[0.5, -1.0, 2.0], **settings)))
    check(make_graph(*first_generation(weights=lambda leaf, n: leaf / 3 - 2.1 if (leaf + n) % 3 else None, **settings)))
    numbered = {"aggregate_function": int(aggregate == "SUM"), "post_transform": TRANSFORMS.index(transform)}
    if transform in ("NONE", "SOFTMAX_ZERO"):
        check(make_graph(*second_generation(n_targets=3, **numbered)))


def test_one_target_with_a_base_value():
    check(make_graph(*first_generation(base_values=[2.5], aggregate_function="AVERAGE")))


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int32])
def test_float32_thresholds_with_other_input(dtype):
    rows = ROWS if dtype == np.float64 else np.random.default_rng(0).integers(-3, 5, (99, 2))
    check(make_graph(*first_generation(outputs=(0, 1, 2), classlabels_int64s=[4, 2, 9]), dtype), dtype, rows)


USUAL_LAYOUTS = [((0,), 0), ((0,), 1), ((0, 1), 0), ((0, 1, 2), 0), ((0, 1, 2), 3)]  # and base values
WEIGHTS = {
    "signed": lambda leaf, output: np.sin(leaf + 7 * output),
    "positive": lambda leaf, output: np.sin(leaf + 7 * output) ** 2 / 3,
    "negative": lambda leaf, output: -1 - np.sin(leaf + 7 * output) ** 2,
    "sparse": lambda leaf, output: np.sin(leaf) ** 2 / 2 if leaf % 2 == (output > 0) else None,
    "sparse negative": lambda leaf, output: -(np.sin(leaf) ** 2) - 0.1 if leaf % 3 == output else None,
}


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize(
    ("n_labels", "outputs"), [(2, (0,)), (2, (1,)), (2, (0, 0)), (2, (0, 1)), (3, (0, 1, 2)), (3, (0, 2))]
)
def test_a_classifier_is_reproduced_or_refused(n_labels, outputs, transform, weights):
    for base in ({}, {"base_values": [0.1]}, {"base_values": [0.2, -0.1, 0.3][:n_labels]}):
        for labels in ({"classlabels_int64s": range(n_labels)}, {"classlabels_strings": ["z", "é", "a"][:n_labels]}):
            settings = {"outputs": outputs, "weights": WEIGHTS[weights], "post_transform": transform}
            graph = make_graph(*first_generation(**settings, **base, **labels))
            is_usual = transform in ("NONE", "LOGISTIC") and "sparse" not in weights
            if is_usual and (outputs, len(base.get("base_values", ()))) in USUAL_LAYOUTS:
                check(graph)
                continue
            try:
                tk.load(graph)
            except ModelError:
                continue
            check(graph)


def node(operator, inputs, output, **attributes):
    return helper.make_node(operator, inputs.split(), [output], **attributes)


@pytest.mark.parametrize(
    "after",
    [
        [node("Identity", "scores", "a"), node("Cast", "a", "out", to=TensorProto.FLOAT)],
        [node("Exp", "scores", "out")],
        [node("Div", "scores four", "a"), node("Exp", "a", "out")],
        [node("Mul", "scores four", "out")],
        [node("Div", "scores four", "a"), node("Exp", "a", "b"), node("Mul", "b four", "out")],
    ],
)
def test_operators_after_the_trees(after):
    check(make_graph(*first_generation(), after=after, constants={"four": [4]}))


def test_a_cast_before_the_trees():
    before = [node("Cast", "X", "in", to=TensorProto.FLOAT)]
    check(make_graph(*first_generation(), np.float64, before=before), np.float64)


CLASSIFIER = first_generation(classlabels_int64s=[0, 1])
REFUSED = [
    *((name, make_graph(*first_generation(aggregate_function=name))) for name in ("MIN", "MAX")),
    ("MIN", make_graph(*second_generation(aggregate_function=2))),
    *(("SOFTMAX", make_graph(*second_generation(n_targets=3, post_transform=number))) for number in (1, 2)),
    ("PROBIT", make_graph(*first_generation(outputs=(0, 1), post_transform="PROBIT"))),
    ("single output", make_graph(*first_generation(post_transform="LOGISTIC"))),
    ("single output", make_graph(*first_generation(outputs=(0, 0)))),
    ("no score", make_graph(*first_generation(outputs=(1,), classlabels_int64s=[0, 1]))),
    ("two classes", make_graph(*first_generation(base_values=[0.1, 0.2], classlabels_int64s=[0, 1]))),
    ("differ on NaN", equality_chain([0, 1, 0, 0])),
    ("infinity", equality_chain([0] * 4, np.inf)),
    ("no score", make_graph(*first_generation(outputs=(0, 2), classlabels_int64s=[0, 1, 2]))),
    ("fractional", make_graph(*second_generation(modes=["MEMBER"], members=[1, 2, 2.5]))),
    ("'Abs'", make_graph(*first_generation(), before=[node("Abs", "X", "in")])),
    ("changes the input", make_graph(*first_generation(), before=[node("Exp", "X", "in")])),
    ("changes the input", make_graph(*first_generation(), before=[node("Cast", "X", "in", to=TensorProto.INT64)])),
    ("'Relu'", make_graph(*first_generation(), after=[node("Relu", "scores", "out")])),
    ("'Cast'", make_graph(*first_generation(), after=[node("Cast", "scores", "out", to=TensorProto.INT64)])),
    ("'Exp'", make_graph(*first_generation(), after=[node("Exp", "scores", "out", domain="custom")])),
    ("float16", make_graph(*second_generation(), np.float16)),
    ("scores", make_graph(*CLASSIFIER, after=[node("Exp", "scores", "out")])),
    ("labels", make_graph(*CLASSIFIER, after=[node("Mul", "label four", "out")], constants={"four": [4]})),
]


@pytest.mark.parametrize(("reason", "graph"), REFUSED, ids=[reason for reason, _ in REFUSED])
def test_refusals_give_the_reason_and_a_cure(reason, graph):
    with pytest.raises(ModelError, match=f"cannot be reproduced exactly.*{reason}.*own library's file"):
        tk.load(graph)


def test_explain_says_that_cover_is_unknown():
    with pytest.raises(ModelError, match="how much training data reached each leaf"):
        tk.load(make_graph(*first_generation())).explain(ROWS)
