"""The first root's split search on a histogram, against one with a bin for every value."""

import numpy as np

from treekiln.playground.gains import last_root_search
from treekiln.playground.messages import BinningKnobs, BinningResult, SplitSearch
from treekiln.playground.sample import N_POINTS, draw_sample
from treekiln.trainer.edges import quantile_edges


def compare_binning(knobs: BinningKnobs) -> BinningResult:
    sample = draw_sample(knobs.noise)

    def search(n_bins: int) -> SplitSearch:
        stump = sample.fit(n_estimators=1, max_leaves=2, max_bin=n_bins)
        scores = np.full(N_POINTS, stump.forest.base_score[0])
        return last_root_search(sample, quantile_edges(sample.x, n_bins), stump, scores)

    return BinningResult(histogram=search(knobs.bins), exact=search(N_POINTS))
