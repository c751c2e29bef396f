"""The load: wrk for closed loops, and `treekiln loadtest` for a fixed rate."""

import json
import subprocess
import tempfile
from contextlib import contextmanager

import httpx
import numpy as np
from serving import workloads
from serving.servers import BIN, HERE, on_cores

from treekiln.cli.loadtest.requests import Writer
from treekiln.cli.loadtest.rows import Feature

ROWS_IN_BODIES = 5000


def requests_for(model, body_format, n_rows):
    frame = workloads.rows_of(model)
    features = [Feature(name, "number" if frame[name].dtype.kind == "f" else "category") for name in frame]
    n_bodies = max(1, ROWS_IN_BODIES // n_rows)
    rows, writer = frame[: n_bodies * n_rows].astype(object).to_numpy().tolist(), Writer(model, features, body_format)
    return [writer.write(rows[start : start + n_rows]) for start in range(0, len(rows), n_rows)]


def check(url, request, model, headers):
    """Every server must predict what LightGBM does."""
    reply = httpx.post(url + request.path, content=request.body, headers=request.headers | headers, trust_env=False)
    if n_json_bytes := reply.raise_for_status().headers.get("inference-header-content-length"):
        values = np.frombuffer(reply.content[int(n_json_bytes) :])
    else:
        values = reply.json().get("predictions") or reply.json()["outputs"][0]["data"]
    truth = workloads.first_predictions(model)
    np.testing.assert_allclose(values[: len(truth)], truth[: len(values)], rtol=1e-12)


@contextmanager
def wrk_on(url, requests, core, headers_of=lambda number: {}):
    """Give a function that runs wrk, from its numbers of connections and seconds to its figures."""
    with tempfile.NamedTemporaryFile() as file:
        for number, request in enumerate(requests):
            message = request.as_bytes("", {"host": url.removeprefix("http://"), **headers_of(number)})
            file.write(b"%d\n%s" % (len(message), message))
        file.flush()

        def run(n_connections, seconds):
            options = ["--threads", 1, "--connections", n_connections, "--duration", seconds, "--timeout", 10]
            command = on_cores([core], ["wrk", *options, "--script", HERE / "requests.lua", url, "--", file.name])
            figures = json.loads(subprocess.check_output(command).splitlines()[-1])
            assert not figures["errors"], figures
            return figures

        yield run


def loadtest(url, cores, seconds, *options):
    data = workloads.NUMBERS / "rows.parquet"
    command = [BIN / "treekiln", "loadtest", url, "--model", "m", "--data", data, "--duration", seconds, "--json"]
    (run,) = json.loads(subprocess.check_output(on_cores(cores, [*command, *options])))["runs"]
    assert not run["errors"], run
    return run
