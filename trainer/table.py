"""The binned table that trees are grown on.

A histogram has a cell for each bin of each feature. The table says which cells each row adds to, in three ways:
- a *plain* feature has a column of its own, which holds its bins;
- *bundled* features share a column. It holds the cell of whichever is not in its usual bin, or 0 if none;
- *listed* features are too sparse for a column. Each row has a list of its cells, without those of usual bins.
The usual bin's sums are what the other bins leave of the node's total.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.forest import offsets_of

NONE = -1
WORD_BYTES = 8
MAX_DOUBLED_BYTES = 1 << 29
FEATURE = np.dtype(
    [
        (name, "i8")
        for name in ("column", "first_cell", "n_bins", "usual_bin", "is_category", "first_entry", "n_entries")
    ]
)


class FeatureBins(NamedTuple):
    feature: int
    is_category: bool
    values: Array  # ascending: the edges, or the categories that have a bin

    @property
    def n_bins(self) -> int:
        return len(self.values) + 2


class BinnedTable(NamedTuple):
    """Bins take one byte unless a feature has more than 256."""

    features: Array  # FEATURE records. `usual_bin` is NONE for plain ones; `column` is n_columns for listed ones.
    by_row: Array  # (n_rows, n_columns), for histograms
    by_column: Array  # (n_columns, n_rows), to route rows faster; (0, n_rows) past MAX_DOUBLED_BYTES
    column_start: Array  # (n_columns + 2,) each column's first cell. The lists' cells follow, after one for the total.
    row_start: Array  # (n_rows + 1,) each row's share of `row_cells`; (1,) if nothing is listed
    row_cells: Array
    entry_rows: Array  # for each listed feature in turn, the rows that are not in its usual bin
    entry_bins: Array  # uint16


def plain_table(features: Sequence[FeatureBins], n_rows: int) -> BinnedTable:
    """A table of plain features, whose bins are yet to be filled in."""
    records = np.zeros(len(features), FEATURE)
    records["n_bins"], records["is_category"] = (
        [bins.n_bins for bins in features],
        [bins.is_category for bins in features],
    )
    column_start = offsets_of(np.append(records["n_bins"], 0))
    records["column"], records["first_cell"], records["usual_bin"] = np.arange(len(features)), column_start[:-2], NONE
    bin_type = np.uint8 if records["n_bins"].max() <= 256 else np.uint16
    by_row = empty_bins((n_rows, len(features)), bin_type)
    by_column = empty_bins((len(features) * (by_row.nbytes <= MAX_DOUBLED_BYTES), n_rows), bin_type)
    nothing = np.empty(0, np.uint32)
    return BinnedTable(
        records, by_row, by_column, column_start, np.zeros(1, np.int64), nothing, nothing, np.empty(0, np.uint16)
    )


def empty_bins(shape: tuple[int, int], dtype: Any) -> Array:
    """Kernels read bins by the word, so there is room for two past the end."""
    return np.empty(math.prod(shape) + 2 * WORD_BYTES, dtype)[: -2 * WORD_BYTES].reshape(shape)
