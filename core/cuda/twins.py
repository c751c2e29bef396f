"""Let GPU kernels call the CPU kernels' helpers, so that a formula is written once.

A function's twin has the same code. In its globals, each function of ours is replaced by its own twin, and each of
the few operations that the CPU does with its own instructions by one that suits a GPU thread.
"""

import functools
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from treekiln.core import simd
from treekiln.core.cuda.driver import SIMULATED, cuda


def _at(memory: Any, index: Any) -> Any:
    return memory.reshape(memory.size)[index:]


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen if condition else otherwise


def _float_as_bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


def _bits_as_float(bits: int) -> Any:
    return np.int64(bits).view(np.float64)


def _count_below(memory: Any, index: Any, lanes: int, value: float) -> Any:
    """The floats ascend, so bisection finds the count."""
    count, half = 0, lanes >> 1
    while half:
        count += half * (memory[index + count + half - 1] < value)
        half >>= 1
    return count + (memory[index + count] < value)


_REPLACEMENTS: dict[Any, Any] = {
    simd.where: _where,
    simd.float_as_bits: _float_as_bits,
    simd.bits_as_float: _bits_as_float,
    simd.count_below: _count_below,
}
# On a GPU, `math` rounds to floats as NumPy does.
_REPLACEMENTS |= {simd.at: _at} if SIMULATED else {simd.at: simd.pointer_at, np.floor: math.floor, np.trunc: math.trunc}


def twin_of(function: Callable[..., Any]) -> Any:
    names = dict(function.__globals__)
    for name in function.__code__.co_names:
        if callable(names.get(name)):
            names[name] = _for_device(_REPLACEMENTS.get(names[name], names[name]))
    return types.FunctionType(function.__code__, names)


@functools.cache
def _for_device(function: Any) -> Any:
    if not isinstance(function, types.FunctionType):
        return function
    twin = twin_of(function)
    if not SIMULATED:
        return cuda.jit(device=True, forceinline=True)(twin)
    # The simulator's wrapper is slow, and only gives a function its `cuda`.
    return cuda.jit(device=True)(twin) if "cuda" in function.__code__.co_names else twin
