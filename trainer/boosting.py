"""The boosting loop, with early stopping."""

import math
from typing import NamedTuple

import numpy as np

from treekiln.core import metrics
from treekiln.core.aliases import Array
from treekiln.core.errors import ParameterError
from treekiln.core.links import linked
from treekiln.core.params import Params
from treekiln.core.progress import Callback, Progress
from treekiln.core.threads import thread_count
from treekiln.trainer.defaults import Plan
from treekiln.trainer.driver import GrownTree, TreeGrower
from treekiln.trainer.gradients import Gradients
from treekiln.trainer.objectives import leaf_step
from treekiln.trainer.preparation import Prepared, starting_scores
from treekiln.trainer.sampling import draw_by_gradient, draw_rows, stream_key, uniform
from treekiln.trainer.training_set import TrainingSet


class Run(NamedTuple):
    trees: list[GrownTree]  # up to the best round
    base_score: Array
    raw_scores: Array  # after those trees
    curve: list[float]  # the validation metric after each round
    was_stopped: bool  # by the callback


class Booster:
    """Trains once, on the `taught` rows. The others are only scored."""

    def __init__(self, data: TrainingSet, params: Params, plan: Plan, prepared: Prepared, taught: Array) -> None:
        self._params, self._plan, self._taught, self._first_round = params, plan, taught, data.first_round or 0
        self._truth, n_threads = plan.truth._replace(weights=plan.fit_weights * taught), thread_count(params.threads)
        self._base_score, self._scores = starting_scores(data, plan.loss, self._truth.weights)
        self._gradients = Gradients(plan.loss, self._truth, n_threads, data.custom)
        rules = plan.rules._replace(learning_rate=0.0) if plan.loss.refits_leaves else plan.rules
        pairs = self._gradients.pairs
        self._grower = TreeGrower(prepared.table, pairs, self._scores, rules, prepared.constraints, n_threads)
        self._features, self._all_rows = np.arange(len(prepared.bins)), draw_rows(0, taught, 1)
        self._is_weighted = plan.loss.refits_leaves and np.ptp(self._truth.weights[taught]) > 0

    def run(self, is_valid: Array, max_rounds: int, callback: Callback, stage: str = "training") -> Run:
        plan, scores, valid_rows = self._plan, self._scores, np.flatnonzero(is_valid)
        metric, valid_truth = plan.metrics[0], plan.truth._replace(weights=plan.fit_weights).of_rows(valid_rows)
        stops_early = len(valid_rows) > 0 and plan.patience > 0
        trees: list[GrownTree] = []
        curve: list[float] = []
        best_round, best_scores = 0, scores.copy() if stops_early else scores

        for round_ in range(max_rounds):
            trees += self._grow_round(self._first_round + round_)
            if len(valid_rows):
                curve.append(
                    metrics.measure(metric, linked(plan.loss.link, scores.take(valid_rows, axis=1)), valid_truth)
                )
            if stops_early and math.isnan(curve[0]):
                problem = f"{metric} is undefined on the validation rows, perhaps because they have one class."
                raise ParameterError(f"{problem} Choose another metric, or other rows.", "metric")
            if not stops_early:
                best_round = round_
            elif round_ == 0 or metrics.as_loss(metric, curve[-1]) < metrics.as_loss(metric, curve[best_round]):
                best_round, best_scores[:] = round_, scores
            was_stopped = bool(callback(Progress(stage, round_ + 1, max_rounds, curve[-1] if curve else None)))
            if was_stopped or (stops_early and round_ - best_round >= plan.patience):
                break
        return Run(trees[: (best_round + 1) * len(scores)], self._base_score, best_scores, curve, was_stopped)

    def _grow_round(self, round_: int) -> list[GrownTree]:
        params, n_outputs, key = self._params, len(self._scores), stream_key(self._params.seed, "rows", round_)
        magnitudes, (order, n_drawn) = self._gradients.update(self._scores), self._all_rows
        if params.goss:
            order, n_drawn = draw_by_gradient(key, self._taught, self._gradients.pairs, *params.goss)
            magnitudes = self._gradients.measure(n_drawn)
        elif params.subsample < 1:
            order, n_drawn = draw_rows(key, self._taught, params.subsample)
        trees = []
        for output in range(n_outputs):
            features = self._draw_features(round_ * n_outputs + output)
            trees.append(self._grower.grow(output, magnitudes[output], order, n_drawn, features))
        if self._plan.loss.refits_leaves:
            self._refit(trees[0])
        return trees

    def _draw_features(self, tree: int) -> Array:
        if self._params.colsample == 1:
            return self._features
        keys = uniform(stream_key(self._params.seed, "features", tree), len(self._features))
        return np.sort(np.argsort(keys)[: max(1, math.floor(self._params.colsample * len(keys) + 0.5))])

    def _refit(self, tree: GrownTree) -> None:
        """Value each leaf by the residuals of its training rows, drawn or not. The grower has left them all at 0."""
        scores, residuals = self._scores[0], self._truth.target - self._scores[0]
        for leaf, rows in zip(tree.leaves, self._grower.leaf_rows(tree), strict=True):
            taught = rows.compress(self._taught.take(rows))
            weights = self._truth.weights.take(taught) if self._is_weighted else None
            leaf["value"] = self._plan.rules.learning_rate * leaf_step(self._plan.loss, residuals.take(taught), weights)
            scores[rows] += leaf["value"]
