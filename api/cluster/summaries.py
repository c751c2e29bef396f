"""Agree on what a column holds, from the merged counts of its distinct values."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treekiln.cluster.shared_table import SharedTable, rows_numbered
from treekiln.core.aliases import Array, Label
from treekiln.core.forest import MAX_OUTPUTS
from treekiln.core.meetings import meet_by_key, places_in_order
from treekiln.core.schema import Column
from treekiln.core.tables.inference import MAX_CATEGORIES, category_column, distinct_texts, infer_column
from treekiln.core.tables.table import Cells
from treekiln.core.tables.targets import Target, read_groups, read_more_targets, read_target, read_times

Result = TypeVar("Result")

MAX_VALUES = 2 * MAX_CATEGORIES  # Rarer ones cannot become categories, and are only checked when they are read.
SAMPLE_ROWS = 10 * MAX_OUTPUTS
MINIATURE_ROWS = 200_000
_COMMONEST_FIRST = [("count", "descending"), ("first_row", "ascending")]


class _Summary(NamedTuple):
    """The distinct values of all members' cells, in the order of their first rows."""

    distinct: Cells
    counts: Array
    first_rows: Array

    def read_miniature(self, read: Callable[[Cells], Result]) -> Result:
        """Call `read` on a short column that has every value, in about its share of the rows."""
        repeats = np.ceil(self.counts * min(1, MINIATURE_ROWS / self.counts.sum())).astype(np.int64)
        rows = np.repeat(np.arange(len(repeats)), repeats)
        with rows_numbered(self.first_rows[rows]):
            return read(self.distinct._replace(stored=self.distinct.stored.take(rows)))


def agree_on_column(table: SharedTable, cells: Cells, categorical: bool) -> Column:
    summary = _summarise(table, cells, may_sample=not (categorical or cells.declared_category or cells.is_text))
    column = summary.read_miniature(partial(infer_column, categorical=categorical))
    if column.kind != "category" or summary.counts.sum() <= MINIATURE_ROWS:
        return column
    (texts, positions), counts = distinct_texts(summary.distinct), Counter[str]()
    for position, count in zip(positions.tolist(), summary.counts.tolist(), strict=True):
        if (text := texts[position]) is not None:
            counts[text] += count
    return category_column(cells.name, counts)


def agree_on_target(table: SharedTable, cells: Cells, objective: str, positive_class: Label | None) -> Target:
    read = partial(read_target, objective=objective, positive_class=positive_class)
    found = _summarise(table, cells, may_sample=True).read_miniature(read)
    with rows_numbered(table.row_numbers):
        return found._replace(values=read_more_targets(cells, found.objective, found.classes))


def agree_on_times(table: SharedTable, cells: Cells) -> Array:
    """Beside all members' values, each reads its own in the same way."""
    summary = _summarise(table, cells, may_sample=not cells.is_text)
    both = cells._replace(stored=pa.concat_arrays([cells.array, summary.distinct.stored]))
    with rows_numbered(np.concatenate([table.row_numbers, summary.first_rows])):
        return read_times(both)[: table.n_rows]


def number_groups(table: SharedTable, cells: Cells) -> Array:
    """As `read_groups` would number them in the whole table."""
    with rows_numbered(table.row_numbers):
        groups = read_groups(cells).astype(np.int64)
    team, first_rows = table.team, np.unique(groups, return_index=True)[1]
    texts, positions = distinct_texts(cells)
    names, first_numbers = np.array(texts, object)[positions[first_rows]], table.row_numbers[first_rows]
    meeting = meet_by_key(team, _hashes(names), first_numbers)
    _, earliest, claimed = np.unique(meeting.bring(names), return_index=True, return_inverse=True)
    starts = meeting.bring(first_numbers)[earliest]
    return np.asarray(meeting.take_home(places_in_order(team, starts, starts)[claimed])[groups])


def _summarise(table: SharedTable, cells: Cells, may_sample: bool) -> _Summary:
    """With `may_sample`, the first rows suffice once they have more values than there can be classes."""
    team, ones = table.team, np.ones(table.n_rows, np.int64)
    rows = pa.table({"value": cells.array, "count": ones, "first_row": table.row_numbers})
    own = _merged(rows[:SAMPLE_ROWS])
    if not (may_sample and team.any(len(own) > MAX_OUTPUTS)):
        own = _merged(rows)
    if team.add(len(own)) > MAX_VALUES:  # No member could hold them all, so each finds the commonest of a share.
        hosts = _hashes(own["value"].cast(pa.large_string()).to_numpy()) % team.size
        shares = team.exchange([own.filter(hosts == rank) for rank in range(team.size)])
        own = _commonest(_merged(pa.concat_tables(shares)))
    values, counts, first_rows = _commonest(_merged(pa.concat_tables(team.gather(own)))).sort_by("first_row").columns
    return _Summary(cells._replace(stored=values.combine_chunks()), counts.to_numpy(), first_rows.to_numpy())


def _merged(counts: Any) -> Any:
    totals = counts.group_by("value", use_threads=False).aggregate([("count", "sum"), ("first_row", "min")])
    return totals.select(["value", "count_sum", "first_row_min"]).rename_columns(counts.column_names)


def _commonest(counts: Any) -> Any:
    return counts.take(pc.sort_indices(counts, _COMMONEST_FIRST)[:MAX_VALUES])


def _hashes(texts: Array) -> Array:
    """Unlike Python's own, they are the same in every process."""
    from pandas.util import hash_array  # Dask brings pandas.

    return np.asarray(hash_array(texts))
