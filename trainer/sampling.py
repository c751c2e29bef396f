"""Randomness keyed by seed, purpose and row number, so that it depends on neither threads nor batches."""

import hashlib
from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.jit import inlined, kernel
from treekiln.core.simd import at, where


def stream_key(seed: int, purpose: str, number: int = 0) -> int:
    digest = hashlib.blake2b(f"{seed} {purpose} {number}".encode(), digest_size=7).digest()
    return int.from_bytes(digest, "little")


def uniform_of(key: int, numbers: Array) -> Array:
    """`uniform_at` for each of the numbers."""
    out = np.empty(len(numbers))
    _fill_uniform_of(key, np.require(numbers, np.int64, ["C", "A", "W"]), out)
    return out


def draw_rows(key: int, eligible: Array, share: float, row_numbers: Array | None = None) -> tuple[Array, int]:
    """Return all rows and how many were drawn. The drawn come first, and both parts ascend.

    `row_numbers` are their places in a larger table.
    """
    if row_numbers is not None and share < 1:
        eligible, share = eligible & (uniform_of(key, row_numbers) < share), 1
    order, others = np.empty((2, len(eligible)), np.uint32)
    return order, _draw_rows(key, eligible, float(share), order, others)


def draw_by_gradient(
    key: int, eligible: Array, pairs: Array, top_share: float, other_share: float
) -> tuple[Array, int]:
    """Gradient-based one-side sampling (Ke et al., 2017). Return what `draw_rows` does.

    The rows of largest gradient are kept and others are drawn. In `pairs`, those drawn are scaled up to stand for
    all others, and the rest become zero.
    """
    sizes = np.abs(pairs[0, :, 0]) if len(pairs) == 1 else np.abs(pairs[:, :, 0]).sum(axis=0)
    ranked = sizes[eligible]
    n_top = max(1, int(top_share * len(ranked)))
    ranked.partition(len(ranked) - n_top)
    cut = ranked[-n_top]
    tie_share = np.count_nonzero(ranked[-n_top:] == cut) / np.count_nonzero(ranked == cut)
    factors = np.empty(len(sizes), np.float32)
    _goss_factors(key, eligible, sizes, cut, tie_share, other_share / (1 - top_share), factors, pairs)
    return draw_rows(key, factors > 0, 1)


@inlined
def uniform_at(key: int, row: int) -> Any:
    """Output number `row` of SplitMix64, in [0, 1)."""
    bits = np.uint64(key) + np.uint64(row) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@kernel
def _fill_uniform_of(key: int, numbers: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = uniform_at(key, numbers[row])


@kernel
def _draw_rows(key: int, eligible: Array, share: float, order: Array, scratch: Array) -> int:
    drawn, others, n_drawn = at(order, 0), at(scratch, 0), 0
    for row in range(len(eligible)):
        drawn[n_drawn] = others[row - n_drawn] = row
        n_drawn += eligible[row] & (uniform_at(key, row) < share)
    for index in range(len(eligible) - n_drawn):
        drawn[n_drawn + index] = others[index]
    return n_drawn


@kernel
def _goss_factors(
    key: int, eligible: Array, sizes: Array, cut: float, tie_share: float, chance: float, factors: Array, pairs: Array
) -> None:
    size, factor, is_eligible = at(sizes, 0), at(factors, 0), at(eligible, 0)
    for row in range(len(sizes)):
        luck = uniform_at(key, row)
        top_chance = where(size[row] > cut, 1.0, where(size[row] == cut, tie_share, 0.0))
        is_drawn = luck < top_chance + (1 - top_chance) * chance
        factor[row] = where(luck < top_chance, 1.0, is_drawn / chance) * is_eligible[row]
    for output in range(len(pairs)):
        pair = at(pairs[output], 0)
        for row in range(len(sizes)):
            pair[2 * row] *= factor[row]
            pair[2 * row + 1] *= factor[row]
