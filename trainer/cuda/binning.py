"""Replace each value by its bin on the GPU, a batch of rows at a time."""

from collections.abc import Iterable, Sequence

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.cuda.kernels import gpu_kernel, thread_range
from treekiln.core.cuda.memory import DeviceArray, empty
from treekiln.core.cuda.transfers import send, upload
from treekiln.core.ladder import pack_ladders
from treekiln.core.simd import at
from treekiln.trainer.binning import bin_of, placed_batches
from treekiln.trainer.table import BinnedTable, FeatureBins, plain_table


def bin_on_gpu(batches: Iterable[Array], n_rows: int, bins: Sequence[FeatureBins], n_threads: int) -> BinnedTable:
    """A plain table whose `by_column` is on the GPU. Its `by_row` has only the right shape."""
    table, sources = plain_table(bins, n_rows), np.array([each.feature for each in bins])
    by_column, values = empty(table.by_row.T.shape, table.by_row.dtype), None
    rules = [upload(each) for each in (sources, table.features, *pack_ladders([each.values for each in bins]))]
    for first, batch in placed_batches(batches, n_rows, sources):
        if values is None or values.dtype != batch.dtype or values.nbytes < batch.nbytes:
            values = empty((batch.size,), batch.dtype)
        is_transposed = batch.flags.f_contiguous  # As a table's batches are.
        send(values, batch.T if is_transposed else batch, n_threads)
        steps = (1, len(batch)) if is_transposed else (batch.shape[1], 1)
        fill_bins.run(len(batch), values, len(batch), *steps, *rules, by_column, first)
    return table._replace(by_column=by_column)


@gpu_kernel(n_resident=6)
def fill_bins(
    values: DeviceArray,
    n_rows: int,
    row_step: int,
    column_step: int,
    sources: DeviceArray,
    features: DeviceArray,
    ladders: DeviceArray,
    ladder_start: DeviceArray,
    cuts_start: DeviceArray,
    by_column: DeviceArray,
    first: int,
) -> None:
    for row in thread_range(n_rows):
        for index in range(len(features)):
            value, feature = np.float64(values[row * row_step + sources[index] * column_step]), features[index]
            ladder, cuts_at = at(ladders, ladder_start[index]), cuts_start[index]
            by_column[index, first + row] = bin_of(value, ladder, cuts_at, feature.n_bins, feature.is_category)
