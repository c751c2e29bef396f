"""Several workers, and read-only replicas."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from constants import ask, constant
from customers import customers
from prometheus_client.parser import text_string_to_metric_families
from servers import Server, eventually


def clients_by_process(server, n_processes):
    """A kept-alive connection to each worker."""
    clients, processes = {}, [psutil.Process(server.process.pid)]

    def connect():
        client = server.client()
        port = client.get("/healthz").extensions["network_stream"].get_extra_info("client_addr")[1]
        for process in processes + processes[0].children():
            if any(each.raddr and each.raddr.port == port for each in process.net_connections()):
                clients[process.pid] = client

    with ThreadPoolExecutor(4) as pool:
        eventually(lambda: list(pool.map(lambda _: connect(), range(4))) and len(clients) == n_processes)
    return clients


def requests_counted(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return sum(sample.value for family in families if family.name == "treekiln_requests" for sample in family.samples)


@pytest.mark.parametrize("n_workers", [1, 2])
def test_no_answer_fails_is_mixed_or_is_stale_during_100_swaps(tmp_path, n_workers):
    files, done = [constant(version) for version in range(1, 102)], threading.Event()

    def keep_asking(http):
        answers = []
        while not done.is_set():
            answers.append(ask(http, "m"))
        return answers

    with Server(tmp_path, "--workers", n_workers) as server, ThreadPoolExecutor() as pool:
        server.http.post("/models/m", content=files[0])
        checkers = list(clients_by_process(server, n_workers).values())
        loads = [pool.submit(keep_asking, client) for client in clients_by_process(server, n_workers).values()]
        try:
            for version, file in enumerate(files[1:], 2):
                checkers[version % n_workers].post("/models/m?promote=true", content=file).raise_for_status()
                assert [ask(checker, "m") for checker in checkers] == [(version, version)] * n_workers
        finally:
            done.set()
        versions, values = np.array([answer for load in loads for answer in load.result()]).T
        assert len(set(versions)) > 10
        assert (versions == values).all()
        assert requests_counted(server.http) == len(versions) + 100 * n_workers
        assert ask(server.http, "m:2") == (2, 2)  # It has left memory by now.


def test_invocations_finds_the_only_model_as_soon_as_another_worker_has_changed_it(tmp_path):
    def invoke(http):
        return http.post("/invocations", json={"instances": [[0, 0]]}).json()

    with Server(tmp_path, "--workers", 2) as server:
        changer, other = clients_by_process(server, 2).values()
        for value in range(3):
            changer.post(f"/models/m{value}", content=constant(value)).raise_for_status()
            assert invoke(other) == {"predictions": [value]}
            changer.post("/models/second", content=constant(9)).raise_for_status()
            assert "has 2 models" in invoke(other)["error"]
            for name in ("second", f"m{value}"):
                changer.delete(f"/models/{name}?all=true").raise_for_status()


def test_workers_share_jobs_are_replaced_and_end_with_the_first(tmp_path):
    with Server(tmp_path, "--workers", 2) as server:
        clients = clients_by_process(server, 2)
        first, (second_pid, second) = clients.pop(server.process.pid), clients.popitem()
        job = second.post("/train?name=m&target=churned&wait=true", content=customers().to_csv(index=False)).json()
        assert (job["state"], first.get(f"/train/{job['id']}").json()) == ("succeeded", job)

        os.kill(second_pid, signal.SIGKILL)
        eventually(lambda: "being replaced" in server.log)
        server.http.post("/models/c", content=constant(7))
        clients = clients_by_process(server, 2)
        assert [ask(client, "c") for client in clients.values()] == [(1, 7), (1, 7)]
        children = psutil.Process(server.process.pid).children()
        assert server.stop() == 0
        assert not any(child.is_running() for child in children)


def test_a_replica_follows_the_writer_and_keeps_serving_when_a_load_fails(tmp_path):
    store = tmp_path / "store"
    with Server(store, "--read-only") as replica, Server(store) as writer:
        writer.http.post("/models/m", content=constant(1))
        eventually(lambda: replica.http.get("/models/m").is_success)
        for method, url in (
            ("POST", "/models/m"),
            ("DELETE", "/models/m?all=true"),
            ("POST", "/train"),
            ("GET", "/train"),
        ):
            assert replica.http.request(method, url, content=constant(2)).json()["code"] == "read_only"

        replica.process.send_signal(signal.SIGSTOP)
        writer.http.post("/models/m?promote=true", content=constant(2))
        file = next(store.glob("models/m.2.*"))
        file.write_bytes(b"")
        replica.process.send_signal(signal.SIGCONT)
        eventually(lambda: "m:2 cannot be opened" in replica.log)
        assert ask(replica.http, "m") == (1, 1)
        file.write_bytes(constant(2))
        eventually(lambda: ask(replica.http, "m") == (2, 2))


def test_every_alias_is_loaded_before_it_takes_traffic(tmp_path):
    """With the files gone, only a version that is in memory can answer."""
    with Server(tmp_path, "--read-only") as replica:
        with Server(tmp_path) as writer:
            for value in (1, 2):
                writer.http.post("/models/m", content=constant(value)).raise_for_status()
            writer.http.put("/models/m/aliases/canary", json={"version": 2}).raise_for_status()
            eventually(lambda: "canary" in replica.http.get("/models").text)
        with Server(tmp_path) as restarted:
            for file in list(tmp_path.glob("models/*")):
                file.unlink()
            assert [ask(each.http, "m@canary") for each in (replica, restarted)] == [(2, 2), (2, 2)]
