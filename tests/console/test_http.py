"""The routes that the console is built on."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from customers import customers
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss

import treekiln as tk

NEW = customers(300, seed=1)
NEW_CSV = NEW.to_csv(index=False)


@pytest.fixture(scope="module")
def models(server):
    models = {target: tk.train(customers(), target=target, n_estimators=10) for target in ("churned", "months")}
    for name, model in models.items():
        server.http.post(f"/models/{name}", content=model.to_bytes()).raise_for_status()
    return models


def test_the_consoles_files_need_no_key_and_nothing_else_is_among_them(server):
    with server.client() as http:
        page = http.get("/", headers={"accept": "text/html"})
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert "unsafe" not in page.headers["content-security-policy"]
        assert http.get("/").json() == {"status": "alive"}
        script = http.get("/console/main.js")
        assert script.headers["content-type"].startswith("text/javascript")
        assert http.get("/console/main.js", headers={"if-none-match": script.headers["etag"]}).status_code == 304
        assert "Apache License" in http.get("/console/vendor/echarts.LICENSE").text
        for name in ("%2e%2e/access.py", "%2e%2e/models", "%00", "vendor", ""):
            assert http.get(f"/console/{name}").status_code == 404


def test_a_preview_names_each_columns_kind_or_its_problem(http):
    rows = (f"u{row},2024-01-{1 + row % 28:02},{row / 2 if row else ''},{'ab'[row % 2]},${row}" for row in range(40))
    reply = http.post("/tables/preview", content="\n".join(["id,day,fee,plan,price", *rows])).json()
    seen = [(each["name"], each["kind"], each["n_categories"], each["n_empty"]) for each in reply["columns"]]
    assert reply["n_rows"] == 40
    assert seen[:4] == [
        ("id", "category", 0, 0),
        ("day", "date", 0, 0),
        ("fee", "number", 0, 1),
        ("plan", "category", 2, 0),
    ]
    assert reply["columns"][3]["examples"] == ["a", "b"]
    assert "formatted number" in reply["columns"][4]["problem"]


def test_a_libsvm_files_label_is_among_its_columns(http):
    columns = http.post("/tables/preview", content="1 1:0.5 2:3\n0 1:1.5 2:4\n").json()["columns"]
    assert [(each["name"], float(each["examples"][0])) for each in columns] == [("label", 1), ("f0", 0.5), ("f1", 3)]


def test_a_jobs_curves_end_at_its_metrics_and_stay_out_of_its_status(http):
    table = customers().assign(later=np.arange(400) >= 300).to_csv(index=False)
    query = "name=curved&target=churned&valid=later&n_estimators=300&early_stopping=0&wait=true"
    job = http.post(f"/train?{query}", content=table).json()
    (curve,) = http.get(f"/train/{job['id']}/curves").json()["curves"]
    assert curve["rounds"][:3] == [1, 2, 3]
    assert (curve["rounds"][-1], len(curve["rounds"]) < 100) == (300, True)
    assert curve["train_loss"][-1] == pytest.approx(job["metrics"]["train"]["log_loss"])
    assert curve["valid_loss"][-1] == pytest.approx(job["metrics"]["valid"]["log_loss"])
    assert "curves" not in job


def test_reliability_matches_scikit_learn(http, models):
    reply = http.post("/models/churned/diagnosis", content=NEW_CSV).json()
    chances, churned = models["churned"].predict(NEW), NEW["churned"] == "yes"
    bins = [[each[key] for each in reply["reliability"]] for key in ("observed", "predicted")]
    np.testing.assert_allclose(bins, calibration_curve(churned, chances, n_bins=10))
    assert reply["metrics"]["log_loss"] == pytest.approx(log_loss(churned, chances))


def test_residual_bands_hold_the_quantiles_of_rows_of_like_prediction(http, models):
    bands = http.post("/models/months/diagnosis", content=NEW_CSV).json()["residuals"]
    rows = sorted(zip(models["months"].predict(NEW), NEW["months"], strict=True), key=lambda row: row[0])
    assert [band["n_rows"] for band in bands] == [15] * 20
    for band, own in zip(bands, np.reshape(rows, (20, 15, 2)), strict=True):
        residuals = sorted(own[:, 1] - own[:, 0])
        expected = [own[:, 0].mean(), residuals[1], residuals[7], residuals[13]]
        assert [band[key] for key in ("predicted", "low", "median", "high")] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/tables/preview", "", 400, "no body"),
        ("/tables/preview", "a,b\n", 422, "no rows"),
        ("/tables/preview", customers().to_parquet()[:300], 422, "damaged"),
        ("/tables/preview", "1" * 6_000_000, 413, "--max-request-mb"),
        ("/tables/preview", "1," * 5000 + "1\n", 413, "without one"),
        ("/models/churned/diagnosis", "months,fee,plan\n1,2,pro", 422, "no target column 'churned'"),
        ("/models/churned/diagnosis", "months,fee,plan,churned\n1,2,pro,maybe", 422, "'maybe'"),
        ("/models/churned/diagnosis?target=left", "months,plan,left\n1,pro,no", 422, "'fee'"),
        ("/models/nobody/diagnosis", "a\n1", 404, "nobody"),
        ("/models/churned/trees/10", None, 404, "has 10"),
        ("/models/churned/trees/-1", None, 404, "has 10"),
        (f"/models/churned/trees/0?root={10**30}", None, 404, "no split"),
        ("/models/churned/trees/0?levels=11", None, 422, "levels"),
        ("/train/nothing/curves", None, 404, "no job"),
        ("/playground/boosting?trees=61", None, 422, "equal to 60"),
        ("/playground/boosting?noise=nan", None, 422, "noise"),
        ("/playground/goss?bins=3", None, 422, "The fields are 'top_share'"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_is_refused_in_words(http, models, path, body, status, words):
    reply = http.get(path) if body is None else http.post(path, content=body)
    assert reply.status_code == status
    assert words in reply.json()["error"]


def test_the_playground_has_a_process_of_its_own_which_is_replaced(server, http):
    before = http.get("/playground/boosting?trees=2").raise_for_status().json()
    (pid,) = [pid for pid in server.children() if b"experimenter" in Path(f"/proc/{pid}/cmdline").read_bytes()]
    assert os.getpriority(os.PRIO_PROCESS, pid) > os.getpriority(os.PRIO_PROCESS, server.process.pid)
    os.kill(pid, signal.SIGKILL)
    assert http.get("/playground/boosting?trees=2").json() == before
