"""Take a `.npy` file or an Arrow stream of plain numbers as a matrix. Other bodies are left to the table reader."""

import io
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.jit import NATIVE_FLOATS
from treekiln.core.schema import Schema

NPY, ARROW_STREAM = STARTS = b"\x93NUMPY\x01\x00", b"\xff\xff\xff\xff"
MAX_HEADER_BYTES = 1 << 16


@dataclass(frozen=True)
class NamedMatrix:
    names: list[str]
    matrix: Array
    content: bytes

    def __len__(self) -> int:
        return len(self.matrix)

    def suits(self, schema: Schema) -> bool:
        return schema.all_numbers and (self.names == schema.names or set(self.names).issuperset(schema.names))

    def rows_for(self, schema: Schema) -> Array | bytes:
        if not self.suits(schema):
            return self.content
        if self.names == schema.names:
            return self.matrix
        positions = {name: position for position, name in enumerate(self.names)}
        return self.matrix[:, [positions[name] for name in schema.names]]


def as_matrix(content: bytes) -> Array | NamedMatrix | bytes:
    try:
        if content.startswith(NPY):
            return _from_npy(content)
        return _from_arrow(content) if content.startswith(ARROW_STREAM) else content
    except Exception:  # The table reader says what is wrong with it.
        return content


def _from_npy(content: bytes) -> Array | bytes:
    start = len(NPY) + 2 + int.from_bytes(content[len(NPY) : len(NPY) + 2], "little")
    shape, is_by_column, dtype = _npy_header(content[len(NPY) : start])
    if len(shape) != 2 or min(shape) < 1 or dtype not in NATIVE_FLOATS:
        return content
    return np.frombuffer(content, dtype, math.prod(shape), start).reshape(shape, order="F" if is_by_column else "C")


@lru_cache(64)
def _npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))


def _from_arrow(content: bytes) -> NamedMatrix | bytes:
    import pyarrow as pa  # Slow to load, and JSON does without.

    from treekiln.core.tables.unpacked_size import body_size

    messages = pa.ipc.MessageReader.open_stream(content)
    header = next(messages).serialize().to_pybytes()
    if len(header) > MAX_HEADER_BYTES or (known := _arrow_schema(header)) is None:
        return content
    (schema, names), parts, room = known, [], len(content)
    for message in messages:
        if body_size(message) != message.body.size:  # It is compressed, and may unpack to any size.
            return content
        batch = pa.ipc.read_record_batch(message, schema)
        batch.validate()
        if (room := room - 4 * len(batch) * len(names)) < 0:  # Its columns share their bytes.
            return content
        parts.append(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy())
    return NamedMatrix(names, parts[0] if len(parts) == 1 else np.concatenate(parts), content)


@lru_cache(64)
def _arrow_schema(header: bytes) -> tuple[Any, list[str]] | None:
    import pyarrow as pa

    schema = pa.ipc.read_schema(pa.py_buffer(header))
    is_plain = set(schema.types) <= {pa.float32(), pa.float64(), pa.int64()} and len(set(schema.names)) == len(schema)
    return (schema, schema.names) if is_plain else None
