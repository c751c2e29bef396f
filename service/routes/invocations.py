"""/invocations, as MLflow and SageMaker speak it. They disagree on CSV, so a setting says whose it is."""

import csv
import io
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from treekiln.core.dialect import Described, Dialect
from treekiln.core.errors import DataError, ParameterError, listing
from treekiln.core.tables.rows import PackedRows
from treekiln.service import openapi
from treekiln.service.bodies import is_json, parse_object
from treekiln.service.columns import rows_of_instances, rows_of_packed_split, rows_of_split
from treekiln.service.messages import CategoryOption
from treekiln.service.prediction import Call, Reply, Scoring, answer
from treekiln.service.replies import json_reply
from treekiln.service.routes.v1 import default_predictions, plain_call
from treekiln.service.state import service_of

_JSON_KEYS = ("dataframe_split", "dataframe_records", "instances", "inputs")
_ROWS_AT = [["dataframe_split", "data"], *([key] for key in _JSON_KEYS[1:])]

router = APIRouter(tags=["other protocols"])


@router.post(
    "/invocations",
    openapi_extra={
        "parameters": openapi.query_of([CategoryOption]),
        "requestBody": openapi.instances_body("dataframe_records"),
    },
)
async def invoke(request: Request) -> Response:
    """Score with the only model, or the one that `--invocations-model` names."""
    return await answer(request, parse)


def parse(request: Request, body: bytes) -> Call:
    service = service_of(request)
    dialect, names = service.settings.invocations, list(service.registry.catalog)
    if service.settings.invocations_model is None and len(names) != 1:
        raise ParameterError(f"The server has {len(names)} models. Name one for this route with --invocations-model.")
    rows: Any = body
    if is_json(request, body):
        rows = _json_rows(parse_object(body, allow_nan=True, rows_at=_ROWS_AT))
    elif dialect == "sagemaker":
        rows = _headerless(body)
    elif dialect is None:
        cure = "Start the server with --invocations mlflow or --invocations sagemaker."
        raise ParameterError(f"MLflow's CSV has a header row and SageMaker's has none. {cure}")
    call = plain_call(request, service.settings.invocations_model or names[0], rows)
    reply = partial(_sagemaker_reply, request) if dialect == "sagemaker" else partial(_mlflow_reply, call)
    return call._replace(reply=reply)


def _mlflow_reply(call: Call, scoring: Scoring) -> Reply:
    """A header such as pandas' 0,1,2 must not be scored as a row."""
    if getattr(scoring.rows, "delimiter", None) and scoring.rows.names is None:
        raise DataError(f"The first row looks like data. Give the header {listing(scoring.model.schema.names)}.")
    return call.reply(scoring)


def _json_rows(fields: dict[str, Any]) -> Any:
    keys = [key for key in _JSON_KEYS if key in fields]
    if len(keys) != 1:
        raise ParameterError(f"The request must have exactly one of {listing(_JSON_KEYS)}.")
    given = fields[keys[0]]
    if keys[0] != "dataframe_split":
        return rows_of_instances(given)
    if not isinstance(given, dict):
        raise DataError("`dataframe_split` must be an object with `data` and `columns`.", keys[0])
    names, rows = given.get("columns"), given.get("data")
    return rows_of_packed_split(names, rows) if isinstance(rows, PackedRows) else rows_of_split(names, rows)


def _headerless(body: bytes) -> Any:
    return Described(body, Dialect(header=False, empty_rows="score"))


def _sagemaker_reply(request: Request, scoring: Scoring) -> Response:
    predictions = default_predictions(request, scoring).tolist()
    if "json" in request.headers.get("accept", ""):
        return json_reply({"predictions": [{"score": each} for each in predictions]})
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(each if isinstance(each, list) else [each] for each in predictions)
    return Response(text.getvalue(), media_type="text/csv")
