"""Drive the grower's steps on the CPU, a whole tree per kernel call.

Thread 0 leads: it advances the grower and posts each step's tasks. All threads then claim tasks through an atomic
counter, which takes far less time than waking a thread. The leader never waits for a thread that has not arrived.
"""

import math
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.atomics import atomic_add, atomic_load, compare_and_swap, yield_cpu
from treekiln.core.jit import aligned_zeros, bind, kernel
from treekiln.core.pinned import Pinned
from treekiln.core.team import ALONE, Team
from treekiln.core.threads import run_on_threads, start_on_pool
from treekiln.trainer.cells import COARSE_BITS
from treekiln.trainer.gradients import PIECE_ROWS, Magnitudes
from treekiln.trainer.grower import advance, run_task
from treekiln.trainer.table import BinnedTable
from treekiln.trainer.workspace import DONE, REDUCE, START, VALUED, Constraints, TreeRules, Workspace, allocate

UNCLAIMED, UNFINISHED, OVER = 0, 16, 32  # counters, far enough apart to have cache lines of their own
SPINS_BEFORE_YIELD, SPINS_BETWEEN_TREES = 20_000, 22_000  # Those that yield take a millisecond in all.
VALUES_PER_SQUARED_THREAD = 8000  # Each further thread also makes every step's meeting dearer.
MIN_COARSE_ROWS = 50_000
MAX_SPREAD = 64  # the peak over the mean
SUM_ERROR = 1e-9  # More than the order of adding can change a sum of magnitudes, as a share of it.
SUM_BITS = 50  # one fewer than `splits` converts exactly, to leave room for rounding


class GrownTree(NamedTuple):
    splits: Array  # SPLIT records
    leaves: Array  # LEAF records
    left_bins: list[Array]  # for each category split, its bins that go left, without the missing bin


class TreeGrower:
    """Grows trees on the gradients in `pairs`, which it overwrites, and adds each tree's values to `raw_scores`."""

    def __init__(
        self,
        table: BinnedTable,
        pairs: Array,
        raw_scores: Array,
        rules: TreeRules,
        constraints: Constraints,
        n_threads: int,
        batch_size: int = 1,
        team: Team = ALONE,
        row_numbers: Array | None = None,
    ) -> None:
        n_values = table.by_row.size + len(table.row_cells)
        self._n_threads = max(1, min(n_threads, math.isqrt(n_values // VALUES_PER_SQUARED_THREAD)))
        self._work = allocate(
            table, pairs, raw_scores, rules, constraints, self._n_threads, batch_size, team, row_numbers
        )
        self._team, self._order = team, np.empty(0)
        shape = len(self._work.builds), self._work.histograms.shape[1]
        self._outgoing = [np.empty(shape, np.int64) for _ in range(2 * (team.size > 1))]
        self._counters = aligned_zeros((OVER + 1,), np.int64)
        self._pinned = Pinned(self._work)
        self._drive: Callable[..., None] = bind(_drive, self._pinned.type, self._counters, 0, 0)
        # A small table's trees follow each other too closely to be worth waking the helpers for each.
        self._patience = SPINS_BETWEEN_TREES if raw_scores.shape[1] <= PIECE_ROWS else 0
        self._helpers: dict[int, Future[object]] = {}

    def grow(
        self, output: int, magnitudes: Magnitudes, order: Array, n_drawn: int, features: Array, key: int = 0
    ) -> GrownTree:
        """`order` and `n_drawn` are as `draw_rows` gives."""
        work = self._work
        start_tree(work, output, magnitudes, self._team.add(n_drawn), features, key)
        work.order[: len(order)] = order
        if len(work.is_drawn) and order is not self._order:
            self._order, work.is_drawn[:] = order, 1
            work.is_drawn[order[n_drawn:]] = 0
        self._run()
        while self._team.size > 1 and work.tree[0]["step"] == REDUCE:
            self._reduce()
            self._run()
        return grown_tree(work)

    def _reduce(self) -> None:
        """Turn the histograms that were just built into those of the whole team's rows."""
        work = self._work
        jobs = work.builds[: work.tree[0]["n_builds"]]
        slots = work.nodes["slot"][jobs["node"]]
        self._outgoing.reverse()  # The last step's may still be on their way.
        built = work.histograms.take(slots, axis=0, out=self._outgoing[0][: len(slots)], mode="clip")
        for histogram, (first, count) in zip(built, jobs[["first_spare", "n_spare"]].tolist(), strict=True):
            for part in work.histograms[first : first + count]:
                histogram += part
        work.histograms[slots] = self._team.combine(built, lambda own, arrived: np.add(arrived, own, out=arrived))
        jobs["n_spare"] = 0

    def leaf_rows(self, tree: GrownTree) -> list[Array]:
        """All rows in each leaf of the tree that was grown last."""
        spans = self._work.nodes[["start", "stop"]][tree.leaves["node"]].tolist()
        return [self._work.order[start:stop] for start, stop in spans]

    def add_values(self, tree: GrownTree) -> None:
        """Add to the scores the values that this last tree has been given since."""
        self._work.leaves[: len(tree.leaves)], self._work.tree["step"] = tree.leaves, VALUED
        self._run()

    def _run(self) -> None:
        if not self._patience:
            self._counters[OVER] = 0
            run_on_threads(self._take_tasks, self._n_threads)
            return
        try:
            self._counters[OVER] = 0
            for thread in range(1, self._n_threads):
                if thread not in self._helpers or self._helpers[thread].done():
                    self._helpers[thread] = start_on_pool(self._take_tasks, thread)
        finally:
            self._take_tasks(0)

    def _take_tasks(self, thread: int) -> None:
        self._drive(self._pinned.address, self._counters, thread, self._patience if thread else 0)


def start_tree(work: Workspace, output: int, magnitudes: Magnitudes, n_drawn: int, features: Array, key: int) -> None:
    """`key` is the round's."""
    tree, count_bits = work.tree[0], n_drawn.bit_length()
    tree["key"] = key + (output + 1 << 30)
    tree["coarse"], tree["gradient_unit"], tree["hessian_unit"] = _choose_units(magnitudes, count_bits)
    tree["count_bits"], tree["n_drawn"], tree["output"], tree["step"] = count_bits, n_drawn, output, START
    if not len(features) == len(work.features) == tree["n_features"]:  # Else all are in place from the last tree.
        columns = np.unique(work.table.features["column"][features])
        tree["n_features"], tree["n_columns"] = len(features), len(columns)
        work.features[: len(features)], work.columns[: len(columns)] = features, columns


def grown_tree(work: Workspace) -> GrownTree:
    n_leaves = work.tree[0]["n_leaves"]
    splits = work.splits[: n_leaves - 1].copy()
    used = work.table.features[splits["feature"]]
    on_categories = used["is_category"] != 0
    places = zip(splits["node"][on_categories], used["n_bins"][on_categories], strict=True)
    left_bins = [work.goes_left[node, : n_bins - 1].nonzero()[0] for node, n_bins in places]
    return GrownTree(splits, work.leaves[:n_leaves].copy(), left_bins)


def is_near_other_units(magnitudes: Magnitudes) -> bool:
    """Whether sums that were added in another order might lead to other units."""
    low, high = (magnitudes._replace(sums=magnitudes.sums * (1 + error)) for error in (-SUM_ERROR, SUM_ERROR))
    return _choose_units(low, count_bits=0) != _choose_units(high, count_bits=0)  # The bits only scale the units.


def _choose_units(magnitudes: Magnitudes, count_bits: int) -> tuple[bool, float, float]:
    """Use the finest units that the sums allow, unless many rows of like size make coarse ones harmless."""
    sums, peaks, weight_ratio, n_rows = magnitudes
    hessian_bits = min(SUM_BITS, 62 - count_bits)
    if n_rows >= MIN_COARSE_ROWS and weight_ratio <= MAX_SPREAD and (peaks * n_rows <= MAX_SPREAD * sums).all():
        return True, _unit(peaks[0], COARSE_BITS), _unit(peaks[1], min(COARSE_BITS, hessian_bits - count_bits))
    return False, _unit(sums[0], SUM_BITS), _unit(sums[1], hessian_bits)


def _unit(total: float, bits: int) -> float:
    """The smallest power of two in which `total` fits so many bits."""
    return math.ldexp(1.0, math.frexp(total)[1] - bits)


@kernel
def _drive(work: Workspace, counters: Array, thread: int, patience: int) -> None:
    """Once the tree is over, or has to be reduced, wait `patience` spins for more."""
    tree, spins = work.tree[0], 0
    while spins < patience or not atomic_load(counters, OVER):
        unclaimed = atomic_load(counters, UNCLAIMED)
        if unclaimed > 0:
            if compare_and_swap(counters, UNCLAIMED, unclaimed, unclaimed - 1):
                run_task(work, tree.n_tasks - unclaimed, thread)
                atomic_add(counters, UNFINISHED, -1)
                spins = 0
        elif thread == 0 and atomic_load(counters, UNFINISHED) == 0:
            advance(work)
            n_tasks = tree.n_tasks
            if tree.step in (DONE, REDUCE):
                atomic_add(counters, OVER, 1)
            elif n_tasks == 1:  # Its data is in this core's cache.
                run_task(work, n_tasks - 1, thread)
            else:
                atomic_add(counters, UNFINISHED, n_tasks)
                atomic_add(counters, UNCLAIMED, n_tasks)
        else:
            spins += 1
            if spins > SPINS_BEFORE_YIELD:
                yield_cpu()
