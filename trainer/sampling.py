"""Randomness keyed by seed, purpose and row number, so that it depends on neither threads nor batches."""

import hashlib
from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.jit import inlined, kernel
from treekiln.core.simd import at


def stream_key(seed: int, purpose: str, number: int = 0) -> int:
    digest = hashlib.blake2b(f"{seed} {purpose} {number}".encode(), digest_size=7).digest()
    return int.from_bytes(digest, "little")


def uniform(key: int, size: int) -> Array:
    out = np.empty(size)
    _fill_uniform(key, out)
    return out


def draw_rows(key: int, eligible: Array, share: float) -> tuple[Array, int]:
    """Return all row numbers and how many were drawn. The drawn come first, and both parts ascend."""
    order, others = np.empty((2, len(eligible)), np.uint32)
    return order, _draw_rows(key, eligible, float(share), order, others)


def hold_out(key: int, eligible: Array, classes: Array | None, share: float) -> Array:
    """Mark a share of the eligible rows of each class, rounded down so that rare classes stay in training."""
    rows = np.flatnonzero(eligible)
    groups = np.zeros(len(rows), np.int64) if classes is None else classes[rows].astype(np.int64)
    shuffled = rows[np.argsort(groups + uniform(key, len(eligible))[rows] / 2, kind="stable")]
    held = np.zeros(len(eligible), bool)
    for members in np.split(shuffled, np.cumsum(np.bincount(groups))):
        held[members[: int(len(members) * share)]] = True
    return held


@inlined
def _uniform(key: int, row: int) -> Any:
    """Output number `row` of SplitMix64, in [0, 1)."""
    bits = np.uint64(key) + np.uint64(row) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@kernel
def _fill_uniform(key: int, out: Array) -> None:
    for row in range(len(out)):
        out[row] = _uniform(key, row)


@kernel
def _draw_rows(key: int, eligible: Array, share: float, order: Array, scratch: Array) -> int:
    drawn, others, n_drawn = at(order, 0), at(scratch, 0), 0
    for row in range(len(eligible)):
        drawn[n_drawn] = others[row - n_drawn] = row
        n_drawn += eligible[row] & (_uniform(key, row) < share)
    for index in range(len(eligible) - n_drawn):
        drawn[n_drawn + index] = others[index]
    return n_drawn
