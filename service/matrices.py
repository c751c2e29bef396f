"""Take `.npy`, an Arrow stream or a short CSV of plain numbers as a matrix. Others are left to the table reader."""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.jit import NATIVE_FLOATS
from treekiln.core.schema import Schema
from treekiln.service.admission import SMALL_BODY_BYTES

NPY, ARROW_STREAM = STARTS = b"\x93NUMPY\x01\x00", b"\xff\xff\xff\xff"
MAX_HEADER_BYTES = 1 << 16
_PLAIN_CSV = re.compile(rb"[A-Za-z_][\w.]*(?:,[A-Za-z_][\w.]*)*+(?:\r?\n,*+[-+.0-9][-+.0-9eE,]*+)++(?:\r?\n)?")
_END_OF_STREAM = ARROW_STREAM + bytes(4)


@dataclass(frozen=True)
class NamedMatrix:
    names: list[str]
    matrix: Array
    content: bytes

    def __len__(self) -> int:
        return len(self.matrix)

    def suits(self, schema: Schema) -> bool:
        return schema.all_plain_numbers and (self.names == schema.names or set(self.names).issuperset(schema.names))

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
        return _from_arrow(content) if content.startswith(ARROW_STREAM) else _from_csv(content)
    except Exception:  # The table reader knows more forms, and says what is wrong.
        return content


def _from_csv(content: bytes) -> NamedMatrix | bytes:
    if len(content) > SMALL_BODY_BYTES or not _PLAIN_CSV.fullmatch(content):
        return content
    header, *lines = content.splitlines()
    names, rows = header.decode().split(","), [[float(cell or "nan") for cell in line.split(b",")] for line in lines]
    matrix = np.array(rows).reshape(len(rows), len(names))
    return NamedMatrix(names, matrix, content) if len(set(names)) == len(names) else content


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
    schema_end = _end_of_metadata(content, 0)
    head_end = _end_of_metadata(content, schema_end)
    if head_end > MAX_HEADER_BYTES or (known := _arrow_schema(content[:schema_end])) is None:
        return content
    schema, names = known
    if content.endswith(_END_OF_STREAM):
        view = _arrow_view(content[:head_end], len(content) - len(_END_OF_STREAM))
        if view is not None:
            return NamedMatrix(names, np.ndarray(buffer=content, **view), content)
    parts = [each.to_tensor(null_to_nan=True, row_major=False).to_numpy() for each in _batches(content, schema)]
    return NamedMatrix(names, parts[0] if len(parts) == 1 else np.concatenate(parts), content)


def _end_of_metadata(content: bytes, start: int) -> int:
    """A message starts with a marker and the length of its metadata, in four bytes each."""
    return start + 8 + int.from_bytes(content[start + 4 : start + 8], "little")


@lru_cache(64)
def _arrow_schema(message: bytes) -> tuple[Any, list[str]] | None:
    import pyarrow as pa  # Slow to load, and JSON does without.

    schema = pa.ipc.read_schema(pa.py_buffer(message))
    is_plain = set(schema.types) <= {pa.float32(), pa.float64(), pa.int64()} and len(set(schema.names)) == len(schema)
    return (schema, schema.names) if is_plain else None


@lru_cache(64)
def _arrow_view(head: bytes, size: int) -> dict[str, Any] | None:
    """Where one batch's columns lie, if they are floats of one type at even steps. Its metadata alone settles that."""
    import pyarrow as pa

    stream = pa.py_buffer(head.ljust(size, b"\0"))
    schema, first = pa.ipc.read_schema(stream), next(islice(pa.ipc.MessageReader.open_stream(stream), 1, None))
    if len(head) + first.body.size != size or set(schema.types) not in ({pa.float32()}, {pa.float64()}):
        return None
    (batch,) = _batches(stream, schema)
    starts = [column.buffers()[1].address - stream.address for column in batch.columns]
    steps, item_bytes = set(np.diff(starts).tolist()), schema.types[0].byte_width
    if len(steps) != 1 or any(column.null_count for column in batch.columns):
        return None
    return {"shape": batch.shape, "dtype": f"<f{item_bytes}", "offset": starts[0], "strides": (item_bytes, *steps)}


def _batches(stream: Any, schema: Any) -> Iterator[Any]:
    import pyarrow as pa

    from treekiln.core.tables.unpacked_size import body_size

    for message in islice(pa.ipc.MessageReader.open_stream(stream), 1, None):
        if body_size(message) != message.body.size:
            raise ValueError("The batch is compressed, and may unpack to any size.")
        batch = pa.ipc.read_record_batch(message, schema)
        batch.validate()
        if 4 * math.prod(batch.shape) > message.body.size:
            raise ValueError("The batch's columns share their bytes.")
        yield batch
