"""Write JSON replies."""

from typing import Any

import numpy as np
import orjson
from fastapi import Response

from treekiln.core.aliases import Array

FEW_VALUES, PIECE_VALUES = 16, 8192


def to_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def json_array(values: Array) -> Any:
    """What `to_json` writes quickest."""
    if values.size <= FEW_VALUES and values.itemsize == 8:  # A shorter float would gain digits.
        return values.tolist()
    if values.size > PIECE_VALUES and len(values) > 1:  # orjson holds the GIL, so other threads run between pieces.
        step = max(1, PIECE_VALUES * len(values) // values.size)
        pieces = (to_json(json_array(values[start : start + step]))[1:-1] for start in range(0, len(values), step))
        return orjson.Fragment(b"[%s]" % b",".join(pieces))
    return np.ascontiguousarray(values) if values.dtype.kind in "fiub" else values.tolist()


def json_reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(value), status, headers, "application/json")
