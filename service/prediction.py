"""The one path from rows to a reply with predictions or explanations."""

from typing import Any

import numpy as np

from treekiln.core.errors import LimitError
from treekiln.model import Model
from treekiln.service.messages import PredictOptions
from treekiln.service.replies import to_json
from treekiln.service.store import Version

MAX_VALUES = 1 << 25  # that one request may have read, and that its reply may hold
MAX_EXPLAINED_VALUES = 1 << 20


def predict(model: Model, version: Version, rows: list[Any] | bytes, options: PredictOptions) -> bytes:
    """`rows` are JSON rows or a file's content. Never a string, which would name a file on the server."""
    table = _open_rows(model, rows, model.n_trees if options.output == "leaf" else model.forest.n_outputs, MAX_VALUES)
    scores = model.predict(table, options.output, categories=options.categories)
    predictions = scores.tolist() if options.output == "label" else np.ascontiguousarray(scores)
    reply = {**_heading(model, version), "predictions": predictions}
    if "classes" in reply and options.output in ("value", "label"):
        reply["labels"] = predictions if options.output == "label" else model.labels_of(scores).tolist()
    return to_json(reply)


def explain(model: Model, version: Version, rows: list[Any] | bytes, options: PredictOptions) -> bytes:
    from treekiln.core.tables.understood import understood_rows

    names = model.feature_names
    table = _open_rows(model, rows, (len(names) + 1) * model.forest.n_outputs, MAX_EXPLAINED_VALUES)
    by_feature = np.moveaxis(model.explain(table, categories=options.categories), -1, 1).tolist()
    explanations = [
        {"shap": dict(zip(names, shap, strict=True)), "bias": bias, "values": dict(zip(names, values, strict=True))}
        for (*shap, bias), values in zip(
            by_feature, understood_rows(model.schema, table, options.categories), strict=True
        )
    ]
    return to_json({**_heading(model, version), "explanations": explanations})


def _heading(model: Model, version: Version) -> dict[str, Any]:
    heading: dict[str, Any] = {"model": version.name, "version": version.number}
    if (classes := model.classes) is not None:
        heading["classes"] = classes
        if model.task == "binary":
            heading["positive_class"] = classes[1]
    return heading


def _open_rows(model: Model, rows: list[Any] | bytes, values_per_row: int, max_values: int) -> Any:
    if isinstance(rows, list):
        table, n_rows = rows, len(rows)
    else:
        from treekiln.core.tables.sources import n_rows_of, open_source  # Arrow is slow to load, and JSON does without.

        table = open_source(rows, model.schema.names)
        n_rows = n_rows_of(table)
    max_rows = max(1, max_values // max(values_per_row, model.schema.n_features))
    if n_rows > max_rows:
        raise LimitError(f"The request has {n_rows} rows; the limit for this model is {max_rows}. Split it.", "rows")
    return table
