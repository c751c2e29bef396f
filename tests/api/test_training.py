import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treekiln as tk

GROWTHS = ["leafwise", "depthwise", "oblivious"]
STUMP = {"n_estimators": 1, "max_leaves": 2, "learning_rate": 1, "reg_lambda": 0, "objective": "regression"}


def noisy_xor(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n_rows, 3))
    return X, ((X[:, 0] * X[:, 1] > 0) ^ (rng.random(n_rows) < 0.1)).astype(int)


@pytest.mark.parametrize("growth", GROWTHS)
def test_noisy_xor_is_learned_up_to_its_noise(growth):
    X, y = noisy_xor(5000)
    model = tk.train(X, y, max_depth=3, reg_lambda=1, learning_rate=0.3, max_bin=64, n_estimators=50, growth=growth)
    assert np.mean(model.predict(X, output="label") == y) == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize("depth", [3, 6, 8])
def test_an_oblivious_tree_asks_one_question_a_level(depth):
    X, y = noisy_xor(5000)
    forest = tk.train(X, y, growth="oblivious", max_depth=depth, n_estimators=1, min_samples_leaf=1).forest
    questions = set(zip(forest.feature, forest.threshold, forest.missing_left, strict=True))
    assert len(questions) == depth < len(forest.feature)


@pytest.mark.parametrize("labels", [["churn", "keep"], [-1, 1], [False, True], ["a", "b", "c"], [10, 20, 35]], ids=str)
def test_labels_of_any_type_stop_at_the_same_round(labels):
    X, y = noisy_xor(600)
    codes = y + (X[:, 2] > 1) * (len(labels) - 2)
    params = {"early_stopping": 5, "objective": "binary" if len(labels) == 2 else "multiclass"}
    coded, named = (
        tk.train(X[:400], target[:400], valid=(X[400:], target[400:]), **params)
        for target in (codes, np.array(labels)[codes])
    )
    assert named.classes == labels
    assert 1 < named.training["n_rounds"] == coded.training["n_rounds"] < 500
    assert_array_equal(named.predict(X), coded.predict(X))
    assert named.predict(X, output="label").tolist() == [labels[code] for code in coded.predict(X, output="label")]


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("second_column", [3.0, np.nan])
def test_with_no_column_to_split_the_model_is_the_mean(growth, second_column):
    X = np.tile([1.0, second_column], (40, 1))
    model = tk.train(X, [2, 8] * 20, objective="regression", growth=growth)
    assert model.predict(X).tolist() == tk.load(model.to_bytes()).predict(X).tolist() == [5.0] * 40


@pytest.mark.parametrize("finite", [[1.0, 2.0], [-np.inf, 0.0], [np.inf, np.inf]], ids=str)
def test_infinity_is_a_value_and_only_nan_is_missing(finite):
    X = np.repeat([*finite, np.inf, np.nan], 10)[:, None]
    y = np.isnan(X[:, 0]) * 1.0
    model = tk.train(X, y, **STUMP)
    assert model.predict(X).tolist() == tk.load(model.to_bytes()).predict(X).tolist() == y.tolist()


@pytest.mark.parametrize("missing_target", [0.0, 4.0])
def test_missing_values_go_where_they_fit(missing_target):
    X = np.repeat([1, 2, np.nan], [24, 4, 4])[:, None]
    y = np.repeat([0, 4, missing_target], [24, 4, 4])
    assert tk.train(X, y, **STUMP).predict(X).tolist() == y.tolist()


@pytest.mark.parametrize(("counts", "expected"), [([24, 8], 0), ([8, 24], 4)])
def test_missing_values_never_seen_follow_most_rows(counts, expected):
    model = tk.train(np.repeat([1.0, 2.0], counts)[:, None], np.repeat([0, 4], counts), **STUMP)
    assert model.predict([[np.nan]]).tolist() == [expected]


def test_doubles_that_coincide_in_float32_are_told_apart():
    X, y = np.repeat([16777216.0, 16777217.0], 8)[:, None], np.repeat([0.0, 4.0], 8)
    assert tk.train(X, y, **STUMP).predict(X).tolist() == y.tolist()


def test_one_split_parts_text_categories_that_no_threshold_could():
    codes = np.arange(1200) % 12
    table = pd.DataFrame({"shop": [f"shop {code:02}" for code in codes], "sales": 4.0 * (codes % 2)})
    assert tk.train(table, target="sales", **STUMP).predict(table[["shop"]]).tolist() == table["sales"].tolist()


def test_more_categories_than_a_byte_holds():
    X = (np.arange(9000.0) % 300)[:, None]
    y = 4.0 * np.isin(X[:, 0], [3, 259, 299])
    # Gradients are float32.
    assert_allclose(tk.train(X, y, categorical=[0], max_categories=1000, **STUMP).predict(X), y, rtol=0, atol=1e-6)


def test_many_rare_classes_without_a_penalty_stay_finite():
    rng = np.random.default_rng(0)
    y = np.arange(80 * 12) % 80
    X = rng.standard_normal((80, 4))[y] + 0.1 * rng.standard_normal((len(y), 4))
    params = {"min_samples_leaf": 1, "reg_lambda": 0, "min_child_weight": 0, "max_leaves": 8}
    model = tk.train(X, y, objective="multiclass", n_estimators=100, **params)
    assert np.isfinite(model.forest.leaf_value).all()
    assert_allclose(model.predict(X).sum(axis=1), 1, rtol=1e-12)
    assert_array_equal(model.predict(X, output="label"), y)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "view",
    [np.asfortranarray, lambda X: X[::-1, ::-1].copy()[::-1, ::-1], lambda X: np.repeat(X, 2, axis=1)[:, ::2]],
    ids=["column-major", "reversed", "strided"],
)
def test_views_train_like_their_copies(view, dtype):
    rng = np.random.default_rng(0)
    X, y, weights = rng.random((300, 4), dtype), rng.random(600, np.float32)[::2], rng.random(600, np.float32)[::2]
    expected = tk.train(X, y.copy(), weights.copy(), n_estimators=5).predict(X)
    assert_array_equal(tk.train(view(X), y, weights, n_estimators=5).predict(view(X)), expected)


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("n_rows", [1, 2, 3, 7])
def test_a_handful_of_rows_is_fitted(growth, n_rows):
    y = np.arange(n_rows) + 0.5
    assert_allclose(tk.train(y[:, None], y, growth=growth, learning_rate=0.5).predict(y[:, None]), y, atol=1e-6)
