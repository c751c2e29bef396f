"""Hand a kernel many arrays for the price of one integer.

Numba unpacks each array argument on each call, which for a model's tables takes longer than scoring a row. Between
helpers it passes every field of every array on its own, which slows both the calls and their compilation.
"""

import hashlib
import struct
from typing import Any

import numba
import numpy as np
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, lower_getattr_generic, models, register_model, unbox

from treekiln.core.jit import type_of
from treekiln.core.simd import INT32


class _Address(numba.types.CPointer):
    """A pointer to a named tuple, which Python passes as an int."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        digest = hashlib.sha256(self.name.encode()).hexdigest()[:16]
        self.name = f"{dtype.instance_class.__name__}_{digest}"  # Spelled out, it fills kilobytes of each symbol.


def _unbox_address(kind: Any, number: Any, context: Any) -> Any:
    address = context.pyapi.long_as_voidptr(number)
    return NativeValue(context.builder.bitcast(address, context.context.get_value_type(kind)))


def _field_type(kind: Any, name: str) -> Any:
    field = dict(zip(kind.dtype.fields, kind.dtype, strict=True)).get(name)
    return _Address(field) if isinstance(field, numba.types.NamedTuple) else field


class _Fields(AttributeTemplate):
    key = _Address
    generic_resolve: Any = staticmethod(_field_type)


def _read_field(context: Any, builder: Any, kind: Any, pointer: Any, name: str) -> Any:
    field, place = _field_type(kind, name), builder.gep(pointer, [INT32(0), INT32(kind.dtype.fields.index(name))])
    if isinstance(field, _Address):
        return place
    value = builder.load(place)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))  # So it is not read again after each store.
    return impl_ret_borrowed(context, builder, field, value)


unbox(_Address)(_unbox_address)
register_model(_Address)(models.PointerModel)
infer_getattr(_Fields)
lower_getattr_generic(_Address)(_read_field)


class Pinned:
    """A named tuple of arrays, ints, floats and such tuples, in a kernel's own layout.

    Bind a kernel to `type` and pass it `address`. There it has the tuple's fields, and `pointer[0]` is the whole
    tuple. The address is good while this object lives.
    """

    def __init__(self, value: tuple[Any, ...]) -> None:
        self.type, self._value = _Address(type_of(value)), value
        self._memory = np.frombuffer(_laid_out(value), np.int64)
        self.address: int = self._memory.ctypes.data


def _laid_out(value: Any) -> bytes:
    if isinstance(value, tuple):
        return b"".join(map(_laid_out, value))
    if isinstance(value, np.ndarray):  # The zeros stand for its owners, whom kernels need not know.
        words = (0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides)
        return struct.pack(f"{len(words)}q", *words)
    return struct.pack({numba.types.int64: "q", numba.types.float64: "d"}[numba.typeof(value)], value)
