"""From a training set to a forest: a committee's, or one model's, whose round count held-out rows may decide."""

import math
import time

from treekiln.core.devices import require_gpu
from treekiln.core.errors import ParameterError
from treekiln.core.params import Params
from treekiln.core.progress import Callback, Progress
from treekiln.trainer.assembly import assemble
from treekiln.trainer.boosting import Booster
from treekiln.trainer.committee import fit_committee
from treekiln.trainer.cuda.options import check_options
from treekiln.trainer.defaults import plan_training
from treekiln.trainer.outcome import Fitted, diagnose_unseen, evaluate, evaluate_training
from treekiln.trainer.preparation import prepare
from treekiln.trainer.recipes import choose_committee
from treekiln.trainer.sampling import stream_key
from treekiln.trainer.training_set import TrainingSet


def fit(data: TrainingSet, params: Params, callback: Callback) -> Fitted:
    if params.device == "cuda":
        check_options(data, params)
        require_gpu()
    deadline = time.monotonic() + (params.time_limit or math.inf)

    def report(progress: Progress) -> bool:
        is_catching_up = data.journal and data.journal.to_replay
        return data.team.any(callback(progress) or (time.monotonic() > deadline and not is_catching_up))

    committee = choose_committee(params, data)
    return fit_committee(data, committee, report) if len(committee.members) > 1 else _fit_one(data, params, report)


def _fit_one(data: TrainingSet, params: Params, callback: Callback) -> Fitted:
    plan, in_training, is_valid = plan_training(params, data), data.in_training, data.is_valid
    if plan.holdout_share:
        is_valid = data.partitioning.hold_out(stream_key(params.seed, "holdout"), in_training, plan.holdout_share)
        holds_any = data.team.any(is_valid.any())
        if not holds_any and (params.split or params.valid_share):
            raise ParameterError("No rows can be held out in this way. Give more rows, groups or times.", "split")
        if not holds_any:  # No class can spare a row, so nothing would stop the search for a round count.
            plan = plan_training(params.model_copy(update={"early_stopping": 0}), data)

    callback(Progress("binning"))
    taught = in_training & ~is_valid
    prepared = prepare(data, params, plan, taught)
    run = Booster(data, params, plan, prepared, taught).run(is_valid, plan.n_estimators, callback)
    n_rounds, curve, scores = len(run.trees) // plan.loss.n_outputs, run.curve, {}
    if data.team.any(is_valid.any()):
        split = "holdout" if plan.holdout_share else "valid"
        scores[split] = evaluate(plan, plan.metrics, run.raw_scores, is_valid, params.threads)
    diagnosis = diagnose_unseen(plan, run.raw_scores, is_valid)
    if plan.holdout_share and not run.was_stopped:  # The held-out rows have told when to stop; now they teach too.
        for_all = prepare(data, params, plan, in_training) if prepared.statistics else prepared
        refit = Booster(data, params, plan, for_all, in_training).run(data.is_valid, n_rounds, callback, "refitting")
        if len(refit.trees) == len(run.trees):  # One that was cut short is worse than the search's model.
            run, prepared, taught = refit, for_all, in_training
    scores = {"train": evaluate_training(plan, run.raw_scores, taught, params.threads), **scores}
    forest = assemble(run.trees, prepared.bins, prepared.n_features, plan.loss.link, run.base_score)
    report = {"params": plan.params, "n_rounds": n_rounds, "metrics": scores, "curve": curve, "diagnosis": diagnosis}
    return Fitted(forest, prepared.statistics, report)
