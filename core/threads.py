"""One thread pool for all kernels, sized to the CPUs that this process may really use."""

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from numbers import Integral
from pathlib import Path

from treekiln.core.errors import ParameterError, quote

MAX_THREADS = 256


@functools.cache
def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The affinity mask's size, or the container's CPU quota where that is lower."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    mounts = [cgroup, cgroup / "cpu", cgroup / "cpu,cpuacct"]
    quotas = (_cpu_quota(mount / group) for group in _own_groups(membership) for mount in mounts)
    return min(cpus, MAX_THREADS, *filter(None, quotas))


def _own_groups(membership: Path) -> set[Path]:
    """Under systemd, or in a container that sees the host's groups, the quota is on ours or on one above it."""
    groups = {Path()}
    with suppress(OSError, ValueError):
        for _, controllers, path in (line.split(":", 2) for line in membership.read_text().splitlines()):
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                groups |= {own, *own.parents}
    return groups


def _cpu_quota(group: Path) -> int | None:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, then v1
        try:
            quota, period = map(int, " ".join((group / file).read_text() for file in files).split())
        except (OSError, ValueError):  # Another layout, or "max".
            continue
        if quota > 0 and period > 0:
            return math.ceil(quota / period)
    return None


def thread_count(threads: int | None) -> int:
    if threads is None:
        return usable_cpus()
    if (type(threads) is not int and not isinstance(threads, Integral)) or not 1 <= threads <= MAX_THREADS:
        message = f"threads is {quote(threads)}. Give a number from 1 to {MAX_THREADS}, or None for every usable CPU."
        raise ParameterError(message, "threads")
    return int(threads)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="treekiln")  # Threads start only when needed.


os.register_at_fork(after_in_child=_pool.cache_clear)  # A forked child inherits the pool but not its threads.


def start_on_pool(work: Callable[[int], object], thread: int) -> Future[object]:
    return _pool().submit(work, thread)


def run_on_threads(work: Callable[[int], object], n_threads: int) -> None:
    """Call `work(0)` here and `work(1)`, ... on the pool, and return when all have finished."""
    if n_threads == 1:
        work(0)
        return
    futures: list[Future[object]] = []
    try:
        try:
            futures.extend(start_on_pool(work, thread) for thread in range(1, n_threads))
        finally:
            work(0)  # Even when interrupted: threads that have started may be waiting for this one.
    finally:
        wait(futures)
    for future in futures:
        future.result()


def run_in_pieces(work: Callable[[int, int], object], size: int, piece: int, n_threads: int) -> None:
    """Call `work(start, stop)` for each piece of `range(size)`. Threads take the next piece as they come free."""
    starts = iter(range(0, size, piece))

    def take_pieces(_: int) -> None:
        try:
            for start in starts:
                work(start, min(start + piece, size))
        finally:
            for _ in starts:  # After an error or Ctrl-C, leave the other threads nothing to start.
                pass

    run_on_threads(take_pieces, max(1, min(n_threads, -(-size // piece))))
