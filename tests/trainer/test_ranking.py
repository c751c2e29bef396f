import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from same_forest import assert_same_forest

import treekiln as tk
from treekiln.core.metrics import Truth
from treekiln.trainer.ranking import Queries


def naive_pairs(labels, scores):
    """Swap each pair of one query's rows, and work out the DCG again."""
    order, pairs, total = sorted(range(len(labels)), key=lambda row: -scores[row]), np.zeros((len(labels), 2)), 0.0

    def dcg(rows, k=None):
        return ((2.0 ** labels[rows] - 1) / np.log2(np.arange(len(rows)) + 2))[:k].sum()

    for upper, lower in itertools.combinations(range(len(order)), 2):
        better, worse = sorted([order[upper], order[lower]], key=lambda row: -labels[row])
        if upper < 30 and labels[better] > labels[worse]:
            swapped = [{better: worse, worse: better}.get(row, row) for row in order]
            change = abs(dcg(swapped) - dcg(order)) / dcg(np.argsort(-labels), 30)
            change /= 0.01 + abs(scores[better] - scores[worse]) if np.ptp(scores) else 1
            wrong = 1 / (1 + np.exp(scores[better] - scores[worse]))
            pairs[[better, worse]] += change * wrong * np.array([[-1, 1 - wrong], [1, 1 - wrong]])
            total += 2 * change * wrong
    return pairs * (np.log2(1 + total) / total if total else 1)


def test_gradients_match_swapping_each_pair():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(range(5), [1, 2, 9, 12, 50]))
    labels, weights = rng.integers(4, size=len(groups)) * (groups != 2), 1.0 + groups
    queries, pairs = Queries(Truth(labels, weights, groups)), np.empty((len(groups), 2), np.float32)
    for scores in [0 * weights, rng.standard_normal(len(groups)), np.round(rng.standard_normal(len(groups)))]:
        queries.fill(pairs, scores, 2)
        for rows in (groups == query for query in range(5)):
            assert_allclose(pairs[rows], naive_pairs(labels[rows], scores[rows]) * weights[rows, None], atol=1e-5)


def make_queries(n_queries=400, seed=0):
    rng = np.random.default_rng(seed)
    groups, X = np.repeat(np.arange(n_queries), 15), rng.standard_normal((15 * n_queries, 4))
    return X, np.digitize(X[:, 0] * X[:, 1] + X[:, 2] + 0.3 * rng.standard_normal(len(X)), [0.5, 1.5]), groups


def test_a_ranker_learns_and_holds_out_whole_queries():
    (X, y, groups), test = make_queries(), make_queries(seed=1)
    model = tk.train(X, y, group=groups, early_stopping=10, learning_rate=0.2)
    assert (model.task, model.classes) == ("ranking", None)
    assert model.training["metrics"]["holdout"]["n_rows"] == 60 * 15
    assert tk.evaluate(model, *test[:2], group=test[2])["metrics"]["ndcg@10"] > 0.95


def test_queries_may_be_ids_or_sizes_and_threads_change_nothing():
    X, y, groups = make_queries(1000)
    expected = tk.train(X, y, group=groups, n_estimators=3, threads=1).forest
    for group in ([f"q{each}" for each in groups], [15] * 1000):
        assert_same_forest(tk.train(X, y, group=group, n_estimators=3, threads=3).forest, expected)


def test_validation_queries_are_their_own_even_with_the_same_ids():
    (X, y, groups), (valid_X, valid_y, valid_groups) = make_queries(), make_queries(50, seed=1)
    model = tk.train(X, y, group=groups, valid={"X": valid_X, "y": valid_y, "group": valid_groups}, n_estimators=5)
    assert model.training["metrics"]["valid"] == tk.evaluate(model, valid_X, valid_y, group=valid_groups)["metrics"]
    with pytest.raises(tk.TreekilnError, match="each row's query"):
        tk.train(X, y, group=groups, valid=(valid_X, valid_y))
