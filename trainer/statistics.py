"""Ordered target statistics (Prokhorenkova et al., 2018), for columns with too many categories to split by sets.

A category's statistic is the smoothed Newton step of its rows from the starting scores; for squared error, that is
how far its mean target lies from the overall mean. Its row count is a further feature. A training row gets both from
the rows *before* it, in time or in a random order, so neither its own label nor what came after reaches its features.
Other rows get those of all training rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.derived import CategoryStatistics, statistics_rows
from treekiln.core.jit import kernel
from treekiln.core.tables.sources import beside
from treekiln.trainer.edges import Features, dense_columns, is_sparse

PRIOR_ROWS = 1.0


def category_rows(features: Features, columns: list[int]) -> Array:
    """(len(columns), n_rows): where each row's category stands in its column's statistics."""
    return np.ascontiguousarray(statistics_rows(dense_columns(features, columns)).T)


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
        table, ordered = np.empty((size, width)), np.empty((width, len(order)), np.float32)
        for output, hessian in enumerate(mean_hessians):
            sums = np.zeros((size, 3))
            sums[:, 1] = PRIOR_ROWS * hessian
            _run_through(order, categories[index], pairs[output], sums, ordered[output], ordered[-1])
            table[:, output], table[:, -1] = -sums[:, 0] / sums[:, 1], sums[:, 2]
        learned.append(CategoryStatistics.of(column, table))
        values[index] = learned[-1].table.take(categories[index], axis=0).T
        values[index][:, order] = ordered
    return learned, values.reshape(-1, pairs.shape[1]).T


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
