"""KServe's v1 protocol."""

from fastapi import APIRouter, Request, Response

from treekiln.core.aliases import Array
from treekiln.core.errors import ParameterError
from treekiln.service import openapi
from treekiln.service.bodies import parse_object
from treekiln.service.columns import rows_of_instances
from treekiln.service.messages import CategoryOption
from treekiln.service.prediction import Call, Scoring, answer, find_model
from treekiln.service.replies import json_array, json_reply, to_json
from treekiln.service.routes.predict import explaining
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
    return await answer(request, parse)


@router.post("/models/{name}:explain", openapi_extra=_REQUEST)
async def explain(request: Request, name: str) -> Response:
    return await answer(request, explaining(parse))


def parse(request: Request, body: bytes) -> Call:
    fields = parse_object(body, allow_nan=True, rows_at=[["instances"], ["inputs"]])
    if "inputs" not in fields and "instances" not in fields:
        raise ParameterError("The request has no `instances`. Give the rows there.", "instances")
    rows = rows_of_instances(fields.get("inputs", fields.get("instances")))
    return plain_call(request, request.path_params["name"], rows)


def plain_call(request: Request, reference: str, rows: object) -> Call:
    """A call that is answered with {"predictions": [...]}."""

    def reply(scoring: Scoring) -> bytes:
        return to_json({"predictions": json_array(default_predictions(request, scoring))})

    categories = CategoryOption.parse(request.query_params).categories if request.scope["query_string"] else None
    return Call(reference, rows, reply, categories)


def default_predictions(request: Request, scoring: Scoring) -> Array:
    return scoring.predict(service_of(request).settings.protocol_output if scoring.model.classes else "value")
