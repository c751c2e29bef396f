"""The rows that a load test sends: made up to fit a model's features, or read from a file."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from treekiln.core.errors import DataError

MAX_FILE_VALUES = 1 << 22
N_UNRECORDED_CATEGORIES = 10
_GENERATED_NAME = re.compile(r"(f|Column_)?[0-9]+")  # of a model that was trained without names


class Feature(NamedTuple):
    name: str
    kind: str
    categories: list[str] | None = None  # None if the key may not see them; empty if the model does not record them


def made_up_rows(features: list[Feature], n_rows: int) -> list[list[Any]]:
    """The same on every run. Numbers are positive and present, so that they also suit an offset or an exposure."""
    rng = np.random.default_rng(0)

    def column(feature: Feature) -> Any:
        if feature.kind == "date":
            return (np.datetime64("2015-01-01") + rng.integers(0, 4000, n_rows)).astype(str).tolist()
        if feature.kind == "category":
            choices = feature.categories or list(map(str, range(N_UNRECORDED_CATEGORIES)))
            return [choices[index] for index in rng.integers(0, len(choices), n_rows)]
        return rng.lognormal(0, 2, n_rows).tolist()

    return list(map(list, zip(*map(column, features), strict=True)))


def rows_of_file(features: list[Feature], path: Path) -> list[list[Any]]:
    """The first rows, with numbers as floats, all else as text, and None where a value is missing."""
    from treekiln.core.cells import category_text
    from treekiln.core.schema import Column, Schema
    from treekiln.core.tables.numerals import numbers_of
    from treekiln.core.tables.parts import parts_of
    from treekiln.core.tables.sources import as_table

    names = [feature.name for feature in features]
    table = as_table(next(parts_of(path, names, max(1, MAX_FILE_VALUES // len(names))))[1])
    if not table.n_rows:
        raise DataError(f"{path} has no rows. Give a file with at least one.")
    is_named = not all(map(_GENERATED_NAME.fullmatch, names))
    schema = Schema(columns=tuple(Column(name=name) for name in names), named=is_named)

    def column(feature: Feature, position: int) -> list[Any]:
        cells = table.cells(position)._replace(name=feature.name)
        if feature.kind == "number":
            return [number if number == number else None for number in numbers_of(cells).tolist()]
        texts, positions = cells.read_each(category_text)
        return [texts[index] for index in positions.tolist()]

    return list(map(list, zip(*map(column, features, schema.locate(table.names, len(table.columns))), strict=True)))
