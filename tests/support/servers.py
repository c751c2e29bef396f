"""Run the real `treekiln` command, and real servers on free loopback ports."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

COMMAND = str(Path(sys.executable).with_name("treekiln"))
PATIENCE_S = 180  # A first run compiles the kernels.


def environment(**variables):
    return {name: value for name, value in os.environ.items() if not name.startswith("TREEKILN_")} | variables


def run(*arguments, variables=None, **options):
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE_S, env=environment(**variables or {}), **options
    )


def eventually(find):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := find()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return found


class Server:
    """A context manager; `http` is a client for the server."""

    def __init__(self, store, *arguments, command="serve", **variables):
        self._command = [COMMAND, command, "--store", str(store), "--port", "0", *map(str, arguments)]
        self._variables = variables

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile()
        self.process = subprocess.Popen(
            self._command, stdout=self._log, stderr=subprocess.STDOUT, env=environment(**self._variables)
        )
        try:
            self.port = int(eventually(self._announced_port)[1])
        except BaseException:
            self.process.kill()
            raise
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = self.client()
        eventually(lambda: self.http.get("/readyz").is_success)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.stop()
        log = self.log
        self._log.close()
        assert "Traceback" not in log, log

    def client(self, **options):
        return httpx.Client(base_url=self.url, timeout=PATIENCE_S, trust_env=False, verify=False, **options)

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE_S)

    def children(self):
        tasks = Path(f"/proc/{self.process.pid}/task")
        return [int(pid) for task in tasks.iterdir() for pid in (task / "children").read_text().split()]

    def _announced_port(self):
        assert self.process.poll() is None, self.log
        return re.search(r"Serving .* at http://[\d.]+:(\d+)\D", self.log)
