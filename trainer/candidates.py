"""The ways to split a group of nodes on one feature, numbered so that one loop can score them all.

A group is one node, or all the leaves of an oblivious tree. A candidate is a set of bins that go left:
- numeric: the bins up to each edge, then all bins with a value;
- few categories: each category alone, then none;
- many categories: the k lowest, then the k highest by mean gradient (Fisher, 1958), then none.
If the group has missing values, the list repeats with them added.
"""

from typing import NamedTuple

from treekiln.core.aliases import Array
from treekiln.core.jit import helper, inlined
from treekiln.core.simd import Pointer, at
from treekiln.trainer.workspace import MAX_SET_SIZE, Workspace, cells_of, hessian_in, n_bins_of

NUMERIC, ONE_CATEGORY, CATEGORY_SET = range(3)
FEW_CATEGORIES = 4
LEFT_GRADIENTS, LEFT_PACKED, RANKED, COUNTS = range(4)  # rows of `int_scratch`


class Candidates(NamedTuple):
    kind: int
    n_bins: int
    n_plain: int  # without missing values
    has_missing: bool


@inlined
def list_candidates(work: Workspace, group: Array, feature: int, thread: int) -> Candidates:
    n_bins, has_missing = n_bins_of(work, feature), False
    for node in group:
        has_missing |= cells_of(work, work.nodes[node].slot, feature)[2 * n_bins - 1] != 0
    kind, n_plain = NUMERIC, n_bins - 1
    if work.table.features[feature].is_category:
        kind = ONE_CATEGORY if n_bins - 2 <= FEW_CATEGORIES else CATEGORY_SET
    if kind == CATEGORY_SET:
        n_plain = 2 * _rank_ends(work, group, feature, thread) + 1
    return Candidates(kind, n_bins, n_plain, has_missing)


@helper
def _rank_ends(work: Workspace, group: Array, feature: int, thread: int) -> int:
    """List the lowest categories, and from MAX_SET_SIZE on the highest, in RANKED. Return how many of each."""
    tree, n_categories = work.tree[0], n_bins_of(work, feature) - 2
    counts, ranked = at(work.int_scratch[thread, COUNTS], 0), at(work.int_scratch[thread, RANKED], 0)
    excess, hessians = at(work.float_scratch[thread, 0], 0), at(work.float_scratch[thread, 1], 0)
    for category in range(n_categories):
        counts[category], excess[category], hessians[category] = 0, 0.0, tree.category_smoothing
    count_bits, gradient_unit, hessian_unit = tree.count_bits, tree.gradient_unit, tree.hessian_unit
    for index in group:
        node = work.nodes[index]
        cells = cells_of(work, node.slot, feature)
        # Gradients count from the node's own mean, so that smoothing pulls rare categories to the middle.
        mean = node.gradient * gradient_unit / max(hessian_in(tree, node.packed), hessian_unit)
        for category in range(n_categories):
            hessian = (cells[2 * category + 1] >> count_bits) * hessian_unit
            counts[category] += cells[2 * category + 1] & (1 << count_bits) - 1
            excess[category] += cells[2 * category] * gradient_unit - mean * hessian
            hessians[category] += hessian

    n_common, min_rows = 0, tree.min_category_rows
    common = counts  # Compacted in place.
    for category in range(n_categories):
        is_common = counts[category] >= min_rows
        common[n_common] = category
        n_common += is_common
    keys, size = excess, min(MAX_SET_SIZE, (n_common + 1) // 2)
    for index in range(n_common):
        category = common[index]
        keys[category] = excess[category] / hessians[category]
        _insert(ranked, min(index, size), size, category, keys, 1.0)
        _insert(at(ranked, MAX_SET_SIZE), min(index, size), size, category, keys, -1.0)
    return int(size)


@inlined
def _insert(best: Pointer, count: int, size: int, category: int, keys: Pointer, sign: float) -> None:
    """Keep `best` as the `size` categories with the lowest signed keys, in order."""
    key, position = sign * keys[category], count
    while position > 0 and key < sign * keys[best[position - 1]]:
        if position < size:
            best[position] = best[position - 1]
        position -= 1
    if position < size:
        best[position] = category


@inlined
def sum_left(work: Workspace, candidates: Candidates, cells: Pointer, thread: int) -> int:
    """Write each candidate's left sums to LEFT_GRADIENTS and LEFT_PACKED. Return the number of candidates."""
    scratch, n_plain = work.int_scratch[thread], candidates.n_plain
    gradients, packed, ranked = at(scratch[LEFT_GRADIENTS], 0), at(scratch[LEFT_PACKED], 0), at(scratch[RANKED], 0)
    gradients[n_plain - 1] = packed[n_plain - 1] = 0
    if candidates.kind != CATEGORY_SET:
        for index in range(n_plain - (candidates.kind == ONE_CATEGORY)):
            gradients[index], packed[index] = cells[2 * index], cells[2 * index + 1]
    else:
        size = n_plain // 2
        for end in range(2):
            gradient = total = 0
            for index in range(size):
                gradient += cells[2 * ranked[end * MAX_SET_SIZE + index]]
                total += cells[2 * ranked[end * MAX_SET_SIZE + index] + 1]
                gradients[end * size + index], packed[end * size + index] = gradient, total
    if not candidates.has_missing:
        return n_plain
    gradient, total = cells[2 * candidates.n_bins - 2], cells[2 * candidates.n_bins - 1]
    for index in range(n_plain):
        gradients[n_plain + index], packed[n_plain + index] = gradients[index] + gradient, packed[index] + total
    return 2 * n_plain


@inlined
def mark_left(work: Workspace, candidates: Candidates, candidate: int, thread: int, goes_left: Pointer) -> None:
    plain, n_plain = candidate % candidates.n_plain, candidates.n_plain
    for index in range(candidates.n_bins - 1):
        goes_left[index] = candidates.kind == NUMERIC and index <= plain
    goes_left[candidates.n_bins - 1] = candidate >= n_plain
    if candidates.kind == ONE_CATEGORY and plain < n_plain - 1:
        goes_left[plain] = True
    elif candidates.kind == CATEGORY_SET and plain < n_plain - 1:
        end, last = divmod(plain, n_plain // 2)
        for index in range(last + 1):
            goes_left[work.int_scratch[thread, RANKED, end * MAX_SET_SIZE + index]] = True
