"""Move arrays between the host and the GPU.

The driver copies ordinary memory through a pinned buffer on one thread, far below the speed of the bus. For large
arrays several threads fill one half of our own buffer while the other half travels.
"""

import functools
import threading
from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.cuda.driver import device_number, wait
from treekiln.core.cuda.memory import DeviceArray, copy, empty, pinned
from treekiln.core.threads import run_in_pieces

STAGE_BYTES, PIECE_BYTES = 1 << 24, 1 << 21


class _Stage:
    def __init__(self, size: int) -> None:
        self.lock, self._halves, self._turn = threading.Lock(), pinned((2, size), np.uint8), 0

    def next_half(self) -> Array:
        self._turn ^= 1
        return np.asarray(self._halves[self._turn])


@functools.cache
def _stage(_device: int, size: int) -> _Stage:
    return _Stage(size)


def upload(value: Any, n_threads: int = 1) -> Any:
    """Copy an array, or each array in a named tuple, to new memory."""
    if isinstance(value, tuple):
        return type(value)(*map(upload, value))
    target = empty(value.shape, value.dtype)
    send(target, value, n_threads)
    return target


def send(target: DeviceArray, source: Array, n_threads: int) -> None:
    """Fill the start of `target`. The source may change as soon as this returns."""
    source = np.ascontiguousarray(source)
    if source.nbytes < 2 * PIECE_BYTES:
        copy(target, source, source.nbytes)
        return
    stage, content = _stage(device_number(), STAGE_BYTES), np.frombuffer(source, np.uint8)
    with stage.lock:
        for start in range(0, len(content), STAGE_BYTES):
            half, part = stage.next_half(), content[start : start + STAGE_BYTES]
            _copy_on_host(half, part, n_threads)
            wait()  # For the other half, which is filled next.
            copy(target, half, len(part), target_start=start)


def download(source: DeviceArray, out: Array | None = None, n_threads: int = 1) -> Array:
    """Fill `out` from the start of `source`."""
    out = np.empty(source.shape, source.dtype) if out is None else out
    if out.nbytes < 2 * PIECE_BYTES:
        copy(out, source, out.nbytes)
        wait()
        return out
    stage, content = _stage(device_number(), STAGE_BYTES), np.frombuffer(out, np.uint8)
    with stage.lock:
        for start in range(0, len(content), STAGE_BYTES):
            half, part = stage.next_half(), content[start : start + STAGE_BYTES]
            copy(half, source, len(part), source_start=start)
            wait()
            _copy_on_host(part, half[: len(part)], n_threads)
    return out


def _copy_on_host(target: Array, source: Array, n_threads: int) -> None:
    run_in_pieces(
        lambda start, stop: np.copyto(target[start:stop], source[start:stop]), len(source), PIECE_BYTES, n_threads
    )
