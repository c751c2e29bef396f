"""/train: start, follow and cancel training jobs."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from treekiln.core.params import Params
from treekiln.service import openapi
from treekiln.service.bodies import MAX_LINE_BYTES, check_size, is_json, is_json_lines, spool_body
from treekiln.service.errors import HEADERS, status_of
from treekiln.service.jobs import ENDED, Jobs, Status, too_late_to_cancel
from treekiln.service.messages import JobList, JobReply, TrainingRows, TrainOptions
from treekiln.service.references import parse_reference
from treekiln.service.replies import json_reply, to_json
from treekiln.service.state import Service, ServiceParameter
from treekiln.service.training_orders import read_order

POLL_S = 0.03

router = APIRouter(tags=["train"])


@router.post(
    "/train",
    status_code=202,
    response_model=JobReply,
    responses={201: {"model": JobReply, "description": "With `wait`, the job has succeeded."}},
    openapi_extra={
        "parameters": openapi.query_of([TrainOptions, Params], name=openapi.EXAMPLE_NAME, target="churned", wait=True),
        "requestBody": openapi.training_body(TrainingRows, TrainOptions, Params),
    },
)
async def train(request: Request, service: ServiceParameter) -> Response:
    """Train a model on a table file or on JSON rows, and store it as the name's next version."""
    table = await asyncio.to_thread(service.jobs.new_table)
    try:
        await spool_body(request, table)
        with table.open("rb") as file:
            if has_json := is_json(request, head := file.read(MAX_LINE_BYTES)) and not is_json_lines(request, head):
                check_size(request, table.stat().st_size, "max_request_mb")
        options, order = await service.admission.run(read_order, request.query_params.multi_items(), table, has_json)
        if options.init_model is not None:
            order["arguments"]["init_model"] = await asyncio.to_thread(_file_of, service, options.init_model)
        plan = {"order": order, **options.model_dump(include={"name", "promote", "force"})}
        status = await asyncio.to_thread(service.jobs.submit, table, options.name, plan)
    except BaseException:
        table.unlink(missing_ok=True)
        raise
    if not options.wait:
        return json_reply(status, 202, {"Location": f"/train/{status['id']}"})
    status = await _outcome(service.jobs, status["id"])
    http_status = 201 if status["state"] == "succeeded" else status_of(status["code"])
    return json_reply(status, http_status, HEADERS.get(http_status))


def _file_of(service: Service, reference: str) -> str:
    """The version is settled now, whatever happens to its alias while the job waits."""
    return str(service.registry.current().resolve(parse_reference(reference)).path)


@router.get("/train", response_model=JobList)
def list_jobs(service: ServiceParameter) -> Response:
    """The last jobs, newest first."""
    return json_reply({"jobs": service.jobs.all()})


@router.get("/train/{job_id}", response_model=JobReply)
def get_job(service: ServiceParameter, job_id: str) -> Response:
    return json_reply(service.jobs.get(job_id))


@router.get("/train/{job_id}/events", response_class=StreamingResponse)
def follow_job(service: ServiceParameter, job_id: str) -> Response:
    """Server-sent events, each the job's status. The stream ends with the job."""
    service.jobs.get(job_id)
    events = (b"data: " + to_json(status) + b"\n\n" async for status in _statuses(service.jobs, job_id))
    return StreamingResponse(events, media_type="text/event-stream", headers={"Cache-Control": "no-store"})


@router.delete("/train/{job_id}", response_model=JobReply)
async def cancel_job(service: ServiceParameter, job_id: str) -> Response:
    await asyncio.to_thread(service.jobs.cancel, job_id)
    status = await _outcome(service.jobs, job_id)
    if status["state"] != "cancelled":
        raise too_late_to_cancel(status["state"])
    return json_reply(status)


async def _statuses(jobs: Jobs, job_id: str) -> AsyncIterator[Status]:
    """The status now and after each change. Another process may be running the job, so it is polled."""
    last = None
    while last is None or last["state"] not in ENDED:
        if (status := await asyncio.to_thread(jobs.get, job_id)) != last:
            yield (last := status)
        else:
            await asyncio.sleep(POLL_S)


async def _outcome(jobs: Jobs, job_id: str) -> Status:
    async for status in _statuses(jobs, job_id):
        last = status
    return last
