"""What training returns, and its metrics."""

from typing import Any, NamedTuple

import numpy as np

from treekiln.core import metrics
from treekiln.core.aliases import Array
from treekiln.core.forest import Forest
from treekiln.core.threads import thread_count
from treekiln.trainer.defaults import Plan
from treekiln.trainer.statistics import Statistics

SLOW_METRICS = ("auc", "average_precision", "calibration_error")  # not worth their time on the training rows

Scores = dict[str, float | None]


class Fitted(NamedTuple):
    forest: Forest
    statistics: list[Statistics]  # The forest reads their features after the given ones.
    report: dict[str, Any]  # the parameters that were used, the metrics and the validation curve


def evaluate(plan: Plan, names: list[str], raw_scores: Array, rows: Array, threads: int | None) -> Scores:
    truth = plan.truth
    if not rows.all():
        raw_scores, truth = raw_scores.take(np.flatnonzero(rows), axis=1), truth.of_rows(rows)
    return metrics.measure_raw(names, plan.loss.link, raw_scores, truth, thread_count(threads))


def evaluate_training(plan: Plan, raw_scores: Array, rows: Array, threads: int | None) -> Scores:
    return evaluate(plan, [name for name in plan.metrics if name not in SLOW_METRICS], raw_scores, rows, threads)
