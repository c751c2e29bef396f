import signal
import sqlite3

import pytest
from constants import ask, constant
from customers import customers
from servers import Server, run

import treekiln as tk


def test_only_a_promotion_or_the_alias_route_moves_live(http):
    first, second = (http.post("/models/moved", content=constant(value)) for value in (10, 20))
    assert (first.status_code, first.json()["version"], first.json()["live"]) == (201, 1, 1)
    assert (second.json()["version"], second.json()["live"]) == (2, 1)
    assert [ask(http, f"moved{end}") for end in ("", "@live", "@latest", ":2")] == [(1, 10), (1, 10), (2, 20), (2, 20)]
    assert http.post("/models/moved?promote=true", content=constant(30)).json()["live"] == 3
    assert ask(http, "moved") == (3, 30)
    assert http.put("/models/moved/aliases/live", json={"version": 2}).json()["live"] == 2
    http.put("/models/moved/aliases/canary", json={"version": 1})
    assert (ask(http, "moved"), ask(http, "moved@canary")) == ((2, 20), (1, 10))
    (listed,) = (model for model in http.get("/models").json()["models"] if model["name"] == "moved")
    assert listed.items() >= {"version": 2, "latest": 3, "aliases": {"live": 2, "canary": 1}}.items()


@pytest.mark.parametrize(("columns", "words"), [("ba", "order of the features"), ("ac", "'c (number)'")])
def test_a_promotion_that_would_break_clients_needs_force(http, columns, words):
    url = f"/models/changed-{columns}"
    http.post(url, content=constant(1))
    refusal = http.post(f"{url}?promote=true", content=constant(2, columns))
    assert refusal.status_code == 409
    assert words in refusal.json()["error"]
    assert http.post(url, content=constant(2, columns)).json()["version"] == 2
    assert http.put(f"{url}/aliases/live", json={"version": 2}).status_code == 409
    assert http.put(f"{url}/aliases/live?force=true", json={"version": 2}).json()["live"] == 2


def test_a_promotion_that_swaps_the_classes_needs_force(http, churn_model):
    swapped = tk.train(customers(), target="churned", n_estimators=1, positive_class="no")
    http.post("/models/swapped", content=churn_model.to_bytes())
    reply = http.post("/models/swapped?promote=true", content=swapped.to_bytes())
    assert "order of the classes" in reply.json()["error"]


def test_deletion_spares_aliased_versions_and_never_frees_a_number(http):
    for value in (1, 2, 3):
        http.post("/models/pruned", content=constant(value))
    http.put("/models/pruned/aliases/beta", json={"version": 2})
    attempts = [":1", ":2", "", "@latest", ":3?all=true", "/aliases/live"]
    assert [http.delete(f"/models/pruned{end}").status_code for end in attempts] == [409, 409, 422, 422, 422, 409]
    assert http.delete("/models/pruned:3").json() == {"name": "pruned", "deleted": [3], "live": 1}
    assert http.delete("/models/pruned/aliases/beta").status_code == 204
    assert http.delete("/models/pruned:2").status_code == 200
    assert http.delete("/models/pruned?all=true").json()["deleted"] == [1]
    assert http.get("/models/pruned").status_code == 404
    assert http.post("/models/pruned", content=constant(4)).json()["live"] == 4


def test_description_and_download(http, churn_model):
    described = http.get("/models/churn").json()
    assert [(feature["name"], feature["kind"]) for feature in described["features"]] == [
        ("months", "number"),
        ("fee", "number"),
        ("plan", "category"),
    ]
    assert (described["classes"], described["n_trees"], described["params"]["n_estimators"]) == (["no", "yes"], 20, 20)
    assert [each["version"] for each in described["versions"]] == [1]
    assert http.get("/models/churn:1/file").content == churn_model.to_bytes()


@pytest.mark.parametrize(
    ("method", "url", "body", "status", "words"),
    [
        ("POST", "/models/churn?promote=true", b"not a model", 422, ".tkm"),
        ("POST", "/models/churn?promote=true", "cut", 422, "damaged"),
        ("POST", "/models/churn?promote=maybe", b"x", 422, "`promote`"),
        ("POST", "/models/churn?promot=true", b"x", 422, "Did you mean 'promote'"),
        ("POST", "/models/.hidden", b"x", 422, "letters, digits"),
        ("PUT", "/models/churn/aliases/live", b'{"version": 7}', 404, "no version 7"),
        ("PUT", "/models/churn/aliases/live", b'{"version": "one"}', 422, "`version`"),
        ("PUT", "/models/churn/aliases/latest", b'{"version": 1}', 422, "newest"),
        ("GET", "/model", b"", 404, "/docs"),
        ("GET", "/predict", b"", 405, "/docs"),
    ],
)
def test_a_mistake_leaves_the_model_as_it_was(http, churn_model, method, url, body, status, words):
    reply = http.request(method, url, content=churn_model.to_bytes()[:-9] if body == "cut" else body)
    assert reply.status_code == status
    assert words in reply.json()["error"]
    assert http.get("/models/churn@latest").json()["version"] == 1


def test_rollback_follows_the_history_past_deleted_versions(http):
    url = "/models/undone/aliases/live"
    for value in (1, 2, 3, 4):
        http.post("/models/undone?promote=true", content=constant(value))
    http.put(url, json={"version": 1})
    http.delete("/models/undone:3")
    assert [http.post(f"{url}/rollback").json()["live"] for _ in range(3)] == [4, 2, 1]
    assert http.post(f"{url}/rollback").status_code == 409
    history = http.get("/models/undone").json()["history"]
    assert [(move["version"], bool(move["undone"])) for move in history] == [
        (1, False),
        *((n, True) for n in (2, 3, 4, 1)),
    ]


def test_pruning_spares_aliased_versions_and_the_previous_live_one(tmp_path):
    with Server(tmp_path, "--keep-versions", 1) as server:
        for value in range(1, 8):
            server.http.post("/models/m", params={"promote": value in (3, 4)}, content=constant(value))
            if value == 2:
                server.http.put("/models/m/aliases/beta", json={"version": 2})
        assert [each["version"] for each in server.http.get("/models/m").json()["versions"]] == [2, 3, 4, 7]
        assert len(list((tmp_path / "models").iterdir())) == 4


def test_a_killed_server_comes_back_with_its_models_and_its_rollback(tmp_path):
    store, file = tmp_path / "store", tmp_path / "price.tkm"
    file.write_bytes(constant(1))
    with Server(store, file) as server:
        server.http.post("/models/price?promote=true", content=constant(2))
        server.http.post("/models/broken", content=constant(5))
        assert "Another server" in run("serve", "--store", store, "--port", 0).stderr
        server.stop(signal.SIGKILL)
    next(store.glob("models/broken.*")).write_bytes(b"")

    with Server(store, file) as server:
        assert (ask(server.http, "price"), ask(server.http, "price:1")) == ((2, 2), (1, 1))
        assert "cannot be opened" in server.http.get("/models/broken").json()["error"]
        assert server.http.post("/models/broken?promote=true&force=true", content=constant(6)).json()["live"] == 2
    file.write_bytes(constant(3))
    with Server(store, f"price={file}") as server:
        assert ask(server.http, "price") == (3, 3)


def test_a_server_that_can_open_no_live_model_is_not_ready_until_one_is_restored(tmp_path):
    with Server(tmp_path) as server:
        for name in ("sound", "broken"):
            server.http.post(f"/models/{name}", content=constant(1)).raise_for_status()
    file = next(tmp_path.glob("models/broken.*"))
    file.write_bytes(b"")

    with Server(tmp_path) as server:
        server.http.delete("/models/sound?all=true").raise_for_status()
        refusal = server.http.get("/readyz")
        assert (refusal.status_code, refusal.json()["code"]) == (503, "not_ready")
        assert server.http.get("/healthz").status_code == 200
        file.write_bytes(constant(1))
        assert server.http.get("/readyz").status_code == 200


def test_a_store_from_a_later_release_is_left_alone(tmp_path):
    sqlite3.connect(tmp_path / "index.sqlite").execute("PRAGMA user_version = 99").connection.close()
    assert "Upgrade treekiln" in run("serve", "--store", tmp_path, "--port", 0).stderr


def test_a_model_that_replies_cannot_hold_is_not_stored(http, churn_model):
    model = tk.Model(churn_model.forest, churn_model.schema, {"metrics": 10**30})
    reply = http.post("/models/unlistable", content=model.to_bytes())
    assert (reply.status_code, reply.json()["code"]) == (422, "bad_model")
    assert "unlistable" not in [each["name"] for each in http.get("/models").json()["models"]]


def test_an_upload_refuses_contradicting_options(http):
    reply = http.post("/models/undecided?promote=false&promote=true", content=constant(1))
    assert (reply.status_code, reply.json()["field"]) == (422, "promote")
