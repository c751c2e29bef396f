"""Resume training. It is deterministic, so a new start that is handed the finished rounds' trees need not grow them."""

import hashlib
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.errors import DataError
from treekiln.core.jit import kernel
from treekiln.trainer.driver import GrownTree
from treekiln.trainer.table import BinnedTable, FeatureBins


class Round(NamedTuple):
    stamp: bytes  # of the data that it was grown on
    trees: list[GrownTree]  # one for each output


class Journal:
    """Rounds in the order in which they are grown, through all stages."""

    def __init__(self, finished: Iterable[Round] = ()) -> None:
        self.to_replay = deque(finished)
        self.new: list[Round] = []

    def recall(self, stamp: bytes) -> list[GrownTree]:
        if self.to_replay[0].stamp != stamp:
            problem = "Training cannot resume, because the rows that were lost came out differently the second time."
            raise DataError(f"{problem} Train on data that stays the same, such as Parquet files.")
        return self.to_replay.popleft().trees


def stamp_of(bins: Iterable[FeatureBins], base_score: Array) -> bytes:
    return hashlib.sha256(np.concatenate([base_score, *(each.values for each in bins)]).tobytes()).digest()


def replay(trees: list[GrownTree], table: BinnedTable, raw_scores: Array) -> None:
    """Add the trees' values to the scores, for a table of plain features."""
    for tree, scores in zip(trees, raw_scores, strict=True):
        features = table.features[tree.splits["feature"]]
        goes_left = np.arange(table.features["n_bins"].max()) <= tree.splits["bin"][:, None]
        for split, bins in zip(np.flatnonzero(features["is_category"]), tree.left_bins, strict=True):
            goes_left[split] = np.isin(np.arange(goes_left.shape[1]), bins)
        goes_left[np.arange(len(features)), features["n_bins"] - 1] = tree.splits["missing_left"]
        _add_values(table.by_row, tree.splits.copy(), goes_left, tree.leaves["value"].copy(), scores)


@kernel
def _add_values(bins: Array, splits: Array, goes_left: Array, values: Array, scores: Array) -> None:
    for row in range(len(bins)):
        node = 0 if len(splits) else ~0
        while node >= 0:
            split = splits[node]
            node = split.left if goes_left[node, bins[row, split.feature]] else split.right
        scores[row] += values[~node]
