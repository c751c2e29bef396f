import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from treekiln.trainer import edges as edges_module
from treekiln.trainer.binning import bin_table
from treekiln.trainer.edges import BinRules, find_bins, quantile_edges


def bin_counts(values, max_bin):
    edges = quantile_edges(np.sort(values), max_bin)
    return np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)


def bins_of(X, max_bin=255, kinds=None, batch_rows=10**6):
    batches = [X[start : start + batch_rows] for start in range(0, len(X), batch_rows)]
    features = find_bins(batches, kinds or ["number"] * X.shape[1], np.ones(len(X), bool), BinRules(max_bin, 3), 0, 2)
    return features, bin_table(batches, len(X), features, None, 2)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    counts=st.dictionaries(st.floats(allow_nan=False), st.sampled_from([1, 1, 2, 9, 60]), min_size=1, max_size=40),
    max_bin=st.integers(2, 30),
)
def test_bins_are_never_empty_nor_too_many(counts, max_bin):
    filled = bin_counts(np.repeat(list(counts), list(counts.values())), max_bin)
    assert min(len(counts), 2) <= len(filled) <= max_bin
    assert filled.min() > 0
    if len(counts) <= max_bin:
        assert filled.tolist() == [counts[value] for value in sorted(counts)]


@pytest.mark.parametrize("max_bin", [2, 64, 255, 1000])
def test_distinct_values_fill_the_bins_evenly(max_bin):
    filled = bin_counts(np.random.default_rng(0).lognormal(size=10_007), max_bin)
    assert len(filled) == max_bin
    assert np.ptp(filled) <= 1


@pytest.mark.parametrize(
    ("n_below", "n_above", "expected"),
    [
        (0, 400, [9000, 100, 100, 100, 100]),
        (100, 300, [100, 9000, 100, 100, 100]),
        (400, 0, [100, 100, 100, 100, 9000]),
        (399, 1, [100, 100, 199, 9000, 1]),
    ],
)
def test_a_common_value_gets_a_bin_to_itself(n_below, n_above, expected):
    values = np.concatenate([np.arange(-n_below, 0.0), np.zeros(9000), 1 + np.arange(n_above)])
    assert bin_counts(values, 5).tolist() == expected


def test_edges_part_neighbouring_and_extreme_values():
    largest = np.finfo(float).max
    values = np.array([-np.inf, -largest, 0, 5e-324, 1, np.nextafter(1, 2), largest / 1.5, largest, np.inf])
    assert bin_counts(values, 255).tolist() == [1] * len(values)


@pytest.mark.parametrize(("max_bin", "bin_type"), [(2, np.uint8), (255, np.uint8), (256, np.uint16), (4500, np.uint16)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_value_lands_in_its_bin(max_bin, bin_type, dtype):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6001, 3)).astype(dtype)
    X[::17, 0], X[::19, 1], X[::23, 1] = np.nan, np.inf, -np.inf
    features, table = bins_of(X, max_bin, batch_rows=2500)
    assert [bins.n_bins for bins in features] == [max_bin + 1] * 3
    expected = [np.searchsorted(bins.values, column) for bins, column in zip(features, X.T, strict=True)]
    assert table.by_row.dtype == bin_type
    assert_array_equal(table.by_column, np.where(np.isnan(X.T), max_bin, expected))
    assert_array_equal(table.by_row, table.by_column.T)


def test_rare_categories_share_a_bin():
    X = np.array([[7, 7, 7, 2, 2, 2, 0, 4, 4, 9, np.nan]]).T
    [bins], table = bins_of(X, kinds=["category"])
    assert bins.values.tolist() == [2, 7]
    assert table.by_column.tolist() == [[1, 1, 1, 0, 0, 0, 2, 2, 2, 2, 3]]


def test_only_features_that_can_be_split_are_kept():
    X = np.array([[1, np.nan, 1, 1], [1, np.nan, np.nan, 2]])
    assert [bins.feature for bins in bins_of(X)[0]] == [2, 3]


def test_a_sample_spans_the_table_whatever_the_batches(monkeypatch):
    monkeypatch.setattr(edges_module, "SAMPLE_ROWS", 5000)
    X = np.arange(40_000.0)[:, None]
    (_, whole), (_, batched) = bins_of(X, 4), bins_of(X, 4, batch_rows=777)
    assert_array_equal(batched.by_row, whole.by_row)
    # Four standard errors of a quartile's share in such a sample.
    assert np.bincount(whole.by_column[0]) / len(X) == pytest.approx([0.25] * 4, abs=0.025)


@pytest.mark.parametrize("max_bin", [4, 255])
def test_zeros_that_are_only_counted_give_the_same_edges(max_bin):
    stored = np.sort(np.append(np.random.default_rng(0).standard_normal(700), 0))
    assert_array_equal(quantile_edges(stored, max_bin, 300), quantile_edges(np.sort([*stored, *[0] * 300]), max_bin))
