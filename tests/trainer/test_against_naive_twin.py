import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from naive_trainer import NaiveBooster
from numpy.testing import assert_allclose

import treekiln as tk

GROWTHS = ["leafwise", "depthwise", "oblivious"]
OBJECTIVES = ["regression", "binary", "multiclass"]
SETTINGS = {"n_estimators": 3, "learning_rate": 0.4, "max_leaves": 16, "max_depth": 5, "min_samples_leaf": 5}


def make_table(objective, seed=0, n_rows=400, levels=(7, 5, 9, 2), missing=0.0):
    """Small whole numbers, so that each distinct value has a bin. Missing values have effects of their own."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, levels, (n_rows, len(levels)))
    is_missing = rng.random(X.shape) < missing
    effects = rng.standard_normal((len(levels), max(levels) + 1))[np.arange(len(levels)), np.where(is_missing, -1, X)]
    signal = effects.sum(axis=1) + effects[:, 0] * effects[:, 1] + rng.standard_normal(n_rows)
    cuts = {"binary": [0.6], "multiclass": [0.2, 0.6]}.get(objective)
    y = signal if cuts is None else np.digitize(signal, np.quantile(signal, cuts))
    weights = rng.integers(1, 400, n_rows) / 128  # exact in float32
    return np.where(is_missing, np.nan, X), y, weights


def assert_same_as_twin(objective, X, y, weights=None, **params):
    params = {**SETTINGS, "objective": objective, **params}
    model, twin = tk.train(X, y, weights, max_categories=99, **params), NaiveBooster(**params).fit(X, y, weights)
    forest = model.forest
    assert forest.n_trees == len(twin.trees)
    for tree, start, stop in zip(twin.trees, forest.tree_start, forest.tree_start[1:], strict=False):
        gains = sorted(node.gain for node in tree.walk() if node.children)
        assert_allclose(sorted(forest.gain[start:stop]), gains, rtol=1e-6, atol=1e-9)
    # New mixes of values, and new gaps, also reach the corners of each tree that no training row does.
    rng = np.random.default_rng(0)
    rows = np.vstack([X, np.where(rng.random(X.shape) < 0.2, np.nan, rng.permuted(X, axis=0))])
    # A last-bit difference in a score can round a gradient to the neighbouring float32.
    assert_allclose(model.predict(rows, output="raw").reshape(len(rows), -1), twin.raw_scores(rows), rtol=0, atol=1e-7)
    return forest


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("missing", [0, 0.15])
def test_numeric_features(growth, objective, weighted, missing):
    X, y, weights = make_table(objective, missing=missing)
    assert_same_as_twin(objective, X, y, weights if weighted else None, growth=growth)


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize(
    "rule",
    [
        {"reg_lambda": 0},
        {"reg_lambda": 30},
        {"min_split_gain": 2.5},
        {"min_child_weight": 8},
        {"min_samples_leaf": 2, "max_leaves": 32},
        {"min_samples_leaf": 37},
        {"max_leaves": 6},
        {"max_depth": 2},
        {"reg_alpha": 3},
        {"monotone": {0: 1, 2: -1}},
        {"monotone": {1: -1}, "reg_alpha": 1},
        {"interactions": [[0, 2], [2, 1]]},
    ],
    ids=str,
)
def test_each_rule_shapes_the_trees_as_in_the_twin(growth, rule):
    table = make_table("binary", seed=1, missing=0.1)
    forest = assert_same_as_twin("binary", *table, growth=growth, **rule)
    assert forest.leaf_value.tolist() != tk.train(*table, growth=growth, **SETTINGS).forest.leaf_value.tolist()


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize(("n_categories", "largest_set"), [(3, [1]), (4, [1]), (5, [2, 3]), (90, range(15, 33))])
def test_categories_go_alone_when_few_and_in_sets_when_many(growth, missing, n_categories, largest_set):
    table = make_table("regression", seed=2, n_rows=900, levels=(n_categories, n_categories, 6), missing=missing)
    forest = assert_same_as_twin("regression", *table, growth=growth, categorical=(0, 1), max_leaves=8)
    assert np.diff(forest.member_start).max() in largest_set


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("objective", ["poisson", "gamma", "tweedie", "mae", "quantile", "huber"])
def test_each_loss(growth, objective):
    X, y, weights = make_table("regression", missing=0.1)
    own = {"tweedie": {"tweedie_power": 1.25}, "quantile": {"quantile": 0.8125}, "huber": {"huber_delta": 0.7}}
    y = np.exp(y / 3) if objective == "gamma" else np.maximum(y, 0) if objective in ("poisson", "tweedie") else y
    assert_same_as_twin(objective, X, y, weights, growth=growth, **own.get(objective, {}))


def test_exact_search_tries_every_value():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 2))
    y, params = np.sin(5 * X[:, 0]) * X[:, 1], {**SETTINGS, "objective": "regression", "n_estimators": 1}
    expected = NaiveBooster(**params).fit(X, y).raw_scores(X)[:, 0]
    assert_allclose(tk.train(X, y, exact=True, **params).predict(X), expected, atol=1e-7)
    assert not np.allclose(tk.train(X, y, **params).predict(X), expected, atol=1e-7)


def test_vanishing_hessians_give_capped_steps():
    X = np.repeat([[0.0], [1.0]], [390, 10], axis=0)
    forest = assert_same_as_twin("binary", X, X[:, 0].astype(int), reg_lambda=0)
    assert forest.leaf_value.max() == 5 * SETTINGS["learning_rate"]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 10**6),
    objective=st.sampled_from(OBJECTIVES),
    n_rows=st.integers(10, 200),
    levels=st.lists(st.integers(2, 9), min_size=2, max_size=4),
    missing=st.sampled_from([0, 0.05, 0.5]),
    growth=st.sampled_from(GROWTHS),
    max_leaves=st.integers(2, 40),
    max_depth=st.integers(1, 6),
    min_samples_leaf=st.integers(1, 12),
    min_split_gain=st.sampled_from([0, 0.3]),
    categorical=st.sampled_from([(), (0,)]),
)
def test_random_tables_and_rules(seed, objective, n_rows, levels, missing, **params):
    assert_same_as_twin(objective, *make_table(objective, seed, n_rows, levels, missing), n_estimators=2, **params)
