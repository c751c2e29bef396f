"""What a model takes and gives: input columns, the features derived from them, and classes.

Trees read features. The first features are the columns themselves, as floats: a category is its position in the
column's list (for CatBoost, its hash), a date is seconds since 1970, and a missing value is NaN. The derived
features follow.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from treekiln.core.aliases import Array, CategoryNumbers, Label
from treekiln.core.categories import CategoryCodes, read_hashed, read_hashed_from_csv
from treekiln.core.cells import fold, read_boolean, read_number
from treekiln.core.dates import read_date
from treekiln.core.derived import CategoryStatistics, DateFeature, Derived, Frozen, Lookup
from treekiln.core.dialect import DateOrder
from treekiln.core.errors import DataError, listing, quote, suggestion
from treekiln.core.lookups import Lookups
from treekiln.core.offsets import Offset

NumberStyle = Literal["1234,5", "1.234,5", "1,234.5"]


class Column(Frozen):
    """`date_order` and `number_style` are how the training table wrote its cells. They settle later doubts.

    The last three fields keep an imported model to its library's rules for categories.

    The encoding "code" is a position that rows without names give directly. On a number column, it says that the
    library would read a frame's category column by its codes rather than by its values.
    """

    name: str
    kind: Literal["number", "category", "date"] = "number"
    categories: tuple[str, ...] = ()
    boolean: bool = False  # It holds only 0 and 1, or two categories that stand for them.
    date_order: DateOrder | None = None
    number_style: NumberStyle | None = None
    verbatim: bool = False  # Another letter case or padding makes another category, except in a CSV file.
    encoding: Literal["position", "code", "hash"] = "position"
    known_hashes: tuple[int, ...] = Field((), repr=False)

    @cached_property
    def _known(self) -> frozenset[int]:
        return frozenset(self.known_hashes)

    @cached_property
    def _codes(self) -> CategoryCodes:
        return CategoryCodes(self.categories)

    @property
    def is_dropped(self) -> bool:
        """Training found it empty or full of ids, so no value makes a difference."""
        return self.n_positions == 1 and not self.verbatim

    @property
    def n_positions(self) -> int | None:
        """How many values the feature can take, missing included, if they are positions among the categories."""
        return len(self.categories) + 1 if (self.kind, self.encoding) == ("category", "position") else None

    def reader(
        self, numbers_are: CategoryNumbers | None = None, by_position: bool = False, from_csv: bool = False
    ) -> Callable[[Any], float]:
        """The function that turns one of this column's cells into its feature value."""
        if self.kind == "number":
            return read_boolean if self.boolean else read_number
        if self.kind == "date":
            return partial(read_date, order=self.date_order)
        if self.encoding == "hash":
            return partial(read_hashed_from_csv, known=self._known) if from_csv else read_hashed
        read = self._codes.read_verbatim if self.verbatim and not from_csv else self._codes.read
        read = self._codes.read_boolean if self.boolean else read
        if self.encoding == "code":
            if numbers_are == "codes" or (by_position and self.takes_matrix(numbers_are)):
                return partial(self._codes.read_any_code, read_name=read)
            if not self.categories or (by_position and not numbers_are):
                return self._codes.read_text_only
        return partial(read, numbers_are=numbers_are) if numbers_are else read

    def takes_matrix(self, numbers_are: CategoryNumbers | None = None) -> bool:
        """Whether the numbers in a matrix's column are this column's feature values as they stand."""
        if self.kind == "category" and self.encoding == "code":
            return numbers_are == "codes" or (numbers_are is None and not self._codes.mislead)
        return self.kind == "number"


class Schema(Frozen):
    columns: tuple[Column, ...] = Field(min_length=1)
    derived: tuple[Derived, ...] = ()
    named: bool = True  # False when the names were generated; input is then matched by position.
    labels_move: bool = True  # Whether unnamed columns were in the order of pandas' labels 0, 1, 2..., if they had any.
    absent_is_missing: bool = False  # What a sparse matrix leaves out is otherwise 0.
    first_index: int | None = Field(None, ge=0, le=1)  # of the LIBSVM file that it was trained on
    offset: Offset | None = None
    target: str | None = None
    classes: tuple[Label, ...] | None = None
    label_cut: float = 0.5  # A binary model's label is its second class above this value.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.names)) < len(self.names):
            raise ValueError("two columns share a name")
        if self.classes is not None:
            kinds = {int if type(label) is float else type(label) for label in self.classes}
            if len(kinds) > 1 or len(set(self.classes)) < len(self.classes):
                raise ValueError("the classes repeat, or are not all text, all numbers or all booleans")
            if any(type(label) is int and not -(2**63) <= label < 2**64 for label in self.classes):
                raise ValueError("a class is an integer of over 64 bits")
        if any(column.boolean and column.kind == "category" and len(column.categories) != 2 for column in self.columns):
            raise ValueError("a boolean column has not two categories")
        for each in self.derived:
            read = [part.column for part in each.key] if isinstance(each, Lookup) else map(max, each.owners)
            if max(read, default=0) >= len(self.columns):
                raise ValueError("a feature is derived from a column that is not there")
            if isinstance(each, DateFeature) and self.columns[each.column].kind != "date":
                raise ValueError("a date part is derived from a column that holds no dates")
            if isinstance(each, CategoryStatistics) and len(each.table) != self.columns[each.column].n_positions:
                raise ValueError("a column's statistics do not match its categories")
        if self.offset and [column.kind for column in self.columns[self.offset.column :]][:1] != ["number"]:
            raise ValueError("the offset is not a column of numbers")
        return self

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def names_not_of_numbers(self) -> list[str]:
        return [column.name for column in self.columns if column.kind != "number"]

    @cached_property
    def all_numbers(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    @cached_property
    def all_plain_numbers(self) -> bool:
        """And its training file never wrote a thousand as 1.000."""
        return self.all_numbers and all(column.number_style != "1.234,5" for column in self.columns)

    @cached_property
    def owners(self) -> list[tuple[int, ...]]:
        """For each feature, the columns that share the credit for it."""
        own = [(column,) for column in range(len(self.columns))]
        return own + [owners for each in self.derived for owners in each.owners]

    @property
    def n_features(self) -> int:
        return len(self.owners)

    @cached_property
    def _derivation(self) -> tuple[list[tuple[slice, Any]], Lookups | None]:
        computed, lookups, start = [], {}, len(self.columns)
        for each in self.derived:
            if isinstance(each, Lookup):
                lookups[start] = each
            else:
                computed.append((slice(start, start + len(each.owners)), each))
            start += len(each.owners)
        return computed, Lookups(lookups) if lookups else None

    def with_derived(self, columns: Array) -> Array:
        """Extend a (n_rows, n_columns) matrix to (n_rows, n_features)."""
        if not self.derived:
            return columns
        computed, lookups = self._derivation
        features = np.empty((self.n_features, len(columns))).T
        features[:, : len(self.columns)] = columns
        for place, each in computed:
            features[:, place] = each.compute(features)
        if lookups is not None:
            lookups.fill(features.T)
        return features

    def locate(self, names: Sequence[str] | None, width: int) -> Sequence[int]:
        """Where each of the model's columns stands in an input. Named input may have other columns too."""
        if names is not None and (self.named or set(self.names) <= set(names)):
            return self._by_name(names)
        # A file without a header, like the one that it was trained on, has the target too.
        if names is None and width > len(self.columns) and self.named and self.target:
            generated = list(map(generated_name, range(width)))
            if {*self.names, self.target} == set(generated):
                return find_columns(self.names, generated)
        if width != len(self.columns):
            expected = f"{len(self.columns)}: {listing(self.names)}" if self.named else len(self.columns)
            raise DataError(f"The input has {width} columns, but the model takes {expected}. Give one value for each.")
        # pandas labels an array's columns 0, 1, 2..., and the labels move with them.
        if names and self.labels_move and set(names) == set(numbered := list(map(str, range(width)))):
            return find_columns(numbered, names)
        return range(width)

    def _by_name(self, names: Sequence[str]) -> list[int]:
        """A dropped column may be absent. Another stands in for it, since its values are ignored."""
        if not (dropped := self._dropped):
            return find_columns(self.names, names)
        absent = dropped - set(map(fold_name, names))
        needed = [name for name in self.names if fold_name(name) not in absent] or self.names
        positions = dict(zip(needed, find_columns(needed, names), strict=True))
        return [positions.get(name, positions[needed[0]]) for name in self.names]

    @cached_property
    def _dropped(self) -> set[str]:
        return {fold_name(column.name) for column in self.columns if column.is_dropped}


def generated_name(position: int) -> str:
    return f"f{position}"


def fold_name(name: str) -> str:
    return fold(name).replace(" ", "_")  # LightGBM writes spaces that way.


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
        hint = (
            hint
            if len(names) != 1 or " " not in names[0]
            else " If its cells are separated in another way, set `delimiter`."
        )
        message = f"The input has no {role} {listing(absent)}.{hint} Its columns are {listing(names, 20) or 'none'}."
        raise DataError(message, absent[0])
    for name, positions in zip(wanted, matches, strict=True):
        if len(positions) > 1:
            raise DataError(f"The input has {len(positions)} columns named {quote(name)}. Rename all but one.", name)
    return [positions[0] for positions in matches]
