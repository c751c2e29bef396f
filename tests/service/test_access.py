import re

import pytest
from servers import Server

from treekiln.service.settings import read_settings

PROBES = {"/healthz", "/readyz", "/ping", "/health", "/v2/health/live", "/v2/health/ready"}
OWNERS_ONLY = ("/models", "/train", "/tables", "/metrics", "/traffic", "/playground")


def routes(http):
    paths = http.get("/openapi.json").json()["paths"]
    return [(method, re.sub(r"\{.*?\}", "x", path)) for path in paths.keys() - PROBES for method in paths[path]]


def test_every_route_but_the_probes_needs_the_key(tmp_path):
    with Server(tmp_path, TREEKILN_API_KEY="open sesame") as server:
        http = server.http
        assert len(routes(http)) >= 38
        for method, path in routes(http):
            for wrong in ({}, {"authorization": "Bearer open"}, {"authorization": "Basic open sesame"}):
                assert http.request(method, path, headers=wrong).status_code == 401
            unknown_knob = "?x=1" * path.startswith("/playground")  # It spares starting the trainer.
            assert (
                http.request(method, path + unknown_knob, headers={"authorization": "Bearer open sesame"}).status_code
                != 401
            )
        assert [http.get(path).status_code for path in PROBES] == [200] * len(PROBES)


@pytest.mark.parametrize("variables", [{"TREEKILN_PREDICT_KEY": "guest"}, {"TREEKILN_OPEN_PREDICTIONS": "true"}])
def test_those_who_may_only_predict_learn_no_category_and_change_nothing(tmp_path, churn_model, variables):
    churn_model.save(tmp_path / "churn.tkm")
    with Server(tmp_path / "store", tmp_path / "churn.tkm", TREEKILN_API_KEY="owner", **variables) as server:
        http = server.client(headers={"authorization": "Bearer guest"})
        for method, path in routes(http):
            is_refused = http.request(method, path.replace("/x", "/churn")).status_code in (401, 403)
            assert is_refused == path.startswith(OWNERS_ONLY), path
        row = {"model": "churn", "rows": [[1, 2, 1]]}
        replies = [
            http.post("/predict", json=row),
            http.post("/explain?categories=codes", json=row),
            http.post("/v1/models/churn:explain?categories=codes", json={"instances": row["rows"]}),
            http.get("/v2/models/churn"),
        ]
        assert [reply.status_code for reply in replies] == [422, 200, 200, 200]
        assert not any("plus" in reply.text for reply in replies)


def test_beyond_loopback_a_key_is_generated_and_kept_out_of_the_log(tmp_path):
    with Server(tmp_path, TREEKILN_HOST="0.0.0.0") as server:
        key = (tmp_path / "api-key").read_text().strip()
        assert server.http.get("/models").status_code == 401
        assert server.http.get("/models", headers={"authorization": f"Bearer {key}"}).json() == {"models": []}
        assert key not in server.log
        assert (tmp_path / "api-key").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://elsewhere.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://localhost:1", "host": "localhost:2"}, 403),
        ({"origin": "http://rebound.example", "host": "rebound.example"}, 403),
        ({"origin": "http://localhost:2", "host": "localhost:2"}, 200),
        ({"host": "[::1]:8000"}, 200),
    ],
)
def test_without_a_key_other_origins_are_refused(http, headers, status):
    assert http.get("/models", headers=headers).status_code == status


def test_options_override_variables_and_a_kubernetes_link_is_no_port(monkeypatch):
    monkeypatch.setenv("TREEKILN_PORT", "tcp://10.0.0.1:80")
    monkeypatch.setenv("TREEKILN_STORE", "from-variable")
    assert read_settings({"port": None}).port == 8000
    assert str(read_settings({}).store) == "from-variable"
    assert str(read_settings({"store": "from-option"}).store) == "from-option"


def test_variables_are_parsed_and_empty_ones_are_unset(monkeypatch):
    for name, value in {"WORKERS": "3", "READ_ONLY": "true", "API_KEY": "secret", "HOST": "", "MODELS": "m"}.items():
        monkeypatch.setenv(f"TREEKILN_{name}", value)
    settings = read_settings({"workers": None})
    assert (settings.workers, settings.read_only, settings.api_key, settings.host) == (3, True, "secret", "127.0.0.1")
