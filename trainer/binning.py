"""Replace each value by its bin: one pass over the batches finds the bins, a second fills them in.

A numeric feature's bins lie between its edges, and a value on an edge belongs below it. A category feature has a
bin for each category common enough to split on, then one for all others. Every feature's last bin is for missing
values. Features that cannot be split are left out.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.forest import offsets_of
from treekiln.core.jit import any_matrix, bind, kernel, native_floats
from treekiln.core.ladder import pack_ladders, rank
from treekiln.core.simd import at
from treekiln.core.threads import run_in_pieces
from treekiln.trainer.sampling import draw_rows

SAMPLE_ROWS = 200_000
SAMPLE_VALUES = 1 << 25  # Wide tables get fewer rows, down to a tenth.
PIECE_VALUES = 1 << 17
TILE_ROWS = 128


class FeatureBins(NamedTuple):
    feature: int
    is_category: bool
    values: Array  # ascending: the edges, or the categories that have a bin

    @property
    def n_bins(self) -> int:
        return len(self.values) + 2


class BinnedTable(NamedTuple):
    """Bins take one byte unless a feature has more than 256."""

    by_row: Array  # (n_rows, n_features), for histograms
    by_feature: Array  # (n_features, n_rows), for routing rows
    first_cell: Array  # (n_features + 1,) where each feature's bins start in a histogram
    is_category: Array


def find_bins(
    batches: Iterable[Array],
    is_category: Sequence[bool],
    in_training: Array,
    max_bin: int,
    min_category_rows: int,
    key: int,
    n_threads: int,
) -> list[FeatureBins]:
    n_wanted = min(SAMPLE_ROWS, max(SAMPLE_ROWS // 10, SAMPLE_VALUES // len(is_category)))
    order, n_drawn = draw_rows(key, in_training, n_wanted / np.count_nonzero(in_training))
    sample = _gather(batches, order[:n_drawn])
    found: list[FeatureBins | None] = [None] * len(is_category)

    def find(start: int, stop: int) -> None:
        for feature in range(start, stop):
            values = np.sort(np.concatenate([part[feature] for part in sample])).astype(np.float64, copy=False)
            n_known = int(np.searchsorted(values, np.nan))
            if n_known == 0 or (n_known == len(values) and values[0] == values[-1]):
                continue
            if is_category[feature]:
                categories, counts = np.unique(values[:n_known], return_counts=True)
                found[feature] = FeatureBins(feature, True, categories[counts >= min_category_rows])
            else:
                found[feature] = FeatureBins(feature, False, quantile_edges(values[:n_known], max_bin))

    run_in_pieces(find, len(found), max(1, PIECE_VALUES // n_drawn), n_threads)
    return [bins for bins in found if bins is not None] or [FeatureBins(0, False, np.empty(0))]


def _gather(batches: Iterable[Array], rows: Array) -> list[Array]:
    """The given rows, as (n_features, some rows) parts."""
    parts, first = [], 0
    for batch in batches:
        start, stop = np.searchsorted(rows, [first, first + len(batch)])
        # Parts small enough to transpose within the cache.
        for piece in np.array_split(rows[start:stop] - first, 1 + (stop - start) // 2048):
            parts.append(np.ascontiguousarray(native_floats(batch[piece]).T))
        first += len(batch)
    return parts


def quantile_edges(ascending: Array, max_bin: int) -> Array:
    """Edges of at most `max_bin` bins of about equal size. A value that would fill a bin gets one to itself."""
    edges, run_ends = np.empty(max_bin), np.empty(len(ascending) + 1, np.int64)
    return edges[: _find_edges(ascending, max_bin, run_ends, edges)]


@kernel
def _find_edges(ascending: Array, max_bin: int, scratch: Array, edges: Array) -> int:
    values, run_starts, n_values = at(ascending, 0), at(scratch, 0), len(ascending)
    run_starts[0], n_runs = 0, 1
    for index in range(1, n_values):
        run_starts[n_runs] = index
        n_runs += values[index] != values[index - 1]
    run_starts[n_runs] = n_values

    heavy = 0.0 if n_runs <= max_bin else n_values / max_bin
    light_rows, light_bins = n_values, max_bin
    n_stretches, after_heavy = 0, True  # Heavy values part the light ones into stretches, which each need a bin.
    for run in range(n_runs):
        is_heavy = run_starts[run + 1] - run_starts[run] >= heavy
        if is_heavy:
            light_rows -= run_starts[run + 1] - run_starts[run]
            light_bins -= 1
        elif after_heavy:
            n_stretches += 1
        after_heavy = is_heavy

    n_edges = filled = 0
    for run in range(n_runs - 1):
        start, stop = run_starts[run], run_starts[run + 1]
        if stop - start < heavy:
            filled += stop - start
            if run_starts[run + 2] - stop >= heavy:
                n_stretches -= 1
                if light_bins == 1 and n_stretches > 0:  # Too few bins: this stretch joins the heavy value.
                    continue
            elif light_bins <= n_stretches or filled * light_bins < light_rows:
                continue
            light_bins -= 1
        light_rows -= filled
        filled = 0
        middle = values[start] / 2 + values[stop] / 2
        edges[n_edges] = middle if values[start] <= middle < values[stop] else values[start]
        n_edges += 1
    return n_edges


def bin_table(batches: Iterable[Array], n_rows: int, features: Sequence[FeatureBins], n_threads: int) -> BinnedTable:
    sizes = [bins.n_bins for bins in features]
    bin_type = np.uint8 if max(sizes) <= 256 else np.uint16
    table = BinnedTable(
        np.empty((n_rows, len(features)), bin_type),
        np.empty((len(features), n_rows), bin_type),
        offsets_of(sizes),
        np.array([bins.is_category for bins in features]),
    )
    ladders = pack_ladders([bins.values for bins in features])
    sources = np.array([bins.feature for bins in features], np.uint64)
    first = 0
    for batch in map(native_floats, batches):
        if first + len(batch) > n_rows or batch.shape[1] <= sources.max():
            raise ValueError("A batch does not match the table.")
        arguments = (sources, ladders, table, first)
        fill = functools.partial(bind(_fill_bins, any_matrix(batch.dtype), *arguments, 0, 0), batch, *arguments)
        run_in_pieces(fill, len(batch), max(TILE_ROWS, PIECE_VALUES // len(features)), n_threads)
        first += len(batch)
    if first != n_rows:
        raise ValueError("The batches do not fill the table.")
    return table


@kernel
def _fill_bins(
    batch: Array, sources: Array, ladders: tuple[Array, ...], table: BinnedTable, first: int, start: int, stop: int
) -> None:
    packed, ladder_start, cuts_start = ladders
    n_features, n_rows = table.by_feature.shape
    for tile in range(start, stop, TILE_ROWS):
        for feature in range(n_features):
            ladder, cuts_at = at(packed, ladder_start[feature]), cuts_start[feature]
            missing = table.first_cell[feature + 1] - table.first_cell[feature] - 1
            source, is_category = sources[feature], table.is_category[feature]
            by_feature = at(table.by_feature, feature * n_rows + first + tile)
            by_row = at(table.by_row, (first + tile) * n_features + feature)
            for row in range(min(TILE_ROWS, stop - tile)):
                value = np.float64(batch[np.uint64(tile + row), source])
                number = rank(ladder, cuts_at, value)
                if is_category and ladder[cuts_at + number] != value:
                    number = missing - 1
                by_feature[row] = by_row[row * n_features] = number if value == value else missing
