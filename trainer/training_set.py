"""What the trainer is given."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.params import CLASSIFYING
from treekiln.core.team import ALONE, Team
from treekiln.trainer.edges import Features, Kind
from treekiln.trainer.folds import Partitioning
from treekiln.trainer.journal import Journal
from treekiln.trainer.objectives import CustomGradient


class Inputs(NamedTuple):
    """The features, and the rules for them. Those rules name input columns."""

    features: Features
    kinds: Sequence[Kind]  # per feature
    columns: Sequence[int]  # per feature: the input column that it comes from
    n_categories: Mapping[int, int]  # of the features whose values are positions in a list
    directions: Mapping[int, int]
    interactions: Sequence[set[int]]


class TrainingSet(NamedTuple):
    inputs: Inputs
    objective: str
    n_classes: int  # 0 without classes
    target: Array  # (n_rows,), like the next four
    weights: Array  # Some training row's is positive, and some validation row's if there are any.
    is_valid: Array  # The rows to validate on. They do not shape the trees.
    groups: Array | None = None
    times: Array | None = None  # If given, the last rows are those to hold out.
    class_factors: Array | None = None
    start: Array | None = None  # (n_outputs, n_rows) raw scores to build on: offsets, and an earlier model's
    first_round: int | None = None  # how many rounds that model has
    custom: CustomGradient | None = None
    team: Team = ALONE  # Its other members have the table's other rows. Each has at least one.
    row_numbers: Array | None = None  # in that table, ascending
    journal: Journal | None = None

    @property
    def in_training(self) -> Array:
        return np.asarray(~self.is_valid & (self.weights > 0))

    @property
    def partitioning(self) -> Partitioning:
        classes = self.target if self.objective in CLASSIFYING else None
        return Partitioning(classes, self.groups, self.times, self.team, self.row_numbers)


def selected(values: Array, rows: Array) -> Array:
    """`values[rows]` for a mask, with no copy in the usual case that it holds every row."""
    return values if rows.all() else values[rows]
