"""An HTTP connection that answers small predictions itself, without ASGI's task, scope and messages.

Every other request, and every prediction that fails, reaches uvicorn as the bytes that arrived.
"""

import re
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from treekiln.service.errors import RequestError
from treekiln.service.prediction import Reply
from treekiln.service.replies import to_json
from treekiln.service.shortcuts import MAX_HEAD_BYTES, Shortcuts
from treekiln.service.turn import Turn

MAX_HELD_HEAD_BYTES = 1 << 15
MAX_BYTES_BESIDE_BODY = 1 << 16  # uvicorn would gather a head, or trailers, of any size.
_JSON_REPLY = b"%scontent-length: %d\r\ncontent-type: application/json\r\n\r\n%s"
# Java's client and `curl --http2` offer HTTP/2 with each request, and uvicorn would drop such a request's body.
_OFFER_OF_HTTP2 = re.compile(rb"\r\nupgrade:[ \t]*h2c[ \t]*(?=\r\n|\Z)", re.IGNORECASE)


class Connection(HttpToolsProtocol):
    def __init__(self, shortcuts: Shortcuts, turn: Turn, **options: Any) -> None:
        super().__init__(**options)
        self._find_shortcut, self._turn = shortcuts.find, turn
        self._held = b""  # a request, or the start of one, that uvicorn has not seen
        self._is_waiting = self._is_parsing = self._was_used = False
        self._bytes_beside_body = 0
        self._server_headers: list[tuple[bytes, bytes]] | None = None
        self._reply_start = b""

    def data_received(self, data: Any) -> None:
        if self._is_waiting:  # The client sends ahead, and replies must keep their order.
            self._turn.finish()
        self._held = data = self._held + data
        is_free = not (self._is_parsing or self.flow.write_paused) and (not self.cycle or self.cycle.response_complete)
        end = data.find(b"\r\n\r\n", 0, MAX_HEAD_BYTES) if is_free and data.startswith(b"POST ") else -1
        shortcut = self._find_shortcut(data[:end]) if end > 0 else None
        if shortcut is None or len(data) > end + 4 + shortcut.body_bytes:
            if is_free and (offerless := _without_offer(data)):
                self._held = b""
                self.data_received(offerless)
            elif is_free and _is_unfinished_head(data):
                self._unset_keepalive_if_required()
                self._start_idle_timer()
            else:
                self.decline()
            return
        self._was_used = True
        if self.timeout_keep_alive_task is None:
            self._start_idle_timer()
        if len(data) == end + 4 + shortcut.body_bytes:
            self._is_waiting = True
            self._turn.add(self.loop, self, shortcut, data[end + 4 :])

    def decline(self) -> None:
        data, self._held, self._is_waiting, self._was_used = self._held, b"", False, False
        if self.transport.is_closing():
            return
        self._bytes_beside_body += len(data)
        super().data_received(data)
        if self._is_parsing and self._bytes_beside_body > MAX_BYTES_BESIDE_BODY and not self.transport.is_closing():
            self._refuse(f"The request's address and headers are over {MAX_BYTES_BESIDE_BODY >> 10} KiB. Shorten them.")

    def send_400_response(self, msg: str) -> None:
        self._refuse("The request is not valid HTTP/1.1. Check its first line, its headers and its body's length.")

    def _refuse(self, message: str) -> None:
        start = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n" + _lines(self.server_state.default_headers)
        reply = to_json(RequestError(message).as_json())
        self.transport.write(_JSON_REPLY % (start, len(reply), reply))
        self.transport.close()

    def send(self, reply: Reply) -> None:
        self._held, self._is_waiting = b"", False
        if self._server_headers is not self.server_state.default_headers:  # The date changes every second.
            self._server_headers = self.server_state.default_headers
            self._reply_start = b"HTTP/1.1 200 OK\r\n" + _lines(self._server_headers)
        if self.transport.is_closing():
            return
        if isinstance(reply, bytes):
            self.transport.write(_JSON_REPLY % (self._reply_start, len(reply), reply))
        else:
            self.transport.write(b"%s%s\r\n%s" % (self._reply_start, _lines(reply.raw_headers), reply.body))

    def on_message_begin(self) -> None:
        self._is_parsing = True
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"content-length":  # It may start with more zeros than `int` will read.
            value = value.strip().lstrip(b"0") or b"0"
        super().on_header(name, value)

    def on_body(self, body: bytes) -> None:
        """A piece that arrives alone is passed on as it is. In a bytearray it would be copied twice."""
        self._bytes_beside_body = 0
        cycle: Any = self.cycle
        if not cycle.body:
            cycle.body = b""
        elif isinstance(cycle.body, bytes):
            cycle.body = bytearray(cycle.body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_parsing, self._bytes_beside_body = False, 0
        super().on_message_complete()

    def timeout_keep_alive_handler(self) -> None:
        """One timer serves many requests, since setting one for each would take a tenth of its time."""
        if self._was_used:
            self._was_used = False
            self._start_idle_timer()
        elif self._held:  # The route knows how long to wait for a body.
            self.decline()
        else:
            super().timeout_keep_alive_handler()

    def shutdown(self) -> None:
        if self._is_waiting:
            self._turn.finish()
        if self._held:
            self.decline()
        super().shutdown()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def _start_idle_timer(self) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)


def _is_unfinished_head(data: bytes) -> bool:
    """Its rest may hold an offer of HTTP/2."""
    is_short_post = len(data) < MAX_HELD_HEAD_BYTES and b"POST ".startswith(data[:5])
    return is_short_post and b"\n\r\n" not in data and b"\n\n" not in data


def _without_offer(data: bytes) -> bytes | None:
    """None unless the data starts with a whole head that offers HTTP/2."""
    end = max(0, data.find(b"\r\n\r\n", 0, MAX_HELD_HEAD_BYTES))
    head, n_offers = _OFFER_OF_HTTP2.subn(b"", data[:end])
    return head + data[end:] if n_offers else None


def _lines(headers: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join(b"%s: %s\r\n" % header for header in headers)
