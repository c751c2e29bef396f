"""A slow, plain gradient booster to test the trainer against. It has no bins, histograms or fixed-point sums.

It tries every split on the rows themselves, so it agrees with the trainer when each distinct value has a bin.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

TIE = 1e-9  # Gains this close count as equal, and the first wins.
FEW_CATEGORIES, MAX_SET_SIZE, SMOOTHING, MAX_LOGIT_STEP, MAX_LOG_STEP = 4, 32, 10.0, 5.0, 2.0


class Question(NamedTuple):
    feature: int
    threshold: float | None  # None for a category split
    members: tuple = ()
    missing_left: bool = False

    def goes_left(self, X):
        values = X[:, self.feature]
        known = np.isin(values, self.members) if self.threshold is None else values <= self.threshold
        return np.where(np.isnan(values), self.missing_left, known)


@dataclass(eq=False)
class Node:
    rows: np.ndarray
    depth: int = 0
    question: Question | None = None
    gain: float = 0.0
    children: tuple = ()
    value: float = 0.0
    bounds: tuple = (-np.inf, np.inf)
    path: frozenset = frozenset()  # the features above it

    def predict(self, X):
        if not self.children:
            return np.full(len(X), self.value)
        return np.where(self.question.goes_left(X), *(child.predict(X) for child in self.children))

    def walk(self):
        return [self, *(node for child in self.children for node in child.walk())]


@dataclass
class NaiveBooster:
    objective: str
    n_estimators: int
    learning_rate: float
    max_leaves: int
    max_depth: int
    min_samples_leaf: int
    growth: str = "leafwise"
    reg_lambda: float = 1.0
    min_split_gain: float = 0.0
    min_child_weight: float = 1e-3
    categorical: tuple = ()
    reg_alpha: float = 0.0
    monotone: dict | None = None
    interactions: list | None = None
    tweedie_power: float = 1.5
    quantile: float = 0.5
    huber_delta: float = 1.0

    def fit(self, X, y, weights=None):
        self.X, weights = X, np.ones(len(y)) if weights is None else weights
        self.weights, self.power = (
            weights,
            {"poisson": 1, "gamma": 2, "tweedie": self.tweedie_power}.get(self.objective),
        )
        self.smoothing = SMOOTHING * weights.mean()
        self.min_category_rows = max(1, min(10, self.min_samples_leaf, len(y) // 50))
        truth = np.eye(y.max() + 1)[y] if self.objective == "multiclass" else y[:, None]
        mean = np.average(truth, axis=0, weights=weights)
        if self.objective == "regression":
            self.base_score = mean
        elif self.objective == "huber":
            slope = lambda score: weights @ np.clip(score - y, -self.huber_delta, self.huber_delta)  # noqa: E731
            self.base_score = np.array([brentq(slope, y.min(), y.max(), xtol=1e-14)])
        elif self.objective in ("mae", "quantile"):
            self.base_score = np.array([self._quantile(y, weights)])
        else:
            self.base_score = np.log(mean / (1 - mean) if self.objective == "binary" else mean)
        self.trees = []
        for _ in range(self.n_estimators):
            scores = self.raw_scores(X)
            self.residuals = (truth - scores)[:, 0]
            # The trainer keeps each row's pair in float32.
            pairs = np.float32(self._derivatives(scores, truth) * weights[:, None]).astype(np.float64)
            for output in range(len(mean)):
                self.gradients, self.hessians = pairs[:, :, output]
                self.trees.append(self._grow())
        return self

    def raw_scores(self, X):
        scores = np.tile(self.base_score, (len(X), 1))
        for number, tree in enumerate(self.trees):
            scores[:, number % len(self.base_score)] += tree.predict(X)
        return scores

    def _derivatives(self, scores, truth):
        errors, ones, power = scores - truth, np.ones_like(scores), self.power
        if self.objective in ("mae", "quantile"):
            return np.array([(errors > 0) * (1 - self.quantile) - (errors < 0) * self.quantile, ones])
        if self.objective in ("regression", "huber"):
            return np.array(
                [np.clip(errors, -self.huber_delta, self.huber_delta) if self.objective == "huber" else errors, ones]
            )
        if power:
            rising, falling = np.exp((2 - power) * scores), truth * np.exp((1 - power) * scores)
            return np.array([rising - falling, (2 - power) * rising - (1 - power) * falling])
        if self.objective == "binary":
            p = 1 / (1 + np.exp(-scores))
            return np.array([p - truth, p * (1 - p)])
        p, n_classes = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True), scores.shape[1]
        return np.array([p - truth, p * (1 - p) * n_classes / (n_classes - 1)])

    def _quantile(self, values, weights):
        return np.quantile(values, self.quantile, weights=weights, method="inverted_cdf")

    def _grow(self):
        root = Node(np.arange(len(self.X)))
        leaves = self._grow_by_levels(root) if self.growth == "oblivious" else self._grow_best_first(root)
        limit = np.inf if self.objective == "regression" else MAX_LOG_STEP if self.power else MAX_LOGIT_STEP
        for leaf in leaves:
            step = np.clip(self._step(leaf.rows, self.reg_lambda, leaf.bounds), -limit, limit)
            residuals, weights = self.residuals[leaf.rows], self.weights[leaf.rows]
            if self.objective in ("mae", "quantile", "huber"):
                step = self._quantile(residuals, weights)
            if self.objective == "huber":
                step += np.average(np.clip(residuals - step, -self.huber_delta, self.huber_delta), weights=weights)
            leaf.value = self.learning_rate * step
        return root

    def _grow_best_first(self, root):
        leaves = [root]
        self._choose_question([root])
        while len(leaves) < self.max_leaves:
            ready = [leaf for leaf in leaves if leaf.gain > 0 and leaf.depth < self.max_depth]
            if not ready:
                break
            best = min(ready, key=lambda leaf: (leaf.depth if self.growth == "depthwise" else 0, -leaf.gain))
            leaves.remove(best)
            for child in self._split(best):
                self._choose_question([child])
                leaves.append(child)
        return leaves

    def _grow_by_levels(self, root):
        """All leaves get one question. A leaf that may not be split by it stays whole, and meets the next."""
        leaves = [root]
        for _ in range(min(self.max_depth, int(np.log2(self.max_leaves)))):
            self._choose_question([leaf for leaf in leaves if len(leaf.rows) >= 2 * self.min_samples_leaf])
            leaves = [node for leaf in leaves for node in (self._split(leaf) if leaf.gain > 0 else [leaf])]
        return leaves

    def _split(self, node):
        left = node.question.goes_left(self.X[node.rows])
        sides, (low, high), feature = (node.rows[left], node.rows[~left]), node.bounds, node.question.feature
        middle = np.mean([self._step(side, self.reg_lambda, node.bounds) for side in sides])
        bounds = {0: [node.bounds] * 2, 1: [(low, middle), (middle, high)], -1: [(middle, high), (low, middle)]}
        node.children = tuple(
            Node(side, node.depth + 1, bounds=own, path=node.path | {feature})
            for side, own in zip(sides, bounds[(self.monotone or {}).get(feature, 0)], strict=True)
        )
        return node.children

    def _choose_question(self, nodes):
        if not nodes:
            return
        rows, best_surplus = np.concatenate([node.rows for node in nodes]), 0.0
        for feature in range(self.X.shape[1]):
            questions, penalty = self._questions(feature, nodes)
            has_missing = np.isnan(self.X[rows, feature]).any()
            if has_missing:
                questions += [question._replace(missing_left=True) for question in questions]
            for question in questions:
                gains = [self._gain(node, question, penalty) for node in nodes]
                surplus = sum(gain - self.min_split_gain for gain in gains if gain > 0)
                if surplus > best_surplus * (1 + TIE):
                    best_surplus = surplus
                    if not has_missing:
                        question = question._replace(missing_left=question.goes_left(self.X[rows]).mean() > 0.5)
                    for node, gain in zip(nodes, gains, strict=True):
                        node.question, node.gain = question, gain

    def _questions(self, feature, nodes):
        """Every question on this feature, and the L2 penalty that its gain is scored with."""
        column = self.X[:, feature]
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if feature not in self.categorical:
            return [Question(feature, edge) for edge in [*(values[1:] + values[:-1]) / 2, np.inf]], self.reg_lambda
        categories = values[counts >= self.min_category_rows]
        if len(categories) <= FEW_CATEGORIES:
            sets, penalty = [(category,) for category in categories], self.reg_lambda
        else:
            sets, penalty = self._sorted_sets(column, categories, nodes), self.reg_lambda + self.smoothing
        return [Question(feature, None, tuple(members)) for members in [*sets, ()]], penalty

    def _sorted_sets(self, column, categories, nodes):
        rows, excess = np.concatenate([node.rows for node in nodes]), self.gradients.copy()
        for node in nodes:
            mean = self.gradients[node.rows].sum() / self.hessians[node.rows].sum()
            excess[node.rows] -= mean * self.hessians[node.rows]
        keys = {}
        for category in categories:
            own = rows[column[rows] == category]
            if len(own) >= self.min_category_rows:
                keys[category] = excess[own].sum() / (self.hessians[own].sum() + self.smoothing)
        sizes = range(1, 1 + min(MAX_SET_SIZE, (len(keys) + 1) // 2))
        return [sorted(keys, key=keys.get, reverse=highest)[:size] for highest in (False, True) for size in sizes]

    def _gain(self, node, question, penalty):
        """0 if the split is not allowed."""
        left = question.goes_left(self.X[node.rows])
        sides = node.rows[left], node.rows[~left]
        if any(
            len(side) < self.min_samples_leaf or self.hessians[side].sum() < self.min_child_weight for side in sides
        ):
            return 0.0
        if self.interactions:
            sets = [*map(set, self.interactions), set(range(self.X.shape[1])).difference(*self.interactions)]
            if not any(node.path | {question.feature} <= each for each in sets):
                return 0.0
        left_step, right_step = (self._step(side, penalty, node.bounds) for side in sides)
        if (self.monotone or {}).get(question.feature, 0) * (right_step - left_step) < 0:
            return 0.0
        before = self._score(node.rows, self.reg_lambda, node.bounds)
        gain = sum(self._score(side, penalty, node.bounds) for side in sides) - before
        return gain if gain > self.min_split_gain + TIE * abs(before) else 0.0

    def _step(self, rows, penalty, bounds):
        gradient = self.gradients[rows].sum()
        shrunk = np.sign(gradient) * max(abs(gradient) - self.reg_alpha, 0)
        return min(max(-shrunk / (self.hessians[rows].sum() + penalty), bounds[0]), bounds[1])

    def _score(self, rows, penalty, bounds):
        step, curvature = self._step(rows, penalty, bounds), self.hessians[rows].sum() + penalty
        return -2 * (self.gradients[rows].sum() * step + curvature * step**2 / 2 + self.reg_alpha * abs(step))
