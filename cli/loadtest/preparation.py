"""Ask the server about the model, write the requests, and try one before any load is applied."""

from pathlib import Path
from typing import Any

import httpx

from treekiln.cli.loadtest.driver import Target
from treekiln.cli.loadtest.requests import Request, Writer, v2_path
from treekiln.cli.loadtest.rows import Feature, made_up_rows, rows_of_file
from treekiln.cli.remote import Refusal, ask, with_scheme
from treekiln.core.errors import ParameterError, quote

MAX_BODIES, VALUES_IN_BODIES = 1000, 1 << 20
MAX_VALUES = 1 << 23  # in one request, which is written from Python lists of about 40 bytes a value


def prepare(url: str, key: str | None, reference: str, data: Path | None, n_rows: int, body_format: str) -> Target:
    features = _features(url, key, reference, needs_categories=data is None)
    if n_rows * len(features) > MAX_VALUES:
        raise ParameterError(f"A request can hold {MAX_VALUES // len(features)} of this model's rows. Lower --rows.")
    writer = Writer(reference, features, body_format)
    n_bodies = min(MAX_BODIES, max(1, VALUES_IN_BODIES // (n_rows * len(features))))
    rows = made_up_rows(features, n_bodies * n_rows) if data is None else rows_of_file(features, data)
    requests = [
        writer.write([rows[(body * n_rows + row) % len(rows)] for row in range(n_rows)]) for body in range(n_bodies)
    ]
    sent = _try(url, key, requests[0])
    address = httpx.URL(with_scheme(url))
    headers = {name: sent[name] for name in ("host", "authorization") if name in sent}  # a key, or the URL's password
    prefix, is_tls = address.raw_path.decode().rstrip("/"), address.scheme == "https"
    port = address.port or (443 if is_tls else 80)
    return Target(address.raw_host.decode(), port, is_tls, [each.as_bytes(prefix, headers) for each in requests])


def _try(url: str, key: str | None, request: Request) -> Any:
    """The headers with which the request succeeded."""
    try:
        return ask("POST", url, request.path, key, headers=request.headers, content=request.body).request.headers
    except Refusal as refusal:
        problem, is_ambiguous, _ = str(refusal).partition("Say which with categories=")
        if is_ambiguous:  # Only the API key shows the categories, by which the writer would have said it.
            raise ParameterError(f"{problem}Use the API key, or --format objects.") from None
        raise


def _features(url: str, key: str | None, reference: str, needs_categories: bool) -> list[Feature]:
    metadata_path = v2_path(reference)  # It also checks the reference.
    try:
        try:
            described: Any = ask("GET", url, f"/models/{reference}", key).json()["features"]
            return [Feature(each["name"], each["kind"], each.get("categories", [])) for each in described]
        except Refusal as refusal:
            if refusal.status not in (401, 403):
                raise
        inputs = ask("GET", url, metadata_path, key).json()["inputs"]
        features = [Feature(each["name"], "category" if each["datatype"] == "BYTES" else "number") for each in inputs]
    except (ValueError, LookupError, TypeError):
        raise ParameterError(f"{quote(url)} answered, but not as treekiln does. Check the address.") from None
    if needs_categories and any(feature.kind != "number" for feature in features):
        raise ParameterError("Only the API key shows the model's categories. Use it, or give rows with --data.")
    return features
