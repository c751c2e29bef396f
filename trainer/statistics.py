"""Ordered target statistics (Prokhorenkova et al., 2018), for columns with too many categories to split by sets.

A category's statistic is the smoothed Newton step of its rows from the starting scores; for squared error, that is
how far its mean target lies from the overall mean. A training row gets the statistic of the rows *before* it in a
random order, so its own label never reaches its features. Other rows get that of all training rows. The category's
row count is a further feature.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.derived import CategoryStatistics, statistics_rows
from treekiln.core.jit import kernel
from treekiln.core.tables.sources import beside
from treekiln.trainer.edges import Features, is_sparse

PRIOR_ROWS = 1.0


def category_rows(features: Features, columns: list[int]) -> Array:
    """(len(columns), n_rows): where each row's category stands in its column's statistics."""
    parts = [features[:, columns].toarray()] if is_sparse(features) else [batch[:, columns] for batch in features]
    return np.ascontiguousarray(statistics_rows(np.concatenate(parts)).T)


def learn_statistics(
    sizes: dict[int, int], categories: Array, pairs: Array, order: Array
) -> tuple[list[CategoryStatistics], Array]:
    """Return what a model stores, and the (n_rows, n_features) values to train on.

    `sizes` has each column's number of table rows. `order` lists the training rows.
    """
    width = len(pairs) + 1
    mean_hessians = pairs[:, :, 1].take(order, axis=1).mean(axis=1, dtype=np.float64) + np.finfo(np.float32).tiny
    learned, values = [], np.empty((len(sizes), width, pairs.shape[1]), np.float32)
    for index, (column, size) in enumerate(sizes.items()):
        table, ordered = np.empty((size, width)), np.empty((len(pairs), len(order)), np.float32)
        for output, hessian in enumerate(mean_hessians):
            sums = np.zeros((size, 2))
            sums[:, 1] = PRIOR_ROWS * hessian
            _run_through(order, categories[index], pairs[output], sums, ordered[output])
            table[:, output] = -sums[:, 0] / sums[:, 1]
        table[:, -1] = np.bincount(categories[index, order], minlength=size)
        learned.append(CategoryStatistics.of(column, table))
        values[index] = learned[-1].table.take(categories[index], axis=0).T
        values[index][:-1, order] = ordered
    return learned, values.reshape(-1, pairs.shape[1]).T


@kernel
def _run_through(order: Array, categories: Array, pairs: Array, sums: Array, before: Array) -> None:
    for place, row in enumerate(order):
        category = categories[row]
        before[place] = -sums[category, 0] / sums[category, 1]
        sums[category, 0] += pairs[row, 0]
        sums[category, 1] += pairs[row, 1]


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
