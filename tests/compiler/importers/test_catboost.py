"""CatBoost's models against CatBoost itself, from the fitted object and from both of its file formats."""

import itertools
import json
import math
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoost, CatBoostClassifier, CatBoostRanker, CatBoostRegressor, Pool, sum_models
from numpy.testing import assert_allclose, assert_array_equal
from parity import assert_same_leaves, hard_rows

import treekiln as tk
from treekiln.core.errors import ModelError

DATA = Path(os.environ.get("TREEKILN_DATA", Path(__file__).parents[4] / "shared" / "data"))
SETTINGS = {"iterations": 8, "depth": 4, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
POLICIES = ["SymmetricTree", "Depthwise", "Lossguide"]
CATEGORIES = ["city", "shop", "size"]
# Both add float64 leaves, but CatBoost adds the bias last and scales the sum instead of each leaf.
ROUNDING = {"rtol": 1e-12, "atol": 1e-12}
SHAP_ROUNDING = {"rtol": 1e-9, "atol": 1e-9}  # The algorithms differ, and both divide.

rng = np.random.default_rng(0)
N = 600
X = rng.normal(size=(N, 4))
SCORE = X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=N)
X[rng.random(N) < 0.15 + 0.2 * (SCORE > 1), 0] = np.nan
BINARY, THREE = (SCORE > 0).astype(int), np.digitize(SCORE, [-0.5, 0.5])
TABLE = pd.DataFrame(
    {
        "age": X[:, 0],
        "city": rng.choice(["Oslo", "oslo", " Oslo", "Zürich", "", "007", "7", "NA", "a long name " * 7], N),
        "income": X[:, 1],
        "shop": rng.integers(-3, 9, N),
        "size": rng.choice(["S", "L"], N),
    }
)
_IN_CITY = TABLE["city"].isin(["Oslo", "", "7", "Zürich"]).to_numpy()
TABLE_SCORE = 0.3 * SCORE + sum(
    _IN_CITY ^ np.asarray(other) for other in (X[:, 0] > 0, TABLE["shop"] % 2 == 0, TABLE["size"] == "S")
)


def fit(kind, rows, target, **settings):
    fitting = {name: settings.pop(name) for name in ("group_id", "sample_weight", "eval_set") if name in settings}
    return kind(**{**SETTINGS, **settings}).fit(rows, target, **fitting)


def fit_table(kind=CatBoostClassifier, target=TABLE_SCORE > 1.5, **settings):
    return fit(kind, TABLE, target, **{"cat_features": CATEGORIES, "iterations": 25, **settings})


@pytest.fixture
def saved(tmp_path):
    def save(peer, kind):
        peer.save_model(str(tmp_path / "model"), kind)
        return (tmp_path / "model").read_bytes()

    return save


def hard_input(peer, rows):
    if isinstance(rows, np.ndarray):
        return hard_rows(rows, peer.get_borders())
    numbers = hard_rows(rows[["age", "income"]].to_numpy(), dict(enumerate(peer.get_borders()[n] for n in (0, 2))))
    table = rows.sample(len(numbers), replace=True, random_state=0, ignore_index=True)
    table[["age", "income"]] = numbers
    for step, (name, unseen) in enumerate({"city": "OSLO", "shop": 99, "size": "M"}.items()):
        table.loc[step :: 7 + step, name] = unseen
    return table


@pytest.fixture
def check(saved):
    def check(peer, rows, kinds=("cbm", "json"), predict=None, shap=True, hard=True):
        """Compare everything that the peer predicts, and return the model loaded from the object."""
        rows = hard_input(peer, rows) if hard else rows
        pool = Pool(rows, cat_features=peer.get_cat_feature_indices())
        raw = CatBoost.predict(peer, pool, "RawFormulaVal", thread_count=1)
        is_classifier = isinstance(peer, CatBoostClassifier)
        values = (predict or (peer.predict_proba if is_classifier else peer.predict))(pool, thread_count=1)
        values = values[:, 1] if values.ndim > raw.ndim else values
        step = 1 + len(rows) // 60
        few = pool.slice(list(range(0, len(rows), step)))
        shap &= peer.get_params().get("grow_policy") not in POLICIES[1:]  # These have a test of their own.
        credits = peer.get_feature_importance(few, "ShapValues", thread_count=1) if shap else None
        first = tk.load(peer)
        for model in (first, tk.load(first.to_bytes()), *(tk.load(saved(peer, kind)) for kind in kinds)):
            assert_same_leaves(model, rows, peer.calc_leaf_indexes(pool, thread_count=1))
            assert_allclose(model.predict(rows, "raw"), raw, **ROUNDING)
            # CatBoost's exponential is an approximation.
            assert_allclose(model.predict(rows), values, rtol=1e-9, atol=1e-12)
            if model.classes:
                labels = peer.predict(pool, "Class", thread_count=1).ravel().tolist()
                assert model.predict(rows, "label").tolist() == labels
                assert repr(model.classes) == repr(peer.classes_.tolist())
            explained = model.explain(rows[::step])
            assert_allclose(explained.sum(axis=-1), raw[::step], **SHAP_ROUNDING)
            if shap:  # Of a mean and a variance, CatBoost explains only the mean.
                assert_allclose(explained[:, : credits.shape[1]], credits, **SHAP_ROUNDING)
        return first

    return check


REGRESSIONS = {
    **dict.fromkeys(["RMSE", "MAE", "Quantile:alpha=0.8", "MAPE", "Lq:q=3", "Huber:delta=1", "LogCosh"], SCORE),
    **dict.fromkeys(["Expectile:alpha=0.3", "MultiQuantile:alpha=0.2,0.8", "RMSEWithUncertainty", "Cox"], SCORE),
    **dict.fromkeys(["Poisson", "Tweedie:variance_power=1.5", "LogLinQuantile"], np.abs(SCORE)),
    "MultiRMSE": np.column_stack([SCORE, X[:, 1]]),
    "MultiRMSEWithMissingValues": np.column_stack([SCORE, X[:, 0]]),
    "SurvivalAft": np.abs(SCORE)[:, None] + [0.1, 1],
}
CLASSIFICATIONS = [
    *((loss, BINARY) for loss in ("Logloss", "CrossEntropy", "Focal:focal_alpha=0.3;focal_gamma=2", "MultiClass")),
    *((loss, THREE) for loss in ("MultiClass", "MultiClassOneVsAll")),
    *((loss, np.column_stack([BINARY, THREE == 1])) for loss in ("MultiLogloss", "MultiCrossEntropy")),
]
RANKINGS = "YetiRank YetiRankPairwise PairLogit PairLogitPairwise QueryRMSE QuerySoftMax GroupQuantile LambdaMart"


@pytest.mark.parametrize("loss", REGRESSIONS)
def test_regression_losses(check, loss):
    assert check(fit(CatBoostRegressor, X, REGRESSIONS[loss], loss_function=loss), X).classes is None


@pytest.mark.parametrize(("loss", "target"), CLASSIFICATIONS)
def test_classification_losses(check, loss, target):
    model = check(fit(CatBoostClassifier, X, target, loss_function=loss), X)
    assert (model.classes is None) == (target.ndim == 2)


@pytest.mark.parametrize("loss", [*RANKINGS.split(), "StochasticFilter", "StochasticRank:metric=NDCG"])
def test_ranking_losses(check, loss):
    check(fit(CatBoostRanker, X, THREE / 2, loss_function=loss, group_id=np.arange(N) // 10), X, shap=False)


@pytest.mark.parametrize("nan_mode", ["Min", "Max", "Forbidden"])
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("target", [BINARY, THREE], ids=["binary", "multiclass"])
def test_tree_shapes_and_missing_values(check, policy, nan_mode, target):
    rows = np.nan_to_num(X) if nan_mode == "Forbidden" else X
    check(fit(CatBoostClassifier, rows, target, grow_policy=policy, nan_mode=nan_mode, min_data_in_leaf=30), rows)


@pytest.mark.parametrize("depth", [0, 1, 8, 10])
def test_symmetric_trees_take_the_oblivious_engine(check, depth):
    peer = fit(CatBoostRegressor, X, SCORE, depth=depth, iterations=4, sample_weight=np.arange(N) % 3)
    assert peer.get_tree_leaf_counts().max() == 2**depth
    assert depth < 8 or (peer.get_leaf_weights() == 0).any()
    assert check(peer, X).describe()["engine"]["batch"] == "oblivious" or depth == 0


@pytest.mark.parametrize("policy", POLICIES[1:])
def test_trees_of_one_leaf(check, policy):
    """CatBoost crashes when asked to explain these."""
    check(fit(CatBoostRegressor, X, SCORE, grow_policy=policy, min_data_in_leaf=10 * N), X, shap=False)


def expected_value(node, row, known):
    """Of a tree in CatBoost's JSON, when only some columns are known. Also return its weight."""
    if "split" not in node:
        return np.array(node["value"]), node["weight"]
    (left, n_left), (right, n_right) = (expected_value(node[side], row, known) for side in ("left", "right"))
    column, total = node["split"]["float_feature_index"], n_left + n_right
    if column in known:
        return right if np.float32(row[column]) > node["split"]["border"] else left, total
    return (n_left * left + n_right * right) / (total or 1), total


def naive_shap(tree, row):
    credits = [0.0] * len(row)
    for order in itertools.permutations(range(len(row))):
        values = [expected_value(tree, row, order[:n])[0] for n in range(len(row) + 1)]
        for column, step in zip(order, np.diff(values, axis=0), strict=True):
            credits[column] += step / math.factorial(len(row))
    return np.transpose([*credits, values[0]])


@pytest.mark.parametrize("policy", POLICIES[1:])
@pytest.mark.parametrize("target", [BINARY, THREE], ids=["binary", "multiclass"])
def test_shap_of_trees_that_are_not_symmetric(saved, policy, target):
    """Where a split has one leaf and one split under it, CatBoost's values can fail to add up to its own scores."""
    adds_up = []
    for depth, least in itertools.product([2, 3, 4], [1, 100, 200]):
        peer = fit(CatBoostClassifier, X, target, grow_policy=policy, iterations=1, depth=depth, min_data_in_leaf=least)
        explained, raw = tk.load(peer).explain(X), peer.predict(X, "RawFormulaVal", thread_count=1)
        (tree,) = json.loads(saved(peer, "json"))["trees"]
        assert_allclose(explained[:5], [naive_shap(tree, row) for row in X[:5]], **SHAP_ROUNDING)
        assert_allclose(explained[0, ..., -1], raw.mean(axis=0), **SHAP_ROUNDING)
        credits = peer.get_feature_importance(Pool(X), "ShapValues", thread_count=1)
        adds_up.append(np.allclose(credits.sum(axis=-1), raw))
        if adds_up[-1]:
            assert_allclose(explained, credits, **SHAP_ROUNDING)
    assert any(adds_up)


def test_over_255_borders(check):
    peer = fit(CatBoostRegressor, X[:, 1:2], SCORE, border_count=1024, iterations=120, random_strength=100, depth=6)
    assert len(peer.get_borders()[0]) > 255
    check(peer, X[:, 1:2])


def test_float32_input_and_ignored_features():
    peer = fit(CatBoostRegressor, X, SCORE, ignored_features=[1])
    with np.errstate(over="ignore"):
        rows = hard_input(peer, X).astype(np.float32)
    assert_same_leaves(tk.load(peer), rows, peer.calc_leaf_indexes(rows, thread_count=1))


@pytest.mark.parametrize(("loss", "bias"), [("RMSE", [3.0]), ("MultiRMSE", [3.0, -1.0])])
def test_scale_and_bias(check, loss, bias):
    peer = fit(CatBoostRegressor, X, REGRESSIONS[loss], loss_function=loss)
    peer.set_scale_and_bias(1, bias)
    check(peer, X)
    credits = -0.7 * peer.get_feature_importance(Pool(X), "ShapValues", thread_count=1)
    credits[..., -1] += 1.7 * np.array(bias)
    peer.set_scale_and_bias(-0.7, bias)  # CatBoost's SHAP refuses a scale, or ignores it.
    assert_allclose(check(peer, X, shap=False).explain(X), credits, **SHAP_ROUNDING)


def test_early_stopping(check):
    peer = fit(CatBoostRegressor, X[:99], SCORE[:99], eval_set=(X, SCORE), iterations=60, learning_rate=1)
    assert check(peer, X).n_trees == peer.best_iteration_ + 1 < 60


def test_summed_models(check):
    peer = sum_models([fit_table(), fit_table(random_seed=1, depth=3)], [0.3, 0.7])
    check(peer, TABLE, predict=lambda pool, **options: peer.predict(pool, "Probability", **options))


@pytest.mark.parametrize(
    "names",
    [["no", "yes"], [7, -2], [0.5, 2.0], [1.0, 2.0], [False, True], ["b", "10", "é"], [5, 3, 9], [0.5, 1.0, 2.5]],
    ids=str,
)
def test_class_labels(check, names):
    check(fit(CatBoostClassifier, X, np.array(names)[BINARY if len(names) == 2 else THREE]), X, shap=False)


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        (np.array(["a", "b"])[BINARY], {"class_names": ["b", "a"]}),
        (np.array(["a", "b", "c"])[THREE], {"class_names": ["c", "a", "b"]}),
        (SCORE, {"target_border": 0.3}),
        (1 / (1 + np.exp(-SCORE)), {"loss_function": "CrossEntropy"}),
    ],
)
def test_classes_that_the_settings_define(check, target, settings):
    check(fit(CatBoostClassifier, X, target, **settings), X, shap=False)


@pytest.mark.parametrize("loss", ["MultiClass", "MultiClassOneVsAll"])
@pytest.mark.parametrize(
    ("target", "settings"),
    [(2 * THREE, {"classes_count": 6}), (np.array(["d", "a", "b"])[THREE], {"class_names": list("abcd")})],
)
def test_a_class_that_training_never_saw_has_probability_zero(saved, loss, target, settings):
    peer = fit(CatBoostClassifier, X, target, loss_function=loss, **settings)
    for model in map(tk.load, (peer, saved(peer, "json"))):
        assert (model.predict(X) == 0).all(axis=0).any()
        assert_allclose(model.predict(X), peer.predict_proba(X, thread_count=1), rtol=1e-9, atol=1e-300)
        assert_array_equal(model.predict(X, "label"), peer.predict(X, thread_count=1).ravel())


def test_probability_threshold_moves_the_label(check):
    peer = fit(CatBoostClassifier, X, BINARY)
    peer.set_probability_threshold(0.6)
    model = check(peer, X)
    assert (model.predict(X, "label") != (model.predict(X) > 0.5)).any()


class Squares:
    def calc_ders_range(self, scores, targets, weights):
        return [(targets[row] - scores[row], -1.0) for row in range(len(targets))]


@pytest.mark.filterwarnings("ignore:Failed to optimize")
@pytest.mark.parametrize(("kind", "metric"), [(CatBoostRegressor, "RMSE"), (CatBoostClassifier, "Logloss")])
def test_custom_losses(check, saved, kind, metric):
    peer = fit(kind, X, BINARY, loss_function=Squares(), eval_metric=metric)
    check(peer, X, kinds=(), shap=False)
    raw = CatBoost.predict(peer, X, "RawFormulaVal", thread_count=1)
    assert_allclose(tk.load(saved(peer, "cbm")).predict(X), raw, **ROUNDING)  # The file does not say which it is.


@pytest.mark.parametrize("policy", POLICIES)
def test_one_hot_features(check, policy):
    model = check(fit_table(one_hot_max_size=20, grow_policy=policy), TABLE)
    assert model.feature_names == list(TABLE)


@pytest.mark.parametrize(
    "ctr",
    ["Borders", "Borders:TargetBorderCount=3", "Buckets:TargetBorderCount=2", "BinarizedTargetMeanValue", "Counter"],
)
def test_each_kind_of_ctr(check, saved, ctr):
    peer = fit_table(CatBoostRegressor, TABLE_SCORE, simple_ctr=ctr, combinations_ctr=f"{ctr}:Prior=0.3/1:Prior=2")
    assert {each["ctr_type"] for each in json.loads(saved(peer, "json"))["features_info"]["ctrs"]} == {
        ctr.partition(":")[0]
    }
    check(peer, TABLE)


@pytest.mark.parametrize("nan_mode", ["Min", "Max"])
@pytest.mark.parametrize("target", [TABLE_SCORE > 1.5, np.digitize(TABLE_SCORE, [1, 2])], ids=["binary", "multiclass"])
def test_ctrs_of_combinations(check, saved, target, nan_mode):
    peer = fit_table(target=target, iterations=200, depth=5, nan_mode=nan_mode, learning_rate=0.05)
    ctrs = json.loads(saved(peer, "json"))["features_info"]["ctrs"]
    elements = {part["combination_element"] for ctr in ctrs for part in ctr["elements"]}
    assert elements == {"cat_feature_value", "float_feature", "cat_feature_exact_value"}
    check(peer, TABLE)


@pytest.mark.parametrize("policy", POLICIES[1:])
def test_ctrs_in_trees_that_are_not_symmetric(check, policy):
    check(fit_table(grow_policy=policy, counter_calc_method="Full"), TABLE)


def test_two_tables_of_one_type_need_the_binary_format(check, saved):
    ctrs = ["Borders:TargetBorderCount=1", "Borders:TargetBorderCount=3"]
    peer = fit_table(CatBoostRegressor, TABLE_SCORE, simple_ctr=ctrs, combinations_ctr=ctrs, iterations=60)
    check(peer, TABLE, kinds=["cbm"])
    with pytest.raises(ModelError, match=r"lost a CTR table.*\.cbm"):
        tk.load(saved(peer, "json"))


def test_every_form_of_input(tmp_path):
    peer = fit_table()
    model, expected = tk.load(peer), peer.predict(TABLE, "RawFormulaVal", thread_count=1)
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    forms = {
        "reordered": TABLE[TABLE.columns[::-1]],
        "categorical": TABLE.astype(dict.fromkeys(CATEGORIES, "category")),
        "numbers as text": TABLE.astype({"shop": str}),
        "numbers as floats": TABLE.astype({"shop": float}),
        "missing for empty": TABLE.replace({"city": {"": None}}),
        "objects": TABLE.to_numpy(),
        "lists": TABLE.to_numpy().tolist(),
        "dicts": TABLE.to_dict("records"),
        "csv": tmp_path / "rows.csv",
    }
    for name, rows in forms.items():
        assert_allclose(model.predict(rows, "raw"), expected, err_msg=name, **ROUNDING)


@pytest.mark.parametrize("values", [[False, True], [2**53 + 1, 2**53 + 2, -5], ["1.0", "1", "1e3", "true", "True"]])
def test_categories_that_look_like_something_else(tmp_path, values):
    table = pd.DataFrame({"kind": np.array(values)[np.arange(N) % len(values)], "x": X[:, 1]})
    peer = fit(CatBoostRegressor, table, np.arange(N) % len(values), cat_features=["kind"], one_hot_max_size=9)
    model, expected = tk.load(peer), peer.predict(table, thread_count=1)
    table.to_csv(tmp_path / "rows.csv", index=False)
    # In a CSV file, "True" is text.
    files = [] if table["kind"].dtype == bool else [tmp_path / "rows.csv"]
    for rows in (table, table.astype({"kind": "category"}), table.to_dict("records"), *files):
        assert_allclose(model.predict(rows), expected, **ROUNDING)


def test_categories_in_an_integer_matrix(check):
    rows = np.column_stack([TABLE["shop"], THREE, np.arange(N) % 7])
    check(fit(CatBoostRegressor, rows, TABLE_SCORE, cat_features=[0, 2]), rows, hard=False)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("adult", CatBoostClassifier), ("amazon_access", CatBoostClassifier), ("diamonds", CatBoostRegressor)],
)
def test_public_tables(check, name, kind):
    path = DATA / f"{name}.parquet"
    if not path.exists():
        pytest.skip(f"{path} is absent. Point TREEKILN_DATA at the public tables.")
    table = pd.read_parquet(path)[:4000]
    target = table.pop(table.columns[-1])
    words = list(table if name == "amazon_access" else table.select_dtypes(exclude="number"))
    table[words] = table[words].astype(object).fillna("")
    check(fit(kind, table[:3000], target[:3000], cat_features=words, iterations=20), table[3000:], hard=False)


def test_text_and_embedding_features_are_refused():
    words = pd.DataFrame({"text": np.array(["bad awful film", "good fine film"])[BINARY]})
    vectors = pd.DataFrame({"vector": list(np.column_stack([SCORE, X[:, 1]]))})
    for rows, settings in ((words, {"text_features": ["text"]}), (vectors, {"embedding_features": ["vector"]})):
        with pytest.raises(ModelError, match=r"text or embedding features\. Train without"):
            tk.load(fit(CatBoostClassifier, rows, BINARY, **settings))


def test_a_model_that_dropped_columns_is_refused():
    peer = fit(CatBoostRegressor, X, SCORE, ignored_features=[1])
    peer.drop_unused_features()
    with pytest.raises(ModelError, match="without calling drop_unused_features"):
        tk.load(peer)


def test_an_unknown_loss_and_an_unfitted_model_are_refused(saved):
    with pytest.raises(ModelError, match="'Novel' is unknown"):
        tk.load(saved(fit(CatBoostRegressor, X, SCORE), "json").replace(b'"RMSE"', b'"Novel"'))
    with pytest.raises(ModelError, match="Call fit first"):
        tk.load(CatBoostRegressor())
