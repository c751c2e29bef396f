"""/predict and /explain."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response

from treekiln.core.aliases import Output
from treekiln.service import openapi
from treekiln.service.access import ONLY_PREDICTS
from treekiln.service.bodies import is_json, merge_fields, parse_object
from treekiln.service.messages import ExplainReply, PredictOptions, PredictReply, PredictRequest
from treekiln.service.prediction import Call, Scoring, answer
from treekiln.service.replies import json_array, json_reply

router = APIRouter(tags=["predict"])

_REQUEST = {
    "parameters": openapi.query_of([PredictOptions], model=openapi.EXAMPLE_NAME),
    "requestBody": openapi.prediction_body(PredictRequest),
}


@router.post("/predict", response_model=PredictReply, openapi_extra=_REQUEST)
async def predict(request: Request) -> Response:
    """Score JSON rows, where `null` is a missing value, or a CSV, `.npy` or Arrow table with `?model=`."""
    return await answer(request, partial(_parse, request, None))


@router.post("/explain", response_model=ExplainReply, openapi_extra=_REQUEST)
async def explain(request: Request) -> Response:
    """For the same requests as `/predict`: each row's SHAP values, which with the bias add up to its raw score."""
    return await answer(request, partial(_parse, request, partial(explanations, ONLY_PREDICTS not in request.scope)))


def _parse(request: Request, reply: Callable[[Scoring], Response] | None, body: bytes) -> Call:
    query = request.query_params.multi_items() if request.scope["query_string"] else []
    if is_json(request, body):
        fields = parse_object(body)
        parsed = PredictRequest.parse(merge_fields(query, fields.items()) if query else fields)
        return _call(parsed, parsed.rows, reply)
    return _call(PredictOptions.parse(merge_fields(query)), body, reply)


def _call(options: PredictOptions, rows: Any, reply: Callable[[Scoring], Response] | None) -> Call:
    is_light = reply is None and options.output != "leaf"
    return Call(options.model, rows, reply or partial(_predictions, options.output), options.categories, is_light)


def _predictions(output: Output, scoring: Scoring) -> Response:
    scores, reply = scoring.predict(output), _heading(scoring)
    reply["predictions"] = json_array(scores)
    if "classes" in reply and output in ("value", "label"):
        reply["labels"] = json_array(scores if output == "label" else scoring.model.labels_of(scores))
    return json_reply(reply)


def explanations(shows_values: bool, scoring: Scoring) -> Response:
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
    return json_reply({**_heading(scoring), "explanations": explained})


def _heading(scoring: Scoring) -> dict[str, Any]:
    heading: dict[str, Any] = {"model": scoring.version.name, "version": scoring.version.number}
    if (classes := scoring.model.schema.classes) is not None:
        heading["classes"] = classes
        if scoring.model.task == "binary":
            heading["positive_class"] = classes[1]
    return heading
