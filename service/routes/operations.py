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
    """503 until the live models are warm, and while none of them can be opened."""
    registry = service.registry
    if not registry.is_warm:
        raise NotReadyError("The live models are still being loaded. Retry shortly.")
    if registry.serves_nothing:  # A server that is not ready gets no other request that would find a restored file.
        await service.admission.run(registry.warm)
        if registry.serves_nothing:
            raise NotReadyError("No live model can be opened; the log says why. Restore one, or promote another.")
    return json_reply({"status": "ok", "live": True, "ready": True})


@router.get("/metrics", response_class=Response)
def metrics(service: ServiceParameter) -> Response:
    """For Prometheus, summed over the server's processes."""
    return Response(service.metrics.scrape(service.registry.current()), media_type=CONTENT_TYPE_LATEST)
