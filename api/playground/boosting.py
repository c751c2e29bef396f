"""Boosting, stopped between two trees."""

from treekiln.playground.gains import last_root_search
from treekiln.playground.messages import BoostingKnobs, BoostingResult
from treekiln.playground.sample import as_staircase, draw_sample, staircases
from treekiln.trainer.edges import quantile_edges


def boost(knobs: BoostingKnobs) -> BoostingResult:
    sample, fresh = draw_sample(knobs.noise), draw_sample(knobs.noise, fresh=True)
    shape = {"max_bin": knobs.bins, "max_depth": knobs.depth, "learning_rate": knobs.learning_rate}
    model, edges = sample.fit(n_estimators=knobs.trees + 1, **shape), quantile_edges(sample.x, knobs.bins)
    levels = staircases(model, edges)
    scores, fresh_scores = (levels[:-1, edges.searchsorted(each.x)] for each in (sample, fresh))
    return BoostingResult(
        points=sample.points,
        ensemble=as_staircase(edges, levels[-2]),
        residuals=(sample.y - scores[-1]).tolist(),
        next_tree=as_staircase(edges, levels[-1] - levels[-2]),
        next_root=last_root_search(sample, edges, model, scores[-1]),
        train_loss=list(map(sample.rmse, scores)),
        valid_loss=list(map(fresh.rmse, fresh_scores)),
    )
