"""The grower's memory: a few arrays of records, allocated once and reused for every tree.

A histogram cell is two int64s: the gradient sum, and the hessian sum shifted above the row count. Sums are
fixed-point, so they are exact in any order: subtraction loses nothing, and threads cannot change the model. A
finished histogram holds running totals for each numeric feature, up to its missing bin.
"""

from typing import Any, NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.forest import MAX_OUTPUTS
from treekiln.core.jit import aligned_zeros, inlined
from treekiln.core.params import Growth
from treekiln.core.simd import Pointer, at
from treekiln.core.team import ALONE, Team
from treekiln.trainer.bundles import BUNDLE_CELLS
from treekiln.trainer.table import BinnedTable

Record = Any  # One element of a structured array.

START, NARROW, BUILD, REDUCE, SCAN, ROUTE, PLACE, VALUED, SCORE, DONE = range(10)  # the grower's steps
MAX_BLOCK_TASKS = 512
BLOCK_ROWS = 1 << 15  # Their scores stay in the cache while every leaf visits them.
MAX_SET_SIZE = 32  # categories on the left of a split
CHUNK_ROWS = 1023  # rows whose bins and gradients are gathered together
BLOCK_WORDS = 8  # of a row's bins, gathered together
CELL_BYTES = 16
HISTOGRAM_BUDGET = 1 << 29  # Past these bytes, a leaf's histogram is rebuilt when needed instead of kept.


class TreeRules(NamedTuple):
    growth: Growth
    max_leaves: int
    max_depth: int
    min_samples_leaf: int
    min_child_weight: float
    min_split_gain: float
    reg_lambda: float
    reg_alpha: float
    learning_rate: float
    max_step: float  # the largest leaf value before shrinkage
    min_category_rows: int
    category_smoothing: float
    colsample_node: float


class Constraints(NamedTuple):
    directions: Array  # (n_features,) 1 where a feature may only raise the score, -1 where only lower it, else 0
    feature_sets: Array  # (n_features, n_words) int64 bits: the interaction sets that each is in; no words if none


def _record(ints: str, floats: str = "") -> np.dtype[Any]:
    return np.dtype([(name, "i8") for name in ints.split()] + [(name, "f8") for name in floats.split()], align=True)


TREE = _record(
    "oblivious by_depth max_leaves max_depth min_samples_leaf min_category_rows n_threads batch_size reserved_slots "
    "bounded bin_bytes n_stored row_width min_narrow_rows coarse count_bits key output n_features n_columns n_drawn "
    "step n_tasks n_nodes n_leaves n_frontier n_batch n_builds n_open n_free_slots level",
    "min_child_weight min_split_gain reg_lambda reg_alpha learning_rate max_step category_smoothing colsample_node "
    "gradient_unit hessian_unit",
)
# A node's rows are order[start:stop]. Those that its sums count come first; the rest (validation rows, rows not
# drawn) only travel along to have their scores updated. `child` is the left child, and the right one follows it.
# In a team, the sums are of all members' rows, and the range has this member's.
# Its step lies between `low` and `high`, which monotone splits above it have set.
NODE = _record(
    "start stop depth slot gradient packed leaf parent_split child feature bin left_gradient left_packed",
    "gain low high",
)
BUILD_JOB = _record("node sibling first_spare n_spare")
TASK = _record(
    "node slot start stop first last n_left left_to right_to"
)  # `first` to `last`: drawn columns or features
SIEVE = _record("", "gain hessian penalty slope floor per_gain")  # see sieve.py
CHOICE = _record("candidate", "gain")
SPLIT = _record("node feature bin missing_left left right", "gain")
LEAF = _record("node n_rows", "value")


class Workspace(NamedTuple):
    tree: Array  # one TREE: the rules and the progress
    table: BinnedTable  # with its bins as bytes, so that one kernel serves both widths
    constraints: Constraints
    pairs: Array  # (n_outputs, n_rows): two float32s, the gradient and the hessian, or else a narrow cell
    raw_scores: Array  # (n_outputs, n_rows)
    features: Array  # those drawn for this tree, ascending
    columns: Array  # theirs, ascending
    order: Array  # row numbers, grouped by node, and then padding
    routed: Array  # scratch for `order`
    nodes: Array
    node_sets: Array  # (n_nodes, n_words): the interaction sets that hold every feature above each node
    goes_left: Array  # (n_nodes, n_bins): each node's best split, as an answer per bin
    frontier: Array  # a heap of the leaves that can be split
    batch: Array  # the nodes being expanded
    builds: Array
    open_nodes: Array  # the nodes being scanned
    choices: Array  # (n_groups, n_features): the best split on each feature
    histograms: Array  # (n_slots, 2 * n_cells); the first n_threads are spares, for nodes built in parts
    narrow_sums: Array  # (n_threads, n_cells), zero between tasks
    free_slots: Array
    tasks: Array
    splits: Array
    leaves: Array
    int_scratch: Array  # (n_threads, 4, size)
    float_scratch: Array  # (n_threads, 2, size)
    sieves: Array  # (n_threads, n_groups)
    cell_scratch: Array  # (n_threads, 3, CHUNK_ROWS): a chunk's pairs, and then its wide cells
    word_scratch: Array  # (n_threads, BLOCK_WORDS, CHUNK_ROWS), and padding: a chunk's bins
    side_scratch: Array  # (n_threads, BUNDLE_CELLS)
    column_scratch: Array  # (n_threads, n_rows) if any feature is listed; zero between tasks
    row_numbers: Array  # (n_rows,) in a team: the rows' places in its table. Otherwise empty.
    is_drawn: Array  # likewise: which rows the sums count


def allocate(
    table: BinnedTable,
    pairs: Array,
    raw_scores: Array,
    rules: TreeRules,
    constraints: Constraints,
    n_threads: int,
    batch_size: int,
    team: Team = ALONE,
    row_numbers: Array | None = None,
) -> Workspace:
    (n_rows, n_columns), n_features, n_cells = table.by_row.shape, len(table.features), int(table.column_start[-1])
    if pairs.shape != (*raw_scores.shape, 2) or raw_scores.shape[1] != n_rows or len(raw_scores) > MAX_OUTPUTS:
        raise ValueError("The gradients and scores do not match the table.")
    oblivious, max_leaves = rules.growth == "oblivious", min(rules.max_leaves, max(team.add(n_rows), 2))
    batch_size = max_leaves if oblivious else min(batch_size, max_leaves)
    n_nodes = 1 + 2 * max_leaves * (1 if oblivious or batch_size == 1 else 3)  # room for wasted speculation
    max_bins, slot_size = int(table.features["n_bins"].max()), -(-2 * n_cells // 8) * 8
    # An oblivious level is scanned as a whole, so it keeps every histogram.
    reserved_slots = 0 if oblivious else 2 * batch_size
    n_slots = reserved_slots + (max_leaves if oblivious else min(max_leaves, HISTOGRAM_BUDGET // (8 * slot_size)))
    scratch_size, n_groups = -(-2 * max(max_bins, MAX_SET_SIZE + 1) // 8) * 8, 1 if oblivious else 2 * batch_size

    tree = np.zeros(1, TREE)
    derived = {"oblivious": oblivious, "by_depth": rules.growth != "leafwise", "max_leaves": max_leaves}
    row_width = max(1, n_columns + len(table.row_cells) // n_rows)
    derived |= {
        "bounded": rules.reg_alpha > 0 or constraints.directions.any(),
        "row_width": row_width,
        "bin_bytes": table.by_row.itemsize,
        "n_stored": n_columns,
        "min_narrow_rows": n_cells // row_width,  # With fewer, flushing narrow cells costs more than they save.
    }
    sizes = {"n_threads": n_threads, "batch_size": batch_size, "reserved_slots": reserved_slots}
    for name, value in (rules._asdict() | derived | sizes).items():
        if name != "growth":
            tree[name] = value
    return Workspace(
        tree=tree,
        table=table._replace(by_row=table.by_row.view(np.uint8), by_column=table.by_column.view(np.uint8)),
        constraints=constraints,
        pairs=pairs.view(np.int64).reshape(raw_scores.shape),
        raw_scores=raw_scores,
        features=np.arange(n_features),
        columns=np.arange(n_columns + 1),
        order=np.zeros(n_rows + CHUNK_ROWS, np.uint32),
        routed=np.empty(n_rows, np.uint32),
        nodes=np.zeros(n_nodes, NODE),
        node_sets=np.full((n_nodes, constraints.feature_sets.shape[1]), -1, np.int64),
        goes_left=np.zeros((n_nodes, max_bins), np.uint8),
        frontier=np.zeros(max_leaves + 1, np.int64),
        batch=np.zeros(max_leaves + 1, np.int64),
        builds=np.zeros(2 * batch_size, BUILD_JOB),
        open_nodes=np.zeros(2 * batch_size, np.int64),
        choices=np.zeros((n_groups, n_features), CHOICE),
        histograms=aligned_zeros((n_threads + n_slots, slot_size), np.int64),
        narrow_sums=aligned_zeros((n_threads, slot_size // 2 + 8), np.int64),
        free_slots=np.zeros(n_slots, np.int64),
        tasks=np.zeros(2 * batch_size + 2 * n_threads + MAX_BLOCK_TASKS, TASK),
        splits=np.zeros(max_leaves, SPLIT),
        leaves=np.zeros(max_leaves, LEAF),
        int_scratch=aligned_zeros((n_threads, 4, scratch_size), np.int64),
        float_scratch=aligned_zeros((n_threads, 2, scratch_size), np.float64),
        sieves=np.zeros((n_threads, n_groups + 2), SIEVE),  # The spare ones keep threads off each other's cache lines.
        cell_scratch=aligned_zeros((n_threads, 3, CHUNK_ROWS + 1), np.int64),
        word_scratch=aligned_zeros((n_threads, BLOCK_WORDS, CHUNK_ROWS + 9), np.int64),
        side_scratch=np.zeros((n_threads, BUNDLE_CELLS), np.uint8),
        column_scratch=np.zeros((n_threads, len(table.row_start)), np.uint8),
        row_numbers=np.array(row_numbers if team.size > 1 else (), np.uint32),
        is_drawn=np.zeros(n_rows if team.size > 1 else 0, np.uint8),
    )


def exceeds_budget(rules: TreeRules, n_cells: int) -> bool:
    """Only an oblivious tree can. It scans half as many histograms at once as it has leaves."""
    return rules.growth == "oblivious" and rules.max_leaves // 2 * n_cells * CELL_BYTES > HISTOGRAM_BUDGET


@inlined
def cells_of(work: Workspace, slot: int, feature: int) -> Pointer:
    return at(work.histograms, slot * work.histograms.shape[1] + 2 * work.table.features[np.uint64(feature)].first_cell)


@inlined
def n_bins_of(work: Workspace, feature: int) -> int:
    return int(work.table.features[np.uint64(feature)].n_bins)


@inlined
def count_in(tree: Record, packed: int) -> int:
    return int(packed & (1 << tree.count_bits) - 1)


@inlined
def n_drawn_in(work: Workspace, node: Record) -> int:
    """How many of the node's rows in `order` its sums count."""
    if len(work.is_drawn) == 0:
        return count_in(work.tree[0], node.packed)
    low, high = node.start, node.stop
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if work.is_drawn[work.order[middle]] else (low, middle)
    return int(low - node.start)


@inlined
def hessian_in(tree: Record, packed: int) -> float:
    return float((packed >> tree.count_bits) * tree.hessian_unit)


@inlined
def plan_blocks(work: Workspace) -> None:
    """A task for each block of row numbers."""
    n_rows = len(work.routed)
    task_rows = max(BLOCK_ROWS, -(-n_rows // MAX_BLOCK_TASKS))
    for start in range(0, n_rows, task_rows):
        task = new_task(work)
        task.start, task.stop = start, min(start + task_rows, n_rows)


@inlined
def new_task(work: Workspace) -> Record:
    tree = work.tree[0]
    tree.n_tasks += 1
    return work.tasks[tree.n_tasks - 1]
