"""Make the table that trees are grown on: target statistics, bins, bundles, and the constraints on its features."""

from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.meetings import places_in_order
from treekiln.core.params import Params
from treekiln.core.threads import thread_count
from treekiln.trainer.binning import bin_table
from treekiln.trainer.constraints import pack_constraints
from treekiln.trainer.defaults import Plan
from treekiln.trainer.edges import Kind, find_bins
from treekiln.trainer.gradients import Gradients
from treekiln.trainer.objectives import NOT_POINTWISE, SQUARED, Loss, base_score
from treekiln.trainer.sampling import stream_key, uniform_of
from treekiln.trainer.statistics import Statistics, learn_statistics, with_columns
from treekiln.trainer.table import BinnedTable, FeatureBins
from treekiln.trainer.training_set import Inputs, TrainingSet
from treekiln.trainer.workspace import Constraints


class Prepared(NamedTuple):
    statistics: list[Statistics]
    n_features: int  # theirs included
    bins: list[FeatureBins]
    table: BinnedTable
    constraints: Constraints


def prepare(data: TrainingSet, params: Params, plan: Plan, taught: Array) -> Prepared:
    """Only the labels of the `taught` rows are read."""
    inputs, statistics = with_statistics(data, params, plan, taught)
    # A team's members must lay out their histograms alike, and a journal is replayed on plain features.
    may_bundle = params.bundle_features is not False and data.team.size == 1 and data.journal is None
    n_threads, max_conflict = thread_count(params.threads), params.max_conflict if may_bundle else None
    key = stream_key(params.seed, "bins")
    bins = find_bins(
        inputs.features, inputs.kinds, data.in_training, plan.bins, key, n_threads, data.team, data.row_numbers
    )
    if params.device == "cuda":
        from treekiln.trainer.cuda.binning import bin_on_gpu  # It needs the gpu extra.

        table = bin_on_gpu(inputs.features, len(data.target), bins, n_threads)
    else:
        table = bin_table(inputs.features, len(data.target), bins, max_conflict, n_threads)
    columns = [inputs.columns[each.feature] for each in bins]
    constraints = pack_constraints(columns, inputs.directions, inputs.interactions)
    return Prepared(statistics, len(inputs.kinds), bins, table, constraints)


def starting_scores(data: TrainingSet, loss: Loss, weights: Array) -> tuple[Array, Array]:
    """The base score, and each row's raw scores before the first tree."""
    is_new = data.first_round is None
    base = base_score(loss, data.target, weights, data.start, data.team) if is_new else np.zeros(loss.n_outputs)
    return base, np.repeat(base[:, None], len(weights), axis=1) if data.start is None else data.start + base[:, None]


def with_statistics(data: TrainingSet, params: Params, plan: Plan, taught: Array) -> tuple[Inputs, list[Statistics]]:
    inputs = data.inputs
    sizes = {column: count + 1 for column, count in inputs.n_categories.items() if count > plan.max_categories}
    if not sizes:
        return inputs, []
    # A ranking gradient holds the labels of the query's other rows, and so would leak them.
    loss = Loss("regression", "identity", SQUARED) if plan.loss.family == NOT_POINTWISE else plan.loss
    weights = plan.fit_weights * taught
    gradients = Gradients(loss, plan.truth._replace(weights=weights), thread_count(params.threads))
    gradients.update(starting_scores(data, loss, weights)[1])
    order, turns = _reading_order(data, stream_key(params.seed, "statistics"), np.flatnonzero(taught))
    n_pairs = params.category_pairs or 0
    statistics, values = learn_statistics(inputs.features, sizes, gradients.pairs, order, n_pairs, data.team, turns)
    sources = [owners[0] for each in statistics for owners in each.owners]
    kinds: list[Kind] = ["unused" if feature in sizes else kind for feature, kind in enumerate(inputs.kinds)]
    kinds += ["number" for _ in sources]
    features = with_columns(inputs.features, values)
    return inputs._replace(features=features, kinds=kinds, columns=[*inputs.columns, *sources]), statistics


def _reading_order(data: TrainingSet, key: int, rows: Array) -> tuple[Array, Array | None]:
    """The rows by time, or else at random. In a team, also their turns among all members' rows."""
    numbers = rows if data.row_numbers is None else data.row_numbers[rows]
    luck = uniform_of(key, numbers)
    if data.team.size == 1:
        rows = rows[np.argsort(luck)]
        return rows if data.times is None else rows[np.argsort(data.times[rows], kind="stable")], None
    turns = places_in_order(data.team, luck, numbers)
    return rows, turns if data.times is None else places_in_order(data.team, data.times[rows], turns)
