"""The stored models as one process's requests see them: up to date, and warm before they take traffic."""

import logging
import threading
from bisect import bisect_right
from pathlib import Path
from typing import Any

from treekiln.core.errors import FileError, TreekilnError
from treekiln.model import Model, load
from treekiln.service.bulletin import Bulletin
from treekiln.service.catalog import Catalog, Entry, Version
from treekiln.service.references import LIVE, Reference, parse_reference
from treekiln.service.store import Store

MAX_UNALIASED_LOADED = 8
MAX_INLINE_SECONDS, MAX_INLINE_ROWS = 1e-3, 1 << 16  # Meanwhile no other request is served.

log = logging.getLogger("treekiln")


class Loaded:
    """A version in memory."""

    def __init__(self, version: Version, model: Model) -> None:
        self.version, self.model = version, model
        sizes = range(1, MAX_INLINE_ROWS + 1)
        self.max_inline_rows = bisect_right(sizes, MAX_INLINE_SECONDS, key=model.estimate_seconds)


class Registry:
    """`catalog`, the properties and `at_hand` are safe on the event loop. The other methods may block."""

    def __init__(self, store: Store, bulletin: Bulletin) -> None:
        self.store, self.bulletin = store, bulletin
        self._models: dict[Path, Model] = {}  # oldest first
        self._refreshing, self._loading, self._caching = threading.Lock(), threading.Lock(), threading.Lock()
        self._generation, self._stamp = bulletin.generation, store.stamp()
        self._unloadable: set[Path] = set()
        self.catalog: Catalog = store.read()
        self._at_hand: dict[str, Loaded] = {}  # by reference. It is replaced whenever an entry could be wrong.
        self.is_warm = False

    @property
    def is_stale(self) -> bool:
        """Whether another of this server's processes has changed the store."""
        return self._generation != self.bulletin.generation

    @property
    def serves_nothing(self) -> bool:
        """Whether there are live versions, and none of them could be opened."""
        paths = [entry.live.path for entry in self.catalog.values()]
        return bool(paths) and all(path in self._unloadable and path not in self._models for path in paths)

    def at_hand(self, reference: str) -> Loaded | None:
        """What a reference stands for, unless finding out would block."""
        if self._generation != self.bulletin.generation:
            return None
        known = self._at_hand
        if reference not in known:
            version = self.catalog.resolve(parse_reference(reference))
            if (model := self._models.get(version.path)) is None:
                return None
            known[reference] = Loaded(version, model)
        return known[reference]

    def find(self, reference: str) -> Loaded:
        version = self.current().resolve(parse_reference(reference))
        return Loaded(version, self.load(version))

    def current(self) -> Catalog:
        if self.is_stale:
            with self._refreshing:
                if self.is_stale:  # Of the requests that have waited, only the first reads the store.
                    self._refresh()
        return self.catalog

    def follow(self) -> None:
        """Notice what another server has written."""
        if self._stamp != self.store.stamp():
            with self._refreshing:
                self._refresh()

    def publish(self) -> Catalog:
        """Serve this process's own change, and tell the others. Call it under the store's lock."""
        with self._refreshing:
            try:
                self._refresh()  # First, so that our own requests do not wait for it.
            finally:
                self.bulletin.count_change()
            self._generation = self.bulletin.generation
            return self.catalog

    def _refresh(self) -> None:
        generation, stamp = self.bulletin.generation, self.store.stamp()
        catalog = self.store.read()
        for name, entry in catalog.items() if self.store.read_only else ():
            if not self._preload(entry) and name in self.catalog:
                catalog[name], stamp = self.catalog[name], None  # The old version serves, and we try again.
        self.catalog = catalog
        self._at_hand = {}  # Before the generation says that all is up to date.
        self._generation, self._stamp = generation, stamp
        self.keep({})

    def warm(self) -> None:
        """One damaged file must not keep the other models from being served."""
        for entry in self.catalog.values():
            self._preload(entry)
        self.is_warm = True

    def load(self, version: Version) -> Model:
        try:
            return self.load_path(version.path)
        except TreekilnError as error:
            self.store.read().resolve(Reference(version.name, version.number, None))  # It may just have been deleted.
            raise FileError(f"The stored {version} cannot be opened. {error}") from None

    def load_path(self, path: Path) -> Model:
        if model := self._models.get(path):
            return model
        with self._loading:  # Many requests for one cold version load it once.
            model = self._models.get(path) or load(path)
            model.warm()
            self.keep({path: model})
        return model

    def keep(self, models: dict[Path, Model]) -> None:
        """Memory holds the versions that aliases point to, and the few others that were loaded last."""
        with self._caching:
            entries: Any = self.catalog.values()
            aliased = {versions[number].path for versions, aliases in entries for number in aliases.values()}
            for path in models:
                self._models[path] = self._models.pop(path, models[path])
            for path in [path for path in self._models if path not in aliased][:-MAX_UNALIASED_LOADED]:
                del self._models[path]
                self._at_hand = {}

    def _preload(self, entry: Entry) -> bool:
        """Load what its aliases point to. Return whether the live version opens: a bad canary holds nothing up."""
        opens = {alias: self._try_loading(entry.versions[number]) for alias, number in entry.aliases.items()}
        return opens[LIVE]

    def _try_loading(self, version: Version) -> bool:
        try:
            self.load(version)
        except TreekilnError as error:
            if version.path not in self._unloadable:
                log.error("%s", error)
                self._unloadable.add(version.path)
            return False
        return True
