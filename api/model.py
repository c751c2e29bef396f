"""A trained model: a schema that reads rows, and a compiled forest that scores them."""

import os
from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from treekiln.compiler.compiled import CompiledForest
from treekiln.core.aliases import Array, CategoryNumbers, Label, Output
from treekiln.core.errors import ModelError, ParameterError, listing, quote
from treekiln.core.files import FilePath, read_file, replacing
from treekiln.core.forest import Forest
from treekiln.core.model_file import decode_model, encode_model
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
        self._width = len(schema.columns) if schema.all_numbers else None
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
        if type(X) is np.ndarray and X.ndim == 2 and X.shape[1] == self._width and X.dtype.kind == "f":
            scores = self._compiled.predict(X, kind, n_threads, engine)
        elif isinstance(X, list | tuple):
            scores = self._compiled.predict(encode_rows(self.schema, X, categories), kind, n_threads, engine)
        else:
            # Imported here because Arrow is slow to load, and arrays and lists do without it.
            from treekiln.core.tables.encoding import FeatureBatches
            from treekiln.core.tables.sources import open_source

            batches = FeatureBatches(self.schema, open_source(X, self.schema.names), categories)
            scores = np.concatenate([self._compiled.predict(batch, kind, n_threads, engine) for batch in batches])
        if output == "leaf":
            return scores.astype(np.int32)
        values = scores[:, 0] if scores.shape[1] == 1 else scores
        return self.labels_of(values) if output == "label" else values

    def labels_of(self, values: Array) -> Array:
        """The most probable classes, given what `predict` returned for `output="value"`."""
        if self._labels is None:
            raise ParameterError("This model has no classes, so it has no labels. Use output='value'.", "output")
        return self._labels.take(values > 0.5 if values.ndim == 1 else values.argmax(axis=1))

    def save(self, path: FilePath) -> None:
        """Write a `.tkm` file. A failure leaves any earlier file as it was."""
        with replacing(path) as file:
            file.write(self.to_bytes())

    def to_bytes(self) -> bytes:
        return encode_model(self.forest, self.schema, self.training)

    def describe(self) -> dict[str, Any]:
        """The model's inputs, outputs, size, engines and training record, as JSON values."""
        forest, schema = self.forest, self.schema
        column_of_split = np.array(schema.feature_columns)[forest.feature]
        n_splits = np.bincount(column_of_split, minlength=len(schema.columns)).tolist()
        gains = np.bincount(column_of_split, forest.gain, minlength=len(schema.columns)).tolist()
        features = [
            {
                **column.model_dump(mode="json", exclude_defaults=True),
                "kind": column.kind,
                "splits": count,
                "gain": gain,
            }
            for column, count, gain in zip(schema.columns, n_splits, gains, strict=True)
        ]
        return {
            "task": self.task,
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

    def estimate_seconds(self, n_rows: int) -> float:
        """Roughly how long one thread takes to score so many encoded rows."""
        return self._compiled.estimate_ns(n_rows) / 1e9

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


def load(source: FilePath | bytes) -> Model:
    """Open a `.tkm` file, given its path or its content."""
    if not isinstance(source, str | os.PathLike | bytes):
        raise ModelError(f"A {type(source).__name__} cannot be loaded. Give the path or the bytes of a .tkm file.")
    return Model(*decode_model(source if isinstance(source, bytes) else read_file(source)))
