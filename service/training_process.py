"""The server's handle on its training process, which starts on first use and is reused."""

import asyncio
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from treekiln.service.errors import JobError

MAX_LINE_BYTES = 1 << 28  # An error names a column, however long its name.


class TrainingProcess:
    def __init__(self) -> None:
        self._process: Process | None = None

    async def run(self, order: dict[str, Any], on_progress: Callable[[dict[str, Any]], None]) -> dict[str, Any]:
        """Return the error as JSON, or {} once the model is written. Cancelling this call ends the process."""
        try:
            if self._process is None or self._process.returncode is not None:
                # -P keeps the working directory's files from being imported.
                command = (sys.executable, "-P", "-m", "treekiln.service.worker")
                self._process = await asyncio.create_subprocess_exec(
                    *command, stdin=PIPE, stdout=PIPE, limit=MAX_LINE_BYTES
                )
            process = self._process
            assert process.stdin is not None
            assert process.stdout is not None
            process.stdin.write(orjson.dumps(order, option=orjson.OPT_APPEND_NEWLINE))
            while (line := await process.stdout.readline()).endswith(b"\n"):
                message: dict[str, Any] = orjson.loads(line)
                if "progress" not in message:
                    return message
                on_progress(message["progress"])
        except BaseException:
            await self.stop()
            raise
        if await process.wait() == -signal.SIGKILL:
            raise JobError("The training process was killed, most likely for lack of memory. Train on fewer rows.")
        raise JobError(f"The training process ended with status {process.returncode}. The server's log has the cause.")

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
