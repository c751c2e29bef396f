"""/playground: the trainer at work on small generated data. The same knobs always give the same result."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ValidationError

from treekiln.playground import messages
from treekiln.service import openapi
from treekiln.service.bodies import merge_fields
from treekiln.service.messages import explain_invalid
from treekiln.service.state import ServiceParameter

router = APIRouter(prefix="/playground", tags=["playground"])


def _add_experiment(name: str, knobs: type[messages.Knobs], result: type[BaseModel]) -> None:
    query = {"parameters": openapi.query_of([knobs], **knobs().model_dump())}

    @router.get(f"/{name}", name=name, description=result.__doc__, response_model=result, openapi_extra=query)
    async def run(request: Request, service: ServiceParameter) -> Response:
        try:
            given = knobs.model_validate(merge_fields(request.query_params.multi_items()))
        except ValidationError as error:
            raise explain_invalid(error.errors(include_url=False), knobs.model_fields) from None
        return Response(await service.playground.run(given), media_type="application/json")


_add_experiment("boosting", messages.BoostingKnobs, messages.BoostingResult)
_add_experiment("growth", messages.GrowthKnobs, messages.GrowthResult)
_add_experiment("binning", messages.BinningKnobs, messages.BinningResult)
_add_experiment("goss", messages.GossKnobs, messages.GossResult)
_add_experiment("bundles", messages.BundleKnobs, messages.BundleResult)
