"""Start a server, train, predict, restart it and predict again. The arguments are the command that runs it.

The command must pass TREEKILN_API_KEY on, keep its store between runs, and be reachable on 127.0.0.1:8000.
"""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

KEY = secrets.token_hex(16)
TABLE = "size,colour,sold\n" + "".join(
    f"{size},{colour},{size > 50}\n" for size in range(100) for colour in ("red", "tan")
)
ROWS = json.dumps({"model": "smoke", "rows": [[3, "red"], [90, "tan"]] * 300})
READY_S, PATIENCE_S = 3, 60


def call(path, body=None, key=KEY):
    request = Request(f"http://127.0.0.1:8000{path}", body and body.encode(), {"Authorization": f"Bearer {key}"})
    try:
        return json.load(urlopen(request, timeout=PATIENCE_S))
    except HTTPError as refusal:
        return json.load(refusal)


def is_ready():
    with contextlib.suppress(OSError):
        return call("/readyz").get("ready")


@contextlib.contextmanager
def running(command):
    with tempfile.TemporaryFile("w+") as log:
        started, server = (
            time.monotonic(),
            subprocess.Popen(command, env=os.environ | {"TREEKILN_API_KEY": KEY}, stderr=log),
        )
        try:
            while not is_ready():
                assert server.poll() is None, "The server ended."
                assert time.monotonic() - started < PATIENCE_S, "The server did not start."
                time.sleep(0.02)
            print(f"Ready in {time.monotonic() - started:.1f} s; the aim is {READY_S}.")
            yield
        finally:
            server.terminate()
            server.wait(PATIENCE_S)
            log.seek(0)
            print(text := log.read(), end="")
    assert server.returncode == 0, "The server did not stop cleanly."
    assert "Compiling" not in text, "A kernel is missing from the image."


if __name__ == "__main__":
    with running(sys.argv[1:]):
        assert call("/models", key="wrong")["code"] == "unauthorized"
        assert call("/train?name=smoke&target=sold&wait=true&promote=true", TABLE)["state"] == "succeeded"
        before = call("/predict", ROWS)
        assert before["labels"] == [False, True] * 300
        assert len(call("/explain", ROWS)["explanations"]) == 600
    with running(sys.argv[1:]):
        assert call("/predict", ROWS) == before
    print("The smoke test passed.")
