"""Models that cannot be reproduced exactly are refused, with the reason and the cure."""

import gzip
import io
import json
import pickle

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, linear_model, model_selection, pipeline, tree
from sklearn._loss import HalfSquaredError
from threadpoolctl import threadpool_limits

import treekiln as tk

X = np.random.default_rng(0).normal(size=(100, 2))
Y = X[:, 0] > 0
QUIET = {"num_threads": 1, "verbose": -1}


def light(**params):
    return lightgbm.train({**QUIET, **params}, lightgbm.Dataset(X, Y), 2)


def extreme(**params):
    return xgboost.XGBRegressor(n_estimators=2, n_jobs=1, **params).fit(X, Y)


def by_joblib(compress):
    joblib.dump(tree.DecisionTreeRegressor().fit(X, Y), file := io.BytesIO(), compress)
    return file.getvalue()


def with_categories(values):
    frame = pd.DataFrame({"kind": pd.Series(values * 50, dtype=object)})
    return ensemble.HistGradientBoostingRegressor(max_iter=1, categorical_features=["kind"]).fit(frame, Y)


def with_counts_in_leaves():
    fitted = tree.DecisionTreeClassifier().fit(X, Y)
    fitted.tree_.value[:] *= fitted.tree_.weighted_n_node_samples[:, None, None]
    return fitted


def search():
    return model_selection.GridSearchCV(tree.DecisionTreeRegressor(), {"max_depth": [1]}).fit(X, Y)


def folds():
    return lightgbm.cv(QUIET, lightgbm.Dataset(X, Y), 1, return_cvbooster=True)["cvbooster"]


REFUSED = {
    "linear leaves.*without linear_tree": lambda: light(linear_tree=True),
    "objective 'novel' is unknown": lambda: light().model_to_string().replace("=regression", "=novel").encode(),
    "LightGBM dump.*save_model": lambda: json.dumps(light().dump_model()).encode(),
    "LGBMClassifier is not a fitted.*fit": lightgbm.LGBMClassifier,
    "each fold.*boosters": folds,
    "linear booster.*gbtree": lambda: extreme(booster="gblinear"),
    "objective 'reg:novel'": lambda: extreme().get_booster().save_raw("json").replace(b"squarederror", b"novel"),
    "XGBoost dump.*save_model": lambda: extreme().get_booster().get_dump()[0].encode(),
    "XGBoost dump, not": lambda: f"[{extreme().get_booster().get_dump(dump_format='json')[0]}]".encode(),
    "old binary format.*json": lambda: b"\0\0\0?" + bytes(132) + b"\x0a\0\0\0\0\0\0\0reg:linear\6\0\0\0\0\0\0\0gbtree",
    "infinity as missing.*get_booster": lambda: extreme(missing=np.inf),
    "XGBRegressor is not a fitted.*fit": xgboost.XGBRegressor,
    "RandomForestRegressor is not fitted.*fit": ensemble.RandomForestRegressor,
    "several outputs.*each output": lambda: ensemble.RandomForestClassifier(2).fit(X, X > 0),
    "only one class": lambda: ensemble.RandomForestClassifier(2).fit(X, Y * 0),
    "isolation forest.*scikit-learn": lambda: ensemble.IsolationForest(n_estimators=2).fit(X),
    r"pipeline\[-1\]": lambda: pipeline.make_pipeline(tree.DecisionTreeRegressor()).fit(X, Y),
    "best_estimator_": search,
    "custom `init`.*init=None": lambda: ensemble.GradientBoostingRegressor(init=linear_model.Ridge()).fit(X, Y),
    "custom object.*named": lambda: ensemble.HistGradientBoostingRegressor(HalfSquaredError(), max_iter=1).fit(X, Y),
    "None for a category.*NaN": lambda: with_categories(["a", None]),
    "neither text nor a number": lambda: with_categories([b"a", b"b"]),
    "counts.*1.4 or newer": with_counts_in_leaves,
    "AdaBoostRegressor cannot be loaded.*RandomForest": lambda: ensemble.AdaBoostRegressor().fit(X, Y),
    "dict cannot be loaded": dict,
    "joblib file.*save_model": lambda: by_joblib(0),
    "compressed.*joblib": lambda: by_joblib(3),
    "compressed.*unpack": lambda: gzip.compress(light().model_to_string().encode()),
    "not a model in a format": lambda: b"a,b\n1,2\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusal_names_the_cause(message):
    with threadpool_limits(1):
        source = REFUSED[message]()
    with pytest.raises(tk.TreekilnError, match=message):
        tk.load(source)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_is_never_opened(protocol, tmp_path):
    class Marker:
        def __reduce__(self):
            return type(tmp_path).touch, (tmp_path / "opened",)

    with pytest.raises(tk.TreekilnError, match="pickle"):
        tk.load(pickle.dumps(Marker(), protocol))
    assert not list(tmp_path.iterdir())


def test_rows_of_another_width_are_not_padded():
    with pytest.raises(tk.TreekilnError, match="has 1 columns, but the model takes 2"):
        tk.load(extreme()).predict(X[:, :1])
