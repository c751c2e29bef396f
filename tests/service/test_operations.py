"""Limits, overload, metrics, logs and stopping."""

import gzip
import io
import json
import signal
import socket
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from customers import customers
from prometheus_client.parser import text_string_to_metric_families
from servers import COMMAND, PATIENCE_S, Server, eventually

import treekiln as tk

BODY = json.dumps({"model": "churn", "rows": [[3, 50, "pro"]]}).encode()


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compressed_bodies_meet_the_limit_when_unpacked(http, encoding, pack):
    def post(body):
        return http.post("/predict", content=body, headers={"content-encoding": encoding})

    assert post(pack(BODY + b" " * 1_500_000)).json() == http.post("/predict", content=BODY).json()
    assert post(pack(BODY + b" " * 50_000_000)).status_code == 413
    assert [post(body).status_code for body in (pack(BODY)[:-3], pack(BODY) * 2, BODY)] == [400] * 3


def saved(table, form):
    buffer = io.BytesIO()
    if form == "parquet":
        pyarrow.parquet.write_table(table, buffer, compression="zstd", store_schema=False)
    else:
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with (pa.ipc.new_file if form == "file" else pa.ipc.new_stream)(
            buffer, table.schema, options=options
        ) as writer:
            writer.write(table)
    return buffer.getvalue()


@pytest.mark.parametrize("form", ["parquet", "file", "stream"])
@pytest.mark.parametrize(
    ("n_rows", "plan", "status"),
    [(50, "pro", 200), (2_000_000, "pro", 413), (1000, "p" * 100_000, 413)],
    ids=["small", "long", "repeated"],
)
def test_tables_meet_the_limit_when_unpacked(http, form, n_rows, plan, status):
    plans = pa.DictionaryArray.from_arrays(np.zeros(n_rows, np.int32), [plan])
    body = saved(pa.table({"months": np.zeros(n_rows), "fee": np.zeros(n_rows), "plan": plans}), form)
    assert len(body) < 100_000
    assert http.post("/predict?model=churn", content=body).status_code == status


def test_a_model_file_has_its_own_limit(http):
    assert "--max-model-mb" in http.post("/models/large", content=b"x" * (3 << 20) + b"x").json()["error"]


def test_overload_gets_503_while_probes_and_small_requests_are_answered(tmp_path):
    X = np.random.default_rng(0).normal(size=(20_000, 10))
    tk.train(X, X.sum(axis=1), n_estimators=300, max_leaves=63).save(tmp_path / "slow.tkm")
    np.save(body := io.BytesIO(), X[:5000])
    with Server(tmp_path / "store", tmp_path / "slow.tkm", "--max-pending", 2) as server, ThreadPoolExecutor(8) as pool:
        replies = [pool.submit(server.http.post, "/explain?model=slow", content=body.getvalue()) for _ in range(8)]
        refusal = eventually(lambda: next((each for each in replies if each.done()), None)).result()
        assert (refusal.status_code, refusal.headers["retry-after"], refusal.json()["code"]) == (503, "1", "overloaded")
        assert server.http.get("/readyz").status_code == 200
        assert server.http.post("/predict", json={"model": "slow", "rows": [[0] * 10]}).status_code == 200
        assert {each.result().status_code for each in replies} == {200, 503}


def test_metrics_count_per_version_and_logs_hold_no_values(tmp_path, churn_model):
    churn_model.save(tmp_path / "churn.tkm")
    with Server(tmp_path / "store", tmp_path / "churn.tkm", "--access-log") as server:
        http = server.http
        http.post(
            "/predict", json={"model": "churn", "rows": [[1, None, "secret-plan"], [1, None, None], [1, 2, "pro"]]}
        )
        http.post("/predict?model=churn", content="months,fee,plan\n1,,NA\n1,2,secret-plan\n1,2,other\n")
        http.post("/predict", json={"model": "churn", "rows": [[1, "secret-fee", "pro"]]})
        http.post("/predict", json={"model": "nameless", "rows": []})
        http.post(
            "/train?name=bad&target=churned&wait=true", content=customers().to_csv(index=False) + "1,secret-fee,pro,no"
        )
        families = text_string_to_metric_families(http.get("/metrics").text)
        samples = {
            (each.name.removeprefix("treekiln_"), *map(each.labels.get, sorted(each.labels))): each.value
            for family in families
            for each in family.samples
        }
        assert {key: value for key, value in samples.items() if "seconds" not in key[0]} == {
            ("requests_total", "churn", "200", "1"): 2,
            ("requests_total", "churn", "422", "1"): 1,
            ("requests_total", "", "404", ""): 1,
            ("rows_total", "churn", "1"): 6,
            ("rows_total", "", ""): 0,
            ("missing_values_total", "fee", "churn", "1"): 3,
            ("missing_values_total", "plan", "churn", "1"): 2,
            ("unseen_values_total", "plan", "churn", "1"): 3,
            ("alias_version", "live", "churn"): 1,
        }
        assert samples["request_seconds_count", "churn", "1"] == 3
        entries = [json.loads(line) for line in server.log.splitlines()]
        assert [entry["status"] for entry in entries if "seconds" in entry] == [200, 200, 422]
        assert "secret" not in server.log


def is_refusing(server):
    try:
        server.client().get("/healthz")
    except httpx.TransportError:
        return True
    return False


def test_sigterm_finishes_an_accepted_request(tmp_path, churn_model):
    churn_model.save(tmp_path / "churn.tkm")
    with (
        Server(tmp_path / "store", tmp_path / "churn.tkm") as server,
        socket.create_connection(("127.0.0.1", server.port)) as connection,
    ):
        connection.sendall(
            b"POST /predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
            % len(BODY)
        )
        assert b"100 Continue" in connection.recv(100)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: is_refusing(server))
        connection.sendall(BODY)
        reply = HTTPResponse(connection)
        reply.begin()
        assert json.load(reply)["predictions"] == churn_model.predict([[3, 50, "pro"]]).tolist()
        assert server.process.wait(60) == 0


@pytest.mark.parametrize(
    "effort",
    ["5 --phases examples,fuzzing", pytest.param("15 --phases examples,coverage,fuzzing", marks=pytest.mark.slow)],
)
def test_schemathesis_finds_no_server_error(tmp_path, churn_model, effort):
    churn_model.save(tmp_path / "example.tkm")
    with Server(tmp_path / "store", tmp_path / "example.tkm", "--max-queued-jobs", 1000) as server:
        options = f"--checks not_a_server_error --seed 1 --no-color --max-examples {effort}"
        options += f" --request-timeout {PATIENCE_S}"  # A job may have to compile kernels.
        command = [Path(COMMAND).with_name("schemathesis"), "run", f"{server.url}/openapi.json", *options.split()]
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert result.returncode == 0, result.stdout[-5000:]
