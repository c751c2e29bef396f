import numpy as np
import pandas as pd
import pytest
from customers import customers

import treekiln as tk
from treekiln.tree_view import view_tree


def passes(split, row):
    value = row[split.feature]
    if pd.isna(value):
        return split.missing_passes
    if split.test.startswith("≤"):
        return value <= float(split.test[1:])
    return split.test == "has a value" or value in split.test.replace(",", "").split()[1:]


def test_following_the_words_reaches_the_leaf_that_the_model_does():
    frame = customers()
    model = tk.train(frame, target="churned", n_estimators=3, min_samples_leaf=3)
    leaves, raw_scores = model.predict(frame, output="leaf"), np.full(len(frame), model.forest.base_score[0])
    for tree in range(3):
        parts = [view_tree(model.forest, model.schema, tree, root, 1) for root in range(30)]
        nodes = {node.id: node for part in parts for node in (*part.splits, *part.leaves)}
        visits = dict.fromkeys(nodes, 0)
        for number, row in enumerate(frame.to_dict("records")):
            path = [0]
            while path[-1] >= 0:
                split = nodes[path[-1]]
                path.append(split.yes if passes(split, row) else split.no)
            assert ~path[-1] == leaves[number, tree]
            raw_scores[number] += nodes[path[-1]].values[0]
            visits |= {node: visits[node] + 1 for node in path}
        assert {node.id: node.cover for node in nodes.values()} == visits
        assert nodes[0].n_leaves == 31
    assert raw_scores == pytest.approx(model.predict(frame, output="raw"))


def test_dates_their_parts_and_a_tree_without_splits():
    days = pd.date_range("2024-01-01", periods=140)

    def first_tree(target, **params):
        model = tk.train(pd.DataFrame({"day": days}), target * 0.5, n_estimators=1, objective="regression", **params)
        return view_tree(model.forest, model.schema, 0, 0, 1)

    for target, words in (
        (days > "2024-02-10", "day ≤ 2024-02-10 12:00"),
        (days.day_of_week > 4, "weekday of day ≤ 4.5"),
    ):
        assert [f"{split.feature} {split.test}" for split in first_tree(target).splits] == [words]
    bare = first_tree(days.day_of_week > 4, min_split_gain=1e9)
    assert (bare.splits, [leaf.cover for leaf in bare.leaves]) == ([], [140])
