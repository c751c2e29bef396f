"""The losses: each one's link, its derivatives at a row, and the constant that minimises it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treekiln.core import sums
from treekiln.core.aliases import Array
from treekiln.core.forest import Link
from treekiln.core.jit import inlined
from treekiln.core.links import linked, rough_exp
from treekiln.core.simd import where
from treekiln.core.team import Team
from treekiln.trainer.quantiles import quantiles

CustomGradient = Callable[[Array, Array], Any]  # (target, raw scores) -> (gradients, hessians)

# Families of losses that share their derivatives. Poisson and gamma are Tweedie's powers 1 and 2.
SQUARED, LOGISTIC, HUBER, PINBALL, TWEEDIE, NOT_POINTWISE = range(6)
LOSSES: dict[str, tuple[Link, int]] = {
    "regression": ("identity", SQUARED),
    "binary": ("sigmoid", LOGISTIC),
    "multiclass": ("softmax", LOGISTIC),
    "poisson": ("exp", TWEEDIE),
    "gamma": ("exp", TWEEDIE),
    "tweedie": ("exp", TWEEDIE),
    "mae": ("identity", PINBALL),
    "quantile": ("identity", PINBALL),
    "huber": ("identity", HUBER),
    "lambdarank": ("identity", NOT_POINTWISE),
    "custom": ("identity", NOT_POINTWISE),
}
MIN_CURVATURE = 1e-16
MIN_PRIOR = 1e-15  # for a class whose rows all have weight 0, or counts that are all 0
MAX_STEPS = {"sigmoid": 5.0, "softmax": 5.0, "exp": 2.0}  # Newton steps explode where hessians vanish.
BISECTIONS = 50


class Loss(NamedTuple):
    name: str
    link: Link
    family: int
    shape: float = 1.0  # the factor on a logistic hessian, Huber's delta, the quantile, or Tweedie's power
    n_outputs: int = 1

    @property
    def max_step(self) -> float:
        """The largest leaf value before shrinkage."""
        return MAX_STEPS.get(self.link, math.inf)

    @property
    def refits_leaves(self) -> bool:
        """Its hessian says nothing of how far to step."""
        return self.family in (HUBER, PINBALL)


def loss_of(name: str, n_classes: int, quantile: float, huber_delta: float, tweedie_power: float) -> Loss:
    if name == "multiclass":  # Softmax has one output more than it needs, so Newton steps overshoot by this factor.
        return Loss(name, *LOSSES[name], n_classes / (n_classes - 1), n_classes)
    shapes = {"gamma": 2.0, "tweedie": tweedie_power, "mae": 0.5, "quantile": quantile, "huber": huber_delta}
    return Loss(name, *LOSSES[name], shapes.get(name, 1.0))


@inlined
def derivatives(family: int, shape: float, predicted: float, wanted: float) -> tuple[float, float]:
    """A row's gradient and hessian, for every family but TWEEDIE. No branches."""
    error = predicted - wanted
    clipped = where(error > shape, shape, where(error < -shape, -shape, error))
    sided = where(error > 0, 1 - shape, where(error < 0, -shape, 0.0))
    curvature = where(family == LOGISTIC, shape * predicted * (1.0 - predicted), 1.0)
    return where(family == HUBER, clipped, where(family == PINBALL, sided, error)), max(curvature, MIN_CURVATURE)


@inlined
def tweedie_derivatives(power: float, score: float, predicted: float, wanted: float) -> tuple[float, float]:
    scale = 1.0 if power == 1 else rough_exp((1 - power) * score)
    return scale * (predicted - wanted), scale * ((2 - power) * predicted + (power - 1) * wanted)


def base_score(loss: Loss, target: Array, weights: Array, offsets: Array | None, team: Team) -> Array:
    """The constant raw score with the lowest loss."""
    used = slice(None) if weights.min() > 0 else weights > 0
    target, weights = target[used], weights[used]
    shift = np.zeros(1) if offsets is None else offsets[0, used]
    if loss.family == LOGISTIC:
        totals = class_totals(team, target, weights, max(loss.n_outputs, 2))
        log_prior = np.log(np.maximum(totals / totals.sum(), MIN_PRIOR))
        if loss.link == "softmax":
            return np.asarray(log_prior)
        best = log_prior[1] - log_prior[0]
        if offsets is not None:
            best = _root(team, lambda score: linked("sigmoid", shift[None] + score) - target, weights, best - shift)
    elif loss.family == TWEEDIE:
        middle = sums.mean(team, shift)  # Taken out, so that no exponential overflows.
        scales = weights * np.exp((1 - loss.shape) * (shift - middle))
        observed, expected = sums.totals(team, scales * target, scales * np.exp(shift - middle))
        best = math.log(observed / expected or MIN_PRIOR) - middle
    elif loss.family == HUBER:
        errors = target - shift
        best = _root(team, lambda score: np.clip(score - errors, -loss.shape, loss.shape), weights, errors)
    elif loss.family == PINBALL:
        best = quantiles(team, [target - shift], [sums.summable(team, weights)], loss.shape)[0]
    else:
        best = sums.mean(team, target - shift, weights) if loss.family == SQUARED else 0.0
    return np.array([best], np.float64)


def class_totals(team: Team, classes: Array, weights: Array, n_classes: int) -> Array:
    if team.span(weights[:1] if weights.strides == (0,) else weights) == (1, 1):
        return team.add(np.bincount(classes.astype(np.int64), minlength=n_classes)).astype(np.float64)
    return np.array([sums.totals(team, weights * (classes == each))[0] for each in range(n_classes)])


def _root(team: Team, gradients: Callable[[float], Array], weights: Array, span: Array) -> float:
    """Where, within the range of `span`, the rising sum of the gradients crosses zero."""
    low, high = team.span(span)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if sums.totals(team, gradients(middle) * weights)[0] < 0 else (low, middle)
    return high


def leaf_steps(loss: Loss, residuals: list[Array], weights: list[Array] | None, team: Team) -> Array:
    """For a loss that refits its leaves. Huber's is one step from the median (Friedman, 2001). See `quantiles`."""
    if loss.family == PINBALL:
        return quantiles(team, residuals, weights, loss.shape)
    medians, delta = quantiles(team, residuals, weights, 0.5), loss.shape
    clipped = [np.minimum(np.maximum(each - at, -delta), delta) for each, at in zip(residuals, medians, strict=True)]
    if weights is None:
        pulls, sizes = sums.totals(team, *clipped), team.add(np.array([len(each) for each in clipped]))
    else:
        pulls = sums.totals(team, *map(np.multiply, clipped, weights))
        sizes = team.add(np.array([each.sum() for each in weights]))
    return np.asarray(medians + pulls / sizes)
