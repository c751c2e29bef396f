"""The server's handle on the playground's process, which starts on first use.

On a thread, the trainer's imports and its Python would hold the GIL against predictions.
"""

import asyncio
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from treekiln.playground.messages import Knobs
from treekiln.service.errors import JobError, OverloadedError

MAX_WAITING = 32


class Playground:
    def __init__(self) -> None:
        self._thread, self._n_waiting = ThreadPoolExecutor(1, "playground"), 0
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    async def run(self, knobs: Knobs) -> bytes:
        """The result, as JSON, of the experiment that these knobs belong to."""
        if self._n_waiting >= MAX_WAITING:
            raise OverloadedError
        self._n_waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(self._ask, knobs))
        finally:
            self._n_waiting -= 1

    def _ask(self, knobs: Knobs) -> bytes:
        for _ in range(2):  # The process ends when it has been idle for long.
            process, channel = self._running = self._running or _start()
            with suppress(ConnectionError), channel.makefile("rb") as answers:
                channel.sendall(f"{type(knobs).__name__} {knobs.model_dump_json()}\n".encode())
                if (answer := answers.readline()).endswith(b"\n"):
                    return answer
            self._running = None
            channel.close()
            process.wait()
        raise JobError("The playground's process ended before it had answered. The server's log has the cause.")


def _start() -> tuple[subprocess.Popen[bytes], socket.socket]:
    """The process ends when the channel closes, and so with the server."""
    channel, other_end = socket.socketpair()
    with other_end:  # -P keeps the working directory's files from being imported.
        command = [sys.executable, "-P", "-m", "treekiln.service.experimenter"]
        return subprocess.Popen(command, stdin=other_end.fileno()), channel
