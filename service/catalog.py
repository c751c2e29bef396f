"""What a store holds at one moment. It never changes, so a request sees one state however long it takes."""

from pathlib import Path
from typing import Any, NamedTuple

from treekiln.core.errors import NotFoundError, listing, quote, suggestion
from treekiln.service.references import LATEST, LIVE, Reference


class Version(NamedTuple):
    name: str
    number: int
    path: Path
    created: str
    summary: dict[str, Any]  # What a listing shows without opening the file.

    def __str__(self) -> str:
        return f"{self.name}:{self.number}"


class Entry(NamedTuple):
    """All that is stored under one name."""

    versions: dict[int, Version]
    aliases: dict[str, int]

    @property
    def live(self) -> Version:
        return self.versions[self.aliases[LIVE]]


class Catalog(dict[str, Entry]):
    def __missing__(self, name: str) -> Entry:
        others = f"The models are {listing(self)}." if self else "Train one at /train, or upload one."
        raise NotFoundError(f"There is no model {quote(name)}.{suggestion(name, self)} {others}", "model")

    def resolve(self, reference: Reference) -> Version:
        name, number, alias = reference
        versions, aliases = self[name]
        if number is None:
            number = max(versions) if alias == LATEST else aliases.get(alias or LIVE)
        if number is None:
            raise NotFoundError(f"{name} has no alias {quote(alias)}. It has {listing([*aliases, LATEST])}.", "model")
        if number not in versions:
            raise NotFoundError(f"{name} has no version {number}. It has {listing(reversed(versions))}.", "model")
        return versions[number]
