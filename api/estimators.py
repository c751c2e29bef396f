"""scikit-learn estimators. They take `train`'s parameters, and leave the trained `Model` in `model_`.

`fit` also takes `train`'s `valid`, `group`, `offset`, `exposure`, `time`, `init_model` and `callback`.
"""

import inspect
from typing import Any, Self

import numpy as np

from treekiln.core.aliases import Array
from treekiln.core.errors import ParameterError
from treekiln.core.metrics import as_loss
from treekiln.core.params import CLASSIFYING, Params, parse_params
from treekiln.core.tables.targets import read_more_targets, vector_cells
from treekiln.evaluation import evaluate
from treekiln.model import load
from treekiln.training import train

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError("The estimators need scikit-learn 1.6 or newer: pip install 'treekiln[sklearn]'") from error

_NAMES = (*Params.model_fields, "categorical")


class _Estimator(BaseEstimator):  # type: ignore[misc]
    _objectives: tuple[str, ...]  # those that it takes; the first is the default

    def __init__(self, **params: Any) -> None:
        parse_params({name: value for name, value in params.items() if name not in _NAMES})  # Suggests our spelling.
        for name in _NAMES:
            setattr(self, name, params.get(name))

    # scikit-learn reads the parameters' names from here.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in _NAMES]
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _fit(self, X: Any, y: Any, weight: Any, **arguments: Any) -> Self:
        X = self._checked(X, y=y, reset=True)
        y = column_or_1d(y, warn=True)
        check_consistent_length(X, y)
        params = self.get_params(deep=False)
        params["objective"] = self._objective(y, arguments)
        weight = weight if weight is None or isinstance(weight, str) else np.asarray(weight)
        self.model_ = train(X, y, weight, **params | arguments)
        return self

    def predict(self, X: Any, **arguments: Any) -> Array:
        """`arguments` are `offset` or `exposure`, for a model that was given them as vectors."""
        return self._scores(X, "value", **arguments)

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the splits' gain."""
        check_is_fitted(self)
        gains = np.array([each["gain"] for each in self.model_.importance()])[: self.n_features_in_]
        return np.asarray(gains / (gains.sum() or 1))

    def _objective(self, y: Array, arguments: dict[str, Any]) -> Any:
        objective = self.objective
        if objective in (None, "auto"):
            earlier = arguments.get("init_model")
            objective = self._default_objective(y, arguments) if earlier is None else load(earlier).objective
        if objective not in self._objectives and not (callable(objective) and "regression" in self._objectives):
            choices = ", ".join(self._objectives)
            raise ParameterError(f"A {type(self).__name__}'s objective is one of {choices}.", "objective")
        return objective

    def _default_objective(self, y: Array, arguments: dict[str, Any]) -> str:
        return self._objectives[0] if arguments.get("exposure") is None else "poisson"

    def _scores(self, X: Any, output: Any, **arguments: Any) -> Array:
        check_is_fitted(self)
        return self.model_.predict(self._checked(X, reset=False), output, self.threads, **arguments)

    def _checked(self, X: Any, reset: bool, **target: Any) -> Any:
        """Frames, and arrays that hold text, go to the model as they are."""
        is_frame = hasattr(X, "columns")
        if isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(float), np.nan)
        if is_frame and not reset and set(X.columns) == set(names := list(getattr(self, "feature_names_in_", ()))):
            X = X if list(X.columns) == names else X[names]  # scikit-learn would refuse another order.
        if not is_frame and not hasattr(X, "tocsr") and np.asarray(X).dtype.kind in "OU":
            X = np.asarray(X, object)
            is_frame = X.ndim == 2 and any(isinstance(value, str) for value in X.flat)
        options = {"accept_sparse": ["csr", "csc"], "ensure_all_finite": False}
        if not is_frame:
            X = validate_data(self, X, reset=reset, **options)
        validate_data(self, X, reset=reset, skip_check_array=True, **target)
        return X


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Gradient-boosted trees for two or more classes."""

    _objectives = CLASSIFYING

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **arguments: Any) -> Self:
        self._fit(X, y, sample_weight, **arguments)
        seen, known = np.unique(column_or_1d(y)), self.model_.classes or []
        self.classes_ = seen if len(seen) == len(known) else np.unique(known)  # A continued model may know more.
        # The model's labels are plain values, in an order of its own.
        labels = read_more_targets(vector_cells("y", self.classes_, len(self.classes_)), "", self.model_.classes)
        self._columns = labels.astype(np.int64)
        return self

    def predict(self, X: Any, **arguments: Any) -> Array:
        best = self.predict_proba(X, **arguments).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: Any, **arguments: Any) -> Array:
        values = self._scores(X, "value", **arguments)
        return (np.column_stack([1 - values, values]) if values.ndim == 1 else values)[:, self._columns]

    def decision_function(self, X: Any, **arguments: Any) -> Array:
        scores = self._scores(X, "raw", **arguments)
        scores = (np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores)[:, self._columns]
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def _objective(self, y: Array, arguments: dict[str, Any]) -> Any:
        check_classification_targets(y)
        return super()._objective(y, arguments)

    def _default_objective(self, y: Array, arguments: dict[str, Any]) -> str:
        return "multiclass" if len(np.unique(y)) > 2 else "binary"


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Gradient-boosted trees for a quantity."""

    _objectives = ("regression", "poisson", "gamma", "tweedie", "mae", "huber", "quantile")

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **arguments: Any) -> Self:
        return self._fit(X, y, sample_weight, **arguments)


class Ranker(_Estimator):
    """LambdaMART. `fit` and `score` take `group`; without it, all rows are one query.

    Weights are `weight`, not `sample_weight`: scikit-learn's stand for repeated rows, which would rank differently.
    """

    _objectives = ("lambdarank",)

    def fit(self, X: Any, y: Any, group: Any = None, weight: Any = None, **arguments: Any) -> Self:
        return self._fit(X, y, weight, group=_or_one_query(group, y), **arguments)

    def score(self, X: Any, y: Any, group: Any = None, weight: Any = None) -> float:
        """NDCG@10, or the estimator's `metric`."""
        check_is_fitted(self)
        rows, groups = self._checked(X, reset=False), _or_one_query(group, y)
        result = evaluate(self.model_, rows, column_or_1d(y), weight, groups, metric=self.metric)
        return -as_loss(result["metric"], result["metrics"][result["metric"]])


def _or_one_query(group: Any, y: Any) -> Any:
    return np.zeros(np.asarray(y).shape[:1], np.int64) if group is None else group
