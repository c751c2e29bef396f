"""Write predictions as CSV, a line for each input row."""

from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv

from treekiln.core.aliases import Array, Label, Output
from treekiln.core.cells import exact_number
from treekiln.model import Model


def write_predictions(model: Model, scores: Array, output: Output, file: BinaryIO) -> None:
    """`scores` are what `predict` gave for `output`."""
    columns: list[Any] = list(scores.T) if scores.ndim == 2 else [scores]
    classes = model.classes
    if output == "label":
        names, columns = ["label"], [_label_column(scores)]
    elif output == "leaf":
        names = [f"tree_{tree}" for tree in range(len(columns))]
    elif classes is None:
        names = ["prediction" if output == "value" else "raw"]
    else:
        prefix = "probability" if output == "value" else "raw"
        names = [f"{prefix}_{_spelling(label)}" for label in classes[-len(columns) :]]
        if output == "value":
            names, columns = [*names, "label"], [*columns, _label_column(model.labels_of(scores))]
    pyarrow.csv.write_csv(pa.table(columns, names), file)


def _label_column(labels: Array) -> Any:
    encoded = pa.array(labels).dictionary_encode()
    return pa.array([_kept_as_text(label) for label in encoded.dictionary.to_pylist()]).take(encoded.indices)


def _spelling(label: Label) -> str:
    return str(label).lower() if isinstance(label, bool) else str(label)


def _kept_as_text(label: Label) -> Label:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    is_formula = isinstance(label, str) and label.startswith(tuple("=+-@\t\r")) and exact_number(label) is None
    return f"'{label}" if is_formula else label
