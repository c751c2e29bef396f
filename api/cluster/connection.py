"""Reach a cluster, and wait for it without ever hanging on a worker that is gone."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import Any

from treekiln.cluster.errors import ClusterError, WorkerLost
from treekiln.core.errors import ParameterError, quote

CONNECT_S = 10
CHECK_S = 0.5
SILENCE_S = 30  # The scheduler itself waits five minutes for a heartbeat.


def require_dask() -> Any:
    try:
        import dask.dataframe  # noqa: F401
        import distributed
    except ImportError:
        raise ParameterError("A cluster needs Dask. Install it with: pip install 'treekiln[dask]'", "cluster") from None
    return distributed


@contextmanager
def connected(cluster: Any) -> Iterator[Any]:
    """The Dask client for a client, a cluster object or a scheduler's address. For None, the current one."""
    distributed = require_dask()
    if cluster is None:
        try:
            cluster = distributed.default_client()
        except ValueError:
            cure = "Give `cluster` a Dask client or a scheduler's address, or call compute() on the table."
            raise ParameterError(f"A Dask table is trained on where it lies. {cure}", "cluster") from None
    if isinstance(cluster, distributed.Client):
        if cluster.status != "running" or cluster.asynchronous:
            raise ParameterError("The Dask client is closed or asynchronous. Give an open, plain one.", "cluster")
        yield cluster
        return
    if not (isinstance(cluster, str) and cluster) and not hasattr(cluster, "scheduler_address"):
        raise ParameterError(f"`cluster` is {quote(cluster)}. Give a Dask client or a scheduler's address.", "cluster")
    try:
        client = distributed.Client(cluster, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError):
        problem = f"No Dask scheduler answers at {quote(cluster)}."
        raise ClusterError(f"{problem} Give its address, as in tcp://host:8786.", "cluster") from None
    with client:
        yield client


class Watch:
    """Runs a client's calls in the background, and meanwhile keeps an eye on the workers."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.needed: Collection[str] = ()  # the workers whose loss ends the wait
        self._heard: dict[str, tuple[float, float]] = {}  # each worker's last heartbeat, and when that was news
        self._checked = self._staffed = time.monotonic()

    def start(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Future[Any]:
        """Never cancel the call: a client's gathers share their requests, so later ones would be cancelled too."""

        async def call() -> Any:
            return await method(*arguments, **options)  # On its own loop, a client's methods do not block.

        return asyncio.run_coroutine_threadsafe(call(), self.client.loop.asyncio_loop)

    def call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        started = self.start(method, *arguments, **options)
        self.wait_for_any([started])
        return started.result()

    def wait_for_any(self, calls: Collection[Future[Any]]) -> None:
        while not wait(calls, CHECK_S, FIRST_COMPLETED).done:
            self.check()
        if time.monotonic() - self._checked > CHECK_S:
            self.check()

    def workers(self) -> list[str]:
        """Waits a while for at least one."""
        while not (workers := self.check()):
            time.sleep(CHECK_S)
        return workers

    def check(self) -> list[str]:
        if self.client.status != "running":
            raise ClusterError("The connection to the Dask scheduler is lost. See its log, and start again.")
        workers, now = self.client.scheduler_info(n_workers=-1).get("workers", {}), time.monotonic()
        self._checked, self._staffed = now, now if workers else self._staffed
        if lost := [address for address in self.needed if address not in workers]:
            raise WorkerLost(f"The worker at {lost[0]} died.")
        if now - self._staffed > SILENCE_S:
            raise ClusterError(
                f"The cluster has had no workers for {SILENCE_S} seconds. Start some, or see their logs."
            )
        for address, worker in workers.items():
            if self._heard.get(address, (None,))[0] != worker["last_seen"]:
                self._heard[address] = worker["last_seen"], now
            elif now - self._heard[address][1] > SILENCE_S:
                problem = f"The worker at {address} has not been heard from for {SILENCE_S} seconds."
                raise ClusterError(f"{problem} Restart or remove it, and start again.")
        return sorted(workers)
