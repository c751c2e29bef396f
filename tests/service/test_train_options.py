import pytest
from customers import as_json_rows
from policies import OPTIONS, POLICIES

import treekiln as tk

CSV = POLICIES.to_csv(index=False)


def train(http, name, **query):
    return http.post(
        "/train", params={"name": name, "target": "claims", "n_estimators": 5, "wait": True, **query}, content=CSV
    )


@pytest.mark.parametrize("number", range(len(OPTIONS)))
def test_options_train_and_serve_the_model_that_python_trains(http, number):
    (given, texts), name, rows = OPTIONS[number], f"options{number}", as_json_rows(POLICIES)
    expected = tk.train(POLICIES, target="claims", n_estimators=5, **given)
    assert train(http, name, **texts).status_code == 201
    body = {"name": name, "target": "claims", "rows": rows, "params": given | {"n_estimators": 5}, "wait": True}
    assert http.post("/train", json=body).status_code == 201
    for version in (1, 2):
        assert http.get(f"/models/{name}:{version}/file").content == expected.to_bytes()
    for form in (rows[:3], POLICIES[expected.feature_names][:3].to_numpy().tolist()):
        reply = http.post("/predict", json={"model": name, "rows": form})
        assert reply.json()["predictions"] == expected.predict(rows[:3]).tolist()


def test_a_request_without_its_exposure_is_refused(http):
    train(http, "exposed", exposure="years")
    reply = http.post("/predict", json={"model": "exposed", "rows": [[None, 30, 5, 1]]})
    assert (reply.status_code, reply.json()["field"], reply.json()["row"]) == (422, "years", 0)


def test_init_model_is_a_stored_model_and_never_a_file(http, tmp_path):
    train(http, "continued", objective="poisson")
    assert train(http, "continued", init_model="continued:1").json()["version"] == 2
    assert http.get("/models/continued:2").json()["n_trees"] == 10
    tk.train(POLICIES, target="claims", n_estimators=1).save(tmp_path / "own.tkm")
    assert [train(http, "continued", init_model=each).status_code for each in ("absent", tmp_path / "own.tkm")] == [
        404,
        422,
    ]
