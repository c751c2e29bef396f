"""Arrays in the GPU's memory. Under the simulator they are NumPy's own, apart from those of the host."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.cuda.driver import SIMULATED, api, checked, cuda, device_number, wait
from treekiln.core.errors import DataError, LimitError

DeviceArray = Any  # A `Span`, or an array under the simulator.
ALIGNMENT = 128


@dataclass(frozen=True)
class Span:
    """What a kernel is told of an array."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] | None  # None if it is contiguous
    owner: object

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def empty(shape: tuple[int, ...], dtype: Any) -> DeviceArray:
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    return _view(_allocate(n_bytes), 0, shape, np.dtype(dtype))


def result_array(shape: tuple[int, ...], dtype: Any) -> Any:
    """An array of Numba's, to hand to a user."""
    try:
        return cuda.device_array(shape, dtype)
    except cuda.cudadrv.driver.CudaAPIError as error:
        if error.code != api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise
        wanted, free = math.prod(shape) * np.dtype(dtype).itemsize, cuda.current_context().get_memory_info().free
        problem = (
            f"The GPU's memory is too small: a further {wanted >> 20:,} MiB are needed, and {free >> 20:,} are free."
        )
        raise LimitError(f"{problem} Use fewer rows, features or leaves, or device=cpu.", "device") from None


def borrow(array: Any) -> DeviceArray:
    """Another library's array where it lies, once the work that it has queued on it is done."""
    if SIMULATED:
        return np.asarray(array)
    described = array.__cuda_array_interface__
    address, shape, strides = described["data"][0], tuple(described["shape"]), described.get("strides")
    if described.get("mask") is not None:
        raise DataError("The device array has a mask. Write NaN for its missing values instead.")
    place = api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    if all(shape) and (current := device_number()) != (own := checked(api.cuPointerGetAttribute(place, address))):
        raise DataError(f"The array is on GPU {own}, but GPU {current} is the current one. Select its GPU first.")
    if described.get("stream"):
        checked(api.cuStreamSynchronize(described["stream"]))
    return Span(address, shape, np.dtype(described["typestr"]), strides and tuple(strides), array)


def pinned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Host memory that the GPU copies to and from by itself, in turn with its other work."""
    array: Array = np.empty(shape, dtype) if SIMULATED else cuda.pinned_array(shape, dtype)
    return array


def copy(target: Any, source: Any, n_bytes: int, target_start: int = 0, source_start: int = 0) -> None:
    """Queue a copy between contiguous arrays, each on the host or on the GPU."""
    if SIMULATED:
        np.frombuffer(target, np.uint8, n_bytes, target_start)[:] = np.frombuffer(
            source, np.uint8, n_bytes, source_start
        )
    elif n_bytes:
        checked(api.cuMemcpyAsync(_address(target) + target_start, _address(source) + source_start, n_bytes, 0))


class Mirror:
    """Named arrays that are both on the host and on the GPU, side by side so that one copy moves many."""

    def __init__(self, **arrays: Array) -> None:
        self._bounds, size = {}, 0
        for name, array in arrays.items():
            self._bounds[name] = size, size + array.nbytes
            size += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
        self._host, self._device = pinned((size,), np.uint8), _allocate(size)
        self.host: dict[str, Any] = {}
        self.device: dict[str, DeviceArray] = {}
        for name, array in arrays.items():
            start = self._bounds[name][0]
            self.host[name] = np.ndarray(array.shape, array.dtype, self._host, start)
            self.host[name][...] = array
            self.device[name] = _view(self._device, start, array.shape, array.dtype)

    def send(self, first: str, last: str) -> None:
        """The host must `wait` before it writes to these again."""
        self._copy(self._device, self._host, first, last)

    def fetch(self, first: str, last: str) -> None:
        self._copy(self._host, self._device, first, last)
        wait()

    def _copy(self, target: Any, source: Any, first: str, last: str) -> None:
        start = self._bounds[first][0]
        copy(target, source, self._bounds[last][1] - start, start, start)


def _allocate(n_bytes: int) -> DeviceArray:
    if SIMULATED:
        return np.full(n_bytes, 0xA5, np.uint8)  # Fresh memory is not zero.
    owner = result_array((max(n_bytes, 1),), np.uint8)
    return Span(owner.__cuda_array_interface__["data"][0], (n_bytes,), np.dtype(np.uint8), None, owner)


def _view(memory: DeviceArray, start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    if SIMULATED:  # Kernels read the fields of records as attributes.
        return np.ndarray(shape, np.dtype((np.record, dtype)) if dtype.names else dtype, memory, start)
    return Span(memory.address + start, shape, dtype, None, memory)


def _address(array: Span | Array) -> int:
    return array.address if isinstance(array, Span) else array.ctypes.data
