"""Average several models into one forest. Each stops early on a fold of its own, which the others learn from."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from treekiln.core import sums
from treekiln.core.aliases import Array
from treekiln.core.forest import Forest
from treekiln.core.progress import Callback, Progress
from treekiln.core.team import Team
from treekiln.core.threads import thread_count
from treekiln.trainer.assembly import assemble
from treekiln.trainer.boosting import Booster
from treekiln.trainer.defaults import plan_training
from treekiln.trainer.gradients import Gradients
from treekiln.trainer.outcome import Fitted, diagnose_unseen, evaluate, evaluate_training
from treekiln.trainer.preparation import prepare, starting_scores, with_statistics
from treekiln.trainer.recipes import Committee
from treekiln.trainer.sampling import stream_key
from treekiln.trainer.training_set import TrainingSet
from treekiln.trainer.workspace import exceeds_budget

N_FOLDS, SMALL_ROWS, SMALL_FOLDS = 10, 2000, 5
NO_EVIDENCE, FULL_EVIDENCE = 1.5, 4.0  # in standard errors. Stopping at the best round alone gives about the first.
MIN_ROUNDS_SHARE = 0.8  # of the last member's, for another to be worth starting


def fit_committee(data: TrainingSet, committee: Committee, callback: Callback) -> Fitted:
    (members, rounds_left), in_training = committee, data.in_training
    first = members[0]
    whole = plan_training(first, data)
    if data.objective == "huber":  # Each member would otherwise choose its own from its rows.
        members = [params.model_copy(update={"huber_delta": whole.loss.shape}) for params in members]
    weights = whole.fit_weights * in_training
    base, start = starting_scores(data, whole.loss, weights)
    data = data._replace(start=start, first_round=0)  # One start for all, so that none misses a rare class.
    n_folds = SMALL_FOLDS if data.team.count(in_training) < SMALL_ROWS else N_FOLDS
    fold = data.partitioning.folds(stream_key(first.seed, "holdout"), in_training, max(n_folds, len(members)))

    callback(Progress("binning"))
    forests: list[Forest] = []
    curves, settled = [], []
    summed, unseen, prepared = np.zeros_like(start), np.zeros_like(start), None
    for number, params in enumerate(members):
        is_valid = fold == number
        own_data, taught = data._replace(is_valid=is_valid), in_training & ~is_valid
        plan = plan_training(params, own_data)
        if prepared is None or prepared.statistics:
            prepared = prepare(data, params, plan, taught)
        # A growth that the user has set is every member's, and stays.
        if params.growth != first.growth and exceeds_budget(plan.rules, sum(each.n_bins for each in prepared.bins)):
            params = params.model_copy(update={"growth": first.growth})
            plan = plan_training(params, own_data)
        stage = f"training {number + 1} of {len(members)}"
        max_rounds = int(min(plan.n_estimators, rounds_left))
        run = Booster(data, params, plan, prepared, taught).run(is_valid, max_rounds, callback, stage)
        if forests and run.was_stopped:  # Half a model would only dilute the whole ones.
            break
        summed += run.raw_scores - start
        unseen[:, is_valid] = (run.raw_scores - start)[:, is_valid]
        forests.append(assemble(run.trees, prepared.bins, prepared.n_features, plan.loss.link, base))
        n_rounds = len(run.trees) // len(base)
        curves.append(run.curve)
        settled.append(plan.params | {"n_rounds": n_rounds})
        rounds_left -= n_rounds
        if run.was_stopped or rounds_left < MIN_ROUNDS_SHARE * n_rounds:
            break

    held_out = (fold >= 0) & (fold < len(forests))
    gradients = Gradients(whole.loss, whole.truth._replace(weights=weights), thread_count(first.threads), data.custom)
    gradients.update(start)
    trust = _trust(data.team, gradients.pairs[:, held_out, 0], unseen[:, held_out])
    scores = {
        "train": evaluate_training(whole, start + summed * (trust / len(forests)), in_training, first.threads),
        "holdout": evaluate(whole, whole.metrics, start + trust * unseen, held_out, first.threads),
    }
    forest = functools.reduce(Forest.followed_by, forests)
    forest = replace(forest, leaf_value=forest.leaf_value * (trust / len(forests)))
    report = {"n_rounds": forest.n_trees // len(base), "metrics": scores, "curve": curves[0]}
    report["diagnosis"] = diagnose_unseen(whole, start + trust * unseen, held_out)
    return Fitted(forest, with_statistics(data, first, whole, in_training)[1], report | _recorded(settled))


def _trust(team: Team, gradients: Array, moves: Array) -> float:
    """From 0 to 1: how surely the trees move unseen rows against their gradients. Both are (n_outputs, n_rows)."""
    products = [
        _standardised(team, one) * _standardised(team, other) for one, other in zip(gradients, moves, strict=True)
    ]
    evidence = -sum(sums.totals(team, *products)) / np.sqrt(team.add(moves.size))
    return float(np.clip((evidence - NO_EVIDENCE) / (FULL_EVIDENCE - NO_EVIDENCE), 0, 1))


def _standardised(team: Team, values: Array) -> Array:
    centred = values.astype(np.float64) - sums.mean(team, values)
    return np.asarray(centred / (np.sqrt(sums.mean(team, centred**2)) or 1))


def _recorded(settled: list[dict[str, Any]]) -> dict[str, Any]:
    """What all members share, and what each has of its own."""
    shared = {name: value for name, value in settled[0].items() if all(each[name] == value for each in settled)}
    shared.pop("n_rounds", None)
    return {
        "params": shared | {"members": len(settled)},
        "members": [{name: each[name] for name in each if name not in shared} for each in settled],
    }
