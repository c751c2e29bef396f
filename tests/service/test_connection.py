"""The connection's own way of answering, against the routes'. A chunked body always goes to its route."""

import io
import json
import random
import signal
import socket
import time
from contextlib import ExitStack, contextmanager
from http.client import parse_headers

import numpy as np
import pyarrow as pa
import pytest
from customers import as_json_rows, customers
from prometheus_client.parser import text_string_to_metric_families
from servers import Server

import treekiln as tk

X = np.random.default_rng(0).normal(size=(3000, 3))
ROWS = as_json_rows(customers(3000, seed=1).drop(columns="churned"))


@pytest.fixture(scope="module")
def numeric(server):
    model = tk.train(dict_rows(X), X[:, 0] * X[:, 1], n_estimators=10)
    server.http.post("/models/abc", content=model.to_bytes()).raise_for_status()
    return model


def dict_rows(matrix):
    return [dict(zip("abc", row, strict=True)) for row in matrix.tolist()]


def message(path, body, chunked=False):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    start = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n".encode()
    if chunked:
        return start + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
    return start + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


@contextmanager
def connected(server):
    with socket.create_connection(("127.0.0.1", server.port), 60) as line, line.makefile("rwb") as stream:
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield stream


def send(stream, data):
    stream.write(data)
    stream.flush()


def reply(stream):
    status, headers = stream.readline(), dict(parse_headers(stream))
    assert headers.pop("date")
    return status, headers, stream.read(int(headers["content-length"]))


def npy(matrix):
    np.save(file := io.BytesIO(), matrix)
    return file.getvalue()


def arrow(table, batch_rows=None, **options):
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=batch_rows)
    return file.getvalue()


def any_request(rng):
    """Of any protocol, model and output; about one in four has a mistake."""
    n_rows, start = rng.choice([0, 1, 1, 1, 3]), rng.randrange(100)
    objects, matrix = [dict(row) for row in ROWS[start : start + n_rows]], X[start : start + n_rows]
    if objects and rng.random() < 0.4:
        objects[-1][rng.choice(["fee", "plan"])] = rng.choice([None, "cheap", 1, "2", [], True])
    rows = rng.choice([objects, [list(row.values()) for row in objects]])
    options = rng.choice([{}, {}, {"output": "label"}, {"output": "raw"}, {"categories": "codes"}, {"output": []}])
    datatype = rng.choice(["FP32", "FP64"])
    tensor = {"name": "x", "shape": [n_rows, 3], "datatype": datatype, "data": matrix.ravel().tolist()}
    return rng.choice(
        [
            ("/predict", {"model": rng.choice(["churn", "churn", "churn:1", "chrun"]), "rows": rows, **options}),
            ("/predict", {"model": "churn", "rows": rows}),
            ("/predict?model=abc", {"rows": matrix.tolist(), **options}),
            ("/predict?model=abc", npy(matrix)),
            ("/predict?model=abc", arrow(pa.table(dict(zip("cab", matrix.T, strict=True))))),
            ("/v1/models/churn:predict", {"instances": rows}),
            ("/v2/models/abc/infer", {"inputs": [tensor], "id": str(start)}),
            ("/v2/models/abc/versions/1/infer", {"inputs": [tensor], "parameters": {"binary_data_output": True}}),
        ]
    )


def counted(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = (each for family in families for each in family.samples if each.name.endswith(("_total", "_count")))
    return {(each.name, *sorted(each.labels.items())): each.value for each in samples}


def growth(before, after):
    return {key: value - before.get(key, 0) for key, value in after.items()}


def test_requests_that_arrive_together_get_the_replies_and_metrics_of_their_routes(server, numeric):
    rng, statuses = random.Random(0), set()
    with ExitStack() as stack:
        streams = [stack.enter_context(connected(server)) for _ in range(50)]
        for _ in range(6):
            requests, before = [any_request(rng) for _ in streams], counted(server.http)
            server.process.send_signal(signal.SIGSTOP)  # So that one turn of its loop reads them all.
            try:
                for stream, request in zip(streams, requests, strict=True):
                    send(stream, message(*request))
            finally:
                server.process.send_signal(signal.SIGCONT)
            together, between = list(map(reply, streams)), counted(server.http)
            for stream, request, quick in zip(streams, requests, together, strict=True):
                send(stream, message(*request, chunked=True))
                assert quick == reply(stream), request
                statuses.add(int(quick[0].split()[1]))
            assert growth(before, between) == growth(between, counted(server.http))
    assert statuses >= {200, 400, 404, 422}


@pytest.mark.parametrize("piece", [1, 7, 90, 200, 10_000])
def test_replies_keep_their_order_however_the_bytes_are_cut(server, numeric, piece):
    good = [message("/predict", {"model": "abc", "rows": [row]}) for row in X[:4].tolist()]
    requests = [*good[:2], message("/predict", b"{"), good[2], message("/explain?model=abc", npy(X[:1])), good[3]]
    with connected(server) as stream:
        for request in requests:
            for start in range(0, len(request), piece):
                send(stream, request[start : start + piece])
                time.sleep(2e-4)
        replies = [json.loads(reply(stream)[2]) for _ in requests]
    assert (replies.pop(4).keys() >= {"explanations"}, replies.pop(2)["code"]) == (True, "bad_request")
    assert [each["predictions"][0] for each in replies] == numeric.predict(X[:4]).tolist()


def test_a_request_inside_another_ones_body_is_not_answered(server):
    inner = message("/predict", {"model": "churn", "rows": ROWS[:1]})
    with connected(server) as stream:
        send(stream, message("/explain", inner).removesuffix(inner))
        time.sleep(0.05)
        send(stream, inner)
        assert b"no `model`" in reply(stream)[2]


@pytest.mark.parametrize("version", [b"HTTP/1.0", b"HTTP/1.1\r\nConnection: close"])
def test_a_connection_closes_after_a_reply_if_its_client_says_so(server, version):
    request = message("/predict", {"model": "churn", "rows": ROWS[:1]})
    with connected(server) as stream:
        send(stream, request)
        expected = reply(stream)[2]
        send(stream, request.replace(b"HTTP/1.1", version))
        _, headers, body = reply(stream)
        assert (headers["connection"], body, stream.read()) == ("close", expected, b"")


@pytest.mark.parametrize("path", ["/predict", "/explain"])
def test_an_offer_of_http2_is_passed_over_and_the_body_is_read(server, path):
    request = message(path, {"model": "churn", "rows": ROWS[:1]})
    offer = b"\r\nConnection: Upgrade, HTTP2-Settings\r\nHTTP2-Settings: AA\r\nUpgrade: h2c\r\n\r\n"
    head, _, body = request.partition(b"\r\n\r\n")
    with connected(server) as stream:
        send(stream, request)
        expected = reply(stream)
        long_head = head + b"\r\nCookie: " + b"a" * 9000
        for pieces in ([head + offer + body], [head + offer, body], [head, offer + body], [long_head, offer, body]):
            for piece in pieces:
                send(stream, piece)
                time.sleep(0.01)
            assert reply(stream) == expected


@pytest.mark.parametrize(
    ("start", "filler", "cause"),
    [
        (b"GET /", b"a", "64 KiB"),
        (b"POST /predict HTTP/1.1\r\nName: ", b"a", "64 KiB"),
        (b"GET / HTTP/1.1\r\n", b"a: b\r\n", "64 KiB"),
        (message("/predict", b"{}", chunked=True)[:-2], b"a: b\r\n", "64 KiB"),
        (b"POST /predict HTTP/1.1\r\nContent-Length: many\r\n\r\n", b"", "not valid HTTP"),
    ],
    ids=["address", "header", "headers", "trailers", "invalid"],
)
def test_an_endless_or_invalid_head_is_refused_in_json(server, start, filler, cause):
    with connected(server) as stream:
        send(stream, start)
        time.sleep(0.1)  # So that the filler comes in a read of its own.
        send(stream, (filler * 70_000)[:70_000])
        status, _, body = reply(stream)
    assert status.startswith(b"HTTP/1.1 400")
    assert cause in json.loads(body)["error"]


def test_a_length_may_start_with_any_number_of_zeros(server):
    request = message("/predict", {"model": "churn", "rows": ROWS[:1]})
    with connected(server) as stream:
        send(stream, request + request.replace(b"Length: ", b"Length: " + b"0" * 5000))
        assert reply(stream) == reply(stream)


def test_a_client_that_waits_to_send_its_body_is_told_to(server):
    head, gap, body = message("/predict", {"model": "churn", "rows": ROWS[:1]}).partition(b"\r\n\r\n")
    with connected(server) as stream:
        send(stream, head + b"\r\nExpect: 100-continue" + gap)
        assert stream.readline() + stream.readline() == b"HTTP/1.1 100 Continue" + gap
        send(stream, body)
        assert b"predictions" in reply(stream)[2]


def test_a_stopping_server_answers_a_request_whose_body_is_still_arriving(tmp_path, churn_model):
    request = message("/predict", {"model": "churn", "rows": ROWS[:1]})
    with Server(tmp_path) as server, connected(server) as slow, connected(server) as idle:
        server.http.post("/models/churn", content=churn_model.to_bytes()).raise_for_status()
        send(slow, request[:-5])
        send(idle, request)
        expected = reply(idle)[2]
        server.process.send_signal(signal.SIGTERM)
        assert idle.read() == b""
        send(slow, request[-5:])
        assert (reply(slow)[2], server.process.wait(60)) == (expected, 0)


@pytest.mark.parametrize("role", ["offset", "exposure"])
def test_an_offset_counts_in_every_form_and_a_missing_one_is_named(server, http, role):
    matrix = np.abs(X)
    model = tk.train(dict_rows(matrix), matrix[:, 0] * matrix[:, 1], objective="poisson", n_estimators=5, **{role: "b"})
    http.post(f"/models/{role}", content=model.to_bytes()).raise_for_status()
    for part in (matrix[:2], matrix):
        table = pa.table(dict(zip("cba", part.T[::-1], strict=True)))
        for body in ({"rows": part.tolist()}, {"rows": dict_rows(part)}, npy(part), arrow(table)):
            with connected(server) as stream:
                send(stream, message(f"/predict?model={role}", body))
                assert json.loads(reply(stream)[2])["predictions"] == model.predict(part).tolist()
        refusal = http.post("/predict", json={"model": role, "rows": [*part.tolist(), [1, None, 1]]}).json()
        assert (refusal["field"], refusal["row"]) == ("b", len(part))


def test_rows_in_the_query_too_are_quoted_as_they_were_sent(http, numeric):
    answer = http.post("/predict?model=abc&rows=1", json={"rows": [[1, 2, 3]] * 9000}).json()
    assert "as '1' and [[1, 2, 3], [1," in answer["error"]


def tensor(rows, **fields):
    return {"inputs": [{"name": "x", "shape": X.shape, "datatype": "FP64", "data": rows, **fields}]}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/predict?model=abc", {"rows": X.tolist()}),
        ("/predict?model=abc", {"rows": [*X[:-1].tolist(), *dict_rows(X[-1:])]}),
        ("/predict?model=abc", npy(np.asfortranarray(X))),
        ("/predict?model=abc", npy(X.astype(">f8"))),
        ("/predict?model=abc", arrow(pa.table({"id": np.arange(3000), "c": X[:, 2], "b": X[:, 1], "a": X[:, 0]}))),
        ("/predict?model=abc", arrow(pa.table(dict(zip("abc", X.T, strict=True))))),
        ("/predict?model=abc", arrow(pa.table(dict(zip("abc", X.T, strict=True))), batch_rows=700)),
        ("/predict?model=abc", arrow(pa.table(dict(zip("ABC", X.T, strict=True))))),
        ("/predict?model=abc", arrow(pa.table(dict(zip("abc", X.T, strict=True))), compression="zstd")),
        ("/v1/models/abc:predict", {"instances": dict_rows(X)}),
        ("/v2/models/abc/infer", tensor(X.tolist())),
        ("/v2/models/abc/infer", tensor(X.ravel().tolist())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_large_bodies_give_what_python_gives(server, numeric, path, body):
    with connected(server) as stream:
        send(stream, message(path, body))
        fields = json.loads(reply(stream)[2])
    assert (fields.get("predictions") or fields["outputs"][0]["data"]) == numeric.predict(X).tolist()


@pytest.mark.parametrize("types", [("float32", "int64"), ("float64", "float64")])
def test_arrow_nulls_and_mixed_types_give_what_python_gives(http, numeric, types):
    columns = {"a": pa.array([None, 1, -1], types[0]), "b": pa.array([2, None, -1], types[1]), "c": [0.1, None, 3.0]}
    answer = http.post("/predict?model=abc", content=arrow(pa.table(columns))).json()
    assert answer["predictions"] == numeric.predict(pa.table(columns)).tolist()


def test_a_long_reply_is_whole(http, churn_model):
    answer = http.post("/predict", json={"model": "churn", "rows": ROWS * 6}).json()
    assert answer["predictions"] == churn_model.predict(ROWS * 6).tolist()
    assert answer["labels"] == churn_model.predict(ROWS * 6, "label").tolist()


@pytest.mark.parametrize(("cell", "words"), [("cheap", "'cheap' in row 2999"), ([], "[] in row 2999")])
def test_a_mistake_deep_in_a_large_body_is_named(http, cell, words):
    answer = http.post("/predict", json={"model": "churn", "rows": [*ROWS[:-1], ROWS[-1] | {"fee": cell}]}).json()
    assert words in answer["error"]


def test_a_busy_connection_stays_open_an_idle_one_closes_and_a_slow_body_is_awaited(server):
    request = message("/predict", {"model": "churn", "rows": ROWS[:1]})
    with connected(server) as busy, connected(server) as idle, connected(server) as slow:
        send(slow, request[:-5])
        send(idle, request)
        expected = reply(idle)
        for _ in range(11):  # The timer runs for 5 s, twice.
            send(busy, request)
            assert reply(busy) == expected
            time.sleep(1)
        send(slow, request[-5:])
        assert (reply(slow), idle.read()) == (expected, b"")
