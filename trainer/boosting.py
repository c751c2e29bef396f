"""The boosting loop, with early stopping."""

import math
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from treekiln.core import metrics, sums
from treekiln.core.aliases import Array
from treekiln.core.errors import ParameterError
from treekiln.core.links import linked
from treekiln.core.params import Params
from treekiln.core.progress import Callback, Progress
from treekiln.core.threads import run_in_pieces, thread_count
from treekiln.trainer.defaults import Plan
from treekiln.trainer.driver import GrownTree, TreeGrower, is_near_other_units
from treekiln.trainer.gradients import Gradients
from treekiln.trainer.journal import Round, replay, stamp_of
from treekiln.trainer.lesson import Lesson
from treekiln.trainer.objectives import leaf_steps
from treekiln.trainer.preparation import Prepared, starting_scores
from treekiln.trainer.sampling import draw_by_gradient, draw_rows, stream_key, uniform_of
from treekiln.trainer.training_set import TrainingSet
from treekiln.trainer.workspace import TreeRules

SMALL_ROWS, SMALL_CELLS = 200_000, 1 << 16
WATCHED_ROWS = 10_000
MIN_BATCH, MAX_BATCH, LEAVES_PER_BATCHED = 4, 32, 16


class Run(NamedTuple):
    trees: list[GrownTree]  # up to the best round
    base_score: Array
    raw_scores: Array  # after those trees
    curve: list[float]  # the validation metric after each round
    was_stopped: bool  # by the callback


class Backend(Protocol):
    """Holds every row's scores and gradients, and grows trees on them."""

    def start_round(self, key: int) -> None:
        """Compute the gradients, and draw the round's rows."""

    def grow(self, features: list[Array]) -> list[GrownTree]:
        """A tree for each output, on its features. The trees' values are added to the scores."""

    def leaf_rows(self, tree: GrownTree) -> list[Array]:
        """All rows in each leaf of the tree that was grown last: the drawn, then the others, both ascending."""

    def add_values(self, tree: GrownTree) -> None:
        """Add to the scores the values that this last tree has been given since."""

    def scores(self, rows: Array | None = None) -> Array:
        """(n_outputs, n_rows) raw scores, which may change with the next tree."""

    def keep_scores(self) -> None: ...

    def restore_scores(self) -> None:
        """Go back to the scores that were kept last."""


class CpuBackend:
    def __init__(self, lesson: Lesson) -> None:
        self._lesson, self._scores, n_threads = lesson, lesson.scores, thread_count(lesson.params.threads)
        self._gradients = Gradients(lesson.loss, lesson.truth, n_threads, lesson.custom)
        # On a small table, each thread does better to grow whole trees for classes of its own.
        is_small = self._scores.shape[1] <= SMALL_ROWS and lesson.table.column_start[-1] <= SMALL_CELLS
        self._team = team = lesson.truth.team
        n_growers = n_threads if is_small and lesson.loss.n_outputs >= 2 * n_threads and team.size == 1 else 1
        arguments = lesson.table, self._gradients.pairs, self._scores, lesson.rules, lesson.constraints
        sharing = (_batch_size(lesson.rules), team, lesson.truth.row_numbers) if team.size > 1 else ()
        self._growers = [TreeGrower(*arguments, n_threads // n_growers, *sharing) for _ in range(n_growers)]
        self._drawn, self._kept = draw_rows(0, lesson.taught, 1), np.empty_like(self._scores)

    def start_round(self, key: int) -> None:
        params, taught, self._key = self._lesson.params, self._lesson.taught, key
        self._magnitudes = self._gradients.update(self._scores)
        if params.goss:
            self._drawn = draw_by_gradient(key, taught, self._gradients.pairs, *params.goss)
            self._magnitudes = self._gradients.measure(self._drawn[1])
        elif params.subsample < 1:
            self._drawn = draw_rows(key, taught, params.subsample, self._lesson.truth.row_numbers)
        if self._team.size > 1:
            self._settle_magnitudes()

    def _settle_magnitudes(self) -> None:
        """How the rows are divided changes the sums' last digits. Where those matter, add up anew without that."""
        for output, (each, pairs) in enumerate(zip(self._magnitudes, self._gradients.pairs, strict=True)):
            if is_near_other_units(each):
                self._magnitudes[output] = each._replace(sums=np.array(sums.totals(self._team, *np.abs(pairs).T)))

    def grow(self, features: list[Array]) -> list[GrownTree]:
        trees, idle = {}, list(self._growers)

        def grow_one(output: int, _: int) -> None:
            grower = idle.pop()
            trees[output] = grower.grow(output, self._magnitudes[output], *self._drawn, features[output], self._key)
            idle.append(grower)

        run_in_pieces(grow_one, len(features), 1, len(idle))
        return [trees[output] for output in range(len(features))]

    def leaf_rows(self, tree: GrownTree) -> list[Array]:
        return self._growers[0].leaf_rows(tree)

    def add_values(self, tree: GrownTree) -> None:
        self._growers[0].add_values(tree)

    def scores(self, rows: Array | None = None) -> Array:
        return self._scores if rows is None else self._scores.take(rows, axis=1)

    def keep_scores(self) -> None:
        self._kept[:] = self._scores

    def restore_scores(self) -> None:
        self._scores[:] = self._kept


def _batch_size(rules: TreeRules) -> int:
    """Leaves to expand for each reduce step. Leaf-wise, more would save few steps, and expand many in vain."""
    size = rules.max_leaves // LEAVES_PER_BATCHED if rules.growth == "leafwise" else rules.max_leaves
    return min(max(size, MIN_BATCH), MAX_BATCH)


def _backend_for(lesson: Lesson) -> Backend:
    if lesson.params.device == "cpu":
        return CpuBackend(lesson)
    from treekiln.trainer.cuda.backend import CudaBackend  # It needs the gpu extra.

    return CudaBackend(lesson)


class Booster:
    """Trains once, on the `taught` rows. The others are only scored."""

    def __init__(self, data: TrainingSet, params: Params, plan: Plan, prepared: Prepared, taught: Array) -> None:
        self._params, self._plan, self._taught, self._first_round = params, plan, taught, data.first_round or 0
        self._team, self._journal, self._table = data.team, data.journal, prepared.table
        self._teaches_all = bool(taught.all())
        self._truth = plan.truth._replace(weights=plan.fit_weights if self._teaches_all else plan.fit_weights * taught)
        self._base_score, scores = starting_scores(data, plan.loss, self._truth.weights)
        self._stamp = stamp_of(prepared.bins, self._base_score) if data.journal else b""
        rules = plan.rules._replace(learning_rate=0.0) if plan.loss.refits_leaves else plan.rules
        lesson = Lesson(
            params, plan.loss, data.custom, self._truth, taught, scores, prepared.table, rules, prepared.constraints
        )
        self._backend = _backend_for(lesson)
        self._features = np.arange(len(prepared.bins))
        is_weighted = plan.loss.refits_leaves and len(set(data.team.span(self._truth.weights[taught]))) > 1
        self._refit_weights = sums.summable(data.team, self._truth.weights) if is_weighted else None

    def run(self, is_valid: Array, max_rounds: int, callback: Callback, stage: str = "training") -> Run:
        plan, backend, valid_rows = self._plan, self._backend, np.flatnonzero(is_valid)
        metric, valid_truth = plan.metrics[0], plan.truth._replace(weights=plan.fit_weights).of_rows(valid_rows)
        has_valid = self._team.any(len(valid_rows))
        stops_early = has_valid and plan.patience > 0
        trees: list[GrownTree] = []
        curve: list[float] = []
        best_round = 0

        for round_ in range(max_rounds):
            trees += self._next_round(self._first_round + round_)
            if has_valid:
                curve.append(metrics.measure(metric, linked(plan.loss.link, backend.scores(valid_rows)), valid_truth))
            if stops_early and math.isnan(curve[0]):
                problem = f"{metric} is undefined on the validation rows, perhaps because they have one class."
                raise ParameterError(f"{problem} Choose another metric, or other rows.", "metric")
            if not stops_early:
                best_round = round_
            elif round_ == 0 or metrics.as_loss(metric, curve[-1]) < metrics.as_loss(metric, curve[best_round]):
                best_round = round_
                backend.keep_scores()
            progress = Progress(stage, round_ + 1, max_rounds, curve[-1] if curve else None, self._train_loss)
            was_stopped = bool(callback(progress))
            if was_stopped or (stops_early and round_ - best_round >= plan.patience):
                break
        if stops_early:
            backend.restore_scores()
        del trees[(best_round + 1) * plan.loss.n_outputs :]
        return Run(trees, self._base_score, backend.scores(), curve, was_stopped)

    def _train_loss(self) -> float:
        values = linked(self._plan.loss.link, self._backend.scores(self._watched_rows))
        return metrics.measure(self._plan.metrics[0], values, self._truth.of_rows(self._watched_rows))

    @cached_property
    def _watched_rows(self) -> Array:
        """A sample of the taught rows that keeps each group whole."""
        rows, truth, team = np.flatnonzero(self._taught), self._truth, self._team
        units = truth.row_numbers if truth.groups is None else truth.groups
        luck = uniform_of(stream_key(self._params.seed, "watched"), rows if units is None else units[rows])
        return np.asarray(rows[luck <= max(team.span(luck)[0], WATCHED_ROWS / team.add(len(rows)))])

    def _next_round(self, round_: int) -> list[GrownTree]:
        if self._journal is None:
            return self._grow_round(round_)
        if self._journal.to_replay:
            trees = self._journal.recall(self._stamp)
            replay(trees, self._table, self._backend.scores())
        else:
            trees = self._grow_round(round_)
            self._journal.new.append(Round(self._stamp, trees))
        return trees

    def _grow_round(self, round_: int) -> list[GrownTree]:
        backend, n_outputs = self._backend, self._plan.loss.n_outputs
        backend.start_round(stream_key(self._params.seed, "rows", round_))
        trees = backend.grow([self._draw_features(round_ * n_outputs + output) for output in range(n_outputs)])
        if self._plan.loss.refits_leaves:
            self._refit(trees[0])
        return trees

    def _draw_features(self, tree: int) -> Array:
        if self._params.colsample == 1:
            return self._features
        keys = uniform_of(stream_key(self._params.seed, "features", tree), self._features)
        return np.sort(np.argsort(keys)[: max(1, math.floor(self._params.colsample * len(keys) + 0.5))])

    def _refit(self, tree: GrownTree) -> None:
        """Value each leaf by the residuals of its training rows, drawn or not. The grower has left them all at 0."""
        residuals = self._truth.target - self._backend.scores()[0]
        leaves = self._backend.leaf_rows(tree)
        if not self._teaches_all:
            leaves = [rows.compress(self._taught.take(rows)) for rows in leaves]
        weights = None if self._refit_weights is None else list(map(self._refit_weights.take, leaves))
        steps = leaf_steps(self._plan.loss, list(map(residuals.take, leaves)), weights, self._team)
        tree.leaves["value"] = self._plan.rules.learning_rate * steps
        self._backend.add_values(tree)
