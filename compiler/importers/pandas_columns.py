"""Match LightGBM's lists of pandas categories to their columns, which its files do not record.

The lists are in column order. A column can own one only if the values that it held in training are codes in that
list. Among such matchings, the best uses the most category features, and then the most lists of text up to their
last code. That is a guess, but a wrong one ends in an error, when text meets a number column. A list of numbers in
the wrong column would go unnoticed, so it must also keep its column when those two merits are ranked the other way.
"""

import numpy as np

from treekiln.compiler.importers.inputs import require
from treekiln.core.aliases import Array
from treekiln.core.cells import BOOLEANS, exact_number

MAX_PAIRS = 1 << 25


def find_owners(infos: list[str], is_category: Array, lists: list[tuple[str, ...]]) -> dict[int, int | None]:
    """The list of each column that has one, or None where equally good matchings disagree."""
    if not lists:
        return {}
    require(len(lists) * len(infos) <= MAX_PAIRS, "it has too many category lists")
    highest = np.array([_highest_code(info) for info in infos])
    last_code = np.array([[len(names) - 1] for names in lists])
    is_text = np.array([[all(exact_number(name) is None and name not in BOOLEANS for name in each)] for each in lists])
    fits, fills, first = highest <= last_code, highest == last_code, len(lists) + 1.0
    is_best = _best_pairs(np.where(fits, first * is_category + (fills & is_text), -np.inf))
    is_best |= _best_pairs(np.where(fits, first * fills + is_category, -np.inf)) & ~is_text
    owners: dict[int, int | None] = dict.fromkeys(np.flatnonzero(is_best.any(axis=0)).tolist())
    for number in np.flatnonzero(is_best.sum(axis=1) == 1).tolist():
        column = int(is_best[number].argmax())
        owners[column] = number if is_best[:, column].sum() == 1 else None
    return owners


def _highest_code(info: str) -> float:
    """From "none", "[lowest:highest]" or a category feature's "code:code:...". Infinite if they cannot be codes."""
    if info == "none":
        return -1
    values = [float(value) for value in info.strip("[]").split(":")]
    return max(values) if all(value.is_integer() and value >= -1 for value in values) else np.inf


def _best_pairs(merit: Array) -> Array:
    """(n_lists, n_columns) whether a matching with the best total gives that list that column."""
    totals = _best_ending_at(merit) + _best_ending_at(merit[::-1, ::-1])[::-1, ::-1] - np.nan_to_num(merit, neginf=0)
    require(totals.max() > -np.inf, "its pandas categories fit none of its features")
    return np.asarray(totals == totals.max())


def _best_ending_at(merit: Array) -> Array:
    best = merit.copy()
    for number in range(1, len(best)):
        best[number] += np.concatenate([[-np.inf], np.maximum.accumulate(best[number - 1])[:-1]])
    return best
