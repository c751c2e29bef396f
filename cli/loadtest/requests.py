"""Write rows as prediction requests, in each format that the server takes."""

import csv
import io
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np

from treekiln.cli.loadtest.rows import Feature
from treekiln.core.aliases import Array
from treekiln.core.cells import exact_number
from treekiln.core.errors import ParameterError
from treekiln.service.bodies import JSON_LENGTH
from treekiln.service.references import parse_reference
from treekiln.service.replies import to_json
from treekiln.service.routes.v2_tensors import write_tensor

_JSON, _BINARY = {"content-type": "application/json"}, {"content-type": "application/octet-stream"}


class Request(NamedTuple):
    path: str
    headers: dict[str, str]
    body: bytes

    def as_bytes(self, prefix: str, further_headers: dict[str, str]) -> bytes:
        headers = {**further_headers, **self.headers, "content-length": len(self.body)}
        lines = [f"POST {prefix}{self.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode() + self.body


def v2_path(reference: str) -> str:
    name, number, alias = parse_reference(reference)
    return f"/v2/models/{name}" if name == reference else f"/v2/models/{name}/versions/{alias or number}"


class Writer:
    def __init__(self, reference: str, features: list[Feature], body_format: str) -> None:
        self._reference, self._features, self._format = reference, features, body_format
        self._names = [feature.name for feature in features]
        lists = {at: each.categories for at, each in enumerate(features) if each.kind == "category"}
        if body_format == "npy" and (None in lists.values() or any(each.kind == "date" for each in features)):
            raise ParameterError("A .npy body cannot hold this model's dates or text. Use another --format.")
        self._options: dict[str, str] = {}
        self._codes: dict[int, dict[str, int]] = {}
        if lists and (body_format == "npy" or [] in lists.values()):
            self._options = {"categories": "codes"}
            self._codes = {at: {text: code for code, text in enumerate(each)} for at, each in lists.items() if each}
        elif any(exact_number(text) is not None for each in lists.values() for text in each or ()):
            self._options = {"categories": "values"}

    def write(self, rows: list[list[Any]]) -> Request:
        if self._codes:
            codes = self._codes
            rows = [[codes[at].get(cell) if at in codes else cell for at, cell in enumerate(row)] for row in rows]
        fields = {"model": self._reference, **self._options}
        if self._format in ("arrays", "objects"):
            shaped = rows if self._format == "arrays" else [dict(zip(self._names, row, strict=True)) for row in rows]
            return Request("/predict", _JSON, to_json({**fields, "rows": shaped}))
        if self._format in ("v2", "v2-binary"):
            return self._v2(rows, as_binary=self._format == "v2-binary")
        write_table = {"csv": self._csv, "npy": _npy, "arrow": self._arrow}[self._format]
        headers = {"content-type": "text/csv"} if self._format == "csv" else _BINARY
        return Request(f"/predict?{urlencode(fields)}", headers, write_table(rows))

    def _csv(self, rows: list[list[Any]]) -> bytes:
        text = io.StringIO()
        csv.writer(text).writerows([self._names, *rows])
        return text.getvalue().encode()

    def _arrow(self, rows: list[list[Any]]) -> bytes:
        import pyarrow as pa

        table, stream = pa.table(dict(zip(self._names, self._columns(rows), strict=True))), io.BytesIO()
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write(table)
        return stream.getvalue()

    def _v2(self, rows: list[list[Any]], as_binary: bool) -> Request:
        """One tensor for a model of numbers, and otherwise one for each column."""
        if all(feature.kind == "number" for feature in self._features):
            tensors = [write_tensor("input", np.array(rows, float), as_binary)]
        else:
            tensors = [write_tensor(*each, as_binary) for each in zip(self._names, self._columns(rows), strict=True)]
        parameters = {**self._options, "content_type": "pd" if tensors[0][0]["shape"] == (len(rows),) else "np"}
        inputs = [described for described, _ in tensors]
        text = to_json({"inputs": inputs, "parameters": {**parameters, "binary_data_output": as_binary}})
        headers = {**_BINARY, JSON_LENGTH: str(len(text))} if as_binary else _JSON
        return Request(f"{v2_path(self._reference)}/infer", headers, b"".join([text, *(each for _, each in tensors)]))

    def _columns(self, rows: list[list[Any]]) -> list[Array]:
        return [
            np.array(cells, float)
            if feature.kind == "number"
            else np.array(["" if cell is None else str(cell) for cell in cells], object)
            for feature, cells in zip(self._features, zip(*rows, strict=True), strict=True)
        ]


def _npy(rows: list[list[Any]]) -> bytes:
    file = io.BytesIO()
    try:
        np.save(file, np.array(rows, float))
    except ValueError:
        raise ParameterError("A .npy body cannot hold the text in these rows. Use another --format.") from None
    return file.getvalue()
