"""What earlier releases wrote must open, whole, and predict as it did. The fixtures are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest
from servers import Server

import treekiln as tk

FIXTURES = Path(__file__).parents[1] / "fixtures"


def expected_beside(path):
    return json.loads(path.with_suffix(".json").read_text())


@pytest.mark.parametrize("name", ["customers", "sales"])
def test_a_model_file_of_format_1(name):
    path = FIXTURES / "format-1" / f"{name}.tkm"
    model, expected = tk.load(path), expected_beside(path)
    assert model.predict(expected["rows"], "raw").tolist() == expected["raw"]
    assert model.predict(expected["rows"]).tolist() == pytest.approx(expected["value"], rel=1e-14)
    assert {key: model.describe()[key] for key in expected["described"]} == expected["described"]


def test_a_store_of_format_1(tmp_path):
    path = FIXTURES / "format-1" / "store"
    expected = expected_beside(path)
    with Server(shutil.copytree(path, tmp_path / "store")) as server:

        def ask(reference):
            reply = server.http.post("/predict", json={"model": reference, "rows": expected["rows"], "output": "raw"})
            return {key: reply.json()[key] for key in ("version", "predictions")}

        assert {reference: ask(reference) for reference in expected["answers"]} == expected["answers"]
        assert [job["state"] for job in server.http.get("/train").json()["jobs"]] == ["succeeded"] * 2
        server.http.post("/models/churn/aliases/live/rollback").raise_for_status()
        assert ask("churn") == expected["answers"]["churn:1"]
