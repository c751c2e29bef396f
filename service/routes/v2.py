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
from treekiln.service.bodies import JSON_LENGTH, header_of, parse_object
from treekiln.service.columns import rows_of_columns
from treekiln.service.errors import RequestError
from treekiln.service.json_rows import Place
from treekiln.service.messages import Message
from treekiln.service.prediction import Call, Reply, Scoring, answer, find_model
from treekiln.service.replies import json_reply, to_json
from treekiln.service.routes.v2_tensors import Tensor, datatype_of, write_tensor
from treekiln.service.state import ServiceParameter, service_of

# Each server's name for its default output. KServe's is a vector, Triton's is FP32, and MLServer's a column.
DEFAULT_OUTPUTS = ("predict", "output-0", "output-1", "output__0")
OTHER_OUTPUTS = ("predict_proba", "value", "raw", "label", "leaf", "treeshap_output")
_JSON_LENGTH = JSON_LENGTH.encode()
_ROWS_AT: list[Place] = [["inputs", 0, "data"]]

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


_DEFAULT_WANTED, _NO_PARAMETERS = [_Wanted(name="predict")], _Parameters()


def _reference(request: Request) -> str:
    """A version may also be an alias."""
    parts = request.scope["path_params"]
    name, version = parts["name"], parts.get("version")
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
    return await answer(request, parse)


def parse(request: Request, body: bytes) -> Call:
    n_json_bytes = _json_length(request, body)
    parsed = _Infer.parse(parse_object(body[:n_json_bytes], True, _ROWS_AT, may_be_flat=True))
    arrays, start = [], n_json_bytes
    for tensor in parsed.inputs:
        size = tensor.binary_size if tensor.parameters else None
        arrays.append(tensor.read(None if size is None else memoryview(body)[start : (start := start + size)]))
    if start < len(body):
        cure = "Check each binary_data_size."
        raise RequestError(f"The body has {len(body) - start} bytes that belong to no input. {cure}")
    wanted, parameters, is_light = parsed.outputs or _DEFAULT_WANTED, parsed.parameters or _NO_PARAMETERS, True
    for output in parsed.outputs or ():
        if output.name not in DEFAULT_OUTPUTS + OTHER_OUTPUTS:
            choices = listing(DEFAULT_OUTPUTS + OTHER_OUTPUTS)
            raise ParameterError(f"There is no output {quote(output.name)}. Use {choices}.", "outputs")
        is_light &= output.name not in ("leaf", "treeshap_output")
    reply = partial(_reply, parsed.id, wanted, parameters, service_of(request).settings.protocol_output)
    return Call(_reference(request), _rows(parsed, parameters, arrays), reply, parameters.categories, is_light)


def _json_length(request: Request, body: bytes) -> int:
    stated = header_of(request, _JSON_LENGTH)
    if stated is None:
        return len(body)
    if not (stated.isdigit() and len(stated) < 20 and 0 < int(stated) <= len(body)):
        problem = f"Inference-Header-Content-Length is {quote(stated.decode('latin-1'))}."
        raise RequestError(f"{problem} Give the number of bytes of JSON that start the body.")
    return int(stated)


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
) -> Reply:
    outputs, binaries = [], []
    for output in wanted:
        own_choice = output.parameters and output.parameters.binary_data
        as_binary = parameters.binary_data_output if own_choice is None else bool(own_choice)
        described, binary = write_tensor(output.name, _output(output.name, meaning, scoring), as_binary)
        outputs.append(described)
        if as_binary:
            binaries.append(binary)
    name, number = scoring.version[:2]
    text = to_json({"model_name": name, "model_version": str(number), "id": request_id or "", "outputs": outputs})
    if not binaries:
        return text
    return Response(b"".join([text, *binaries]), 200, {JSON_LENGTH: str(len(text))}, "application/octet-stream")


def _output(name: str, meaning: str, scoring: Scoring) -> Array:
    if name == "treeshap_output":
        return scoring.explain()
    if name == "predict_proba":
        if scoring.model.classes is None:
            raise ParameterError("This model has no classes, so it has no probabilities. Ask for 'predict'.", "outputs")
        values = scoring.predict("value")
        return np.column_stack([1 - values, values]) if values.ndim == 1 else values
    output: Any = name if name in OTHER_OUTPUTS else meaning if scoring.model.schema.classes else "value"
    values = scoring.predict(output)
    if name == "output__0" and values.dtype.kind in "fiub":
        values = values.astype(np.float32)
    return values[:, None] if values.ndim == 1 and name != "output-0" else values
