import io
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
from customers import as_json_rows, customers
from servers import Server, eventually

import treekiln as tk

FRAME = customers()
CSV = FRAME.to_csv(index=False)
ENDLESS = "/train?name=endless&target=churned&n_estimators=100000&learning_rate=0.00001&max_leaves=255"
LARGER_CSV = customers(20_000).to_csv(index=False)
ON_LINUX = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds processes through /proc")


def parquet(frame):
    buffer = io.BytesIO()
    frame.to_parquet(buffer)
    return buffer.getvalue()


def wait_for(http, job, **fields):
    return eventually(lambda: (now := http.get(f"/train/{job['id']}").json()).items() >= fields.items() and now)


def wait_for_rounds(http, job):
    eventually(lambda: http.get(f"/train/{job['id']}").json().get("progress", {}).get("round"))


@pytest.mark.parametrize("form", ["csv", "parquet", "objects", "lists"])
def test_every_body_trains_the_model_that_python_trains(http, churn_model, form):
    fields, rows = {"name": form, "target": "churned", "params": {"n_estimators": 20}}, as_json_rows(FRAME)
    if form == "objects":
        reply = http.post("/train?wait=true", json=fields | {"rows": rows})
    elif form == "lists":
        lists = {"columns": list(FRAME), "rows": [list(row.values()) for row in rows], "wait": True}
        reply = http.post("/train", json=fields | lists)
    else:
        query = f"name={form}&target=churned&n_estimators=20&wait=true"
        reply = http.post(f"/train?{query}", content=CSV if form == "csv" else parquet(FRAME))
    assert reply.status_code == 201
    expected = {"state": "succeeded", "version": 1, "live": 1, "metrics": churn_model.training["metrics"]}
    assert reply.json().items() >= expected.items()
    predictions = http.post(f"/predict?model={form}", content=CSV).json()["predictions"]
    assert predictions == churn_model.predict(FRAME).tolist()


def test_the_query_names_columns_and_the_positive_class(http):
    frame = FRAME.assign(size=np.arange(400) % 3 + 1, held=np.arange(400) % 4 == 0)
    options = {"target": "churned", "weight": "size", "valid": "held", "categorical": "months", "positive_class": "no"}
    job = http.post("/train", params={"name": "roles", "wait": True, **options}, content=frame.to_csv(index=False))
    assert job.json()["metrics"]["valid"]["n_rows"] == 100
    reply = http.post("/predict?model=roles", content=CSV).json()
    assert reply["positive_class"] == "no"
    assert reply["predictions"] == tk.train(frame, **options).predict(FRAME).tolist()


def test_a_job_can_be_followed(http):
    reply = http.post("/train?name=followed&target=churned&n_estimators=300", content=LARGER_CSV)
    assert (reply.status_code, reply.json()["state"]) == (202, "queued")
    with http.stream("GET", f"{reply.headers['location']}/events") as stream:
        events = [json.loads(line.removeprefix("data: ")) for line in stream.iter_lines() if line]
    assert events[-1]["state"] == "succeeded"
    assert events[-1]["progress"]["round"] == 300
    assert http.get("/train").json()["jobs"][0] == events[-1]
    assert http.delete(reply.headers["location"]).status_code == 409


@pytest.mark.parametrize(
    ("query", "body", "status", "words"),
    [
        ("name=bad&target=churn", CSV, 422, "Did you mean 'churned'"),
        ("name=bad&target=churn", parquet(FRAME), 422, "Did you mean 'churned'"),
        ("name=bad&target=churn", json.dumps({"rows": as_json_rows(FRAME)}), 422, "Did you mean 'churned'"),
        ("name=bad", CSV, 422, "no `target`"),
        ("target=churned", CSV, 422, "no `name`"),
        ("name=../up&target=churned", CSV, 422, "letters, digits"),
        ("name=bad&target=churned&num_leaves=4", CSV, 422, "Ours is 'max_leaves'"),
        ("name=bad&target=churned&learning_rate=fast", CSV, 422, "learning_rate cannot be 'fast'"),
        ("name=bad&target=churned&valid=/etc/hostname", CSV, 422, "no valid column"),
        ("name=bad&target=churned", '{"rows": "/etc/hostname"}', 422, "valid list"),
        ("name=bad&target=churned", '{"rows": [[1, 2]]}', 422, "`columns`"),
        ("name=bad&target=churned", '{"rows": []}', 422, "empty"),
        ("name=bad&target=churned", '{"rows": [', 400, "not valid JSON"),
        ("name=bad&target=churned", "", 400, "no body"),
        ("name=bad&target=churned", "a" * (5 << 20), 413, "--max-upload-mb"),
        ("name=bad&target=churned&wait=true", CSV + "1,cheap,pro,no\n", 422, "'cheap' in row 400"),
        ("name=bad&target=churned&wait=true", CSV + "1,2,pro,\n", 422, "no value in row 400"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_and_stores_nothing(http, query, body, status, words):
    reply = http.post(f"/train?{query}", content=body)
    assert reply.status_code == status
    assert words in reply.json()["error"]
    assert http.get("/models/bad").status_code == 404


def test_a_form_upload_is_told_how_to_send_the_file(http):
    reply = http.post("/train?name=bad&target=churned", files={"file": CSV.encode()})
    assert (reply.status_code, "--data-binary" in reply.json()["error"]) == (400, True)


def test_a_refused_promotion_keeps_the_trained_model(http):
    url = "/train?name=narrowed&target=churned&n_estimators=3&wait=true&promote=true"
    http.post(url, content=CSV)
    reply = http.post(url, content=FRAME.drop(columns="fee").to_csv(index=False))
    assert reply.status_code == 409
    assert reply.json().items() >= {"state": "failed", "version": 2, "live": 1}.items()
    assert len(http.get("/models/narrowed:2").json()["features"]) == 2


def test_predictions_go_on_while_jobs_queue_and_are_cancelled(tmp_path, churn_model):
    with Server(tmp_path, "--max-queued-jobs", 2) as server:
        http = server.http
        http.post("/models/churn", content=churn_model.to_bytes())
        with pytest.raises(httpx.ReadTimeout):
            http.post(f"{ENDLESS}&wait=true", content=LARGER_CSV, timeout=httpx.Timeout(60, read=0.5))
        running = eventually(lambda: http.get("/train").json()["jobs"])[0]
        queued = http.post(ENDLESS, content=LARGER_CSV).json()
        refused = http.post(ENDLESS, content=CSV)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")
        wait_for_rounds(http, running)
        assert http.post("/predict?model=churn", content=CSV).status_code == 200
        assert [job["state"] for job in http.get("/train").json()["jobs"]] == ["queued", "running"]

        for job in (queued, running):
            assert http.delete(f"/train/{job['id']}").json()["state"] == "cancelled"
        assert http.get("/models/endless").status_code == 404
        assert http.post("/train?name=next&target=churned&wait=true", content=CSV).status_code == 201
        assert not list((tmp_path / "uploads.tmp").iterdir())


def test_stopping_the_server_answers_those_who_wait_for_a_job(tmp_path):
    with ThreadPoolExecutor() as pool, Server(tmp_path) as server:
        waiting = pool.submit(server.http.post, f"{ENDLESS}&wait=true", content=LARGER_CSV)
        (job,) = eventually(lambda: server.http.get("/train").json()["jobs"])
        with server.http.stream("GET", f"/train/{job['id']}/events") as stream:
            server.stop()
            events = [json.loads(line.removeprefix("data: ")) for line in stream.iter_lines() if line]
        assert waiting.result().status_code == 503
        assert waiting.result().json() == events[-1]
        assert "stopped" in events[-1]["error"]


@ON_LINUX
def test_training_has_its_own_process_which_may_die_and_never_outlives_the_server(tmp_path):
    with Server(tmp_path) as server:
        job = server.http.post(ENDLESS, content=LARGER_CSV).json()
        wait_for_rounds(server.http, job)
        (worker,) = server.children()
        assert os.getpriority(os.PRIO_PROCESS, worker) > os.getpriority(os.PRIO_PROCESS, server.process.pid)
        os.kill(worker, signal.SIGKILL)
        assert "killed" in wait_for(server.http, job, state="failed")["error"]

        wait_for_rounds(server.http, server.http.post(ENDLESS, content=LARGER_CSV).json())
        (worker,) = server.children()
        server.stop(signal.SIGKILL)
        eventually(lambda: not is_running(worker))


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False
