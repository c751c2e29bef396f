"""Foreign models that converters have got wrong, against their own libraries and through every interface."""

import tracemalloc

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from forests import symmetric_forest
from numpy.testing import assert_allclose
from parity import around

import treekiln as tk
from treekiln.compiler.compiled import CompiledForest

from .interfaces import assert_all_equal

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
CLASSES = np.digitize(FRAME.a + rng.normal(size=200), [-0.5, 0.5])
QUIET = {"num_threads": 1, "verbose": -1}


def assert_all_close(predictions, expected):
    for way, found in predictions.items():
        assert_allclose(found, expected, rtol=5e-6, err_msg=way)  # XGBoost adds in float32.


@pytest.mark.parametrize("objective", ["count:poisson", "reg:gamma", "reg:tweedie", "reg:squarederror"])
def test_a_large_base_score_passes_through_the_link_once(interfaces, objective):
    counts = np.round(4000 * np.exp(FRAME.a / 4))
    peer = xgboost.XGBRegressor(objective=objective, base_score=4200, n_estimators=5, n_jobs=1).fit(FRAME, counts)
    content = bytes(peer.get_booster().save_raw("json"))
    assert_all_close(interfaces.predictions(content, FRAME), peer.predict(FRAME))
    assert_all_close(interfaces.predictions(content, FRAME, "raw"), peer.predict(FRAME, output_margin=True))


@pytest.mark.parametrize("form", ["json", "ubj"])
def test_an_early_stopped_file_stops_at_its_best_round_unless_told_otherwise(interfaces, form):
    peer = xgboost.XGBClassifier(n_estimators=100, early_stopping_rounds=3, num_parallel_tree=2, n_jobs=1)
    booster = peer.fit(FRAME[:150], CLASSES[:150], eval_set=[(FRAME[150:], CLASSES[150:])], verbose=0).get_booster()
    assert peer.best_iteration + 1 < booster.num_boosted_rounds()
    content = bytes(booster.save_raw(form))
    assert_all_close(interfaces.predictions(content, FRAME), peer.predict_proba(FRAME))

    interfaces.run("convert", interfaces.file(content), "--rounds=all", "--out", converted := interfaces.file())
    interfaces.http.post(f"/models/all-{form}?rounds=all", content=content)
    served = interfaces.http.get(f"/models/all-{form}/file").content
    whole = {"command": tk.load(converted).predict(FRAME), "http": tk.load(served).predict(FRAME)}
    assert_all_close(whole, booster.inplace_predict(FRAME))


@pytest.mark.parametrize("params", [{}, {"objective": "multiclass", "num_class": 3}], ids=["one tree", "per class"])
def test_a_tree_of_one_leaf_adds_its_constant(interfaces, params):
    booster = lightgbm.train(QUIET | params | {"min_data_in_leaf": 500}, lightgbm.Dataset(FRAME, CLASSES), 3)
    text = booster.model_to_string()
    assert "\nsplit_feature=\n" in text
    assert_all_equal(interfaces.predictions(text.encode(), FRAME, "raw"), booster.predict(FRAME, raw_score=True))
    assert_allclose(tk.load(booster).explain(FRAME).reshape(200, -1), booster.predict(FRAME, pred_contrib=True))


def test_a_threshold_between_two_doubles_sends_each_row_to_its_librarys_leaf(interfaces):
    frame = pd.DataFrame({"a": np.repeat([16777216.0, 16777217.0], 30)})
    booster = lightgbm.train(QUIET, lightgbm.Dataset(frame, np.repeat([0, 1], 30)), 1)
    threshold = booster.dump_model()["tree_info"][0]["tree_structure"]["threshold"]
    rows = pd.DataFrame({"a": around([16777216.0, threshold, 16777217.0])})
    leaves = booster.predict(rows, pred_leaf=True)
    assert len(np.unique(booster.predict(frame, pred_leaf=True))) == 2
    assert_all_equal(interfaces.predictions(booster.model_to_string().encode(), rows, "leaf"), leaves)


def test_the_memory_that_compiling_takes_grows_no_faster_than_the_trees():
    def peak_bytes(n_trees):
        forest = symmetric_forest(0, [5] * n_trees)
        tracemalloc.start()
        compiled = CompiledForest(forest)
        for engine in ("nodes", "lanes", "oblivious"):
            compiled.predict(np.zeros((1, 5)), "raw", engine=engine)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    peak_bytes(100)  # The first call loads the kernels.
    assert peak_bytes(1000) <= 10 * peak_bytes(100)
