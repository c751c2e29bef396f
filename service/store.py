"""The folder that keeps models: a file per version, and a SQLite index of versions and aliases.

A file is whole on disk before the index names it, and leaves the index before it is removed, so a crash at any
moment loses nothing that was acknowledged. docs/model-file.md describes the layout.
"""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from treekiln.core.errors import FileError
from treekiln.core.files import replacing
from treekiln.service.catalog import Catalog, Entry, Version
from treekiln.service.database import Database, explaining_failure
from treekiln.service.references import LIVE

STORE_FORMAT = 1

_TABLES = (
    # A deleted version keeps its row, without a file, so that its number is never used again.
    "versions (name TEXT, version INTEGER, file TEXT, digest TEXT, created TEXT, summary TEXT, "
    "PRIMARY KEY (name, version))",
    # An alias points where its last move that has not been undone put it.
    "moves (id INTEGER PRIMARY KEY, name TEXT, alias TEXT, version INTEGER, made TEXT, undone TEXT)",
)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Store:
    """Any thread of any process may read it. Changes are made under `changing`."""

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        self.folder, self.read_only = folder.absolute(), read_only
        self.uploads, self._files = self.folder / "uploads.tmp", self.folder / "models"
        self.changing = FileLock(self.folder / "change.lock")

    @cached_property
    def _index(self) -> Database:
        return Database(self.folder / "index.sqlite", self.read_only)

    @contextmanager
    def as_only_writer(self) -> Iterator[None]:
        """Create the store if need be, clear what a crash left, and keep other servers out meanwhile."""
        lock = FileLock(self.folder / "store.lock")
        with explaining_failure(self.folder):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                cure = "Stop it, give another --store, or follow it with --read-only."
                raise FileError(f"Another server is writing to {str(self.folder)!r}. {cure}") from None
            self._prepare()
        with closing(self._index):
            yield
        lock.release()

    def read(self) -> Catalog:
        catalog = Catalog()
        if self._format() == 0:
            return catalog
        with self._index.transaction(writes=False):
            query = "SELECT name, version, file, created, summary FROM versions WHERE file IS NOT NULL ORDER BY 1, 2"
            for name, number, file, created, summary in self._index.query(query):
                version = Version(name, number, self._files / file, created, json.loads(summary))
                catalog.setdefault(name, Entry({}, {})).versions[number] = version
            query = "SELECT name, alias, version, max(id) FROM moves WHERE undone IS NULL GROUP BY name, alias"
            for name, alias, number, _ in self._index.query(query):
                catalog[name].aliases[alias] = number
        return catalog

    def stamp(self) -> Any:
        """It differs once another process has changed the store."""
        return self._format() and self._index.query("PRAGMA data_version")

    def history(self, name: str) -> list[dict[str, Any]]:
        """The moves of a model's aliases, oldest first."""
        rows = self._index.query("SELECT alias, version, made, undone FROM moves WHERE name = ? ORDER BY id", name)
        return [dict(zip(("alias", "version", "made", "undone"), row, strict=True)) for row in rows]

    def has_held(self, name: str, digest: str) -> bool:
        return bool(self._index.query("SELECT 1 FROM versions WHERE name = ? AND digest = ?", name, digest))

    def next_version(self, name: str, summary: dict[str, Any]) -> Version:
        ((last,),) = self._index.query("SELECT coalesce(max(version), 0) FROM versions WHERE name = ?", name)
        # The random part keeps names apart on file systems that ignore letter case.
        return Version(name, last + 1, self._files / f"{name}.{last + 1}.{secrets.token_hex(4)}.tkm", now(), summary)

    @contextmanager
    def adding(self, version: Version, content: bytes, digest: str, live: bool) -> Iterator[None]:
        """The file is there within the block, and is indexed when that ends."""
        with replacing(version.path) as file:
            file.write(content)
        try:
            yield
            with self._index.transaction():
                row = (*version[:2], version.path.name, digest, version.created, json.dumps(version.summary))
                self._index.query("INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?)", *row)
                if live:
                    self.move_alias(LIVE, version)
        except FileError:
            if not self._index.query("SELECT 1 FROM versions WHERE file = ?", version.path.name):
                version.path.unlink()
            raise

    def move_alias(self, alias: str, version: Version) -> None:
        self._index.query(
            "INSERT INTO moves VALUES (NULL, ?, ?, ?, ?, NULL)", version.name, alias, version.number, now()
        )

    def undo_moves_since(self, alias: str, version: Version) -> None:
        standing = "name = ?1 AND alias = ?2 AND undone IS NULL"
        since = f"(SELECT max(id) FROM moves WHERE {standing} AND version = ?3)"
        self._index.query(
            f"UPDATE moves SET undone = ?4 WHERE {standing} AND id > {since}",
            version.name,
            alias,
            version.number,
            now(),
        )

    def remove_alias(self, name: str, alias: str) -> None:
        self._index.query("DELETE FROM moves WHERE name = ? AND alias = ?", name, alias)

    @contextmanager
    def removing(self, versions: list[Version], whole_model: bool) -> Iterator[None]:
        """The versions have left the index within the block, and their files go when that ends."""
        with self._index.transaction():
            for name, number, *_ in versions:
                self._index.query(
                    "UPDATE versions SET file = NULL, summary = NULL WHERE name = ? AND version = ?", name, number
                )
            if whole_model:
                self._index.query("DELETE FROM moves WHERE name = ?", versions[0].name)
        yield
        with explaining_failure(self.folder):
            for version in versions:
                version.path.unlink(missing_ok=True)

    def _format(self) -> int:
        """0 until the writer has made the store."""
        if self.read_only and not (self.folder / "index.sqlite").exists():
            return 0
        ((number,),) = self._index.query("PRAGMA user_version")
        if number > STORE_FORMAT:
            raise FileError(f"The store has format {number}; this release reads {STORE_FORMAT}. Upgrade treekiln.")
        return int(number)

    def _prepare(self) -> None:
        if self._format() == 0:
            with self._index.transaction():
                for table in _TABLES:
                    self._index.query(f"CREATE TABLE {table}")
                self._index.query(f"PRAGMA user_version = {STORE_FORMAT}")
        shutil.rmtree(self.uploads, ignore_errors=True)
        for folder in (self.uploads, self._files):
            folder.mkdir(exist_ok=True)
        for partial in self._files.glob(".*.partial"):
            partial.unlink()
