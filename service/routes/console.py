"""The web console's files. They hold no data, so they need no key."""

import asyncio
from functools import cache
from hashlib import sha256
from pathlib import Path

from fastapi import APIRouter, Request, Response

from treekiln.core.errors import NotFoundError, quote
from treekiln.service.access import CONSOLE_FILES
from treekiln.service.replies import json_reply

FOLDER = Path(__file__).parents[1] / "console"
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # Modules of two releases must not meet.
    "Vary": "Accept",
}

router = APIRouter(include_in_schema=False)


@router.get("/")
async def front_page(request: Request) -> Response:
    """Browsers get the console. KServe's v1 clients ask here whether the server is alive."""
    if "html" in request.headers.get("accept", ""):
        return await asyncio.to_thread(console_file, request, "index.html")
    return json_reply({"status": "alive"}, headers={"Vary": "Accept"})


@router.get(CONSOLE_FILES + "{name:path}")
def console_file(request: Request, name: str) -> Response:
    if name not in _files():
        raise NotFoundError(f"The console has no file {quote(name)}. Reload its page.")
    content, tag = _files()[name]
    headers = _HEADERS | {"ETag": tag}
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_MEDIA_TYPES.get(Path(name).suffix, "text/plain"))


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    """Each file's content and tag. A request only picks from these, so it cannot name any other file."""
    contents = {path.relative_to(FOLDER).as_posix(): path.read_bytes() for path in FOLDER.rglob("*") if path.is_file()}
    return {name: (content, f'"{sha256(content).hexdigest()[:16]}"') for name, content in contents.items()}
