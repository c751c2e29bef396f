"""Read request bodies within the size limits, and tell JSON from tables."""

import asyncio
import io
import json
import re
import zlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import orjson
from fastapi import Request

from treekiln.core.errors import FileError, LimitError, ParameterError, quote
from treekiln.core.memory import untouched_bytes
from treekiln.service import matrices
from treekiln.service.admission import SMALL_BODY_BYTES
from treekiln.service.errors import RequestError
from treekiln.service.json_rows import Place, parse_packed
from treekiln.service.settings import MIB
from treekiln.service.state import service_of

IDLE_TIMEOUT_S = 60
LARGE_BODY_BYTES, UNKNOWN_LENGTH_BYTES = 2 * MIB, 64 * MIB
QUICK_BODY_BYTES = 250_000  # of numbers in binary
MAX_LINE_BYTES = 1 << 20
JSON_LENGTH = "inference-header-content-length"  # in the v2 protocol, where binary tensors follow the JSON
MAX_GZIP_MEMBERS = 50_000
_GZIP_START = b"\x1f"  # A chunk may be one byte long, and no other format starts so.
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


async def read_body(request: Request, reserve: Callable[[int], None], limit: str = "max_request_mb") -> bytes:
    """`reserve` is from `Admission.holding`. `limit` names the setting that bounds the size."""
    body, n_bytes = io.BytesIO(), 0
    async for chunk in _chunks(request, limit):
        reserve(len(chunk))
        if n_bytes <= LARGE_BODY_BYTES < n_bytes + len(chunk):
            # Moving or joining many megabytes later would hold up the event loop.
            length = None if "content-encoding" in request.headers else request.headers.get("content-length")
            start, body = body.getvalue(), io.BytesIO(untouched_bytes(int(length or UNKNOWN_LENGTH_BYTES)))
            body.write(start)
        n_bytes += body.write(chunk)
    body.truncate()
    return body.getvalue()


async def spool_body(request: Request, path: Path) -> None:
    try:
        with path.open("wb") as file:
            async for chunk in _chunks(request, "max_upload_mb"):
                await asyncio.to_thread(file.write, chunk)
    except OSError as error:
        raise FileError(f"The upload cannot be stored: {error.strerror}. Make room in the store.") from None


async def _chunks(request: Request, limit: str) -> AsyncIterator[bytes]:
    headers = request.headers
    if headers.get("content-type", "").startswith("multipart/"):
        raise RequestError("The body is a form. Send the file itself, as with curl --data-binary @FILE.")
    check_size(request, int(headers.get("content-length", 0)), limit)
    encoding, size, chunks = headers.get("content-encoding", "identity").lower(), 0, _arriving(request)
    async for chunk in _as_plain_file(chunks if encoding == "identity" else _unpacked(chunks, encoding)):
        if size == 0 and chunk.startswith(_GZIP_START):
            raise RequestError("The file is compressed twice. Compress it once.")
        size += len(chunk)
        check_size(request, size, limit)
        yield chunk
    if size == 0:
        raise RequestError("The request has no body. Send JSON or a file's content; /docs has examples.")


async def _arriving(request: Request) -> AsyncIterator[bytes]:
    while True:
        try:
            async with asyncio.timeout(IDLE_TIMEOUT_S):
                message = await request.receive()
        except TimeoutError:
            message = {}
        if message.get("type") != "http.request":
            raise RequestError("The body stopped arriving before its end. Send it again.")
        yield message.get("body", b"")
        if not message.get("more_body"):
            return


async def _as_plain_file(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A gzip file is unpacked as it arrives, so that the limits hold for its content."""

    async def with_first(first: bytes) -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    async for first in chunks:
        if first:
            async for chunk in (
                _unpacked(with_first(first), "gzip") if first.startswith(_GZIP_START) else with_first(first)
            ):
                yield chunk


async def _unpacked(chunks: AsyncIterator[bytes], encoding: str) -> AsyncIterator[bytes]:
    if encoding not in ("gzip", "deflate"):
        raise RequestError(f"The Content-Encoding is {quote(encoding)}. Use gzip, deflate or none.")
    unpacker, n_members = zlib.decompressobj(zlib.MAX_WBITS | 32), 1
    try:
        async for chunk in chunks:
            while chunk:
                if unpacker.eof:  # Files that were joined, or packed in blocks, have several members.
                    if (n_members := n_members + 1) > MAX_GZIP_MEMBERS:
                        raise zlib.error
                    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)
                yield await asyncio.to_thread(unpacker.decompress, chunk, MIB)
                chunk = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
        yield unpacker.flush()
        if not unpacker.eof:
            raise zlib.error
    except zlib.error:
        raise RequestError(f"The body is not one whole {encoding} stream. Compress it again.") from None


def check_size(request: Request, size: int, limit: str) -> None:
    megabytes = getattr(service_of(request).settings, limit)
    if size > megabytes * MIB:
        raise LimitError(f"The body is over {megabytes} MiB. Send less, or raise --{limit.replace('_', '-')}.")


def header_of(request: Request, name: bytes) -> bytes | None:
    """`name` is in lower case. Starlette's way takes microseconds."""
    for key, value in request.scope["headers"]:
        if key == name:
            return bytes(value)
    return None


def is_quick_to_parse(request: Request, body: bytes) -> bool:
    """Whether the event loop may do it: the body is short, or it is mostly numbers in binary."""
    if not SMALL_BODY_BYTES < len(body) <= QUICK_BODY_BYTES:
        return len(body) <= SMALL_BODY_BYTES
    if not request.scope["path"].startswith("/v2/"):
        return body.startswith(matrices.STARTS) and request.scope["path"] == "/predict"
    stated = header_of(request, JSON_LENGTH.encode()) or b""
    return stated.isdigit() and len(stated) <= 4 and b"BYTES" not in body[: int(stated)]


def is_json(request: Request, head: bytes) -> bool:
    """Clients such as curl label every body as a form, so only a specific content type is believed."""
    declared = (header_of(request, b"content-type") or b"").lower()
    if b"json" in declared or b"csv" in declared:
        return b"json" in declared
    start = head[:1000].removeprefix(_BYTE_ORDER_MARK).lstrip()
    return start.startswith(b"{") or (start.startswith(b"[") and not re.match(rb"\[[A-Za-z_ ]+\]", start))


def is_json_lines(request: Request, body: bytes) -> bool:
    """For a body that `is_json`. A table has its options in the query, and is not one object with `rows`."""
    declared = (header_of(request, b"content-type") or b"").lower()
    if b"ndjson" in declared or b"jsonl" in declared or b"json-lines" in declared:
        return True
    if not request.scope["query_string"]:
        return False
    head = body[:MAX_LINE_BYTES].removeprefix(_BYTE_ORDER_MARK).strip()
    line, _, rest = map(bytes.strip, head.partition(b"\n"))
    if not (line.startswith(b"{") and line.endswith(b"}") and b":" in line):
        return re.match(rb"\[\s*\{", head) is not None
    return rest.startswith(b"{") or not (b'"rows"' in line or re.search(rb":\s*\[\s*[\[{]", line))


def parse_object(
    body: bytes, allow_nan: bool = False, rows_at: Sequence[Place] = (), may_be_flat: bool = False
) -> dict[str, Any]:
    """Other servers' clients write a missing value as a bare NaN, which is not JSON.

    In a large body, regular rows at one of the places `rows_at` become `PackedRows`.
    """
    if len(body) > SMALL_BODY_BYTES:
        for place in rows_at:
            if (packed := parse_packed(body, place, may_be_flat)) is not None:
                return packed
    try:
        fields = orjson.loads(body.removeprefix(_BYTE_ORDER_MARK))
    except orjson.JSONDecodeError as error:
        is_nan = error.doc[error.pos :][:9].lstrip("-").startswith(("NaN", "Inf"))
        cure = "JSON has no NaN or Infinity; write null for a missing value." if is_nan else "Correct it there."
        if not (is_nan and allow_nan):
            raise RequestError(f"The body is not valid JSON: {error}. {cure}") from None
        fields = _parse_with_nan(body)
    if not isinstance(fields, dict):
        raise RequestError(f"The body is {quote(body[:40].decode(errors='replace'))}. Send a JSON object, in braces.")
    return fields


def _parse_with_nan(body: bytes) -> Any:
    try:
        fields = json.loads(body)
        json.dumps(fields, ensure_ascii=False).encode()  # Unlike orjson, json lets half of a surrogate pair through.
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The body is not valid JSON: {quote(str(error))}. Correct it.") from None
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
