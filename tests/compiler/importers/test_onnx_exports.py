"""What the standard exporters write, against ONNX Runtime."""

import catboost
import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pytest
import skl2onnx
import xgboost
from numpy.testing import assert_allclose
from onnxmltools.convert.common.data_types import FloatTensorType
from parity import hard_rows
from sklearn import ensemble, pipeline, preprocessing, tree

import treekiln as tk
from treekiln.core.errors import ModelError

rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=(400, 3)), rng.integers(12, size=400)]).astype(np.float32)
SCORE = X[:, 0] + X[:, 1] * X[:, 2] + (X[:, 3] % 3 == 0) + rng.normal(size=400)
GAPPY = np.where(rng.random(X.shape) < 0.1, np.nan, X)
BINARY, THREE = (SCORE > 0).astype(int), np.digitize(SCORE, [-0.5, 0.5])
TARGETS = {
    "regression": np.abs(SCORE),
    "binary": BINARY,
    "multiclass": THREE,
    "binary numbers": np.array([3, 8])[BINARY],
    "binary text": np.array(["no", "yes"])[BINARY],
    "multiclass text": np.array(["b", "a", "é"])[THREE],
}
FOREST_MODE = {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}
INPUT = [("X", FloatTensorType([None, 4]))]


def check(graph, labels=True):
    (node,) = (node for node in graph.graph.node if node.op_type.startswith("TreeEnsemble"))
    stored = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    values = stored.get("nodes_values") or onnx.numpy_helper.to_array(stored["nodes_values_as_tensor"])
    rows = hard_rows(X, {n: np.unique(np.compress(np.equal(stored["nodes_featureids"], n), values)) for n in range(4)})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    runtime = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    with np.errstate(over="ignore"):
        cast = rows.astype(np.float32)
    *expected_labels, expected = runtime.run(None, {runtime.get_inputs()[0].name: cast})
    model = tk.load(graph.SerializeToString())
    if isinstance(expected, list):
        expected = np.array([[row[name] for name in model.classes] for row in expected])
    expected = expected[:, 1] if model.task == "binary" else expected.squeeze()
    for given in (rows, cast):
        # ONNX Runtime adds and answers in float32.
        assert_allclose(model.predict(given), expected, rtol=3e-6, atol=1e-6)
        if expected_labels and labels:
            assert model.predict(given, "label").tolist() == expected_labels[0].ravel().tolist()
    return model


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees", "GradientBoosting", "HistGradientBoosting"])
def test_scikit_learn(family, task):
    kind = getattr(ensemble, family + ("Regressor" if task == "regression" else "Classifier"))
    size = {"max_iter" if family.startswith("Hist") else "n_estimators": 5}
    peer = kind(max_depth=3, random_state=0, **size).fit(X if family == "GradientBoosting" else GAPPY, TARGETS[task])
    for options in [None] if task == "regression" else [{"zipmap": True}, {"zipmap": False}]:
        check(skl2onnx.to_onnx(peer, X[:1], options=options))


@pytest.mark.parametrize("n_trees", [2, 6, 10, 14, 20, 30])
@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_tied_votes(task, n_trees):
    peer = ensemble.RandomForestClassifier(n_trees, random_state=0).fit(X[:60], TARGETS[task][:60])
    assert (np.diff(np.sort(peer.predict_proba(X))[:, -2:]) == 0).any()
    check(skl2onnx.to_onnx(peer, X[:1]))


@pytest.mark.parametrize(
    ("peer", "target"),
    [
        (tree.DecisionTreeRegressor(max_depth=4), SCORE),
        (tree.DecisionTreeClassifier(max_depth=4), BINARY),
        (tree.DecisionTreeClassifier(max_depth=4), THREE),
        (tree.DecisionTreeClassifier(min_samples_split=999), BINARY),
        (ensemble.RandomForestRegressor(3, max_depth=3, random_state=0), np.column_stack([SCORE, X[:, 0]])),
        (ensemble.GradientBoostingRegressor(n_estimators=3, random_state=0), SCORE),
    ],
)
def test_other_scikit_learn_models(peer, target):
    check(skl2onnx.to_onnx(peer.fit(X, target), X[:1]))


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_raw_scores(task):
    peer = ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0).fit(X, TARGETS[task])
    check(skl2onnx.to_onnx(peer, X[:1], options={"raw_scores": True, "zipmap": False}))


@pytest.mark.parametrize(("task", "settings"), [*((task, {}) for task in TARGETS), ("regression", FOREST_MODE)])
def test_lightgbm(task, settings):
    kind = lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier
    peer = kind(n_estimators=5, num_leaves=8, min_data_per_group=5, cat_smooth=1, n_jobs=1, verbose=-1, **settings)
    peer.fit(GAPPY, TARGETS[task], categorical_feature=[3])
    assert "||" in str(peer.booster_.dump_model())
    for zipmap in (True, False):
        check(onnxmltools.convert_lightgbm(peer, initial_types=INPUT, zipmap=zipmap))


def test_a_lightgbm_classifier_in_forest_mode_is_refused():
    """The exporter divides its probabilities by 100, whatever the number of trees."""
    peer = lightgbm.LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1, **FOREST_MODE).fit(X, BINARY)
    with pytest.raises(ModelError, match="load its own library's file"):
        tk.load(onnxmltools.convert_lightgbm(peer, initial_types=INPUT))


@pytest.mark.parametrize("objective", ["poisson", "gamma", "tweedie", "quantile", "binary"])
def test_lightgbm_boosters(objective):
    settings = {"objective": objective, "num_leaves": 8, "num_threads": 1, "verbose": -1}
    peer = lightgbm.train(settings, lightgbm.Dataset(GAPPY, BINARY if objective == "binary" else np.abs(SCORE)), 5)
    check(onnxmltools.convert_lightgbm(peer, initial_types=INPUT))


@pytest.mark.parametrize(
    ("objective", "task"),
    [
        ("reg:squarederror", "regression"),
        ("count:poisson", "regression"),
        ("reg:logistic", "binary"),
        ("binary:logistic", "binary"),
        ("multi:softprob", "multiclass"),
    ],
)
def test_xgboost(objective, task):
    kind = xgboost.XGBRegressor if objective.startswith(("reg", "count")) else xgboost.XGBClassifier
    peer = kind(n_estimators=5, max_depth=3, objective=objective, n_jobs=1).fit(GAPPY, TARGETS[task])
    check(onnxmltools.convert_xgboost(peer, initial_types=INPUT))


@pytest.mark.parametrize("task", TARGETS)
def test_catboost(task, tmp_path):
    kind = catboost.CatBoostRegressor if task == "regression" else catboost.CatBoostClassifier
    peer = kind(iterations=5, depth=3, thread_count=1, verbose=0, allow_writing_files=False).fit(GAPPY, TARGETS[task])
    peer.save_model(str(tmp_path / "model.onnx"), "onnx")
    # ONNX Runtime answers 0 or 1 for this layout, whichever numbers the labels are.
    model = check(onnx.load(tmp_path / "model.onnx"), labels=task != "binary numbers")
    assert task == "regression" or model.predict(X, "label").tolist() == peer.predict(X).ravel().tolist()


def test_two_classes_with_a_softmax(tmp_path):
    settings = {"loss_function": "MultiClass", "thread_count": 1, "verbose": 0, "allow_writing_files": False}
    peer = catboost.CatBoostClassifier(5, depth=3, **settings).fit(X, BINARY)
    peer.save_model(str(tmp_path / "model.onnx"), "onnx")
    check(onnx.load(tmp_path / "model.onnx"))
    peer = xgboost.XGBClassifier(n_estimators=5, max_depth=3, objective="multi:softprob", num_class=2, n_jobs=1)
    with pytest.raises(ModelError, match="layout of two classes"):  # ONNX Runtime misapplies its two base values.
        tk.load(onnxmltools.convert_xgboost(peer.fit(X, BINARY), initial_types=INPUT))


def test_the_list_of_classes_as_another_output():
    peer = ensemble.RandomForestClassifier(3, max_depth=3, random_state=0).fit(X, 2 * THREE)
    model = tk.load(skl2onnx.to_onnx(peer, X[:1], options={"zipmap": False, "output_class_labels": True}))
    assert model.classes == peer.classes_.tolist()
    assert_allclose(model.predict(X), peer.predict_proba(X), atol=1e-7)  # The export rounds leaves to float32.


def test_what_is_more_than_one_tree_model_is_refused():
    forest = ensemble.RandomForestRegressor(2, max_depth=2)
    for peer, reason in [
        (pipeline.make_pipeline(preprocessing.StandardScaler(), forest), "the operator 'Scaler'"),
        (ensemble.BaggingRegressor(n_estimators=2), "2 tree operators"),
    ]:
        with pytest.raises(ModelError, match=f"{reason}.*Export the tree model alone"):
            tk.load(skl2onnx.to_onnx(peer.fit(X, SCORE), X[:1]))
