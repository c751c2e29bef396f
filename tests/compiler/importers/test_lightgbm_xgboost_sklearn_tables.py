"""Parity on real tables, which lie outside the repository."""

import os
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from parity import assert_same_leaves
from sklearn import ensemble
from threadpoolctl import threadpool_limits

import treekiln as tk

DATA = Path(os.environ.get("TREEKILN_DATA", Path(__file__).parents[4] / "shared" / "data"))
TABLES = {
    "adult": ("income_over_50k", []),
    "nyc_flights": ("arr_delayed", ["flight", "month"]),
    "amazon_access": ("action", None),
    "diamonds": ("cut", []),
}


@pytest.fixture(scope="module", params=TABLES)
def table(request):
    """Rows to train on, their labels, and other rows, which hold categories that training never saw."""
    path, (target, numbered) = DATA / f"{request.param}.parquet", TABLES[request.param]
    if not path.exists():
        pytest.skip(f"{path} is absent. Point TREEKILN_DATA at the public tables.")
    X = pd.read_parquet(path).sample(4000, random_state=0)
    y = X.pop(target).to_numpy()
    categories = X if numbered is None else [*numbered, *X.select_dtypes(exclude=["number", "bool"])]
    types = dict.fromkeys(categories, "category")
    return X[:3000].astype(types), y[:3000], X[3000:].astype(types)


def test_lightgbm(table):
    X, y, rows = table
    fitted = lightgbm.LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1).fit(X, y)
    model = tk.load(fitted)
    assert_same_leaves(model, rows, fitted.predict(rows, pred_leaf=True))
    assert_array_equal(model.predict(rows, "raw"), fitted.predict(rows, raw_score=True))
    assert_array_equal(model.predict(rows, "label"), fitted.predict(rows))
    # The same sums in another order.
    assert_allclose(model.explain(rows).reshape(1000, -1), fitted.predict(rows, pred_contrib=True), rtol=0, atol=1e-11)


def test_xgboost(table):
    X, y, rows = table
    fitted = xgboost.XGBClassifier(n_estimators=10, max_depth=4, n_jobs=1, enable_categorical=True)
    model = tk.load(fitted.fit(X, pd.factorize(y)[0]))
    known = rows.copy()  # XGBoost mistakes an unseen category for another, so it is given as missing.
    for name in X.select_dtypes("category"):
        known[name] = rows[name].cat.set_categories(X[name].cat.categories)
    data = xgboost.DMatrix(known, enable_categorical=True, nthread=1)
    assert_same_leaves(model, rows, fitted.get_booster().predict(data, pred_leaf=True))
    # XGBoost works in float32.
    assert_allclose(model.predict(rows, "raw"), fitted.predict(known, output_margin=True), rtol=0, atol=5e-6)
    assert_allclose(model.explain(rows), fitted.get_booster().predict(data, pred_contribs=True), rtol=0, atol=5e-6)


def test_sklearn(table):
    X, y, rows = table
    few = [name for name in X if X[name].dtype != "category" or len(X[name].cat.categories) < 255]
    with threadpool_limits(1):
        fitted = ensemble.HistGradientBoostingClassifier(max_iter=5).fit(X[few], y)
        assert_array_equal(tk.load(fitted).predict(rows, "raw"), fitted.decision_function(rows[few]))
    numbers = [name for name in X if np.asarray(X[name]).dtype.kind in "if"]
    fitted = ensemble.RandomForestClassifier(4, random_state=0).fit(X[numbers], y)
    assert_same_leaves(tk.load(fitted), rows, fitted.apply(rows[numbers]))
    assert_array_equal(tk.load(fitted).predict(rows, "label"), fitted.predict(rows[numbers]))
