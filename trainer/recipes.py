"""Choose the models to train when nothing says how many rounds: how many, and with what parameters.

Symmetric and leaf-wise trees err differently, so their average beats either. Only the table's size has a say.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from treekiln.core.errors import ParameterError
from treekiln.core.params import CLASSIFYING, Params
from treekiln.trainer.training_set import TrainingSet

MIN_ROWS = 30  # or groups. With fewer, no fold can tell when to stop.
MEMBERS_UP_TO = {100_000: 5, 2_000_000: 2}  # scores, which are rows times outputs
LARGE_ROWS, MANY_CLASSES = 50_000, 5
MAX_TREES, TREES_PER_OUTPUT = 2400, 100  # in all members, so that the forest stays quick to serve
MAX_ROUNDS = 1000  # of one member
MAX_PAIRS, MAX_PAIR_SCORES = 36, 2_000_000

Recipe = dict[str, Any]
LEAFWISE: Recipe = {"growth": "leafwise", "max_leaves": 31, "learning_rate": 0.07, "colsample_node": 0.5}
OBLIVIOUS: Recipe = {"growth": "oblivious", "max_depth": 6, "learning_rate": 0.09, "colsample_node": 0.5}
OBLIVIOUS |= {"reg_lambda": 3.0, "min_samples_leaf": 1}
RECIPES = (
    LEAFWISE,
    OBLIVIOUS,
    LEAFWISE | {"max_leaves": 12, "learning_rate": 0.1, "colsample_node": 0.4, "min_samples_leaf": 5},
    OBLIVIOUS | {"max_depth": 7},
    OBLIVIOUS | {"subsample": 0.8},
)
LARGE_RECIPES = (
    LEAFWISE | {"max_leaves": 127, "learning_rate": 0.08},
    OBLIVIOUS | {"max_depth": 8, "learning_rate": 0.15},
)
MANY_CLASSES_RECIPES = (LEAFWISE | {"learning_rate": 0.12, "colsample_node": 0.3},)


class Committee(NamedTuple):
    members: list[Params]  # One stands for a plain model.
    max_rounds: float = math.inf  # in all. Members for which too few are left are not trained.


def choose_committee(params: Params, data: TrainingSet) -> Committee:
    n_rows, obstacle = data.team.count(data.in_training), _obstacle(params, data)
    if obstacle and (params.members or 1) > 1:
        raise ParameterError(
            f"The members each stop early on a fold, which {obstacle} rules out. Leave it out.", "members"
        )
    says_how_long = params.n_estimators or params.early_stopping is not None or params.split or params.valid_share
    n_outputs = data.n_classes if data.objective == "multiclass" else 1
    n_scores = n_rows * n_outputs
    fitting = next((count for limit, count in MEMBERS_UP_TO.items() if n_scores <= limit), 1)
    n_members = params.members or (1 if obstacle or says_how_long else fitting)
    if n_members == 1:
        return Committee([params])

    recipes: tuple[Recipe, ...] = LARGE_RECIPES if n_rows >= LARGE_ROWS else RECIPES
    recipes = MANY_CLASSES_RECIPES if n_outputs >= MANY_CLASSES else recipes
    recipes = tuple(each for each in recipes if _suits(each, params)) or ({},)
    max_rounds = math.inf if params.members or params.learning_rate else MAX_TREES // n_outputs + TREES_PER_OUTPUT
    shared = {
        "n_estimators": min(MAX_ROUNDS, max_rounds),
        "category_pairs": min(MAX_PAIRS, MAX_PAIR_SCORES // n_scores),
    }
    left_out = _left_out(params, data)
    members = []
    for number in range(n_members):
        chosen = {
            name: value for name, value in (shared | recipes[number % len(recipes)]).items() if name not in left_out
        }
        members.append(params.model_copy(update=chosen | {"seed": params.seed + number}))
    return Committee(members, max_rounds)


def _obstacle(params: Params, data: TrainingSet) -> str | None:
    team, in_training = data.team, data.in_training
    if data.groups is None:
        n_units = team.count(in_training)
    else:  # It only matters whether they are few.
        n_units = len(set().union(*team.gather(np.flatnonzero(np.bincount(data.groups[in_training]))[:MIN_ROWS])))
    obstacles = {
        "`valid`": team.any(data.is_valid.any()),
        "`time`": data.times is not None,
        "`init_model`": data.first_round is not None,
        "an objective function without a `metric`": data.custom is not None and params.metric is None,
        f"having under {MIN_ROWS} rows or groups": n_units < MIN_ROWS,
    }
    return next((name for name, holds in obstacles.items() if holds), None)


def _suits(recipe: Recipe, params: Params) -> bool:
    """A tree size that is given without a growth is meant for the usual growth."""
    is_settled = params.model_fields_set & {"growth", "max_leaves", "max_depth"}
    return bool(recipe["growth"] == params.growth or not is_settled)


def _left_out(params: Params, data: TrainingSet) -> set[str]:
    """What the user has set, and what would go against that."""
    names = set(params.model_fields_set)
    if names & {"max_leaves", "max_depth"}:
        names |= {"max_leaves", "max_depth"}
    if params.learning_rate:
        names.add("n_estimators")
    if params.goss:
        names.add("subsample")
    if params.interactions:
        names.add("category_pairs")
    if data.objective not in ("regression", *CLASSIFYING):  # The other losses' tiny leaves take wild steps.
        names.add("min_samples_leaf")
    return names
