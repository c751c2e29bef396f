"""Make the table that trees are grown on: target statistics, bins, bundles, and the constraints on its features."""

from typing import NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.params import Params
from treekiln.core.threads import thread_count
from treekiln.trainer.binning import bin_table
from treekiln.trainer.constraints import pack_constraints
from treekiln.trainer.defaults import Plan
from treekiln.trainer.edges import Kind, find_bins
from treekiln.trainer.gradients import Gradients
from treekiln.trainer.objectives import NOT_POINTWISE, SQUARED, Loss, base_score
from treekiln.trainer.sampling import stream_key, uniform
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
    n_threads, max_conflict = (
        thread_count(params.threads),
        None if params.bundle_features is False else params.max_conflict,
    )
    key = stream_key(params.seed, "bins")
    bins = find_bins(inputs.features, inputs.kinds, data.in_training, plan.bins, key, n_threads)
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
    base = base_score(loss, data.target, weights, data.start) if data.first_round is None else np.zeros(loss.n_outputs)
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
    order = np.flatnonzero(taught)
    order = order[np.argsort(uniform(stream_key(params.seed, "statistics"), len(taught))[order])]
    if data.times is not None:
        order = order[np.argsort(data.times[order], kind="stable")]
    statistics, values = learn_statistics(inputs.features, sizes, gradients.pairs, order, params.category_pairs or 0)
    sources = [owners[0] for each in statistics for owners in each.owners]
    kinds: list[Kind] = ["unused" if feature in sizes else kind for feature, kind in enumerate(inputs.kinds)]
    kinds += ["number" for _ in sources]
    features = with_columns(inputs.features, values)
    return inputs._replace(features=features, kinds=kinds, columns=[*inputs.columns, *sources]), statistics
