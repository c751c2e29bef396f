"""Turn grown trees, which speak of bins, into a forest, which speaks of values."""

from collections.abc import Sequence

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.forest import Forest, Link, offsets_of
from treekiln.trainer.driver import GrownTree
from treekiln.trainer.table import FeatureBins


def assemble(
    trees: Sequence[GrownTree], features: Sequence[FeatureBins], n_features: int, link: Link, base_score: Array
) -> Forest:
    """`trees` holds a tree per output for each round, at least one round."""
    splits, leaves = np.concatenate([tree.splits for tree in trees]), np.concatenate([tree.leaves for tree in trees])
    # The bin after a feature's last edge ends at infinity: that split parts values from missing values.
    edges = [np.append(bins.values, np.inf) for bins in features]
    first_edge = offsets_of([len(each) for each in edges])
    is_category = np.array([bins.is_category for bins in features])[splits["feature"]]
    threshold = np.concatenate(edges)[first_edge[splits["feature"]] + np.where(is_category, 0, splits["bin"])]

    left_bins = (bins for tree in trees for bins in tree.left_bins)
    members = [features[at].values[bins] for at, bins in zip(splits["feature"][is_category], left_bins, strict=True)]
    member_counts = np.zeros(len(splits), np.int64)
    member_counts[is_category] = [len(each) for each in members]
    return Forest(
        n_features=n_features,
        link=link,
        base_score=base_score,
        tree_start=offsets_of([len(tree.splits) for tree in trees]),
        tree_output=np.arange(len(trees)) % len(base_score),
        feature=np.array([bins.feature for bins in features])[splits["feature"]],
        threshold=np.where(is_category, np.nan, threshold),
        missing_left=splits["missing_left"],
        left=splits["left"],
        right=splits["right"],
        gain=splits["gain"],
        member_start=offsets_of(member_counts),
        members=np.concatenate([np.empty(0), *members]),
        leaf_value=leaves["value"][:, None],
        leaf_cover=leaves["n_rows"],
    )
