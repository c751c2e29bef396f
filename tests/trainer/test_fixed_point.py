"""The units of the histogram sums, and the narrow cells that coarse units allow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treekiln as tk
from treekiln.core.metrics import Truth
from treekiln.trainer import driver
from treekiln.trainer.binning import bin_table
from treekiln.trainer.cells import COARSE_BITS, MAX_NARROW_ROWS
from treekiln.trainer.constraints import pack_constraints
from treekiln.trainer.gradients import Gradients
from treekiln.trainer.objectives import LOSSES, Loss
from treekiln.trainer.table import FeatureBins
from treekiln.trainer.workspace import TreeRules

PEAK = 1 << COARSE_BITS  # the most that a row's value can round to


def grow_in_whole_units(monkeypatch, X, pairs, features, narrow):
    """Return a tree and each row's leaf value. Whole numbers leave nothing to round, so only the cells differ."""
    monkeypatch.setattr(driver, "_choose_units", lambda *_: (narrow, 1.0, 1.0))
    n_rows, n_features = X.shape
    table = bin_table([X], n_rows, [FeatureBins(at, False, np.arange(3) + 0.5) for at in range(n_features)], None, 1)
    sizes = {"growth": "leafwise", "max_leaves": 6, "max_depth": 6, "min_samples_leaf": 1}
    rules = TreeRules(
        **dict.fromkeys(TreeRules._fields, 0) | sizes | {"learning_rate": 1, "max_step": np.inf, "colsample_node": 1}
    )
    scores, constraints = np.zeros((1, n_rows)), pack_constraints(range(n_features), {}, [])
    grower = driver.TreeGrower(table, pairs[None].astype(np.float32), scores, rules, constraints, n_threads=1)
    return grower.grow(0, None, np.arange(n_rows), n_rows, features), scores[0]


@pytest.mark.parametrize("n_rows", [1001, MAX_NARROW_ROWS, MAX_NARROW_ROWS + 1, 30_001])
@pytest.mark.parametrize(("n_features", "stride"), [(3, 1), (5, 2), (70, 1), (70, 2)])
@pytest.mark.parametrize("extreme", [None, PEAK, -PEAK])
def test_narrow_cells_equal_wide_cells(monkeypatch, n_rows, n_features, stride, extreme):
    rng = np.random.default_rng(n_rows)
    X = rng.integers(0, 4, (n_rows, n_features)).astype(np.float64)
    pairs = rng.integers([-PEAK, 1], PEAK + 1, (n_rows, 2))
    if extreme:  # Nearly every row adds the most it can, to the same cell.
        X[:-20], pairs[:-20] = 0, (extreme, PEAK)
    features = np.arange(0, n_features, stride)
    narrow, scores = grow_in_whole_units(monkeypatch, X, pairs, features, narrow=True)
    wide, _ = grow_in_whole_units(monkeypatch, X, pairs, features, narrow=False)
    assert len(narrow.leaves) == 6
    assert_array_equal(narrow.splits, wide.splits)
    assert_array_equal(narrow.leaves, wide.leaves)
    for leaf in narrow.leaves:
        gradient, hessian = pairs[scores == leaf["value"]].sum(axis=0)
        assert leaf["value"] == -gradient / hessian


@pytest.mark.parametrize(
    ("n_rows", "positive_share", "heaviest", "coarse"),
    [(60_000, 0.5, 1, True), (40_000, 0.5, 1, False), (60_000, 0.005, 1, False), (60_000, 0.5, 100, False)],
    ids=["many like rows", "few rows", "rare class", "uneven weights"],
)
def test_coarse_units_need_many_rows_of_like_size(n_rows, positive_share, heaviest, coarse):
    target, weights = np.arange(n_rows) < positive_share * n_rows, np.resize([1.0, heaviest], n_rows)
    scores = np.full((1, n_rows), np.log(positive_share / (1 - positive_share)))
    [magnitudes] = Gradients(Loss("binary", *LOSSES["binary"]), Truth(target, weights), 1).update(scores)
    assert driver._choose_units(magnitudes, n_rows.bit_length())[0] == coarse


def test_coarse_rounding_of_equal_gradients_cancels_out():
    X = (np.arange(60_000) % 3 == 0).astype(np.float64)[:, None]
    y = 0.7 * X[:, 0]
    model = tk.train(X, y, n_estimators=1, learning_rate=1, reg_lambda=0)
    # The unit is 2**-13, so rounding every row alike would miss by 3e-5 or more.
    assert_allclose(model.predict(X), y, rtol=0, atol=2e-6)


@pytest.mark.parametrize("scale", [2.0**-60, 2.0**50])
def test_units_follow_the_scale_of_the_target(scale):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((500, 3)), rng.standard_normal(500)
    scaled, plain = (tk.train(X, y * factor, n_estimators=5).predict(X) for factor in (scale, 1))
    assert_array_equal(scaled, plain * scale)
