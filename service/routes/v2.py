"""The Open Inference Protocol (v2) over REST, as Triton, MLServer and KServe speak it."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version as package_version
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from treekiln.core.aliases import Array, CategoryNumbers
from treekiln.core.errors import DataError, ParameterError, listing, quote
from treekiln.model import Model
from treekiln.service import openapi
from treekiln.service.bodies import parse_object
from treekiln.service.columns import rows_of_columns
from treekiln.service.errors import RequestError
from treekiln.service.messages import Message
from treekiln.service.prediction import Call, Scoring, answer, find_model
from treekiln.service.replies import json_reply, to_json
from treekiln.service.routes.v2_tensors import Tensor, datatype_of, write_tensor
from treekiln.service.state import ServiceParameter, service_of

JSON_LENGTH = "Inference-Header-Content-Length"
# Each server's name for its default output. KServe's is a vector, Triton's is FP32, and MLServer's a column.
DEFAULT_OUTPUTS = ("predict", "output-0", "output-1", "output__0")
OTHER_OUTPUTS = ("predict_proba", "value", "raw", "label", "leaf", "treeshap_output")

Handler = Callable[[Request], Awaitable[Response]]
router = APIRouter(prefix="/v2", tags=["other protocols"])


class _Parameters(BaseModel):
    content_type: Any = None
    binary_data_output: bool = False
    binary_data: bool | None = None
    categories: CategoryNumbers | None = None


class _Wanted(BaseModel):
    name: str
    parameters: _Parameters | None = None


class _Infer(Message):
    model_config = ConfigDict(extra="ignore")  # Clients add keys of their own.

    id: str | None = None
    parameters: _Parameters | None = None
    inputs: list[Tensor] = Field(
        min_length=1, fail_fast=True, description="one tensor of rows, or a tensor for each column."
    )
    outputs: list[_Wanted] | None = Field(None, max_length=len(DEFAULT_OUTPUTS) + len(OTHER_OUTPUTS))


def _reference(request: Request) -> str:
    """A version may also be an alias."""
    name, version = request.path_params["name"], request.path_params.get("version")
    return name if version is None else f"{name}:{version}" if version.isdecimal() else f"{name}@{version}"


def _model_route(method: str, ending: str, **options: Any) -> Callable[[Handler], Handler]:
    """Register a handler under both of a model's paths."""

    def register(handler: Handler) -> Handler:
        for path, names in (("/models/{name}", ["name"]), ("/models/{name}/versions/{version}", ["name", "version"])):
            parameters = [
                {"name": each, "in": "path", "required": True, "schema": {"type": "string"}} for each in names
            ]
            router.add_api_route(
                path + ending, handler, methods=[method], openapi_extra={"parameters": parameters, **options}
            )
        return handler

    return register


@router.get("")
@router.get("/", include_in_schema=False)
async def server_metadata() -> Response:
    return json_reply(
        {"name": "treekiln", "version": package_version("treekiln"), "extensions": ["binary_tensor_data"]}
    )


@router.get("/models")
def model_names(service: ServiceParameter) -> Response:
    return json_reply({"models": list(service.registry.current())})


@router.post("/repository/index")
def repository_index(service: ServiceParameter) -> Response:
    versions = (version for entry in service.registry.current().values() for version in entry.versions.values())
    return json_reply(
        [{"name": each.name, "version": str(each.number), "state": "READY", "reason": ""} for each in versions]
    )


@_model_route("GET", "/ready")
async def model_is_ready(request: Request) -> Response:
    version, _ = await find_model(service_of(request), _reference(request))
    return json_reply({"name": version.name, "ready": True})


@_model_route("GET", "")
async def model_metadata(request: Request) -> Response:
    """Inputs are listed by column. One tensor of all columns, under any name, works too."""
    service = service_of(request)
    version, model = await find_model(service, _reference(request))
    inputs = [
        {"name": column.name, "datatype": "FP64" if column.kind == "number" else "BYTES", "shape": [-1, 1]}
        for column in model.schema.columns
    ]
    entry = service.registry.catalog[version.name]
    heading = {"name": version.name, "versions": list(map(str, entry.versions)), "platform": "treekiln"}
    return json_reply(
        {**heading, "inputs": inputs, "outputs": _listed_outputs(model, service.settings.protocol_output)}
    )


def _listed_outputs(model: Model, meaning: str) -> list[dict[str, Any]]:
    outputs = {"predict": ("FP64", model.forest.n_outputs), "raw": ("FP64", model.forest.n_outputs)}
    if model.classes is not None:
        outputs |= {
            "predict_proba": ("FP64", len(model.classes)),
            "label": (datatype_of(model.labels_of(np.zeros(1))), 1),
        }
        outputs["predict"] = outputs["label" if meaning == "label" else "predict"]
    return [{"name": name, "datatype": datatype, "shape": [-1, width]} for name, (datatype, width) in outputs.items()]


@_model_route("POST", "/infer", requestBody=openapi.infer_body())
async def infer(request: Request) -> Response:
    return await answer(request, partial(_parse, request))


def _parse(request: Request, body: bytes) -> Call:
    stated = request.headers.get(JSON_LENGTH, str(len(body)))
    if not (stated.isdecimal() and len(stated) < 20 and 0 < int(stated) <= len(body)):
        raise RequestError(f"{JSON_LENGTH} is {quote(stated)}. Give the number of bytes of JSON that start the body.")
    parsed, rest = _Infer.parse(parse_object(body[: int(stated)], allow_nan=True)), memoryview(body)[int(stated) :]
    arrays = []
    for tensor in parsed.inputs:
        size = tensor.binary_size
        arrays.append(tensor.read(None if size is None else rest[:size]))
        rest = rest[size or 0 :]
    if rest:
        raise RequestError(f"The body has {len(rest)} bytes that belong to no input. Check each binary_data_size.")
    wanted = parsed.outputs or [_Wanted(name="predict")]
    for output in wanted:
        if output.name not in DEFAULT_OUTPUTS + OTHER_OUTPUTS:
            choices = listing(DEFAULT_OUTPUTS + OTHER_OUTPUTS)
            raise ParameterError(f"There is no output {quote(output.name)}. Use {choices}.", "outputs")
    parameters = parsed.parameters or _Parameters()
    reply = partial(_reply, parsed.id, wanted, parameters, service_of(request).settings.protocol_output)
    is_light = not any(output.name in ("leaf", "treeshap_output") for output in wanted)
    return Call(_reference(request), _rows(parsed, parameters, arrays), reply, parameters.categories, is_light)


def _rows(parsed: _Infer, parameters: _Parameters, arrays: list[Array]) -> Any:
    if len(arrays) == 1 and parameters.content_type != "pd":
        matrix = arrays[0] if arrays[0].ndim == 2 else arrays[0][:, None]
        return matrix.tolist() if matrix.dtype == object else matrix
    for tensor, array in zip(parsed.inputs, arrays, strict=True):
        if array.shape[1:] not in ((), (1,)):
            raise DataError(f"Input {quote(tensor.name)} is one of several, so it must be one column.", tensor.name)
    return rows_of_columns([tensor.name for tensor in parsed.inputs], [array.ravel() for array in arrays])


def _reply(
    request_id: str | None, wanted: list[_Wanted], parameters: _Parameters, meaning: str, scoring: Scoring
) -> Response:
    tensors = []
    for output in wanted:
        own_choice = output.parameters and output.parameters.binary_data
        as_binary = parameters.binary_data_output if own_choice is None else bool(own_choice)
        tensors.append(write_tensor(output.name, _output(output.name, meaning, scoring), as_binary))
    heading = {"model_name": scoring.version.name, "model_version": str(scoring.version.number), "id": request_id or ""}
    text = to_json({**heading, "outputs": [described for described, _ in tensors]})
    if all("data" in described for described, _ in tensors):
        return Response(text, media_type="application/json")
    body = b"".join([text, *(binary for _, binary in tensors)])
    return Response(body, headers={JSON_LENGTH: str(len(text))}, media_type="application/octet-stream")


def _output(name: str, meaning: str, scoring: Scoring) -> Array:
    if name == "treeshap_output":
        return scoring.explain()
    if name == "predict_proba":
        if scoring.model.classes is None:
            raise ParameterError("This model has no classes, so it has no probabilities. Ask for 'predict'.", "outputs")
        values = scoring.predict("value")
        return np.column_stack([1 - values, values]) if values.ndim == 1 else values
    output: Any = name if name in OTHER_OUTPUTS else meaning if scoring.model.classes else "value"
    values = scoring.predict(output)
    if name == "output__0" and values.dtype.kind in "fiub":
        values = values.astype(np.float32)
    return values[:, None] if values.ndim == 1 and name != "output-0" else values
