"""The whole server in this process, behind a connection that has no socket."""

import asyncio
import io
import logging
import random
from contextlib import ExitStack
from functools import partial
from http.client import parse_headers
from unittest import mock

import h11
import orjson
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from treekiln.service.access import Keys
from treekiln.service.app import create_app
from treekiln.service.bulletin import Bulletin
from treekiln.service.connection import Connection
from treekiln.service.shortcuts import Shortcuts
from treekiln.service.state import Service
from treekiln.service.turn import Turn


class _Transport(asyncio.Transport):
    def __init__(self):
        super().__init__()
        self.written, self._is_closing = b"", False

    def write(self, data):
        self.written += b"" if self._is_closing else data

    def close(self):
        self._is_closing = True

    def is_closing(self):
        return self._is_closing

    def pause_reading(self):
        pass

    resume_reading = pause_reading


class _Errors(logging.Handler):
    """uvicorn and asyncio only log what escapes the application."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.raised = []

    def emit(self, record):
        self.raised.append(record.exc_info[1] if record.exc_info else RuntimeError(record.getMessage()))


class Wire(ExitStack):
    def __init__(self, settings, store, models):
        super().__init__()
        self.enter_context(store.as_only_writer())
        service, keys = Service(settings, store, Bulletin()), Keys(None, None, False)
        for name, content in models.items():
            service.changes.add(name, content)
        self._runner, self._errors = self.enter_context(asyncio.Runner()), _Errors()
        for name in ("uvicorn.error", "asyncio", "treekiln"):
            self.enter_context(mock.patch.multiple(logging.getLogger(name), handlers=[self._errors], propagate=False))
        self._config = uvicorn.Config(create_app(service, keys), log_config=None, access_log=False, ws="none")
        self._connection = partial(Connection, Shortcuts(service, keys), Turn(service))

    def send_and_check(self, content):
        """Each whole request gets a 200 or a 4xx, and the same one as without any of our quick ways of reading."""
        rng = random.Random(content)
        cuts = sorted(rng.randrange(rng.choice([200, len(content) + 1])) for _ in range(rng.choice([0, 0, 1, 4])))
        pieces = [content[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]
        replies = self._exchange(self._connection, pieces, rng)
        for status, headers, body in replies:
            assert status in (200, 307) or 400 <= status < 500  # FastAPI redirects a path that ends in a slash.
            if headers.get_content_type() == "application/json" and body:
                assert orjson.loads(body).keys() >= ({"error", "code"} if status >= 400 else set())
        if not _is_well_framed(content):
            return "badly framed"
        assert replies
        if b"h2c" not in content:  # uvicorn alone would drop the body.
            with (
                mock.patch("treekiln.service.bodies.parse_packed", return_value=None),
                mock.patch("treekiln.service.routes.predict.as_matrix", lambda body: body),
            ):
                plain = self._exchange(HttpToolsProtocol, [content], rng)
            if not any(headers.get_content_type() == "text/plain" for _, headers, _ in plain):  # uvicorn's refusal
                assert _gist(replies) == _gist(plain)
        return replies[0][0]

    def _exchange(self, protocol, pieces, rng):
        written = self._runner.run(self._talk(protocol, pieces, rng))
        raised, self._errors.raised = self._errors.raised, []
        for error in raised:
            raise error
        stream, replies = io.BytesIO(written), []
        while line := stream.readline():
            status, headers = int(line.removeprefix(b"HTTP/1.1 ")[:3]), parse_headers(stream)
            if status != 100:
                replies.append((status, headers, stream.read(int(headers["content-length"]))))
        return replies

    async def _talk(self, protocol, pieces, rng):
        state, transport = ServerState(), _Transport()
        connection = protocol(config=self._config, server_state=state, app_state={})
        connection.connection_made(transport)
        for piece in filter(None, pieces):
            if not transport.is_closing():
                connection.data_received(piece)
            if rng.random() < 0.5:
                await asyncio.sleep(0)
        for _ in range(3):
            await asyncio.sleep(0)
        while state.tasks and not transport.is_closing() and (connection.pipeline or not connection.cycle.more_body):
            await asyncio.wait(state.tasks)
        connection.connection_lost(None)
        while state.tasks:
            await asyncio.wait(state.tasks)
        return transport.written


def _gist(replies):
    return [(status, body if status == 200 else None) for status, _, body in replies]


def _is_well_framed(content):
    """Whether another HTTP parser finds whole requests and nothing else."""
    while content:
        parser = h11.Connection(h11.SERVER)
        parser.receive_data(content)
        try:
            while not isinstance(event := parser.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    return False
        except h11.RemoteProtocolError:
            return False
        content = parser.trailing_data[0]
    return True
