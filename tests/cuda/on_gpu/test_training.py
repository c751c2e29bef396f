"""A GPU must train the very model that the CPU does. The simulator gets small tables, and a real GPU large ones."""

import os

import numpy as np
import pandas as pd
import pytest
from same_forest import assert_same_forest

import treekiln as tk
from treekiln.trainer import driver, workspace

pytestmark = pytest.mark.usefixtures("gpu")

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
SIZES = [90] if SIMULATED else [90, 5000, 300_001]
GROWTHS = ["leafwise", "depthwise", "oblivious"]
real_gpu = pytest.mark.skipif(SIMULATED, reason="too large for the simulator")


def make_table(n_rows, n_features=5):
    """Column 0 has many categories and column 1 few. Columns 0 to 2 have gaps."""
    rng = np.random.default_rng(n_rows)
    X = rng.standard_normal((n_rows, n_features))
    X[:, 0], X[:, 1] = rng.integers(0, 7 if n_rows < 100 else 60, n_rows), rng.integers(0, 3, n_rows)
    signal = 2 * np.sin(2 * X[:, 0]) + 2 * (X[:, 1] == 1) + X[:, 2] * X[:, 3] + X[:, -1] + rng.standard_normal(n_rows)
    X[:, :3][rng.random((n_rows, 3)) < 0.1] = np.nan
    return X, signal


def assert_same_model(X, y, **params):
    sizes = (
        {"n_estimators": 2, "max_leaves": 5, "max_bin": 6} if len(X) < 100 else {"n_estimators": 6, "max_leaves": 70}
    )
    params = {"categorical": [0, 1], **sizes, **params}
    expected, actual = tk.train(X, y, **params), tk.train(X, y, device="cuda", **params)
    assert_same_forest(actual.forest, expected.forest)
    assert actual.to_bytes() == expected.to_bytes()
    return actual


@pytest.mark.parametrize("n_rows", SIZES)
@pytest.mark.parametrize("growth", GROWTHS)
def test_growth_policies(growth, n_rows):
    X, y = make_table(n_rows)
    forest = assert_same_model(X, y, growth=growth, max_leaves=8 if n_rows < 100 else 70).forest
    assert forest.is_category.any()
    assert not forest.is_category.all()


TARGETS = {
    "binary": lambda signal: signal > 0,
    "multiclass": lambda signal: np.digitize(signal, [-1, 1]),
    "poisson": lambda signal: np.floor(np.exp(signal / 3)),
    "gamma": lambda signal: np.exp(signal / 3),
    "tweedie": lambda signal: np.maximum(signal, 0),
    **dict.fromkeys(["mae", "huber", "quantile"], lambda signal: signal),
}


@pytest.mark.parametrize("n_rows", SIZES)
@pytest.mark.parametrize("objective", TARGETS)
def test_objectives_with_weights_and_samples(objective, n_rows):
    X, signal = make_table(n_rows)
    weights = np.random.default_rng(0).choice([0, 0.3, 1, 2.5], n_rows)
    assert_same_model(X, TARGETS[objective](signal), objective=objective, weight=weights, subsample=0.8, colsample=0.8)


@pytest.mark.parametrize("n_rows", SIZES)
@pytest.mark.parametrize(
    "options",
    [
        {"monotone": {3: 1, 4: -1}, "reg_alpha": 0.5, "min_split_gain": 0.1},
        {"interactions": [[0, 2], [1, 3]], "reg_lambda": 0, "growth": "oblivious"},
        {"max_categories": 4, "colsample_node": 0.6},
        {"early_stopping": 1, "n_estimators": 4, "learning_rate": 1.9, "valid_share": 0.3},
        {"min_samples_leaf": 1 << 30},
        {"subsample": 1e-9},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options(options, n_rows):
    assert_same_model(*make_table(n_rows), **options)


@pytest.mark.parametrize("n_rows", SIZES)
@pytest.mark.parametrize("coarse", [False, True])
@pytest.mark.parametrize("max_bin", [6, 300])
def test_both_cell_widths_in_shared_and_in_global_memory(monkeypatch, max_bin, coarse, n_rows):
    monkeypatch.setattr(driver, "MIN_COARSE_ROWS", 0 if coarse else 1 << 30)
    X, y = make_table(max(n_rows, 2 * max_bin))
    if SIMULATED:
        X[:, 2:4] = X[:, 2:4].round()
    assert_same_model(X, y, max_bin=max_bin, **{"n_estimators": 1, "max_leaves": 3} if SIMULATED else {})


@pytest.mark.parametrize("n_rows", SIZES)
def test_more_columns_than_a_tile(n_rows):
    X, y = make_table(n_rows, 35)
    assert 34 in assert_same_model(X, y + 5 * X[:, 34], n_estimators=1, colsample=1).forest.feature


@pytest.mark.parametrize("n_rows", SIZES)
def test_no_room_to_keep_histograms(monkeypatch, n_rows):
    monkeypatch.setattr(workspace, "HISTOGRAM_BUDGET", 0)
    assert_same_model(*make_table(n_rows))


@pytest.mark.parametrize("n_rows", SIZES)
def test_a_frame_and_a_matrix_travel_in_parts(monkeypatch, n_rows):
    monkeypatch.setattr("treekiln.core.tables.encoding.BATCH_VALUES", 2 * n_rows)
    monkeypatch.setattr("treekiln.core.cuda.transfers.STAGE_BYTES", 3 * n_rows)
    monkeypatch.setattr("treekiln.core.cuda.transfers.PIECE_BYTES", n_rows)
    X, y = make_table(n_rows)
    assert_same_model(pd.DataFrame(X, columns=list("abcde")), y, threads=2)
    assert_same_model(X.astype(np.float32), y, threads=2, categorical=None, valid=(X[:20], y[:20]))


@real_gpu
@pytest.mark.parametrize("growth", GROWTHS)
def test_large_trees(growth):
    assert_same_model(*make_table(300_001, 12), growth=growth, max_leaves=4096, n_estimators=2, min_samples_leaf=2)


@real_gpu
def test_a_table_too_large_for_the_gpu():
    from numba import cuda

    X, y = make_table(3_000_000)
    cuda.current_context().deallocations.clear()
    taken = cuda.device_array(cuda.current_context().get_memory_info().free - (64 << 20), np.uint8)
    with pytest.raises(tk.TreekilnError, match=r"GPU's memory is too small.*fewer rows"):
        tk.train(X, y, n_estimators=1, device="cuda")
    del taken
    assert_same_model(X, y, n_estimators=1)


@pytest.mark.filterwarnings("ignore:.* encountered in")
def test_divergence_is_reported():
    X, y = make_table(90)
    with pytest.raises(tk.TreekilnError, match="diverged"):
        tk.train(X, y, offset=1e30 * X[:, 3], weight=np.full(90, 1e18), n_estimators=1, device="cuda")
