"""The Open Inference Protocol's tensors, in JSON and in the binary extension."""

import contextlib
import math
import struct
from itertools import chain
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from treekiln.core.aliases import Array
from treekiln.core.errors import DataError, listing, quote
from treekiln.core.tables.rows import PackedRows, plain_floats
from treekiln.service.replies import json_array

_NUMBERS = {
    "BOOL": np.dtype(bool),
    **{
        f"{kind.upper()}{bits}": np.dtype(f"<{kind[0]}{bits // 8}")
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
}
_DATATYPES = {dtype: name for name, dtype in _NUMBERS.items()}
_FLOATS = ("FP64", "FP32", "FP16")
_LENGTH = struct.Struct("<I")


class Tensor(BaseModel):
    name: str
    shape: list[NonNegativeInt] = Field(min_length=1, max_length=2)
    datatype: str
    parameters: dict[str, Any] | None = None
    data: Any = None

    @property
    def binary_size(self) -> int | None:
        size = (self.parameters or {}).get("binary_data_size")
        if size is not None and (type(size) is not int or size < 0):
            raise self.refusal(f"has the binary_data_size {quote(size)}. Give its number of bytes.")
        return size

    def refusal(self, problem: str) -> DataError:
        return DataError(f"Input {quote(self.name)} {problem}", self.name)

    def read(self, binary: memoryview | None) -> Array:
        """An array of the tensor's shape: of numbers, or of Python objects for text."""
        shape = self.shape
        if self.datatype not in _NUMBERS and self.datatype != "BYTES":
            raise self.refusal(
                f"has the datatype {quote(self.datatype)}. Use one of {listing([*_NUMBERS, 'BYTES'], 20)}."
            )
        if shape[-1] == 0 and len(shape) == 2:
            raise self.refusal(f"has the shape {shape}, with no columns. Give a value for each.")
        values = self._from_json() if binary is None else self._from_binary(binary)
        if len(values) != math.prod(shape) or (not len(values) and max(shape) > 1 << 20):
            raise self.refusal(f"has {len(values)} values, which do not fill the shape {shape}. Correct one of them.")
        return values.reshape(shape)

    def _from_json(self) -> Array:
        data, datatype = self.data, self.datatype
        if isinstance(data, PackedRows):
            fits = data.cells.shape[1:] in ((), (math.prod(self.shape[1:]),))
            if datatype in _FLOATS and fits and not (data.names or data.others):
                return _rounded(data.cells.ravel(), datatype)
            data = data.unpack()
        if not isinstance(data, list):
            raise self.refusal("has no list of `data`. Give one, or send it in binary.")
        if data and type(data[0]) is list and set(map(type, data)) == {list}:
            if set(map(len, data)) != {math.prod(self.shape[1:])}:
                raise self.refusal(f"has a row that does not fit the shape {self.shape}. Give rows of one length.")
            data = list(chain.from_iterable(data))
        if datatype in _FLOATS:
            if (floats := plain_floats(data)) is not None:
                return _rounded(floats, datatype)
        elif datatype != "BYTES" and (kinds := set(map(type, data))) in ({int}, {bool}):
            with contextlib.suppress(OverflowError):  # Integers stay integers, since a float would round a long id.
                return np.array(data, np.int64 if kinds == {int} else bool)
        return np.fromiter(data, object, len(data))

    def _from_binary(self, binary: memoryview) -> Array:
        try:
            if self.datatype != "BYTES":
                return np.frombuffer(binary, _NUMBERS[self.datatype])
            texts, position = [], 0
            while position < len(binary):
                start = position + _LENGTH.size
                position = start + _LENGTH.unpack_from(binary, position)[0]
                texts.append(str(binary[start:position], "utf-8"))
            if position == len(binary):
                return np.fromiter(texts, object, len(texts))
        except (ValueError, struct.error):
            pass
        raise self.refusal(f"has binary data that is not {self.datatype} values. Check binary_data_size and the type.")


def _rounded(floats: Array, datatype: str) -> Array:
    if datatype == "FP64":
        return floats
    with np.errstate(over="ignore"):
        return floats.astype(_NUMBERS[datatype])


def datatype_of(values: Array) -> str:
    return _DATATYPES.get(values.dtype, "BYTES")


def write_tensor(name: str, values: Array, as_binary: bool) -> tuple[dict[str, Any], bytes]:
    """The tensor's JSON, and its bytes if those travel apart."""
    datatype, flat = datatype_of(values), values.ravel()
    described: dict[str, Any] = {"name": name, "datatype": datatype, "shape": values.shape}
    texts = list(map(str, flat.tolist())) if datatype == "BYTES" else None
    if not as_binary:
        described["parameters"] = {"content_type": "np" if texts is None else "str"}
        described["data"] = json_array(flat) if texts is None else texts
        return described, b""
    binary = (
        flat.tobytes() if texts is None else b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, texts))
    )
    return {**described, "parameters": {"binary_data_size": len(binary)}}, binary
