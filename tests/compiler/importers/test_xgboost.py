"""Imported XGBoost models against XGBoost itself."""

import json
from collections import defaultdict

import numpy as np
import pytest
import xgboost
from forests import AWKWARD
from numpy.testing import assert_allclose, assert_array_equal
from parity import around, assert_same_leaves, hard_rows
from scipy import sparse

import treekiln as tk

# XGBoost adds leaves in float32, and treekiln in float64.
ROUNDING = {"rtol": 5e-6, "atol": 2e-6}
FINITE = [value for value in AWKWARD if not abs(value) > 1e38]  # A DMatrix refuses the others.
EXTRA = [*FINITE, *around([0, 1, 3, 2**24]), -0.5, 2.9, 31, 32, 39, 40, 64, 1000, 2.0**32 + 3]
SMALL = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}
THREE = {"objective": "multi:softprob", "num_class": 3}
DART = {"booster": "dart", "one_drop": 1, "rate_drop": 0.5}
VECTOR = {"multi_strategy": "multi_output_tree"}

rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=(600, 3)), rng.integers(-1, 2, 600), rng.integers(0, 40, 600)])
X[rng.random(600) < 0.2, 0] = np.nan
X[rng.random(600) < 0.3, 1] = 0
SCORE = np.nan_to_num(X[:, 0], nan=3) + X[:, 1] + 2 * (X[:, 1] == 0) + X[:, 2] + X[:, 3] + 2 * (X[:, 4] % 3 == 0)
RANK = SCORE.argsort().argsort() / 600
POSITIVE, BINARY, CLASS = RANK + 0.001, (RANK > 0.7).astype(int), (RANK**2 * 3).astype(int)
SEVERAL = np.column_stack([BINARY, X[:, 2] > 0, X[:, 3] > 0])

PLAIN = "squarederror squaredlogerror pseudohubererror absoluteerror logistic gamma tweedie"
TWO_CLASS = "binary:logistic binary:logitraw binary:hinge rank:ndcg rank:map rank:pairwise"
CASES = {
    **{f"reg:{name}": (POSITIVE, {"objective": f"reg:{name}"}) for name in PLAIN.split()},
    **{name: (BINARY, {"objective": name}) for name in TWO_CLASS.split()},
    **{name: (POSITIVE, {"objective": name}) for name in ("count:poisson", "survival:cox", "survival:aft")},
    "large_base": (POSITIVE * 5000, {"objective": "count:poisson", "base_score": 3000}),
    "zero_base": (BINARY * 0, {"objective": "binary:logistic"}),
    "quantile": (POSITIVE, {"objective": "reg:quantileerror", "quantile_alpha": 0.3}),
    "quantiles": (POSITIVE, {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]}),
    "softprob": (CLASS, THREE),
    "softmax": (CLASS, {**THREE, "objective": "multi:softmax"}),
    "two_class_softprob": (BINARY, {**THREE, "num_class": 2}),
    "parallel_trees": (CLASS, {**THREE, "num_parallel_tree": 2, "subsample": 0.6}),
    "targets": (SEVERAL, {}),
    "labels": (SEVERAL, {"objective": "binary:logistic"}),
    "vector_targets": (SEVERAL, VECTOR),
    "vector_classes": (CLASS, {**THREE, **VECTOR}),
    "dart": (POSITIVE, DART),
    "dart_classes": (CLASS, {**THREE, **DART}),
    "pruned": (POSITIVE, {"tree_method": "exact", "gamma": 0.3, "max_depth": 6}),
    "one_hot": (X[:, 4] % 20 == 0, {"max_cat_to_onehot": 64}),
    "single_leaf": (POSITIVE, {"gamma": 1e9}),
    "large_trees": (POSITIVE, {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 90, "lambda": 0}),
}


def train(case):
    y, params = CASES[case]
    types = None if case == "pruned" or case.startswith("vector") else list("qqqqc")
    data = xgboost.DMatrix(X, y, feature_types=types, enable_categorical=True, nthread=1)
    if case.startswith("rank"):
        data.set_group([20] * 30)
    if case == "survival:aft":
        data.set_info(label_lower_bound=y, label_upper_bound=2 * y)
    return xgboost.train({"nthread": 1, "max_depth": 3, **params}, data, 4)


def document_of(booster):
    return json.loads(booster.save_raw("json"))


def thresholds_of(booster):
    found, part = defaultdict(list), document_of(booster)["learner"]["gradient_booster"]
    for tree in part.get("gbtree", part)["model"]["trees"]:
        for child, column, value in zip(
            *map(tree.get, ["left_children", "split_indices", "split_conditions"]), strict=True
        ):
            found[column] += [np.float32(value)] if child > 0 else []
    return found


def assert_same(model, booster, rows):
    data = xgboost.DMatrix(rows, nthread=1)
    assert_same_leaves(model, rows, booster.predict(data, pred_leaf=True))
    assert_allclose(model.predict(rows, "raw"), booster.predict(data, output_margin=True), **ROUNDING)
    is_label = document_of(booster)["learner"]["objective"]["name"] == "multi:softmax"
    assert_allclose(model.predict(rows, "label" if is_label else "value"), booster.predict(data), **ROUNDING)


@pytest.mark.parametrize("case", CASES)
def test_scores_and_explanations_match(case):
    booster = train(case)
    model = tk.load(bytes(booster.save_raw("json")))
    rows = hard_rows(X, thresholds_of(booster), EXTRA)
    assert_same(model, booster, rows)
    assert_same(model, booster, rows.astype(np.float32))
    huge = hard_rows(X, {}, [np.inf, -np.inf, 1e300, -1e300])
    assert_allclose(model.predict(huge, "raw"), booster.inplace_predict(huge, predict_type="margin"), **ROUNDING)
    for other in (bytes(booster.save_raw("ubj")), booster, model.to_bytes()):
        assert tk.load(other).to_bytes() == model.to_bytes()

    rows, features = rows[::7], model.describe()["features"]
    shap = model.explain(rows)
    assert_allclose(shap.sum(axis=-1), model.predict(rows, "raw"), rtol=0, atol=1e-12)
    if not case.startswith("vector"):  # XGBoost explains no such trees.
        assert_allclose(shap, booster.predict(xgboost.DMatrix(rows, nthread=1), pred_contribs=True), **ROUNDING)
        for ours, theirs in (("splits", "weight"), ("gain", "total_gain")):
            scores = booster.get_score(importance_type=theirs)
            assert_allclose([each[ours] for each in features], [scores.get(f"f{at}", 0) for at in range(5)], **ROUNDING)


def test_the_cases_have_the_shapes_that_they_are_named_for():
    parts = {case: document_of(train(case))["learner"]["gradient_booster"] for case in ("pruned", "dart", "one_hot")}
    assert any(2**31 - 1 in tree["split_indices"] for tree in parts["pruned"]["model"]["trees"])
    assert min(parts["dart"]["weight_drop"]) < 1
    assert set(parts["one_hot"]["model"]["trees"][0]["categories_sizes"]) == {1}


def test_what_a_sparse_matrix_leaves_out_is_missing():
    booster, rows = train("softprob"), sparse.csr_matrix(np.nan_to_num(X))
    rows.data[::7] = 0
    for given in (rows, rows.tocsc(), rows.astype(np.float32), rows.astype(np.int32)):
        assert_same(tk.load(booster), booster, given)


@pytest.mark.parametrize("missing", [0, -1.0, 0.1])
def test_an_estimator_keeps_its_missing_value(missing):
    fitted = xgboost.XGBRegressor(missing=missing, **SMALL).fit(np.nan_to_num(X, nan=missing), SCORE)
    rows = hard_rows(X, {}, [np.nan, *around([missing])])
    assert_same_leaves(tk.load(tk.load(fitted).to_bytes()), rows, fitted.apply(rows))


@pytest.mark.parametrize("options", [{}, {"num_parallel_tree": 2}, DART, VECTOR])
def test_early_stopping(options):
    fitted = xgboost.XGBClassifier(n_estimators=30, max_depth=3, n_jobs=1, early_stopping_rounds=1, **options)
    fitted.fit(X, CLASS, eval_set=[(X, np.where(np.arange(600) % 3, np.roll(CLASS, 1), CLASS))], verbose=False)
    booster = fitted.get_booster()
    assert fitted.best_iteration + 1 < booster.num_boosted_rounds()
    file = bytes(booster.save_raw("json"))
    for model in (tk.load(fitted), tk.load(file), tk.load(booster, rounds="best")):
        assert_allclose(model.predict(X), fitted.predict_proba(X), **ROUNDING)
    for model in (tk.load(booster), tk.load(file, rounds="all"), tk.load(fitted, rounds="all")):
        assert_same(model, booster, X)


def logistic(y, scores):
    chance = 1 / (1 + np.exp(-scores))
    return chance - y, chance * (1 - chance)


@pytest.mark.parametrize(
    ("kind", "y", "objective"),
    [
        (xgboost.XGBClassifier, BINARY, "binary:logistic"),
        (xgboost.XGBClassifier, BINARY, "binary:hinge"),
        (xgboost.XGBClassifier, BINARY, "binary:logitraw"),
        (xgboost.XGBClassifier, BINARY, "reg:logistic"),
        (xgboost.XGBClassifier, BINARY, logistic),
        (xgboost.XGBClassifier, CLASS, "multi:softmax"),
        (xgboost.XGBRFClassifier, CLASS, "multi:softprob"),
    ],
)
def test_a_classifier_gives_its_labels(kind, y, objective):
    fitted = kind(objective=objective, **SMALL).fit(X, y)
    model, chances = tk.load(fitted), fitted.predict_proba(X)
    assert model.classes == fitted.classes_.tolist()
    assert_array_equal(model.predict(X, "label"), fitted.predict(X))
    assert_allclose(model.predict(X), chances[:, 1] if y is BINARY else chances, **ROUNDING)


def test_other_estimators_give_values_and_no_labels():
    ranker = xgboost.XGBRanker(**SMALL).fit(X, CLASS, qid=np.arange(600) // 20)
    for fitted in (
        ranker,
        xgboost.XGBRFRegressor(**SMALL).fit(X, SCORE),
        xgboost.XGBClassifier(**SMALL).fit(X, SEVERAL[:, :2]),
    ):
        assert tk.load(fitted).classes is None
        assert_allclose(tk.load(fitted).predict(X), getattr(fitted, "predict_proba", fitted.predict)(X), **ROUNDING)


def test_a_booster_without_trees_gives_its_base_score():
    booster = xgboost.train({"nthread": 1, "base_score": 0.25}, xgboost.DMatrix(X, SCORE), 0)
    assert_array_equal(tk.load(booster).predict(X), booster.inplace_predict(X))


def test_dart_weights_are_found_where_later_releases_put_them():
    booster = train("dart")
    document = document_of(booster)
    dart = document["learner"]["gradient_booster"]
    model, weights = dart["gbtree"]["model"], {"weight_drop": dart["weight_drop"]}
    for layout in ({"model": model, **weights}, {"model": model | weights}):
        document["learner"]["gradient_booster"] = {"name": "gbtree", **layout}
        assert_same(tk.load(json.dumps(document).encode()), booster, X)


def test_vector_leaves_in_the_older_layout():
    booster = train("vector_targets")
    document = document_of(booster)
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        is_leaf, right = np.array(tree["left_children"]) == -1, np.array(tree["right_children"])
        leaves = np.reshape(tree.pop("leaf_weights"), (-1, 3))[right * is_leaf]
        tree.update(base_weights=leaves.ravel().tolist(), right_children=np.where(is_leaf, -1, right).tolist())
        del tree["sum_hessian"], tree["loss_changes"]
    model = tk.load(json.dumps(document).encode())
    assert_same(model, booster, X)
    with pytest.raises(tk.TreekilnError, match="cannot be explained"):
        model.explain(X)


@pytest.mark.parametrize("minor", [5, 7])
@pytest.mark.parametrize("y", [BINARY, CLASS])
def test_the_best_round_of_a_release_1_file_has_all_its_parallel_trees(y, minor):
    fitted = xgboost.XGBClassifier(num_parallel_tree=2, base_score=0.5, subsample=0.6, **SMALL).fit(X, y)
    fitted.get_booster().set_attr(best_iteration="1", best_ntree_limit="4")
    document = document_of(fitted.get_booster()) | {"version": [1, minor, 0]}
    document["learner"]["learner_model_param"]["base_score"] = "5E-1"
    model = document["learner"]["gradient_booster"]["model"]
    del model["iteration_indptr"], model["cats"]
    if minor < 6:
        del model["gbtree_model_param"]["num_parallel_tree"]
    raw_scores = tk.load(json.dumps(document).encode()).predict(X, "raw")
    assert_allclose(raw_scores, fitted.predict(X, output_margin=True), **ROUNDING)


def test_symmetric_trees_fit_the_oblivious_engine():
    rows = np.tile(np.indices((2, 2, 2)).reshape(3, -1).T, (20, 1)).astype(float)
    booster = xgboost.XGBRegressor(reg_lambda=0, **SMALL).fit(rows, rows @ [9, 3, 1]).get_booster()
    model = tk.load(booster)
    assert model.describe()["n_leaves"] == 32
    assert "oblivious" not in model.describe()["engine"]["unfit"]
    assert_same(model, booster, hard_rows(rows, thresholds_of(booster), EXTRA))
