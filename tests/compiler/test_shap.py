"""SHAP values against their definition: a sum over all subsets of the players."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from forests import edge_rows, random_forest
from numpy.testing import assert_allclose, assert_array_equal

from treekiln.compiler import reference
from treekiln.compiler.compiled import CompiledForest
from treekiln.core.errors import ModelError


def covered(forest, seed=0, lowest=1):
    cover = np.random.default_rng(seed).integers(lowest, 4, len(forest.leaf_value)) ** 3
    return replace(forest, leaf_cover=cover, leaf_value=forest.leaf_value * (cover > 0)[:, None])


def expected_given(forest, row, known):
    """The raw score when splits on unknown features are taken both ways, weighted by cover."""

    def visit(tree, node):
        if node < 0:
            leaf = forest.leaf_start[tree] + ~node
            return forest.leaf_value[leaf], forest.leaf_cover[leaf]
        split = forest.tree_start[tree] + node
        (left, n_left), (right, n_right) = visit(tree, forest.left[split]), visit(tree, forest.right[split])
        value = row[forest.feature[split]]
        if not known[forest.feature[split]]:
            return (left * n_left + right * n_right) / max(n_left + n_right, 1), n_left + n_right
        goes_left = value <= forest.threshold[split] or value in forest.members_of(split)
        return left if (forest.missing_left[split] if math.isnan(value) else goes_left) else right, n_left + n_right

    total = forest.base_score.copy()
    for tree, output in enumerate(forest.tree_output):
        total[output : output + forest.leaf_value.shape[1]] += visit(tree, 0 if forest.split_counts[tree] else ~0)[0]
    return total / forest.divisor


def naive_shap(forest, row, player_of):
    n = max(player_of) + 1
    worth = {
        team: expected_given(forest, row, np.take(team, player_of)) for team in itertools.product((0, 1), repeat=n)
    }
    values = np.zeros((n, forest.n_outputs))
    for team, player in itertools.product(worth, range(n)):
        if not team[player]:
            gain = worth[(*team[:player], 1, *team[player + 1 :])] - worth[team]
            values[player] += gain / (n * math.comb(n - 1, sum(team)))
    return np.vstack([values, worth[(0,) * n]]).T


@pytest.mark.parametrize(
    ("shape", "lowest_cover", "player_of"),
    [
        ({}, 1, range(5)),
        ({"max_leaves": 60, "n_trees": 3}, 1, range(5)),
        ({}, 0, range(5)),
        ({}, 1, [0, 1, 2, 1, 0]),
        ({"n_outputs": 3, "width": 2}, 1, range(5)),
        ({"max_leaves": 1}, 1, range(5)),
        ({"n_trees": 0}, 1, range(5)),
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(2))
def test_equal_to_the_definition(seed, shape, lowest_cover, player_of):
    forest = replace(covered(random_forest(seed, **shape), seed, lowest_cover), divisor=2)
    rows, player_of = edge_rows(forest, 6), np.array(player_of)
    expected = [naive_shap(forest, row, player_of) for row in rows]
    assert_allclose(CompiledForest(forest).explain(rows, player_of), expected, atol=1e-12)


def test_deep_trees_add_up_whatever_the_batch_and_the_threads():
    forest = covered(random_forest(1, n_trees=4, max_leaves=3000, n_features=60))
    compiled, rows, players = CompiledForest(forest), edge_rows(forest, 200), np.arange(60)
    values = compiled.explain(rows, players, n_threads=3)
    assert_allclose(values.sum(axis=2), reference.raw_scores(forest, rows), atol=1e-11)
    assert_array_equal(compiled.explain(rows[70:71], players), values[70:71])
    assert compiled.explain(rows[:0], players).shape == (0, 1, 61)


def test_a_forest_without_cover_is_refused():
    with pytest.raises(ModelError, match="ONNX"):
        CompiledForest(random_forest(0)).explain(np.zeros((1, 5)), np.arange(5))
