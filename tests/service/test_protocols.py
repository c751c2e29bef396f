"""Other servers' protocols, through their own clients."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from customers import as_json_rows, customers
from numpy.testing import assert_array_equal
from servers import Server
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import treekiln as tk

X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
X[::7, 1] = np.nan
FRAME = customers(150, seed=5)[["plan", "fee", "months"]]  # not in the model's order
CLIENTS = Path(__file__).parent / "clients"


@pytest.fixture(scope="module")
def numeric(server):
    model = tk.train(X, X[:, [0, 2, 3]].argmax(axis=1), n_estimators=5)
    server.http.post("/models/numeric", content=model.to_bytes())
    return model


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def tensor(name, values, **options):
    return triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype)).set_data_from_numpy(
        values, **options
    )


def test_tritonclient_at_its_defaults(client, numeric):
    assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("numeric", "1")) == (True,) * 3
    assert not client.is_model_ready("numeric", "2")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert {"name": "numeric", "version": "1", "state": "READY", "reason": ""} in client.get_model_repository_index()
    assert client.get_model_metadata("numeric")["outputs"][0] == {
        "name": "predict",
        "datatype": "FP64",
        "shape": [-1, 3],
    }
    result = client.infer("numeric", [tensor("input__0", X)])
    assert_array_equal(result.as_numpy("predict"), numeric.predict(X))
    assert "binary_data_size" in result.get_output("predict")["parameters"]
    with pytest.raises(InferenceServerException, match="3 columns, but the model takes 4"):
        client.infer("numeric", [tensor("input__0", X[:, :3].copy())])


@pytest.mark.parametrize("is_binary", [True, False])
def test_tritonclient_with_named_outputs_and_compression(client, numeric, is_binary):
    outputs = [triton.InferRequestedOutput(name, is_binary) for name in ("output__0", "label", "treeshap_output")]
    inputs = [tensor("x", X, binary_data=is_binary)]
    result = client.infer("numeric", inputs, "1", outputs, request_id="r7", request_compression_algorithm="gzip")
    assert result.get_response()["id"] == "r7"
    assert_array_equal(result.as_numpy("output__0"), numeric.predict(X).astype(np.float32), strict=True)
    assert_array_equal(result.as_numpy("label")[:, 0], numeric.predict(X, "label"))
    assert_array_equal(result.as_numpy("treeshap_output"), numeric.explain(X))


@pytest.mark.parametrize("n_rows", [1, 150])
@pytest.mark.parametrize("is_binary", [True, False])
def test_tritonclient_with_a_tensor_per_column(client, churn_model, n_rows, is_binary):
    frame = FRAME[:n_rows]
    inputs = [tensor(name, column.to_numpy()[:, None], binary_data=is_binary) for name, column in frame.items()]
    result = client.infer(
        "churn", inputs, outputs=[triton.InferRequestedOutput(name) for name in ("predict_proba", "label")]
    )
    assert_array_equal(result.as_numpy("predict_proba")[:, 1], churn_model.predict(frame))
    assert [label.decode() for label in result.as_numpy("label")[:, 0]] == churn_model.predict(frame, "label").tolist()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shape": [2, 4]}, "do not fill the shape"),
        ({"data": [[1, 2], [3, 4]]}, "does not fit the shape"),
        ({"data": [1, 2, "x", 4]}, "not a number"),
        ({"datatype": "FLOAT"}, "Use one of"),
        ({"shape": [1, 1, 4]}, "inputs.0.shape"),
        ({"data": None}, "no list of `data`"),
        ({"parameters": {"binary_data_size": 16}}, "do not fill"),
    ],
)
def test_a_bad_tensor_is_named(http, numeric, change, words):
    inputs = [{"name": "x", "shape": [1, 4], "datatype": "FP32", "data": [1, 2, 3, 4]} | change]
    reply = http.post("/v2/models/numeric/infer", json={"inputs": inputs})
    assert reply.status_code == 400
    assert words in reply.json()["error"]


@pytest.mark.parametrize("library", ["kserve", "mlserver"])
def test_clients_that_need_environments_of_their_own(server, churn_model, library):
    python = Path(__file__).parents[2] / "build" / library / "bin" / "python"
    if not python.exists():
        pytest.skip("`make clients` installs it")
    command = [python, CLIENTS / f"ask_with_{library}.py", server.url, "churn"]
    result = subprocess.run(
        command, input=json.dumps(FRAME.to_dict("list")), capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    answers = json.loads(result.stdout.splitlines()[-1])
    assert answers == [churn_model.predict(FRAME).tolist()] * {"kserve": 3, "mlserver": 1}[library]


@pytest.mark.parametrize("orient", ["list", "dict"])
def test_v1_instances_that_hold_columns(http, churn_model, orient):
    body = json.dumps({"instances": [FRAME[:120].to_dict(orient), FRAME[120:].to_dict(orient)]})
    assert http.post("/v1/models/churn:predict", content=body).json() == {
        "predictions": churn_model.predict(FRAME).tolist()
    }


def test_csv_on_invocations_is_never_guessed(tmp_path, churn_model):
    churn_model.save(tmp_path / "churn.tkm")
    with Server(tmp_path / "store", tmp_path / "churn.tkm") as server:
        assert (
            "--invocations mlflow"
            in server.http.post("/invocations", content=FRAME.to_csv(index=False)).json()["message"]
        )
        assert server.http.post("/invocations", json={"inputs": [[1, 2, "pro"]]}).status_code == 200
        server.http.post("/models/second", content=churn_model.to_bytes())
        assert "--invocations-model" in server.http.post("/invocations", json={"inputs": []}).json()["message"]


def test_mlflow(tmp_path, churn_model, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow.pyfunc.scoring_server.client import ScoringServerClient

    churn_model.save(tmp_path / "churn.tkm")
    expected = {"predictions": churn_model.predict(FRAME).tolist()}
    with Server(tmp_path / "store", tmp_path / "churn.tkm", "--invocations", "mlflow") as server:
        client = ScoringServerClient("127.0.0.1", server.port)
        client.ping()
        assert dict(client.invoke(FRAME)) == expected
        assert dict(client.invoke({name: column.to_numpy() for name, column in FRAME.items()})) == expected
        assert server.http.post("/invocations", json={"dataframe_records": as_json_rows(FRAME)}).json() == expected
        assert server.http.post("/invocations", content=FRAME.to_csv(index=False)).json() == expected
        assert "looks like data" in server.http.post("/invocations", content="3,50,pro\n").json()["message"]
        refusal = server.http.post("/invocations", json={"columns": [], "data": []})
        assert (refusal.status_code, refusal.json()["error_code"]) == (400, "BAD_PARAMETER")


def test_sagemaker_s_first_row_is_data_even_if_it_is_all_text(tmp_path):
    frame = customers().assign(long=lambda frame: np.where(frame["months"] > 20, "plan", "long"))[
        ["plan", "long", "churned"]
    ]
    model = tk.train(frame, target="churned", n_estimators=5)
    model.save(tmp_path / "model.tkm")
    settings = {"TREEKILN_INVOCATIONS": "sagemaker", "TREEKILN_MODELS": os.fspath(tmp_path / "model.tkm")}
    with Server(tmp_path / "store", "--protocol-output", "label", **settings) as server:
        body, labels = frame[["plan", "long"]].to_csv(index=False, header=False), model.predict(frame, "label").tolist()
        assert server.http.post("/invocations", content=body).text.splitlines() == labels
        reply = server.http.post("/invocations", content=body, headers={"accept": "application/json"})
        assert reply.json() == {"predictions": [{"score": label} for label in labels]}


def test_columns_with_other_row_labels_are_refused(http):
    columns = {"months": {"0": 1}, "fee": {"1": 2}, "plan": {"0": "pro"}}
    reply = http.post("/v1/models/churn:predict", json={"instances": [columns]})
    assert (reply.status_code, reply.json()["field"]) == (400, "fee")


@pytest.mark.parametrize("n_rows", [3, 150])
def test_column_names_are_never_ignored_for_a_model_without_names(http, numeric, n_rows):
    def ask(names):
        columns = dict(zip(names, X[:n_rows, ::-1].T.tolist(), strict=True))
        return http.post("/v1/models/numeric:predict", content=json.dumps({"inputs": columns}))

    assert ask("dcba").status_code == 400
    assert ask(["F3", "F2", "F1", "F0"]).json() == {"predictions": numeric.predict(X[:n_rows]).tolist()}


def test_a_few_bytes_cannot_claim_a_million_empty_rows(http):
    inputs = [{"name": "x", "shape": [1 << 20, 0], "datatype": "BYTES", "data": []}]
    assert "with no columns" in http.post("/v2/models/churn/infer", json={"inputs": inputs}).json()["error"]


def test_sagemaker_s_labels_are_written_as_they_are(tmp_path):
    tk.train(X[:, :1], np.where(X[:, 0] > 0, "+", "-a"), n_estimators=20).save(tmp_path / "m.tkm")
    with Server(
        tmp_path / "s", tmp_path / "m.tkm", "--protocol-output", "label", "--invocations", "sagemaker"
    ) as server:
        assert server.http.post("/invocations", content="2\n-2\n").text == "+\n-a\n"


def test_a_long_id_in_a_json_matrix_keeps_its_digits(http):
    X = np.array([[2**60, 0], [2**60 + 1, 0]] * 50)
    http.post("/models/ids", content=tk.train(X, [0, 1] * 50, categorical=[0], n_estimators=5).to_bytes())
    inputs = [{"name": "x", "shape": [2, 2], "datatype": "INT64", "data": X[:2].tolist()}]
    reply = http.post("/v2/models/ids/infer", json={"inputs": inputs, "outputs": [{"name": "label"}]})
    assert reply.json()["outputs"][0]["data"] == [0, 1]
