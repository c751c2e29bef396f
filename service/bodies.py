"""Read request bodies within the size limits, and tell JSON from tables."""

from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Any

import orjson
from fastapi import Request

from treekiln.core.errors import FileError, LimitError, ParameterError, quote
from treekiln.service.errors import RequestError

MIB = 1 << 20
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


async def read_body(request: Request, limit: str = "max_request_mb") -> bytes:
    """`limit` names the setting that bounds the size."""
    return b"".join([chunk async for chunk in _chunks(request, limit)])


async def spool_body(request: Request, path: Path) -> None:
    try:
        with path.open("wb") as file:
            async for chunk in _chunks(request, "max_upload_mb"):
                file.write(chunk)
    except OSError as error:
        raise FileError(f"The upload cannot be stored: {error.strerror}. Make room in the store.") from None


async def _chunks(request: Request, limit: str) -> AsyncIterator[bytes]:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise RequestError("The body is a form. Send the file itself, as with curl --data-binary @FILE.")
    check_size(request, int(request.headers.get("content-length", 0)), limit)
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        check_size(request, size, limit)
        yield chunk
    if size == 0:
        raise RequestError("The request has no body. Send JSON or a file's content; /docs has examples.")


def check_size(request: Request, size: int, limit: str) -> None:
    megabytes = getattr(request.app.state.settings, limit)
    if size > megabytes * MIB:
        raise LimitError(f"The body is over {megabytes} MiB. Send less, or raise --{limit.replace('_', '-')}.")


def is_json(request: Request, head: bytes) -> bool:
    """Clients such as curl label every body as a form, so only a specific content type is believed."""
    declared = request.headers.get("content-type", "").lower()
    if "json" in declared or "csv" in declared:
        return "json" in declared
    return head[:1000].removeprefix(_BYTE_ORDER_MARK).lstrip().startswith((b"{", b"["))


def parse_object(body: bytes) -> dict[str, Any]:
    try:
        fields = orjson.loads(body.removeprefix(_BYTE_ORDER_MARK))
    except orjson.JSONDecodeError as error:
        is_nan = error.doc[error.pos :][:9].lstrip("-").startswith(("NaN", "Inf"))
        cure = "JSON has no NaN or Infinity; write null for a missing value." if is_nan else "Correct it there."
        raise RequestError(f"The body is not valid JSON: {error}. {cure}") from None
    if not isinstance(fields, dict):
        raise RequestError(f"The body is {quote(body[:40].decode(errors='replace'))}. Send a JSON object, in braces.")
    return fields


def merge_fields(*sources: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Join the query's fields and the body's. Neither silently overrides the other."""
    merged: dict[str, Any] = {}
    for source in sources:
        for name, value in source:
            if name in merged and merged[name] != value:
                message = f"{quote(name)} is given twice, as {quote(merged[name])} and {quote(value)}. Give it once."
                raise ParameterError(message, name)
            merged[name] = value
    return merged
