"""The boosting loop, with early stopping."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from treekiln.core import metrics
from treekiln.core.aliases import Array
from treekiln.core.forest import Forest
from treekiln.core.params import Params
from treekiln.core.progress import Progress
from treekiln.core.threads import thread_count
from treekiln.trainer.assembly import assemble
from treekiln.trainer.binning import bin_table, find_bins
from treekiln.trainer.defaults import Plan, plan_training
from treekiln.trainer.driver import GrownTree, TreeGrower
from treekiln.trainer.objectives import OBJECTIVE_LINKS, Gradients, base_score
from treekiln.trainer.sampling import draw_rows, hold_out, stream_key, uniform


class TrainingSet(NamedTuple):
    batches: Iterable[Array]  # (some rows, n_features) matrices; read twice
    is_category: Sequence[bool]  # per feature
    objective: str
    n_outputs: int
    target: Array  # (n_rows,), like the next two
    weights: Array  # Some training row's is positive, and some validation row's if there are any.
    is_valid: Array  # The rows to validate on. They do not shape the trees.


class _Run(NamedTuple):
    trees: list[GrownTree]  # up to the best round
    base_score: Array
    raw_scores: Array  # after those trees
    curve: list[float]  # validation loss after each round


def fit(data: TrainingSet, params: Params, on_progress: Callable[[Progress], object]) -> tuple[Forest, dict[str, Any]]:
    """Train a forest, and report the parameters that were used, the metrics and the validation curve."""
    in_training, is_valid = ~data.is_valid & (data.weights > 0), data.is_valid
    weights = data.weights[in_training]
    plan = plan_training(params, data.objective, weights, bool(is_valid.any()))
    if plan.holdout_share:
        classes = None if data.objective == "regression" else data.target
        is_valid = hold_out(stream_key(params.seed, "holdout"), in_training, classes, plan.holdout_share)
        if not is_valid.any():  # No class can spare a row, so nothing would stop the search for a round count.
            plan = plan_training(params.model_copy(update={"early_stopping": 0}), data.objective, weights, False)

    booster = _Booster(data, params, plan, in_training, on_progress)
    run = booster.run("training", in_training & ~is_valid, is_valid, plan.n_estimators)
    n_rounds, curve, scores = len(run.trees) // data.n_outputs, run.curve, {}
    if is_valid.any():
        scores["holdout" if plan.holdout_share else "valid"] = booster.evaluate(run, is_valid)
        if plan.holdout_share:  # The held-out rows have told when to stop; now they can teach too.
            run = booster.run("refitting", in_training, data.is_valid, n_rounds)
    forest = assemble(run.trees, booster.features, len(data.is_category), booster.link, run.base_score)
    scores = {"train": booster.evaluate(run, in_training), **scores}
    return forest, {"params": plan.params, "n_rounds": n_rounds, "metrics": scores, "curve": curve}


class _Booster:
    def __init__(
        self, data: TrainingSet, params: Params, plan: Plan, in_training: Array, report: Callable[[Progress], object]
    ) -> None:
        self.data, self.params, self.plan, self.report = data, params, plan, report
        self.link, self.n_threads = OBJECTIVE_LINKS[data.objective], thread_count(params.threads)
        report(Progress("binning"))
        limits, key = (params.max_bin, plan.rules.min_category_rows), stream_key(params.seed, "bins")
        self.features = find_bins(data.batches, data.is_category, in_training, *limits, key, self.n_threads)
        self.table = bin_table(data.batches, len(data.target), self.features, self.n_threads)

    def run(self, stage: str, in_training: Array, is_valid: Array, max_rounds: int) -> _Run:
        data, params = self.data, self.params
        weights = data.weights * in_training
        start = base_score(self.link, data.n_outputs, data.target, weights)
        raw_scores = np.repeat(start[:, None], len(weights), axis=1)
        gradients = Gradients(self.link, data.n_outputs, data.target, weights)
        grower = TreeGrower(self.table, gradients.pairs, raw_scores, self.plan.rules, self.n_threads)
        valid_rows = np.flatnonzero(is_valid)
        valid_truth = (data.target[valid_rows], data.weights[valid_rows])
        stops_early = len(valid_rows) > 0 and self.plan.patience > 0
        trees: list[GrownTree] = []
        curve: list[float] = []
        best_round, best_scores = 0, raw_scores.copy() if stops_early else raw_scores

        for round_ in range(max_rounds):
            if round_ == 0 or params.subsample < 1:
                order, n_drawn = draw_rows(stream_key(params.seed, "rows", round_), in_training, params.subsample)
            magnitudes = gradients.update(raw_scores, self.n_threads)
            for output in range(data.n_outputs):
                trees.append(grower.grow(output, magnitudes[output], order, n_drawn, self._draw_features(len(trees))))
            if len(valid_rows):
                curve.append(metrics.loss(data.objective, raw_scores.take(valid_rows, axis=1), *valid_truth))
            self.report(Progress(stage, round_ + 1, max_rounds, curve[-1] if curve else None))
            if not stops_early:
                best_round = round_
            elif round_ == 0 or curve[-1] < curve[best_round]:
                best_round, best_scores[:] = round_, raw_scores
            elif round_ - best_round >= self.plan.patience:
                break
        return _Run(trees[: (best_round + 1) * data.n_outputs], start, best_scores, curve)

    def evaluate(self, run: _Run, rows: Array) -> dict[str, float]:
        data = self.data
        scores = metrics.evaluate(data.objective, run.raw_scores[:, rows], data.target[rows], data.weights[rows])
        return {**scores, "n_rows": int(np.count_nonzero(rows))}

    def _draw_features(self, tree: int) -> Array:
        n_features = len(self.features)
        if self.params.colsample == 1:
            return np.arange(n_features)
        keys = uniform(stream_key(self.params.seed, "features", tree), n_features)
        return np.sort(np.argsort(keys)[: max(1, math.floor(self.params.colsample * n_features + 0.5))])
