import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treekiln as tk
from treekiln.trainer.sampling import draw_by_gradient

N_ROWS = 50_000
ELIGIBLE = np.arange(N_ROWS) % 5 > 0


def draw(gradients, a, b):
    pairs = np.stack([gradients, np.ones_like(gradients)], axis=-1).astype(np.float32)
    order, n_drawn = draw_by_gradient(7, ELIGIBLE, pairs, a, b)
    assert_array_equal(np.sort(order), np.arange(N_ROWS))
    assert_array_equal(order[:n_drawn], np.flatnonzero(pairs[0, :, 1]))
    assert_allclose(pairs[:, :, 0], gradients * pairs[:, :, 1], rtol=1e-6)
    return pairs[0, :, 1]


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_goss_keeps_the_largest_and_reweights_a_sample_of_the_rest(n_outputs):
    gradients = np.random.default_rng(0).integers(-(10**6), 10**6, (n_outputs, N_ROWS)).astype(float)
    factors, sizes = draw(gradients, 0.2, 0.1), np.abs(gradients).sum(axis=0) * ELIGIBLE
    assert_array_equal(np.flatnonzero(factors == 1), np.sort(np.argsort(-sizes)[:8000]))
    assert set(factors) == {0, 1, (1 - 0.2) / 0.1}
    assert np.count_nonzero(factors > 1) == pytest.approx(4000, abs=240)  # four standard deviations
    assert not factors[~ELIGIBLE].any()


def test_goss_breaks_ties_at_random():
    factors = draw(np.ones((1, N_ROWS)), 0.2, 0.1)
    for half in np.split(factors, 2):
        assert [np.count_nonzero(half == 1), np.count_nonzero(half == 8)] == pytest.approx([4000, 2000], abs=230)


def test_goss_trains_on_fewer_rows_at_about_the_same_loss():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30_000, 4))
    y = X[:, 0] * X[:, 1] + rng.logistic(size=len(X)) > 0
    full, sampled = (tk.train(X[:20_000], y[:20_000], n_estimators=40, goss=goss) for goss in (None, (0.2, 0.1)))
    assert sampled.forest.leaf_cover.sum() / full.forest.leaf_cover.sum() == pytest.approx(0.3, abs=0.01)
    losses = [tk.evaluate(each, X[20_000:], y[20_000:])["metrics"]["log_loss"] for each in (full, sampled)]
    assert losses[1] < 1.03 * losses[0]
