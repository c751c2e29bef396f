"""The one path from rows to a prediction reply."""

from typing import Any

import numpy as np

from treekiln.core.errors import LimitError
from treekiln.model import Model
from treekiln.service.messages import PredictOptions
from treekiln.service.replies import to_json
from treekiln.service.store import Version

MAX_VALUES = 1 << 25  # that one request may have read, and that its reply may hold


def predict(model: Model, version: Version, rows: list[Any] | bytes, options: PredictOptions) -> bytes:
    """`rows` are JSON rows or a file's content. Never a string, which would name a file on the server."""
    table, n_rows = (rows, len(rows)) if isinstance(rows, list) else _open_table(model, rows)
    n_columns = model.n_trees if options.output == "leaf" else model.forest.n_outputs
    max_rows = MAX_VALUES // max(n_columns, model.schema.n_features)
    if n_rows > max_rows:
        raise LimitError(f"The request has {n_rows} rows; the limit for this model is {max_rows}. Split it.", "rows")
    scores = model.predict(table, options.output, categories=options.categories)
    predictions = scores.tolist() if options.output == "label" else np.ascontiguousarray(scores)
    reply = {"model": version.name, "version": version.number, "predictions": predictions}
    if (classes := model.classes) is not None:
        reply["classes"] = classes
        if options.output in ("value", "label"):
            reply["labels"] = predictions if options.output == "label" else model.labels_of(scores).tolist()
        if model.task == "binary":
            reply["positive_class"] = classes[1]
    return to_json(reply)


def _open_table(model: Model, content: bytes) -> tuple[Any, int]:
    from treekiln.core.tables.sources import n_rows_of, open_source  # Arrow is slow to load, and JSON does without.

    table = open_source(content, model.schema.names)
    return table, n_rows_of(table)
