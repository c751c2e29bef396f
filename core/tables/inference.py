"""Decide what a training table's columns are: numbers, dates or categories."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from treekiln.core.aliases import Array
from treekiln.core.cells import (
    DASHES,
    MISSING_WORDS,
    ZERO_PADDED,
    BadCell,
    category_text,
    exact_number,
    fold,
    is_missing,
    truth_of,
)
from treekiln.core.dates import order_of, read_date, resembles_date
from treekiln.core.dialect import DecimalMark
from treekiln.core.schema import Column
from treekiln.core.tables.encoding import iso_seconds
from treekiln.core.tables.numerals import (
    FIRST_CELLS,
    clear_mark,
    decimal_mark,
    floats_of,
    has_padded_zeros,
    number_reader,
    plain_numbers,
    style_of,
)
from treekiln.core.tables.table import Cells, first_row, unusable

MAX_CATEGORIES = 50_000
MIN_IDS, ID_SHARE = 30, 0.9  # So many categories, in such a share of the rows, are ids.
STRAY_SHARE = 0.05  # Words among numbers, or a category in another letter case, up to this share are slips.
NUMBERS_SHARE, FEW_LEVELS = 0.8, 5  # So are any words beside such a share of numbers, unless those are like 1, 2, 3+.
ID_SAMPLE_ROWS = 100_000
SAMPLE_ROWS, WORDY_SHARE = 1000, 0.75  # A long column with such a share of words in a sample is text.

_CURRENCY = "[$¢£¥฿\u20a0-\u20c0]?"
_FORMATTED_NUMBER = re.compile(
    rf"[-+(]?{_CURRENCY}\s?-?(\d+|\d{{1,3}}([,.'\s]\d{{3}}){{1,2}}|\d{{1,3}}(,\d{{3}})+)([.,]\d+)?\s?%?{_CURRENCY}[-)]?"
)
# Single letters are booleans only among their own kind: T, F and N are three categories.
_BOOLEAN_SPELLINGS = ({"y", "n", "yes", "no", "true", "false", "on", "off"}, {"t", "f", "true", "false", "yes", "no"})
_OR_CATEGORICAL = "If the column holds categories, name it in `categorical`."


def infer_column(cells: Cells, categorical: bool = False) -> Column:
    if not (cells.is_text or cells.is_number or cells.is_date):
        raise unusable(cells.name, str(cells.type))
    if cells.is_blank:
        return Column(name=cells.name, kind="category")  # Nothing is known of it, so any later value must be accepted.
    if not categorical and not cells.declared_category:
        if cells.is_number:
            is_flag = are_flags(floats_of(cells.stored[:FIRST_CELLS])) and are_flags(floats_of(cells.stored))
            return Column(name=cells.name, boolean=is_flag)
        if cells.is_date:
            return Column(name=cells.name, kind="date")
        sample = _sample_of(cells, SAMPLE_ROWS)
        if sample.stored.null_count < 0.9 * len(sample.stored) and iso_seconds(sample) is not None:
            return Column(name=cells.name, kind="date", date_order=cells.dialect.date_order)
        if (sample is cells or not _is_wordy(sample)) and (column := _as_numbers(cells) or _as_dates(cells)):
            return column
    return _as_categories(cells)


def are_booleans(texts: Iterable[str]) -> bool:
    words = {text.lower() for text in texts} - {"0", "1"}
    return bool(words) and any(words <= spellings for spellings in _BOOLEAN_SPELLINGS)


def are_flags(numbers: Array) -> bool:
    return all(((each == 0) | (each == 1) | np.isnan(each)).all() for each in (numbers[:FIRST_CELLS], numbers))


def _sample_of(cells: Cells, size: int) -> Cells:
    """It spares a look at each of millions of texts."""
    if len(cells.texts) <= size:
        return cells
    sample = cells.stored.take(np.sort(np.random.default_rng(0).choice(len(cells.stored), size, replace=False)))
    return cells._replace(stored=sample.cast(cells.type))


def _is_wordy(sample: Cells) -> bool:
    texts = [text for text in sample.stored.to_pylist() if not is_missing(text)]
    numbers, seconds = (_attempt(read, texts)[1] for read in (number_reader("."), read_date))
    words = [text.strip() for text, failed in zip(texts, numbers & seconds, strict=True) if failed]
    n_words = sum(not (_FORMATTED_NUMBER.fullmatch(word) or resembles_date(word)) for word in words)
    return n_words > max(FIRST_CELLS, WORDY_SHARE * len(texts))


def _as_numbers(cells: Cells) -> Column | None:
    """Zero-padded numbers are codes; so are whole numbers typed as text on purpose."""
    mark = decimal_mark(cells)
    numbers, style = plain_numbers(cells, mark), style_of(cells, mark)
    if numbers is None:
        values, positions = cells.distinct()
        numbers, failed = _attempt(number_reader(mark), values)
        if failed.any():
            _refuse_mistakes(cells, mark, values, positions, numbers, failed)
            return None
    if _are_compact_dates(numbers):
        return Column(name=cells.name, kind="date")
    if not (_are_quantities(cells, numbers) or (style and not cells.untyped)):
        return None
    return Column(name=cells.name, boolean=are_flags(numbers), number_style=style)


def plain_quantities(cells: Cells, mark: DecimalMark | None) -> Array | None:
    """A part of a column as floats, unless only the whole column can tell what it holds."""
    numbers = None if cells.declared_category else plain_numbers(cells, mark)
    if numbers is None or cells.is_number or cells.is_blank:
        return numbers
    return numbers if _are_quantities(cells, numbers) and not _may_be_compact_dates(numbers) else None


def _are_quantities(cells: Cells, numbers: Array) -> bool:
    if has_fractions(numbers[:FIRST_CELLS]) or has_fractions(numbers):
        return True
    return cells.untyped and not has_padded_zeros(cells)


def _may_be_compact_dates(numbers: Array) -> bool:
    return not any(((each < 1900_01_01) | (each > 2099_12_31)).any() for each in (numbers[:FIRST_CELLS], numbers))


def _are_compact_dates(numbers: Array) -> bool:
    """Such as 20240131. Those of one month could as well be serial numbers."""
    if not _may_be_compact_dates(numbers):
        return False
    days = np.unique(numbers[~np.isnan(numbers)])
    return len(np.unique(days // 100)) > 1 and len(days) < 80_000 and not _attempt(read_date, days.tolist())[1].any()


def _as_dates(cells: Cells) -> Column | None:
    values, positions = cells.distinct()
    order = cells.dialect.date_order or order_of(values)
    read = partial(read_date, order=order)
    seconds, failed = _attempt(read, values)
    if not len(words := np.flatnonzero(failed)):
        return Column(name=cells.name, kind="date", date_order=order)
    is_date, counts = ~np.isnan(seconds), np.bincount(positions)
    is_date[words] = [resembles_date(values[word]) for word in words]
    if counts[is_date].sum() > counts[failed & ~is_date].sum():
        raise _refusal(cells, _problem(read, values[words[0]]), values, positions, words[0])
    return None


def _attempt(read: Callable[[Any], float], values: list[Any]) -> tuple[Array, Array]:
    """Each value as read, NaN where that fails, and where it does."""
    results, failed = np.full(len(values), math.nan), np.zeros(len(values), bool)
    for index, value in enumerate(values):
        try:
            results[index] = read(value)
        except BadCell:
            failed[index] = True
    return results, failed


def has_fractions(numbers: Array) -> bool:
    return bool((np.floor(numbers) < numbers).any())


def _refuse_mistakes(
    cells: Cells, mark: DecimalMark | None, values: list[Any], positions: Array, numbers: Array, failed: Array
) -> None:
    """A column of numbers must not turn into categories because of a few words, or of how it was formatted."""
    counts, is_number, words = np.bincount(positions), ~np.isnan(numbers), np.flatnonzero(failed)
    n_numbers, n_words = counts[is_number].sum(), counts[failed].sum()
    few_words = n_words <= max(1, STRAY_SHARE * n_numbers) or len(words) <= 3 < is_number.sum() / 4
    first = values[words[0]]
    if clear_mark([first]) or not _attempt(number_reader("."), [first])[1][0]:
        problem = _problem(number_reader(mark), first)
    elif _FORMATTED_NUMBER.fullmatch(first.strip()):
        problem = "a formatted number. Save it as a plain one, with no currency or % sign."
    else:
        problem = "but is otherwise numbers. Correct the cell, or leave it empty if the value is missing."
    is_formatted = np.array([bool(_FORMATTED_NUMBER.fullmatch(values[word].strip())) for word in words])
    n_like_numbers, n_distinct = n_numbers + counts[words[is_formatted]].sum(), is_number.sum() + is_formatted.sum()
    is_mostly_numbers = n_like_numbers >= NUMBERS_SHARE * (n_numbers + n_words) and n_distinct > FEW_LEVELS
    is_slip = (n_numbers > n_words and few_words) or is_mostly_numbers
    if is_formatted.all() or (is_slip and (cells.untyped or has_fractions(numbers))):
        raise _refusal(cells, problem, values, positions, words[0])


def _problem(read: Callable[[Any], float], value: Any) -> str:
    try:
        read(value)
    except BadCell as problem:
        return str(problem)
    raise ValueError("The value can be read.")


def _refusal(cells: Cells, problem: str, values: list[Any], positions: Array, index: int) -> Exception:
    return BadCell(f"{problem} {_OR_CATEGORICAL}").at(cells.name, first_row(positions, index), values[index])


def distinct_texts(cells: Cells) -> tuple[list[str | None], Array]:
    """Each distinct value's stored spelling, None if it is missing, and each row's position in that list."""
    texts, positions = cells.read_each(category_text)
    if cells.untyped:
        texts = [None if text is None or text.lower() in MISSING_WORDS else text for text in texts]
        numbers = {text: exact_number(text) for text in texts if text}
        if None not in numbers.values() and not any(re.fullmatch(ZERO_PADDED, text) for text in numbers):
            fractions = {text: number for text, number in numbers.items() if number and number % 1}
            if len(set(fractions.values())) == len(fractions):  # 1.0 and 1 are one category, but 1.10 and 1.1 are two.
                texts = [text and category_text(numbers[text]) for text in texts]
    return texts, positions


def _as_categories(cells: Cells) -> Column:
    texts, positions = distinct_texts(_without_rare(cells))
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(positions).tolist(), strict=True):
        if text is not None:
            counts[text] += count
    return category_column(cells.name, counts)


def _without_rare(cells: Cells) -> Cells:
    """Of very many distinct texts, only the commonest are looked at."""
    if not cells.is_text or len(cells.texts) <= 2 * MAX_CATEGORIES:
        return cells
    sample = _sample_of(cells, ID_SAMPLE_ROWS).array.drop_null()
    if len(pc.unique(sample)) == len(sample) > ID_SAMPLE_ROWS / 2:  # Any that repeat do so in too few rows to matter.
        return cells._replace(stored=sample[:0])
    if len((cells := cells.coded()).texts) <= 2 * MAX_CATEGORIES:
        return cells
    codes = cells.stored.indices.drop_null().to_numpy()
    counts = np.bincount(codes, minlength=len(cells.texts))
    too_rare = np.partition(counts, -2 * MAX_CATEGORIES)[-2 * MAX_CATEGORIES]
    return cells._replace(stored=cells.texts.take(codes[counts[codes] > too_rare]))


def category_column(name: str, counts: Counter[str]) -> Column:
    """`counts` are the rows of each stored spelling."""
    spelt = sorted((text for text in counts if text not in DASHES), key=lambda text: (counts[text], text))
    if are_booleans(spelt):
        by_truth = {truth_of(text): text for text in spelt}
        if len(by_truth) == 2:
            return Column(name=name, kind="category", categories=(by_truth[0], by_truth[1]), boolean=True)
    commonest = {fold(text): count for text, count in reversed(counts.most_common())}
    # A slip such as "PARIS" among many "Paris" gets no category of its own, and so is read as the usual spelling.
    counts = Counter({text: count for text, count in counts.items() if count > STRAY_SHARE * commonest[fold(text)]})
    too_rare = int(len(counts) >= max(MIN_IDS, ID_SHARE * counts.total()))
    if len(counts) > MAX_CATEGORIES:  # Ties at the limit all go, so that row order does not matter.
        too_rare = counts.most_common(MAX_CATEGORIES + 1)[-1][1]
    return Column(
        name=name, kind="category", categories=tuple(sorted(text for text in counts if counts[text] > too_rare))
    )
