"""Kills, a full disk and too little memory."""

import itertools
import random
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from constants import ask, constant
from customers import customers
from servers import Server, eventually

import treekiln as tk
from treekiln.core.memory import free_bytes

CSV = customers().to_csv(index=False)
TRAIN = "/train?name=trained&target=churned&n_estimators=3&wait=true&promote=true"


def until_killed(send):
    acknowledged = []
    try:
        for turn in itertools.count():
            acknowledged.append(send(turn))
    except httpx.TransportError:
        return acknowledged


def kill_once(store, rng, lets_training_start, files, uploads, trained):
    with Server(store) as server, ThreadPoolExecutor() as pool:
        uploader, trainer = server.client(), server.client()
        assert all(job["state"] in ("succeeded", "failed") for job in server.http.get("/train").json()["jobs"])
        if lets_training_start:  # Otherwise the kill meets a process that is still starting.
            trained.append(trainer.post(TRAIN, content=CSV).raise_for_status().json()["version"])

        def upload(turn):
            reply = uploader.post("/models/uploaded?promote=true", content=files[turn % len(files)])
            return reply.raise_for_status().json()["version"], turn % len(files)

        uploading = pool.submit(until_killed, upload)
        training = pool.submit(
            until_killed, lambda _: trainer.post(TRAIN, content=CSV).raise_for_status().json()["version"]
        )
        time.sleep(rng.uniform(0.02, 0.3))
        server.stop(signal.SIGKILL)
        uploads += uploading.result()
        trained += training.result()


@pytest.mark.parametrize(
    ("n_kills", "too_few_uploads", "too_few_trained"), [(5, 4, 1), pytest.param(50, 50, 13, marks=pytest.mark.slow)]
)
def test_no_acknowledged_model_is_lost_to_kills(tmp_path, n_kills, too_few_uploads, too_few_trained):
    rng, files, uploads, trained = random.Random(0), [constant(value) for value in range(5)], [], []
    for kill in range(n_kills):
        kill_once(tmp_path, rng, kill % 4 == 0, files, uploads, trained)
    with Server(tmp_path) as server:  # Those kills may all fall between two jobs; this one cannot.
        endless = "/train?name=endless&target=churned&n_estimators=100000&learning_rate=0.00001"
        interrupted = server.http.post(endless, content=CSV).raise_for_status().json()["id"]
        server.stop(signal.SIGKILL)
    assert len(dict(uploads)) == len(uploads) > too_few_uploads
    assert len(set(trained)) == len(trained) > too_few_trained
    with Server(tmp_path) as server:
        assert [ask(server.http, f"uploaded:{version}") for version, _ in uploads] == uploads
        assert ask(server.http, "uploaded")[0] >= uploads[-1][0]
        expected = tk.train(CSV.encode(), target="churned", n_estimators=3).to_bytes()
        assert {server.http.get(f"/models/trained:{version}/file").content for version in trained} == {expected}
        assert "server stopped" in server.http.get(f"/train/{interrupted}").json()["error"]
    assert all(tk.load(file).n_trees for file in (tmp_path / "models").iterdir())


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="limits another process")
def test_a_full_disk_leaves_no_half_written_model(tmp_path):
    large = tk.train(customers(3000), target="churned", n_estimators=200).to_bytes()
    with Server(tmp_path) as server:
        server.http.post("/models/m", content=constant(1))
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (len(large) // 2, resource.RLIM_INFINITY))
        for url, body in (("/models/m?promote=true&force=true", large), (TRAIN, CSV * 100)):
            assert server.http.post(url, content=body).json()["code"] == "file_error"
        assert ask(server.http, "m@latest") == (1, 1)
        assert [len(list((tmp_path / folder).iterdir())) for folder in ("models", "uploads.tmp")] == [1, 0]


def test_a_job_that_needs_too_much_memory_fails_alone(tmp_path):
    with Server(tmp_path, "--max-job-mb", 600) as server:
        server.http.post("/models/m", content=constant(1))
        table = "x,y\n" + "".join(f"{row},c{row % 1000}\n" for row in range(100_000))  # 800 MB of scores
        reply = server.http.post("/train?name=huge&target=y&n_estimators=5&wait=true", content=table)
        assert (reply.status_code, reply.json()["state"]) == (413, "failed")
        assert "600 MiB" in reply.json()["error"]
        eventually(lambda: not psutil.Process(server.process.pid).children())
        assert ask(server.http, "m") == (1, 1)
        assert server.http.post(TRAIN, content=CSV).status_code == 201


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "5000", "memory.current": "4000", "memory.stat": "anon 1\ninactive_file 200\nactive_file 30\n"},
        {
            "memory/memory.limit_in_bytes": "5000",
            "memory/memory.usage_in_bytes": "4000",
            "memory/memory.stat": "total_inactive_file 230\n",
        },
    ],
)
def test_free_memory_follows_the_container_s_limit(tmp_path, files):
    (tmp_path / "memory").mkdir()
    assert free_bytes(tmp_path) > 1e6
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert free_bytes(tmp_path) == 1230
