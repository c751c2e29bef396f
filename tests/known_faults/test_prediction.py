"""Rows that serving libraries have misread, predicted through every interface."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import treekiln as tk

from .interfaces import STUMP, assert_all_equal, strict_json

TREE = STUMP | {"max_leaves": 8}
STEP = pd.DataFrame({"a": np.arange(32.0), "b": np.arange(32.0) % 2, "y": np.repeat([0.0, 4.0], 16)})


def test_swapped_columns_are_matched_by_name(interfaces):
    model = interfaces.train(STEP, **STUMP)
    assert_all_equal(interfaces.predictions(model, STEP[["b", "a"]]), STEP.y)
    assert_array_equal(model.explain(STEP[["b", "a"]]), model.explain(STEP[["a", "b"]]))
    with pytest.raises(tk.TreekilnError, match="no column 'a'"):
        model.predict(STEP[["b", "a"]].set_axis(["b", "c"], axis=1))


def test_an_estimator_matches_swapped_columns():
    fitted = tk.Regressor(**STUMP).fit(STEP[["a", "b"]], STEP.y)
    assert fitted.predict(STEP[["b", "a"]]).tolist() == STEP.y.tolist()


def test_a_negative_code_is_a_category_and_an_unseen_one_counts_as_missing(interfaces):
    codes, targets = [-1, 0, 1, 2, 3, np.nan], [8.0, 0.0, 2.0, 0.0, 2.0, -6.0]
    frame = pd.DataFrame({"code": np.repeat(codes, 32), "y": np.repeat(targets, 32)})
    model = interfaces.train(frame, categorical=["code"], **TREE)
    unseen = [4, 1000, -2, 256, 2**31, 2**32 + 1, 0.5, np.inf]
    predictions = interfaces.predictions(model, pd.DataFrame({"code": codes + unseen}))
    predictions["matrix"] = model.predict(np.c_[codes + unseen])
    assert_all_equal(predictions, targets + [-6.0] * len(unseen))


SPARSE_KINDS = [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_matrix, sparse.dok_array]


@pytest.mark.parametrize("kind", SPARSE_KINDS)
@pytest.mark.parametrize("stores_zeros", [False, True])
def test_zero_and_missing_differ_alike_in_sparse_and_dense_rows(kind, stores_zeros):
    X, y = np.repeat([np.nan, 0, 1, 1], 8)[:, None], np.repeat([8.0, 0, 4, 4], 8)
    matrix = kind(sparse.csr_array((X[:, 0], np.zeros(32, int), np.arange(33))) if stores_zeros else X)
    for training in (X, matrix):
        for model in (tk.train(training, y, **TREE), tk.Regressor(**TREE).fit(training, y)):
            assert model.predict(matrix).tolist() == model.predict(X).tolist() == y.tolist()


def test_threads_share_a_model_whatever_each_asks_of_it(interfaces):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=200), "kind": rng.choice(list("uvwxyz"), 200)})
    frame["day"] = pd.date_range("2024-01-01", periods=200)
    content = tk.train(frame, frame.a + (frame.kind > "w") + frame.day.dt.day_of_week, n_estimators=20).to_bytes()
    rows, name = frame.astype({"day": str}).to_dict("records"), interfaces.upload(content)
    alone, shared = tk.load(content), tk.load(content)
    questions = [
        lambda model, at: model.predict(rows[at : at + 1]),
        lambda model, at: model.predict(frame[at : at + 1], "leaf", engine="lanes"),
        lambda model, at: model.explain(rows[at : at + 1]),
    ]

    def ask(at):
        served = interfaces.http.post("/explain", json={"model": name, "rows": rows[at : at + 1]}).json()
        (explained,) = served["explanations"]
        return [*(each(shared, at) for each in questions), [[*explained["shap"].values(), explained["bias"]]]]

    with ThreadPoolExecutor(16) as threads:
        for at, answers in enumerate(threads.map(ask, range(100))):
            for found, question in zip(answers, [*questions, questions[-1]], strict=True):
                assert_array_equal(found, question(alone, at))


@pytest.mark.parametrize("gaps", [[0], range(32)], ids=["one cell", "a whole column"])
def test_null_is_a_missing_value(interfaces, gaps):
    learned = STEP.assign(a=STEP.a.mask(STEP.y > 0))
    rows = STEP[["a", "b"]].assign(a=lambda frame: (frame.a % 16).mask(frame.index.isin(gaps)))
    predictions = interfaces.predictions(tk.train(learned, target="y", **STUMP), rows)
    assert_all_equal(predictions, 4.0 * rows.a.isna())


def test_no_reply_holds_a_bare_nan_or_infinity(interfaces):
    claims = STEP.assign(y=STEP.y + 1, shift=0.0)
    model = tk.train(claims, target="y", objective="poisson", offset="shift", n_estimators=2)
    name, row = interfaces.upload(model.to_bytes()), {"a": "inf", "b": None, "shift": 1000}
    assert model.predict([row]).tolist() == [np.inf]
    tensor = {"name": "x", "shape": [1, 3], "datatype": "FP64", "data": list(row.values())}
    replies = [
        *(interfaces.http.post(path, json={"model": name, "rows": [row]}) for path in ("/predict", "/explain")),
        interfaces.http.post(f"/v1/models/{name}:predict", json={"instances": [row]}),
        interfaces.http.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}),
        interfaces.http.get(f"/models/{name}"),
        interfaces.http.post("/predict", content=b'{"model": NaN, "rows": [[Infinity]]}'),
        interfaces.http.post(f"/v2/models/{name}/infer", content=b'{"id": NaN, "inputs": [{"shape": [Infinity]}]}'),
    ]
    assert [reply.status_code for reply in replies] == [200] * 5 + [400] * 2
    assert all(map(strict_json, replies))


@pytest.mark.parametrize("padding", [0, 40_000])
@pytest.mark.parametrize(
    ("rows", "cause"),
    [("[[1, 2],]", "not valid JSON"), ("[[1]]", "1 columns"), ("[[1, 2], [1], [1, 2, 3]]", "Row 1|row that")],
)
def test_a_mistake_in_any_protocol_gets_a_4xx_that_names_it(interfaces, rows, cause, padding):
    name = interfaces.upload(tk.train(STEP, target="y", **STUMP).to_bytes())
    width = 1 if rows == "[[1]]" else 2
    for path, template in {
        f"/predict?model={name}": '{"rows": ROWS}',
        f"/explain?model={name}": '{"rows": ROWS}',
        f"/v1/models/{name}:predict": '{"instances": ROWS}',
        f"/v2/models/{name}/infer": '{"inputs": [{"name": "x", "datatype": "FP64", "shape": [1, N], "data": ROWS}]}',
    }.items():
        wrong, right = (
            interfaces.http.post(path, content=template.replace("ROWS", text).replace("N", n) + " " * padding)
            for text, n in ((rows, str(width)), ("[[1, 2]]", "2"))
        )
        assert (wrong.is_client_error, right.status_code) == (True, 200)
        assert re.search(cause, strict_json(wrong)["error"])
