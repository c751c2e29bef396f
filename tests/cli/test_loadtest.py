import json
import socket
import threading
import time
from contextlib import contextmanager
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import get_args

import numpy as np
import pytest
from customers import customers
from servers import Server, run

import treekiln as tk
from treekiln.cli.loadtest.command import Format
from treekiln.cli.loadtest.driver import Load, Target, measure
from treekiln.cli.loadtest.preparation import prepare
from treekiln.cli.loadtest.report import write_report
from treekiln.cli.loadtest.results import Histogram, Results

TABLE = customers().assign(zone=lambda rows: rows["months"] % 4 * 10)


@pytest.fixture(scope="module")
def model():
    return tk.train(TABLE, target="churned", categorical=["zone"], n_estimators=10)


@pytest.fixture(scope="module")
def server(tmp_path_factory, model):
    model.save(file := tmp_path_factory.mktemp("files") / "churn.tkm")
    with Server(file.with_name("store"), file, TREEKILN_API_KEY="owner", TREEKILN_PREDICT_KEY="guest") as server:
        yield server


def post(server, request):
    head, _, body = request.partition(b"\r\n\r\n")
    start, *lines = head.decode().split("\r\n")
    reply = server.http.post(start.split()[1], headers=dict(line.split(": ") for line in lines), content=body)
    if n_json_bytes := reply.raise_for_status().headers.get("inference-header-content-length"):
        return np.frombuffer(reply.content[int(n_json_bytes) :]).tolist()
    return reply.json().get("predictions") or reply.json()["outputs"][0]["data"]


@pytest.mark.parametrize("body_format", get_args(Format))
def test_each_format_carries_a_files_rows_unchanged(server, model, tmp_path, monkeypatch, body_format):
    monkeypatch.setattr("treekiln.cli.loadtest.preparation.MAX_BODIES", 3)
    TABLE[TABLE.columns[::-1]].to_csv(file := tmp_path / "rows.csv", sep=";", index=False)
    target = prepare(server.url, "owner", "churn@live", file, 150, body_format)
    expected = model.predict(TABLE).tolist()
    assert [value for request in target.requests for value in post(server, request)] == (expected * 2)[:450]


def test_made_up_rows_are_valid_and_varied(server):
    requests = prepare(server.url, "owner", "churn", None, 1, "objects").requests
    assert len(set(requests)) == 1000
    assert len({post(server, request)[0] for request in requests[:30]}) > 5


def loadtest(server, *options, model="churn", key="owner"):
    return run("loadtest", server.url, "--model", model, "--duration", 0.2, "--key", key, *options)


def test_the_count_is_the_servers_and_the_report_covers_a_range_of_loads(server, tmp_path):
    def n_served():
        text = server.http.get("/metrics", headers={"authorization": "Bearer owner"}).text
        return sum(float(line.split()[-1]) for line in text.splitlines() if line.startswith("treekiln_requests_total"))

    before, result = n_served(), loadtest(server, "--json", "--html", tmp_path / "report.html", "--max-p99", 60_000)
    assert result.returncode == 0, result.stderr
    runs = json.loads(result.stdout)["runs"]
    assert [each["rate"] is None for each in runs] == [True] + [False] * 5
    assert sum(each["requests"] for each in runs) == n_served() - before - 1  # One is tried first.
    assert (tmp_path / "report.html").read_text().count("<tr>") == 7


def test_a_slow_server_fails_the_pipeline(server):
    result = loadtest(server, "--rate", "100,200", "--max-p99", 0.001)
    assert result.returncode == 1
    assert "over --max-p99" in result.stderr
    assert "200 requests/s offered: 40 requests" in result.stdout


def test_mistakes_are_named_before_any_load(server):
    assert "--rate cannot be 'fast'" in loadtest(server, "--rate", "10,fast").stderr
    for key, reference, words in [
        ("owner", "chrun", "Did you mean 'churn'"),
        ("wrong", "churn", "missing or wrong"),
        ("guest", "churn", "give rows with --data"),
    ]:
        with pytest.raises(tk.TreekilnError, match=words):
            prepare(server.url, key, reference, None, 1, "arrays")


def test_a_password_in_the_address_is_sent_under_load_as_it_was_in_the_trial(tmp_path, model):
    model.save(file := tmp_path / "churn.tkm")
    with Server(tmp_path / "store", file) as server:
        target = prepare(server.url.replace("//", "//me:secret@"), None, "churn", None, 1, "arrays")
    assert b"\r\nauthorization: Basic bWU6c2VjcmV0\r\n" in target.requests[0]


def test_categories_that_could_be_codes_get_a_cure_that_the_command_has(server, tmp_path):
    import lightgbm

    rows = TABLE[["months", "zone"]].astype({"zone": "category"})
    fitted = lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1).fit(rows, TABLE["zone"])
    owner = {"authorization": "Bearer owner"}
    server.http.post("/models/zones", content=tk.load(fitted).to_bytes(), headers=owner).raise_for_status()
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    with pytest.raises(tk.TreekilnError, match="Use the API key, or --format objects"):
        prepare(server.url, "guest", "zones", file, 9, "arrays")
    assert prepare(server.url, "guest", "zones", file, 9, "objects").requests
    assert prepare(server.url, "owner", "zones", file, 9, "arrays").requests


@contextmanager
def scripted(act):
    """A server that calls `act` with each request's number, and answers with the status that it returns, if any."""
    numbers = iter(range(10**9))

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            status = act(next(numbers))
            self.close_connection = status is None
            if status is not None:
                self.wfile.write(b"HTTP/1.1 %d X\r\ncontent-length: 0\r\n\r\n" % status)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield Target("127.0.0.1", server.server_port, False, [b"POST / HTTP/1.1\r\n\r\n"])
        finally:
            server.shutdown()


def test_an_open_loop_charges_a_stall_to_every_request_that_it_held_up():
    with scripted(lambda number: time.sleep(0.6 * (number == 0)) or 200) as target:
        figures = measure(target, Load(1, 0.5, 30, rate=100)).as_json(1)
    assert (figures["requests"], figures["waited_for_connection"]) == (50, 49)
    assert figures["latency_ms"]["p50"] > 340  # The middle one was due after 250 ms.


def test_errors_are_counted_by_kind():
    def act(number):
        return time.sleep(1.3) if number == 9 else {1: 503, 2: 503, 4: 422, 6: None}.get(number, 200)

    with scripted(act) as target:
        figures = measure(target, Load(1, 0.1, 1, rate=100)).as_json(1)
    assert figures["errors"] == {"HTTP 503": 2, "HTTP 422": 1, "connection closed": 1, "timeout": 1}
    assert figures["latency_ms"]["max"] > 990


def test_requests_that_could_never_be_sent_time_out():
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        target = Target("127.0.0.1", deaf.getsockname()[1], False, [b"POST / HTTP/1.1\r\n\r\n"])
        assert measure(target, Load(1, 0.1, 0.2, rate=1000)).errors == {"timeout": 100}


def test_an_open_loop_sends_the_rate_times_the_duration():
    with scripted(lambda _: 200) as target:
        assert measure(target, Load(1, 0.07, 30, rate=100)).n_answered == 7  # The floats' product is above 7.


def test_an_idle_connection_is_renewed_before_the_server_would_close_it(monkeypatch):
    monkeypatch.setattr("treekiln.cli.loadtest.driver.MAX_IDLE_S", 0.05)
    threads = set()  # The server has one for each connection.
    with scripted(lambda _: threads.add(threading.current_thread()) or 200) as target:
        results = measure(target, Load(1, 0.6, 30, rate=2))
    assert (results.n_answered, results.errors, len(threads)) == (2, {}, 2)


def test_a_connection_that_is_never_accepted_is_said_to_time_out():
    with socket.create_server(("127.0.0.1", 0), backlog=1) as deaf:
        target = Target("127.0.0.1", deaf.getsockname()[1], False, [b""])
        with pytest.raises(tk.TreekilnError, match="it timed out"):
            measure(target, Load(20, 0.1, 0.1))


def test_percentiles_match_numpys():
    seconds, histogram = np.random.default_rng(0).lognormal(-7, 2, 12_345), Histogram()
    for each in seconds:
        histogram.add(each)
    expected = np.percentile(seconds * 1e3, [50, 90, 99, 99.9, 100], method="inverted_cdf")
    assert list(histogram.percentiles_ms().values()) == pytest.approx(expected, rel=0.003)


@pytest.mark.parametrize(
    ("rate", "busy", "delay", "words"),
    [(None, 0.95, 0, "busy 95%"), (None, 0.5, 0, None), (100, 1, 1e-5, None), (100, 0.1, 8e-3, "8 ms late")],
)
def test_it_says_when_it_was_the_bottleneck(rate, busy, delay, words):
    results = Results(rate)
    results.seconds, results.busy_seconds, results.n_answered = 1, busy, 100
    results.latencies.add(0.01, 100)
    results.own_delays.add(delay, 100)
    found = results.as_json(1)["bottleneck"]
    assert words in found if words else found is None


def test_the_report_keeps_text_as_text_and_loads_nothing():
    results, tags, texts = Results(None), [], []
    results.seconds, results.errors["timeout"] = 1, 1
    results.latencies.add(1.0)
    name = "<script src=//x>&"
    test = {"url": name, "model": name, "format": "csv", "rows": 1, "connections": 1, "runs": [results.as_json(1)]}
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.append((tag, attributes)), texts.append
    parser.feed(write_report(test))
    assert f"Load test of {name}" in texts
    assert not any(tag in ("script", "link") or {"src", "href"} & dict(each).keys() for tag, each in tags)
