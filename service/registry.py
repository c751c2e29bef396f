"""The stored models as requests see them: loaded and warm before they take traffic, and changed by the rules."""

import hashlib
import logging
import threading
from pathlib import Path
from typing import Any

from treekiln.core.aliases import Rounds
from treekiln.core.errors import ConflictError, FileError, ModelError, ParameterError, TreekilnError, listing
from treekiln.model import Model, load
from treekiln.service.references import LIVE, Reference, check_alias, check_name
from treekiln.service.replies import to_json
from treekiln.service.store import Store, Version

MAX_UNALIASED_LOADED = 8

log = logging.getLogger("treekiln")


class Registry:
    """`loaded` is safe on the event loop. Every other method may block, and is safe on any thread."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._models: dict[Path, Model] = {}  # oldest first
        self._changing, self._caching = threading.RLock(), threading.Lock()

    def loaded(self, version: Version) -> Model | None:
        return self._models.get(version.path)

    def load(self, version: Version) -> Model:
        if model := self.loaded(version):
            return model
        try:
            model = load(version.path)
        except TreekilnError as error:
            self.store.resolve(Reference(version.name, version.number, None))  # It may just have been deleted.
            raise FileError(f"The stored {version.name}:{version.number} cannot be opened. {error}") from None
        model.warm()
        self._keep(version, model)
        return model

    def load_live(self) -> None:
        """One damaged file must not keep the other models from being served."""
        for versions, aliases in self.store.entries.values():
            try:
                self.load(versions[aliases[LIVE]])
            except FileError as error:
                log.error("%s", error)

    def add(
        self, name: str, content: bytes, promote: bool = False, force: bool = False, rounds: Rounds | None = None
    ) -> Version:
        """Store a model file as the name's next version. The first becomes live."""
        check_name(name)
        model = load(content, rounds)
        _check_describable(model)
        model.warm()
        summary = {"task": model.task, "n_trees": model.n_trees, "metrics": model.training.get("metrics")}
        with self._changing:
            if promote and not force:
                self._check_replacement(name, LIVE, model)
            version = self.store.next_version(name, summary)
            self._keep(version, model)
            self.store.add(version, model.to_bytes(), _digest(content), promote or name not in self.store.entries)
        return version

    def add_if_new(self, name: str, content: bytes) -> bool:
        """Make a file live, unless the store has seen it: a restart must not undo a rollback."""
        with self._changing:
            if is_new := not self.store.has_held(name, _digest(content)):
                self.add(name, content, promote=True, force=True)
        return is_new

    def set_alias(self, name: str, alias: str, number: int, force: bool) -> Version:
        check_alias(alias)
        with self._changing:
            version = self.store.resolve(Reference(check_name(name), number, None))
            model = self.load(version)
            if not force:
                self._check_replacement(name, alias, model)
            self.store.set_alias(alias, version)
        return version

    def remove_alias(self, name: str, alias: str) -> None:
        with self._changing:
            self.store.resolve(Reference(check_name(name), None, check_alias(alias)))
            if alias == LIVE:
                raise ConflictError("A model always has a live version. Move `live`, or delete the model.", "alias")
            self.store.remove_alias(name, alias)

    def remove(self, reference: Reference, everything: bool) -> list[Version]:
        name = reference.name
        with self._changing:
            versions, aliases = self.store.entry(name)
            if reference.alias or everything == (reference.version is not None):
                raise ParameterError(f"Delete one version, as {name}:3, or every version, as {name}?all=true.", "all")
            doomed = list(versions.values()) if everything else [self.store.resolve(reference)]
            if holders := [alias for alias, number in aliases.items() if number == reference.version]:
                cure = f"Move the alias first, or delete every version as {name}?all=true."
                raise ConflictError(f"{name}:{reference.version} is in use as {listing(holders)}. {cure}")
            self.store.remove(name, doomed)
            with self._caching:
                for version in doomed:
                    self._models.pop(version.path, None)
        return doomed

    def _check_replacement(self, name: str, alias: str, new: Model) -> None:
        """Clients of an alias rely on its columns, their order and its classes."""
        if name not in self.store.entries or alias not in self.store.entry(name).aliases:
            return
        current = self.store.resolve(Reference(name, None, alias))
        cure = "Add force=true if its clients are ready for that."
        try:
            old = self.load(current)
        except FileError as error:
            raise ConflictError(f"{error} To replace it unchecked, add force=true.", "force") from None
        for (what, before), after in zip(_interface(old).items(), _interface(new).values(), strict=True):
            if before != after:
                changed = sorted(set(before) ^ set(after), key=str)
                change = f"the {what} {listing(changed)}" if changed else f"the order of the {what}"
                raise ConflictError(f"Moving {name}@{alias} would change {change}. {cure}", "force")

    def _keep(self, version: Version, model: Model) -> None:
        """Memory holds the versions that aliases point to, and the few others that were loaded last."""
        with self._caching:
            self._models[version.path] = model
            entries = self.store.entries.values()
            aliased = {versions[number].path for versions, aliases in entries for number in aliases.values()}
            for path in [path for path in self._models if path not in aliased][:-MAX_UNALIASED_LOADED]:
                del self._models[path]


def _check_describable(model: Model) -> None:
    """A stored model that no reply can hold would break the listing of all the others."""
    try:
        to_json([model.classes, model.training])
    except TypeError as error:
        raise ModelError(
            f"The model's classes or training record cannot be sent as JSON: {error}. Retrain it."
        ) from None


def _interface(model: Model) -> dict[str, list[Any]]:
    features = [f"{column.name} ({column.kind})" for column in model.schema.columns]
    return {"features": features, "classes": model.classes or []}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
