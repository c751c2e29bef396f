"""How the work is divided and scheduled must not change a bit of the model."""

from functools import partial

import numpy as np
import pytest
from same_forest import assert_same_forest

import treekiln as tk
from treekiln.trainer import boosting, driver, table, workspace

GROWTHS = ["leafwise", "depthwise", "oblivious"]


def make_table(n_rows, n_features, n_classes=2):
    """Column 0 holds categories, and column 1 has gaps."""
    rng = np.random.default_rng(n_rows)
    X = rng.standard_normal((n_rows, n_features))
    X[:, 0] = rng.integers(0, 20, n_rows)
    signal = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3:]).mean(axis=1) + rng.standard_normal(n_rows)
    X[rng.random(n_rows) < 0.1, 1] = np.nan
    return X, np.digitize(signal, np.linspace(-2, 2, n_classes + 1)[1:-1])


def grow_forest(X, y, weights=None, **params):
    return tk.train(X, y, weights, **{"categorical": [0], "n_estimators": 3, "threads": 1, **params}).forest


@pytest.fixture
def growers(monkeypatch):
    """Each grower that training has made, to confirm which path a test took."""
    made = []

    def make(*arguments):
        made.append(driver.TreeGrower(*arguments))
        return made[-1]

    monkeypatch.setattr(boosting, "TreeGrower", make)
    return made


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize(
    ("shape", "sampling", "coarse"),
    [
        ((20_000, 10, 3), {"subsample": 0.7, "colsample": 0.6}, False),
        ((3000, 100), {"subsample": 0.9}, False),
        ((70_000, 6), {}, True),
        ((70_000, 8), {"subsample": 0.7, "colsample": 0.6}, True),
        ((40_000, 8), {"goss": (0.2, 0.3), "monotone": {3: 1}, "max_categories": 5}, False),
    ],
    ids=["tall", "wide", "coarse", "coarse and sampled", "with options"],
)
def test_any_thread_count(growers, growth, shape, sampling, coarse):
    X, y = make_table(*shape)
    one, two, four = (grow_forest(X, y, growth=growth, threads=threads, **sampling) for threads in (1, 2, 4))
    assert [grower._work.tree[["n_threads", "coarse"]].item() for grower in growers] == [(n, coarse) for n in (1, 2, 4)]
    assert_same_forest(two, one)
    assert_same_forest(four, one)


def test_threads_that_each_take_their_own_classes(growers):
    X, y = make_table(5000, 6, n_classes=7)
    one, three = (grow_forest(X, y, colsample=0.7, subsample=0.8, threads=threads) for threads in (1, 3))
    assert [grower._n_threads for grower in growers] == [1] * 4
    assert_same_forest(three, one)


@pytest.mark.parametrize("max_bin", [255, 600])
def test_a_table_too_large_for_a_second_copy_of_its_bins(monkeypatch, max_bin):
    X, y = make_table(3000, 11)
    expected = grow_forest(X, y, max_bin=max_bin)
    monkeypatch.setattr(table, "MAX_DOUBLED_BYTES", 0)
    assert_same_forest(grow_forest(X, y, max_bin=max_bin), expected)


@pytest.mark.parametrize("seed", range(12))
def test_the_sieve_never_changes_a_split(seed):
    """The slightest L1 penalty turns it off."""
    rng = np.random.default_rng(seed)
    X, _ = make_table(1500, 9)
    X[:, 4], X[:, 5] = X[:, 3], X[:, 5].round()  # ties, and few bins
    y = np.nan_to_num(X[:, 1]) * X[:, 3] + rng.standard_t(2, len(X)) + rng.choice([0, 100]) * (X[:, 2] > 0)
    weights = rng.lognormal(0, rng.choice([0, 3]), len(X))
    params = {"reg_lambda": rng.choice([0, 1, 500]), "min_samples_leaf": int(rng.choice([10, 30, 100]))}
    params |= {"min_split_gain": rng.choice([0, 1])}
    sifted, plain = grow_forest(X, y, weights, **params), grow_forest(X, y, weights, reg_alpha=1e-300, **params)
    assert sifted.feature.tolist() == plain.feature.tolist()
    np.testing.assert_array_equal(sifted.threshold, plain.threshold)


@pytest.mark.parametrize("growth", ["leafwise", "depthwise"])
@pytest.mark.parametrize("batch_size", [1, 2, 5, 1000])
@pytest.mark.parametrize("budget", [0, 100_000, workspace.HISTOGRAM_BUDGET], ids=["none kept", "some kept", "all kept"])
@pytest.mark.parametrize("size", [{"max_leaves": 3}, {"max_leaves": 45}, {"max_leaves": 200, "max_depth": 8}], ids=str)
def test_any_batch_size_and_histogram_budget(monkeypatch, growth, batch_size, budget, size):
    X, y = make_table(4000, 5)
    params = {"growth": growth, "subsample": 0.8, "min_samples_leaf": 8, **size}
    expected = grow_forest(X, y, **params)
    monkeypatch.setattr(boosting, "TreeGrower", partial(driver.TreeGrower, batch_size=batch_size))
    monkeypatch.setattr(workspace, "HISTOGRAM_BUDGET", budget)
    assert_same_forest(grow_forest(X, y, **params), expected)


def test_batches_on_threads_with_few_histograms(monkeypatch):
    X, y = make_table(60_000, 6)
    expected = grow_forest(X, y, max_leaves=50)
    monkeypatch.setattr(boosting, "TreeGrower", partial(driver.TreeGrower, batch_size=6))
    monkeypatch.setattr(workspace, "HISTOGRAM_BUDGET", 100_000)
    assert_same_forest(grow_forest(X, y, max_leaves=50, threads=4), expected)


@pytest.mark.parametrize("growth", GROWTHS)
def test_any_row_order(growth):
    X, y = make_table(3000, 5)
    shuffled = np.random.default_rng(0).permutation(len(y))
    assert_same_forest(grow_forest(X[shuffled], y[shuffled], growth=growth), grow_forest(X, y, growth=growth))


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("n_rows", [2000, 55_000])
def test_rows_of_zero_weight_or_for_validation_equal_dropped_rows(growth, n_rows):
    X, y = make_table(n_rows, 4, n_classes=3)
    kept = np.arange(n_rows) % 3 > 0
    expected = grow_forest(X[kept], y[kept], growth=growth)
    assert_same_forest(grow_forest(X, y, kept * 1.0, growth=growth), expected)
    validated = grow_forest(X[kept], y[kept], valid=(X[~kept], y[~kept]), early_stopping=0, growth=growth)
    assert_same_forest(validated, expected)


@pytest.mark.parametrize("sampling", [{"subsample": 0.5}, {"colsample": 0.5}], ids=str)
def test_the_seed_decides_the_samples(sampling):
    X, y = make_table(1000, 8)
    first, again, other = (grow_forest(X, y, seed=seed, **sampling) for seed in (1, 1, 2))
    assert_same_forest(again, first)
    assert other.leaf_value.tolist() != first.leaf_value.tolist()
