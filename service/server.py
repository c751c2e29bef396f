"""Start a server's processes and their background threads, and stop them without cutting a request short."""

import gc
import logging
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn

from treekiln.core.errors import ModelError, ParameterError, TreekilnError
from treekiln.core.memory import release_freed_memory
from treekiln.service import json_rows
from treekiln.service.access import Keys, is_loopback, read_keys, stored_key
from treekiln.service.app import create_app
from treekiln.service.bulletin import POLL_S, Bulletin
from treekiln.service.connection import Connection
from treekiln.service.job_runner import JobRunner
from treekiln.service.logs import start_logging
from treekiln.service.metrics import REPORT_NOTICE
from treekiln.service.settings import Settings
from treekiln.service.shortcuts import Shortcuts
from treekiln.service.state import Service
from treekiln.service.store import Store
from treekiln.service.turn import Turn
from treekiln.service.workers import Workers

JOB_GRACE_S, SHUTDOWN_GRACE_S = 3, 25  # Kubernetes and SageMaker kill after 30.
FOLLOW_S = 1.0
SWITCH_S = 2e-4  # The event loop waits this long for a busy thread's GIL, several times in each request.

log = logging.getLogger("treekiln")


def serve(
    settings: Settings, files: Mapping[str, bytes], on_ready: Callable[[str, bool], object] | None = None
) -> None:
    """Serve until interrupted. `files` are model files by name. `on_ready` gets the URL and whether a key is needed."""
    keys, store = read_keys(settings), Store(settings.store, settings.read_only)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings.host, settings.port))
        if not settings.read_only:
            stack.enter_context(store.as_only_writer())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())) if settings.workers > 1 else None
        bulletin = Bulletin(folder, settings.workers)
        service = Service(settings, store, bulletin)
        start_logging(settings.log_format)
        address, port = listener.getsockname()[:2]
        if keys.full is None and (keys.predict is not None or not is_loopback(address)):
            keys = keys._replace(full=_generated_key(store))
        for name, content in files.items():
            _add_file(service, name, content)

        runner = None if settings.read_only else JobRunner(service.jobs, service.changes, settings)
        if runner is not None:
            runner.start()
            stack.callback(runner.stop)  # After the workers, whose requests may be waiting for a job.
        briefing = {"settings": settings.model_dump(mode="json"), "keys": list(keys), "socket": listener.fileno()}
        workers = Workers(settings.workers, {**briefing, "bulletin": str(folder)}, bulletin)
        workers.start()
        stack.callback(workers.join)
        stack.callback(workers.stop)

        def wind_down() -> None:
            workers.stop()
            if runner is not None:
                deadline = threading.Timer(JOB_GRACE_S, runner.give_up)
                deadline.daemon = True
                deadline.start()

        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        log.info("Serving %d model(s) from %s at %s", len(service.registry.catalog), settings.store, url)
        if on_ready is not None:
            on_ready(url, keys.full is not None)
        _run(service, keys, listener, wind_down)


def serve_as_worker(briefing: dict[str, Any]) -> None:
    settings = Settings(**briefing["settings"])
    start_logging(settings.log_format)
    bulletin = Bulletin(Path(briefing["bulletin"]), settings.workers, briefing["number"])
    service = Service(settings, Store(settings.store, settings.read_only), bulletin)
    service.registry.warm()  # Meanwhile the other processes take the requests.
    _run(service, Keys(*briefing["keys"]), socket.socket(fileno=briefing["socket"]), lambda: None)


def _run(service: Service, keys: Keys, listener: socket.socket, wind_down: Callable[[], None]) -> None:
    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            wind_down()
            await super().shutdown(sockets)

    options: dict[str, Any] = {"log_config": None, "access_log": False, "ws": "none", "proxy_headers": False}
    options["http"] = partial(Connection, Shortcuts(service, keys), Turn(service))
    sys.setswitchinterval(SWITCH_S)
    config = uvicorn.Config(create_app(service, keys), timeout_graceful_shutdown=SHUTDOWN_GRACE_S, **options)
    threading.Thread(target=_keep_up, args=(service,), name="keeping up", daemon=True).start()
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again when it is done, and we are not.
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    server = Server(config)
    server.run([listener])
    service.registry.bulletin.mark_absent(service.registry.bulletin.number)


def _keep_up(service: Service) -> None:
    """Warm the live models, then follow the other processes' notices and, for a replica, the store."""
    registry = service.registry

    def act(notice: str) -> None:
        if notice == REPORT_NOTICE:
            service.metrics.report()
        else:
            with suppress(TreekilnError):  # A request for that version will say why.
                registry.load_path(Path(notice))

    json_rows.warm()
    registry.warm()
    release_freed_memory()
    gc.freeze()  # Otherwise each full collection walks Numba's many objects while requests wait.
    followed_at, has_siblings = time.monotonic(), registry.bulletin.folder is not None
    while has_siblings or registry.store.read_only:
        try:
            registry.bulletin.answer(act)
            if time.monotonic() - followed_at >= FOLLOW_S:
                followed_at = time.monotonic()
                registry.follow()
        except (TreekilnError, OSError) as error:
            log.error("%s", error)
        time.sleep(POLL_S if has_siblings else FOLLOW_S)


def _generated_key(store: Store) -> str:
    path = store.folder / "api-key"
    if store.read_only and not path.exists():
        raise ParameterError("A replica cannot generate a key. Set TREEKILN_API_KEY, or start the writer first.")
    key = stored_key(path)
    log.info("Requests need an API key. %s", f"It is {key}" if sys.stderr.isatty() else f"Read it with: cat {path}")
    return key


def _add_file(service: Service, name: str, content: bytes) -> None:
    try:
        is_new = service.changes.add_if_new(name, content)
    except ModelError as error:
        raise ModelError(f"Cannot serve {name}. {error}") from None
    if not is_new:
        log.info("The store has seen this file before, so %s stays live.", service.registry.catalog[name].live)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        cure = "Give another --host or --port."
        raise ParameterError(f"Cannot listen on {host}:{port}: {error.strerror}. {cure}") from None
