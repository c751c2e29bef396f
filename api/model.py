"""A trained model: a schema that reads rows, and a compiled forest that scores them."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, get_args

import numpy as np

from treekiln.compiler.compiled import CompiledForest
from treekiln.core.aliases import Array, CategoryNumbers, Label, Output, Rounds
from treekiln.core.credit import Players
from treekiln.core.errors import ModelError, ParameterError, listing, quote
from treekiln.core.files import FilePath, read_file, replacing
from treekiln.core.forest import Forest
from treekiln.core.model_file import MAGIC, decode_model, encode_model
from treekiln.core.schema import Schema
from treekiln.core.tables.rows import encode_rows
from treekiln.core.threads import thread_count

OUTPUTS, CATEGORY_NUMBERS = get_args(Output), (None, *get_args(CategoryNumbers))


class Model:
    """Made by `train` or `load`. It never changes, and any number of threads may use it at once."""

    def __init__(self, forest: Forest, schema: Schema, training: dict[str, Any]) -> None:
        n_classes = 2 if forest.n_outputs == 1 else forest.n_outputs
        if forest.n_features != schema.n_features or (schema.classes is not None and len(schema.classes) != n_classes):
            raise ModelError("The model is inconsistent: its trees do not match its columns or classes. Save it again.")
        self.forest, self.schema, self.training = forest, schema, training
        self._compiled = CompiledForest(forest)
        takes_matrix = not schema.derived and all(column.takes_matrix() for column in schema.columns)
        self._width = len(schema.columns) if takes_matrix else None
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
    ) -> Array:
        """Score a NumPy array, a pandas, Polars or Arrow table, a SciPy sparse matrix, a list of rows or a file.

        `output` is one of
        - "value": (n,) predictions, or probabilities of `classes[1]`; (n, classes) probabilities for multiclass;
        - "raw": the same before the sigmoid or softmax;
        - "label": (n,) the most probable classes;
        - "leaf": (n, trees) the leaf that each row reaches in each tree.

        `engine` forces "nodes", "lanes" or "oblivious"; all give the same result. `categories` says whether numbers
        in a column of text categories are "values" or "codes".
        """
        self._check_options(output, categories)
        kind, n_threads = "value" if output == "label" else output, thread_count(threads)
        parts = [self._compiled.predict(batch, kind, n_threads, engine) for batch in self._features(X, categories)]
        scores = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if output == "leaf":
            return scores.astype(np.int32)
        values = scores[:, 0] if scores.shape[1] == 1 else scores
        return self.labels_of(values) if output == "label" else values

    def explain(self, X: Any, threads: int | None = None, categories: CategoryNumbers | None = None) -> Array:
        """Exact TreeSHAP values: (n, columns + 1) with the bias last, or (n, outputs, columns + 1).

        Along the last axis they add up to `predict(X, output="raw")`.
        """
        self._check_options("raw", categories)
        n_threads, players = thread_count(threads), self._players
        parts = [
            players.by_column(self._compiled.explain(batch, players.of_feature, n_threads))
            for batch in self._features(X, categories)
        ]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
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

    def describe(self) -> dict[str, Any]:
        """The model's inputs, outputs, size, engines and training record, as JSON values."""
        forest, schema = self.forest, self.schema
        n_splits, gains = self._players.importance(forest)
        features = [
            {
                **column.model_dump(mode="json", include={"name", "categories"}, exclude_defaults=True),
                "kind": column.kind,
                "splits": count,
                "gain": gain,
            }
            for column, count, gain in zip(schema.columns, n_splits, gains, strict=True)
        ]
        return {
            "task": self.task,
            "source": self.training.get("source", "treekiln"),
            "target": schema.target,
            "classes": self.classes,
            "features": features,
            "n_trees": forest.n_trees,
            "n_leaves": len(forest.leaf_value),
            "engine": self._compiled.describe(),
            **{key: self.training.get(key) for key in ("n_rounds", "params", "metrics", "curve")},
        }

    @property
    def task(self) -> str:
        if self.schema.classes is None:
            return "regression"
        return "binary" if self.forest.n_outputs == 1 else "multiclass"

    def warm(self) -> None:
        """Do the one-time work of the first prediction now."""
        self._compiled.warm()
        self._compiled.predict(encode_rows(self.schema, [[None] * len(self.schema.columns)], None), "value")

    def estimate_seconds(self, n_rows: int) -> float:
        """Roughly how long one thread takes to score so many encoded rows."""
        return self._compiled.estimate_ns(n_rows) / 1e9

    @cached_property
    def _players(self) -> Players:
        return Players(self.schema)

    def _features(self, X: Any, categories: CategoryNumbers | None) -> Iterable[Array]:
        is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.shape[1] == self._width and X.dtype.kind == "f"
        if is_matrix and categories != "values":
            return (X,)
        if isinstance(X, list | tuple):
            return (encode_rows(self.schema, X, categories),)
        # Imported here because Arrow is slow to load, and arrays and lists do without it.
        from treekiln.core.tables.encoding import FeatureBatches
        from treekiln.core.tables.sources import open_source

        return FeatureBatches(self.schema, open_source(X, self.schema.names), categories)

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
    if isinstance(source, Model):
        return source
    if isinstance(source, bytes) and source.startswith(MAGIC):
        return Model(*decode_model(source))
    from treekiln.compiler.importers.formats import import_file, import_object  # Serving stored models does without.

    forest, schema, library = (import_file if isinstance(source, bytes) else import_object)(source, rounds)
    return Model(forest, schema, {"source": library})
