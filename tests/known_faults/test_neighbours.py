"""Further inputs of the kinds that the other files try."""

import io

import numpy as np
import pytest

import treekiln as tk

from .interfaces import STUMP
from .test_prediction import STEP
from .test_training import queries


@pytest.mark.parametrize("dtype", [bool, np.int64, np.uint8, np.float16, ">f8"])
def test_a_matrix_of_any_number_type_is_explained(interfaces, dtype):
    model, file = tk.train(STEP, target="y", **STUMP), io.BytesIO()
    np.save(file, np.ones((1, 2), dtype))
    reply = interfaces.http.post(f"/explain?model={interfaces.upload(model.to_bytes())}", content=file.getvalue())
    assert reply.json()["explanations"] == [{"shap": {"a": -2, "b": 0}, "bias": 2, "values": {"a": 1, "b": 1}}]


@pytest.mark.parametrize("step", [1, 100])
def test_ndcg_of_any_grades_is_1_for_the_right_order_and_never_beyond(step):
    frame = queries([40, 70]).assign(y=lambda frame: frame.y * step)
    model = tk.train(frame[["a"]], frame.a, **STUMP | {"max_leaves": 70})
    right, wrong = (
        tk.evaluate(model, rows, target="y", group="query", metric="ndcg@10")["metrics"]["ndcg@10"]
        for rows in (frame, frame.assign(a=69 - frame.a))
    )
    assert 0 <= wrong < right == 1


def test_named_tuples_are_matched_by_name():
    model = tk.train(STEP, target="y", **STUMP)
    assert model.predict(list(STEP[["b", "a"]].itertuples(index=False))).tolist() == STEP.y.tolist()


def test_an_estimator_reads_a_masked_value_as_missing():
    X = np.ma.masked_array(np.ones((32, 1)), STEP.y > 0)
    assert tk.Regressor(**STUMP).fit(X, STEP.y).predict(X).tolist() == STEP.y.tolist()


def test_a_parquet_footer_that_contradicts_itself_is_refused(interfaces):
    name, file = interfaces.upload(tk.train(STEP, target="y", **STUMP).to_bytes()), io.BytesIO()
    STEP.to_parquet(file)
    optional, required = b"\x25\x02\x18\x01a", b"\x25\x00\x18\x01a"
    reply = interfaces.http.post(f"/predict?model={name}", content=file.getvalue().replace(optional, required))
    assert "damaged" in reply.json()["error"]


@pytest.mark.parametrize("code_point", [0xD800, 0x7FFFFFFF])
def test_text_that_is_not_unicode_is_refused(code_point):
    model = tk.train(STEP, target="y", categorical=["a"], **STUMP)
    with pytest.raises(tk.TreekilnError):
        model.predict(np.full((1, 2), code_point, np.uint32).view("U1"))


def test_dates_without_a_unit_are_refused():
    model = tk.train(STEP, target="y", categorical=["a"], **STUMP)
    with pytest.raises(tk.TreekilnError):
        model.predict(np.ones((1, 2), np.int64).view("M8"))
