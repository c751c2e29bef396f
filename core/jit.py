"""How kernels are compiled and cached.

Kernels are serial, release the GIL and allocate nothing: with Numba's reference counting off, passing arrays
between them is free. Callers provide all scratch space.
"""

import functools
import hashlib
import logging
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from filelock import FileLock
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys
from numba.extending import overload, register_jitable

from treekiln.core.aliases import Array
from treekiln.core.linking import LinkOnly

Function = TypeVar("Function", bound=Callable[..., Any])

CACHE_LINE = 64
CHECKS_BOUNDS = bool(cast(Any, numba.config).BOUNDSCHECK)
NATIVE_FLOATS = frozenset({np.dtype(np.float64), np.dtype(np.float32)})

_MENTIONS_KERNELS = re.compile(rb"numba|\.jit |\.simd ")

log = logging.getLogger("treekiln")

# fastmath stays off: NaN means missing, and sums must not depend on the vector width.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True}
_OPTIONS["_nrt"] = CHECKS_BOUNDS  # Checked pointers are views, which must be counted.
_HELPER_OPTIONS: Any = {**_OPTIONS, "pipeline_class": LinkOnly, "forceinline": False}  # Else it is inherited.
INLINE_OPTIONS: Any = {**_HELPER_OPTIONS, "forceinline": True}


def helper(function: Function) -> Function:
    """Make a function callable from kernels."""
    return register_jitable(**_HELPER_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """Make a function callable from kernels, and have it merged into the loops that call it."""
    return register_jitable(**INLINE_OPTIONS)(function)


def implements(generic: Callable[..., Any], tables: type) -> Callable[[Function], Function]:
    """Have kernels run the decorated function when they call `generic` with a `tables` named tuple first.

    Passing the function to the kernel instead would defeat the cache.
    """

    def register(function: Function) -> Function:
        @functools.wraps(function)
        def choose(first: Any, *_: Any) -> Any:
            return function if first.instance_class is tables else None

        overload(generic, strict=False, jit_options=INLINE_OPTIONS)(choose)
        return function

    return register


def kernel(function: Function) -> Function:
    """Make a function callable from Python as machine code, compiled on first use for its argument types."""
    dispatcher: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        dispatcher._cache = _StampedCache(function)
    except RuntimeError:
        _warn_once("No writable cache directory, so kernels compile on every start. Set NUMBA_CACHE_DIR.")
    return cast(Function, dispatcher)


def bind(compiled: Function, *examples: Any) -> Function:
    """Return a kernel's entry point for arguments like `examples` (values or Numba types).

    Calling it skips Numba's type dispatch, which costs microseconds for a tuple of arrays, and with it every
    type check: the caller must keep to the examples' types.
    """
    signature = tuple(each if isinstance(each, numba.types.Type) else type_of(each) for each in examples)
    return cast(Function, cast(Any, compiled).compile(signature))


def type_of(value: Any) -> Any:
    """`numba.typeof`, without the millisecond that it takes for each array of records."""
    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types(list(map(type_of, value)), type(value))
    if isinstance(value, np.ndarray) and value.dtype.names and value.flags.carray:
        return _records_type(value.dtype, value.ndim)
    return numba.typeof(value)


@functools.cache
def _records_type(dtype: Any, ndim: int) -> Any:
    return numba.types.Array(numba.from_dtype(dtype), ndim, "C")


def any_matrix(dtype: Any) -> Any:
    """The Numba type of every matrix of this dtype, whatever its strides, alignment and writability."""
    return numba.types.Array(numba.from_dtype(dtype), 2, "A", readonly=True, aligned=False)


def native_floats(matrix: Array) -> Array:
    """The matrix itself if it is an `any_matrix` of float32 or float64, or else a float64 copy."""
    return matrix if matrix.dtype in NATIVE_FLOATS else matrix.astype(np.float64)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Allocate from the start of a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -memory.ctypes.data % CACHE_LINE
    aligned: Array = memory[skip : skip + size].view(dtype)
    return aligned.reshape(shape)


class _StampedCache(FunctionCache):
    """Numba's disk cache, made safe against edits to a callee's file, damage and concurrent writers."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = b"".join(map(_hash_folder, source_folders(function)))
        cast(Any, self)._cache_file._source_stamp = (stamp, CHECKS_BOUNDS)
        self._lock = FileLock(Path(self.cache_path) / "kernels.lock")

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Numba's own method first imports all that compiling needs, which takes half a second.
        with self._lock:
            try:
                rtsys.initialize(target_context)
                loaded = cast(Any, self)._load_overload(signature, target_context)
            except Exception:  # A damaged entry can fail in any way; compiling afresh cures them all.
                self.flush()
                loaded = None
        if loaded is None:
            _warn_once("Compiling kernels for this CPU. This takes some seconds, once; they are cached afterwards.")
        return loaded

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with self._lock:
            super().save_overload(signature, compiled)


def source_folders(function: Callable[..., Any]) -> tuple[Path, Path]:
    """Where all the source lies that a kernel can call: its own top-level package, and core."""
    folder, depth = Path(function.__code__.co_filename).parent, function.__module__.count(".")
    return folder if depth <= 2 else folder.parents[depth - 3], Path(__file__).parent


def cache_folder(function: Callable[..., Any]) -> Path | None:
    """The writable folder in which Numba would cache the function, if there is one."""
    try:
        return Path(FunctionCache(function).cache_path)
    except RuntimeError:
        return None


@functools.cache
def _hash_folder(folder: Path) -> bytes:
    sources = (path.read_bytes() for path in sorted(folder.rglob("*.py")) if path.parent.name != "cuda")
    return hashlib.sha256(b"".join(filter(_MENTIONS_KERNELS.search, sources))).digest()


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)
