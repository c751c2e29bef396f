"""Find each feature's bins, from a sample of the training rows.

A numeric feature's bins lie between its edges, and a value on an edge belongs below it. A category feature has a
bin for each category common enough to split on, then one for all others. Every feature's last bin is for missing
values. Features that cannot be split are left out.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.errors import ParameterError
from treekiln.core.jit import kernel, native_floats
from treekiln.core.params import MAX_BIN
from treekiln.core.simd import at
from treekiln.core.team import ALONE, Team
from treekiln.core.threads import run_in_pieces
from treekiln.trainer.sampling import draw_rows
from treekiln.trainer.table import FeatureBins

Features = Any  # Matrices of consecutive rows that can be read more than once, or one SciPy CSC matrix.
Kind = Literal["number", "category", "unused"]

SAMPLE_ROWS = 200_000
SAMPLE_VALUES = 1 << 25  # Wide tables get fewer rows, down to a tenth.
PIECE_VALUES = 1 << 17


class BinRules(NamedTuple):
    max_bin: int | None  # None gives every value a bin.
    min_category_rows: int
    min_samples_leaf: int = 1


def is_sparse(features: Features) -> bool:
    return hasattr(features, "indptr")


def dense_columns(features: Features, columns: list[int]) -> Array:
    parts = [features[:, columns].toarray()] if is_sparse(features) else [batch[:, columns] for batch in features]
    return np.concatenate(parts)


def find_bins(
    features: Features,
    kinds: Sequence[Kind],
    in_training: Array,
    rules: BinRules,
    key: int,
    n_threads: int,
    team: Team = ALONE,
    row_numbers: Array | None = None,
) -> list[FeatureBins]:
    n_wanted = SAMPLE_ROWS if is_sparse(features) else max(SAMPLE_ROWS // 10, SAMPLE_VALUES // len(kinds))
    share = min(SAMPLE_ROWS, n_wanted) / team.count(in_training) if rules.max_bin else 1
    order, n_drawn = draw_rows(key, in_training, share, row_numbers)
    values_of = (_sparse_sample if is_sparse(features) else _dense_sample)(features, order[:n_drawn])
    is_wanted = np.array(kinds) != "unused"
    if team.size > 1:  # Each member finds some features' bins.
        values_of, n_drawn = _merged_sample(team, values_of, len(kinds)), team.add(n_drawn)
        is_wanted &= np.arange(len(kinds)) % team.size == team.rank
    if is_sparse(features):
        is_wanted &= np.diff(features.indptr) >= rules.min_samples_leaf
    min_nonzero = rules.min_samples_leaf if share >= 1 else 0  # With fewer, no split can make a leaf of them.
    found: list[FeatureBins | None] = [None] * len(kinds)

    def find(start: int, stop: int) -> None:
        for feature in range(start, stop):
            if is_wanted[feature] and np.count_nonzero(values := values_of(feature)) >= min_nonzero:
                found[feature] = _bins_of(feature, kinds[feature] == "category", values, n_drawn - len(values), rules)

    run_in_pieces(find, len(found), max(1, PIECE_VALUES // n_drawn), 1 if is_sparse(features) else n_threads)
    kept = [bins for own in team.gather(found) for bins in own if bins is not None]
    return sorted(kept, key=lambda bins: bins.feature) or [FeatureBins(0, False, np.empty(0))]


def _bins_of(feature: int, is_category: bool, values: Array, n_more_zeros: int, rules: BinRules) -> FeatureBins | None:
    values.sort()
    n_known = int(values.searchsorted(np.nan))
    if n_known == 0 or (n_known == len(values) and values[0] == values[-1]):
        return None
    known = values[:n_known].astype(np.float64, copy=False)
    if is_category:
        categories, counts = np.unique(known, return_counts=True)
        cuts = categories[counts + n_more_zeros * (categories == 0) >= rules.min_category_rows]
    else:
        cuts = quantile_edges(known, rules.max_bin or MAX_BIN + 1, n_more_zeros)
    if len(cuts) >= MAX_BIN:
        problem = f"Feature number {feature} has over {MAX_BIN:,} distinct values, too many for a bin each."
        raise ParameterError(f"{problem} Set max_bin instead of exact.", "exact")
    return FeatureBins(feature, is_category, cuts)


def _dense_sample(batches: Iterable[Array], rows: Array) -> Callable[[int], Array]:
    parts, first = [], 0
    for batch in batches:
        start, stop = np.searchsorted(rows, [first, first + len(batch)])
        # Parts small enough to transpose within the cache.
        for piece in np.array_split(rows[start:stop] - first, 1 + (stop - start) // 2048):
            parts.append(np.ascontiguousarray(native_floats(batch[piece]).T))
        first += len(batch)
    return lambda feature: np.concatenate([part[feature] for part in parts])


def _merged_sample(team: Team, values_of: Callable[[int], Array], n_features: int) -> Callable[[int], Array]:
    """All members' sampled values of the features that fall to this one. They are sent sorted, not as rows."""
    shares = [range(rank, n_features, team.size) for rank in range(team.size)]
    received = team.exchange([{feature: np.sort(values_of(feature)) for feature in share} for share in shares])
    return lambda feature: np.concatenate([each[feature] for each in received])


def _sparse_sample(columns: Any, rows: Array) -> Callable[[int], Array]:
    """One zero stands for all that a column leaves out."""
    sample = columns if len(rows) == columns.shape[0] else columns[rows]
    stored, start, zero = native_floats(sample.data), sample.indptr.tolist(), np.zeros(1, np.float32)

    def values_of(feature: int) -> Array:
        values = stored[start[feature] : start[feature + 1]]
        return np.concatenate([values, zero[: len(rows) - len(values)]])

    return values_of


def quantile_edges(ascending: Array, max_bin: int, n_more_zeros: int = 0) -> Array:
    """Edges of at most `max_bin` bins of about equal size. A value that would fill a bin gets one to itself."""
    distinct, run_starts = np.empty(len(ascending)), np.empty(len(ascending) + 1, np.int64)
    return distinct[: _find_edges(ascending, n_more_zeros, max_bin, run_starts, distinct)].copy()


@kernel
def _find_edges(ascending: Array, n_more_zeros: int, max_bin: int, scratch: Array, distinct: Array) -> int:
    """The edges overwrite the distinct values as those are passed."""
    given, values, run_starts = at(ascending, 0), at(distinct, 0), at(scratch, 0)
    run_starts[0], values[0], n_runs = 0, given[0], 1
    for index in range(1, len(ascending)):
        run_starts[n_runs], values[n_runs] = index + n_more_zeros * (given[index] > 0), given[index]
        n_runs += given[index] != given[index - 1]
    run_starts[n_runs] = n_values = len(ascending) + n_more_zeros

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
        middle = values[run] / 2 + values[run + 1] / 2
        values[n_edges] = middle if values[run] <= middle < values[run + 1] else values[run]
        n_edges += 1
    return n_edges
