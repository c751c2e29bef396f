"""Write predictions as CSV, a line for each input row."""

from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv

from treekiln.core.aliases import Array, Label, Output
from treekiln.core.cells import rows_counted_from, spreadsheet_text
from treekiln.core.tables.parts import parts_of
from treekiln.model import Model

PART_VALUES = 1 << 20


def write_predictions(model: Model, data: Path, file: BinaryIO, output: Output, explain: bool, **options: Any) -> None:
    """The file is read and written a part at a time."""
    n_explained = model.forest.n_outputs * (model.schema.n_features + 1) if explain else 0
    width = max(model.schema.n_features, model.forest.n_outputs, model.n_trees * (output == "leaf"), n_explained)
    for index, (first_row, part) in enumerate(parts_of(data, model.feature_names, max(1, PART_VALUES // width))):
        with rows_counted_from(first_row):
            scores, shap = model.predict(part, output, **options), model.explain(part, **options) if explain else None
        pyarrow.csv.write_csv(
            _as_table(model, scores, output, shap), file, pyarrow.csv.WriteOptions(include_header=not index)
        )


def _as_table(model: Model, scores: Array, output: Output, shap: Array | None) -> Any:
    columns: list[Any] = list(scores.T) if scores.ndim == 2 else [scores]
    classes = model.classes
    if output == "label":
        names, columns = ["label"], [_label_column(scores)]
    elif output == "leaf":
        names = [f"tree_{tree}" for tree in range(len(columns))]
    elif classes is None:
        names = [("prediction" if output == "value" else "raw") + suffix for suffix in _suffixes(model)]
    else:
        prefix = "probability" if output == "value" else "raw"
        names = [f"{prefix}_{_spelling(label)}" for label in classes[-len(columns) :]]
        if output == "value":
            names, columns = [*names, "label"], [*columns, _label_column(model.labels_of(scores))]
    if shap is not None:
        for suffix, values in zip(
            _suffixes(model), shap.reshape(len(shap), len(_suffixes(model)), shap.shape[-1]).swapaxes(0, 1), strict=True
        ):
            names += [*(f"shap{suffix}_{name}" for name in model.feature_names), f"bias{suffix}"]
            columns += list(values.T)
    return pa.table(columns, names)


def _suffixes(model: Model) -> list[str]:
    """What tells a model's outputs apart."""
    n_outputs = model.forest.n_outputs
    return [""] if n_outputs == 1 else [f"_{_spelling(label)}" for label in model.classes or range(n_outputs)]


def _label_column(labels: Array) -> Any:
    encoded = pa.array(labels).dictionary_encode()
    return pa.array([spreadsheet_text(label) for label in encoded.dictionary.to_pylist()]).take(encoded.indices)


def _spelling(label: Label) -> str:
    return str(label).lower() if isinstance(label, bool) else str(label)
