"""Exclusive feature bundling (Ke et al., 2017): sparse features that are seldom set in one row share a column.

Two features conflict in each row where neither is in its usual bin. The conflict graph is coloured greedily, the
densest feature first. Its edges are never stored: each colour keeps the set of rows that its features occupy.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.forest import offsets_of
from treekiln.core.jit import inlined, kernel
from treekiln.core.simd import Pointer, at
from treekiln.trainer.table import NONE, BinnedTable, empty_bins

BUNDLE_CELLS = 256
MAX_BUNDLES = 128
MIN_FILL = 0.25  # A column that is set in fewer of its rows is slower than lists.
MIN_LISTING_GAIN = 12  # updates per row, to pay for loops of uneven length
PROBE_ROWS, MIN_USUAL_SHARE, MIN_SAVING = 256, 0.5, 0.1


class Entries(NamedTuple):
    """For some of a table's features, the rows that are not in the feature's usual bin."""

    features: Array
    usual_bins: Array
    start: Array  # (len(features) + 1,)
    rows: Array
    bins: Array

    def of(self, index: int) -> slice:
        return slice(self.start[index], self.start[index + 1])


def bundle_plain(table: BinnedTable, max_conflict: float) -> BinnedTable:
    """Bundle and list the sparse features of a plain table, if that makes it narrower."""
    n_rows, width = table.by_row.shape
    probe = np.sort(table.by_row[:: max(1, n_rows // PROBE_ROWS)].T, axis=1, kind="stable")
    usual = probe[:, probe.shape[1] // 2]
    sparse = np.flatnonzero((probe == usual[:, None]).mean(axis=1) > MIN_USUAL_SHARE)
    if len(sparse) <= max(2, MIN_SAVING * width):
        return table
    by_column = table.by_column if len(table.by_column) else table.by_row.T
    rows = [np.flatnonzero(by_column[feature] != usual[feature]).astype(np.uint32) for feature in sparse]
    bins = [by_column[feature][each] for feature, each in zip(sparse, rows, strict=True)]
    entries = Entries(sparse, usual[sparse], offsets_of(list(map(len, rows))), *map(np.concatenate, (rows, bins)))
    groups = find_bundles(entries, table.features["n_bins"][sparse], n_rows, max_conflict)
    columns, listed = _part_by_fill(entries, groups, n_rows)
    if len(groups) - len(columns) - 2 * np.diff(entries.start)[listed].sum() / n_rows < MIN_LISTING_GAIN:
        columns, listed = groups, []
    if len(sparse) - len(columns) <= MIN_SAVING * width:
        return table
    return _lay_out(table._replace(by_column=by_column), entries, columns, listed)


def bundle_entries(empty: BinnedTable, entries: Entries, n_rows: int, max_conflict: float | None) -> BinnedTable:
    """Make a table from the entries of all of `empty`'s features. With `max_conflict` None, nothing is bundled."""
    groups = [[index] for index in range(len(entries.features))]
    if max_conflict is not None:
        groups = find_bundles(entries, empty.features["n_bins"], n_rows, max_conflict)
    without_columns = empty._replace(by_column=np.empty((0, n_rows), empty.by_column.dtype))
    return _lay_out(without_columns, entries, *_part_by_fill(entries, groups, n_rows))


def find_bundles(entries: Entries, n_bins: Array, n_rows: int, max_conflict: float) -> list[list[int]]:
    """Group the entries' features, given by position, so that no group conflicts in over that share of the rows."""
    colours, order = np.empty(len(n_bins), np.int64), np.argsort(-np.diff(entries.start), kind="stable")
    occupied = np.zeros((min(MAX_BUNDLES, len(n_bins)), -(-n_rows // 8)), np.uint8)
    budgets = np.tile(np.array([BUNDLE_CELLS - 1, int(max_conflict * n_rows)]), (len(occupied), 1))
    _colour(entries.start, entries.rows, np.ascontiguousarray(n_bins), order, occupied, budgets, colours)
    groups: dict[int, list[int]] = {}
    for index, colour in enumerate(colours.tolist()):
        groups.setdefault(~index if colour == NONE else colour, []).append(index)
    return list(groups.values())


@kernel
def _colour(
    start: Array, rows: Array, n_bins: Array, order: Array, occupied: Array, budgets: Array, colours: Array
) -> None:
    """`budgets` has, for each colour, the cells and the conflicts that it can still take."""
    for feature in order:
        own, n_own = at(rows, start[feature]), start[feature + 1] - start[feature]
        colours[feature] = NONE
        for colour in range(len(occupied)):
            if n_bins[feature] > budgets[colour, 0]:
                continue
            bits = at(occupied[colour], 0)
            n_conflicts = _count_occupied(bits, own, n_own, budgets[colour, 1])
            if n_conflicts <= budgets[colour, 1]:
                for index in range(n_own):
                    bits[own[index] >> 3] |= 1 << (own[index] & 7)
                budgets[colour, 0] -= n_bins[feature]
                budgets[colour, 1] -= n_conflicts
                colours[feature] = colour
                break


@inlined
def _count_occupied(bits: Pointer, rows: Pointer, n_rows: int, limit: int) -> int:
    """Counting stops once it is past the limit."""
    count = 0
    for index in range(n_rows):
        count += bits[rows[index] >> 3] & 1 << (rows[index] & 7) != 0
        if count > limit:
            break
    return count


def _part_by_fill(entries: Entries, groups: list[list[int]], n_rows: int) -> tuple[list[list[int]], list[int]]:
    """The groups that deserve a column, and the features of the others."""
    counts, columns, listed = np.diff(entries.start).tolist(), [], []
    for group in groups:
        if sum(counts[index] for index in group) >= MIN_FILL * n_rows:
            columns.append(group)
        else:
            listed += group
    return columns, sorted(listed)


def _lay_out(table: BinnedTable, entries: Entries, columns: Sequence[list[int]], listed: list[int]) -> BinnedTable:
    """The table's features that have no entries keep their columns, which come first."""
    features, n_rows = table.features.copy(), table.by_column.shape[1]
    kept = np.setdiff1d(np.arange(len(features)), entries.features)
    by_column = empty_bins((len(kept) + len(columns), n_rows), table.by_column.dtype)
    by_column[: len(kept)], by_column[len(kept) :] = table.by_column[kept], 0
    column_start = offsets_of(features["n_bins"][kept]).tolist()
    features["column"][kept], features["first_cell"][kept] = np.arange(len(kept)), column_start[:-1]
    for column, group in enumerate([*columns, listed], len(kept)):
        members, is_plain = entries.features[group], len(group) == 1 and column < len(by_column)
        places = offsets_of(features["n_bins"][members]) + (not is_plain)
        features["column"][members], features["first_cell"][members] = column, column_start[-1] + places[:-1]
        features["usual_bin"][members] = NONE if is_plain else entries.usual_bins[group]
        column_start.append(column_start[-1] + (places[-1] if group else 0))
        if is_plain:
            by_column[column] = entries.usual_bins[group[0]]
        for index, place in zip(group if column < len(by_column) else (), places.tolist(), strict=False):
            by_column[column, entries.rows[entries.of(index)]] = entries.bins[entries.of(index)] + place
    table = table._replace(features=features, by_column=by_column, column_start=np.array(column_start, np.int64))
    table = table._replace(by_row=empty_bins((n_rows, len(by_column)), by_column.dtype))
    table.by_row[:] = by_column.T
    return _with_lists(table, entries, listed) if listed else table


def _with_lists(table: BinnedTable, entries: Entries, listed: list[int]) -> BinnedTable:
    members, counts = entries.features[listed], np.diff(entries.start)[listed]
    table.features["first_entry"][members], table.features["n_entries"][members] = offsets_of(counts)[:-1], counts
    rows, bins = (
        np.concatenate([each[entries.of(index)] for index in listed]) for each in (entries.rows, entries.bins)
    )
    row_start = offsets_of(np.bincount(rows, minlength=len(table.by_row)))
    table = table._replace(row_start=row_start, row_cells=np.empty_like(rows))
    table = table._replace(entry_rows=rows, entry_bins=bins.astype(np.uint16))
    _list_cells(table, row_start.copy())
    return table


@kernel
def _list_cells(table: BinnedTable, next_place: Array) -> None:
    for feature in table.features:
        for entry in range(feature.first_entry, feature.first_entry + feature.n_entries):
            row = table.entry_rows[entry]
            table.row_cells[next_place[row]] = feature.first_cell + table.entry_bins[entry]
            next_place[row] += 1
