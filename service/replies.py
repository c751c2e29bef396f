"""Write JSON replies, errors among them."""

from typing import Any

import orjson
from fastapi import Response

from treekiln.core.errors import TreekilnError
from treekiln.service.errors import status_of

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}}


def to_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def json_reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(value), status, headers, "application/json")


def error_reply(error: TreekilnError) -> Response:
    status = status_of(error.code)
    return json_reply(error.as_json(), status, _HEADERS.get(status))
