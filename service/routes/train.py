"""/train: start, follow and cancel training jobs."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from treekiln.core.params import Params
from treekiln.service import openapi
from treekiln.service.bodies import check_size, is_json, spool_body
from treekiln.service.errors import status_of
from treekiln.service.jobs import Jobs
from treekiln.service.messages import JobList, JobReply, TrainingRows, TrainOptions
from treekiln.service.replies import json_reply, to_json
from treekiln.service.training_orders import read_order

router = APIRouter(tags=["train"])


def _jobs(request: Request) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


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
async def train(request: Request) -> Response:
    """Train a model on a table (CSV, Parquet or Arrow) or on JSON rows, and store it as the name's next version."""
    with _jobs(request).upload() as table:
        await spool_body(request, table)
        with table.open("rb") as file:
            if has_json := is_json(request, file.read(1000)):
                check_size(request, table.stat().st_size, "max_request_mb")
        options, order = await asyncio.to_thread(read_order, request.query_params.multi_items(), table, has_json)
        job = _jobs(request).submit(table, options, order)
    if not options.wait:
        return json_reply(job.status, 202, {"Location": f"/train/{job.status['id']}"})
    status = await job.outcome()
    return json_reply(status, 201 if status["state"] == "succeeded" else status_of(status["code"]))


@router.get("/train", response_model=JobList)
async def list_jobs(request: Request) -> Response:
    """The jobs since the server started, newest first."""
    return json_reply({"jobs": [job.status for job in _jobs(request)]})


@router.get("/train/{job_id}", response_model=JobReply)
async def get_job(request: Request, job_id: str) -> Response:
    return json_reply(_jobs(request).get(job_id).status)


@router.get("/train/{job_id}/events", response_class=StreamingResponse)
async def follow_job(request: Request, job_id: str) -> Response:
    """Server-sent events, each the job's status. The stream ends with the job."""
    job = _jobs(request).get(job_id)

    async def events() -> AsyncIterator[bytes]:
        async for status in job.statuses():
            yield b"data: " + to_json(status) + b"\n\n"

    return StreamingResponse(events(), media_type="text/event-stream", headers={"Cache-Control": "no-store"})


@router.delete("/train/{job_id}", response_model=JobReply)
async def cancel_job(request: Request, job_id: str) -> Response:
    return json_reply(await _jobs(request).cancel(_jobs(request).get(job_id)))
