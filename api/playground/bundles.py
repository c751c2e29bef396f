"""Exclusive feature bundling, on a shop's orders: two one-hot columns and some rare flags."""

from itertools import combinations

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.forest import offsets_of
from treekiln.playground.messages import Bundle, BundleKnobs, BundleResult, Conflict
from treekiln.trainer.bundles import Entries, find_bundles

N_ROWS = 1000
FLAG_BINS = 3  # unset, set and missing
_ONE_HOT = ({"card": 0.2, "invoice": 0.12, "cash": 0.08}, {"small": 0.15, "medium": 0.1, "large": 0.05})
_FLAGS = {"gift": 0.08, "coupon": 0.05, "express": 0.03, "returned": 0.015}


def draw_flags() -> dict[str, Array]:
    rng = np.random.default_rng(0)
    flags: dict[str, Array] = {}
    for shares in _ONE_HOT:
        chosen = np.cumsum([*shares.values()]).searchsorted(rng.random(N_ROWS))
        flags |= {name: chosen == position for position, name in enumerate(shares)}
    return flags | {name: rng.random(N_ROWS) < share for name, share in _FLAGS.items()}


def bundle(knobs: BundleKnobs) -> BundleResult:
    flags = draw_flags()
    is_set = np.array([*flags.values()], np.int64)
    n_set, together, rows = is_set.sum(axis=1), is_set @ is_set.T, is_set.nonzero()[1].astype(np.uint32)
    usual_bins, bins = np.zeros(len(flags), np.uint8), np.ones(len(rows), np.uint8)
    entries = Entries(np.arange(len(flags)), usual_bins, offsets_of(n_set), rows, bins)
    groups = find_bundles(entries, np.full(len(flags), FLAG_BINS), N_ROWS, knobs.max_conflict)
    pairs = combinations(range(len(flags)), 2)
    return BundleResult(
        n_rows=N_ROWS,
        names=list(flags),
        n_set=n_set.tolist(),
        conflicts=[Conflict(features=pair, n_rows=together[pair]) for pair in pairs if together[pair]],
        bundles=[Bundle(features=each, n_lost=n_set[each].sum() - is_set[each].any(axis=0).sum()) for each in groups],
    )
