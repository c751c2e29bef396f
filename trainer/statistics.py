"""Ordered target statistics (Prokhorenkova et al., 2018), for columns with too many categories to split by sets.

A category's statistic is the smoothed Newton step of its rows from the starting scores; for squared error, that is
how far its mean target lies from the overall mean. Its row count is a further feature. A training row gets both from
the rows *before* it, in time or in a random order, so neither its own label nor what came after reaches its features.
Other rows get those of all training rows. A pair of columns is treated as one column of their combinations.
"""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.derived import CategoryStatistics, KeyPart, Lookup, statistics_rows
from treekiln.core.jit import kernel
from treekiln.core.lookups import hashes_of
from treekiln.core.tables.sources import beside
from treekiln.trainer.edges import Features, dense_columns, is_sparse

PRIOR_ROWS = 1.0
_KEY_TESTS: tuple[Literal["value", "above"], ...] = ("value", "above")

Statistics = CategoryStatistics | Lookup


def learn_statistics(
    features: Features, sizes: dict[int, int], pairs: Array, order: Array, n_column_pairs: int
) -> tuple[list[Statistics], Array]:
    """Return what a model stores, and the (n_rows, n_features) values to train on.

    `sizes` has each column's number of table rows. `order` lists the training rows.
    """
    positions = dict(zip(sizes, dense_columns(features, list(sizes)).T, strict=True))
    largest_first = sorted(sizes, key=lambda column: -sizes[column])
    column_pairs = [(one, other) for at, other in enumerate(largest_first) for one in largest_first[:at]][
        :n_column_pairs
    ]
    mean_hessians = pairs[:, :, 1].take(order, axis=1).mean(axis=1, dtype=np.float64) + np.finfo(np.float32).tiny
    values = np.empty((len(sizes) + len(column_pairs), len(pairs) + 1, pairs.shape[1]), np.float32)
    learned: list[Statistics] = []
    for column, size in sizes.items():
        table = _learn(statistics_rows(positions[column]), size, pairs, order, mean_hessians, values[len(learned)])
        learned.append(CategoryStatistics.of(column, table))
    for columns in column_pairs:
        # A hash reads a missing value as position 0, so a second part tells them apart.
        key = [KeyPart(column=at, test=test, operand=-1) for at in columns for test in _KEY_TESTS]
        keys, categories = np.unique(hashes_of(key, positions), return_inverse=True)
        table = _learn(categories, len(keys) + 1, pairs, order, mean_hessians, values[len(learned)])
        is_seen = table[:-1, -1] > 0
        learned.append(Lookup.of(key, keys[is_seen], table[np.append(is_seen, True)]))
    return learned, values.reshape(-1, pairs.shape[1]).T


def _learn(categories: Array, size: int, pairs: Array, order: Array, mean_hessians: Array, values: Array) -> Array:
    """Return each category's statistics, and fill in each row's `values`."""
    table, ordered = np.empty((size, len(values)), np.float32), np.empty((len(values), len(order)), np.float32)
    for output, hessian in enumerate(mean_hessians):
        sums = np.zeros((size, 3))
        sums[:, 1] = PRIOR_ROWS * hessian
        _run_through(order, categories, pairs[output], sums, ordered[output], ordered[-1])
        table[:, output], table[:, -1] = -sums[:, 0] / sums[:, 1], sums[:, 2]
    values[:] = table.take(categories, axis=0).T
    values[:, order] = ordered
    return table


@kernel
def _run_through(order: Array, categories: Array, pairs: Array, sums: Array, steps: Array, counts: Array) -> None:
    for place, row in enumerate(order):
        category = categories[row]
        steps[place], counts[place] = -sums[category, 0] / sums[category, 1], sums[category, 2]
        sums[category, 0] += pairs[row, 0]
        sums[category, 1] += pairs[row, 1]
        sums[category, 2] += 1


def with_columns(features: Features, columns: Array) -> Features:
    return beside(features, columns) if is_sparse(features) else _Widened(features, columns)


class _Widened:
    def __init__(self, batches: Any, columns: Array) -> None:
        self._batches, self._columns = batches, columns

    def __iter__(self) -> Iterator[Array]:
        first = 0
        for batch in self._batches:
            yield np.concatenate([batch.T, self._columns[first : first + len(batch)].T]).T
            first += len(batch)
