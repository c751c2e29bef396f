"""Drive the grower's steps on a GPU. The host decides which nodes to expand, and waits once for each batch."""

from typing import Any

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.cuda.driver import n_multiprocessors, wait
from treekiln.core.cuda.memory import DeviceArray, Mirror, empty
from treekiln.core.cuda.transfers import download
from treekiln.core.jit import bind
from treekiln.trainer.batches import ROOT_LIST, Batch, allocate_batch, plan_batch
from treekiln.trainer.cuda import histograms, partition, splits
from treekiln.trainer.cuda.gradients import fill_cells
from treekiln.trainer.cuda.workspace import MIRRORED, allocate_on_device
from treekiln.trainer.driver import GrownTree, grown_tree, start_tree
from treekiln.trainer.gradients import Magnitudes
from treekiln.trainer.lesson import Lesson
from treekiln.trainer.workspace import allocate

BATCH_SIZE = 64


class CudaGrower:
    """Grows trees on the gradients in `pairs` and the rows in the last of `lists`."""

    def __init__(self, lesson: Lesson, pairs: DeviceArray, raw_scores: DeviceArray) -> None:
        table, n_rows = lesson.table._replace(by_column=lesson.table.by_row), len(lesson.taught)
        # The host's bins, rows and histograms are never touched, so they take no memory.
        no_pairs = np.empty(pairs.shape, pairs.dtype)
        work = allocate(table, no_pairs, lesson.scores, lesson.rules, lesson.constraints, 1, BATCH_SIZE)
        route_rows = partition.route_rows.n_threads * partition.THREAD_ROWS
        batch = allocate_batch(work, route_rows, histograms.BLOCKS_PER_MULTIPROCESSOR * n_multiprocessors())
        self._mirror = mirror = Mirror(**{name: getattr(work, name) for name in MIRRORED}, **batch._asdict())
        self._work = work._replace(**{name: mirror.host[name] for name in MIRRORED})
        self._batch = Batch(*(mirror.host[name] for name in Batch._fields))
        self._plan_batch = bind(plan_batch, self._work, self._batch)

        self.lists, self._by_column = empty((ROOT_LIST + 1, n_rows), np.uint32), lesson.table.by_column
        self._on_device = on_device = allocate_on_device(work, mirror.device)
        jobs, cells = Batch(*(mirror.device[name] for name in Batch._fields)), empty((2, n_rows), np.int64)
        self._fill_cells = fill_cells.bind(on_device.tree, pairs, cells)
        self._route = partition.route_rows.bind(on_device, jobs, self._by_column, self.lists)
        self._clear = histograms.clear_histograms.bind(on_device)
        self._build, self._n_tiles = self._bind_building(jobs, cells)
        self._finish = histograms.finish_histograms.bind(on_device)
        self._scan, self._choose = splits.scan_features.bind(on_device), splits.choose_splits.bind(on_device)
        tree = mirror.device["splits"], mirror.device["leaves"]
        self._add_values = partition.add_leaf_values.bind(on_device, *tree, self._by_column, raw_scores)
        self._row_blocks = fill_cells.blocks_for(n_rows)
        self._cell_blocks = histograms.clear_histograms.blocks_for(work.histograms.shape[1])

    def _bind_building(self, jobs: Batch, cells: DeviceArray) -> tuple[Any, int]:
        if self._by_column.dtype != np.uint8:
            return histograms.build_in_global.bind(self._on_device, jobs, self._by_column, cells, self.lists), 1
        n_columns, n_rows = self._by_column.shape
        tiles = empty((-(-n_columns // histograms.TILE_COLUMNS), n_rows, histograms.TILE_WORDS), np.uint32)
        histograms.lay_tiles.run(n_rows * histograms.TILE_WORDS, self._by_column, tiles)
        arguments, size = (self._on_device, jobs, tiles, cells, self.lists), self._work.goes_left.shape[1]
        return histograms.build_in_shared.bind(*arguments, shared_bytes=size * histograms.BIN_BYTES), tiles.shape[0]

    def grow(self, output: int, magnitudes: Magnitudes, n_drawn: int, features: Array, key: int) -> GrownTree:
        work, tree, sizes, n_features = self._work, self._work.tree[0], self._batch.sizes[0], len(features)
        wait()
        start_tree(work, output, magnitudes, n_drawn, features, key)
        n_passes, most_blocks = self._n_tiles * (1 if tree["coarse"] else 2), self._on_device.int_scratch.shape[0]
        is_oblivious, is_root = tree["oblivious"], True
        while self._plan_batch(work, self._batch):
            n_groups = 1 if is_oblivious else int(tree["n_open"])
            self._mirror.send("nodes", "build_jobs")
            self._fill_cells(self._row_blocks * is_root)
            self._route(int(sizes["n_route_parts"]))
            self._clear(self._cell_blocks)
            self._build(int(sizes["n_build_parts"]) * n_passes)
            self._finish(int(tree["n_builds"]) * n_features)
            self._scan(min(n_groups * n_features, most_blocks))
            self._choose(min(n_groups, most_blocks))
            self._mirror.fetch("goes_left", "nodes")
            is_root = False
        self._send_and_add()
        return grown_tree(work)

    def add_values(self, tree: GrownTree) -> None:
        wait()
        self._work.leaves[: len(tree.leaves)] = tree.leaves
        self._send_and_add()

    def _send_and_add(self) -> None:
        self._mirror.send("tree", "leaves")
        self._add_values(self._row_blocks)

    def find_leaves(self) -> Array:
        """Each row's leaf in the tree that was grown last."""
        found = empty((self._by_column.shape[1],), np.uint16)
        partition.find_leaves.run(
            found.shape[0], self._on_device, self._mirror.device["splits"], self._by_column, found
        )
        return download(found)
