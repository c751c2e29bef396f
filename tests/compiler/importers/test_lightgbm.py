"""Imported LightGBM models against LightGBM itself."""

from collections import defaultdict

import lightgbm
import numpy as np
import pytest
from forests import AWKWARD
from numpy.testing import assert_allclose, assert_array_equal
from parity import around, assert_same_leaves, hard_rows
from scipy import sparse

import treekiln as tk

QUIET = {"num_threads": 1, "verbose": -1, "seed": 0, "num_leaves": 8, "min_data_in_leaf": 5, "min_data_per_group": 5}
ZERO = float(np.float32(1e-35))
EXTRA = [*AWKWARD, *around([ZERO, -ZERO]), 1e-36, -1e-36, -0.5, 2.9, 31, 32, 39, 40, 64, 1000, 2.0**31, 2.0**32 + 3]
FOREST = {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1}
THREE = {"objective": "multiclass", "num_class": 3}

rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=(600, 3)), rng.integers(-1, 2, 600), rng.integers(0, 40, 600)])
X[rng.random(600) < 0.2, 0] = np.nan
X[rng.random(600) < 0.3, 1] = 0
SCORE = np.nan_to_num(X[:, 0], nan=9) + X[:, 1] + 2 * (X[:, 1] == 0) + X[:, 2] + X[:, 3] + 2 * (X[:, 4] % 3 == 0)
RANK = SCORE.argsort().argsort() / 600


def squared_error(scores, data):
    return scores - data.get_label(), np.ones(len(scores))


def train(params, rounds=5, **options):
    objective = params.get("objective")
    n_classes = params.get("num_class", {"binary": 2, "lambdarank": 4, "rank_xendcg": 4}.get(objective))
    y = np.floor(RANK * n_classes) if n_classes else RANK + 0.001
    y = SCORE - 2 if params.get("reg_sqrt") else y
    data = lightgbm.Dataset(X, y, group=[20] * 30, categorical_feature=[4])
    return lightgbm.train({**QUIET, **params}, data, rounds, **options)


def thresholds_of(booster):
    found, nodes = defaultdict(list), [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    for node in nodes:
        if "split_feature" in node:
            nodes += [node["left_child"], node["right_child"]]
            found[node["split_feature"]] += [node["threshold"]] if node["decision_type"] == "<=" else []
    return found


def assert_same(model, booster, rows):
    assert_same_leaves(model, rows, booster.predict(rows, pred_leaf=True))
    assert_array_equal(model.predict(rows, "raw"), booster.predict(rows, raw_score=True))
    # The two `exp` functions differ in the last places.
    assert_allclose(model.predict(rows), booster.predict(rows), rtol=1e-14)


PLAIN = "regression regression_l1 huber fair quantile mape poisson gamma tweedie lambdarank rank_xendcg"
CASES = {
    **{name: {"objective": name} for name in [*PLAIN.split(), "binary", "cross_entropy", "cross_entropy_lambda"]},
    "multiclass": THREE,
    "two_class_softmax": {"objective": "multiclass", "num_class": 2},
    "one_versus_all": {"objective": "multiclassova", "num_class": 3, "sigmoid": 0.7},
    "steep_sigmoid": {"objective": "binary", "sigmoid": 2.345678912},
    "sqrt": {"reg_sqrt": True},
    "huber_ignores_sqrt": {"objective": "huber", "reg_sqrt": True},
    "custom": {"objective": squared_error},
    "zero_is_missing": {"zero_as_missing": True},
    "nothing_is_missing": {"use_missing": False},
    "one_hot": {"max_cat_to_onehot": 64, "num_leaves": 30},
    "dart": {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0},
    "forest": FOREST,
    "sqrt_forest": {**FOREST, "reg_sqrt": True},
    "binary_forest": {**FOREST, "objective": "binary"},
    "multiclass_forest": {**FOREST, **THREE},
    "single_leaf": {"min_gain_to_split": 1e9},
    "large_trees": {"num_leaves": 100, "min_data_in_leaf": 1},
}


@pytest.mark.parametrize("case", CASES)
def test_scores_and_explanations_match(case):
    booster = train(CASES[case])
    model = tk.load(booster.model_to_string().encode())
    rows = hard_rows(X, thresholds_of(booster), EXTRA)
    with np.errstate(over="ignore"):
        assert_same(model, booster, rows.astype(np.float32))
    assert_same(model, booster, rows)
    # The same sums in another order.
    shap = model.explain(rows[::5])
    assert_allclose(shap.reshape(len(shap), -1), booster.predict(rows[::5], pred_contrib=True), rtol=0, atol=1e-11)

    features = model.describe()["features"]
    assert [each["splits"] for each in features] == booster.feature_importance("split").tolist()
    # The file has six digits of each gain.
    assert_allclose([each["gain"] for each in features], booster.feature_importance("gain"), rtol=1e-5)
    for other in (tk.load(booster), tk.load(model.to_bytes())):
        assert other.to_bytes() == model.to_bytes()
        assert_same(other, booster, rows)


def test_the_cases_reach_the_awkward_thresholds():
    assert {ZERO, -ZERO} <= set(thresholds_of(train(CASES["large_trees"]))[3])


def test_an_infinite_threshold_sets_missing_values_apart():
    booster = lightgbm.train(QUIET, lightgbm.Dataset(X, np.isnan(X[:, 0])), 2)
    assert "threshold=inf" in booster.model_to_string()
    assert_same(tk.load(booster), booster, hard_rows(X, {}, EXTRA))


@pytest.mark.parametrize("case", ["regression", "zero_is_missing"])
def test_what_a_sparse_matrix_leaves_out_is_zero(case):
    booster, rows = train(CASES[case]), sparse.csr_matrix(X)
    rows.data[::7] = 0
    assert_same(tk.load(booster), booster, rows)


def test_neighbouring_doubles_stay_apart():
    rows = np.repeat([[2.0**24], [2.0**24 + 1]], 20, axis=0)
    booster = lightgbm.train(QUIET, lightgbm.Dataset(rows, rows[:, 0] % 2), 2)
    assert len(set(booster.predict(rows))) == 2
    assert_same(tk.load(booster), booster, rows)


def test_an_early_stopped_booster_stops_at_its_best_round():
    valid = lightgbm.Dataset(X, np.where(np.arange(600) % 2, RANK, 0.5), categorical_feature=[4])
    stop = lightgbm.early_stopping(3, verbose=False)
    booster = train({}, 50, valid_sets=[valid], callbacks=[stop], keep_training_booster=True)
    assert tk.load(booster).n_trees == booster.best_iteration < booster.num_trees()
    assert_same(tk.load(booster), booster, X)


@pytest.mark.parametrize(
    ("labels", "objective"),
    [
        (["no", "yes"], None),
        ([False, True], None),
        ([-1, 7, 30], None),
        (["a", "b", "c"], "multiclassova"),
        (["a", "b"], "cross_entropy"),
        (["a", "b"], "regression"),
    ],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_classifier_keeps_its_labels(labels, objective):
    y = np.array(labels)[(RANK * len(labels)).astype(int)]
    fitted = lightgbm.LGBMClassifier(n_estimators=5, objective=objective, **QUIET).fit(X, y)
    model = tk.load(tk.load(fitted).to_bytes())
    assert model.classes == labels
    assert_array_equal(model.predict(X, "label"), fitted.predict(X))
    assert_same(model, fitted.booster_, X)


def test_a_classifier_with_a_custom_objective_has_scores_but_no_labels():
    fitted = lightgbm.LGBMClassifier(n_estimators=3, objective=lambda y, s: (s - y, np.ones(len(y))), **QUIET)
    model = tk.load(fitted.fit(X, np.where(RANK > 0.5, "a", "b")))
    assert_same(model, fitted.booster_, X)
    with pytest.raises(tk.TreekilnError, match="no classes"):
        model.predict(X, "label")


def test_a_ranker_scores_rows():
    fitted = lightgbm.LGBMRanker(n_estimators=3, **QUIET).fit(X, (RANK * 4).astype(int), group=[20] * 30)
    assert_same(tk.load(fitted), fitted.booster_, X)


def test_files_from_windows_and_from_older_releases_load():
    booster = train(THREE)
    text = booster.model_to_string()
    newer = ("is_linear=", "leaf_weight=", "internal_weight=", "tree_sizes=")
    older = "\n".join(line for line in text.replace("=v4", "=v2").split("\n") if not line.startswith(newer))
    outside_python = text.partition("\npandas_categorical")[0]
    for variant in ("\ufeff" + text.replace("\n", "\r\n"), older, outside_python):
        assert_same(tk.load(variant.encode()), booster, X)
        assert_array_equal(tk.load(variant.encode()).predict(X.tolist()), tk.load(booster).predict(X))


def test_symmetric_trees_fit_the_oblivious_engine():
    rows = np.tile(np.indices((2, 2, 2)).reshape(3, -1).T, (20, 1)).astype(float)
    booster = lightgbm.train(QUIET, lightgbm.Dataset(rows, rows @ [9, 3, 1]), 4)
    model = tk.load(booster)
    assert model.describe()["n_leaves"] == 32
    assert "oblivious" not in model.describe()["engine"]["unfit"]
    assert_same(model, booster, hard_rows(rows, thresholds_of(booster), EXTRA))
