"""What a forest asks of each feature: its thresholds in order, and its category sets as a table of answers."""

from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.errors import LimitError
from treekiln.core.forest import ROUNDINGS, Forest, offsets_of
from treekiln.core.ladder import pack_ladders

MAX_TABLE_BYTES = 1 << 30
NUMERIC = -1  # in place of a table

# A source is one feature, read as a number or as a category. `lay_planes` fills in the last two fields.
SOURCE = np.dtype(
    [
        (name, "i8")
        for name in ("feature", "ladder", "cuts_at", "n_cuts", "table", "row_bytes", "rounding", "plane", "n_planes")
    ]
)


class Cuts(NamedTuple):
    sources: Array
    ladders: Array  # of each source's thresholds or category members
    answers: Array  # per category source, a row of bits for each member, for any other value and for missing
    source: Array  # (n_splits,), like the next two
    rank: Array  # the threshold's place among its source's, or the set's bit in a row of answers
    missing_right: Array  # Always false for a category split: its answers cover missing values.


def find_cuts(forest: Forest) -> Cuts:
    key_of_split = 2 * forest.feature.astype(np.int64) + forest.is_category
    by_key = np.argsort(key_of_split.astype(np.min_scalar_type(2 * forest.n_features)), kind="stable")
    starts = np.flatnonzero(np.diff(key_of_split[by_key], prepend=-1))
    keys = key_of_split[by_key[starts]]
    sources = np.zeros(len(keys), SOURCE)
    sources["feature"], sources["table"], sources["rounding"] = (
        keys // 2,
        NUMERIC,
        ROUNDINGS.index(forest.category_rounding),
    )
    source_of_split, rank = np.zeros((2, len(by_key)), np.int64)
    cut_lists, tables, table_bytes = [], [], 0
    for index, (key, splits) in enumerate(zip(keys, np.split(by_key, starts[1:]), strict=False)):
        source_of_split[splits] = index
        if key % 2:
            cuts, rank[splits], table = _answer_table(forest, splits, MAX_TABLE_BYTES - table_bytes)
            sources["table"][index], sources["row_bytes"][index] = table_bytes, table.shape[1]
            tables.append(table.ravel())
            table_bytes += table.size
        else:
            cuts, rank[splits] = np.unique(forest.threshold[splits], return_inverse=True)
        cut_lists.append(cuts)
    ladders, sources["ladder"], sources["cuts_at"] = pack_ladders(cut_lists)
    sources["n_cuts"] = [len(cuts) for cuts in cut_lists]
    answers = np.concatenate([*tables, np.zeros(8, np.uint8)])  # Rows are read eight bytes at a time.
    return Cuts(sources, ladders, answers, source_of_split, rank, ~forest.missing_left & ~forest.is_category)


def _answer_table(forest: Forest, splits: Array, room: int) -> tuple[Array, Array, Array]:
    """Return the members of any set, each split's bit, and the table, in which 1 means right."""
    bit_of: dict[tuple[bytes, bool], int] = {}
    content, bounds = forest.members.data, (forest.member_start[splits + side].tolist() for side in (0, 1))
    sets = (content[start:stop].tobytes() for start, stop in zip(*bounds, strict=True))
    keys = zip(sets, forest.missing_left[splits].tolist(), strict=True)
    bits = np.array([bit_of.setdefault(key, len(bit_of)) for key in keys])
    cuts, rows = np.unique(np.frombuffer(b"".join(members for members, _ in bit_of)), return_inverse=True)
    shape = (len(cuts) + 2, -(-len(bit_of) // 16) * 2)
    if shape[0] * shape[1] > room:
        raise LimitError(f"The model's category tables need over {MAX_TABLE_BYTES >> 20} MiB. Use fewer trees.")
    missing_left = np.flatnonzero([goes_left for _, goes_left in bit_of])
    columns = np.repeat(np.arange(len(bit_of)), [len(members) // 8 for members, _ in bit_of])
    rows, columns = np.concatenate([rows, np.full(len(missing_left), len(cuts) + 1)]), np.append(columns, missing_left)
    table = np.full(shape, 255, np.uint8)
    np.bitwise_and.at(table, (rows, columns // 8), ~(1 << columns % 8).astype(np.uint8))
    return cuts, bits, table


def distinct_tests(cuts: Cuts) -> Array:
    """A number for each split, shared by those that every row answers alike."""
    sizes = np.maximum(cuts.sources["n_cuts"], 8 * cuts.sources["row_bytes"])
    numbers: Array = 2 * (offsets_of(sizes)[cuts.source] + cuts.rank) + cuts.missing_right
    return numbers
