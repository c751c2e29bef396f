"""What training does when it is told nothing: a committee, which must not learn noise."""

import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, root_mean_squared_error

import treekiln as tk

QUICK = {"learning_rate": 0.3}


def make_table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 6))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.standard_normal(n_rows)


@pytest.mark.parametrize("n_rows", [30, 600])
@pytest.mark.parametrize("kind", ["regression", "binary", "a class of two", "postcodes"])
def test_noise_is_predicted_by_a_constant(n_rows, kind):
    ratios = []
    for seed in range(4):
        rng, size = np.random.default_rng(seed), n_rows * (10 if kind == "postcodes" else 1)
        X = pd.DataFrame(rng.standard_normal((size + 3000, 5))).add_prefix("x")
        y = rng.standard_normal(len(X)) if kind == "regression" else rng.integers(0, 2, len(X))
        if kind == "a class of two":
            y[:2] = y[-1] = 2
        if kind == "postcodes":
            X["postcode"] = [f"p{code}" for code in rng.integers(0, size // 3, len(X))]
        values = tk.train(X[:size], y[:size]).predict(X[size:])
        constant = y[:size].mean() if values.ndim == 1 else np.bincount(y[:size]) / size
        loss = root_mean_squared_error if kind == "regression" else log_loss
        ratios.append(loss(y[size:], values) / loss(y[size:], np.broadcast_to(constant, values.shape)))
    assert np.mean(ratios) < 1.01


def test_thirty_rows_of_a_clear_signal_are_learned():
    X = np.random.default_rng(0).standard_normal((1030, 3))
    model = tk.train(X[:30], X[:30, 0] > 0)
    assert log_loss(X[30:, 0] > 0, model.predict(X[30:])) < 0.4


def test_one_huge_target_does_not_hide_the_signal():
    (X, y), (test_X, test_y) = make_table(1000), make_table(1000, seed=1)
    y[0] = 60
    assert root_mean_squared_error(test_y, tk.train(X, y, **QUICK).predict(test_X)) < 0.9 * test_y.std()


def test_a_strong_signal_in_few_rows_is_kept():
    X = np.random.default_rng(0).random((2000, 3))
    y = 100 * (X[:, 0] > 0.98) + np.random.default_rng(1).standard_normal(len(X))
    assert root_mean_squared_error(y, tk.train(X, y, **QUICK).predict(X)) < 0.4 * y.std()


def test_an_exposure_that_rises_with_the_risk_does_not_hide_it():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 3))
    exposure = np.exp(0.3 * X[:, 0] + rng.standard_normal(len(X)) / 2)
    model = tk.train(X, rng.poisson(0.04 * exposure * np.exp(X[:, 0] / 2)), exposure=exposure, **QUICK)
    rates = model.predict(X, exposure=np.ones(len(X)))
    assert rates[X[:, 0] > 1].mean() > 2 * rates[X[:, 0] < -1].mean()


def test_members_share_one_huber_delta_and_follow_an_objective_function():
    X, y = make_table(600)
    single = tk.train(X, y, objective="huber", n_estimators=1)
    assert tk.train(X, y, objective="huber", **QUICK).loss_parameters == single.loss_parameters != {}
    halved = tk.train(X, y, objective=lambda truth, scores: (scores - truth / 2, 1), metric="rmse", **QUICK)
    assert np.corrcoef(halved.predict(X), y)[0, 1] > 0.5


def test_the_committee_beats_one_model_and_reports_its_own_scores():
    (X, y), (test_X, test_y) = make_table(1500), make_table(5000, seed=1)
    model, single = tk.train(X, y), tk.train(X, y, early_stopping=50)
    loss, single_loss = (root_mean_squared_error(test_y, each.predict(test_X)) for each in (model, single))
    assert loss < single_loss
    metrics = model.training["metrics"]
    assert_allclose(metrics["train"]["rmse"], root_mean_squared_error(y, model.predict(X)), rtol=1e-9)
    assert metrics["holdout"]["rmse"] == pytest.approx(loss, rel=0.08)
    assert sum(each["n_rounds"] for each in model.training["members"]) == model.n_trees
    assert tk.load(model.to_bytes()).training["members"] == model.training["members"]


def test_what_the_user_sets_binds_every_member():
    X, y = make_table(800)
    model = tk.train(X, y, max_leaves=4, subsample=1, members=3, monotone={0: 1}, **QUICK)
    assert model.training["params"].items() >= {"max_leaves": 4, "subsample": 1, "members": 3, **QUICK}.items()
    assert (len(model.training["members"]), model.forest.max_leaves) == (3, 4)
    rising = [model.predict(np.c_[np.full(50, value), X[:50, 1:]]) for value in np.linspace(-3, 3, 20)]
    assert (np.diff(rising, axis=0) >= 0).all()
    with pytest.raises(tk.TreekilnError, match="members"):
        tk.train(X, y, members=3, valid=(X, y))


def test_no_member_outgrows_the_histogram_budget_unless_its_growth_was_asked_for(monkeypatch):
    X, y = make_table(800)
    train = partial(tk.train, X, y, members=2, **QUICK)
    assert [each["growth"] for each in train().training["members"]] == ["leafwise", "oblivious"]
    monkeypatch.setattr("treekiln.trainer.workspace.HISTOGRAM_BUDGET", 100_000)
    record = train().training
    assert (record["params"]["growth"], record["members"][1]["max_depth"]) == ("leafwise", 6)
    assert train(growth="oblivious").training["params"]["growth"] == "oblivious"


def test_the_committee_is_the_same_for_any_thread_count():
    X, y = make_table(7000)
    assert_array_equal(*(tk.train(X, y, threads=threads, **QUICK).predict(X) for threads in (1, 3)))


@pytest.mark.parametrize(("seconds", "n_whole"), [(20, 1), (400, 2)])
def test_a_time_limit_returns_the_best_so_far(monkeypatch, seconds, n_whole):
    """The clock moves a second with each round, and jumps once the third member has begun."""
    (X, y), now = make_table(800), [0.0]
    monkeypatch.setattr("treekiln.trainer.fitting.time", type("Clock", (), {"monotonic": lambda: now[0]}))

    def tick(progress):
        now[0] += 1000 if "3 of" in progress.stage else progress.round > 0

    model = tk.train(X, y, time_limit=seconds, callback=tick, early_stopping=10, members=5, **QUICK)
    assert len(model.training["members"]) == n_whole
    assert root_mean_squared_error(y, model.predict(X)) < 0.9 * y.std()


def test_a_time_limit_ends_an_endless_run():
    start = time.monotonic()
    model = tk.train(*make_table(5000), n_estimators=100_000, learning_rate=1e-4, time_limit=0.2)
    assert 0 < model.n_trees < 100_000
    assert time.monotonic() - start > 0.2


def test_pairs_of_categories_carry_what_neither_does_alone():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 30, (14_000, 2)), rng.standard_normal((30, 30))
    X = pd.DataFrame({name: [f"c{code}" for code in column] for name, column in zip("ab", codes.T, strict=True)})
    y, params = effects[*codes.T] + rng.standard_normal(len(X)) / 2, {"n_estimators": 40, "max_categories": 10}
    alone, paired = (tk.train(X[:12_000], y[:12_000], category_pairs=count, **params) for count in (0, 1))
    errors = [
        root_mean_squared_error(y[12_000:], tk.load(each.to_bytes()).predict(X[12_000:])) for each in (alone, paired)
    ]
    assert errors[1] < 0.6 < 1 < errors[0]
    unknown = paired.predict([{"a": value, "b": "c3"} for value in ("new", None, "c0")])
    assert unknown[0] == unknown[1] != unknown[2]


@pytest.mark.parametrize("growth", ["leafwise", "oblivious"])
def test_each_split_draws_its_own_features(growth):
    X = np.random.default_rng(0).standard_normal((500, 8))
    params = {"n_estimators": 200, "learning_rate": 1e-4, "max_depth": 2, "growth": growth}
    forest = tk.train(X, X[:, 0], colsample_node=0.25, **params).forest
    assert np.mean(forest.feature[forest.tree_start[:-1]] == 0) == pytest.approx(0.25, abs=0.1)
    assert any(len(set(each)) > 1 and 0 in each for each in np.split(forest.feature, forest.tree_start[1:-1]))
