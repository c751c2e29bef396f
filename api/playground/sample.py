"""The one-feature data set, and training on it."""

from typing import Any, NamedTuple

import numpy as np

from treekiln.core import metrics
from treekiln.core.aliases import Array
from treekiln.model import Model
from treekiln.playground.messages import Points, Staircase
from treekiln.training import Job

N_POINTS = 300


class Sample(NamedTuple):
    x: Array  # ascending, between 0 and 1
    y: Array

    @property
    def points(self) -> Points:
        return Points(x=self.x.tolist(), y=self.y.tolist())

    @property
    def truth(self) -> metrics.Truth:
        return metrics.Truth(self.y, np.ones(len(self.y)))

    def rmse(self, predictions: Array) -> float:
        return metrics.measure("rmse", predictions, self.truth)

    def fit(self, **params: Any) -> Model:
        job = Job(self.x[:, None], self.y, objective="regression", min_samples_leaf=1, threads=1, **params)
        return job.fit(job.rows, job.params)  # `train` would also write a report.


def draw_sample(noise: float, n_points: int = N_POINTS, fresh: bool = False) -> Sample:
    """A calm stretch, a rise, and a swelling wave. `fresh` gives other points, to validate on."""
    rng = np.random.default_rng(int(fresh))
    x = (np.arange(n_points) + rng.random(n_points)) / n_points
    signal = 0.7 * np.tanh(25 * (x - 0.4)) + 2.5 * np.maximum(x - 0.4, 0) * np.sin(26 * x)
    return Sample(x, signal + noise * rng.standard_normal(n_points))


def staged_scores(model: Model, x: Array) -> Array:
    """(n_trees + 1, len(x)): the predictions before the first tree and after each."""
    forest = model.forest
    leaves = model.predict(x[:, None], output="leaf", threads=1) + forest.leaf_start[:-1]
    return np.cumsum([np.full(len(x), forest.base_score[0]), *forest.leaf_value[leaves.T, 0]], axis=0)


def staircases(model: Model, edges: Array) -> Array:
    """`staged_scores` in each bin."""
    return staged_scores(model, np.append(edges, 1.0))


def as_staircase(edges: Array, levels: Array) -> Staircase:
    return Staircase(edges=edges.tolist(), levels=levels.tolist())
