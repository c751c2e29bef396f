"""Bound the work that waits in one process, so that overload gets a quick 503 and not a growing queue."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from treekiln.core.threads import usable_cpus
from treekiln.service.errors import OverloadedError
from treekiln.service.settings import MIB, Settings

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
BODIES_IN_MEMORY = 4  # of the largest size
SMALL_BODY_BYTES = 32_000  # It takes about a millisecond to parse, and is never turned away.


class Admission:
    """Only the event loop's thread may use it."""

    def __init__(self, settings: Settings) -> None:
        self.n_threads = max(1, usable_cpus() // settings.workers)
        self._free_places = settings.max_pending
        self._free_bytes = MIB * max(BODIES_IN_MEMORY * settings.max_request_mb, settings.max_model_mb)
        self._threads = ThreadPoolExecutor(self.n_threads + 1, "scoring")

    @contextmanager
    def holding(self) -> Iterator[Callable[[int], None]]:
        """Give a function that reserves bytes of body, until the block ends."""
        held = 0

        def reserve(size: int) -> None:
            nonlocal held
            if size > self._free_bytes and held + size > SMALL_BODY_BYTES:
                raise OverloadedError
            self._free_bytes -= size
            held += size

        try:
            yield reserve
        finally:
            self._free_bytes += held

    async def run(
        self, work: Callable[Arguments, Result], *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> Result:
        if not self._free_places:
            raise OverloadedError
        self._free_places -= 1
        try:
            return await asyncio.wrap_future(self._threads.submit(work, *arguments, **options))
        finally:
            self._free_places += 1
