"""/predict and /explain. Small JSON predictions are made on the event loop, and all else on a thread."""

import asyncio
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response

from treekiln.service import openapi, prediction
from treekiln.service.bodies import is_json, merge_fields, parse_object, read_body
from treekiln.service.messages import ExplainReply, PredictOptions, PredictReply, PredictRequest
from treekiln.service.references import parse_reference
from treekiln.service.registry import Registry

# Each stands for about a millisecond in which no other request is served.
MAX_INLINE_BYTES = 32_000
MAX_INLINE_SECONDS = 1e-3

router = APIRouter(tags=["predict"])


_REQUEST = {
    "parameters": openapi.query_of([PredictOptions], model=openapi.EXAMPLE_NAME),
    "requestBody": openapi.prediction_body(PredictRequest),
}


@router.post("/predict", response_model=PredictReply, openapi_extra=_REQUEST)
async def predict(request: Request) -> Response:
    """Score JSON rows, where `null` is a missing value, or a CSV, `.npy` or Arrow table with `?model=`."""
    return await _answer(request, prediction.predict)


@router.post("/explain", response_model=ExplainReply, openapi_extra=_REQUEST)
async def explain(request: Request) -> Response:
    """For the same requests as `/predict`: each row's SHAP values, which with the bias add up to its raw score."""
    return await _answer(request, prediction.explain)


async def _answer(request: Request, work: Callable[..., bytes]) -> Response:
    registry: Registry = request.app.state.registry
    body, query = await read_body(request), request.query_params.multi_items()
    has_json = is_json(request, body)
    is_small = has_json and len(body) <= MAX_INLINE_BYTES
    options, rows = (
        _parse(body, query, has_json) if is_small else await asyncio.to_thread(_parse, body, query, has_json)
    )
    version = registry.store.resolve(parse_reference(options.model))
    model = registry.loaded(version) or await asyncio.to_thread(registry.load, version)
    is_small = is_small and work is prediction.predict and options.output != "leaf"
    if is_small and model.estimate_seconds(len(rows)) <= MAX_INLINE_SECONDS:
        reply = work(model, version, rows, options)
    else:
        reply = await asyncio.to_thread(work, model, version, rows, options)
    return Response(reply, media_type="application/json")


def _parse(body: bytes, query: list[tuple[str, str]], has_json: bool) -> tuple[PredictOptions, list[Any] | bytes]:
    if not has_json:
        return PredictOptions.parse(merge_fields(query)), body
    request = PredictRequest.parse(merge_fields(query, parse_object(body).items()))
    return request, request.rows
