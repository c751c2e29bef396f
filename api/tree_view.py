"""One of a forest's trees in words, a part at a time, for drawing."""

import math

import numpy as np
from pydantic import BaseModel, Field

from treekiln.core.derived import DateFeature, MissingRange
from treekiln.core.errors import NotFoundError
from treekiln.core.forest import Forest
from treekiln.core.schema import Column, Schema

MAX_NAMED_CATEGORIES, MAX_LEAF_VALUES = 8, 10
MAX_DATE_S = 1e12


class Leaf(BaseModel):
    id: int = Field(description="-1 for leaf 0, -2 for leaf 1, and so on.")
    cover: float | None = Field(description="How much training data came here, if that is known.")
    values: list[float] = Field(description=f"What it adds to the raw score; the first {MAX_LEAF_VALUES} if to many.")


class Split(BaseModel):
    id: int = Field(description="The root is 0.")
    cover: float | None
    n_leaves: int = Field(description="below it.")
    feature: str
    test: str = Field(description="Such as `≤ 3.5` or `is plus or pro`.")
    missing_passes: bool
    gain: float
    yes: int = Field(description="The id of the child for rows that pass the test.")
    no: int


class TreeView(BaseModel):
    output: int = Field(description="The first output, or class, that the tree adds to.")
    splits: list[Split] = Field(description="Level by level. Children past the last level are left out.")
    leaves: list[Leaf]


def view_tree(forest: Forest, schema: Schema, tree: int, root: int, n_levels: int) -> TreeView:
    """So many levels of splits from split number `root` down, and the leaves that hang from them."""
    if not 0 <= tree < forest.n_trees:
        raise NotFoundError(f"There is no tree {tree}. The model has {forest.n_trees}, numbered from 0.", "tree")
    first, first_leaf, n_splits = forest.tree_start[tree], forest.leaf_start[tree], int(forest.split_counts[tree])
    if not 0 <= root < max(1, n_splits):
        raise NotFoundError(f"There is no split {root}. The tree has {n_splits}, numbered from 0.", "root")
    yes, no = (side[first : first + n_splits].tolist() for side in (forest.left, forest.right))
    leaf_covers = forest.leaf_cover[first_leaf : first_leaf + n_splits + 1].tolist()
    covers, sizes = _totals(yes, no, leaf_covers) if leaf_covers else None, _totals(yes, no, [1] * (n_splits + 1))

    view, level = TreeView(output=forest.tree_output[tree], splits=[], leaves=[]), [root if n_splits else ~0]
    for depth in range(n_levels + 1):
        for node in (node for node in level if node < 0):
            values = forest.leaf_value[first_leaf + ~node, :MAX_LEAF_VALUES] / forest.divisor
            view.leaves.append(Leaf(id=node, cover=covers[node] if covers else None, values=values.tolist()))
        parents = [node for node in level if node >= 0 and depth < n_levels]
        view.splits += [
            Split(
                id=node,
                cover=covers[node] if covers else None,
                n_leaves=int(sizes[node]),
                feature=_feature_name(schema, forest.feature[first + node]),
                test=_test_of(forest, schema, first + node),
                missing_passes=bool(forest.missing_left[first + node]),
                gain=forest.gain[first + node],
                yes=yes[node],
                no=no[node],
            )
            for node in parents
        ]
        level = [child for node in parents for child in (yes[node], no[node])]
    return view


def _totals(yes: list[int], no: list[int], of_leaves: list[float]) -> list[float]:
    """Each node's sum over its leaves. Leaves lie reversed at the end, so that their negative ids index them."""
    totals = [0.0] * len(yes) + of_leaves[::-1]
    for split in reversed(range(len(yes))):
        totals[split] = totals[yes[split]] + totals[no[split]]
    return totals


def _feature_name(schema: Schema, feature: int) -> str:
    columns = " and ".join(schema.names[column] for column in schema.owners[feature])
    if feature < len(schema.columns):
        return columns
    derived = [each for each in schema.derived for _ in each.owners][feature - len(schema.columns)]
    if isinstance(derived, MissingRange):
        return columns
    return f"{derived.part if isinstance(derived, DateFeature) else 'statistic'} of {columns}"


def _test_of(forest: Forest, schema: Schema, split: int) -> str:
    feature, threshold = forest.feature[split], float(forest.threshold[split])
    column = schema.columns[feature] if feature < len(schema.columns) else Column(name="")
    if forest.is_category[split]:
        members = forest.members_of(split)
        names = [_category_name(column, member) for member in members[:MAX_NAMED_CATEGORIES].tolist()]
        *others, last = names + [f"{len(members) - len(names)} more"] * (len(members) > len(names)) or ["missing"]
        return f"is {', '.join(others)} or {last}" if others else f"is {last}"
    if math.isinf(threshold):
        return "has a value" if threshold > 0 else "is missing"
    if column.boolean and 0 <= threshold < 1:
        return f"is {_category_name(column, 0.0)}"
    if column.kind == "date" and abs(threshold) < MAX_DATE_S:
        return f"≤ {np.datetime_as_string(np.datetime64(math.floor(threshold), 's'), 'auto')}".replace("T", " ")
    return f"≤ {threshold:.6g}"


def _category_name(column: Column, member: float) -> str:
    is_position = column.encoding != "hash" and member.is_integer() and 0 <= member < len(column.categories)
    return column.categories[int(member)] if is_position else f"{'#' * (column.encoding == 'hash')}{member:.15g}"
