"""From a user's table to a trained model."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from treekiln.cluster import is_dask
from treekiln.cluster.arguments import train_on
from treekiln.cluster.options import check_options
from treekiln.cluster.shared_table import rows_numbered
from treekiln.core.aliases import Array
from treekiln.core.dialect import described, take_dialect
from treekiln.core.errors import DataError, LimitError, ParameterError, quote
from treekiln.core.params import Params, check_objective, parse_params
from treekiln.core.progress import Callback
from treekiln.core.schema import Schema
from treekiln.core.tables.encoding import FeatureBatches
from treekiln.core.tables.targets import Target, class_factors, read_flags
from treekiln.model import Model, load
from treekiln.trainer.edges import Features, dense_columns
from treekiln.trainer.fitting import fit
from treekiln.trainer.objectives import LOSSES
from treekiln.trainer.training_set import TrainingSet, selected
from treekiln.training_data import Data, offset_roles, open_data, target_of, validation_roles
from treekiln.training_inputs import describe_inputs, infer_schema, kept_schema, listed
from treekiln.training_report import log_warnings, write_report

MAX_LOG_OFFSET = 50


def train(
    X: Any,
    y: Any = None,
    weight: Any = None,
    group: Any = None,
    valid: Any = None,
    categorical: Sequence[str | int] | str | None = None,
    *,
    target: str | None = None,
    offset: Any = None,
    exposure: Any = None,
    time: Any = None,
    init_model: Any = None,
    callback: Callback | None = None,
    cluster: Any = None,
    **params: Any,
) -> Model:
    """Train a model on an array, a table, a list of rows or a file. docs/training.md lists the parameters.

        model = train(X, y, valid=(X_valid, y_valid), learning_rate=0.05)
        model = train("churn.csv", target="Churn", categorical=["zip"])

    Give the labels as `y`, or name their column with `target`. `weight`, `group`, `offset`, `exposure` and `time`
    are each a value per row or a column's name. `valid` is `(X, y)`, `(X, y, weight)`, a table with the same columns,
    or the name of a column that flags the validation rows. Text columns are categories; `categorical` names (or
    numbers) further ones. `init_model` is a model to add trees to. `callback` is told of each round, and ends
    training by returning True. Among the `params` may be the options for reading a table, such as `date_order`.
    `cluster` is a Dask client or a scheduler's address to train on; see docs/cluster.md.
    """
    if not (callback is None or callable(callback)):
        raise ParameterError(f"`callback` is {quote(callback)}. Give one function.", "callback")
    if cluster is not None or is_dask(X):
        roles = {"y": y, "target": target, "weight": weight, "group": group, "offset": offset, "exposure": exposure}
        options = {"X": X, "time": time, "categorical": categorical, "init_model": init_model, "valid": valid}
        model = _train_on_cluster(cluster, roles, options, params, callback)
    else:
        job = Job(X, y, weight, group, valid, categorical, target, offset, exposure, time, init_model, **params)
        check_holdout(job.params, valid is not None)
        model = job.fit_and_report(job.rows, job.params, callback)
    log_warnings(model)
    return model


def _train_on_cluster(
    cluster: Any, roles: dict[str, Any], options: dict[str, Any], given: dict[str, Any], callback: Callback | None
) -> Model:
    """Each worker runs a `Job` on its rows. What needs no rows to be refused is refused here."""
    is_custom, target = callable(given.get("objective")), target_of(roles["y"], roles["target"])
    dialect = take_dialect(given)
    params = parse_params(given | {"objective": None} if is_custom else given)
    check_options(params, is_custom)
    check_holdout(params, options["valid"] is not None)
    if not isinstance(options["valid"], str | None):
        table, own = validation_roles(options["valid"], roles | {"y": None, "target": target})
        options["valid"] = {"X": table, "y": own.pop("target", None), **own}
    if options["init_model"] is not None:
        options["init_model"] = load(options["init_model"])
    return cast(Model, train_on(cluster, Job, roles | options | given, dialect, callback))


def check_holdout(params: Params, has_valid: bool) -> None:
    if (params.split or params.valid_share) and (has_valid or params.early_stopping == 0):
        problem = "split and valid_share hold rows out for early stopping, which `valid` and early_stopping=0 rule out."
        raise ParameterError(f"{problem} Remove one or the other.", "split" if params.split else "valid_share")


class Job:
    """A table that has been read and checked. It takes `train`'s arguments."""

    def __init__(
        self,
        X: Any,
        y: Any = None,
        weight: Any = None,
        group: Any = None,
        valid: Any = None,
        categorical: Any = None,
        target: str | None = None,
        offset: Any = None,
        exposure: Any = None,
        time: Any = None,
        init_model: Any = None,
        **given: Any,
    ) -> None:
        custom = given.pop("objective") if callable(given.get("objective")) else None
        dialect = take_dialect(given)
        self.params = params = parse_params(given)
        self._earlier = None if init_model is None else load(init_model)
        roles = {"target": target_of(y, target), "weight": weight, "group": group, "time": time}
        roles |= offset_roles(offset, exposure, self._earlier.schema if self._earlier else None)
        categorical = listed(categorical)
        entries = categorical + (self._earlier.schema.names_not_of_numbers if self._earlier else [])
        marked = [entry for entry in entries if isinstance(entry, str)]
        tables = [
            open_data(
                described(X, dialect), roles | {"valid": valid if isinstance(valid, str) else None}, marked=marked
            )
        ]
        if valid is not None and not isinstance(valid, str):
            table, own = validation_roles(valid, roles)
            tables.append(open_data(described(table, dialect), own))

        first = tables[0]
        _check_split(params, "group" in first.roles, time is not None)
        schema = (
            kept_schema(self._earlier.schema, categorical, params)
            if self._earlier
            else infer_schema(first, categorical)
        )
        labels = self._read_target(first, "custom" if custom else params.objective)
        self._check_objective(labels.objective, schema, tables)
        name = first.roles["target"].name if y is None or isinstance(y, str) else schema.target
        self.schema = schema.model_copy(update={"classes": labels.classes, "target": name})
        self.source, parts = first.features, [_batches_of(schema, each) for each in tables]
        self.features = parts[0]
        more = [each.more_targets(labels.objective, labels.classes) for each in tables[1:]]
        n_rows, inputs = sum(each.n_rows for each in tables), describe_inputs(schema, parts, params)
        factors = None if params.class_weight is None else class_factors(params.class_weight, labels.classes or ())
        is_later = np.pad(np.zeros(first.n_rows, bool), (0, n_rows - first.n_rows), constant_values=True)
        with first.reading():
            is_valid = read_flags(first.roles["valid"]) if "valid" in first.roles else is_later
        with rows_numbered(row_numbers := _row_numbers_of(tables)):
            start = self._starting_scores(parts, inputs.features)
        self.rows = TrainingSet(
            inputs=inputs,
            objective=labels.objective,
            n_classes=len(labels.classes or ()),
            target=_joined([labels.values, *more]),
            weights=_joined([each.weights() for each in tables]),
            is_valid=is_valid,
            groups=_groups_of(tables),
            times=_times_of(first, params, n_rows),
            class_factors=factors,
            start=start,
            first_round=self._earlier.n_trees // self._earlier.forest.n_outputs if self._earlier else None,
            custom=custom,
            team=first.team,
            row_numbers=row_numbers,
        )
        self._check_rows(valid is not None)

    def fit(self, rows: TrainingSet, params: Params, callback: Callback | None = None) -> Model:
        if not rows.team.any(rows.in_training.any()):
            cure = "Give some rows a weight above zero and keep them out of `valid`."
            raise DataError(f"No row is left to train on. {cure}")
        try:
            forest, statistics, report = fit(rows, params, callback or (lambda _: None))
        except MemoryError:
            raise LimitError("Training needs more memory than there is. Use fewer rows, bins or leaves.") from None
        if self._earlier:
            forest = self._earlier.forest.followed_by(forest)
        fields = {name: getattr(self.schema, name) for name in Schema.model_fields}  # A copy would keep stale caches.
        return Model(forest, Schema(**fields | {"derived": (*self.schema.derived, *statistics)}), report)

    def fit_and_report(self, rows: TrainingSet, params: Params, callback: Callback | None) -> Model:
        model = self.fit(rows, params, callback)
        if rows.team.rank == 0:
            model.training["report"] = write_report(model, rows, self.features)
        return model

    def _read_target(self, data: Data, objective: str) -> Target:
        earlier = self._earlier
        if earlier and objective in ("auto", earlier.objective) and earlier.objective != "custom":
            objective = earlier.objective
            self._inherit(earlier)
        elif objective == "auto" and "exposure" in data.roles:
            objective = "poisson"
        elif objective == "auto" and "group" in data.roles and self.params.split is None:
            objective = "lambdarank"
        if earlier is None:
            return data.target(objective, self.params.positive_class)
        _check_earlier(earlier, objective)
        return Target(objective, earlier.schema.classes, data.more_targets(objective, earlier.schema.classes))

    def _inherit(self, earlier: Model) -> None:
        """The same objective comes with its own parameter."""
        shapes = {name: value for name, value in earlier.loss_parameters.items() if getattr(self.params, name) is None}
        self.params = self.params.model_copy(update=shapes)

    def _check_objective(self, objective: str, schema: Schema, tables: list[Data]) -> None:
        check_objective(self.params, objective)
        if objective == "lambdarank" and not all("group" in each.roles for each in tables):
            cure = 'Name their column in `group`; a validation set takes valid={"X": ..., "y": ..., "group": ...}.'
            raise ParameterError(f"lambdarank needs to know each row's query. {cure}", "group")
        role = schema.offset.role if schema.offset else None
        if role == "exposure" and LOSSES[objective][0] != "exp":
            problem = f"`exposure` multiplies a poisson, gamma or tweedie prediction, not one of {objective}."
            raise ParameterError(f"{problem} Use `offset` or `weight`.", "exposure")
        if role and objective == "multiclass":
            raise ParameterError("One offset for all classes would change nothing. Leave `offset` out.", "offset")

    def _starting_scores(self, parts: list[FeatureBatches], features: Features) -> Array | None:
        if self._earlier:
            scores = np.concatenate([self._earlier.score_batches(part, "raw", self.params.threads) for part in parts])
            return np.ascontiguousarray(np.atleast_2d(scores.T))
        if offset := self.schema.offset:
            return offset.scores(dense_columns(features, [offset.column])[:, 0], self.schema.names[offset.column])[None]
        return None

    def _check_rows(self, has_valid: bool) -> None:
        rows, schema = self.rows, self.schema
        if has_valid and not rows.team.any(rows.weights[rows.is_valid].any()):
            raise DataError("No row is left to validate on. Give `valid` some rows of positive weight.", "valid")
        if rows.n_classes and len(set(rows.team.span(selected(rows.target, rows.in_training)))) == 1:
            problem = "Only one class is left to train on, without the validation rows and those of weight zero."
            raise DataError(f"{problem} A classifier needs rows of at least two classes.", schema.target or "y")
        if (
            schema.offset
            and LOSSES[rows.objective][0] == "exp"
            and np.abs(cast(Array, rows.start)).max() > MAX_LOG_OFFSET
        ):
            name = schema.names[schema.offset.column]
            problem = f"The offset {quote(name)} is added to a logarithm, so it cannot exceed {MAX_LOG_OFFSET} in size."
            raise DataError(f"{problem} If it is a factor, such as a duration, give it as `exposure`.", name)


def _joined(parts: list[Array]) -> Array:
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _batches_of(schema: Schema, data: Data) -> FeatureBatches:
    with data.reading():
        return FeatureBatches(schema, data.features)


def _row_numbers_of(tables: list[Data]) -> Array | None:
    """A validation table's rows come after the others."""
    first = tables[0]
    if first.row_numbers is None:
        return None
    return _joined([first.row_numbers, *(first.team.add(first.n_rows) + each.places() for each in tables[1:])])


def _check_split(params: Params, has_groups: bool, has_times: bool) -> None:
    if params.split == "grouped" and not has_groups:
        raise ParameterError("split=grouped needs to know the groups. Name their column in `group`.", "split")
    if params.split == "stratified" and has_groups:
        raise ParameterError("split=stratified would divide the groups. Use split=grouped, or no `group`.", "split")
    if has_times and params.split not in (None, "last"):
        raise ParameterError(f"`time` orders the rows for split=last, not for {params.split}. Remove one.", "split")


def _check_earlier(earlier: Model, objective: str) -> None:
    forest = earlier.forest
    if (forest.divisor, forest.link_scale, forest.leaf_value.shape[1]) != (1, 1, 1) or (
        forest.n_outputs > 1 and forest.link != "softmax"
    ):
        problem = "init_model averages its trees, scales its scores or has several values in a leaf"
        raise ParameterError(f"{problem}, so trees cannot be added to it. Train a new model.", "init_model")
    if (
        objective not in LOSSES
        or LOSSES[objective][0] != forest.link
        or (earlier.classes is None) != (forest.link in ("identity", "exp"))
    ):
        problem = f"init_model is a {earlier.task} model with the output transform {quote(forest.link)}"
        raise ParameterError(f"{problem}, which objective={objective} cannot continue. Set another.", "objective")


def _groups_of(tables: list[Data]) -> Array | None:
    """A validation table's groups are its own. Without any, each of its rows is one."""
    if (groups := tables[0].groups()) is None:
        return None
    for each in tables[1:]:
        more = each.groups()
        n_groups = int(each.team.span(groups)[1]) + 1
        groups = np.concatenate([groups, n_groups + (each.places() if more is None else more)])
    return groups


def _times_of(data: Data, params: Params, n_rows: int) -> Array | None:
    if "time" not in data.roles and params.split != "last":
        return None
    return np.pad(data.times() if "time" in data.roles else data.places(), (0, n_rows - data.n_rows))
