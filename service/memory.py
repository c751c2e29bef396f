"""How much memory this machine, or this container, has left, and giving some back."""

import ctypes
from pathlib import Path

import psutil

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
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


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
