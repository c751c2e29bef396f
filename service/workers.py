"""The further processes of `--workers N`. They share the first one's socket, and it replaces any that dies."""

import logging
import subprocess
import sys
import threading
from typing import Any

import orjson

from treekiln.service.bulletin import Bulletin

CHECK_S = 0.5

log = logging.getLogger("treekiln")


class Workers(threading.Thread):
    """`briefing` is what worker.py needs, besides the worker's number."""

    def __init__(self, count: int, briefing: dict[str, Any], bulletin: Bulletin) -> None:
        super().__init__(name="workers", daemon=True)
        self._count, self._briefing, self._bulletin, self._stopping = count, briefing, bulletin, threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        processes = {number: self._spawn(number) for number in range(1, self._count)}
        while not self._stopping.wait(CHECK_S):
            for number, process in processes.items():
                if process.poll() is not None:
                    log.error("Worker %d ended with status %d, and is being replaced.", number, process.returncode)
                    self._bulletin.mark_absent(number)
                    process.communicate()
                    processes[number] = self._spawn(number)
        for process in processes.values():
            process.terminate()
        for number, process in processes.items():
            process.wait()
            self._bulletin.mark_absent(number)  # A job that is just finishing must not wait for its answer.

    def _spawn(self, number: int) -> "subprocess.Popen[bytes]":
        command = [sys.executable, "-P", "-m", "treekiln.service.worker"]
        process = subprocess.Popen(
            command, 0, stdin=subprocess.PIPE, pass_fds=[self._briefing["socket"]], process_group=0
        )
        assert process.stdin is not None
        process.stdin.write(orjson.dumps({**self._briefing, "number": number}, option=orjson.OPT_APPEND_NEWLINE))
        return process
