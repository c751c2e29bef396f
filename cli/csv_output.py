"""Write predictions as CSV, a line for each input row."""

from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv

from treekiln.core.aliases import Array, Label, Output
from treekiln.core.cells import exact_number
from treekiln.model import Model


def write_predictions(model: Model, scores: Array, output: Output, shap: Array | None, file: BinaryIO) -> None:
    """`scores` are what `predict` gave for `output`, and `shap` what `explain` gave."""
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
    pyarrow.csv.write_csv(pa.table(columns, names), file)


def _suffixes(model: Model) -> list[str]:
    """What tells a model's outputs apart."""
    n_outputs = model.forest.n_outputs
    return [""] if n_outputs == 1 else [f"_{_spelling(label)}" for label in model.classes or range(n_outputs)]


def _label_column(labels: Array) -> Any:
    encoded = pa.array(labels).dictionary_encode()
    return pa.array([_kept_as_text(label) for label in encoded.dictionary.to_pylist()]).take(encoded.indices)


def _spelling(label: Label) -> str:
    return str(label).lower() if isinstance(label, bool) else str(label)


def _kept_as_text(label: Label) -> Label:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    is_formula = isinstance(label, str) and label.startswith(tuple("=+-@\t\r")) and exact_number(label) is None
    return f"'{label}" if is_formula else label
