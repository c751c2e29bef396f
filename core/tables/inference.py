"""Decide what a training table's columns are: numbers, dates or categories."""

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow.compute as pc

from treekiln.core.aliases import Array
from treekiln.core.cells import MISSING_WORDS, ZERO_PADDED, BadCell, category_text, exact_number, read_date
from treekiln.core.schema import Column
from treekiln.core.tables.encoding import number_reader, plain_numbers
from treekiln.core.tables.table import Cells, first_row, unusable

MAX_CATEGORIES = 10_000
STRAY_SHARE = 0.05  # Words in up to this share of a numeric column's rows are taken for mistakes.

_CURRENCY = "[$€£¥]?"
_FORMATTED_NUMBER = re.compile(
    rf"[-+(]?{_CURRENCY}\s?-?(\d+|\d{{1,3}}([,.'\s]\d{{3}}){{1,2}}|\d{{1,3}}(,\d{{3}})+)([.,]\d+)?\s?%?{_CURRENCY}\)?"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_OTHER_DATE = re.compile(
    rf"(\d\d?([-/.])\d\d?\2\d{{4}}|\d\d?/\d\d?/\d\d|\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})( .*)?",
    re.IGNORECASE,
)
_OR_CATEGORICAL = "If the column holds categories, name it in `categorical`."


def infer_column(cells: Cells, categorical: bool = False) -> Column:
    if not (cells.is_text or cells.is_number or cells.is_date):
        raise unusable(cells.name, str(cells.array.type))
    if not categorical and not cells.declared_category:
        if cells.is_number or (cells.is_text and _spells_numbers(cells)):
            return Column(name=cells.name)
        if cells.is_date or _spells_dates(cells):
            return Column(name=cells.name, kind="date")
    return Column(name=cells.name, kind="category", categories=_categories(cells))


def _spells_numbers(cells: Cells) -> bool:
    """Whether text holds quantities. Zero-padded numbers are codes; so are whole numbers typed as text on purpose."""
    numbers = plain_numbers(cells)
    if numbers is None:
        values, positions = cells.distinct()
        numbers, failed = _attempt(number_reader(cells), values)
        if failed.any():
            if cells.untyped or _has_fractions(numbers):
                _refuse_mistakes(cells, values, positions, numbers, failed)
            return False
    if _has_fractions(numbers):
        return True
    return cells.untyped and not pc.any(pc.match_substring_regex(cells.array, f"^{ZERO_PADDED}$")).as_py()


def _spells_dates(cells: Cells) -> bool:
    if not pc.any(
        pc.match_substring_regex(cells.array, r"\d[-/.]\d+[-/.]\d|\d[- ][A-Za-z]{3}|[a-z.] \d+,? \d{4}")
    ).as_py():
        return False
    values, positions = cells.distinct()
    seconds, failed = _attempt(read_date, values)
    counts = np.bincount(positions)
    n_dates, n_words = counts[~np.isnan(seconds)].sum(), counts[failed].sum()
    words = np.flatnonzero(failed)
    if len(words) and (n_dates > n_words or all(_OTHER_DATE.fullmatch(values[word].strip()) for word in words)):
        problem = f"which is not a date in the form 2024-01-31. Write dates that way. {_OR_CATEGORICAL}"
        raise BadCell(problem).at(cells.name, first_row(positions, words[0]), values[words[0]])
    return not len(words)


def _attempt(read: Callable[[Any], float], values: list[Any]) -> tuple[Array, Array]:
    """Each value as read, NaN where that fails, and where it does."""
    results, failed = np.full(len(values), math.nan), np.zeros(len(values), bool)
    for index, value in enumerate(values):
        try:
            results[index] = read(value)
        except BadCell:
            failed[index] = True
    return results, failed


def _has_fractions(numbers: Array) -> bool:
    return bool((np.floor(numbers) < numbers).any())


def _refuse_mistakes(cells: Cells, values: list[Any], positions: Array, numbers: Array, failed: Array) -> None:
    """A column of numbers must not turn into categories because of a few words, or of how it was formatted."""
    counts, is_number, words = np.bincount(positions), ~np.isnan(numbers), np.flatnonzero(failed)
    n_numbers, n_words = counts[is_number].sum(), counts[failed].sum()
    few_words = n_words <= max(1, STRAY_SHARE * n_numbers) or len(words) <= 3 < is_number.sum() / 4
    if all(_FORMATTED_NUMBER.fullmatch(values[word].strip()) for word in words):
        problem = "a formatted number. Save it without thousands separators, currency or percent signs."
    elif n_numbers > n_words and few_words:
        problem = "but is otherwise numbers. Correct the cell, or leave it empty if the value is missing."
    else:
        return
    raise BadCell(f"{problem} {_OR_CATEGORICAL}").at(cells.name, first_row(positions, words[0]), values[words[0]])


def distinct_texts(cells: Cells) -> tuple[list[str | None], Array]:
    """Each distinct value's stored spelling, None if it is missing, and each row's position in that list."""
    texts, positions = cells.read_each(category_text)
    if cells.untyped:
        texts = [None if text is None or text.lower() in MISSING_WORDS else text for text in texts]
        numbers = {text: exact_number(text) for text in texts if text}
        if None not in numbers.values() and not any(re.fullmatch(ZERO_PADDED, text) for text in numbers):
            texts = [text and category_text(numbers[text]) for text in texts]  # 1.0 and 1 are one category.
    return texts, positions


def _categories(cells: Cells) -> tuple[str, ...]:
    texts, positions = distinct_texts(cells)
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(positions).tolist(), strict=True):
        if text is not None:
            counts[text] += count
    # Ties at the limit all go, so row order does not matter and a column of unique ids keeps nothing.
    too_rare = counts.most_common(MAX_CATEGORIES + 1)[-1][1] if len(counts) > MAX_CATEGORIES else 0
    return tuple(sorted(text for text, count in counts.items() if count > too_rare))
