"""Where predictions err: a classifier's reliability, or a regressor's residuals. No single row can be read from it."""

from typing import Any, NamedTuple

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.metrics import Truth, reliability

MAX_BANDS, MIN_BAND_ROWS = 20, 10
BAND_QUANTILES = (0.1, 0.5, 0.9)


class ResidualBand(NamedTuple):
    """Rows of like prediction, and quantiles of their target minus their prediction."""

    n_rows: int
    predicted: float
    low: float
    median: float
    high: float


def diagnose(values: Array, truth: Truth, has_classes: bool) -> dict[str, Any]:
    """`values` are what `Model.predict` gives. The result is JSON."""
    if has_classes:
        return {"n_rows": len(values), "reliability": [each._asdict() for each in reliability(values, truth)]}
    return {"n_rows": len(values), "residuals": [each._asdict() for each in _residual_bands(values, truth)]}


def _residual_bands(values: Array, truth: Truth) -> list[ResidualBand]:
    counted = np.flatnonzero(truth.weights)
    ascending, bands = counted[np.argsort(values[counted], kind="stable")], []
    for rows in np.array_split(ascending, np.clip(len(counted) // MIN_BAND_ROWS, 1, MAX_BANDS)):
        residuals, weights = truth.target[rows] - values[rows], truth.weights[rows]
        quantiles = np.quantile(residuals, BAND_QUANTILES, weights=weights, method="inverted_cdf")
        bands.append(ResidualBand(len(rows), float(np.average(values[rows], weights=weights)), *quantiles.tolist()))
    return bands
