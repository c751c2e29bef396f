"""Ordered target statistics (Prokhorenkova et al., 2018), for columns with too many categories to split by sets.

A category's statistic is the smoothed Newton step of its rows from the starting scores; for squared error, that is
how far its mean target lies from the overall mean. Its row count is a further feature. A training row gets both from
the rows *before* it, in time or in a random order, so neither its own label nor what came after reaches its features.
Other rows get those of all training rows. A pair of columns is treated as one column of their combinations.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.derived import CategoryStatistics, KeyPart, Lookup, statistics_rows
from treekiln.core.jit import kernel
from treekiln.core.lookups import hashes_of
from treekiln.core.meetings import Meeting, meet_by_key
from treekiln.core.sums import mean
from treekiln.core.tables.sources import beside
from treekiln.core.team import ALONE, Team
from treekiln.trainer.edges import Features, dense_columns, is_sparse

PRIOR_ROWS = 1.0
NO_TURN = -1
_KEY_TESTS: tuple[Literal["value", "above"], ...] = ("value", "above")

Statistics = CategoryStatistics | Lookup


def learn_statistics(
    features: Features,
    sizes: dict[int, int],
    pairs: Array,
    order: Array,
    n_column_pairs: int,
    team: Team = ALONE,
    turns: Array | None = None,
) -> tuple[list[Statistics], Array]:
    """Return what a model stores, and the (n_rows, n_features) values to train on.

    `sizes` has each column's number of table rows. `order` lists the training rows. In a team, `turns` has their
    places in the order of all members' rows, and each member learns some of the categories.
    """
    positions = dict(zip(sizes, dense_columns(features, list(sizes)).T, strict=True))
    largest_first = sorted(sizes, key=lambda column: -sizes[column])
    all_pairs = ((one, other) for at, other in enumerate(largest_first) for one in largest_first[:at])
    column_pairs = list(islice(all_pairs, n_column_pairs))
    mean_hessians = np.array([mean(team, each[:, 1].take(order)) for each in pairs]) + np.finfo(np.float32).tiny
    values = np.empty((len(sizes) + len(column_pairs), len(pairs) + 1, pairs.shape[1]), np.float32)
    learned: list[Statistics] = []
    for column, size in sizes.items():
        meeting, categories, own_pairs, own_order = _hosted(
            team, statistics_rows(positions[column]), pairs, order, turns
        )
        table, own = _learn(categories, size, own_pairs, own_order, mean_hessians)
        values[len(learned)] = meeting.take_home(own.T).T
        learned.append(CategoryStatistics.of(column, team.add(table)))  # The other members have zeros in its place.
    for columns in column_pairs:
        # A hash reads a missing value as position 0, so a second part tells them apart.
        key = [KeyPart(column=at, test=test, operand=-1) for at in columns for test in _KEY_TESTS]
        meeting, hashes, own_pairs, own_order = _hosted(team, hashes_of(key, positions), pairs, order, turns)
        keys, categories = np.unique(hashes, return_inverse=True)
        table, own = _learn(categories, len(keys) + 1, own_pairs, own_order, mean_hessians)
        values[len(learned)] = meeting.take_home(own.T).T
        is_seen = table[:-1, -1] > 0
        keys, rows = (np.concatenate(team.gather(each[is_seen])) for each in (keys, table[:-1]))
        ascending = keys.argsort(kind="stable")
        learned.append(Lookup.of(key, keys[ascending], np.vstack([rows[ascending], table[-1]])))
    return learned, values.reshape(-1, pairs.shape[1]).T


def _hosted(
    team: Team, keys: Array, pairs: Array, order: Array, turns: Array | None
) -> tuple[Meeting, Array, Array, Array]:
    """The keys, pairs and order of the rows whose categories fall to this member."""
    if turns is None:
        return Meeting(), keys, pairs, order
    every_turn = np.full(len(keys), NO_TURN)
    every_turn[order] = turns
    meeting = meet_by_key(team, keys, every_turn)
    hosted_pairs = np.stack([meeting.bring(each) for each in pairs])
    return meeting, meeting.bring(keys), hosted_pairs, np.flatnonzero(meeting.bring(every_turn != NO_TURN))


def _learn(categories: Array, size: int, pairs: Array, order: Array, mean_hessians: Array) -> tuple[Array, Array]:
    """Return each category's statistics, and the (n_statistics, n_rows) values to train on."""
    table, ordered = np.empty((size, len(pairs) + 1), np.float32), np.empty((len(pairs) + 1, len(order)), np.float32)
    for output, hessian in enumerate(mean_hessians):
        sums = np.zeros((size, 3))
        sums[:, 1] = PRIOR_ROWS * hessian
        _run_through(order, categories, pairs[output], sums, ordered[output], ordered[-1])
        table[:, output], table[:, -1] = -sums[:, 0] / sums[:, 1], sums[:, 2]
    values = table.T.take(categories, axis=1)
    values[:, order] = ordered
    return table, values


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
