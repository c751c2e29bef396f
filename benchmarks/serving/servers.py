"""Start each server on loopback, confined to the given cores."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

HERE, BIN = Path(__file__).parent, Path(sys.executable).parent
BUILD = HERE.parents[1] / "build"
PATIENCE_S = 300  # A first run compiles the kernels.


class Server(NamedTuple):
    url: str
    process: psutil.Process


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def treekiln(models, folder, port):
    files = [f"{name}={path}" for name, path in models.items()]
    return [BIN / "treekiln", "serve", *files, "--store", folder, "--port", port], "/readyz"


def uvicorn(module):
    options = ["--app-dir", HERE, "--no-access-log", "--no-proxy-headers", "--lifespan", "off", "--ws", "none"]
    return lambda models, folder, port: ([BIN / "uvicorn", f"{module}:app", *options, "--port", port], "/docs")


def mlserver(models, folder, port, **batching):
    """Scoring in the server's own process, without the debug log, gzip or metrics."""
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "parallel_workers": 0}
    settings |= {"debug": False, "gzip_enabled": False, "metrics_endpoint": None}
    model = {"name": "m", "implementation": "mlserver_lightgbm.LightGBMModel", "parameters": {"uri": str(models["m"])}}
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "model-settings.json").write_text(json.dumps(model | batching))
    return [BUILD / "mlserver-lightgbm/bin/mlserver", "start", folder], "/v2/models/m/ready"


def bentoml(models, folder, port):
    options = ["--working-dir", HERE, "--host", "127.0.0.1", "--port", port, "--do-not-track"]
    return [BUILD / "bentoml/bin/bentoml", "serve", "bento_app:Trees", *options], "/readyz"


COMMANDS = {
    "treekiln": treekiln,
    "FastAPI + LightGBM": uvicorn("fastapi_app"),
    "MLServer": mlserver,
    "MLServer, batching": partial(mlserver, max_batch_size=16, max_batch_time=0.002),
    "BentoML": bentoml,
    "empty ASGI app": uvicorn("empty_app"),
}


def on_cores(cores, command):
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]


@contextmanager
def running(name, models, cores, **variables):
    """`models` are files by name. The peers serve only "m"."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        port = free_port()
        command, probe = COMMANDS[name](models, Path(folder), port)
        variables |= {"MODEL_FILE": str(models["m"]), "OMP_NUM_THREADS": str(len(cores))}
        variables |= {"BENTOML_DO_NOT_TRACK": "true", "BENTOML_HOME": folder}
        options = {"env": os.environ | variables, "cwd": folder, "stdout": log, "stderr": log}
        with subprocess.Popen(on_cores(cores, command), **options) as process:
            try:
                deadline = time.monotonic() + PATIENCE_S
                while not answers(f"http://127.0.0.1:{port}{probe}"):
                    if process.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        sys.exit(f"{name} did not start:\n{log.read().decode()}")
                    time.sleep(0.2)
                yield Server(f"http://127.0.0.1:{port}", psutil.Process(process.pid))
            finally:
                process.terminate()


def answers(url):
    try:
        return httpx.get(url, trust_env=False, verify=False).is_success
    except httpx.TransportError:
        return False
