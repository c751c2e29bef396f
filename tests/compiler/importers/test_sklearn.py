"""Imported scikit-learn estimators against scikit-learn itself."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from forests import AWKWARD
from numpy.testing import assert_allclose, assert_array_equal
from parity import assert_same_leaves, hard_rows
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import treekiln as tk

rng = np.random.default_rng(0)
FULL = np.column_stack([rng.normal(size=(300, 3)), rng.integers(-1, 2, 300)])
X = np.where((rng.random((300, 4)) < 0.2) & [True, False, False, False], np.nan, FULL)
SCORE = np.nan_to_num(X, nan=4).sum(axis=1)
RANK, WEIGHTS = SCORE.argsort().argsort() / 300, rng.uniform(0.5, 2, 300)
POSITIVE, SEVERAL = RANK + 0.01, np.column_stack([SCORE, FULL[:, 1]])
BINARY, CLASS = np.where(RANK > 0.6, "yes", "no"), np.array([7, -1, 30])[(RANK**2 * 3).astype(int)]

SMALL, HISTOGRAM = {"n_estimators": 4, "max_depth": 4}, {"max_iter": 4, "max_leaf_nodes": 8}
CASES = {
    "forest": (ensemble.RandomForestRegressor(**SMALL), SCORE),
    "forest_outputs": (ensemble.RandomForestRegressor(**SMALL), SEVERAL),
    "forest_binary": (ensemble.RandomForestClassifier(**SMALL, class_weight="balanced"), BINARY),
    "forest_ties": (ensemble.RandomForestClassifier(4), BINARY),
    "forest_classes": (ensemble.RandomForestClassifier(4), CLASS),
    "forest_monotone": (ensemble.RandomForestClassifier(**SMALL, monotonic_cst=[0, 1, -1, 0]), BINARY),
    "extra": (ensemble.ExtraTreesRegressor(2), SCORE),
    "extra_classes": (ensemble.ExtraTreesClassifier(**SMALL), CLASS),
    "tree": (tree.DecisionTreeClassifier(), RANK > 0.5),
    "tree_single_leaf": (tree.DecisionTreeRegressor(min_samples_split=1000), SCORE),
    **{
        f"boosting_{loss}": (ensemble.GradientBoostingRegressor(loss=loss, **SMALL), SCORE)
        for loss in ("squared_error", "absolute_error", "huber", "quantile")
    },
    "boosting_binary": (ensemble.GradientBoostingClassifier(**SMALL, subsample=0.7), BINARY),
    "boosting_exponential": (ensemble.GradientBoostingClassifier(loss="exponential", **SMALL), BINARY),
    "boosting_classes": (ensemble.GradientBoostingClassifier(**SMALL), CLASS),
    "boosting_from_zero": (ensemble.GradientBoostingClassifier(init="zero", **SMALL), CLASS),
    "boosting_stopped": (ensemble.GradientBoostingRegressor(n_iter_no_change=1, tol=0.5), SCORE),
    **{
        f"histogram_{loss}": (ensemble.HistGradientBoostingRegressor(loss, quantile=0.3, **HISTOGRAM), POSITIVE)
        for loss in ("squared_error", "absolute_error", "quantile", "poisson", "gamma")
    },
    "histogram_binary": (ensemble.HistGradientBoostingClassifier(**HISTOGRAM), BINARY),
    "histogram_classes": (ensemble.HistGradientBoostingClassifier(**HISTOGRAM), CLASS),
    "histogram_single_leaf": (ensemble.HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=200), SCORE),
}


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):
        yield


def fit(case, rows=None):
    estimator, y = CASES[case]
    if rows is None:
        rows = FULL if case.startswith("boosting") or case == "forest_monotone" else X
    return clone(estimator).set_params(random_state=0).fit(rows, y, sample_weight=WEIGHTS)


def trees_of(fitted):
    return [each.tree_ for each in np.ravel(np.array(getattr(fitted, "estimators_", [fitted]), object))]


def thresholds_of(fitted):
    found = defaultdict(list)
    if hasattr(fitted, "_predictors"):
        nodes = np.concatenate([each.nodes for each in np.ravel(fitted._predictors)])
        splits = nodes[nodes["is_leaf"] == 0][["feature_idx", "num_threshold"]].tolist()
    else:
        splits = [pair for each in trees_of(fitted) for pair in zip(each.feature, each.threshold, strict=True)]
    for column, threshold in splits:
        found[column].append(threshold)
    return found


def assert_same(model, fitted, rows, given=None):
    given = rows if given is None else given
    if hasattr(fitted, "apply"):
        assert_same_leaves(model, given, fitted.apply(rows))
    if hasattr(fitted, "_raw_predict"):  # Equal to the last bit only if every leaf is the same.
        expected = fitted.decision_function(rows) if model.classes else fitted.predict(rows)
        expected = fitted._raw_predict(rows)[:, 0] if model.forest.link == "exp" else expected
        for engine in {"nodes", "lanes", "oblivious"} - model.describe()["engine"]["unfit"].keys():
            assert_array_equal(model.predict(given, "raw", engine=engine), expected)
    expected = fitted.predict_proba(rows) if model.classes else fitted.predict(rows)
    # The two `exp` functions differ in the last places.
    assert_allclose(model.predict(given), expected[:, 1] if model.task == "binary" else expected, rtol=1e-14)
    if hasattr(fitted, "classes_"):
        assert model.classes == fitted.classes_.tolist()
        assert_array_equal(model.predict(given, "label"), fitted.predict(rows))


@pytest.mark.parametrize("case", CASES)
def test_scores_match_and_explanations_add_up(case):
    fitted = fit(case)
    model = tk.load(tk.load(fitted).to_bytes())
    rows = hard_rows(FULL, thresholds_of(fitted), AWKWARD)
    if not case.startswith("histogram"):  # These estimators refuse what is infinite in float32, and some refuse NaN.
        takes_nan = not case.startswith(("boosting", "forest_monotone"))
        rows = rows[((np.abs(rows) < 1e38) | (np.isnan(rows) & takes_nan)).all(axis=1)]
    assert_same(model, fitted, rows)
    with np.errstate(over="ignore"):
        assert_same(model, fitted, rows.astype(np.float32))
    assert_allclose(model.explain(rows[::20]).sum(axis=-1), model.predict(rows[::20], "raw"), rtol=0, atol=1e-11)


@pytest.mark.parametrize("case", ["tree", "boosting_huber", "boosting_classes"])
def test_importance_matches(case):
    """A forest's own importance scales each tree to 1 first, so it is not a total of gains."""
    fitted = fit(case)
    gains, counts = ([each[key] for each in tk.load(fitted).describe()["features"]] for key in ("gain", "splits"))
    assert_allclose(np.divide(gains, sum(gains)), fitted.feature_importances_, rtol=1e-10)
    assert counts == [sum((each.feature == column).sum() for each in trees_of(fitted)) for column in range(4)]


@pytest.mark.parametrize("case", ["forest_classes", "boosting_binary"])
def test_what_a_sparse_matrix_leaves_out_is_zero(case):
    fitted = fit(case)
    assert_same(tk.load(fitted), fitted, sparse.csr_matrix(FULL))


@pytest.mark.parametrize("kind", [ensemble.GradientBoostingClassifier, ensemble.HistGradientBoostingClassifier])
def test_the_label_at_a_raw_score_of_zero(kind):
    rows = np.zeros((4, 1))
    fitted = kind().fit(rows, list("abab"))
    assert not fitted.decision_function(rows).any()
    assert_same(tk.load(fitted), fitted, rows)


def test_named_columns_go_by_name():
    frame = pd.DataFrame(X, columns=["unit price", "b", "B", "é"])
    fitted = fit("forest", frame)
    assert tk.load(fitted).feature_names == list(frame)
    assert_same(tk.load(fitted), fitted, frame, frame[frame.columns[::-1]])


def test_columns_labelled_with_numbers_go_by_position():
    frame = pd.DataFrame(X, columns=[3, 1, 0, 2])
    fitted = fit("forest", frame)
    assert_same(tk.load(tk.load(fitted).to_bytes()), fitted, frame)


@pytest.mark.parametrize(
    ("values", "unseen"),
    [(["z", "A", "a", " a", "NA", "", "é"], "Z"), ([-1, 0.5, 3, 1000, 2], 1), ([40, 7, -3], 0), ([True, False], None)],
)
def test_categories_go_by_value(values, unseen):
    codes = np.random.default_rng(0).integers(-1, len(values), 300)
    frame = pd.DataFrame({"a": X[:, 0], "kind": pd.Categorical.from_codes(codes, values), "b": X[:, 1]})
    fitted = ensemble.HistGradientBoostingRegressor(**HISTOGRAM).fit(frame, SCORE + 5 * np.sin(2 * codes))
    if unseen is not None:
        frame["kind"] = frame["kind"].cat.add_categories([unseen])
        frame.loc[::5, "kind"] = unseen
    model = tk.load(tk.load(fitted).to_bytes())
    assert all(each["splits"] for each in model.describe()["features"])
    for given in (frame, frame[["b", "kind", "a"]], frame.to_dict("records")):
        assert_same(model, fitted, frame, given)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_matrix_holds_category_values(dtype):
    rows = (X * [1, 1, 1, 0.1]).astype(dtype)
    fitted = ensemble.HistGradientBoostingClassifier(categorical_features=[3], **HISTOGRAM).fit(rows, CLASS)
    rows[::5, 3], rows[1::9, 3] = 1, np.nan
    assert_same(tk.load(fitted), fitted, rows)
