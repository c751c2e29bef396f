"""Choose the rows to hold out: at random within each class, by whole groups, or the last in time."""

from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.trainer.sampling import uniform


class Partitioning(NamedTuple):
    """Each is None or has a value per row. Groups are never divided, nor are the rows of one time."""

    classes: Array | None
    groups: Array | None
    times: Array | None

    def hold_out(self, key: int, eligible: Array, share: float) -> Array:
        """Mark a share of the eligible rows. Of each class it is rounded down, so rare ones stay in training."""
        held, rows = np.zeros(len(eligible), bool), np.flatnonzero(eligible)
        if self.groups is None and self.times is None:
            for members in self._shuffled_classes(key, rows, len(eligible)):
                held[members[: int(len(members) * share)]] = True
        else:
            before = self._share_before(key, rows)
            held[rows] = (before >= min(1 - share, before.max())) & (before > 0)
            if held[rows].mean() > (1 + share) / 2:  # One large group or time would leave too little to train on.
                held[:] = False
        return held

    def folds(self, key: int, eligible: Array, n_folds: int) -> Array:
        """Each eligible row's fold, and -1 for the others. With times, later rows are in later folds."""
        folds, rows = np.full(len(eligible), -1), np.flatnonzero(eligible)
        if self.groups is None and self.times is None:
            folds[np.concatenate(self._shuffled_classes(key, rows, len(eligible)))] = np.arange(len(rows)) % n_folds
        else:
            shares, units = np.unique(self._share_before(key, rows), return_inverse=True)
            # Beside large groups, a fold would otherwise stay empty.
            by_size, number = np.floor(shares * n_folds + 1e-9).astype(np.int64), np.arange(len(shares))
            unbroken = number + np.minimum.accumulate(by_size - number)
            folds[rows] = np.maximum(unbroken, number + min(0, n_folds - len(shares)))[units]
        return folds

    def _shuffled_classes(self, key: int, rows: Array, n_rows: int) -> list[Array]:
        classes = np.zeros(len(rows), np.int64) if self.classes is None else self.classes[rows].astype(np.int64)
        shuffled = rows[np.argsort(classes + uniform(key, n_rows)[rows] / 2, kind="stable")]
        return np.split(shuffled, np.cumsum(np.bincount(classes)))

    def _share_before(self, key: int, rows: Array) -> Array:
        """For each row, the share of the rows that come before its group or its time."""
        if self.groups is None:
            keys = np.asarray(self.times)[rows]
        elif self.times is None:
            keys = uniform(key, self.groups.max() + 1)[self.groups[rows]]
        else:
            latest = np.full(self.groups.max() + 1, -np.inf)
            np.maximum.at(latest, self.groups[rows], self.times[rows])
            keys = latest[self.groups[rows]]
        _, units, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        return np.asarray((np.cumsum(sizes) - sizes)[units] / len(rows))
