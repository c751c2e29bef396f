"""The server's handle on its training process, which starts on first use and is reused."""

import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson
import psutil

from treekiln.service.errors import JobError

POLL_S = 0.02


class TrainingProcess:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._channel = socket.socket(socket.AF_UNIX)

    def run(self, order: dict[str, Any]) -> Iterator[dict[str, Any] | None]:
        """The process's messages, and None every POLL_S without one. They end only if the process dies."""
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._channel, other_end = socket.socketpair()
            with other_end:  # -P keeps the working directory's files from being imported.
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "treekiln.service.trainee"], stdin=other_end.fileno()
                )
        with suppress(ConnectionError):
            self._channel.sendall(orjson.dumps(order, option=orjson.OPT_APPEND_NEWLINE))
            unread, arrivals = b"", select.poll()
            arrivals.register(self._channel, select.POLLIN)
            while True:
                if not arrivals.poll(1000 * POLL_S):
                    yield None
                elif received := self._channel.recv(1 << 20):
                    *lines, unread = (unread + received).split(b"\n")
                    yield from map(orjson.loads, lines)
                else:
                    return

    def memory_bytes(self) -> int:
        with suppress(psutil.Error):
            return int(psutil.Process(self._process.pid).memory_info().rss) if self._process else 0
        return 0

    def cause_of_death(self) -> JobError:
        status = self._process and self._process.wait()
        if status == -signal.SIGKILL:
            return JobError("The training process was killed, most likely for lack of memory. Train on fewer rows.")
        return JobError(f"The training process ended with status {status}. The server's log has the cause.")

    def stop(self) -> None:
        self._channel.close()
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None
