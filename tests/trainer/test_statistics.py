"""Target statistics for columns of many categories."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treekiln as tk
from treekiln.trainer import preparation
from treekiln.trainer.statistics import learn_statistics


def make_table(n_rows=6000, n_shops=1000, seed=0):
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).standard_normal(n_shops)
    shops, size = rng.integers(n_shops, size=n_rows), rng.standard_normal(n_rows)
    frame = pd.DataFrame({"shop": [f"s{each}" for each in shops], "size": size})
    return frame, 2 * effects[shops] + size + rng.standard_normal(n_rows)


def test_a_row_sees_only_the_rows_before_it():
    rng = np.random.default_rng(0)
    categories, pairs = rng.integers(6, size=(1, 80)), rng.random((2, 80, 2)).astype(np.float32)
    order = rng.permutation(80)[:60]
    [learned], values = learn_statistics([np.tile(categories.T - 1.0, 4)], {3: 7}, pairs, order, 0)
    for row, category in enumerate(categories[0]):
        before = order[: list(order).index(row)] if row in order else order
        gradients, hessians = pairs[:, before[categories[0, before] == category]].sum(axis=1).T
        count = np.count_nonzero(categories[0, before] == category)
        assert_allclose(values[row], [*-gradients / (hessians + pairs[:, order, 1].mean(axis=1)), count], rtol=1e-5)
    assert learned.table[6].tolist() == [0, 0, 0]


def test_statistics_beat_sets_on_many_small_categories_and_survive_saving():
    (X, y), (test_X, test_y) = make_table(), make_table(seed=1)
    model, by_sets = (tk.train(X, y, n_estimators=60, max_categories=limit) for limit in (None, 2000))
    assert (
        tk.evaluate(model, test_X, test_y)["metrics"]["rmse"]
        < 0.8 * tk.evaluate(by_sets, test_X, test_y)["metrics"]["rmse"]
    )
    assert_array_equal(tk.load(model.to_bytes()).predict(test_X.to_dict("records")), model.predict(test_X))
    assert_allclose(model.explain(test_X[:50]).sum(axis=1), model.predict(test_X[:50]))
    assert [each["name"] for each in model.describe()["features"]] == ["shop", "size"]


@pytest.mark.parametrize("objective", ["regression", "multiclass", "quantile"])
def test_labels_that_are_noise_cannot_be_read_back(objective):
    """With a row's own label in its statistic, the training loss would fall far below the constant's."""
    rng = np.random.default_rng(0)
    X, y = np.repeat(np.arange(3000), 2)[:, None], rng.integers(3, size=6000)
    params = {"objective": objective, "categorical": [0], "max_leaves": 2}
    first, last = (tk.train(X, y, n_estimators=n, **params).training for n in (1, 30))
    name = first["params"]["metric"]
    assert last["metrics"]["train"][name] > 0.995 * first["metrics"]["train"][name]


def test_a_customers_last_row_cannot_be_told_by_counting():
    rng, rows = np.random.default_rng(0), []
    for customer in range(1500):
        start, lifetime = rng.integers(200), rng.geometric(0.2)
        rows += [(f"c{customer}", start + age, age == lifetime - 1) for age in range(lifetime)]
    frame = pd.DataFrame(rows, columns=["customer", "month", "left"])
    past, future = frame[frame.month < 150], frame[frame.month.between(150, 199)]
    model, constant = (
        tk.train(past[["customer"]], past.left, time=past.month, n_estimators=n, max_leaves=8) for n in (40, 1)
    )
    assert tk.evaluate(model, future, future.left, against=constant)["worse_by"] < 0.02


def test_held_out_labels_stay_out_of_the_search_and_enter_the_refit(monkeypatch):
    counts, learn = [], preparation.learn_statistics
    monkeypatch.setattr(preparation, "learn_statistics", lambda *args: counts.append(len(args[3])) or learn(*args))
    tk.train(*make_table(), early_stopping=2, learning_rate=0.5)
    assert counts == [5100, 6000]


@pytest.mark.parametrize("n_rows", [40, 500, 6000])
def test_a_column_of_unique_ids_changes_nothing_and_is_not_stored(n_rows):
    X, y = make_table(n_rows, n_shops=10)
    with_ids = X.assign(id=[f"user-{row}" for row in range(n_rows)])
    params = {"n_estimators": 10, "colsample": 0.7}
    model = tk.train(with_ids, y, **params)
    assert_array_equal(model.predict(with_ids), tk.train(X, y, **params).predict(X))
    assert b"user-" not in model.to_bytes()


@pytest.mark.parametrize("max_categories", [None, 2000])
def test_an_unseen_category_counts_as_missing(max_categories):
    X, y = make_table()
    X.loc[::10, "shop"], y[::10] = None, 9
    model = tk.train(X, y, n_estimators=40, max_categories=max_categories)
    unseen, missing, known = model.predict([["new", 0], [None, 0], ["s1", 0]])
    assert unseen == missing > known + 3


def test_statistics_that_do_not_match_their_column_are_refused():
    model = tk.train(*make_table(), n_estimators=1)
    fields = model.schema.model_dump()
    fields["columns"][0]["categories"] += ("one more",)
    with pytest.raises(ValueError, match="do not match its categories"):
        type(model.schema)(**fields)
