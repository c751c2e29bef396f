import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import treekiln as tk

KINDS = [tk.Classifier, tk.Regressor, tk.Ranker]


def make_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.standard_normal(600), "b": rng.standard_normal(600), "c": rng.choice(["x", "y"], 600)})
    return X, (X.a * X.b + (X.c == "x")).to_numpy()


@pytest.mark.parametrize("params", [{"n_estimators": 20}, pytest.param({}, marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_scikit_learns_own_checks(kind, params):
    results = check_estimator(kind(**params), on_fail=None, on_skip=None)
    assert {each["check_name"]: repr(each["exception"])[:300] for each in results if each["status"] == "failed"} == {}
    assert sum(each["status"] == "passed" for each in results) > 30


@pytest.mark.parametrize("kind", [tk.Classifier, tk.Regressor])
def test_columns_are_matched_by_name(kind):
    X, signal = make_table()
    fitted = kind(n_estimators=5).fit(X, signal > 0)
    assert list(fitted.feature_names_in_) == ["a", "b", "c"]
    assert_array_equal(fitted.predict(X[["c", "b", "a"]]), fitted.predict(X))
    with pytest.raises(ValueError, match="feature names should match"):
        fitted.predict(X[["a", "b"]])


def test_a_classifier_keeps_scikit_learns_class_order():
    X, signal = make_table()
    y = np.where(signal > 0.5, "high", "low")
    plain, flipped = (tk.Classifier(n_estimators=20, positive_class=label).fit(X, y) for label in (None, "high"))
    assert_array_equal(plain.predict_proba(X)[:, 1], tk.train(X, y, n_estimators=20).predict(X))
    assert_allclose(flipped.predict_proba(X), plain.predict_proba(X), atol=1e-6)
    assert_allclose(flipped.decision_function(X), plain.decision_function(X), atol=1e-5)
    assert flipped.score(X, y) > 0.9
    assert_array_equal(tk.load(plain).predict(X), plain.model_.predict(X))


def test_pipelines_grid_search_and_joblib(tmp_path):
    X, y = make_table()
    pipeline = make_pipeline(SimpleImputer(), tk.Regressor(n_estimators=20))
    search = GridSearchCV(pipeline, {"regressor__max_leaves": [2, 16]}, cv=2, n_jobs=2).fit(X[["a", "b"]], y)
    assert search.best_params_ == {"regressor__max_leaves": 16}
    joblib.dump(search, tmp_path / "search.joblib")
    assert_array_equal(joblib.load(tmp_path / "search.joblib").predict(X[["a", "b"]]), search.predict(X[["a", "b"]]))


def test_a_ranker_is_given_its_queries_by_cross_validation():
    (X, y), queries = make_table(), np.arange(600) // 10
    with sklearn.config_context(enable_metadata_routing=True):
        ranker = tk.Ranker(n_estimators=20).set_fit_request(group=True).set_score_request(group=True)
        scores = cross_val_score(
            ranker, X, np.digitize(y, [0.5, 1.5]), cv=GroupKFold(2), params={"group": queries, "groups": queries}
        )
    assert scores.min() > 0.85


def test_a_continued_model_keeps_its_objective_and_classes():
    X, y = make_table()
    first = tk.train(X, y, objective="quantile", quantile=0.9, n_estimators=2)
    assert tk.Regressor(n_estimators=2).fit(X, y, init_model=first).model_.loss_parameters == {"quantile": 0.9}
    labels = np.digitize(y, [0, 1])
    first = tk.train(X, labels, n_estimators=2)
    classifier = tk.Classifier(n_estimators=2).fit(X[labels > 0], labels[labels > 0], init_model=first)
    assert classifier.classes_.tolist() == [0, 1, 2]
    assert_allclose(classifier.predict_proba(X).sum(axis=1), 1)


def test_mistaken_parameters_are_named():
    with pytest.raises(tk.TreekilnError, match="Ours is 'max_leaves'"):
        tk.Regressor(num_leaves=5)
    with pytest.raises(tk.TreekilnError, match="objective is one of"):
        tk.Regressor(objective="binary").fit(*make_table())


def test_scikit_learn_is_optional():
    script = """
import sys; sys.modules["sklearn"] = sys.modules["scipy"] = None
from treekiln import *
import treekiln
print(train([[1], [2]], [1.5, 2.5], n_estimators=1).n_trees)
treekiln.Classifier
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "1\n"
    assert "treekiln[sklearn]" in result.stderr
