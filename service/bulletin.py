"""How one server's processes keep in step: a few counters in shared memory, and one notice at a time."""

import mmap
import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

GENERATION, NOTICE, FIRST_ANSWER = range(3)
ABSENT = -1  # in place of the last notice that a process has answered
POLL_S, PATIENCE_S = 0.02, 30


class Bulletin:
    """A lone process has no folder, and nobody to tell."""

    def __init__(self, folder: Path | None = None, n_processes: int = 1, number: int = 0) -> None:
        self.folder, self.number = folder, number
        size = 8 * (FIRST_ANSWER + n_processes)
        if folder is None:
            self._counters = memoryview(bytearray(size)).cast("q")
            return
        with (folder / "counters").open("a+b") as file:
            file.truncate(size)
            self._counters = memoryview(mmap.mmap(file.fileno(), size)).cast("q")
        for process in range(n_processes) if number == 0 else ():
            self.mark_absent(process)

    @property
    def generation(self) -> int:
        """How often the store has changed. Every request compares it, which is a single load."""
        return self._counters[GENERATION]

    def count_change(self) -> None:
        """Call it under the store's lock."""
        self._counters[GENERATION] += 1

    def mark_absent(self, number: int) -> None:
        self._counters[FIRST_ANSWER + number] = ABSENT

    def post(self, notice: str) -> None:
        """Return when every process that is listening has acted on the notice, this one included."""
        if self.folder is None:
            return
        with FileLock(self.folder / "notice.lock"):
            (self.folder / "notice").write_text(notice)
            self._counters[NOTICE] += 1
            deadline, done = time.monotonic() + PATIENCE_S, {self._counters[NOTICE], ABSENT}
            while not done.issuperset(self._counters[FIRST_ANSWER:].tolist()) and time.monotonic() < deadline:
                time.sleep(POLL_S / 4)

    def answer(self, act: Callable[[str], object]) -> None:
        """Act on the notice, if there is a new one. A listening process calls this every POLL_S."""
        latest, answered = self._counters[NOTICE], self._counters[FIRST_ANSWER + self.number]
        try:
            if self.folder is not None and answered not in (latest, ABSENT):
                act((self.folder / "notice").read_text())
        finally:
            self._counters[FIRST_ANSWER + self.number] = latest
