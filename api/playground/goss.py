"""Gradient-based one-side sampling against uniform sampling, by how well each estimates the root's gains."""

from functools import cache

import numpy as np

from treekiln.core.aliases import Array
from treekiln.playground.gains import gains_of, gradient_pairs, histogram_of
from treekiln.playground.messages import GossKnobs, GossResult, Points, SampledGains
from treekiln.playground.sample import Sample, draw_sample, staged_scores
from treekiln.trainer.edges import quantile_edges
from treekiln.trainer.sampling import draw_by_gradient, draw_rows, stream_key

N_POINTS, N_BINS, N_DRAWS, NOISE = 1000, 32, 30, 0.05
N_TREES = 1  # It fits the calm stretch, which leaves many gradients small: the case that GOSS is for.


@cache
def _halfway() -> tuple[Sample, Array, Array]:
    """The points, their gradient pairs after the first trees, and the bin edges. No knob changes them."""
    sample = draw_sample(NOISE, N_POINTS)
    model = sample.fit(n_estimators=N_TREES, learning_rate=1, max_depth=2, max_bin=N_BINS)
    return sample, gradient_pairs(sample, staged_scores(model, sample.x)[-1]), quantile_edges(sample.x, N_BINS)


def compare_sampling(knobs: GossKnobs) -> GossResult:
    (sample, pairs, edges), everyone = _halfway(), np.ones(N_POINTS, bool)
    true_gains = gains_of(histogram_of(sample, edges, pairs))

    def by_gradient(key: int) -> Array:
        scaled = pairs.copy()
        draw_by_gradient(key, everyone, scaled, knobs.top_share, knobs.other_share)
        return scaled

    def uniformly(key: int) -> Array:
        share, scaled = knobs.top_share + knobs.other_share, np.zeros_like(pairs)
        order, n_drawn = draw_rows(key, everyone, share)
        scaled[:, order[:n_drawn]] = pairs[:, order[:n_drawn]] / share
        return scaled

    def judge(draws: list[Array]) -> SampledGains:
        gains = np.array([gains_of(histogram_of(sample, edges, each)) for each in draws])
        return SampledGains(gains=gains[0].tolist(), error=np.abs(gains - true_gains).mean() / true_gains.max())

    keys = [stream_key(knobs.seed, "rows", draw) for draw in range(N_DRAWS)]
    goss_draws = list(map(by_gradient, keys))
    return GossResult(
        gradients=Points(x=sample.x.tolist(), y=pairs[0, :, 0].tolist()),
        weights=goss_draws[0][0, :, 1].tolist(),  # Every hessian was 1.
        edges=edges.tolist(),
        gains=true_gains.tolist(),
        goss=judge(goss_draws),
        uniform=judge(list(map(uniformly, keys))),
        n_draws=N_DRAWS,
    )
