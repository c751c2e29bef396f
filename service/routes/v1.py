"""KServe's v1 protocol."""

from functools import partial

from fastapi import APIRouter, Request, Response

from treekiln.core.aliases import Array
from treekiln.core.errors import ParameterError
from treekiln.service import openapi
from treekiln.service.access import ONLY_PREDICTS
from treekiln.service.bodies import parse_object
from treekiln.service.columns import rows_of_instances
from treekiln.service.messages import CategoryOption
from treekiln.service.prediction import Call, Scoring, answer, find_model
from treekiln.service.replies import json_array, json_reply
from treekiln.service.routes.predict import explanations
from treekiln.service.routes.v2 import model_names
from treekiln.service.state import ServiceParameter, service_of

router = APIRouter(prefix="/v1", tags=["other protocols"])
router.get("/models")(model_names)

_REQUEST = {"parameters": openapi.query_of([CategoryOption]), "requestBody": openapi.instances_body("instances")}


@router.get("/models/{name}")
async def model_is_ready(service: ServiceParameter, name: str) -> Response:
    version, _ = await find_model(service, name)
    return json_reply({"name": version.name, "ready": True})


@router.post("/models/{name}:predict", openapi_extra=_REQUEST)
async def predict(request: Request, name: str) -> Response:
    return await answer(request, partial(_parse, request, name))


@router.post("/models/{name}:explain", openapi_extra=_REQUEST)
async def explain(request: Request, name: str) -> Response:
    reply = partial(explanations, ONLY_PREDICTS not in request.scope)
    return await answer(request, lambda body: _parse(request, name, body)._replace(reply=reply, is_light=False))


def _parse(request: Request, name: str, body: bytes) -> Call:
    fields = parse_object(body, allow_nan=True)
    if "inputs" not in fields and "instances" not in fields:
        raise ParameterError("The request has no `instances`. Give the rows there.", "instances")
    return plain_call(request, name, rows_of_instances(fields.get("inputs", fields.get("instances"))))


def plain_call(request: Request, reference: str, rows: object) -> Call:
    """A call that is answered with {"predictions": [...]}."""

    def reply(scoring: Scoring) -> Response:
        return json_reply({"predictions": json_array(default_predictions(request, scoring))})

    return Call(reference, rows, reply, CategoryOption.parse(request.query_params).categories)


def default_predictions(request: Request, scoring: Scoring) -> Array:
    return scoring.predict(service_of(request).settings.protocol_output if scoring.model.classes else "value")
