"""The boosting loop's back end on a GPU. Bins, scores, gradients, row order and histograms all stay there."""

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.cuda.memory import DeviceArray, Mirror, copy, empty
from treekiln.core.cuda.transfers import download, upload
from treekiln.core.forest import LINKS
from treekiln.core.threads import thread_count
from treekiln.trainer.cuda.gradients import compute_pairs, measure_pairs
from treekiln.trainer.cuda.grower import CudaGrower
from treekiln.trainer.cuda.partition import THREAD_ROWS, draw_root, gather_scores
from treekiln.trainer.driver import GrownTree
from treekiln.trainer.gradients import PIECE_ROWS, SUM_LANES, magnitudes_of, weight_spread
from treekiln.trainer.lesson import Lesson
from treekiln.trainer.sampling import draw_rows

MAX_SCRATCH_VALUES = 1 << 24


class CudaBackend:
    """See `boosting.Backend`."""

    def __init__(self, lesson: Lesson) -> None:
        loss, truth, (n_outputs, n_rows) = lesson.loss, lesson.truth, lesson.scores.shape
        self._lesson, self._spread = lesson, weight_spread(truth.weights)
        weights = truth.weights[:1] if self._spread.is_even else truth.weights
        self._n_threads = n_threads = thread_count(lesson.params.threads)
        self._scores, self._taught = upload(lesson.scores, n_threads), upload(lesson.taught, n_threads)
        self._kept: DeviceArray | None = None
        self._gathered: tuple[Array, DeviceArray, DeviceArray] | None = None
        self._n_drawn: int | None = None
        pairs = empty((n_outputs, n_rows, 2), np.float32)
        self._grower = CudaGrower(lesson, pairs, self._scores)
        lanes = np.empty((-(-n_rows // PIECE_ROWS), n_outputs, 2, SUM_LANES))
        self._mirror = Mirror(n_placed=np.zeros(1, np.int64), lanes=lanes)

        self._pair_blocks = compute_pairs.blocks_for(min(n_rows, MAX_SCRATCH_VALUES // n_outputs))
        scratch = empty((n_outputs + 1, self._pair_blocks * compute_pairs.n_threads), np.float64)
        rows = [upload(np.asarray(each, np.float64), n_threads) for each in (truth.target, weights)]
        shape = LINKS.index(loss.link), loss.family, float(loss.shape)
        self._compute_pairs = compute_pairs.bind(*shape, *rows, self._scores, pairs, scratch)
        self._measure_pairs = measure_pairs.bind(pairs, self._mirror.device["lanes"])

    def start_round(self, key: int) -> None:
        mirror, share, self._key = self._mirror, float(self._lesson.params.subsample), key
        if share < 1 or self._n_drawn is None:
            mirror.host["n_placed"][0] = 0
            mirror.send("n_placed", "n_placed")
            arguments = key, share, self._taught, self._grower.lists, mirror.device["n_placed"]
            draw_root.run(-(-len(self._lesson.taught) // THREAD_ROWS), *arguments)
        self._compute_pairs(self._pair_blocks)
        self._measure_pairs(len(mirror.host["lanes"]) * self._lesson.loss.n_outputs)
        mirror.fetch("n_placed", "lanes")
        self._n_drawn = int(mirror.host["n_placed"][0]) & 0xFFFFFFFF
        self._magnitudes = magnitudes_of(mirror.host["lanes"], self._spread.ratio, self._spread.n_rows)

    def grow(self, features: list[Array]) -> list[GrownTree]:
        n_drawn, key = self._n_drawn or 0, self._key
        return [self._grower.grow(at, self._magnitudes[at], n_drawn, each, key) for at, each in enumerate(features)]

    def leaf_rows(self, tree: GrownTree) -> list[Array]:
        order = draw_rows(self._key, self._lesson.taught, self._lesson.params.subsample)[0]
        leaves = self._grower.find_leaves().take(order)
        return np.split(order.take(leaves.argsort(kind="stable")), np.bincount(leaves).cumsum()[:-1])

    def add_values(self, tree: GrownTree) -> None:
        self._grower.add_values(tree)

    def scores(self, rows: Array | None = None) -> Array:
        if rows is None:
            return download(self._scores, self._lesson.scores, self._n_threads)
        if self._gathered is None or self._gathered[0] is not rows:
            self._gathered = rows, upload(rows), empty((self._scores.shape[0], len(rows)), np.float64)
        gather_scores.run(len(rows), self._scores, *self._gathered[1:])
        return download(self._gathered[2])

    def keep_scores(self) -> None:
        if self._kept is None:
            self._kept = empty(self._scores.shape, np.float64)
        copy(self._kept, self._scores, self._scores.nbytes)

    def restore_scores(self) -> None:
        copy(self._scores, self._kept, self._scores.nbytes)
