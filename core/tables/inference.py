"""Decide what a training table's columns are: numbers, dates or categories."""

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow.compute as pc

from treekiln.core.aliases import Array
from treekiln.core.cells import MISSING_WORDS, ZERO_PADDED, BadCell, category_text, exact_number, fold, read_date
from treekiln.core.schema import Column
from treekiln.core.tables.encoding import number_reader, plain_numbers
from treekiln.core.tables.table import Cells, first_row, unusable

MAX_CATEGORIES = 50_000
MIN_IDS, ID_SHARE = 30, 0.9  # So many categories, in such a share of the rows, are ids.
STRAY_SHARE = 0.05  # Words among numbers, or a category in another letter case, up to this share are slips.

_CURRENCY = "[$€£¥]?"
_FORMATTED_NUMBER = re.compile(
    rf"[-+(]?{_CURRENCY}\s?-?(\d+|\d{{1,3}}([,.'\s]\d{{3}}){{1,2}}|\d{{1,3}}(,\d{{3}})+)([.,]\d+)?\s?%?{_CURRENCY}[-)]?"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LIKE_A_DATE = re.compile(
    r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"((19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    rf"|\d\d?[-. /]*{_MONTH}[-, /]*\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})([ T,].*)?",
    re.IGNORECASE,
)
_OR_CATEGORICAL = "If the column holds categories, name it in `categorical`."


def infer_column(cells: Cells, categorical: bool = False) -> Column:
    if not (cells.is_text or cells.is_number or cells.is_date):
        raise unusable(cells.name, str(cells.type))
    if cells.is_blank:
        return Column(name=cells.name, kind="category")  # Nothing is known of it, so any later value must be accepted.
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
            _refuse_mistakes(cells, values, positions, numbers, failed)
            return False
    return _are_quantities(cells, numbers)


def plain_quantities(cells: Cells) -> Array | None:
    """A part of a column as floats, unless only the whole column can tell what it holds."""
    numbers = None if cells.declared_category else plain_numbers(cells)
    return numbers if numbers is None or cells.is_number or cells.is_blank or _are_quantities(cells, numbers) else None


def _are_quantities(cells: Cells, numbers: Array) -> bool:
    if _has_fractions(numbers):
        return True
    return cells.untyped and not pc.any(pc.match_substring_regex(cells.array, f"^{ZERO_PADDED}$")).as_py()


def _spells_dates(cells: Cells) -> bool:
    values, positions = cells.distinct()
    seconds, failed = _attempt(read_date, values)
    words, is_date = np.flatnonzero(failed), ~np.isnan(seconds)
    is_date[words] = [bool(_LIKE_A_DATE.fullmatch(values[word].strip())) for word in words]
    counts = np.bincount(positions)
    if len(words) and counts[is_date].sum() > counts[failed & ~is_date].sum():
        problem = f"which is not a date in the form 2024-01-31 or 2024-01-31T18:30:00. Write it so. {_OR_CATEGORICAL}"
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
        problem = "a formatted number. Save it with a decimal point and no thousands separator, currency or % sign."
    elif n_numbers > n_words and few_words and (cells.untyped or _has_fractions(numbers)):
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
    commonest = {fold(text): count for text, count in reversed(counts.most_common())}
    # A slip such as "PARIS" among many "Paris" gets no category of its own, and so is read as the usual spelling.
    counts = Counter({text: count for text, count in counts.items() if count > STRAY_SHARE * commonest[fold(text)]})
    too_rare = int(len(counts) >= max(MIN_IDS, ID_SHARE * counts.total()))
    if len(counts) > MAX_CATEGORIES:  # Ties at the limit all go, so that row order does not matter.
        too_rare = counts.most_common(MAX_CATEGORIES + 1)[-1][1]
    return tuple(sorted(text for text, count in counts.items() if count > too_rare))
