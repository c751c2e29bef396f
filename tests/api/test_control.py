"""Constraints, fine bins, continuing a model, the callback and Ctrl-C."""

import signal
import subprocess
import sys

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from same_forest import assert_same_forest
from sklearn.ensemble import RandomForestRegressor

import treekiln as tk


def make_table(n_rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((n_rows, 4)), columns=list("abcd"))
    return X, (np.sin(3 * X.a) + X.a * X.b + X.c * X.d + rng.standard_normal(n_rows)).to_numpy()


@pytest.mark.parametrize("growth", ["leafwise", "depthwise", "oblivious"])
@pytest.mark.parametrize("objective", ["regression", "binary", "poisson"])
def test_predictions_follow_monotone_features(growth, objective):
    X, y = make_table()
    X.loc[::7, "a"], X["d"] = np.nan, pd.Categorical(np.round(X.d * 2))
    y = {"regression": y, "binary": y > 0, "poisson": np.maximum(y, 0)}[objective]
    model = tk.train(
        X, y, objective=objective, growth=growth, monotone={"a": 1, "c": -1}, n_estimators=30, subsample=0.7
    )
    for name, direction in [("a", 1), ("c", -1), ("b", 0)]:
        steps = np.diff([model.predict(X[:100].assign(**{name: value})) for value in np.linspace(-3, 3, 25)], axis=0)
        assert ((steps > 0).any(), (steps < 0).any()) == (direction >= 0, direction <= 0)


@pytest.mark.parametrize("width", [4, 70])
def test_features_in_sets_of_their_own_give_an_additive_model(width):
    X = np.random.default_rng(0).standard_normal((1000, width))
    forest = tk.train(
        X, X[:, -1] * X[:, -2] + X[:, -3:].sum(1), interactions=[[at] for at in range(width)], n_estimators=20
    ).forest
    assert {len(set(each)) for each in np.split(forest.feature, forest.tree_start[1:-1])} == {1}
    assert len(set(forest.feature)) >= 3


def test_l1_sets_weak_leaves_to_zero():
    X, y = make_table()
    assert not tk.train(X, y, reg_alpha=1e5, n_estimators=2).forest.leaf_value.any()


def test_more_bins_find_a_short_span_of_time():
    seconds = 1.7e9 + np.arange(60_000.0)[:, None]
    y, params = 1.5 * (np.abs(seconds[:, 0] - seconds[31_111]) < 15), {"n_estimators": 20, "learning_rate": 0.5}
    peaks = [
        tk.train(seconds, y, **params, **bins).predict(seconds).max()
        for bins in ({}, {"max_bin": 20_000}, {"exact": True})
    ]
    assert peaks[0] < 0.3
    assert peaks[1:] == pytest.approx([1.5, 1.5], abs=0.05)
    with pytest.raises(tk.TreekilnError, match="Set max_bin instead"):
        tk.train(np.arange(70_000.0)[:, None], np.arange(70_000.0), exact=True)


@pytest.mark.parametrize(
    ("objective", "own"), [("regression", {}), ("binary", {}), ("multiclass", {}), ("quantile", {"quantile": 0.8})]
)
def test_continuing_equals_training_at_once(tmp_path, objective, own):
    X, y = make_table()
    X["d"], params = X.d.round().astype(int).astype(str), {"subsample": 0.8, "colsample": 0.8}
    y = {"binary": np.where(y > 0, "yes", "no"), "multiclass": np.digitize(y, [-1, 1])}.get(objective, y)
    tk.train(X, y, objective=objective, n_estimators=4, **own, **params).save(tmp_path / "first.tkm")
    continued = tk.train(X[list("dcba")], y, init_model=tmp_path / "first.tkm", n_estimators=3, **params)
    assert_same_forest(continued.forest, tk.train(X, y, objective=objective, n_estimators=7, **own, **params).forest)


@pytest.mark.parametrize("library", ["treekiln", "lightgbm", "xgboost", "catboost"])
def test_trees_are_added_to_any_librarys_model(library):
    (X, y), (test_X, test_y) = make_table(), make_table(seed=1)
    X["shop"], test_X["shop"] = (pd.Categorical([f"s{row % 100}" for row in range(3000)]),) * 2
    first = {
        "treekiln": lambda: tk.train(X, y > 0, n_estimators=3),
        "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=3, verbose=-1).fit(X, y > 0),
        "xgboost": lambda: xgboost.XGBClassifier(n_estimators=3, enable_categorical=True).fit(X, 1 * (y > 0)),
        "catboost": lambda: catboost.CatBoostClassifier(3, verbose=0, allow_writing_files=False).fit(
            X, 1 * (y > 0), ["shop"]
        ),
    }[library]()
    classes = np.array(tk.load(first).classes)
    model = tk.train(
        X, classes[1 * (y > 0)], init_model=first, valid=(test_X, classes[1 * (test_y > 0)]), n_estimators=30
    )
    result = tk.evaluate(tk.load(model.to_bytes()), test_X, classes[1 * (test_y > 0)], against=first)
    assert result["worse_by"] < -0.02
    assert result["metrics"] == pytest.approx(model.training["metrics"]["valid"])


def test_a_model_that_cannot_be_continued_says_why():
    X, y = make_table(200)
    for first, arguments, cause in [
        (RandomForestRegressor(2).fit(X, y), {}, "averages its trees"),
        (tk.train(X, y, n_estimators=1), {"objective": "poisson"}, "cannot continue"),
        (tk.train(X, y, n_estimators=1), {"offset": y}, "without an offset"),
        (tk.train(X, y, n_estimators=1), {"categorical": "a"}, "reads 'a' as numbers"),
        (tk.train(X, y > 0, n_estimators=1), {"positive_class": False}, "not init_model's positive class"),
        (tk.train(X, y > 0, n_estimators=1), {}, "a class that training lacks"),
    ]:
        with pytest.raises(tk.TreekilnError, match=cause):
            tk.train(X, np.abs(y), init_model=first, **arguments)


def test_a_callback_sees_each_round_and_can_stop():
    (X, y), seen = make_table(), []
    model = tk.train(X, y, n_estimators=50, callback=lambda progress: seen.append(progress) or progress.round == 4)
    assert [(each.stage, each.round) for each in seen] == [("binning", 0), *(("training", n) for n in (1, 2, 3, 4))]
    assert_array_equal(model.predict(X), tk.train(X, y, n_estimators=4).predict(X))
    searching = tk.train(X, y, callback=lambda progress: progress.round == 4)
    assert (searching.n_trees, searching.training["metrics"]["train"]["n_rows"]) == (4, 3000)


def test_early_stopping_can_watch_a_metric_that_rises():
    (X, y), (valid_X, valid_y) = make_table(), make_table(seed=1)
    model = tk.train(X, y > 0, valid=(valid_X, valid_y > 0), metric="auc", early_stopping=3, learning_rate=0.5)
    assert model.n_trees == np.argmax(model.training["curve"]) + 1 > 1
    assert_allclose(model.training["metrics"]["valid"]["auc"], max(model.training["curve"]))


@pytest.mark.parametrize("how", ["split", "time"])
def test_the_last_rows_can_be_held_out(how):
    X, y = make_table()
    X["day"], params = pd.date_range("2020-01-01", periods=3000), {"early_stopping": 3, "n_estimators": 8}
    expected = tk.train(X[:2400], y[:2400], valid=(X[2400:], y[2400:]), exact=True, **params)
    order = np.arange(3000) if how == "split" else np.random.default_rng(0).permutation(3000)
    last = {"split": "last"} if how == "split" else {"time": "day"}
    model = tk.train(X.iloc[order], y[order], valid_share=0.2, exact=True, **last, **params)
    assert_allclose(model.training["curve"], expected.training["curve"], rtol=1e-3)


def test_ctrl_c_ends_a_training_that_would_take_hours():
    script = """
import numpy as np, treekiln as tk
X = np.random.default_rng(0).random((200_000, 20))
tk.train(X, X[:, 0], n_estimators=100_000, threads=2, callback=lambda each: each.round == 2 and print(flush=True))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[1].endswith(b"KeyboardInterrupt\n")
        finally:
            process.kill()
