"""Work on the next parts of a file, or columns of a table, while the caller uses the last."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from treekiln.core.threads import usable_cpus

MAX_THREADS = 16  # Each holds a part in memory.

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on threads. Results, and errors of `work`, come in order."""
    items, n_threads = iter(items), min(usable_cpus(), MAX_THREADS)
    first = list(islice(items, 2))
    if len(first) < 2 or n_threads == 1:
        yield from map(work, chain(first, items))
        return
    with ThreadPoolExecutor(n_threads) as pool:
        started: deque[Future[Result]] = deque(pool.submit(work, first.pop(0)) for _ in range(2))
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > n_threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
