"""Carry a team's values between Dask workers, over their own ports and comms and with their security settings.

Each member keeps a comm open to each other one. The workers' event loops read and write; the scheduler has no part.
"""

import asyncio
import pickle
import queue
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from distributed.comm import connect
from distributed.protocol import to_serialize

from treekiln.cluster.errors import WorkerLost

OPERATION = "treekiln_wire"
CHECK_S = 0.25
LARGE_BYTES = 1 << 16  # Dask's workers hand such memory back at once, so each copy would be faulted in afresh.
CLOSED = None


class Traffic(NamedTuple):
    n_bytes: int = 0  # sent
    n_round_trips: int = 0  # values waited for


class _Inbox:
    def __init__(self) -> None:
        self.by_sender: defaultdict[int, queue.SimpleQueue[Any]] = defaultdict(queue.SimpleQueue)


_inboxes: WeakValueDictionary[tuple[str, int], _Inbox] = WeakValueDictionary()  # Only event loops add to it.


def accept_wires(dask_worker: Any) -> None:
    dask_worker.handlers[OPERATION] = _read_wire


async def _read_wire(comm: Any, job: str, sender: int, receiver: int) -> None:
    inbox = _inboxes.setdefault((job, receiver), _Inbox())
    arrivals = inbox.by_sender[sender]
    try:
        with suppress(OSError):
            while True:
                arrivals.put(await comm.read())
    finally:
        arrivals.put(CLOSED)


class DaskWires:
    """See `team.Wires`. `check` is called now and then while waiting, and may raise."""

    def __init__(self, worker: Any, job: str, rank: int, addresses: Sequence[str], check: Callable[[], None]) -> None:
        self.traffic = Traffic()
        self._worker, self._job, self._rank, self._addresses, self._check = worker, job, rank, addresses, check
        self._loop = worker.loop.asyncio_loop
        asyncio.run_coroutine_threadsafe(self._open(), self._loop).result()

    def send(self, rank: int, value: Any) -> None:
        apart: list[memoryview] = []

        def is_copied(buffer: pickle.PickleBuffer) -> bool:
            """Within one process a comm copies nothing, and the receiver would share the sender's memory."""
            if buffer.raw().nbytes < LARGE_BYTES or self._addresses[rank].startswith("inproc:"):
                return True
            apart.append(buffer.raw())
            return False

        head = pickle.dumps(value, pickle.HIGHEST_PROTOCOL, buffer_callback=is_copied)
        self.traffic = self.traffic._replace(n_bytes=self.traffic.n_bytes + len(head) + sum(map(len, apart)))
        message = {"head": head, "apart": list(map(to_serialize, apart))}  # Plain bytes cost Dask far less time.
        self._loop.call_soon_threadsafe(self._outboxes[rank].put_nowait, message)

    def receive(self, rank: int) -> Any:
        self.traffic = self.traffic._replace(n_round_trips=self.traffic.n_round_trips + 1)
        while True:
            self._check()
            with suppress(queue.Empty):
                content = self._inbox.by_sender[rank].get(timeout=CHECK_S)
                break
        if content is CLOSED:
            raise WorkerLost(f"The worker at {self._addresses[rank]} died, or cannot be reached from the others.")
        return pickle.loads(content["head"], buffers=content["apart"])

    def close(self) -> None:
        """What has been sent still arrives. After it, the others find this member gone."""
        for outbox in self._outboxes.values():
            with suppress(RuntimeError):  # The worker has closed its loop.
                self._loop.call_soon_threadsafe(outbox.put_nowait, CLOSED)

    async def _open(self) -> None:
        self._inbox = _inboxes.setdefault((self._job, self._rank), _Inbox())
        others = [rank for rank in range(len(self._addresses)) if rank != self._rank]
        self._outboxes: dict[int, asyncio.Queue[dict[str, Any] | None]] = {rank: asyncio.Queue() for rank in others}
        self._writers = [asyncio.create_task(self._write_wire(rank, self._inbox.by_sender[rank])) for rank in others]

    async def _write_wire(self, rank: int, replies: queue.SimpleQueue[Any]) -> None:
        try:
            comm = await connect(self._addresses[rank], **self._worker.connection_args)
            try:
                ends = {"job": self._job, "sender": self._rank, "receiver": rank}
                await comm.write({"op": OPERATION, "reply": False, **ends})
                while (content := await self._outboxes[rank].get()) is not CLOSED:
                    await comm.write(content)
            finally:
                await comm.close()
        except OSError:
            replies.put(CLOSED)
