"""A SQLite file that any thread may use, with errors that an operator can act on."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from treekiln.core.errors import FileError

BUSY_TIMEOUT_S = 30


@contextmanager
def explaining_failure(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        cure = "Check that it is a folder that this user may write, with room to spare."
        raise FileError(f"Cannot use the store {str(folder)!r}: {error}. {cure}") from None


class Database:
    """It keeps SQLite's rollback journal: unlike a write-ahead log, that lets other machines read the file."""

    def __init__(self, path: Path, read_only: bool = False) -> None:
        self._path, self._lock = path, threading.RLock()
        with explaining_failure(path.parent):
            address = f"{path.as_uri()}?mode={'ro' if read_only else 'rwc'}"
            self._connection = sqlite3.connect(
                address, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True
            )
            self._connection.execute("PRAGMA synchronous = EXTRA")

    def query(self, statement: str, *values: Any) -> list[Any]:
        with self._lock, explaining_failure(self._path.parent):
            return self._connection.execute(statement, values).fetchall()

    @contextmanager
    def transaction(self, writes: bool = True) -> Iterator[None]:
        with self._lock, explaining_failure(self._path.parent), self._connection:
            self._connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield

    def close(self) -> None:
        with self._lock:
            self._connection.close()
