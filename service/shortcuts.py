"""Recognise a prediction by its request's head, so that it can go straight to its route's parser."""

from functools import lru_cache
from typing import Any, NamedTuple

import httptools
from fastapi import Request
from fastapi.routing import APIRoute
from starlette.types import Scope

from treekiln.core.errors import TreekilnError
from treekiln.service.access import Keys, check_access
from treekiln.service.bodies import QUICK_BODY_BYTES
from treekiln.service.prediction import Parser
from treekiln.service.routes import invocations, predict, v1, v2
from treekiln.service.state import SERVICE, Service

MAX_HEAD_BYTES, MAX_KNOWN_HEADS = 4096, 1024
_NEED_MORE_CARE = frozenset({b"content-encoding", b"expect", b"transfer-encoding"})
_PARSERS: dict[Any, Parser] = {
    predict.predict: predict.parse,
    v2.infer: v2.parse,
    v1.predict: v1.parse,
    invocations.invoke: invocations.parse,
}
_ROUTES = [
    (route.path_regex, _PARSERS[route.endpoint])
    for module in (predict, v2, v1, invocations)
    for route in module.router.routes
    if isinstance(route, APIRoute) and route.endpoint in _PARSERS
]


def parser_for(scope: Scope) -> Parser | None:
    """If the request is for a prediction route. It adds the path's parameters to the scope."""
    for pattern, parse in _ROUTES if scope["method"] == "POST" else ():
        if found := pattern.match(scope["path"]):
            scope["path_params"] = found.groupdict()
            return parse
    return None


class Shortcut(NamedTuple):
    request: Request
    parse: Parser
    body_bytes: int


class Shortcuts:
    """`find` remembers its answers, since a client's heads differ in little but the body's length."""

    def __init__(self, service: Service, keys: Keys) -> None:
        self._service, self._keys = service, keys
        self.find = lru_cache(MAX_KNOWN_HEADS)(self._find)

    def _find(self, head: bytes) -> Shortcut | None:
        """For a permitted prediction with a small, plain body on a connection that stays open."""
        seen = _Head()
        parser = httptools.HttpRequestParser(seen)
        try:
            parser.feed_data(head + b"\r\n\r\n")
            url = httptools.parse_url(seen.url)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return None
        headers, path = dict(seen.headers), (url.path or b"").decode("latin-1")
        body_bytes = int(headers.get(b"content-length", 0))
        is_plain = len(headers) == len(seen.headers) and b"host" in headers and _NEED_MORE_CARE.isdisjoint(headers)
        is_plain &= not headers.get(b"content-type", b"").startswith(b"multipart/") and "%" not in path
        stays_open = parser.get_http_version() == "1.1" and parser.should_keep_alive()
        if not (is_plain and stays_open and 0 < body_bytes <= QUICK_BODY_BYTES):
            return None
        scope: dict[str, Any] = {"type": "http", "method": "POST", "path": path, "query_string": url.query or b""}
        scope |= {"headers": seen.headers, SERVICE: self._service}
        try:
            check_access(scope, self._keys)
        except TreekilnError:
            return None
        parse = parser_for(scope)
        return None if parse is None else Shortcut(Request(scope), parse, body_bytes)


class _Head:
    """httptools calls these methods."""

    def __init__(self) -> None:
        self.url = b""
        self.headers: list[tuple[bytes, bytes]] = []

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value.rstrip(b" \t")))
