"""Credit input columns for what the trees do with features.

Features that come from the same columns are one player. A player's credit goes to its columns in equal shares.
"""

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.forest import Forest
from treekiln.core.schema import Schema


class Players:
    """The first players are the columns themselves; those of several columns follow."""

    def __init__(self, schema: Schema) -> None:
        numbers: dict[tuple[int, ...], int] = {}
        self.of_feature = np.array(
            [numbers.setdefault(tuple(sorted(set(each))), len(numbers)) for each in schema.owners]
        )
        self._n_columns = len(schema.columns)
        self._joint = [(player, list(columns)) for columns, player in numbers.items() if player >= self._n_columns]

    def by_column(self, values: Array, shared: bool = True) -> Array:
        """Fold a last axis of players, and whatever follows them, into columns. `values` is overwritten."""
        for player, columns in self._joint:
            values[..., columns] += values[..., player, None] / (len(columns) if shared else 1)
        return np.delete(values, [player for player, _ in self._joint], axis=-1) if self._joint else values

    def importance(self, forest: Forest) -> tuple[list[int], list[float]]:
        """For each column, the number of splits that read it and its share of their gain."""
        player, n_players = self.of_feature[forest.feature], self._n_columns + len(self._joint)
        n_splits = self.by_column(np.bincount(player, minlength=n_players).astype(float), shared=False)
        gains = self.by_column(np.bincount(player, forest.gain, minlength=n_players).astype(float))
        return n_splits.astype(int).tolist(), gains.tolist()
