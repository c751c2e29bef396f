"""The folder that keeps models: a file per version, and a SQLite index of versions and aliases.

A file is whole on disk before the index names it, and leaves the index before it is removed, so a crash at any
moment loses nothing that was acknowledged. docs/model-file.md describes the layout.
"""

import json
import secrets
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from treekiln.core.errors import FileError, NotFoundError, listing, quote, suggestion
from treekiln.core.files import replacing
from treekiln.service.references import LATEST, LIVE, Reference

STORE_FORMAT = 1

# A deleted version keeps its row, without a file, so that its number is never used again.
_TABLES = f"""
BEGIN;
CREATE TABLE versions (
    name TEXT NOT NULL, version INTEGER NOT NULL, file TEXT, digest TEXT NOT NULL, created TEXT NOT NULL,
    summary TEXT NOT NULL, PRIMARY KEY (name, version)
);
CREATE TABLE aliases (name TEXT NOT NULL, alias TEXT NOT NULL, version INTEGER NOT NULL, PRIMARY KEY (name, alias));
PRAGMA user_version = {STORE_FORMAT};
COMMIT;
"""


class Version(NamedTuple):
    name: str
    number: int
    path: Path
    created: str
    summary: dict[str, Any]  # What a listing shows without opening the file.


class Entry(NamedTuple):
    """All that is stored under one name."""

    versions: dict[int, Version]
    aliases: dict[str, int]


class Store:
    """One thread at a time may change it. Any may read `entries`, which a change replaces as a whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.uploads, self._files = self.folder / "uploads.tmp", self.folder / "models"
        self._lock = FileLock(self.folder / "store.lock", thread_local=False)
        self.entries: dict[str, Entry] = {}
        with self._explaining_failure():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                raise FileError(f"Another server is using {str(folder)!r}. Stop it, or give another --store.") from None
            self._index = sqlite3.connect(self.folder / "index.sqlite", check_same_thread=False)
            self._prepare()

    def close(self) -> None:
        self._index.close()
        self._lock.release()

    def entry(self, name: str) -> Entry:
        entries = self.entries
        if name not in entries:
            others = f"The models are {listing(entries)}." if entries else "Train one at /train, or upload one."
            raise NotFoundError(f"There is no model {quote(name)}.{suggestion(name, entries)} {others}", "model")
        return entries[name]

    def resolve(self, reference: Reference) -> Version:
        name, number, alias = reference
        versions, aliases = self.entry(name)
        if number is None:
            number = max(versions) if alias == LATEST else aliases.get(alias or LIVE)
        if number is None:
            raise NotFoundError(f"{name} has no alias {quote(alias)}. It has {listing([*aliases, LATEST])}.", "model")
        if number not in versions:
            raise NotFoundError(f"{name} has no version {number}. It has {listing(reversed(versions))}.", "model")
        return versions[number]

    def has_held(self, name: str, digest: str) -> bool:
        """Whether a model that still exists has, or once had, a version made from this content."""
        query = "SELECT 1 FROM versions WHERE name = ? AND digest = ?"
        with self._explaining_failure():
            return name in self.entries and self._index.execute(query, (name, digest)).fetchone() is not None

    def next_version(self, name: str, summary: dict[str, Any]) -> Version:
        with self._explaining_failure():
            (last,) = self._index.execute("SELECT max(version) FROM versions WHERE name = ?", (name,)).fetchone()
        number = (last or 0) + 1
        # The random part keeps names apart on file systems that ignore letter case.
        path = self._files / f"{name}.{number}.{secrets.token_hex(4)}.tkm"
        return Version(name, number, path, datetime.now(UTC).isoformat(timespec="seconds"), summary)

    def add(self, version: Version, content: bytes, digest: str, live: bool) -> None:
        with replacing(version.path) as file:
            file.write(content)
        row = (version.name, version.number, version.path.name, digest, version.created, json.dumps(version.summary))
        with self._changing(version.name):
            self._index.execute("INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?)", row)
            if live:
                self._point(LIVE, version)

    def set_alias(self, alias: str, version: Version) -> None:
        with self._changing(version.name):
            self._point(alias, version)

    def remove_alias(self, name: str, alias: str) -> None:
        with self._changing(name):
            self._index.execute("DELETE FROM aliases WHERE name = ? AND alias = ?", (name, alias))

    def remove(self, name: str, versions: list[Version]) -> None:
        """Remove versions, with the aliases that point to them."""
        keys = [(name, version.number) for version in versions]
        with self._changing(name):
            self._index.executemany("DELETE FROM aliases WHERE name = ? AND version = ?", keys)
            self._index.executemany(
                "UPDATE versions SET file = NULL, summary = '{}' WHERE name = ? AND version = ?", keys
            )
        with self._explaining_failure():
            for version in versions:
                version.path.unlink(missing_ok=True)

    def _prepare(self) -> None:
        (store_format,) = self._index.execute("PRAGMA user_version").fetchone()
        if store_format > STORE_FORMAT:
            raise FileError(
                f"The store has format {store_format}; this release reads {STORE_FORMAT}. Upgrade treekiln."
            )
        if store_format == 0:
            self._index.executescript(_TABLES)
        self._index.execute("PRAGMA synchronous = EXTRA")
        shutil.rmtree(self.uploads, ignore_errors=True)
        for folder in (self.uploads, self._files):
            folder.mkdir(exist_ok=True)
        for partial in self._files.glob(".*.partial"):
            partial.unlink()
        names = self._index.execute("SELECT DISTINCT name FROM versions WHERE file IS NOT NULL").fetchall()
        self.entries = {name: self._read_entry(name) for (name,) in names}

    def _point(self, alias: str, version: Version) -> None:
        self._index.execute("REPLACE INTO aliases VALUES (?, ?, ?)", (version.name, alias, version.number))

    def _read_entry(self, name: str) -> Entry:
        query = "SELECT version, file, created, summary FROM versions WHERE name = ? AND file IS NOT NULL ORDER BY 1"
        versions = {
            number: Version(name, number, self._files / file, created, json.loads(summary))
            for number, file, created, summary in self._index.execute(query, (name,))
        }
        return Entry(versions, dict(self._index.execute("SELECT alias, version FROM aliases WHERE name = ?", (name,))))

    @contextmanager
    def _changing(self, name: str) -> Iterator[None]:
        with self._explaining_failure():
            with self._index:
                yield
            entries = self.entries | {name: self._read_entry(name)}
        self.entries = {name: entry for name, entry in entries.items() if entry.versions}

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            cure = "Check that it is a writable folder with room to spare."
            raise FileError(f"Cannot use the store {str(self.folder)!r}: {error}. {cure}") from None
