import json

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
from customers import as_json_rows, customers
from numpy.testing import assert_allclose

import treekiln as tk
from treekiln.service.messages import ExplainReply

FRAME = customers()
X, Y = FRAME.drop(columns="churned"), FRAME["churned"]


def test_values_are_shown_as_they_were_understood(http):
    days = pd.date_range("2024-01-01", periods=len(FRAME))
    model = tk.train(FRAME.assign(joined=days), target="churned", n_estimators=10)
    http.post("/models/dated", content=model.to_bytes())
    rows = [["12", None, " PRO", "2024/3/1"], [3, "inf", "gold", None]]
    reply = ExplainReply.model_validate(http.post("/explain", json={"model": "dated", "rows": rows}).json())
    assert [each.values for each in reply.explanations] == [
        {"months": 12, "fee": None, "plan": "pro", "joined": "2024-03-01T00:00:00"},
        {"months": 3, "fee": "inf", "plan": None, "joined": None},
    ]
    assert_allclose([sum(each.shap.values()) + each.bias for each in reply.explanations], model.predict(rows, "raw"))


def test_an_uploaded_lightgbm_file_predicts_and_explains_as_lightgbm_does(http):
    frame = X.astype({"plan": "category"})
    params = {"objective": "multiclass", "num_class": 3, "verbose": -1}
    booster = lightgbm.train(params, lightgbm.Dataset(frame, (Y == "yes") * (1 + (X["plan"] == "plus"))), 5)
    assert http.post("/models/from-lightgbm", content=booster.model_to_string()).status_code == 201
    request = {"model": "from-lightgbm", "rows": as_json_rows(X)}
    assert_allclose(http.post("/predict", json=request).json()["predictions"], booster.predict(frame), rtol=1e-14)
    explained = http.post("/explain", json=request).json()["explanations"]
    ours = np.array([[*each["shap"].values(), each["bias"]] for each in explained]).swapaxes(1, 2)
    assert_allclose(ours.reshape(len(X), -1), booster.predict(frame, pred_contrib=True), atol=1e-12)
    assert http.get("/models/from-lightgbm").json()["source"] == "LightGBM"


@pytest.mark.parametrize("form", ["json", "csv"])
def test_hashed_categories_are_shown_as_text(http, tmp_path, form):
    peer = catboost.CatBoostClassifier(iterations=5, cat_features=["plan"], verbose=0, allow_writing_files=False)
    peer.fit(X, Y).save_model(tmp_path / "model.cbm")
    http.post(f"/models/hashed-{form}", content=(tmp_path / "model.cbm").read_bytes())
    body = X.to_csv(index=False) if form == "csv" else json.dumps({"rows": as_json_rows(X)})
    reply = http.post(f"/explain?model=hashed-{form}", content=body).json()
    assert [each["values"] for each in reply["explanations"]] == as_json_rows(X)
    assert reply["positive_class"] == "yes"
