"""/predict and /explain."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response

from treekiln.core.aliases import Output
from treekiln.core.tables.rows import PackedRows
from treekiln.service import openapi
from treekiln.service.access import ONLY_PREDICTS
from treekiln.service.admission import SMALL_BODY_BYTES
from treekiln.service.bodies import is_json, is_json_lines, merge_fields, parse_object
from treekiln.service.matrices import as_matrix
from treekiln.service.messages import ExplainReply, PredictOptions, PredictReply, PredictRequest
from treekiln.service.prediction import Call, Parser, Scoring, answer
from treekiln.service.replies import json_array, to_json

router = APIRouter(tags=["predict"])

_ROWS_AT = [["rows"]]
_REQUEST = {
    "parameters": openapi.query_of([PredictOptions], model=openapi.EXAMPLE_NAME),
    "requestBody": openapi.prediction_body(PredictRequest),
}


@router.post("/predict", response_model=PredictReply, openapi_extra=_REQUEST)
async def predict(request: Request) -> Response:
    """Score JSON rows, where `null` is a missing value, or a table file with `?model=`."""
    return await answer(request, parse)


@router.post("/explain", response_model=ExplainReply, openapi_extra=_REQUEST)
async def explain(request: Request) -> Response:
    """For the same requests as `/predict`: each row's SHAP values, which with the bias add up to its raw score."""
    return await answer(request, explaining(parse))


def parse(request: Request, body: bytes) -> Call:
    query = request.query_params.multi_items() if request.scope["query_string"] else []
    if not is_json(request, body) or is_json_lines(request, body):
        options = PredictOptions.parse(merge_fields(query))
        return _call(options)(as_matrix(body) if _is_plain(options) else body)
    fields = parse_object(body, False, _ROWS_AT)
    if query:
        fields = merge_fields(query, fields.items())
    rows = fields.get("rows")
    if isinstance(rows, (list, PackedRows)):
        fields["rows"] = ()  # That they are a list is all that the message checks.
        if len(body) <= SMALL_BODY_BYTES:
            try:
                return _remembered_call(*fields.items())(rows)
            except TypeError:  # A value that cannot be a key is not valid either.
                pass
    return _call(PredictRequest.parse(fields))(rows)


@lru_cache(256)
def _remembered_call(*fields: tuple[str, Any]) -> Callable[[Any], Call]:
    """Validating the fields beside the rows would take as long as scoring one."""
    return _call(PredictRequest.parse(dict(fields)))


def _call(options: PredictOptions) -> Callable[[Any], Call]:
    reference, categories, is_light = options.model, options.categories, options.output != "leaf"
    reply = partial(_predictions, options.output)
    if _is_plain(options):
        return lambda rows: Call(reference, rows, reply, categories, is_light)
    keep = options.keep.split(",") if isinstance(options.keep, str) else options.keep or []
    return lambda rows: Call(reference, rows, reply, categories, False, options.dialect, keep)


def _is_plain(options: PredictOptions) -> bool:
    return options.model_fields_set <= {"model", "output", "categories", "rows"}


def explaining(parse_rows: Parser) -> Parser:
    """The same requests, answered with SHAP values."""
    return lambda request, body: parse_rows(request, body)._replace(
        reply=partial(_explanations, ONLY_PREDICTS not in request.scope), is_light=False
    )


def _predictions(output: Output, scoring: Scoring) -> bytes:
    reply = _heading(scoring)
    reply["predictions"] = json_array(scoring.predict(output))
    if "classes" in reply and output in ("value", "label"):
        reply["labels"] = json_array(scoring.predict("label"))
    return to_json(reply)


def _explanations(shows_values: bool, scoring: Scoring) -> bytes:
    """Showing values as understood would turn codes into the names of categories."""
    from treekiln.core.tables.understood import understood_rows

    names = scoring.model.feature_names
    by_feature = np.moveaxis(scoring.explain(), -1, 1).tolist()
    explained: list[dict[str, Any]] = [
        {"shap": dict(zip(names, shap, strict=True)), "bias": bias} for *shap, bias in by_feature
    ]
    if shows_values:
        for each, values in zip(
            explained, understood_rows(scoring.model.schema, scoring.rows, scoring.categories), strict=True
        ):
            each["values"] = dict(zip(names, values, strict=True))
    return to_json({**_heading(scoring), "explanations": explained})


def _heading(scoring: Scoring) -> dict[str, Any]:
    heading: dict[str, Any] = {"model": scoring.version.name, "version": scoring.version.number}
    if (classes := scoring.model.schema.classes) is not None:
        heading["classes"] = classes
        if scoring.model.task == "binary":
            heading["positive_class"] = classes[1]
    if scoring.kept:
        heading["kept"] = scoring.kept
    return heading
