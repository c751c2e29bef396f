"""Probes, under each protocol's name for them, and metrics."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST

from treekiln.service.errors import NotReadyError
from treekiln.service.replies import json_reply
from treekiln.service.state import ServiceParameter

probes, router = APIRouter(tags=["operations"]), APIRouter(tags=["operations"])


@probes.get("/healthz")
@probes.get("/v2/health/live")
async def is_alive() -> Response:
    return json_reply({"status": "ok", "live": True})


@probes.get("/readyz")
@probes.get("/v2/health/ready")
@probes.get("/ping")
@probes.get("/health")
async def is_ready(service: ServiceParameter) -> Response:
    """503 until the live models are warm."""
    if not service.registry.is_warm:
        raise NotReadyError("The live models are still being loaded. Retry shortly.")
    return json_reply({"status": "ok", "live": True, "ready": True})


@router.get("/metrics", response_class=Response)
def metrics(service: ServiceParameter) -> Response:
    """For Prometheus, summed over the server's processes."""
    return Response(service.metrics.scrape(service.registry.current()), media_type=CONTENT_TYPE_LATEST)
