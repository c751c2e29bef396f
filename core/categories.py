"""Turn a cell into a category's number: its position in a list or, for CatBoost, its hash."""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from treekiln.core.aliases import CategoryNumbers
from treekiln.core.cells import (
    BOOLEANS,
    MISSING_WORDS,
    TRUTHS,
    ZERO_PADDED,
    BadCell,
    category_text,
    exact_number,
    fold,
    is_missing,
    read_number,
    truth_of,
)
from treekiln.core.city_hash import category_hash

# A NaN like any other to the trees, with a mark that lets it be counted apart from missing values.
UNSEEN = float(np.uint64(0x7FF8_0000_5EE5_0000).view(np.float64))


class CategoryCodes:
    """Finds a value's position among a column's categories. An unseen value reads as missing.

    Errors name no category, because they reach callers who may predict but not look into the model.
    """

    def __init__(self, categories: Sequence[str]) -> None:
        self._categories = categories
        self._by_text = {text: float(code) for code, text in enumerate(categories)}
        self._by_folded_text = _unambiguous(map(fold, categories))
        numbers = [exact_number(text) for text in categories]
        values = [BOOLEANS.get(text, number) for text, number in zip(categories, numbers, strict=True)]
        self._by_number = _unambiguous(values)
        is_lone_boolean = len(categories) == 1 and fold(categories[0]) in TRUTHS  # such as Y beside blanks
        if is_lone_boolean:
            self._by_folded_text = {word: 0.0 for word in TRUTHS if TRUTHS[word] == TRUTHS[fold(categories[0])]}
        self._n_numbers = len(numbers) - numbers.count(None)
        # Whether a number could stand for one category as a value, and for another as a code.
        self.mislead = values.count(None) < len(values) and values != list(range(len(values)))

    def read(self, value: Any, numbers_are: CategoryNumbers | None = None) -> float:
        if type(value) is str and value in self._by_text and numbers_are != "codes":
            return self._by_text[value]
        text = category_text(value)
        if text is None:
            return math.nan
        number = None if re.fullmatch(ZERO_PADDED, text) else exact_number(text)
        if number is None:
            code = self._by_text.get(text, self._by_folded_text.get(fold(text)))
            unknown = math.nan if text.lower() in MISSING_WORDS else UNSEEN
            return self._by_number.get(BOOLEANS.get(fold(text)), unknown) if code is None else code
        is_code = 0 <= number < len(self._categories) and number == int(number)
        if numbers_are == "codes":
            return float(number) if is_code else UNSEEN
        # Text is taken for a value, unless it makes sense only as a code.
        in_doubt = (
            is_code and not self._n_numbers if isinstance(value, str) else self._n_numbers < len(self._categories)
        )
        if in_doubt and numbers_are is None:
            raise BadCell(
                "but its categories are text. Give the text, or say what numbers stand for with categories=codes "
                "(positions in the model's list) or categories=values."
            )
        return self._by_text.get(text, self._by_number.get(number, UNSEEN))

    def read_boolean(self, value: Any, numbers_are: CategoryNumbers | None = None) -> float:
        """The categories stand for false and true, so any spelling of those will do."""
        truth = truth_of(category_text(value) or "")
        return self.read(value, numbers_are) if truth is None else truth

    def read_verbatim(self, value: Any, numbers_are: CategoryNumbers | None = None) -> float:
        if isinstance(value, str) and numbers_are != "codes":
            return self._by_text.get(value, UNSEEN if value else math.nan)
        return self.read(value, numbers_are)

    def read_any_code(self, value: Any, read_name: Callable[[Any], float]) -> float:
        """Codes outside the list are left to the trees, which treat them as their library does."""
        if not _is_word(value):
            return read_number(value)
        return read_name(value) if self._categories or is_missing(value) else self.read_text_only(value)

    def read_text_only(self, value: Any) -> float:
        if category_text(value) is None or (self._categories and _is_word(value)):
            return self.read_verbatim(value)
        if not self._categories:
            raise BadCell("but the model does not record its categories. Give their codes, with categories=codes.")
        raise BadCell(
            "which could be one of its categories or a position in their list. "
            "Say which with categories=values or categories=codes."
        )


def hashed_text(value: Any) -> str:
    """CatBoost has no missing categories, so a missing value counts as the empty text."""
    if isinstance(value, str):
        return value
    return category_text(int(value) if isinstance(value, bool | np.bool_) else value) or ""


def read_hashed(value: Any) -> float:
    return category_hash(hashed_text(value))


def read_hashed_from_csv(text: str | None, known: frozenset[int]) -> float:
    """A file can pad a category, or spell 7 as 7.0 and 1 as True. The first spelling that the model knows wins."""
    hashed = read_hashed(text)
    if text is None or hashed in known:
        return hashed
    number = BOOLEANS.get(fold(text), None if re.fullmatch(ZERO_PADDED, text) else exact_number(text.strip()))
    others = map(read_hashed, [text.strip()] if number is None else [text.strip(), number])
    return next((other for other in others if other in known), hashed)


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and exact_number(value.strip()) is None


def _unambiguous(keys: Iterable[Hashable]) -> dict[Hashable, float]:
    """Each key's position, for the keys that occur once."""
    keys = list(keys)
    counts = Counter(keys)
    return {key: float(code) for code, key in enumerate(keys) if counts[key] == 1 and key is not None}
