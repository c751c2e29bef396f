"""Compute all of a schema's lookups in one kernel call.

The key's hash is CatBoost's. Keys are sorted, so a directory by their top bits finds one in about a step.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.derived import KeyPart, Lookup
from treekiln.core.forest import offsets_of
from treekiln.core.jit import bind, inlined, kernel
from treekiln.core.simd import Pointer, at

MULTIPLIER = np.uint64(0x4906BA494954CB65)
TILE_ROWS = 256
VALUE, ABOVE, EQUAL = range(3)
_TESTS = {"value": VALUE, "above": ABOVE, "equal": EQUAL}
_PART = np.dtype([("column", "i8"), ("test", "i8"), ("operand", "f8"), ("if_missing", "i8")])
_TABLE = np.dtype(
    [(name, "i8") for name in ("part", "n_parts", "key", "n_keys", "slot", "shift", "value", "width", "feature")]
)


class _Packed(NamedTuple):
    tables: Array  # where each lookup's share of the other arrays starts
    parts: Array
    keys: Array
    slots: Array  # the first key with each pattern of top bits
    values: Array


class Lookups:
    def __init__(self, by_first_feature: Mapping[int, Lookup]) -> None:
        lookups = list(by_first_feature.values())
        keys, values = zip(*(lookup.table for lookup in lookups), strict=True)
        tables = np.zeros(len(lookups), _TABLE)
        tables["feature"], tables["width"] = list(by_first_feature), [lookup.width for lookup in lookups]
        tables["n_parts"], tables["n_keys"] = [len(lookup.key) for lookup in lookups], list(map(len, keys))
        tables["shift"] = [63 - len(each).bit_length() for each in keys]
        slots = [
            offsets_of(np.bincount((each >> np.uint64(shift)).astype(np.int64), minlength=1 << 64 - shift))
            for each, shift in zip(keys, tables["shift"].tolist(), strict=True)
        ]
        sizes: tuple[Any, ...] = (
            tables["n_parts"],
            tables["n_keys"],
            list(map(len, slots)),
            [each.size for each in values],
        )
        for name, size in zip(("part", "key", "slot", "value"), sizes, strict=True):
            tables[name] = offsets_of(size)[:-1]
        parts = [
            (part.column, _TESTS[part.test], part.operand, part.if_missing) for each in lookups for part in each.key
        ]
        flat = (np.concatenate(keys), np.concatenate(slots).astype(np.uint32), np.concatenate(values, axis=None))
        self._packed = _Packed(tables, np.array(parts, _PART), *flat)
        self._fill = bind(_fill, self._packed, np.empty((2, 2)), np.empty(TILE_ROWS, np.uint64))

    def fill(self, features: Array) -> None:
        """`features` is a C-ordered (n_features, n_rows) float64 array whose first rows are the columns."""
        self._fill(self._packed, features, np.empty(TILE_ROWS, np.uint64))


def hashes_of(key: Sequence[KeyPart], columns: Mapping[int, Array]) -> Array:
    """Each row's key, as a lookup would find it."""
    hashes = np.zeros(len(columns[key[0].column]), np.uint64)
    for part in key:
        _mix_all(
            hashes, np.array(columns[part.column], np.float64), _TESTS[part.test], part.operand, int(part.if_missing)
        )
    return hashes


@kernel
def _mix_all(hashes: Array, column: Array, test: int, operand: float, if_missing: int) -> None:
    _mix(at(hashes, 0), at(column, 0), len(hashes), test, operand, if_missing)


@kernel
def _fill(packed: _Packed, features: Array, scratch: Array) -> None:
    total_rows, hashes = features.shape[1], at(scratch, 0)
    for table in packed.tables:
        keys, slots, values = at(packed.keys, table.key), at(packed.slots, table.slot), at(packed.values, table.value)
        for first in range(0, total_rows, TILE_ROWS):
            n_rows = min(TILE_ROWS, total_rows - first)
            for row in range(n_rows):
                hashes[row] = 0
            for part in packed.parts[table.part : table.part + table.n_parts]:
                column = at(features, part.column * total_rows + first)
                _mix(hashes, column, n_rows, part.test, part.operand, part.if_missing)
            for row in range(n_rows):
                slot, found = np.int64(hashes[row] >> np.uint64(table.shift)), table.n_keys
                for index in range(np.int64(slots[slot]), np.int64(slots[slot + 1])):
                    found = index if keys[index] == hashes[row] else found
                hashes[row] = found * table.width
            for output in range(table.width):
                out = at(features, (table.feature + output) * total_rows + first)
                for row in range(n_rows):
                    out[row] = values[np.int64(hashes[row]) + output]


@inlined
def _mix(hashes: Pointer, column: Pointer, n_rows: int, test: int, operand: float, if_missing: int) -> None:
    for row in range(n_rows):
        value = column[row]
        if test == VALUE:
            number = np.int64(value if abs(value) < 2.0**53 else 0.0)
        else:
            number = np.int64(if_missing if value != value else value > operand if test == ABOVE else value == operand)
        hashes[row] = MULTIPLIER * (hashes[row] + MULTIPLIER * np.uint64(number))
