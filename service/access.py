"""Who may use the API: the holders of a key or, on loopback without one, programs on this machine."""

import hmac
import ipaddress
import secrets
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from starlette.types import Scope

from treekiln.core.errors import ParameterError
from treekiln.core.files import read_file, replacing
from treekiln.service.errors import ForbiddenError, UnauthorizedError
from treekiln.service.settings import Settings

OPEN_PATHS = frozenset(
    {"/", "/docs", "/openapi.json", "/healthz", "/readyz", "/ping", "/health", "/v2/health/live", "/v2/health/ready"}
)
CONSOLE_FILES = "/console/"
PREDICTION_PATHS = ("/predict", "/explain", "/invocations", "/v1/", "/v2")
ONLY_PREDICTS = "treekiln.only_predicts"  # a key of the request's scope


class Keys(NamedTuple):
    full: str | None
    predict: str | None
    predictions_are_open: bool


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def read_keys(settings: Settings) -> Keys:
    full = _configured(settings.api_key, settings.api_key_file, "TREEKILN_API_KEY")
    predict = _configured(settings.predict_key, settings.predict_key_file, "TREEKILN_PREDICT_KEY")
    if predict is not None and predict == full:
        raise ParameterError("The prediction key is the same as the API key, so it could do anything. Change it.")
    return Keys(full, predict, settings.open_predictions)


def _configured(key: str | None, file: Path | None, variable: str) -> str | None:
    if key is not None and file is not None:
        raise ParameterError(f"Both {variable} and its file are set. Keep one.")
    if file is not None:
        return checked_key(read_file(file).decode("latin-1"), str(file))
    return None if key is None else checked_key(key, variable)


def stored_key(path: Path) -> str:
    """The key in a file, generated on first use."""
    if not path.exists():
        with replacing(path) as file:
            Path(file.name).chmod(0o600)
            file.write(secrets.token_urlsafe(32).encode() + b"\n")
    return checked_key(read_file(path).decode("latin-1"), str(path))


def checked_key(key: str, origin: str) -> str:
    key = key.strip()
    if not (key and key.isascii() and key.isprintable()):
        raise ParameterError(f"The key in {origin} is blank, or not one line of ASCII. Put a long random key there.")
    return key


def check_access(scope: Scope, keys: Keys) -> None:
    """Raise unless the request may go on. It needs no body."""
    if scope["path"] in OPEN_PATHS or scope["path"].startswith(CONSOLE_FILES):
        return
    headers = dict(scope["headers"])
    if keys.full is None:
        _check_local(headers)
        return
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    token = token.strip() if scheme.lower() == b"bearer" else b""
    if hmac.compare_digest(token, keys.full.encode()):
        return
    has_prediction_key = keys.predict is not None and hmac.compare_digest(token, keys.predict.encode())
    if (has_prediction_key or keys.predictions_are_open) and scope["path"].startswith(PREDICTION_PATHS):
        if not has_prediction_key:
            _check_origin(headers)
        scope[ONLY_PREDICTS] = True
    elif has_prediction_key:
        raise ForbiddenError("This key can only predict. Use the API key.")
    else:
        raise UnauthorizedError("The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.")


def _check_local(headers: dict[bytes, bytes]) -> None:
    """Without a key, a web page could reach loopback from its own origin, or by pointing its own name there."""
    _check_origin(headers)
    if not _names_loopback(headers.get(b"host", b"localhost")):
        raise ForbiddenError("Without a key, this server answers only as localhost. Set TREEKILN_API_KEY.")


def _check_origin(headers: dict[bytes, bytes]) -> None:
    origin = headers.get(b"origin")
    if origin is not None and origin.partition(b"://")[2] != headers.get(b"host"):
        raise ForbiddenError("A page from another origin cannot use this server. Call it from a program.")


@lru_cache(64)
def _names_loopback(header: bytes) -> bool:
    host = header.decode("latin-1")
    return is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0])
