"""Write JSON replies."""

from typing import Any

import numpy as np
import orjson
from fastapi import Response

from treekiln.core.aliases import Array


def to_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def json_array(values: Array) -> Any:
    """What `to_json` writes quickest."""
    return np.ascontiguousarray(values) if values.dtype.kind in "fiub" else values.tolist()


def json_reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(value), status, headers, "application/json")
