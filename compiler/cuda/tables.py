"""A forest's tables for the GPU: the nodes engine's own, or the bit-index form with tests in the same format."""

from typing import NamedTuple

import numpy as np

from treekiln.compiler.engines.base import Engine
from treekiln.compiler.engines.nodes import entries_of
from treekiln.compiler.planes import Planes, lay_planes
from treekiln.core.aliases import Array
from treekiln.core.forest import offsets_of


class Tables(NamedTuple):
    planes: Planes
    entries: Array
    first_entry: Array  # (n_trees + 1,)
    first_position: Array  # (n_trees + 1,) in the bit-index form, else empty: a leaf's position is its entry's
    values: Array  # (n_positions, width)
    leaf_numbers: Array  # (n_positions,)
    tree_output: Array
    base_score: Array


def pack_tables(engine: Engine) -> Tables:
    forest, index = engine.forest, engine.index
    if engine.name == "nodes":
        packed = engine.pack()
        planes, entries, first_entry = packed.planes, packed.tables.entries, packed.tables.roots
        first_position, leaf_at = np.empty(0, np.int64), packed.leaf_at
    else:
        planes, tests = lay_planes(engine.cuts, np.uint16)
        first_entry, first_position = offsets_of(index.n_tests), offsets_of(1 << index.n_tests)
        entries = np.empty(first_entry[-1], np.uint64)
        entries[first_entry[forest.split_tree] + index.bit_of_split] = entries_of(tests, forest.is_category)
        leaf_at = np.repeat(forest.leaf_start[:-1], np.diff(first_position))
        index.place_leaves(np.arange(forest.n_trees), first_position, leaf_at)
    numbers = np.arange(len(forest.leaf_value)) - np.repeat(forest.leaf_start[:-1], forest.split_counts + 1)
    numbers = (forest.leaf_id if len(forest.leaf_id) else numbers.astype(np.int32))[leaf_at]
    outputs = forest.tree_output, forest.base_score
    return Tables(planes, entries, first_entry, first_position, forest.leaf_value[leaf_at], numbers, *outputs)
