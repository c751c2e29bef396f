"""The `.tkm` file. docs/model-file.md is its specification."""

import hashlib
import math
import struct
from typing import Any, NamedTuple

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, JsonValue, NonNegativeInt, ValidationError

from treekiln.core.errors import ModelError
from treekiln.core.forest import ARRAY_TYPES, Forest, Link, Rounding
from treekiln.core.schema import Schema

MAGIC = b"\x89TKM\r\n\x1a\n"
FORMAT_VERSION = 1
_PREFIX = struct.Struct("<8sIQ")  # magic, format version, header size
_SETTINGS = ("link", "link_scale", "divisor", "category_rounding")  # the forest's fields that are not arrays
_DIGEST_SIZE = hashlib.sha256().digest_size


class ModelParts(NamedTuple):
    forest: Forest
    schema: Schema
    training: dict[str, Any]  # Parameters, metrics and curve. Prediction never reads it.


class _Record(BaseModel, extra="forbid", strict=True):
    """What `training` may hold. It is checked because it is shown and sent on."""

    source: str | None = None
    params: dict[str, JsonValue] | None = None
    members: list[dict[str, JsonValue]] | None = None
    n_rounds: int | None = None
    metrics: dict[str, dict[str, float | None]] | None = None
    curve: list[float | None] | None = None
    report: list[str] | None = None
    diagnosis: dict[str, int | list[dict[str, float]]] | None = None


class _Header(BaseModel):
    model_config = ConfigDict(extra="forbid")

    link: Link
    link_scale: float
    divisor: float
    category_rounding: Rounding
    inputs: Schema
    training: dict[str, Any]
    arrays: list[tuple[str, list[NonNegativeInt]]]


def encode_model(forest: Forest, schema: Schema, training: dict[str, Any]) -> bytes:
    arrays = {name: getattr(forest, name) for name in ARRAY_TYPES}
    shapes = [(name, list(array.shape)) for name, array in arrays.items()]
    settings = {name: getattr(forest, name) for name in _SETTINGS}
    header = _Header(**settings, inputs=schema, training=training, arrays=shapes).model_dump_json().encode()
    parts = [_PREFIX.pack(MAGIC, FORMAT_VERSION, len(header)), header, *(array.tobytes() for array in arrays.values())]
    content = b"".join(parts)
    return content + hashlib.sha256(content).digest()


def decode_model(data: bytes) -> ModelParts:
    if not data.startswith(MAGIC):
        raise ModelError("This is not a treekiln model. Give a .tkm file written by `treekiln train` or `Model.save`.")
    content = memoryview(data)[:-_DIGEST_SIZE]
    if len(content) < _PREFIX.size or hashlib.sha256(content).digest() != data[-_DIGEST_SIZE:]:
        raise _damaged("its checksum does not match, so it was cut short or altered")
    _, version, header_size = _PREFIX.unpack_from(content)
    if version != FORMAT_VERSION:
        raise ModelError(f"The model file has format {version}; this release reads {FORMAT_VERSION}. Upgrade treekiln.")
    position = _PREFIX.size + header_size
    try:
        header = _Header.model_validate_json(bytes(content[_PREFIX.size : position]))
        _Record.model_validate(header.training)
        orjson.dumps(header.training)
    except orjson.JSONEncodeError:
        raise _damaged("its training record holds an integer of over 64 bits") from None
    except ValidationError as error:
        raise _damaged(f"its header is invalid ({error.errors()[0]['msg']})") from None
    if [name for name, _ in header.arrays] != list(ARRAY_TYPES):
        raise _damaged("it does not hold the arrays of a forest")
    arrays: dict[str, Any] = {}
    for name, shape in header.arrays:
        if len(shape) > 2 or max(shape, default=0) > len(content):
            raise _damaged(f"{name} has an impossible shape")
        end = position + math.prod(shape) * np.dtype(ARRAY_TYPES[name]).itemsize
        if end > len(content):
            raise _damaged(f"{name} is larger than the file")
        stored_type = np.uint8 if name == "missing_left" else ARRAY_TYPES[name]  # Any non-zero byte is true.
        arrays[name] = np.frombuffer(content[position:end], stored_type).reshape(shape)
        position = end
    if position != len(content):
        raise _damaged("it has bytes left over")
    settings = {name: getattr(header, name) for name in _SETTINGS}
    return ModelParts(Forest(header.inputs.n_features, **settings, **arrays), header.inputs, header.training)


def _damaged(problem: str) -> ModelError:
    return ModelError(f"The model file is damaged: {problem}. Copy or save it again.")
