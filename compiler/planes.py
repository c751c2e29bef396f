"""Quantise rows to small codes on which every split is the same exact test: go right if `code & mask > limit`.

A plane is one code per row, of one byte or two.
- A numeric plane counts a feature's thresholds below the value, so comparing codes equals comparing values. It
  covers as many thresholds as a code can count, and one direction for missing values, which become the lowest code
  to go left and the highest to go right.
- A category plane answers some of a feature's category splits, a bit each.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import floor, trunc  # By name, so that a GPU's twin of `_rounded` can be given others.

from treekiln.compiler.cuts import NUMERIC, Cuts
from treekiln.core.aliases import Array
from treekiln.core.forest import ROUNDINGS, offsets_of
from treekiln.core.jit import helper, inlined
from treekiln.core.ladder import FAN, find_group, rank, rank_within
from treekiln.core.simd import Pointer, at, load, prefetch, store, view

TILE_ROWS = 64  # Their part of the matrix stays in the cache while each of its columns is read.
EXACT, TRUNCATE, FLOAT32 = map(ROUNDINGS.index, ("exact", "truncate", "float32"))


class Planes(NamedTuple):
    sources: Array
    ladders: Array
    answers: Array  # of the codes' type
    recipes: Array  # per plane: twice the rank that is its code 0, plus 1 if missing values go right


class Tests(NamedTuple):
    """Each split's test, as (n_splits,) arrays."""

    plane: Array
    mask: Array
    limit: Array


class Ranks(NamedTuple):
    """Scratch for `quantise`."""

    ranks: Array
    gathered: Array

    @classmethod
    def allocate(cls) -> "Ranks":
        return cls(np.zeros(TILE_ROWS, np.int32), np.zeros(TILE_ROWS, np.uint64))


def lay_planes(cuts: Cuts, code_type: type) -> tuple[Planes, Tests]:
    n_bits = 8 * np.dtype(code_type).itemsize
    top, sources = (1 << n_bits) - 1, cuts.sources.copy()
    is_category = (sources["table"] != NUMERIC)[cuts.source]
    part, place = np.divmod(cuts.rank, np.where(is_category, n_bits, top))
    # Number every plane that a source could have, then keep those in use.
    starts = offsets_of(2 * np.maximum(sources["n_cuts"] // top, sources["row_bytes"]) + 2)
    candidate = starts[cuts.source] + 2 * part + cuts.missing_right
    is_used = np.bincount(candidate, minlength=starts[-1]) > 0
    n_before = offsets_of(is_used)
    sources["plane"], sources["n_planes"] = n_before[starts[:-1]], np.diff(n_before[starts])
    within = np.flatnonzero(is_used) - np.repeat(starts[:-1], sources["n_planes"])
    planes = Planes(sources, cuts.ladders, cuts.answers.view(code_type), within // 2 * 2 * top + within % 2)
    return planes, Tests(n_before[candidate], np.where(is_category, 1 << place % n_bits, top), place * ~is_category)


@inlined
def quantise(
    planes: Planes, rows: Array, first: int, n_rows: int, scratch: Ranks, codes: Pointer, plane_step: int, row_step: int
) -> None:
    """Fill `codes[plane * plane_step + row * row_step]` from `n_rows` rows. One of the steps is 1."""
    ranks, top = at(scratch.ranks, 0), np.int32((1 << 8 * planes.answers.itemsize) - 1)
    for tile in range(0, n_rows, TILE_ROWS):
        count = min(TILE_ROWS, n_rows - tile)
        for source in planes.sources:
            ladder, cuts_at, feature = at(planes.ladders, source.ladder), source.cuts_at, np.uint64(source.feature)
            out = at(codes, source.plane * plane_step + tile * row_step)
            if source.table == NUMERIC:
                _rank_numbers(ladder, cuts_at, rows, first + tile, count, feature, ranks)
                for plane in range(source.n_planes):
                    _fill_numeric(
                        planes.recipes[source.plane + plane], top, ranks, count, at(out, plane * plane_step), row_step
                    )
            else:
                n_members, rounding, row_bytes = source.n_cuts, source.rounding, source.row_bytes
                for row in range(count):
                    value = np.float64(rows[np.uint64(first + tile + row), feature])
                    ranks[row] = row_bytes * answer_row(ladder, cuts_at, n_members, rounding, value)
                answers = at(planes.answers, source.table // planes.answers.itemsize)
                if plane_step == 1:
                    _copy_answers(answers, ranks, count, source.n_planes, out, row_step, planes.answers.itemsize)
                else:
                    _spread_answers(answers, ranks, count, source.n_planes, out, plane_step, at(scratch.gathered, 0))


@inlined
def _rank_numbers(
    ladder: Pointer, cuts_at: int, rows: Array, first: int, n_rows: int, feature: Any, ranks: Pointer
) -> None:
    """A missing value gets -1."""
    if cuts_at <= FAN:
        for row in range(n_rows):
            value = np.float64(rows[np.uint64(first + row), feature])
            ranks[row] = rank(ladder, cuts_at, value) - (value != value)
        return
    for row in range(n_rows):  # A long ladder's cuts are not in the cache, so all rows ask for theirs first.
        ranks[row] = group = find_group(ladder, cuts_at, np.float64(rows[np.uint64(first + row), feature]))
        prefetch(ladder, group)
        prefetch(ladder, group + FAN - 1)
    for row in range(n_rows):
        value = np.float64(rows[np.uint64(first + row), feature])
        ranks[row] = rank_within(ladder, cuts_at, ranks[row], value) - (value != value)


@inlined
def answer_row(ladder: Pointer, cuts_at: int, n_members: int, rounding: int, value: Any) -> int:
    """A category's row in its source's table of answers."""
    value = _rounded(value, rounding)
    member = rank(ladder, cuts_at, value)
    return int(member if ladder[cuts_at + member] == value else n_members + (value != value))


@inlined
def _rounded(value: Any, rounding: int) -> Any:
    if rounding in (EXACT, TRUNCATE):
        return value if rounding == EXACT else trunc(value)
    narrowed = np.float64(np.float32(value))
    return narrowed if rounding == FLOAT32 else floor(narrowed)


@inlined
def _fill_numeric(recipe: int, top: Any, ranks: Pointer, n_rows: int, codes: Pointer, row_step: int) -> None:
    for row in range(n_rows):
        codes[row * row_step] = numeric_code(recipe, top, ranks[row])


@inlined
def numeric_code(recipe: int, top: Any, n_below: Any) -> Any:
    """`n_below` is the value's rank among its feature's thresholds, or -1 if it is missing."""
    code = min(max(np.int32(n_below - np.int32(recipe >> 1)), np.int32(0)), top)
    return np.int32(top * (recipe & 1)) if n_below < 0 else code


@inlined
def _copy_answers(
    answers: Pointer, starts: Pointer, n_rows: int, n_planes: int, codes: Pointer, row_step: int, size: int
) -> None:
    for row in range(n_rows):
        source, target = at(answers, starts[row] >> size - 1), at(codes, row * row_step)
        for plane in range(n_planes):
            target[plane] = source[plane]


@helper
def _spread_answers(
    answers: Pointer, starts: Pointer, n_rows: int, n_planes: int, codes: Pointer, plane_step: int, gathered: Pointer
) -> None:
    """Turn rows of answers into byte planes, eight planes at a time."""
    for first in range(0, n_planes, 8):
        for row in range(n_rows):
            store(gathered, row, view(load(answers, starts[row] + first, 8), np.uint64))
        for plane in range(min(8, n_planes - first)):
            out = at(codes, (first + plane) * plane_step)
            for row in range(n_rows):
                out[row] = gathered[row] >> np.uint64(8 * plane)
