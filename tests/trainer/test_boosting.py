"""The boosting loop: where it starts, what it samples, the scores it keeps and when it stops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, mean_squared_error

import treekiln as tk
from treekiln.trainer import fitting

OBJECTIVES = ["regression", "binary", "multiclass"]


def make_table(objective, n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 6))
    signal = X[:, 0] + X[:, 1] * X[:, 2] + rng.standard_normal(n_rows)
    cuts = {"binary": [0.7], "multiclass": [-1, 0.3]}.get(objective)
    return X, signal if cuts is None else np.digitize(signal, cuts), rng.uniform(0.2, 3, n_rows)


def loss_of(model, X, y, weights=None):
    if model.task == "regression":
        return mean_squared_error(y, model.predict(X), sample_weight=weights) ** 0.5
    return log_loss(y, model.predict(X), sample_weight=weights)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_start_is_the_constant_with_the_lowest_loss(objective):
    X, y, weights = make_table(objective)
    start = tk.train(X, y, weights, n_estimators=1).forest.base_score

    def loss(scores):
        if objective == "regression":
            return mean_squared_error(y, np.full(len(y), scores[0]), sample_weight=weights)
        odds = np.exp(scores if objective == "multiclass" else [0, *scores])
        return log_loss(y, np.tile(odds / odds.sum(), (len(y), 1)), sample_weight=weights)

    for step in 1e-5 * np.eye(len(start)):
        assert loss(start) < min(loss(start - step), loss(start + step))


@pytest.mark.parametrize("growth", ["leafwise", "depthwise", "oblivious"])
@pytest.mark.parametrize(
    ("objective", "n_rows", "max_bin"), [("regression", 900, 700), ("multiclass", 900, 16), ("binary", 70_000, 255)]
)
def test_the_trainers_own_scores_are_the_models(monkeypatch, growth, objective, n_rows, max_bin):
    """Rows not drawn, of zero weight or for validation take no part in a tree, but must be scored by it."""
    runs, evaluate = [], fitting.evaluate_training
    monkeypatch.setattr(fitting, "evaluate_training", lambda *args: runs.append(args[1]) or evaluate(*args))
    X, y, weights = make_table(objective, n_rows)
    X[:, 0], X[::11, :2], X[::13, 2], weights[::7] = np.round(5 * X[:, 0]), np.nan, np.inf, 0
    cut = n_rows * 9 // 10
    params = {"growth": growth, "max_bin": max_bin, "subsample": 0.6, "colsample": 0.7, "learning_rate": 0.9}
    model = tk.train(
        X[:cut],
        y[:cut],
        weights[:cut],
        valid=(X[cut:], y[cut:]),
        categorical=[0],
        max_categories=99,
        n_estimators=8,
        **params,
    )
    assert_array_equal(model.predict(X, output="raw").reshape(n_rows, -1), runs[-1].T)


@pytest.mark.parametrize("growth", ["leafwise", "depthwise", "oblivious"])
def test_min_samples_leaf_counts_rows_exactly_whatever_their_weight(growth):
    X, y, weights = make_table("binary", 2000)
    model = tk.train(X, y, weights**4, n_estimators=10, min_samples_leaf=23, max_leaves=64, growth=growth)
    counts = np.concatenate([np.bincount(leaves) for leaves in model.predict(X, output="leaf").T])
    assert counts.min() == 23
    assert_array_equal(model.forest.leaf_cover, counts)


def test_each_round_draws_its_own_rows_and_each_tree_its_own_features():
    X, y, _ = make_table("regression", 4000)
    forest = tk.train(X, y, n_estimators=20, subsample=0.25, colsample=0.5).forest
    n_drawn = np.add.reduceat(forest.leaf_cover, forest.leaf_start[:-1])
    assert_allclose(n_drawn, 1000, atol=110)  # four standard deviations
    assert len(set(n_drawn)) > 10
    used = {frozenset(features) for features in np.split(forest.feature, forest.tree_start[1:-1])}
    assert max(map(len, used)) == 3
    assert len(used) > 5


def test_a_round_that_draws_no_rows_adds_nothing():
    X, y, _ = make_table("regression", 20)
    assert_allclose(tk.train(X, y, n_estimators=3, subsample=1e-9, reg_lambda=0).predict(X), y.mean())


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_early_stopping_keeps_the_best_round(objective):
    (X, y, _), valid = make_table(objective), make_table(objective, seed=1)
    model = tk.train(X, y, valid=valid, early_stopping=4, learning_rate=0.3)
    curve, best = model.training["curve"], model.training["n_rounds"]
    fixed = [tk.train(X, y, n_estimators=n, learning_rate=0.3) for n in range(1, len(curve) + 1)]
    losses = [loss_of(each, *valid) for each in fixed]
    assert_allclose(curve, losses, rtol=1e-12)
    assert 1 < best == np.argmin(losses) + 1 == len(curve) - 4
    assert_array_equal(model.predict(X), fixed[best - 1].predict(X))
    scores, name = model.training["metrics"], "rmse" if objective == "regression" else "log_loss"
    assert_allclose([scores["train"][name], scores["valid"][name]], [loss_of(model, X, y), min(losses)], rtol=1e-12)


def test_without_validation_rows_some_are_held_out_and_then_trained_on_too():
    X, y, _ = make_table("binary")
    model = tk.train(X, y, early_stopping=5, learning_rate=0.2)
    n_rounds = np.argmin(model.training["curve"]) + 1
    assert model.training["metrics"]["holdout"]["n_rows"] == sum(int(0.15 * count) for count in np.bincount(y))
    assert_array_equal(model.predict(X), tk.train(X, y, n_estimators=n_rounds, learning_rate=0.2).predict(X))


def test_classes_too_small_to_hold_out_get_the_fixed_round_count():
    X, _, _ = make_table("regression", 12)
    training = tk.train(X, np.arange(12) % 3, early_stopping=5).training
    assert (training["n_rounds"], training["params"]["early_stopping"]) == (100, 0)
