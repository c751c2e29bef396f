"""Tables on which boosting libraries have gone wrong, trained through every interface."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from same_forest import assert_same_forest
from sklearn.metrics import ndcg_score

import treekiln as tk

from .interfaces import STUMP, TRAINERS, assert_all_equal


@pytest.mark.parametrize("second", [3.0, np.nan, np.inf, "same"])
def test_with_no_column_to_split_every_prediction_is_the_mean(interfaces, second):
    frame = pd.DataFrame({"a": 1.0, "b": second, "y": [2, 8] * 20})
    model = interfaces.train(frame, objective="regression")
    assert_all_equal(interfaces.predictions(model, frame[["a", "b"]]), [5.0] * 40)
    assert model.explain(frame[:1]).tolist() == [[0, 0, 5]]


def test_with_no_column_to_split_a_classifier_gives_the_shares(interfaces):
    frame = pd.DataFrame({"a": np.nan, "b": np.nan, "y": ["x", "y", "z", "z"] * 10})
    model = interfaces.train(frame, tk.Classifier)
    assert_allclose(model.predict(frame[:1]), [[0.25, 0.25, 0.5]], atol=1e-6)  # Gradients are float32.


@pytest.mark.parametrize("apart", [np.nan, np.inf, -np.inf])
def test_infinities_and_missing_values_go_in_prediction_where_they_went_in_training(interfaces, apart):
    values = np.repeat([-np.inf, -1.7e308, 1.0, 1.7e308, np.inf, np.nan], 8)
    is_apart = np.isnan(values) if np.isnan(apart) else values == apart
    frame = pd.DataFrame({"a": values, "y": 6.0 * is_apart})
    assert_all_equal(interfaces.predictions(interfaces.train(frame, **STUMP), frame[["a"]]), frame.y)


@pytest.mark.parametrize("pair", [(16777216.0, 16777217.0), (2**53 - 1, 2**53), (1.0, 1 + 2**-52), (0.0, 5e-324)])
def test_neighbours_that_coincide_in_float32_reach_different_leaves(interfaces, pair):
    frame = pd.DataFrame({"a": np.repeat(pair, 8), "y": np.repeat([0.0, 4.0], 8)})
    assert_all_equal(interfaces.predictions(interfaces.train(frame, **STUMP), frame[["a"]]), frame.y)


def test_vanishing_hessians_leave_probabilities_finite(interfaces):
    rng, y = np.random.default_rng(0), np.arange(80 * 4) % 80
    frame = pd.DataFrame(rng.normal(size=(80, 2))[y] + 0.1 * rng.normal(size=(len(y), 2)), columns=["a", "b"])
    params = {"min_samples_leaf": 1, "reg_lambda": 0, "min_child_weight": 0, "max_leaves": 4, "learning_rate": 1}
    params |= {"objective": "multiclass", "n_estimators": 30, "early_stopping": 0}
    model = interfaces.train(frame.assign(y=y), tk.Classifier, **params)
    for found in interfaces.predictions(model, frame[:5]).values():
        assert_allclose(found.sum(axis=1), 1, rtol=1e-12)


@pytest.mark.parametrize("labels", [["churn", "keep"], ["Zeta", "alpha", "éta"]], ids=str)
def test_text_labels_stop_at_the_same_round_as_their_numbers(interfaces, labels):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    codes = np.digitize(frame.a + rng.normal(size=300), [0, 1][: len(labels) - 1])
    params = {"objective": "binary" if len(labels) == 2 else "multiclass", "early_stopping": 3, "n_estimators": 200}
    params |= {"learning_rate": 0.2, "max_leaves": 8}
    coded, named = (
        interfaces.train(frame.assign(y=y), tk.Classifier, **params) for y in (codes, np.array(labels)[codes])
    )
    assert 1 < named.training["n_rounds"] == coded.training["n_rounds"] < 200
    assert_array_equal(named.predict(frame), coded.predict(frame))
    assert_all_equal(interfaces.predictions(named, frame, "label"), np.array(labels)[coded.predict(frame, "label")])


def test_the_trees_do_not_depend_on_the_thread_count(interfaces):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(4000, 4)), columns=list("abcy")).assign(kind=rng.choice(list("uvw"), 4000))
    params = {"subsample": 0.6, "colsample": 0.7, "seed": 3, "n_estimators": 10, "early_stopping": 0}
    first, *others = (interfaces.train(frame, threads=threads, **params).forest for threads in (1, 2, 4))
    assert len(first.feature) > 10
    for other in others:
        assert_same_forest(other, first)


def queries(sizes):
    grades = np.concatenate([np.arange(size) for size in sizes])
    return pd.DataFrame({"a": grades * 1.0, "query": np.repeat(np.arange(len(sizes)), sizes), "y": grades})


@pytest.mark.parametrize("way", TRAINERS)
def test_grades_beyond_30_are_refused_by_name(interfaces, way):
    with pytest.raises(tk.TreekilnError, match="relevance goes from 0 to 30"):
        interfaces.train_by(way, queries([40, 55, 70]), tk.Ranker, objective="lambdarank", group="query")


def test_ndcg_is_right_up_to_the_highest_grade(interfaces):
    frame, params = queries([31] * 6), {"n_estimators": 30, "min_samples_leaf": 1, "early_stopping": 0}
    model = interfaces.train(frame, tk.Ranker, objective="lambdarank", group="query", **params)
    for rows in (frame, frame.assign(a=30 - frame.a)):
        expected = ndcg_score([2.0 ** rows.y[:31] - 1], [model.predict(rows[:31])], k=10)
        found = tk.evaluate(model, rows, target="y", group="query", metric="ndcg@10")["metrics"]["ndcg@10"]
        assert found == pytest.approx(expected)


def unaligned(array):
    view = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    view[:] = array
    return view


VIEWS = {
    "strided": lambda array: np.repeat(array, 2, axis=0)[::2],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "column-major": np.asfortranarray,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "read-only": lambda array: np.broadcast_to(array, array.shape),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_of_every_argument_give_what_their_copies_give(view, dtype):
    rng = np.random.default_rng(0)
    X, (y, weights, offsets) = rng.random((120, 3), dtype), rng.random((3, 120), dtype)
    grades, groups = (4 * y).astype(int), np.arange(120) // 10

    def results(form):
        options = {"n_estimators": 3, "valid": (form(X), form(y))}
        model = tk.train(form(X), form(y), form(weights), **options)
        shifted = tk.train(form(X), form(y), offset=form(offsets), n_estimators=3)
        return (
            model.predict(form(X)),
            model.explain(form(X)),
            model.training["curve"],
            tk.evaluate(model, form(X), form(y), form(weights))["metrics"]["rmse"],
            shifted.predict(form(X), offset=form(offsets)),
            tk.Classifier(n_estimators=3).fit(form(X), form(grades), form(weights)).predict_proba(form(X)),
            tk.Ranker(n_estimators=3).fit(form(X), form(grades), form(groups)).predict(form(X)),
        )

    for found, expected in zip(results(view), results(np.copy), strict=True):
        assert_array_equal(found, expected)
