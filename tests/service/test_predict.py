import io
import json

import numpy as np
import pyarrow as pa
import pytest
from customers import as_json_rows, customers
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import treekiln as tk

ROW = {"months": 3, "fee": 50.5, "plan": "plus"}


@pytest.mark.parametrize("n_rows", [0, 1, 30, 5000])
@pytest.mark.parametrize("form", ["objects", "lists", "csv", "arrow"])
def test_every_body_gives_what_python_gives(http, churn_model, form, n_rows):
    frame = customers(n_rows, seed=1).drop(columns="churned")
    if form in ("objects", "lists"):
        rows = as_json_rows(frame if form == "lists" else frame[["plan", "fee", "months"]])
        rows = [list(row.values()) for row in rows] if form == "lists" else rows
        reply = http.post("/predict", json={"model": "churn", "rows": rows})
    elif form == "csv":
        reply = http.post("/predict?model=churn", content=frame.to_csv(index=False))
    else:
        table, stream = pa.table(frame), io.BytesIO()
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write(table)
        reply = http.post("/predict?model=churn", content=stream.getvalue())
    expected = churn_model.predict(frame)
    assert reply.json() == {
        "model": "churn",
        "version": 1,
        "predictions": expected.tolist(),
        "classes": ["no", "yes"],
        "labels": ["yes" if probability > 0.5 else "no" for probability in expected],
        "positive_class": "yes",
    }


@pytest.mark.parametrize("output", ["value", "raw", "label", "leaf"])
def test_multiclass_outputs_from_npy(http, output):
    X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    model, body = tk.train(X, X[:, :3].argmax(axis=1), n_estimators=5), io.BytesIO()
    np.save(body, X)
    http.post("/models/three?promote=true", content=model.to_bytes())
    reply = http.post("/predict", params={"model": "three", "output": output}, content=body.getvalue()).json()
    assert reply["predictions"] == model.predict(X, output).tolist()
    assert reply["classes"] == [0, 1, 2]
    assert "positive_class" not in reply


def test_json_sent_as_curl_sends_it(http, churn_model):
    headers = {"content-type": "application/x-www-form-urlencoded"}
    reply = http.post("/predict?model=churn", content=json.dumps({"rows": [ROW]}), headers=headers)
    assert reply.json()["predictions"] == churn_model.predict([ROW]).tolist()


def request(**fields):
    return json.dumps({"model": "churn", "rows": [ROW]} | fields)


@pytest.mark.parametrize(
    ("body", "status", "words", "where"),
    [
        (request(rows=[[1, 2]]), 422, "2 columns, but the model takes 3", {"row": 0}),
        (request(rows=[[1, 2, "pro"], [1, 2, "pro", 4]]), 422, "4 columns", {"row": 1}),
        (request(rows=[ROW, ROW | {"fee": "cheap"}]), 422, "'cheap'", {"field": "fee", "row": 1}),
        (request(rows=[{"months": 1, "fees": 2, "plan": "pro"}]), 422, "Did you mean 'fees'", {"field": "fee"}),
        (request(rows=[[1, 2, 1]]), 422, "categories=codes", {"field": "plan", "row": 0}),
        (request(rows=[1, 2, "pro"]), 422, "list of rows", {"row": 0}),
        (request(rows="pyproject.toml"), 422, "valid list", {"field": "rows"}),
        (request(model="chrun"), 404, "Did you mean 'churn'", {"field": "model"}),
        (request(model="churn:9"), 404, "no version 9", {}),
        (request(model="churn@beta"), 404, "no alias 'beta'", {}),
        (request(model="../churn"), 422, "not a model reference", {}),
        (request(output="proba"), 422, "'value', 'raw'", {"field": "output"}),
        ('{"model": "churn", "row": []}', 422, "Did you mean 'rows'", {}),
        ('{"rows": []}', 422, "no `model`", {"field": "model"}),
        ('{"model": "churn", "rows": [[1, 2', 400, "not valid JSON", {}),
        (request(rows=[[1, float("nan"), "pro"]]), 400, "write null", {}),
        ("[" * 100_000, 400, "not valid JSON", {}),
        ("[[1, 2, 3]]", 400, "JSON object", {}),
        ("", 400, "no body", {}),
        ("months,fee,plan\n1,2,pro\n", 422, "no `model`", {}),
        (" " * (3 << 20), 413, "--max-request-mb", {}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistake_is_named_and_the_next_request_succeeds(http, body, status, words, where):
    reply = http.post("/predict", content=body)
    assert reply.status_code == status
    assert words in reply.json()["error"]
    assert reply.json().items() >= where.items()
    assert http.post("/predict", content=request()).status_code == 200


def test_a_body_without_a_length_meets_the_same_limit(http):
    assert http.post("/predict", content=(b" " * (1 << 20) for _ in range(3))).status_code == 413


def test_a_reply_too_large_to_build_is_refused(http):
    X = np.arange(200.0)[:, None]
    http.post("/models/deep", content=tk.train(X, X[:, 0], n_estimators=500).to_bytes())
    reply = http.post("/predict", json={"model": "deep", "rows": [[1]] * 100_000, "output": "leaf"})
    assert (reply.status_code, reply.json()["field"]) == (413, "rows")


def test_a_model_given_twice_must_agree(http):
    assert "given twice" in http.post("/predict?model=other", content=request()).json()["error"]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([*ROW, "x"]), inner),
)


@settings(max_examples=200, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.dictionaries(st.sampled_from(["rows", "model", "output"]), JSON, max_size=1),
    st.lists(JSON, min_size=3, max_size=3),
)
def test_any_json_is_scored_or_refused(http, fields, row):
    reply = http.post("/predict", content=request(**{"rows": [row]} | fields))
    assert reply.status_code in (200, 404, 422)
    assert ("predictions" if reply.is_success else "code") in reply.json()
