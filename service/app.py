"""The FastAPI application: routes, the access guard, and every error in one shape."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from treekiln.core.errors import TreekilnError, quote
from treekiln.service.access import AccessGuard
from treekiln.service.errors import RequestError
from treekiln.service.jobs import Jobs
from treekiln.service.messages import ErrorReply, explain_invalid
from treekiln.service.registry import Registry
from treekiln.service.replies import error_reply, json_reply
from treekiln.service.routes import models, predict, train
from treekiln.service.settings import Settings

_DESCRIPTION = "Train, compile and serve gradient-boosted trees. Try the example of `POST /train`, then of `/predict`."
_REFUSALS: dict[int | str, dict[str, Any]] = {"4XX": {"model": ErrorReply, "description": "The cause and the cure."}}


def create_app(settings: Settings, registry: Registry, key: bytes | None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.jobs = Jobs(registry, settings.max_queued_jobs)
        yield
        await app.state.jobs.close()

    app = FastAPI(
        title="treekiln", version=version("treekiln"), description=_DESCRIPTION, lifespan=lifespan, redoc_url=None
    )
    app.state.settings, app.state.registry = settings, registry
    shows_key_field = [] if key is None else [Depends(HTTPBearer(auto_error=False))]  # The guard does the checking.
    for routes in (train, predict, models):
        app.include_router(routes.router, responses=_REFUSALS, dependencies=shows_key_field)
    app.get("/healthz", tags=["probes"])(_healthy)
    app.get("/readyz", tags=["probes"])(_healthy)
    app.get("/", include_in_schema=False)(lambda: RedirectResponse("docs"))
    for kind in (TreekilnError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(AccessGuard, key=key)
    return app


async def _healthy() -> dict[str, str]:
    """The server answers nothing until its live models are warm."""
    return {"status": "ok"}


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, TreekilnError):
        return error_reply(error)
    if isinstance(error, RequestValidationError):  # Its locations start with "query" or "path".
        return error_reply(explain_invalid([{**each, "loc": each["loc"][1:]} for each in error.errors()], {}))
    if isinstance(error, HTTPException):
        message = f"There is no route {request.method} {quote(request.scope['path'])}. /docs lists the routes."
        body = {"error": message, "code": str(error.detail).lower().replace(" ", "_")}
        return json_reply(body, error.status_code, dict(error.headers or {}))
    return error_reply(RequestError("The connection closed before the body had arrived. Send it again."))
