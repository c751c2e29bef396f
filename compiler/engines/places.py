"""Facts about each split's place in its tree, which the engines' layouts are made from."""

from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.forest import Forest
from treekiln.core.jit import kernel


class Places(NamedTuple):
    """(n_splits,) arrays. With a tree's leaves counted left to right, a split divides `start:stop` at `middle`."""

    start: Array
    middle: Array
    stop: Array
    depth: Array
    preorder: Array


def find_places(forest: Forest) -> Places:
    places = np.zeros((len(forest.feature), len(Places._fields)), np.int64)
    _fill_places(forest.tree_start, forest.left, forest.right, places)
    return Places(*places.T)


@kernel
def _fill_places(tree_start: Array, left: Array, right: Array, places: Array) -> None:
    start, middle, stop, depth, preorder = 0, 1, 2, 3, 4
    for tree in range(len(tree_start) - 1):
        root = tree_start[tree]
        for split in range(tree_start[tree + 1] - 1, root - 1, -1):  # First the sizes alone.
            places[split, middle] = places[root + left[split], stop] if left[split] >= 0 else 1
            places[split, stop] = places[split, middle] + (
                places[root + right[split], stop] if right[split] >= 0 else 1
            )
        for split in range(root, tree_start[tree + 1]):
            n_left = places[split, middle]
            places[split, middle] += places[split, start]
            places[split, stop] += places[split, start]
            for child, skipped in ((left[split], 0), (right[split], n_left)):
                if child >= 0:
                    places[root + child, start] = places[split, start] + skipped
                    places[root + child, depth] = places[split, depth] + 1
                    places[root + child, preorder] = places[split, preorder] + max(skipped, 1)
