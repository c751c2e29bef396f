"""How good predictions are. `values` are what `Model.predict` gives: (n_rows,), or (n_rows, n_classes)."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from treekiln.core import sums
from treekiln.core.aliases import Array
from treekiln.core.errors import ParameterError, listing, quote
from treekiln.core.forest import Link
from treekiln.core.links import linked
from treekiln.core.meetings import Meeting, meet_by_group
from treekiln.core.team import ALONE, Team
from treekiln.core.threads import run_in_pieces

TINY = float(np.finfo(np.float64).eps)  # A certain, wrong prediction costs -log of this.
RELIABILITY_BINS = 10
PIECE_ROWS = 1 << 16


class Truth(NamedTuple):
    """What predictions are held against, and the losses' own parameters."""

    target: Array  # numbers, or class positions
    weights: Array
    groups: Array | None = None  # a number for each row's query
    quantile: float = 0.5
    tweedie_power: float = 1.5
    huber_delta: float = 1.0
    team: Team = ALONE  # Its other members have further rows, and metrics are of them all.
    row_numbers: Array | None = None  # in the team's whole table

    def of_rows(self, rows: Array | slice) -> "Truth":
        return self._with_each(lambda values: values[rows])

    def at(self, meeting: Meeting) -> "Truth":
        """Of the rows that this member hosts."""
        return self._replace(row_numbers=None)._with_each(meeting.bring)

    def _with_each(self, change: Callable[[Array], Array]) -> "Truth":
        groups, numbers = (None if each is None else change(each) for each in (self.groups, self.row_numbers))
        return self._replace(
            target=change(self.target), weights=change(self.weights), groups=groups, row_numbers=numbers
        )

    def mean(self, per_row: Array) -> float:
        return sums.mean(self.team, per_row, self.weights)


class ReliabilityBin(NamedTuple):
    low: float
    high: float
    n_rows: int
    share: float  # of the total weight
    predicted: float
    observed: float


def _pinball(values: Array, truth: Truth) -> float:
    errors = truth.target - values
    return truth.mean(np.maximum(truth.quantile * errors, (truth.quantile - 1) * errors))


def _huber(values: Array, truth: Truth) -> float:
    errors = np.abs(truth.target - values)
    quadratic = np.minimum(errors, truth.huber_delta)
    return truth.mean(quadratic * (errors - quadratic / 2))


def _deviance(values: Array, truth: Truth, power: float | None = None) -> float:
    p, y = power or truth.tweedie_power, truth.target
    if truth.team.span(y)[0] < 0:
        return math.nan
    if p == 1:
        halves = y * np.log(np.where(y > 0, y / values, 1)) - y + values
    elif p == 2:
        halves = np.log(values / y) + y / values - 1
    else:
        halves = y ** (2 - p) / ((1 - p) * (2 - p)) - y * values ** (1 - p) / (1 - p) + values ** (2 - p) / (2 - p)
    return 2 * truth.mean(halves)


def _log_loss(values: Array, truth: Truth) -> float:
    if values.ndim == 1:
        right = np.abs(values + (truth.target - 1))
    else:
        right = values[np.arange(len(values)), truth.target.astype(np.int64)]
    return -truth.mean(np.log(np.maximum(right, TINY)))


def _accuracy(values: Array, truth: Truth) -> float:
    return truth.mean((values > 0.5 if values.ndim == 1 else values.argmax(axis=1)) == truth.target)


def _auc(positive: Array, negative: Array) -> float:
    return float(np.sum(negative * (np.cumsum(positive) - positive / 2)) / (positive.sum() * negative.sum()))


def _average_precision(positive: Array, negative: Array) -> float:
    return float(np.nansum(positive * np.cumsum(positive) / np.cumsum(positive + negative)) / positive.sum())


def _each_against_rest(area: Callable[[Array, Array], float], values: Array, truth: Truth) -> float:
    """`area` gets the weight of positive and of negative rows at each distinct score, from the highest down."""
    areas = []
    for label, scores in [(1, values)] if values.ndim == 1 else enumerate(values.T):
        is_positive, levels = truth.target == label, np.unique(-scores, return_inverse=True)[1]
        positive, negative = (np.bincount(levels, truth.weights * side) for side in (is_positive, ~is_positive))
        if positive.any() and negative.any():
            areas.append(area(positive, negative))
    return sum(areas) / len(areas) if areas else math.nan


def reliability(values: Array, truth: Truth) -> list[ReliabilityBin]:
    """Predicted beside observed frequency, by tenths of probability. Of many classes, the most probable counts."""
    predicted = values if values.ndim == 1 else values.max(axis=1)
    happened = truth.target == (1 if values.ndim == 1 else values.argmax(axis=1))
    edges = np.linspace(0, 1, RELIABILITY_BINS + 1).tolist()
    bins = np.searchsorted(edges[1:-1], predicted)
    counts = np.bincount(bins).tolist()
    totals, said, seen = (np.bincount(bins, truth.weights * each).tolist() for each in (1, predicted, happened))
    return [
        ReliabilityBin(edges[at], edges[at + 1], counts[at], total / sum(totals), said[at] / total, seen[at] / total)
        for at, total in enumerate(totals)
        if total > 0
    ]


def _calibration_error(values: Array, truth: Truth) -> float:
    return sum(each.share * abs(each.predicted - each.observed) for each in reliability(values, truth))


def relevance_gains(labels: Array, top: Array | float = 0.0) -> Array:
    """In units of 2**top. A query's unit cancels in its NDCG, and its top grade is one that cannot overflow."""
    return np.asarray(np.exp2(labels - top) - np.exp2(-top))


def _ndcg(values: Array, truth: Truth, k: int) -> float:
    """Rows with equal scores share their places, so the order of the file earns nothing."""
    queries = np.zeros(len(values), np.int64) if truth.groups is None else truth.groups
    meeting = meet_by_group(truth.team, queries, truth.row_numbers)
    values, truth = meeting.bring(values), truth._replace(groups=queries).at(meeting)
    groups = np.unique(np.asarray(truth.groups), return_inverse=True)[1]
    sizes, grouped = np.bincount(groups), np.sort(groups)
    top_grades = np.zeros(len(sizes))
    np.maximum.at(top_grades, groups, truth.target)
    gains = relevance_gains(truth.target, top_grades[groups])
    places = np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[grouped]
    discounts = np.where(places < k, 1 / np.log2(places + 2), 0)
    ideal = np.bincount(grouped, gains[np.lexsort((-gains, groups))] * discounts)
    order = np.lexsort((-values, groups))
    ties = np.cumsum((places == 0) | (values[order] != np.roll(values[order], 1))) - 1
    reached = np.bincount(grouped, (np.bincount(ties, gains[order]) / np.bincount(ties))[ties] * discounts)
    return sums.mean(truth.team, np.where(ideal > 0, reached / ideal, 1), np.bincount(groups, truth.weights) / sizes)


_OF_CLASSES: dict[str, Callable[[Array, Truth], float]] = {
    "log_loss": _log_loss,
    "accuracy": _accuracy,
    "auc": partial(_each_against_rest, _auc),
    "average_precision": partial(_each_against_rest, _average_precision),
    "calibration_error": _calibration_error,
}
_OF_NUMBERS: dict[str, Callable[[Array, Truth], float]] = {
    "rmse": lambda values, truth: math.sqrt(truth.mean((values - truth.target) ** 2)),
    "mae": lambda values, truth: truth.mean(np.abs(values - truth.target)),
    "pinball": _pinball,
    "huber": _huber,
    "poisson_deviance": partial(_deviance, power=1),
    "gamma_deviance": partial(_deviance, power=2),
    "tweedie_deviance": _deviance,
}
_MEANS = {"log_loss", "accuracy", *_OF_NUMBERS}
_NDCG = re.compile(r"ndcg@([1-9][0-9]{0,8})")
_USUAL = {  # The first is the objective's own loss.
    "regression": ("rmse", "mae"),
    "mae": ("mae", "rmse"),
    "huber": ("huber", "rmse", "mae"),
    "quantile": ("pinball", "rmse", "mae"),
    **{name: (f"{name}_deviance", "rmse", "mae") for name in ("poisson", "gamma", "tweedie")},
    **dict.fromkeys(("binary", "multiclass"), tuple(_OF_CLASSES)),
    "lambdarank": ("ndcg@10", "ndcg@1", "ndcg@3", "ndcg@5"),
    "custom": ("rmse", "mae"),
}


def metric_names(objective: str, first: str | None, has_groups: bool) -> list[str]:
    """The metrics to report for an objective. `first` is the user's choice of the one that decides."""
    if first is None:
        return list(_USUAL[objective])
    known = _OF_CLASSES if "log_loss" in _USUAL[objective] else _OF_NUMBERS
    if _NDCG.fullmatch(first := str(first).lower()) and objective != "multiclass":
        if not has_groups:
            raise ParameterError(f"{first} compares rows within queries. Name their column in `group`.", "metric")
    elif first not in known and (objective, first) not in (("custom", "auc"), ("custom", "average_precision")):
        choices = listing([*known, "ndcg@10"] if has_groups else known)
        raise ParameterError(f"A {objective} model has no metric {quote(first)}. Use one of {choices}.", "metric")
    return list(dict.fromkeys([first, *_USUAL[objective]]))


def measure(name: str, values: Array, truth: Truth) -> float:
    """NaN where the metric is undefined, such as AUC on one class or a deviance of negative numbers."""
    with np.errstate(all="ignore"):
        if match := _NDCG.fullmatch(name):
            return _ndcg(values[truth.weights > 0], truth.of_rows(truth.weights > 0), int(match[1]))
        metric, team = (_OF_CLASSES | _OF_NUMBERS)[name], truth.team
        if name in _MEANS or team.size == 1:
            return metric(values, truth)
        meeting = Meeting(team, np.zeros(len(values)), truth.row_numbers)  # The first member sees every score.
        values, truth = meeting.bring(values), truth.at(meeting)._replace(team=ALONE)
        return team.gather(metric(values, truth) if team.rank == 0 else math.nan)[0]


def measure_all(names: list[str], values: Array, truth: Truth) -> dict[str, float | None]:
    return _reported(names, [measure(name, values, truth) for name in names], truth.team.add(len(values)))


def measure_raw(
    names: list[str], link: Link, raw_scores: Array, truth: Truth, n_threads: int
) -> dict[str, float | None]:
    """`measure_all` of raw scores. Means are taken over pieces, which fit the cache and spread over the threads."""
    n_rows = len(truth.target)
    if n_rows <= PIECE_ROWS or truth.team.size > 1 or not _MEANS.issuperset(names) or not truth.weights.all():
        return measure_all(names, linked(link, raw_scores), truth)
    powers = np.array([2 if name == "rmse" else 1 for name in names])
    totals = np.empty((-(-n_rows // PIECE_ROWS), len(names)))

    def measure_piece(start: int, stop: int) -> None:
        values, own = linked(link, raw_scores[:, start:stop]), truth.of_rows(slice(start, stop))
        totals[start // PIECE_ROWS] = [measure(name, values, own) for name in names] ** powers * own.weights.sum()

    run_in_pieces(measure_piece, n_rows, PIECE_ROWS, n_threads)
    return _reported(names, ((totals.sum(axis=0) / truth.weights.sum()) ** (1 / powers)).tolist(), n_rows)


def _reported(names: list[str], scores: list[float], n_rows: int) -> dict[str, float | None]:
    finite = [score if math.isfinite(score) else None for score in scores]
    return dict(zip(names, finite, strict=True)) | {"n_rows": n_rows}


def as_loss(name: str, score: float) -> float:
    """The score, turned so that lower is better."""
    return -score if name in ("accuracy", "auc", "average_precision") or _NDCG.fullmatch(name) else score
