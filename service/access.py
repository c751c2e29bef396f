"""Who may use the API: the holders of the key or, on loopback without one, programs on this machine."""

import hmac
import ipaddress
import secrets
from pathlib import Path

from starlette.types import ASGIApp, Receive, Scope, Send

from treekiln.core.errors import ParameterError, TreekilnError
from treekiln.core.files import read_file, replacing
from treekiln.service.errors import ForbiddenError, UnauthorizedError
from treekiln.service.replies import error_reply
from treekiln.service.settings import Settings

OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def configured_key(settings: Settings) -> bytes | None:
    if settings.api_key is not None and settings.api_key_file is not None:
        raise ParameterError("Both TREEKILN_API_KEY and a key file are set. Keep one.", "api_key")
    if settings.api_key_file is not None:
        return _not_blank(read_file(settings.api_key_file), str(settings.api_key_file))
    return None if settings.api_key is None else _not_blank(settings.api_key.encode(), "TREEKILN_API_KEY")


def stored_key(path: Path) -> bytes:
    """The key in a file, generated on first use."""
    if not path.exists():
        with replacing(path) as file:
            Path(file.name).chmod(0o600)
            file.write(secrets.token_urlsafe(32).encode() + b"\n")
    return _not_blank(read_file(path), str(path))


def _not_blank(key: bytes, origin: str) -> bytes:
    if not key.strip():
        raise ParameterError(f"The API key in {origin} is blank. Put a long random key there.", "api_key")
    return key.strip()


class AccessGuard:
    """ASGI middleware that answers before any body is read."""

    def __init__(self, app: ASGIApp, key: bytes | None) -> None:
        self._app, self._key = app, key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_guarded = scope["type"] == "http" and scope["path"] not in OPEN_PATHS
        refusal = self._refusal(dict(scope["headers"])) if is_guarded else None
        await (self._app if refusal is None else error_reply(refusal))(scope, receive, send)

    def _refusal(self, headers: dict[bytes, bytes]) -> TreekilnError | None:
        if self._key is not None:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), self._key):
                return None
            return UnauthorizedError("The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.")
        # Without a key, a web page could reach loopback from its own origin, or by pointing its own name there.
        host = headers.get(b"host", b"localhost").decode("latin-1")
        origin = headers.get(b"origin")
        if origin is not None and origin.decode("latin-1").partition("://")[2] != host:
            return ForbiddenError("A page from another origin cannot use this server. Call it from a program.")
        if not is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0]):
            return ForbiddenError("Without a key, this server answers only as localhost. Set TREEKILN_API_KEY.")
        return None
