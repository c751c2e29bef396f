"""Replace each value by its bin."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.jit import any_matrix, bind, inlined, kernel, native_floats
from treekiln.core.ladder import pack_ladders, rank
from treekiln.core.simd import Pointer, at
from treekiln.core.threads import run_in_pieces
from treekiln.trainer.bundles import Entries, bundle_entries, bundle_plain
from treekiln.trainer.edges import PIECE_VALUES, Features, is_sparse
from treekiln.trainer.table import BinnedTable, FeatureBins, plain_table

TILE_ROWS = 128


def bin_table(
    features: Features, n_rows: int, bins: Sequence[FeatureBins], max_conflict: float | None, n_threads: int
) -> BinnedTable:
    """With `max_conflict` None, nothing is bundled, and dense input gives a table of plain features."""
    ladders, sources = (
        pack_ladders([each.values for each in bins]),
        np.array([each.feature for each in bins], np.uint64),
    )
    if is_sparse(features):
        empty = plain_table(bins, 0)
        return bundle_entries(empty, _bin_sparse(features, sources, ladders, empty), n_rows, max_conflict)
    table = plain_table(bins, n_rows)
    _bin_batches(features, sources, ladders, table, n_threads)
    return table if max_conflict is None else bundle_plain(table, max_conflict)


def _bin_batches(
    batches: Iterable[Array], sources: Array, ladders: tuple[Array, ...], table: BinnedTable, n_threads: int
) -> None:
    for first, batch in placed_batches(batches, len(table.by_row), sources):
        arguments = (sources, ladders, table, first)
        fill = functools.partial(bind(_fill_bins, any_matrix(batch.dtype), *arguments, 0, 0), batch, *arguments)
        run_in_pieces(fill, len(batch), max(TILE_ROWS, PIECE_VALUES // len(sources)), n_threads)


def placed_batches(batches: Iterable[Array], n_rows: int, sources: Array) -> Iterator[tuple[int, Array]]:
    """Each batch's first row, and its values, checked for a kernel."""
    first = 0
    for batch in map(native_floats, batches):
        if first + len(batch) > n_rows or batch.shape[1] <= sources.max():
            raise ValueError("A batch does not match the table.")
        yield first, batch
        first += len(batch)
    if first != n_rows:
        raise ValueError("The batches do not fill the table.")


def _bin_sparse(columns: Any, sources: Array, ladders: tuple[Array, ...], empty: BinnedTable) -> Entries:
    size, start = len(sources), np.zeros(len(sources) + 1, np.int64)
    rows, bins = columns.indices.astype(np.uint32), np.empty(columns.nnz, empty.by_row.dtype)
    entries = Entries(np.arange(size), np.empty(size, bins.dtype), start, rows, bins)
    values = columns.data.astype(np.float64, copy=False)
    _fill_entries(columns.indptr.astype(np.int64), values, sources, ladders, empty.features, entries)
    return entries._replace(rows=rows[: start[-1]], bins=bins[: start[-1]])


@kernel
def _fill_bins(
    batch: Array, sources: Array, ladders: tuple[Array, ...], table: BinnedTable, first: int, start: int, stop: int
) -> None:
    packed, ladder_start, cuts_start = ladders
    n_rows, n_features = table.by_row.shape
    for tile in range(start, stop, TILE_ROWS):
        size = min(TILE_ROWS, stop - tile)
        for feature in range(n_features):
            ladder, cuts_at, source = at(packed, ladder_start[feature]), cuts_start[feature], sources[feature]
            n_bins, is_category = table.features[feature].n_bins, table.features[feature].is_category
            by_row = at(table.by_row, (first + tile) * n_features + feature)
            for row in range(size):
                value = np.float64(batch[np.uint64(tile + row), source])
                by_row[row * n_features] = bin_of(value, ladder, cuts_at, n_bins, is_category)
            if len(table.by_column):
                by_column = at(table.by_column, feature * n_rows + first + tile)
                for row in range(size):
                    by_column[row] = by_row[row * n_features]


@kernel
def _fill_entries(
    column_start: Array, values: Array, sources: Array, ladders: tuple[Array, ...], features: Array, entries: Entries
) -> None:
    """`entries.rows` comes with every stored value's row, and is compacted in place."""
    packed, ladder_start, cuts_start = ladders
    rows, bins, n_entries = at(entries.rows, 0), at(entries.bins, 0), 0
    for feature in range(len(features)):
        ladder, cuts_at, source = at(packed, ladder_start[feature]), cuts_start[feature], np.int64(sources[feature])
        n_bins, is_category = features[feature].n_bins, features[feature].is_category
        entries.usual_bins[feature] = usual = bin_of(0.0, ladder, cuts_at, n_bins, is_category)
        for stored in range(column_start[source], column_start[source + 1]):
            number = bin_of(values[stored], ladder, cuts_at, n_bins, is_category)
            rows[n_entries], bins[n_entries] = rows[stored], number
            n_entries += number != usual
        entries.start[feature + 1] = n_entries


@inlined
def bin_of(value: Any, ladder: Pointer, cuts_at: int, n_bins: int, is_category: int) -> int:
    number = rank(ladder, cuts_at, value)
    if is_category and ladder[cuts_at + number] != value:
        number = n_bins - 2
    return number if value == value else n_bins - 1
