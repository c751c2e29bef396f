"""XGBoost models trained on frames with category columns."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from parity import assert_same_leaves
from scipy import sparse

import treekiln as tk


def train(values, dtype=None, **options):
    rng = np.random.default_rng(0)
    codes, price = rng.integers(-1, len(values), 300), rng.normal(size=300)
    frame = pd.DataFrame({"unit price": price, "kind": pd.Categorical.from_codes(codes, pd.Index(values, dtype))})
    fitted = xgboost.XGBRegressor(n_estimators=4, max_depth=4, n_jobs=1, enable_categorical=True, **options)
    return frame, fitted.fit(frame, 3 * np.sin(2 * codes) + price)


def leaves_of(fitted, rows):
    data = xgboost.DMatrix(rows, missing=fitted.missing, enable_categorical=True, nthread=1)
    return fitted.get_booster().predict(data, pred_leaf=True, validate_features=False)


@pytest.mark.parametrize("file_format", ["json", "ubj"])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (["z", "A", "a", " a", "NA", "1"], None),
        ([30, -1, 2, 0, 2**53 + 1], "int64"),
        ([0, 1, 2], "int32"),
        *(([5, 0, np.iinfo(dtype).max], dtype) for dtype in ("int8", "uint8", "int16")),
    ],
)
def test_frames_and_dicts_go_by_value_and_by_name(values, dtype, file_format):
    frame, fitted = train(values, dtype)
    model = tk.load(tk.load(bytes(fitted.get_booster().save_raw(file_format))).to_bytes())
    assert model.feature_names == ["unit price", "kind"]
    recoded = frame.assign(kind=frame["kind"].cat.reorder_categories(frame["kind"].cat.categories[::-1]))
    names = [values[code] if code >= 0 else None for code in frame["kind"].cat.codes]
    dicts = [{"kind": name, "unit price": price} for name, price in zip(names, frame["unit price"], strict=True)]
    for given in (frame, recoded[["kind", "unit price"]], dicts):
        assert_same_leaves(model, given, leaves_of(fitted, frame))
    shap = fitted.get_booster().predict(xgboost.DMatrix(frame, enable_categorical=True), pred_contribs=True)
    assert_allclose(model.explain(recoded), shap, rtol=0, atol=5e-6)  # XGBoost works in float32.


def test_an_unseen_name_is_missing():
    frame, fitted = train(list("acegi"))
    unseen = frame.assign(kind=frame["kind"].cat.add_categories("b").fillna("b"))
    assert_same_leaves(tk.load(fitted), unseen, leaves_of(fitted, frame))


def test_a_missing_value_of_zero_also_hides_the_first_category():
    frame, fitted = train(list("abcde"), missing=0)
    assert_same_leaves(tk.load(fitted), frame, leaves_of(fitted, frame))


@pytest.mark.parametrize("values", [list("abcde"), range(5)])
def test_numbers_in_rows_without_names_are_codes(values):
    _, fitted = train(values)
    codes = np.array([[0.3, code] for code in (0, 1, 2, 3, 4, 2.9, -0.5, 9, np.nan)])
    for given in (codes, codes.tolist()):
        assert_same_leaves(tk.load(fitted), given, leaves_of(fitted, codes))


def test_a_sparse_matrix_of_values_leaves_out_missing_ones_and_not_zeros():
    frame, fitted = train([3, 0, 1, 2])
    matrix = frame.astype(float).to_numpy()
    rows = sparse.csr_matrix((matrix[~np.isnan(matrix)], np.nonzero(~np.isnan(matrix))))
    with pytest.raises(tk.TreekilnError, match="categories=values or categories=codes"):
        tk.load(fitted).predict(rows)
    assert_same_leaves(tk.load(fitted), rows, leaves_of(fitted, frame), categories="values")


@pytest.mark.parametrize("case", ["not_ascii", "before_3.1", "saved_again"])
def test_a_file_without_usable_names_takes_only_codes(case):
    frame, fitted = train(["éa", "b", "c"] if case == "not_ascii" else [2, 0, 1])
    document = json.loads(fitted.get_booster().save_raw("json"))
    if case != "not_ascii":
        del document["learner"]["gradient_booster"]["model"]["cats"]
    content = json.dumps(document).encode()
    model = tk.load(xgboost.Booster(model_file=bytearray(content)) if case == "saved_again" else content)
    with pytest.raises(tk.TreekilnError, match="codes"):
        model.predict(frame)
    codes = frame.assign(kind=frame["kind"].cat.codes.replace(-1, np.nan))
    assert_same_leaves(model, codes, leaves_of(fitted, frame), categories="codes")
    assert_same_leaves(model, codes.to_numpy().tolist(), leaves_of(fitted, frame))
