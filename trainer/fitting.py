"""From a training set to a forest: find the round count on held-out rows if need be, then train on all."""

from typing import Any, NamedTuple

import numpy as np

from treekiln.core import metrics
from treekiln.core.aliases import Array
from treekiln.core.derived import CategoryStatistics
from treekiln.core.devices import require_gpu
from treekiln.core.errors import ParameterError
from treekiln.core.forest import Forest
from treekiln.core.params import Params
from treekiln.core.progress import Callback, Progress
from treekiln.core.threads import thread_count
from treekiln.trainer.assembly import assemble
from treekiln.trainer.boosting import Booster, Run
from treekiln.trainer.cuda.options import check_options
from treekiln.trainer.defaults import Plan, plan_training
from treekiln.trainer.preparation import prepare
from treekiln.trainer.sampling import stream_key
from treekiln.trainer.training_set import TrainingSet

SLOW_METRICS = ("auc", "average_precision", "calibration_error")  # not worth their time on the training rows


class Fitted(NamedTuple):
    forest: Forest
    statistics: list[CategoryStatistics]  # The forest reads their features after the given ones.
    report: dict[str, Any]  # the parameters that were used, the metrics and the validation curve


def fit(data: TrainingSet, params: Params, callback: Callback) -> Fitted:
    if params.device == "cuda":
        check_options(data, params)
        require_gpu()
    plan, in_training, is_valid = plan_training(params, data), data.in_training, data.is_valid
    if plan.holdout_share:
        is_valid = data.partitioning.hold_out(stream_key(params.seed, "holdout"), in_training, plan.holdout_share)
        if not is_valid.any() and (params.split or params.valid_share):
            raise ParameterError("No rows can be held out in this way. Give more rows, groups or times.", "split")
        if not is_valid.any():  # No class can spare a row, so nothing would stop the search for a round count.
            plan = plan_training(params.model_copy(update={"early_stopping": 0}), data)

    callback(Progress("binning"))
    prepared = prepare(data, params, plan, in_training & ~is_valid)
    run = Booster(data, params, plan, prepared, in_training & ~is_valid).run(is_valid, plan.n_estimators, callback)
    n_outputs, curve, scores = plan.loss.n_outputs, run.curve, {}
    if is_valid.any():
        scores["holdout" if plan.holdout_share else "valid"] = _evaluate(
            plan, plan.metrics, run, is_valid, params.threads
        )
    if plan.holdout_share and not run.was_stopped:  # The held-out rows have told when to stop; now they teach too.
        prepared = prepare(data, params, plan, in_training) if prepared.statistics else prepared
        booster = Booster(data, params, plan, prepared, in_training)
        run = booster.run(data.is_valid, len(run.trees) // n_outputs, callback, "refitting")
    else:
        in_training = in_training & ~is_valid
    quick = [name for name in plan.metrics if name not in SLOW_METRICS]
    scores = {"train": _evaluate(plan, quick, run, in_training, params.threads), **scores}
    forest = assemble(run.trees, prepared.bins, prepared.n_features, plan.loss.link, run.base_score)
    report = {"params": plan.params, "n_rounds": len(run.trees) // n_outputs, "metrics": scores, "curve": curve}
    return Fitted(forest, prepared.statistics, report)


def _evaluate(plan: Plan, names: list[str], run: Run, rows: Array, threads: int | None) -> dict[str, float | None]:
    raw_scores, truth = run.raw_scores, plan.truth
    if not rows.all():
        raw_scores, truth = raw_scores.take(np.flatnonzero(rows), axis=1), truth.of_rows(rows)
    return metrics.measure_raw(names, plan.loss.link, raw_scores, truth, thread_count(threads))
