"""Quantise rows to bytes on which every split is the same exact test: go right if `code & mask > limit`.

A plane is one byte per row.
- A numeric plane counts a feature's thresholds below the value, so comparing codes equals comparing values. It
  covers 255 thresholds and one direction for missing values, which become 0 to go left and 255 to go right.
- A category plane answers eight of a feature's category splits, a bit each, from a table indexed by category.
"""

from typing import Any, NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.errors import LimitError
from treekiln.core.forest import ROUNDINGS, Forest, offsets_of
from treekiln.core.jit import helper, inlined
from treekiln.core.ladder import pack_ladders, rank
from treekiln.core.simd import Pointer, at

CUTS_PER_PLANE = 255
MAX_PLANES = 1 << 20
MAX_TABLE_BYTES = 1 << 30

# A source is one feature read as a number or as a category. These are the columns of `Planes.sources`.
FEATURE, LADDER, CUTS_AT, N_CUTS, FIRST_PLANE, N_PLANES, TABLE, ROUNDING, SOURCE_SIZE = range(9)
NUMERIC = -1  # in place of a table
EXACT, TRUNCATE, FLOAT32 = map(ROUNDINGS.index, ("exact", "truncate", "float32"))


class Planes(NamedTuple):
    sources: Array  # (n_sources, SOURCE_SIZE)
    ladders: Array
    recipes: Array  # per numeric plane: the rank that is its code 0, times 256, plus its code for missing values
    tables: Array  # per category source: (members, then any other value, then missing) x planes


class Tests(NamedTuple):
    """Each split's test, as (n_splits,) arrays."""

    plane: Array
    mask: Array
    limit: Array


def lay_planes(forest: Forest) -> tuple[Planes, Tests]:
    tests = Tests(*np.zeros((3, len(forest.feature)), np.int64))
    source_of_split = 2 * forest.feature.astype(np.int64) + forest.is_category
    by_source = np.argsort(source_of_split, kind="stable")
    keys, starts = np.unique(source_of_split[by_source], return_index=True)
    sources = np.zeros((len(keys), SOURCE_SIZE), np.int64)
    cut_lists, recipes, tables = [], [np.empty(0, np.int64)], [np.empty(0, np.uint8)]
    n_planes = table_bytes = 0
    for source, key, splits in zip(sources, keys, np.split(by_source, starts[1:]), strict=False):
        if key % 2:
            cuts, table = _category_planes(forest, splits, tests, MAX_TABLE_BYTES - table_bytes)
            recipe = np.zeros(table.shape[1], np.int64)
            source[[TABLE, ROUNDING]] = table_bytes, ROUNDINGS.index(forest.category_rounding)
            tables.append(table.ravel())
            table_bytes += table.size
        else:
            cuts, recipe = _numeric_planes(forest, splits, tests)
            source[TABLE] = NUMERIC
        source[[FEATURE, N_CUTS, FIRST_PLANE, N_PLANES]] = key // 2, len(cuts), n_planes, len(recipe)
        tests.plane[splits] += n_planes
        n_planes += len(recipe)
        cut_lists.append(cuts)
        recipes.append(recipe)
    if n_planes > MAX_PLANES:
        raise LimitError(f"The model needs {n_planes} byte planes; the limit is {MAX_PLANES}. Use fewer trees.")
    ladders, sources[:, LADDER], sources[:, CUTS_AT] = pack_ladders(cut_lists)
    return Planes(sources, ladders, np.concatenate(recipes), np.concatenate(tables)), tests


def _numeric_planes(forest: Forest, splits: Array, tests: Tests) -> tuple[Array, Array]:
    cuts, ranks = np.unique(forest.threshold[splits], return_inverse=True)
    missing_code = np.where(forest.missing_left[splits], 0, 255)
    limit = ranks % CUTS_PER_PLANE
    recipes, tests.plane[splits] = np.unique((ranks - limit) * 256 + missing_code, return_inverse=True)
    tests.mask[splits], tests.limit[splits] = 255, limit
    return cuts, recipes


def _category_planes(forest: Forest, splits: Array, tests: Tests, room: int) -> tuple[Array, Array]:
    bit_of: dict[tuple[bytes, bool], int] = {}
    keys = ((forest.members_of(split).tobytes(), bool(forest.missing_left[split])) for split in splits)
    bits = np.array([bit_of.setdefault(key, len(bit_of)) for key in keys])
    tests.plane[splits], tests.mask[splits] = bits // 8, 1 << bits % 8
    member_lists = [np.frombuffer(members) for members, _ in bit_of]
    cuts, ranks = np.unique(np.concatenate(member_lists), return_inverse=True)
    shape = (len(cuts) + 2, -(-len(bit_of) // 8))
    if shape[0] * shape[1] > room:
        raise LimitError(f"The model's category tables need over {MAX_TABLE_BYTES >> 20} MiB. Use fewer trees.")
    table = np.full(shape, 255, np.uint8)
    starts = offsets_of([len(members) for members in member_lists])
    for (_, missing_left), bit in bit_of.items():
        cleared = np.uint8(255 - (1 << bit % 8))
        table[ranks[starts[bit] : starts[bit + 1]], bit // 8] &= cleared
        if missing_left:
            table[-1, bit // 8] &= cleared
    return cuts, table


@helper
def quantise(planes: Planes, rows: Array, first: int, n_rows: int, ranks: Pointer, codes: Pointer, stride: int) -> None:
    """Fill `codes`, plane p starting at `p * stride`, from `n_rows` rows. `ranks` is scratch, an int32 per row."""
    for index in range(len(planes.sources)):
        source = at(planes.sources, index * planes.sources.shape[1])
        ladder, cuts_at, feature = at(planes.ladders, source[LADDER]), source[CUTS_AT], np.uint64(source[FEATURE])
        n_planes, out = source[N_PLANES], at(codes, source[FIRST_PLANE] * stride)
        if source[TABLE] == NUMERIC:
            for row in range(n_rows):
                value = np.float64(rows[np.uint64(first + row), feature])
                ranks[row] = rank(ladder, cuts_at, value) - (value != value)
            for plane in range(n_planes):
                _fill_numeric(planes.recipes[source[FIRST_PLANE] + plane], ranks, n_rows, at(out, plane * stride))
        else:
            n_members, table = source[N_CUTS], at(planes.tables, source[TABLE])
            for row in range(n_rows):
                value = _rounded(np.float64(rows[np.uint64(first + row), feature]), source[ROUNDING])
                member = rank(ladder, cuts_at, value)
                member = member if ladder[cuts_at + member] == value else n_members + (value != value)
                answers = at(table, member * n_planes)
                for plane in range(n_planes):
                    out[plane * stride + row] = answers[plane]


@inlined
def _rounded(value: Any, rounding: int) -> Any:
    if rounding in (EXACT, TRUNCATE):
        return value if rounding == EXACT else np.trunc(value)
    narrowed = np.float64(np.float32(value))
    return narrowed if rounding == FLOAT32 else np.floor(narrowed)


@inlined
def _fill_numeric(recipe: int, ranks: Pointer, n_rows: int, codes: Pointer) -> None:
    base, missing_code = np.int32(recipe >> 8), np.uint8(recipe & 255)
    for row in range(n_rows):
        code = min(max(np.int32(ranks[row] - base), np.int32(0)), np.int32(CUTS_PER_PLANE))
        codes[row] = missing_code if ranks[row] < 0 else np.uint8(code)
