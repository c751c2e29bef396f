"""The playground's numbers, against plain arithmetic on the points that it returns."""

from itertools import combinations

import numpy as np
import pytest

from treekiln.playground import messages
from treekiln.playground.binning import compare_binning
from treekiln.playground.boosting import boost
from treekiln.playground.bundles import bundle, draw_flags
from treekiln.playground.goss import compare_sampling
from treekiln.playground.growth import compare_growth

CLOSE = {"rel": 1e-4, "abs": 1e-5}  # The trainer's gradients are float32.


def naive_gains(x, gradients, edges, weights=1.0):
    def score(rows):
        return (gradients * weights * rows).sum() ** 2 / ((weights * rows).sum() + 1)

    return [max(0, score(x <= edge) + score(x > edge) - score(x == x)) for edge in edges]


def heights(staircase, x):
    return np.array([staircase.levels[sum(value > edge for edge in staircase.edges)] for value in x])


@pytest.mark.parametrize(("trees", "bins"), [(0, 2), (5, 24), (20, 255)])
def test_the_four_panels_agree_with_each_other_and_with_the_next_round(trees, bins):
    now, later = (boost(messages.BoostingKnobs(trees=count, bins=bins)) for count in (trees, trees + 1))
    x, y, search = np.array(now.points.x), np.array(now.points.y), now.next_root
    residuals = y - heights(now.ensemble, x)
    assert now.residuals == pytest.approx(residuals)
    assert (len(search.gradients), len(now.train_loss)) == (bins, trees + 1)
    assert now.train_loss[-1] == pytest.approx(np.sqrt(np.mean(residuals**2)))
    assert search.gradients == pytest.approx(np.histogram(x, [0, *search.edges, 1], weights=-residuals)[0], **CLOSE)
    assert search.gains == pytest.approx(naive_gains(x, -residuals, search.edges), **CLOSE)
    assert search.winner.threshold == search.edges[np.argmax(search.gains)]
    assert search.winner.gain == pytest.approx(max(search.gains), **CLOSE)
    assert later.ensemble.levels == pytest.approx(np.add(now.ensemble.levels, now.next_tree.levels))


def test_leafwise_growth_goes_deeper_and_fits_better_until_the_guard_stops_it():
    free, guarded = (compare_growth(messages.GrowthKnobs(leaves=8, max_depth=depth)) for depth in (12, 3))
    assert len(free.leafwise.tree.leaves) == len(free.depthwise.tree.leaves) == 8
    assert free.leafwise.depth > free.depthwise.depth
    assert free.leafwise.train_loss < free.depthwise.train_loss
    errors = heights(free.leafwise.fit, free.points.x) - free.points.y
    assert free.leafwise.train_loss == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert guarded.leafwise.depth == 3
    assert guarded.leafwise.fit == guarded.depthwise.fit


def test_a_histograms_gains_are_some_of_the_exact_ones():
    result = compare_binning(messages.BinningKnobs(bins=8))
    exact = dict(zip(result.exact.edges, result.exact.gains, strict=True))
    assert (len(result.histogram.edges), len(exact)) == (7, 299)
    assert result.histogram.gains == pytest.approx([exact[edge] for edge in result.histogram.edges])
    assert result.histogram.winner.gain < result.exact.winner.gain == pytest.approx(max(exact.values()))


def test_goss_keeps_the_largest_gradients_and_errs_less_than_uniform_sampling():
    result = compare_sampling(messages.GossKnobs(top_share=0.2, other_share=0.1))
    x, gradients, weights = map(np.array, (result.gradients.x, result.gradients.y, result.weights))
    assert set(np.flatnonzero(weights == 1)) == set(np.argsort(-np.abs(gradients))[:200])
    assert set(weights) == {0, 1, 8}
    assert result.goss.gains == pytest.approx(naive_gains(x, gradients, result.edges, weights), **CLOSE)
    assert 0 < result.goss.error < result.uniform.error
    everything = compare_sampling(messages.GossKnobs(top_share=0.5, other_share=0.5))
    assert everything.goss.error == everything.uniform.error == 0


@pytest.mark.parametrize(("max_conflict", "n_bundles"), [(0, 6), (0.01, 3), (0.25, 1)])
def test_bundles_lose_no_more_values_than_allowed(max_conflict, n_bundles):
    result = bundle(messages.BundleKnobs(max_conflict=max_conflict))
    rows = [set(np.flatnonzero(flags)) for flags in draw_flags().values()]
    shared = {(a, b): len(rows[a] & rows[b]) for a, b in combinations(range(len(rows)), 2) if rows[a] & rows[b]}
    assert {each.features: each.n_rows for each in result.conflicts} == shared
    assert len(result.bundles) == n_bundles
    for each in result.bundles:
        own = [rows[feature] for feature in each.features]
        assert each.n_lost == sum(map(len, own)) - len(set.union(*own)) <= max_conflict * result.n_rows
