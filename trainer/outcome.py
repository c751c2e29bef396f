"""What training returns, and its metrics."""

from typing import Any, NamedTuple

import numpy as np

from treekiln.core import metrics
from treekiln.core.aliases import Array
from treekiln.core.diagnosis import diagnose
from treekiln.core.forest import Forest
from treekiln.core.links import linked
from treekiln.core.params import CLASSIFYING
from treekiln.core.threads import thread_count
from treekiln.trainer.defaults import Plan
from treekiln.trainer.statistics import Statistics

SLOW_METRICS = ("auc", "average_precision", "calibration_error")  # not worth their time on the training rows
MAX_DIAGNOSED_ROWS = 50_000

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


def diagnose_unseen(plan: Plan, raw_scores: Array, rows: Array) -> dict[str, Any] | None:
    """On a sample that goes by row number, so that it is the same for any team."""
    truth, rows = plan.truth, rows & (plan.truth.weights > 0)
    n_rows = truth.team.count(rows)
    if not n_rows or plan.loss.name in ("lambdarank", "custom"):
        return None
    row_numbers = np.arange(len(rows)) if truth.row_numbers is None else truth.row_numbers
    own = np.flatnonzero(rows & (row_numbers % -(-n_rows // MAX_DIAGNOSED_ROWS) == 0))
    share = row_numbers[own], truth.target[own], truth.weights[own], raw_scores.T[own]
    numbers, target, weights, scores = map(np.concatenate, zip(*truth.team.gather(share), strict=True))
    order = np.argsort(numbers)
    values = linked(plan.loss.link, scores[order].T)
    if not (len(order) and np.isfinite(values).all()):
        return None
    return diagnose(values, metrics.Truth(target[order], weights[order]), plan.loss.name in CLASSIFYING)
