"""Leaf-wise against level-wise growth, at one leaf budget."""

import numpy as np

from treekiln.core.params import Growth
from treekiln.playground.messages import GrownTree, GrowthKnobs, GrowthResult
from treekiln.playground.sample import as_staircase, draw_sample, staircases
from treekiln.tree_view import view_tree


def compare_growth(knobs: GrowthKnobs) -> GrowthResult:
    sample, fresh = draw_sample(knobs.noise), draw_sample(knobs.noise, fresh=True)

    def grow(growth: Growth) -> GrownTree:
        shape = {"growth": growth, "max_leaves": knobs.leaves, "max_depth": knobs.max_depth}
        model = sample.fit(n_estimators=1, learning_rate=1, **shape)
        tree, edges = view_tree(model.forest, model.schema, 0, 0, knobs.max_depth), np.sort(model.forest.threshold)
        depths, levels = {0: 0}, staircases(model, edges)[-1]
        for split in tree.splits:
            depths[split.yes] = depths[split.no] = depths[split.id] + 1
        train_loss, valid_loss = (each.rmse(levels[edges.searchsorted(each.x)]) for each in (sample, fresh))
        fit = as_staircase(edges, levels)
        return GrownTree(tree=tree, fit=fit, depth=max(depths.values()), train_loss=train_loss, valid_loss=valid_loss)

    return GrowthResult(points=sample.points, leafwise=grow("leafwise"), depthwise=grow("depthwise"))
