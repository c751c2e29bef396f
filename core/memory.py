"""How much memory this machine, or this container, has left, and how a process takes and returns it."""

import ctypes
import mmap
from pathlib import Path

import numpy as np
import psutil

_LIBC = ctypes.CDLL(None)
# A limit, the use and, in memory.stat, the cached files that can be dropped: cgroup v2, then v1.
_LAYOUTS = (
    ("memory.max", "memory.current", "memory.stat", ("inactive_file", "active_file")),
    (
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        ("total_inactive_file", "total_active_file"),
    ),
)


def release_freed_memory() -> None:
    """Loading a model takes many times its size for a moment, which glibc would keep for this process."""
    if trim := getattr(_LIBC, "malloc_trim", None):
        trim(0)


def untouched_bytes(size: int) -> bytes:
    """Zeros that take memory only once they are written. In huge pages they are far quicker to fill and to free."""
    zeros = bytes(size)
    if advice := getattr(mmap, "MADV_HUGEPAGE", None):
        address = np.frombuffer(zeros, np.uint8).ctypes.data
        _LIBC.madvise(ctypes.c_void_p(address & -mmap.PAGESIZE), ctypes.c_size_t(size), advice)
    return zeros


def free_bytes(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    free = int(psutil.virtual_memory().available)
    for limit_file, use_file, statistics_file, cached in _LAYOUTS:
        try:
            limit, used = (int((cgroup / file).read_text()) for file in (limit_file, use_file))
            statistics = dict(map(str.split, (cgroup / statistics_file).read_text().splitlines()))
        except (OSError, ValueError):  # Another layout, or "max".
            continue
        free = min(free, limit - used + sum(int(statistics.get(name, 0)) for name in cached))
    return free
