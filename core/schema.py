"""What a model takes and gives: input columns, the features derived from them, and classes.

Trees read features. The first features are the columns themselves, as floats: a category is its position in the
column's list, a date is seconds since 1970, and a missing value is NaN. The derived features follow.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from treekiln.core.aliases import Array, CategoryNumbers, Label
from treekiln.core.cells import CategoryCodes, fold, read_date, read_number
from treekiln.core.errors import DataError, listing, quote, suggestion

DatePart = Literal["weekday", "month", "day", "hour"]
DATE_PARTS: tuple[DatePart, ...] = get_args(DatePart)


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Column(_Frozen):
    name: str
    kind: Literal["number", "category", "date"] = "number"
    categories: tuple[str, ...] = ()

    @cached_property
    def _codes(self) -> CategoryCodes:
        return CategoryCodes(self.categories)

    def reader(self, numbers_are: CategoryNumbers | None = None) -> Callable[[Any], float]:
        """The function that turns one of this column's cells into its feature value."""
        if self.kind == "category":
            return partial(self._codes.read, numbers_are=numbers_are) if numbers_are else self._codes.read
        return read_date if self.kind == "date" else read_number


class DateFeature(_Frozen):
    kind: Literal["date_part"] = "date_part"
    column: NonNegativeInt
    part: DatePart

    def compute(self, columns: Array) -> Array:
        seconds = columns[:, self.column]
        known = np.isfinite(seconds)
        hours = (np.where(known, seconds, 0) // 3600).astype(np.int64)
        days = (hours // 24).astype("datetime64[D]")
        if self.part == "hour":
            values = hours % 24
        elif self.part == "weekday":
            values = (hours // 24 + 3) % 7  # Monday is 0, and 1970 began on a Thursday.
        elif self.part == "month":
            values = days.astype("datetime64[M]").astype(np.int64) % 12 + 1
        else:
            values = (days - days.astype("datetime64[M]")).astype(np.int64) + 1
        return np.where(known, values, np.nan)


class Schema(_Frozen):
    columns: tuple[Column, ...] = Field(min_length=1)
    derived: tuple[DateFeature, ...] = ()
    named: bool = True  # False when the names were generated; input is then matched by position.
    target: str | None = None
    classes: tuple[Label, ...] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.names)) < len(self.names):
            raise ValueError("two columns share a name")
        for feature in self.derived:
            if feature.column >= len(self.columns) or self.columns[feature.column].kind != "date":
                raise ValueError("a date part is derived from a column that holds no dates")
        return self

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def all_numbers(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    @property
    def n_features(self) -> int:
        return len(self.columns) + len(self.derived)

    @property
    def feature_columns(self) -> list[int]:
        """For each feature, the column that it comes from."""
        return [*range(len(self.columns)), *(feature.column for feature in self.derived)]

    def with_derived(self, columns: Array) -> Array:
        """Extend a (n_rows, n_columns) matrix to (n_rows, n_features)."""
        if not self.derived:
            return columns
        return np.column_stack([columns, *(feature.compute(columns) for feature in self.derived)])

    def locate(self, names: Sequence[str] | None, width: int) -> Sequence[int]:
        """Where each of the model's columns stands in an input. Named input may have other columns too."""
        if names is not None and (self.named or set(self.names) <= set(names)):
            return find_columns(self.names, names)
        if width != len(self.columns):
            expected = f"{len(self.columns)}: {listing(self.names)}" if self.named else len(self.columns)
            raise DataError(f"The input has {width} columns, but the model takes {expected}. Give one value for each.")
        # pandas labels an array's columns 0, 1, 2..., and the labels move with them.
        if names and set(names) == set(numbered := list(map(str, range(width)))):
            return find_columns(numbered, names)
        return range(width)


def fold_name(name: str) -> str:
    return fold(name)


def find_columns(wanted: Sequence[str], names: Sequence[str], role: str = "column") -> list[int]:
    """Find columns by exact name or, failing that, regardless of case and padding."""
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    taken = set(wanted)
    for position, name in enumerate(names):
        exact.setdefault(name, []).append(position)
        if name not in taken:
            folded.setdefault(fold_name(name), []).append(position)
    matches = [exact.get(name) or folded.get(fold_name(name), []) for name in wanted]
    if absent := [name for name, positions in zip(wanted, matches, strict=True) if not positions]:
        hint = suggestion(absent[0], (name for name in names[:1000] if name not in taken))
        message = f"The input has no {role} {listing(absent)}.{hint} Its columns are {listing(names, 20) or 'none'}."
        raise DataError(message, absent[0])
    for name, positions in zip(wanted, matches, strict=True):
        if len(positions) > 1:
            raise DataError(f"The input has {len(positions)} columns named {quote(name)}. Rename all but one.", name)
    return [positions[0] for positions in matches]
