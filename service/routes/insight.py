"""Look into a table, a job, a model and the traffic. None of these routes changes anything."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response

from treekiln.preview import Preview, preview
from treekiln.service import openapi
from treekiln.service.bodies import read_body
from treekiln.service.insights import CurvesReply, DiagnosisReply, TrafficReply
from treekiln.service.prediction import find_model
from treekiln.service.replies import json_reply
from treekiln.service.routes.models import Ref
from treekiln.service.settings import MIB
from treekiln.service.state import Service, ServiceParameter
from treekiln.tree_view import TreeView, view_tree

MAX_TREE_LEVELS = 10
_TABLE = {"requestBody": openapi.table_body()}

router = APIRouter()


@router.post("/tables/preview", tags=["train"], response_model=Preview, openapi_extra=_TABLE)
async def preview_table(request: Request, service: ServiceParameter) -> Response:
    """What training would make of each column, judged by the table's first rows. Nothing is stored."""
    return await _answer_from_table(request, service, lambda table: preview(table).model_dump())


@router.get("/train/{job_id}/curves", tags=["train"], response_model=CurvesReply)
def job_curves(service: ServiceParameter, job_id: str) -> Response:
    """The training and validation loss so far, for each stage of the job."""
    return json_reply({"curves": service.jobs.curves(job_id)})


@router.get("/models/{ref}/trees/{tree}", tags=["models"], response_model=TreeView)
async def show_tree(
    service: ServiceParameter,
    ref: Ref,
    tree: Annotated[int, Path(examples=[0], description="Counted from 0.")],
    root: Annotated[int, Query(description="The id of the split to start from.")] = 0,
    levels: Annotated[int, Query(ge=1, le=MAX_TREE_LEVELS, description="Levels of splits to show.")] = 4,
) -> Response:
    """One tree, or a part of it."""
    _, model = await find_model(service, ref)
    view = await service.admission.run(view_tree, model.forest, model.schema, tree, root, levels)
    return json_reply(view.model_dump())


@router.post("/models/{ref}/diagnosis", tags=["models"], response_model=DiagnosisReply, openapi_extra=_TABLE)
async def diagnose_model(
    request: Request,
    service: ServiceParameter,
    ref: Ref,
    target: Annotated[str | None, Query(description="The labels' column, if it is not the model's own.")] = None,
) -> Response:
    """Metrics on the first rows of a labelled table, with a classifier's reliability or a regressor's residuals."""
    _, model = await find_model(service, ref)

    def check(table: bytes) -> dict[str, Any]:
        from treekiln.checkup import check_up  # Arrow is slow to load.

        return check_up(model, table, target, threads=1)

    return await _answer_from_table(request, service, check)


@router.get("/traffic", tags=["operations"], response_model=TrafficReply)
def traffic(service: ServiceParameter) -> Response:
    """Each model's requests since the server started, summed over its versions and the server's processes."""
    return json_reply(service.metrics.traffic(service.registry.current()))


async def _answer_from_table(request: Request, service: Service, look_at: Callable[[bytes], Any]) -> Response:
    def answer(table: bytes) -> Response:
        from treekiln.core.tables.unpacked_size import check_unpacked_size  # Arrow is slow to load.

        check_unpacked_size(table, service.settings.max_request_mb * MIB)
        return json_reply(look_at(table))

    with service.admission.holding() as reserve:
        return await service.admission.run(answer, await read_body(request, reserve))
