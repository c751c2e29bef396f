"""Hand a kernel many arrays for the price of one integer.

Numba unpacks each array argument on each call, which for a model's tables takes longer than scoring a row.
"""

from typing import Any

import numba
from numba.core.registry import cpu_target
from numba.extending import NativeValue, models, register_model, unbox

from treekiln.core.jit import aligned_zeros, bind, kernel
from treekiln.core.simd import Pointer


class _Address(numba.types.CPointer):
    """A pointer that Python passes as an int."""


def _unbox_address(kind: Any, number: Any, context: Any) -> Any:
    address = context.pyapi.long_as_voidptr(number)
    return NativeValue(context.builder.bitcast(address, context.context.get_value_type(kind)))


unbox(_Address)(_unbox_address)
register_model(_Address)(models.PointerModel)


class Pinned:
    """A tuple of arrays, ints and floats in a kernel's own layout.

    Bind a kernel to `type`, pass it `address`, and read `pointer[0]`. The address is good while this object lives.
    """

    def __init__(self, value: tuple[Any, ...]) -> None:
        self.type = _Address(numba.typeof(value))
        context: Any = cpu_target.target_context
        self._value = value
        self._memory = aligned_zeros((context.get_abi_sizeof(context.get_data_type(self.type.dtype)),), "u1")
        self.address: int = self._memory.ctypes.data
        bind(_write, self.type, value)(self.address, value)


@kernel
def _write(pointer: Pointer, value: Any) -> None:
    pointer[0] = value
