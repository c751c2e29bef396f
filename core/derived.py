"""Features that are computed from input columns. Each kind gives one or more, and says whose they are.

`owners` has, for each feature, the columns that are credited with its importance and its SHAP values.
"""

import base64
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from treekiln.core.aliases import Array

DatePart = Literal["weekday", "month", "day", "hour"]
DATE_PARTS: tuple[DatePart, ...] = get_args(DatePart)
MAX_KEY_PARTS = 256  # Each of a lookup's features is credited to each part, so the work is their product.


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class DateFeature(Frozen):
    kind: Literal["date_part"] = "date_part"
    column: NonNegativeInt
    part: DatePart

    @property
    def owners(self) -> list[tuple[int, ...]]:
        return [(self.column,)]

    def compute(self, columns: Array) -> Array:
        seconds = columns[:, self.column, None]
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


class MissingRange(Frozen):
    """Some columns again, with the values from `low` to `high` read as missing."""

    kind: Literal["missing_range"] = "missing_range"
    columns: tuple[NonNegativeInt, ...]
    low: float
    high: float

    @property
    def owners(self) -> list[tuple[int, ...]]:
        return [(column,) for column in self.columns]

    def compute(self, columns: Array) -> Array:
        values = columns[:, self.columns]
        return np.where((values >= self.low) & (values <= self.high), np.nan, values)


class KeyPart(Frozen):
    """A column's whole number, or whether it is above or equal to `operand`."""

    column: NonNegativeInt
    test: Literal["value", "above", "equal"]
    operand: float = 0
    if_missing: bool = False


class Lookup(Frozen):
    """A row of `width` features from a table, found by a hash of some columns. `core/lookups.py` computes it."""

    kind: Literal["lookup"] = "lookup"
    key: tuple[KeyPart, ...] = Field(min_length=1, max_length=MAX_KEY_PARTS)
    width: PositiveInt
    keys: str = Field(repr=False)  # base64 of ascending uint64
    values: str = Field(repr=False)  # base64 of float32: a row per key, then one for any other key

    @classmethod
    def of(cls, key: Sequence[KeyPart], keys: Array, values: Array) -> Self:
        return cls(key=tuple(key), width=values.shape[1], keys=_as_text(keys, "<u8"), values=_as_text(values, "<f4"))

    @cached_property
    def table(self) -> tuple[Array, Array]:
        keys, values = np.frombuffer(base64.b64decode(self.keys), "<u8"), base64.b64decode(self.values)
        return keys, np.frombuffer(values, "<f4").reshape(len(keys) + 1, self.width)

    @model_validator(mode="after")
    def _check(self) -> Self:
        keys, _ = self.table
        if (keys[1:] <= keys[:-1]).any():
            raise ValueError("a lookup's keys are not in ascending order")
        return self

    @property
    def owners(self) -> list[tuple[int, ...]]:
        by_value = [part.column for part in self.key if part.test == "value"]  # CatBoost credits only these.
        return [tuple(by_value or [part.column for part in self.key])] * self.width


class CategoryStatistics(Frozen):
    """What training learned about each of a column's categories: `width` numbers, such as its mean target."""

    kind: Literal["category_statistics"] = "category_statistics"
    column: NonNegativeInt
    width: PositiveInt
    values: str = Field(repr=False)  # base64 of float32: a row for missing and unseen values, then one per category

    @classmethod
    def of(cls, column: int, values: Array) -> Self:
        return cls(column=column, width=values.shape[1], values=_as_text(values, "<f4"))

    @cached_property
    def table(self) -> Array:
        return np.frombuffer(base64.b64decode(self.values), "<f4").reshape(-1, self.width)

    @model_validator(mode="after")
    def _check(self) -> Self:
        """With a row stored, `width` is bounded by the file's size."""
        if not len(self.table):
            raise ValueError("a column's statistics are empty")
        return self

    @property
    def owners(self) -> list[tuple[int, ...]]:
        return [(self.column,)] * self.width

    def compute(self, columns: Array) -> Array:
        return self.table.take(statistics_rows(columns[:, self.column]), axis=0)


def statistics_rows(positions: Array) -> Array:
    return np.asarray(np.fmax(positions + 1, 0).astype(np.int64))


def _as_text(array: Array, dtype: str) -> str:
    return base64.b64encode(array.astype(dtype).tobytes()).decode()


Derived = Annotated[DateFeature | MissingRange | Lookup | CategoryStatistics, Field(discriminator="kind")]
