"""Compare an imported model with its own library, on the rows that are hardest for it."""

import numpy as np
from forests import AWKWARD
from numpy.testing import assert_array_equal


def around(values):
    """The values, their float64 and float32 neighbours, and the midpoints between float32 neighbours."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.asarray(values, np.float64)
        singles = values.astype(np.float32)
        beside = [np.nextafter(singles, np.float32(side)).astype(np.float64) for side in (-np.inf, np.inf)]
        points = np.concatenate([values, singles, *beside, *((singles + each) / 2 for each in beside)])
        return np.unique([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


def hard_rows(X, thresholds, extra=AWKWARD, seed=0):
    """Rows of X with one cell replaced, by each value around that column's thresholds and by each `extra` value.

    `thresholds` is by column, and comes from the library rather than from our importer.
    """
    rng, parts = np.random.default_rng(seed), []
    for column in range(X.shape[1]):
        values = np.repeat(np.concatenate([around(thresholds.get(column, [])), extra]), 3)
        parts.append(X[rng.integers(len(X), size=len(values))].astype(np.float64))
        parts[-1][:, column] = values
    return np.concatenate(parts)


def assert_same_leaves(model, rows, expected, **options):
    """On every engine that fits the model."""
    for engine in {"nodes", "lanes", "oblivious", "across"} - model.describe()["engine"]["unfit"].keys():
        leaves = model.predict(rows, "leaf", engine=engine, **options)
        assert_array_equal(leaves, np.reshape(expected, leaves.shape))
