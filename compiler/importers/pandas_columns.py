"""Match LightGBM's lists of pandas categories to their columns, which its files do not record.

The lists are in column order. A column can own one only if the values that it held in training are codes in that
list. Among such matchings, the best uses the most category features, and then the most lists up to their last code.
"""

import numpy as np

from treekiln.compiler.importers.inputs import require
from treekiln.core.aliases import Array

MAX_PAIRS = 1 << 25


def find_owners(infos: list[str], marked: set[int], list_sizes: list[int]) -> dict[int, int | None]:
    """The list of each column that has one, or None where equally good matchings disagree."""
    if not list_sizes:
        return {}
    require(len(list_sizes) * len(infos) <= MAX_PAIRS, "it has too many category lists")
    highest = np.array([_highest_code(info) for info in infos])
    is_category = np.array([at in marked or (info != "none" and info[0] != "[") for at, info in enumerate(infos)])
    last_code = np.array(list_sizes)[:, None] - 1
    merit = np.where(highest <= last_code, (len(list_sizes) + 1.0) * is_category + (highest == last_code), -np.inf)
    # The best total of a matching that gives each list each column.
    totals = _best_ending_at(merit) + _best_ending_at(merit[::-1, ::-1])[::-1, ::-1] - np.nan_to_num(merit, neginf=0)
    require(totals.max() > -np.inf, "its pandas categories fit none of its features")
    is_best = totals == totals.max()
    owners: dict[int, int | None] = dict.fromkeys(np.flatnonzero(is_best.any(axis=0)).tolist())
    for number in np.flatnonzero(is_best.sum(axis=1) == 1).tolist():
        owners[int(is_best[number].argmax())] = number
    return owners


def _highest_code(info: str) -> float:
    """From "none", "[lowest:highest]" or a category feature's "code:code:...". Infinite if they cannot be codes."""
    if info == "none":
        return -1
    values = [float(value) for value in info.strip("[]").split(":")]
    return max(values) if all(value.is_integer() and value >= -1 for value in values) else np.inf


def _best_ending_at(merit: Array) -> Array:
    best = merit.copy()
    for number in range(1, len(best)):
        best[number] += np.concatenate([[-np.inf], np.maximum.accumulate(best[number - 1])[:-1]])
    return best
