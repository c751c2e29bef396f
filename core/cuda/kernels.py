"""Declare and launch GPU kernels.

A kernel must work with any number of blocks and of threads: it strides over its work. The simulator, which spends a
Python thread on each, then runs the same code with a few.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np

from treekiln.core.cuda.compiling import machine_code
from treekiln.core.cuda.driver import SIMULATED, api, capability, checked, cuda, device_number, n_multiprocessors
from treekiln.core.cuda.memory import Span
from treekiln.core.cuda.twins import twin_of

SIMULATED_THREADS, SIMULATED_BLOCKS = 3, 2


class Kernel:
    def __init__(self, function: Callable[..., None], n_threads: int, n_resident: int, shared_bytes: int) -> None:
        self.function, self.bounds, self.shared_bytes = function, (n_threads, n_resident), shared_bytes
        self.n_threads = SIMULATED_THREADS if SIMULATED else n_threads
        self._loaded: dict[tuple[int, tuple[Any, ...]], Any] = {}

    def blocks_for(self, n_items: int) -> int:
        """Enough to give each item a thread, or else to fill the GPU."""
        most = SIMULATED_BLOCKS if SIMULATED else n_multiprocessors() * self.bounds[1]
        return min(-(-n_items // self.n_threads), most)

    def run(self, n_items: int, *arguments: Any) -> None:
        self.bind(*arguments)(self.blocks_for(n_items))

    def bind(self, *arguments: Any, shared_bytes: int = 0) -> Callable[[int], None]:
        """Return what queues the kernel with these arguments, given a number of blocks. That takes microseconds."""
        if SIMULATED:
            return functools.partial(self._simulate, arguments, shared_bytes)
        entry = self._load(signature_of(arguments))
        words = np.array(list(_words(arguments)), np.int64)
        addresses = words.ctypes.data + words.itemsize * np.arange(len(words))
        rest = (1, 1, self.n_threads, 1, 1, shared_bytes, 0, addresses.ctypes.data, 0)

        def launch(n_blocks: int, _kept_alive: object = (arguments, words, addresses)) -> None:
            if n_blocks:
                checked(api.cuLaunchKernel(entry, n_blocks, *rest))

        return launch

    def _load(self, signature: tuple[Any, ...]) -> Any:
        key = device_number(), signature
        if key not in self._loaded:
            code = machine_code(self.function, signature, capability(), self.bounds)
            [entry] = checked(api.cuModuleEnumerateFunctions(1, checked(api.cuModuleLoadData(code))))
            checked(api.cuFuncLoad(entry))
            limit = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(api.cuFuncSetAttribute(entry, limit, self.shared_bytes))
            self._loaded[key] = entry
        return self._loaded[key]

    def _simulate(self, arguments: tuple[Any, ...], shared_bytes: int, n_blocks: int) -> None:
        twin = cuda.jit(device=True)(twin_of(self.function))

        def thread() -> None:
            with np.errstate(all="ignore"):  # A GPU overflows and divides by zero in silence.
                twin(*arguments)

        if n_blocks:
            cuda.jit(thread)[min(n_blocks, SIMULATED_BLOCKS), self.n_threads, 0, shared_bytes]()


def gpu_kernel(
    n_threads: int = 256, n_resident: int = 8, shared_bytes: int = 0
) -> Callable[[Callable[..., None]], Kernel]:
    """`n_resident` blocks share a multiprocessor's registers. `shared_bytes` is the most that `bind` may be given."""
    return lambda function: Kernel(function, n_threads, n_resident, shared_bytes)


def thread_range(size: int) -> range:
    """This thread's share of the items, among all threads."""
    return range(cuda.grid(1), size, cuda.gridsize(1))


def block_range(size: int) -> range:
    """This block's share of the items."""
    return range(cuda.blockIdx.x, size, cuda.gridDim.x)


def lane_range(size: Any) -> range:
    """This thread's share of its block's items."""
    return range(cuda.threadIdx.x, size, cuda.blockDim.x)


def signature_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(_type_of, arguments))


def _type_of(value: Any) -> Any:
    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types(signature_of(value), type(value))
    if isinstance(value, Span | np.ndarray):
        is_strided = value.strides if isinstance(value, Span) else not value.flags.c_contiguous
        return numba.types.Array(_element_type(value.dtype), len(value.shape), "A" if is_strided else "C")
    return numba.float64 if isinstance(value, float) else numba.int64


_element_type = functools.cache(numba.from_dtype)


def _words(value: Any) -> Iterator[int]:
    """An argument as the 64-bit parameters that Numba's calling convention makes of it."""
    if isinstance(value, tuple):
        for each in value:
            yield from _words(each)
    elif isinstance(value, Span):
        size, shape = value.dtype.itemsize, value.shape
        yield from (0, 0, math.prod(shape), size, value.address, *shape)
        yield from value.strides or (size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    else:
        yield int(np.float64(value).view(np.int64) if isinstance(value, float) else value)
