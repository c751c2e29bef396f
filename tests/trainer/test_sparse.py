"""Bundles and lists change where a table's values are kept, and must not change the model."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from same_forest import assert_same_forest

import treekiln as tk
from treekiln.trainer import fitting


def make_table(n_rows=3000, levels=(3, 12, 200), n_thin=30, n_dense=2, seed=0):
    """One-hot groups, then thin columns with signs and gaps, then dense ones."""
    rng = np.random.default_rng(seed)
    one_hot = [np.eye(count)[rng.integers(count, size=n_rows)] for count in levels]
    thin = rng.choice([-2, -1, 1, 3, np.nan], (n_rows, n_thin))
    thin[rng.random(thin.shape) > 0.04] = 0
    X = np.hstack([*one_hot, thin, rng.standard_normal((n_rows, n_dense))])
    return X, np.nan_to_num(X, nan=2) @ rng.standard_normal(X.shape[1]) + rng.standard_normal(n_rows)


@pytest.fixture
def tables(monkeypatch):
    made, prepare = [], fitting.prepare
    monkeypatch.setattr(fitting, "prepare", lambda *args: made.append(prepare(*args)) or made[-1])
    return made


def assert_every_layout_agrees(X, y, **params):
    params = {"n_estimators": 3, "min_samples_leaf": 4, **params}
    expected = tk.train(X, y, bundle_features=False, **params).forest
    for table, bundles in [(X, True), (scipy.sparse.csr_array(X), True), (scipy.sparse.csc_matrix(X), False)]:
        assert_same_forest(tk.train(table, y, bundle_features=bundles, **params).forest, expected)


@pytest.mark.parametrize("growth", ["leafwise", "depthwise", "oblivious"])
@pytest.mark.parametrize(
    "params", [{}, {"colsample": 0.3, "subsample": 0.7}, {"goss": (0.2, 0.2)}, {"max_bin": 1000}], ids=str
)
def test_every_layout_gives_the_same_model(tables, growth, params):
    assert_every_layout_agrees(*make_table(), growth=growth, **params)
    plain, bundled, sparse, apart = (each.table for each in tables)
    assert (plain.by_row.shape[1], len(plain.row_cells)) == (247, 0)
    assert max(bundled.by_row.shape[1], sparse.by_row.shape[1]) < 10
    assert 0 < len(sparse.row_cells) < len(apart.row_cells)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "shape", [{"levels": (40, 30, 9), "n_thin": 9}, {"levels": (), "n_thin": 70, "n_dense": 0}], ids=str
)
def test_many_rows_in_narrow_cells_and_on_threads(shape, threads):
    assert_every_layout_agrees(*make_table(60_000, **shape), threads=threads, n_estimators=2)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    n_rows=st.integers(2, 300),
    levels=st.lists(st.integers(1, 100), max_size=3),
    n_thin=st.integers(1, 40),
    n_dense=st.integers(0, 2),
    seed=st.integers(0, 10**6),
)
def test_random_tables(**shape):
    assert_every_layout_agrees(*make_table(**shape), min_samples_leaf=1, colsample=0.8, objective="regression")


@pytest.mark.parametrize("max_categories", [2, 99])
def test_categories_validation_rows_and_offsets_in_sparse_input(max_categories):
    X, y = make_table()
    X[:, -1] = np.round(2 * X[:, -1])

    def train(form, valid_form):
        valid = {"X": valid_form(X[2000:]), "y": y[2000:], "offset": X[2000:, -2]}
        params = {"categorical": [246], "max_categories": max_categories, "n_estimators": 9}
        return tk.train(form(X[:2000]), y[:2000], valid=valid, offset=X[:2000, -2], **params)

    dense, sparse = train(np.array, np.array), train(scipy.sparse.csr_matrix, scipy.sparse.coo_array)
    assert_same_forest(sparse.forest, dense.forest)
    assert_same_forest(train(scipy.sparse.csr_matrix, np.array).forest, dense.forest)
    assert_array_equal(sparse.predict(scipy.sparse.csr_matrix(X), offset=y), dense.predict(X, offset=y))


@pytest.mark.parametrize("min_split_gain", [0, 1e9], ids=["some columns read", "none read"])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
def test_sparse_rows_are_predicted_as_dense_ones(min_split_gain, dtype):
    X, y = make_table(n_thin=0)
    X, model = X.astype(dtype), tk.train(X, y, n_estimators=20, min_split_gain=min_split_gain)
    for rows in (X[:0], X[:1], np.tile(X, (5, 1))):
        assert_array_equal(model.predict(scipy.sparse.coo_array(rows)), model.predict(rows))


def test_repeated_entries_add_up_and_the_matrix_is_left_alone():
    X = scipy.sparse.csr_matrix((np.ones(90), np.zeros(90, int), np.cumsum([0] + [1, 2] * 30)), shape=(60, 1))
    y = np.tile([0.5, 2.0], 30)
    assert_same_forest(tk.train(X, y, n_estimators=1).forest, tk.train(X.toarray(), y, n_estimators=1).forest)
    assert X.nnz == 90


@pytest.mark.parametrize("max_conflict", [0, 0.01])
def test_no_bundle_has_more_conflicts_than_allowed(tables, max_conflict):
    X = (np.random.default_rng(0).random((4000, 12)) < 0.04).astype(float)
    tk.train(X, X.sum(axis=1), n_estimators=1, objective="regression", max_conflict=max_conflict)
    columns = tables[0].table.features["column"]
    lost = [np.maximum(X[:, columns == each].sum(axis=1) - 1, 0).sum() for each in np.unique(columns)]
    assert max(lost) <= max_conflict * len(X)
    assert (len(lost) < 12) == (max_conflict > 0)


def test_sparse_input_is_never_made_dense():
    n_rows, width, rng = 100_000, 3000, np.random.default_rng(0)
    X = scipy.sparse.csr_array((np.ones(3 * n_rows), rng.integers(width, size=3 * n_rows), np.arange(n_rows + 1) * 3))
    y = X @ rng.standard_normal(width)
    tk.train(X[:500], y[:500], n_estimators=1).predict(X[:500])  # Compiling is not to be counted.
    tracemalloc.start()
    tk.train(X, y, n_estimators=2, offset=y / 2)
    tk.train(X, y, n_estimators=2).predict(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < n_rows * width / 5  # a fifth of a byte for each value
