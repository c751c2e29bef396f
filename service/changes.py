"""The rules by which models are added, promoted, rolled back and deleted. Every method may block."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from treekiln.core.aliases import Rounds
from treekiln.core.errors import ConflictError, FileError, ParameterError, listing
from treekiln.model import Model, load
from treekiln.service.catalog import Catalog, Entry, Version
from treekiln.service.database import explaining_failure
from treekiln.service.errors import ReadOnlyError
from treekiln.service.references import LIVE, Reference, check_alias, check_name
from treekiln.service.registry import Registry

log = logging.getLogger("treekiln")


class Changes:
    """A change gives back the model's entry as it left it."""

    def __init__(self, registry: Registry, keep_versions: int | None) -> None:
        self._registry, self._store, self._keep_versions = registry, registry.store, keep_versions

    def add(
        self, name: str, content: bytes, promote: bool = False, force: bool = False, rounds: Rounds | None = None
    ) -> tuple[Entry, Version]:
        """Store a model file as the name's next version. The first becomes live."""
        check_name(name)
        model = load(content, rounds)
        model.warm()
        summary = {
            "task": model.task,
            "n_trees": model.n_trees,
            **{key: model.training.get(key) for key in ("metrics", "report")},
        }
        with self._changing() as catalog:
            if promote and not force:
                self._check_replacement(catalog, name, LIVE, model)
            version, is_live = self._store.next_version(name, summary), promote or name not in catalog
            with self._store.adding(version, model.to_bytes(), _digest(content), is_live):
                self._warm_everywhere(version, model, is_live)
            log.info("Stored %s%s.", version, ", which is now live" * is_live, extra=_about(version))
            entry = self._registry.publish()[name]
            return self._pruned(entry), version

    def add_if_new(self, name: str, content: bytes) -> bool:
        """Make a file live, unless the store has seen it: a restart must not undo a rollback."""
        with self._changing() as catalog:
            if is_new := name not in catalog or not self._store.has_held(name, _digest(content)):
                self.add(name, content, promote=True, force=True)
        return is_new

    def move_alias(self, name: str, alias: str, number: int, force: bool) -> tuple[Entry, Version]:
        with self._changing() as catalog:
            version = catalog.resolve(Reference(check_name(name), number, None))
            if catalog[name].aliases.get(check_alias(alias)) != number:
                self._prepare_move(catalog, alias, version, force)
                self._store.move_alias(alias, version)
                log.info("Moved %s@%s to version %d.", name, alias, number, extra=_about(version))
            return self._registry.publish()[name], version

    def roll_back(self, name: str, alias: str, force: bool) -> tuple[Entry, Version]:
        """Undo the alias's last move. Repeating it goes further back, past versions that have been deleted."""
        with self._changing() as catalog:
            catalog.resolve(Reference(check_name(name), None, check_alias(alias)))
            version = self._previous(catalog[name], alias)
            if version is None:
                raise ConflictError(f"{name}@{alias} has no earlier version to go back to. Promote one instead.")
            self._prepare_move(catalog, alias, version, force)
            self._store.undo_moves_since(alias, version)
            log.info("Rolled %s@%s back to version %d.", name, alias, version.number, extra=_about(version))
            return self._registry.publish()[name], version

    def remove_alias(self, name: str, alias: str) -> None:
        with self._changing() as catalog:
            catalog.resolve(Reference(check_name(name), None, check_alias(alias)))
            if alias == LIVE:
                raise ConflictError("A model always has a live version. Move `live`, or delete the model.", "alias")
            self._store.remove_alias(name, alias)
            self._registry.publish()

    def remove(self, reference: Reference, everything: bool) -> list[Version]:
        name = reference.name
        with self._changing() as catalog:
            versions, aliases = catalog[name]
            if reference.alias or everything == (reference.version is not None):
                raise ParameterError(f"Delete one version, as {name}:3, or every version, as {name}?all=true.", "all")
            doomed = list(versions.values()) if everything else [catalog.resolve(reference)]
            if holders := [alias for alias, number in aliases.items() if number == reference.version]:
                cure = f"Move the alias first, or delete every version as {name}?all=true."
                raise ConflictError(f"{doomed[0]} is in use as {listing(holders)}. {cure}")
            self._delete(doomed, everything)
        return doomed

    @contextmanager
    def _changing(self) -> Iterator[Catalog]:
        if self._store.read_only:
            raise ReadOnlyError
        with explaining_failure(self._store.folder), self._store.changing:
            self._registry.follow()
            yield self._registry.catalog

    def _warm_everywhere(self, version: Version, model: Model, takes_traffic: bool = True) -> None:
        self._registry.keep({version.path: model})
        if takes_traffic:
            self._registry.bulletin.post(str(version.path))

    def _prepare_move(self, catalog: Catalog, alias: str, version: Version, force: bool) -> None:
        model = self._registry.load(version)
        if not force:
            self._check_replacement(catalog, version.name, alias, model)
        self._warm_everywhere(version, model)

    def _previous(self, entry: Entry, alias: str) -> Version | None:
        standing = (
            move for move in self._store.history(entry.live.name) if move["alias"] == alias and not move["undone"]
        )
        earlier = [
            move["version"] for move in standing if move["version"] in entry.versions.keys() - {entry.aliases[alias]}
        ]
        return entry.versions[earlier[-1]] if earlier else None

    def _pruned(self, entry: Entry) -> Entry:
        if self._keep_versions is None:
            return entry
        previous = self._previous(entry, LIVE)
        spared = {*entry.aliases.values(), *list(entry.versions)[-self._keep_versions :], previous and previous.number}
        if doomed := [version for number, version in entry.versions.items() if number not in spared]:
            self._delete(doomed, whole_model=False)
        return self._registry.catalog[entry.live.name]

    def _delete(self, versions: list[Version], whole_model: bool) -> None:
        with self._store.removing(versions, whole_model):
            self._registry.publish()
        for version in versions:
            log.info("Deleted %s.", version, extra=_about(version))

    def _check_replacement(self, catalog: Catalog, name: str, alias: str, new: Model) -> None:
        """Clients of an alias rely on its columns, their order and its classes."""
        if name not in catalog or alias not in catalog[name].aliases:
            return
        try:
            old = self._registry.load(catalog.resolve(Reference(name, None, alias)))
        except FileError as error:
            raise ConflictError(f"{error} To replace it unchecked, add force=true.", "force") from None
        for (what, before), after in zip(_interface(old).items(), _interface(new).values(), strict=True):
            if before != after:
                changed = sorted(set(before) ^ set(after), key=str)
                change = f"the {what} {listing(changed)}" if changed else f"the order of the {what}"
                cure = "Add force=true if its clients are ready for that."
                raise ConflictError(f"Moving {name}@{alias} would change {change}. {cure}", "force")


def _interface(model: Model) -> dict[str, list[Any]]:
    features = [f"{column.name} ({column.kind})" for column in model.schema.columns]
    return {"features": features, "classes": model.classes or []}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _about(version: Version) -> dict[str, Any]:
    return {"fields": {"model": version.name, "version": version.number}}
