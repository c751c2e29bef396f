"""Random forests of every shape, and the rows that are hardest for them."""

import numpy as np

from treekiln.core.forest import Forest

AWKWARD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e300, -1e300, 5e-324, 0.5, -1.0]


def random_forest(seed, n_trees=7, max_leaves=20, n_features=5, n_tests=None, n_outputs=1, width=1, link="identity"):
    """`n_tests` limits the distinct tests in a tree. Feature 0 is split both as a number and as a category."""
    rng = np.random.default_rng(seed)

    def random_test():
        feature, missing_left = rng.integers(n_features), rng.random() < 0.5
        if feature < 2 and rng.random() < 0.7:
            return feature, np.nan, missing_left, np.sort(rng.choice(np.arange(-3.0, 40), rng.integers(20), False))
        return feature, rng.normal() if rng.random() < 0.9 else rng.choice(AWKWARD[1:]), missing_left, []

    tests, children, tree_start = [], [], [0]
    for _ in range(n_trees):
        pool = [random_test() for _ in range(n_tests or 0)]
        n_splits = rng.choice([0, max_leaves - 1, rng.integers(max_leaves)], p=[0.1, 0.4, 0.5])
        tree, open_sides = np.zeros((n_splits, 2), int), []
        for split in range(n_splits):
            if split:
                tree[open_sides.pop(rng.integers(len(open_sides)) if rng.random() < 0.7 else -2)] = split
            open_sides += [(split, 0), (split, 1)]
            tests.append(pool[rng.integers(n_tests)] if pool else random_test())
        for side, leaf in zip(open_sides, rng.permutation(len(open_sides)), strict=True):
            tree[side] = ~leaf
        children.extend(tree)
        tree_start.append(len(tests))
    children = np.array(children).reshape(-1, 2)
    return Forest(
        n_features=n_features,
        link=link,
        base_score=rng.normal(size=n_outputs),
        tree_start=tree_start,
        tree_output=rng.integers(n_outputs - width + 1, size=n_trees),
        feature=[test[0] for test in tests],
        threshold=[test[1] for test in tests],
        missing_left=[test[2] for test in tests],
        left=children[:, 0],
        right=children[:, 1],
        gain=rng.random(len(tests)),
        member_start=np.cumsum([0] + [len(test[3]) for test in tests]),
        members=[member for test in tests for member in test[3]],
        leaf_value=rng.normal(size=(len(tests) + n_trees, width)),
        leaf_cover=[],
    )


def symmetric_forest(seed, depths, n_features=5):
    """Each level of a tree has one numeric test."""
    rng = np.random.default_rng(seed)
    places = [(tree, depth, place) for tree, depth in enumerate(depths) for place in range(1, 2**depth)]
    tree, depth, place = np.array(places).T
    test = (tree, np.log2(place).astype(int))
    left, right = (np.where(child < 2**depth, child - 1, ~(child - 2**depth)) for child in (2 * place, 2 * place + 1))
    return Forest(
        n_features=n_features,
        link="identity",
        base_score=[0],
        tree_start=np.cumsum([0, *(2**depth - 1 for depth in depths)]),
        tree_output=np.zeros(len(depths)),
        feature=rng.integers(n_features, size=(len(depths), 16))[test],
        threshold=rng.normal(size=(len(depths), 16))[test],
        missing_left=rng.integers(2, size=(len(depths), 16))[test],
        left=left,
        right=right,
        gain=np.zeros(len(place)),
        member_start=np.zeros(len(place) + 1),
        members=[],
        leaf_value=rng.normal(size=(len(place) + len(depths), 1)),
        leaf_cover=[],
    )


def edge_values(forest, feature, dtype=np.float64):
    """Every threshold and member of a feature, the neighbouring floats, and the awkward values."""
    splits = np.flatnonzero(forest.feature == feature)
    with np.errstate(over="ignore"):
        exact = np.concatenate([AWKWARD, forest.threshold[splits], *map(forest.members_of, splits)]).astype(dtype)
    return np.unique([exact, np.nextafter(exact, dtype(np.inf)), np.nextafter(exact, dtype(-np.inf))])


def edge_rows(forest, n_rows=None, dtype=np.float64, seed=0):
    """Rows made of edge values. With `n_rows` unset, each value appears at least twice."""
    rng = np.random.default_rng(seed)
    columns = [edge_values(forest, feature, dtype) for feature in range(forest.n_features)]
    n_rows = 2 * max(map(len, columns)) if n_rows is None else n_rows
    return np.column_stack([rng.permutation(np.resize(rng.permutation(column), n_rows)) for column in columns])
