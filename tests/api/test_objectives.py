"""Objectives, class weights, offsets and custom gradients, as a user meets them."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from same_forest import assert_same_forest
from scipy.special import expit
from sklearn.utils.class_weight import compute_sample_weight

import treekiln as tk

SETTINGS = {"learning_rate": 0.1, "max_leaves": 8, "min_samples_leaf": 20, "reg_lambda": 1.0}


def make_policies(n_rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"years": rng.uniform(0.1, 3, n_rows), "age": rng.random(n_rows), "power": rng.random(n_rows)})
    return frame.assign(claims=rng.poisson(frame.years * np.exp(frame.power - frame.age)))


@pytest.mark.parametrize(
    ("objective", "ours", "theirs"),
    [
        ("poisson", {}, {}),
        ("gamma", {}, {}),
        ("tweedie", {"tweedie_power": 1.3}, {"tweedie_variance_power": 1.3}),
        ("mae", {}, {}),
        ("huber", {"huber_delta": 0.9}, {"alpha": 0.9}),
        ("quantile", {"quantile": 0.9}, {"alpha": 0.9}),
    ],
)
def test_held_out_loss_is_close_to_lightgbms(objective, ours, theirs):
    rng = np.random.default_rng(0)
    X = rng.random((12_000, 3))
    y = rng.gamma(4, np.exp(2 * X[:, 0] * X[:, 1]) / 4)
    model = tk.train(X[:6000], y[:6000], objective=objective, n_estimators=50, **SETTINGS, **ours)
    peer = lightgbm.train(
        {"objective": objective, "verbose": -1, **SETTINGS, **theirs}, lightgbm.Dataset(X[:6000], y[:6000]), 50
    )
    assert tk.evaluate(model, X[6000:], y[6000:], against=peer)["worse_by"] < 0.01


def test_a_quantile_covers_its_share_at_any_scale():
    rng = np.random.default_rng(0)
    X = rng.random((8000, 1))
    y = 1e6 * X[:, 0] * rng.standard_normal(8000)
    model = tk.train(X[:4000], y[:4000], objective="quantile", quantile=0.9, n_estimators=40, max_leaves=4)
    covered = y[4000:] <= model.predict(X[4000:])
    assert [covered[X[4000:, 0] < 0.5].mean(), covered[X[4000:, 0] > 0.5].mean()] == pytest.approx([0.9, 0.9], abs=0.03)


@pytest.mark.parametrize("objective", ["mae", "huber"])
def test_robust_losses_ignore_outliers(objective):
    X = np.random.default_rng(0).random((2000, 1))
    y = np.where(np.arange(2000) % 50 == 0, 1e9, 1000 * X[:, 0])
    assert_allclose(tk.train(X, y, objective=objective, n_estimators=60).predict([[0.2], [0.8]]), [200, 800], atol=60)


def test_an_exposure_is_a_factor_and_equals_rates_with_weights():
    policies, params = make_policies(), {"n_estimators": 20, **SETTINGS}
    model = tk.train(policies, target="claims", exposure="years", **params)
    rates = tk.train(
        policies[["age", "power"]], policies.claims / policies.years, policies.years, objective="poisson", **params
    )
    assert_allclose(model.predict(policies), rates.predict(policies) * policies.years, rtol=1e-5)
    assert_allclose(model.explain(policies[:9]).sum(axis=1), model.predict(policies[:9], output="raw"))
    assert_allclose(model.explain(policies[:9])[:, 0], np.log(policies.years[:9]))
    assert tk.load(model.to_bytes()).describe()["offset"] == {"column": "years", "role": "exposure"}
    assert_array_equal(model.predict(policies[["age", "power"]], exposure=policies.years), model.predict(policies))
    assert_array_equal(model.predict(policies.to_numpy()[:, 1:3], exposure=policies.years), model.predict(policies))
    model.warm()


@pytest.mark.parametrize("objective", ["regression", "binary", "gamma", "tweedie", "huber", "quantile"])
def test_the_start_is_the_best_constant_beside_an_offset(objective):
    rng = np.random.default_rng(0)
    X, offset = rng.random((500, 1)), 3 + rng.standard_normal(500)
    y = rng.random(500) < expit(offset - 4) if objective == "binary" else rng.gamma(2, np.exp(offset / 3))
    model = tk.train(X, y, offset=offset, objective=objective, n_estimators=1, min_split_gain=1e30, learning_rate=1e-12)
    scores = [tk.evaluate(model, X, y, offset=offset + step) for step in (0, -1e-3, 1e-3)]
    best, *others = (each["metrics"][each["metric"]] for each in scores)
    assert best <= min(others) + 1e-12
    assert model.training["metrics"]["train"][scores[0]["metric"]] == pytest.approx(best)


def test_prediction_names_an_absent_or_impossible_exposure():
    policies = make_policies()
    model = tk.train(policies, target="claims", exposure="years", n_estimators=1)
    for rows, cause in [
        (policies.drop(columns="years"), "no column 'years'"),
        ([[1, 0, 0], [None, 0, 0]], "'years' has no value in row 1"),
        ([[0, 0, 0]], "positive number"),
    ]:
        with pytest.raises(tk.TreekilnError, match=cause):
            model.predict(rows)
    with pytest.raises(tk.TreekilnError, match="without an offset"):
        model.predict(policies, offset=policies.years)
    for other in ("power", policies.power):
        with pytest.raises(tk.TreekilnError, match="from the column 'years'"):
            tk.evaluate(model, policies, exposure=other)
        with pytest.raises(tk.TreekilnError, match="from the column 'years'"):
            tk.train(policies, target="claims", init_model=model, exposure=other)


def test_hubers_delta_is_of_the_errors_beside_an_offset():
    rng = np.random.default_rng(0)
    noise, offset = rng.standard_normal(2000), 1000 * rng.standard_normal(2000)
    model = tk.train(offset[:, None], offset + noise, offset=offset, objective="huber", n_estimators=1)
    assert model.loss_parameters == {"huber_delta": pytest.approx(1.349, abs=0.1)}


@pytest.mark.parametrize("class_weight", ["balanced", {0: 0.5, 2: 8}, {}])
def test_class_weights_equal_row_weights(class_weight):
    policies = make_policies()
    X, y = policies.drop(columns="claims"), np.minimum(policies.claims, 2)
    weights = compute_sample_weight(class_weight, y)
    model = tk.train(X, y, class_weight=class_weight, n_estimators=5)
    assert_allclose(model.predict(X), tk.train(X, y, weights, n_estimators=5).predict(X), rtol=1e-9)
    assert model.training["metrics"]["train"]["log_loss"] == tk.evaluate(model, X, y)["metrics"]["log_loss"]


def test_a_custom_gradient_grows_the_built_in_losss_trees():
    policies = make_policies()
    X, y, weights = policies[["age", "power"]], policies.claims - 0.5, np.arange(4000) % 3
    model = tk.train(X, y, weights, objective=lambda target, raw: (raw - target, 1), n_estimators=5)
    zero = tk.train(X, 0 * y, n_estimators=1, objective="regression")
    assert_array_equal(model.predict(X), tk.train(X, y, weights, init_model=zero, n_estimators=5).predict(X))
    assert_same_forest(tk.load(model.to_bytes()).forest, model.forest)


@pytest.mark.parametrize(
    ("arguments", "field", "cause"),
    [
        ({"objective": "poisson", "y": [1, -1, 2, 3]}, "y", "cannot be negative"),
        ({"objective": "gamma", "y": [1, 0, 2, 3]}, "y", "must be positive"),
        ({"objective": "tweedie", "y": [1, np.nan, 2, 3]}, "y", "no value in row 1"),
        ({"objective": "binary", "y": [1, 1, 1, 1]}, "y", "at least two classes"),
        ({"weight": [1, -1, 1, 1]}, "weight", "cannot be negative"),
        ({"group": [1, 1, 2, 2], "y": [1, 500, 2, 3]}, "y", "relevance goes from 0"),
        ({"group": [1, None, 2, 2]}, "group", "no value in row 1"),
        ({"group": [1, 2]}, "group", "2 values for 4 rows"),
        ({"objective": "lambdarank"}, "group", "each row's query"),
        ({"exposure": [1, 0, 1, 1]}, "exposure", "positive number"),
        ({"exposure": [1] * 4, "objective": "regression"}, "exposure", "multiplies a poisson"),
        ({"exposure": [1] * 4, "offset": [0] * 4}, "offset", "not both"),
        ({"offset": [0] * 4, "objective": "multiclass"}, "offset", "all classes"),
        ({"offset": [0] * 4, "valid": ([[1, 1]], [1])}, "valid", "only one of the two"),
        ({"y": [0, 1, 0, 1], "weight": [0, 1, 0, 1]}, "y", "Only one class is left"),
        ({"y": list("abab"), "group": [1, 1, 2, 2]}, "y", "split=grouped"),
        ({"group": [[1, 2], [3]]}, "group", "2 values for 4 rows"),
        ({"offset": [5000] * 4, "objective": "poisson"}, "offset", "give it as `exposure`"),
        ({"callback": [print]}, "callback", "one function"),
        ({"time": [0, 1, 1, 1], "split": "last"}, "split", "No rows can be held out"),
        ({"quantile": 0.9}, "quantile", "not to regression"),
        ({"class_weight": {7: 2}, "y": [0, 1, 0, 1]}, "class_weight", "names 7"),
        ({"metric": "auc"}, "metric", "no metric 'auc'"),
        ({"metric": "auc", "y": [0, 1, 0, 1], "valid": ([[1, 1]], [1])}, "metric", "undefined"),
        ({"monotone": {5: 1}}, "monotone", "from 0 to 1"),
        ({"monotone": {0: 1}, "categorical": [0]}, "monotone", "not a numeric feature"),
        ({"split": "grouped"}, "split", "`group`"),
        ({"split": "last", "early_stopping": 0}, "split", "rule out"),
        ({"time": [1] * 4, "split": "last"}, "split", "No rows can be held out"),
        ({"objective": lambda y, raw: raw}, "objective", "two arrays of 4"),
        ({"objective": lambda y, raw: (raw, -1)}, "objective", "not negative"),
        ({"objective": lambda y, raw: (raw, 1), "early_stopping": 5}, "metric", "Set `metric`"),
    ],
)
def test_impossible_input_names_its_column_or_parameter(arguments, field, cause):
    with pytest.raises(tk.TreekilnError, match=cause) as error:
        tk.train(np.arange(8.0).reshape(4, 2), **{"y": [0.5, 1, 2, 3], **arguments})
    assert error.value.field == field
