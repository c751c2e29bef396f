"""Start the server: take the port, open the store, warm the models, and only then answer."""

import gc
import logging
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import cast

import uvicorn
from fastapi import FastAPI

from treekiln.core.errors import ModelError, ParameterError
from treekiln.service.access import configured_key, is_loopback, stored_key
from treekiln.service.app import create_app
from treekiln.service.references import LIVE
from treekiln.service.registry import Registry
from treekiln.service.settings import Settings
from treekiln.service.store import Store

SHUTDOWN_GRACE_S = 20

log = logging.getLogger("treekiln")


def serve(
    settings: Settings, files: Mapping[str, bytes], on_ready: Callable[[str, bool], object] | None = None
) -> None:
    """Serve until interrupted. `files` are model files by name. `on_ready` gets the URL and whether a key is needed."""
    key = configured_key(settings)
    with _listen(settings.host, settings.port) as listener, closing(Store(settings.store)) as store:
        address, port = listener.getsockname()[:2]
        if key is None and not is_loopback(address):
            key = stored_key(store.folder / "api-key")
            shown = f"The key is {key.decode()}" if sys.stderr.isatty() else "Read the key from that file."
            log.info("Requests need the API key kept in %s. %s", store.folder / "api-key", shown)
        registry = Registry(store)
        for name, content in files.items():
            _add_file(registry, name, content)
        registry.load_live()
        app = create_app(settings, registry, key)
        config = uvicorn.Config(
            app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=SHUTDOWN_GRACE_S
        )
        gc.freeze()  # Otherwise each full collection walks Numba's many objects while requests wait.

        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        log.info("Serving %d model(s) from %s at %s", len(store.entries), settings.store, url)
        if on_ready is not None:
            on_ready(url, key is not None)
        _Server(config).run([listener])


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Jobs end first, so that the requests waiting for them get an answer rather than outlast the grace."""
        await cast(FastAPI, self.config.app).state.jobs.close()
        await super().shutdown(sockets)


def _add_file(registry: Registry, name: str, content: bytes) -> None:
    try:
        is_new = registry.add_if_new(name, content)
    except ModelError as error:
        raise ModelError(f"Cannot serve {name}. {error}") from None
    if not is_new:
        live = registry.store.entry(name).aliases[LIVE]
        log.info("The store has seen this file before, so %s:%d stays live.", name, live)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise ParameterError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Give another --host or --port."
        ) from None
