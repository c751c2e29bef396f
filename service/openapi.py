"""Describe to OpenAPI the queries and bodies that routes parse themselves, with examples that work in order."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

EXAMPLE_NAME = "example"
_TRAINING_ROWS: list[dict[str, Any]] = [
    {"months": months, "plan": plan, "churned": "yes" if months < limit else "no"}
    for plan, limit in (("basic", 20), ("pro", 5))
    for months in (1, 3, 8, 14, 26, 40)
]
_NEW_ROWS: list[dict[str, Any]] = [{"months": 2, "plan": "basic"}, {"months": 30, "plan": "pro"}]
_FILE = {"schema": {"type": "string", "format": "binary"}}


def _as_csv(rows: list[dict[str, Any]]) -> str:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def query_of(messages: Iterable[type[BaseModel]], **examples: Any) -> list[dict[str, Any]]:
    """None is required, since a JSON body can hold them instead."""
    parameters = []
    for message in messages:
        for name, field in message.model_json_schema()["properties"].items():
            schema = field["anyOf"][0] if "anyOf" in field else {key: field[key] for key in field.keys() - {"default"}}
            example = {"example": examples[name]} if name in examples else {}
            parameters.append(
                {"name": name, "in": "query", "description": field["description"], "schema": schema, **example}
            )
    return parameters


def body_of(
    schema: dict[str, Any], example: dict[str, Any], table: list[dict[str, Any]] | None = None
) -> dict[str, Any]:
    content: dict[str, Any] = {"application/json": {"schema": schema, "example": example}}
    if table is not None:
        content |= _table_content(table)
    return {"required": True, "content": content}


def _table_content(rows: list[dict[str, Any]]) -> dict[str, Any]:
    return {"text/csv": {"schema": {"type": "string"}, "example": _as_csv(rows)}, "application/octet-stream": _FILE}


def table_body() -> dict[str, Any]:
    return {"required": True, "content": _table_content(_TRAINING_ROWS)}


def training_body(rows: type[BaseModel], options: type[BaseModel], params: type[BaseModel]) -> dict[str, Any]:
    schema = rows.model_json_schema()
    schema["properties"] |= {**options.model_json_schema()["properties"], "params": params.model_json_schema()}
    example = {"name": EXAMPLE_NAME, "target": "churned", "params": {"n_estimators": 30}, "rows": _TRAINING_ROWS}
    return body_of(schema, example, _TRAINING_ROWS)


def prediction_body(request: type[BaseModel]) -> dict[str, Any]:
    return body_of(request.model_json_schema(), {"model": EXAMPLE_NAME, "rows": _NEW_ROWS}, _NEW_ROWS)


def instances_body(key: str) -> dict[str, Any]:
    return body_of({"type": "object", "properties": {key: {"type": "array", "items": {}}}}, {key: _NEW_ROWS})


def infer_body() -> dict[str, Any]:
    fields = {"name": "string", "datatype": "string", "shape": "array", "data": "array"}
    tensor = {"type": "object", "properties": {name: {"type": kind} for name, kind in fields.items()}}
    inputs = [
        {"name": name, "datatype": datatype, "shape": [len(_NEW_ROWS)], "data": [row[name] for row in _NEW_ROWS]}
        for name, datatype in (("months", "FP64"), ("plan", "BYTES"))
    ]
    return body_of({"type": "object", "properties": {"inputs": {"type": "array", "items": tensor}}}, {"inputs": inputs})


def file_body() -> dict[str, Any]:
    return {"required": True, "content": {"application/octet-stream": _FILE}}
