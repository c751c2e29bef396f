"""A trained model: a schema that reads rows, and a compiled forest that scores them."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import starmap
from typing import Any, cast, get_args

import numpy as np

from treekiln.cluster import is_dask
from treekiln.compiler.compiled import CompiledForest
from treekiln.core.aliases import Array, CategoryNumbers, Label, Output, Rounds
from treekiln.core.credit import Players
from treekiln.core.devices import Device
from treekiln.core.dialect import described, parse_dialect
from treekiln.core.errors import DataError, ModelError, ParameterError, listing, quote
from treekiln.core.files import FilePath, read_file, replacing
from treekiln.core.forest import Forest
from treekiln.core.gaps import GapCounter
from treekiln.core.jit import NATIVE_FLOATS
from treekiln.core.links import linked
from treekiln.core.model_file import MAGIC, decode_model, encode_model
from treekiln.core.params import CLASSIFYING, LOSS_PARAMETERS, Objective
from treekiln.core.schema import Schema
from treekiln.core.tables.frames import NumericFrames
from treekiln.core.tables.rows import encode_rows
from treekiln.core.threads import thread_count
from treekiln.model_inputs import feature_matrices, with_offset_column, with_offset_scores
from treekiln.notebook import summary_html

OUTPUTS, CATEGORY_NUMBERS = get_args(Output), (None, *get_args(CategoryNumbers))
_SCORES = ("value", "raw")
PART_VALUES = 1 << 20


class Model:
    """Made by `train` or `load`. It never changes, and any number of threads may use it at once."""

    def __init__(self, forest: Forest, schema: Schema, training: dict[str, Any]) -> None:
        n_classes = 2 if forest.n_outputs == 1 else forest.n_outputs
        if forest.n_features != schema.n_features or (schema.classes is not None and len(schema.classes) != n_classes):
            raise ModelError("The model is inconsistent: its trees do not match its columns or classes. Save it again.")
        if schema.offset and (forest.link not in ("identity", "sigmoid", "exp") or forest.n_outputs > 1):
            raise ModelError("The model is inconsistent: its output cannot take an offset. Save it again.")
        self.forest, self.schema, self.training = forest, schema, training
        self._compiled = CompiledForest(forest)
        takes_matrix = not (schema.derived or schema.offset) and all(column.takes_matrix() for column in schema.columns)
        self._row_shape = (len(schema.columns),) if takes_matrix else None
        self._used = np.flatnonzero(np.bincount(forest.feature))
        self._frames = NumericFrames(schema, self._used) if takes_matrix and schema.all_numbers else None
        self._part_rows = max(1, PART_VALUES // max(schema.n_features, forest.n_outputs))
        self._labels = None if schema.classes is None else _as_array(schema.classes)

    @property
    def classes(self) -> list[Label] | None:
        """A classifier's labels, in the order of its probabilities."""
        return None if self.schema.classes is None else list(self.schema.classes)

    @property
    def feature_names(self) -> list[str]:
        """The input columns, in the order that unnamed rows must follow."""
        return list(self.schema.names)

    @property
    def n_trees(self) -> int:
        return self.forest.n_trees

    def predict(
        self,
        X: Any,
        output: Output = "value",
        threads: int | None = None,
        engine: str | None = None,
        categories: CategoryNumbers | None = None,
        on_features: Callable[[Array], object] | None = None,
        offset: Any = None,
        exposure: Any = None,
        device: Device = "cpu",
        **reading: Any,
    ) -> Array:
        """Score a NumPy array, a pandas, Polars or Arrow table, a SciPy sparse matrix, a list of rows or a file.

        `output` is one of
        - "value": (n,) predictions, or probabilities of `classes[1]`; (n, classes) probabilities for multiclass;
        - "raw": the same before the sigmoid or softmax;
        - "label": (n,) the most probable classes;
        - "leaf": (n, trees) the leaf that each row reaches in each tree.

        `engine` forces "nodes", "lanes", "oblivious" or "across"; all give the same result. `categories` says
        whether numbers in a column of text categories are "values" or "codes". `on_features` is shown each matrix
        of encoded rows. A model trained with an `offset` or an `exposure` reads it from its column, or from here.

        `device="cuda"` scores on a GPU, with the same result. It also takes a device array, such as CuPy's, and then
        returns one. docs/gpu.md has more. `reading` are options such as `date_order`, which docs/tables.md lists.
        A Dask frame or array gives a lazy one, scored a partition at a time.
        """
        if type(X) is not np.ndarray and is_dask(X):
            from treekiln.cluster.prediction import predict_lazily  # It loads Arrow.

            options = {"output": output, "threads": threads, "engine": engine, "categories": categories}
            beside = {"on_features": on_features, "offset": offset, "exposure": exposure}
            return cast(Array, predict_lazily(self, X, options | {"device": device} | reading, beside))
        if reading:
            X = described(X, parse_dialect(reading))
        compiled = self._compiled if device == "cpu" else self._on_gpu(device)
        if offset is not None or exposure is not None:
            X = with_offset_column(self.schema, X, offset, exposure)
        is_matrix = type(X) is np.ndarray and X.shape[1:] == self._row_shape and X.dtype in NATIVE_FLOATS
        if is_matrix and categories is None and output in _SCORES:  # Scoring one row takes less than the rest would.
            if on_features is not None:
                on_features(X)
            return compiled.predict(X, output, threads, engine)
        self._check_options(output, categories)
        frames = self._frames if output in _SCORES else None
        if frames and on_features is None and (picked := frames.used_columns_of(X, PART_VALUES)):
            return _joined(self._on_used_columns.predict(each, output, threads, engine) for each in picked)
        if type(X) is list and output in _SCORES and not self.schema.offset:
            matrix: Array | None = encode_rows(self.schema, X, categories)
        else:
            matrix = frames.matrix_of(X, self._part_rows) if frames else None
        if matrix is None:
            if hasattr(X, "__cuda_array_interface__"):
                return self._predict_device_array(X, output, engine, device, categories or on_features)
            batches = self._features(X, categories, self.n_trees if output == "leaf" else 1)
            return self.score_batches(batches, output, threads, engine, on_features, device)
        if on_features is not None:
            on_features(matrix)
        return compiled.predict(matrix, output, threads, engine)

    def score_batches(
        self,
        batches: Iterable[Array],
        output: Output,
        threads: int | None,
        engine: str | None = None,
        on_features: Callable[[Array], object] | None = None,
        device: Device = "cpu",
    ) -> Array:
        """Like `predict`, for matrices that the schema has encoded."""
        compiled = self._compiled if device == "cpu" else self._on_gpu(device)

        def score(features: Array, offsets: Array | None) -> Array:
            if on_features is not None:
                on_features(features)
            if output == "leaf":
                return compiled.predict(features, output, threads, engine).astype(np.int32)
            is_raw = output == "raw" or offsets is not None
            scores = compiled.predict(features, "raw" if is_raw else "value", threads, engine)
            if offsets is not None:
                scores = scores + offsets if output == "raw" else linked(self.forest.link, (scores + offsets)[None])
            return self.labels_of(scores) if output == "label" else scores

        return _joined(starmap(score, with_offset_scores(self.schema, batches)))

    def explain(
        self,
        X: Any,
        threads: int | None = None,
        categories: CategoryNumbers | None = None,
        offset: Any = None,
        exposure: Any = None,
        **reading: Any,
    ) -> Array:
        """Exact TreeSHAP values: (n, columns + 1) with the bias last, or (n, outputs, columns + 1).

        Along the last axis they add up to `predict(X, output="raw")`.
        """
        self._check_options("raw", categories)
        X = described(X, parse_dialect(reading))
        if offset is not None or exposure is not None:
            X = with_offset_column(self.schema, X, offset, exposure)
        players, n_threads = self._players, thread_count(threads)

        def explain(features: Array, offsets: Array | None) -> Array:
            values = players.by_column(self._compiled.explain(features, players.of_feature, n_threads))
            if self.schema.offset:
                values[:, 0, self.schema.offset.column] += offsets
            return values

        batches = self._features(X, categories, self.forest.n_outputs * (self.schema.n_features + 1))
        values = _joined(starmap(explain, with_offset_scores(self.schema, batches)))
        return values[:, 0] if values.shape[1] == 1 else values

    def labels_of(self, values: Array) -> Array:
        """The most probable classes, given what `predict` returned for `output="value"`."""
        if self._labels is None:
            raise ParameterError("This model has no classes, so it has no labels. Use output='value'.", "output")
        return self._labels.take(values > self.schema.label_cut if values.ndim == 1 else values.argmax(axis=1))

    def save(self, path: FilePath) -> None:
        """Write a `.tkm` file. A failure leaves any earlier file as it was."""
        with replacing(path) as file:
            file.write(self.to_bytes())

    def to_bytes(self) -> bytes:
        return encode_model(self.forest, self.schema, self.training)

    def importance(self) -> list[dict[str, Any]]:
        """For each input column, how many `splits` read it, and their `gain`."""
        n_splits, gains = self._players.importance(self.forest)
        return [
            {"name": name, "splits": count, "gain": gain}
            for name, count, gain in zip(self.schema.names, n_splits, gains, strict=True)
        ]

    @property
    def report(self) -> str:
        """What training inferred: the task, the kinds of column, the validation rows, and any likely leak."""
        return "\n".join(self.training.get("report") or ())

    def describe(self) -> dict[str, Any]:
        """The model's inputs, outputs, size, engines and training record, as JSON values."""
        forest, schema = self.forest, self.schema
        features = [
            use | {"kind": column.kind} | ({"categories": list(column.categories)} if column.categories else {})
            for column, use in zip(schema.columns, self.importance(), strict=True)
        ]
        return {
            "task": self.task,
            "source": self.training.get("source", "treekiln"),
            "target": schema.target,
            "offset": schema.offset and {"column": schema.names[schema.offset.column], "role": schema.offset.role},
            "classes": self.classes,
            "features": features,
            "n_trees": forest.n_trees,
            "n_leaves": len(forest.leaf_value),
            "engine": self._compiled.describe(),
            **{key: self.training.get(key) for key in ("n_rounds", "params", "members", "metrics", "curve", "report")},
            "diagnosis": self.training.get("diagnosis"),
        }

    @property
    def task(self) -> str:
        if self.schema.classes is None:
            return "ranking" if self.objective == "lambdarank" else "regression"
        return "binary" if self.forest.n_outputs == 1 else "multiclass"

    @property
    def objective(self) -> str:
        """The loss that it was trained for or, for an imported model, the usual one for its kind of output."""
        if self.schema.classes is not None:
            return self.task
        recorded = (self.training.get("params") or {}).get("objective")
        if recorded in (*get_args(Objective)[1:], "custom") and recorded not in CLASSIFYING:
            return str(recorded)
        return "poisson" if self.forest.link == "exp" else "regression"

    @property
    def loss_parameters(self) -> dict[str, Any]:
        recorded = self.training.get("params") or {}
        return {name: recorded[name] for name in LOSS_PARAMETERS if isinstance(recorded.get(name), float)}

    def warm(self) -> None:
        """Do the one-time work of the first prediction now."""
        self._compiled.warm()
        counts = np.zeros((2, len(self.schema.columns)), np.int64)
        row: list[float | None] = [None] * len(self.schema.columns)
        if self.schema.offset:
            row[self.schema.offset.column] = 1.0
        self.predict([row], on_features=partial(self.gap_counter.add, counts))

    def estimate_seconds(self, n_rows: int) -> float:
        """Roughly how long one thread takes to score so many encoded rows."""
        return self._compiled.estimate_ns(n_rows) / 1e9

    @cached_property
    def gap_counter(self) -> GapCounter:
        """For `on_features`: it counts missing values and unseen categories."""
        return GapCounter(self.schema)

    @cached_property
    def _on_used_columns(self) -> CompiledForest:
        return CompiledForest(
            replace(self.forest, n_features=len(self._used), feature=self._used.searchsorted(self.forest.feature))
        )

    @cached_property
    def _players(self) -> Players:
        return Players(self.schema)

    def _on_gpu(self, device: Any) -> Any:
        if device != "cuda":
            raise ParameterError(f"device cannot be {quote(device)}. Use 'cpu' or 'cuda'.", "device")
        return self._compiled.on_gpu

    def _predict_device_array(self, X: Any, output: Output, engine: str | None, device: Device, on_host: Any) -> Array:
        if device == "cpu":
            raise DataError("The array is on a GPU. Use device='cuda', or copy it to the host.", "device")
        if self._row_shape is None or output == "label" or on_host:
            problem = "Text categories, dates, offsets, derived features, labels and `on_features` need the host"
            raise DataError(f"{problem}, so this call cannot take a device array. Give a host array or table.")
        return cast(Array, self._compiled.on_gpu.predict_in_place(X, output, engine))

    def _features(self, X: Any, categories: CategoryNumbers | None, n_results: int) -> Iterator[Array]:
        """Feature matrices of few enough rows that neither they nor `n_results` per row take much memory."""
        max_rows = min(self._part_rows, max(1, PART_VALUES // max(1, n_results)))
        return feature_matrices(self.schema, X, categories, max_rows)

    def _check_options(self, output: Any, categories: Any) -> None:
        if output not in OUTPUTS:
            raise ParameterError(f"output cannot be {quote(output)}. Use one of {listing(OUTPUTS)}.", "output")
        if categories not in CATEGORY_NUMBERS:
            raise ParameterError(f"categories cannot be {quote(categories)}. Use 'values' or 'codes'.", "categories")

    def __reduce__(self) -> tuple[Callable[[bytes], "Model"], tuple[bytes]]:
        """Copies, and transfers to other processes, go through the model file's format."""
        return load, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"<treekiln.Model: {self.task}, {len(self.schema.columns)} features, {self.n_trees} trees>"

    def _repr_html_(self) -> str:
        return summary_html(self.describe())


def _joined(parts: Iterator[Array]) -> Array:
    """Concatenate without holding every part beside the result."""
    joined = next(parts)
    for index, part in enumerate(parts):
        joined = joined if index else joined.copy()
        joined.resize((len(joined) + len(part), *part.shape[1:]), refcheck=False)
        joined[len(joined) - len(part) :] = part
    return joined


def _as_array(classes: tuple[Label, ...]) -> Array:
    """NumPy's own choice of type, unless that would round a long id."""
    labels = np.array(classes)
    return labels if labels.tolist() == list(classes) else np.array(classes, object)


def load(source: Any, rounds: Rounds | None = None) -> Model:
    """Open a model from a file's path or content, or from another library's fitted object. docs/importing.md has more.

    Files are `.tkm`, LightGBM text, XGBoost JSON or UBJSON, CatBoost `.cbm` or JSON, or ONNX. `rounds` says whether
    an early-stopped XGBoost model stops at its "best" round or uses "all".
    """
    if rounds not in (None, *get_args(Rounds)):
        raise ParameterError(f"rounds cannot be {quote(rounds)}. Use 'best' or 'all'.", "rounds")
    if isinstance(source, str | os.PathLike):
        source = read_file(source)
    elif isinstance(source, bytearray | memoryview):
        source = bytes(source)
    if isinstance(own := getattr(source, "model_", source), Model):  # Our estimators keep theirs there.
        return own
    if isinstance(source, bytes) and source.startswith(MAGIC):
        return Model(*decode_model(source))
    from treekiln.compiler.importers.formats import import_file, import_object  # Serving stored models does without.

    forest, schema, library = (import_file if isinstance(source, bytes) else import_object)(source, rounds)
    return Model(forest, schema, {"source": library})
