"""Apply load from one event loop, and time every request.

In a closed loop each connection sends as soon as it has its answer. In an open loop requests are due at even
intervals, and each is timed from when it was due, so a stall counts against all the requests that it held up.
"""

import asyncio
import gc
import math
import os
import ssl
import time
from collections import deque
from contextlib import suppress
from itertools import cycle, takewhile
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import httptools
import uvloop

from treekiln.cli.loadtest.results import Results
from treekiln.core.errors import TreekilnError

CHECK_S = 0.05  # for timeouts, and for a server that refuses connections
MAX_IDLE_S = 4.3  # The server closes an idle connection from 5 s on, and a request sent just then would be lost.
TIMER_S = 2e-3  # The loop's timers count whole milliseconds, so a shorter wait is spent napping and polling.
WAKE_S, NAP_S, QUICK_REPLY_S = 2e-4, 5e-5, 5e-4


class Target(NamedTuple):
    host: str
    port: int
    is_tls: bool
    requests: list[bytes]


class Load(NamedTuple):
    n_connections: int
    seconds: float
    timeout_s: float
    rate: float | None = None


def measure(target: Target, load: Load) -> Results:
    gc.freeze()  # A full collection would look like the server's stall.
    return uvloop.run(_Run(target, load).measure())


class _Connection(asyncio.Protocol):
    transport: Any

    def __init__(self, run: "_Run") -> None:
        self._run, self._parser = run, httptools.HttpResponseParser(self)
        self.free_since, self.is_new, self.failure = 0.0, True, "connection closed"

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.abort("not HTTP")

    def on_message_complete(self) -> None:
        self._run.answered(self, self._parser.get_status_code(), self._parser.should_keep_alive())

    def abort(self, failure: str) -> None:
        self.failure = failure
        self.transport.abort()

    def connection_lost(self, _: Exception | None) -> None:
        self._run.lost(self)


class _Run:
    def __init__(self, target: Target, load: Load) -> None:
        self._target, self._load, self._requests = target, load, cycle(target.requests)
        self._tls = ssl.create_default_context() if target.is_tls else None
        self._results = Results(load.rate)
        self._results.slowest_by_second = [0.0] * math.ceil(load.seconds)
        self._free: deque[_Connection] = deque()
        self._asked: dict[_Connection, float] = {}  # with the time that its request counts from
        self._reconnecting: set[asyncio.Task[None]] = set()
        self._n_sent, self._n_planned = 0, math.ceil(round(load.seconds * (load.rate or 0), 6))
        self._start = self._end = self._last_sent = self._last_answer = math.inf
        self._is_pacing = self._is_over = False

    async def measure(self) -> Results:
        self._loop, results = asyncio.get_running_loop(), self._results
        try:
            for _ in range(self._load.n_connections):
                self._free.append(await self._connect())
        except OSError as error:
            self._finish()
            problem = f"Cannot open connection {len(self._free) + 1}: {str(error) or 'it timed out'}."
            raise TreekilnError(f"{problem} Check the server, or lower --connections.") from None
        ran, waited = time.thread_time(), _seconds_without_a_core()
        self._start = self._last_answer = perf_counter()
        self._end = self._start + self._load.seconds
        self._send_what_is_due()
        while perf_counter() < self._end or self._asked or self._n_sent < self._n_planned:
            await asyncio.sleep(CHECK_S)
            self._expire()
            self._renew_idle()
        results.waited_seconds = _seconds_without_a_core() - waited
        results.busy_seconds = time.thread_time() - ran + results.waited_seconds
        results.seconds = max(self._end, self._last_answer) - self._start
        self._finish()
        return results

    def _finish(self) -> None:
        self._is_over = True
        for connection in self._free:
            connection.transport.abort()

    def answered(self, connection: _Connection, status: int, stays_open: bool) -> None:
        now, since = perf_counter(), self._asked.pop(connection, None)
        if since is None:  # A server may say why it closes an idle connection.
            return
        if status != 200:
            self._results.errors[f"HTTP {status}"] += 1
        elif now - since > self._load.timeout_s:
            self._time_out(since, now)
        else:
            self._results.n_answered += 1
            self._time(since, now)
        self._last_answer = now
        if stays_open:
            connection.is_new = False
            self._release(connection)
        else:
            connection.transport.close()

    def lost(self, connection: _Connection) -> None:
        if self._is_over:
            return
        if self._asked.pop(connection, None) is not None:
            self._results.errors[connection.failure] += 1
        with suppress(ValueError):
            self._free.remove(connection)
        task = self._loop.create_task(self._reconnect())
        self._reconnecting.add(task)
        task.add_done_callback(self._reconnecting.discard)

    async def _connect(self) -> _Connection:
        host, port = self._target[:2]
        async with asyncio.timeout(self._load.timeout_s):
            return (await self._loop.create_connection(lambda: _Connection(self), host, port, ssl=self._tls))[1]

    async def _reconnect(self) -> None:
        while True:
            try:
                return self._release(await self._connect())
            except OSError:
                self._results.errors["cannot connect"] += 1
                await asyncio.sleep(CHECK_S)

    def _release(self, connection: _Connection) -> None:
        connection.free_since = perf_counter()
        self._free.append(connection)
        self._send_what_is_due()

    def _send_what_is_due(self) -> None:
        rate, free = self._load.rate, self._free
        while free:
            since = now = perf_counter()
            if rate is None:
                if now >= self._end:
                    return
            elif self._n_sent == self._n_planned:
                return
            elif (since := self._start + self._n_sent / rate) > now:
                if not self._is_pacing:
                    self._is_pacing = True
                    self._loop.call_soon(self._pace, rate)
                return
            connection = free.popleft()
            if connection.transport.is_closing():
                continue
            if rate is not None:
                self._n_sent += 1
                self._results.n_queued += connection.free_since > since
                self._results.own_delays.add(now - max(since, connection.free_since))
            self._asked[connection], self._last_sent = since, now
            connection.transport.write(next(self._requests))

    def _pace(self, rate: float) -> None:
        now = perf_counter()
        wait = self._start + self._n_sent / rate - now
        if wait <= 0 or self._is_over:
            self._is_pacing = False
            self._send_what_is_due()
        elif wait > 2 * TIMER_S:
            self._loop.call_later(wait - TIMER_S, self._pace, rate)
        else:
            # The server may need this core. A nap must not delay the reading of a quick reply.
            if wait > WAKE_S and (not self._asked or now - self._last_sent > QUICK_REPLY_S):
                time.sleep(NAP_S if self._asked else wait - WAKE_S)
            else:
                os.sched_yield()
            self._loop.call_soon(self._pace, rate)

    def _expire(self) -> None:
        """Requests that were never sent time out too."""
        now, rate = perf_counter(), self._load.rate
        oldest = now - self._load.timeout_s
        for connection in [each for each, since in self._asked.items() if since < oldest]:
            self._time_out(self._asked.pop(connection), now)
            connection.transport.abort()
        if rate is not None:
            n_expired = min(self._n_planned, math.ceil((oldest - self._start) * rate)) - self._n_sent
            if n_expired > 0:
                self._time_out(self._start + self._n_sent / rate, now, n_expired)
                self._n_sent += n_expired
                self._results.n_queued += n_expired

    def _renew_idle(self) -> None:
        """The server's clock starts with the first reply, and `lost` opens the next connection."""
        oldest = perf_counter() - MAX_IDLE_S
        for connection in takewhile(lambda each: each.free_since < oldest, self._free):
            if not connection.is_new:
                connection.transport.close()

    def _time_out(self, since: float, now: float, count: int = 1) -> None:
        self._results.errors["timeout"] += count
        self._time(since, now, count)

    def _time(self, since: float, now: float, count: int = 1) -> None:
        self._results.latencies.add(now - since, count)
        slowest = self._results.slowest_by_second
        second = min(int(since - self._start), len(slowest) - 1)
        if now - since > slowest[second]:
            slowest[second] = now - since


def _seconds_without_a_core() -> float:
    """How long this thread has been ready to run but could not. Only Linux tells."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    except OSError:
        return 0.0
