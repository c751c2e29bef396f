"""The application: the access check, the routes, and every error in one shape."""

import logging
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from treekiln.core.errors import TreekilnError, quote
from treekiln.service.access import Keys, check_access
from treekiln.service.errors import HEADERS, status_of
from treekiln.service.messages import ErrorReply, explain_invalid
from treekiln.service.prediction import answer
from treekiln.service.replies import json_reply
from treekiln.service.routes import (
    console,
    docs,
    insight,
    invocations,
    models,
    operations,
    playground,
    predict,
    train,
    v1,
    v2,
)
from treekiln.service.shortcuts import parser_for
from treekiln.service.state import SERVICE, Service

_DESCRIPTION = "Train, compile and serve gradient-boosted trees. Try the example of `POST /train`, then of `/predict`."
_REFUSALS: dict[int | str, dict[str, Any]] = {"4XX": {"model": ErrorReply, "description": "The cause and the cure."}}

log = logging.getLogger("treekiln")


def create_app(service: Service, keys: Keys) -> ASGIApp:
    api = FastAPI(
        title="treekiln", version=version("treekiln"), description=_DESCRIPTION, docs_url=None, redoc_url=None
    )
    shows_key_field = [] if keys.full is None else [Depends(HTTPBearer(auto_error=False))]  # It checks nothing.
    for router in (operations.probes, console.router, docs.router):
        api.include_router(router)
    for routes in (train, predict, models, operations, insight, v2, v1, invocations, playground):
        api.include_router(routes.router, responses=_REFUSALS, dependencies=shows_key_field)
    for kind in (TreekilnError, RequestValidationError, HTTPException):
        api.add_exception_handler(kind, _refuse)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await api(scope, receive, send)
        scope[SERVICE] = service
        try:
            check_access(scope, keys)
            parse = parser_for(scope)  # Predictions skip FastAPI's router, which takes longer than they do.
            handler: ASGIApp = api if parse is None else await answer(Request(scope, receive), parse)
        except TreekilnError as error:
            handler = await _refuse(Request(scope), error)
        return await handler(scope, receive, send)

    return app


async def _refuse(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    if isinstance(error, RequestValidationError):  # Its locations start with "query" or "path".
        error = explain_invalid([{**each, "loc": each["loc"][1:]} for each in error.errors()], {})
    if isinstance(error, TreekilnError):
        body, status = error.as_json(), status_of(error.code, path)
        headers = HEADERS.get(status)
    else:
        assert isinstance(error, HTTPException)
        message = f"There is no route {request.method} {quote(path)}. /docs lists the routes."
        body = {"error": message, "code": str(error.detail).lower().replace(" ", "_")}
        status, headers = error.status_code, dict(error.headers or {})
    if path == "/invocations":  # MLflow's names
        body |= {"error_code": body["code"].upper(), "message": body["error"]}
    if body["code"] not in ("not_ready", "overloaded"):  # A log line for each would add to the load.
        fields = {"method": request.method, "path": path[:200], "status": status, "code": body["code"]}
        log.warning("Refused %s %s: %s.", request.method, quote(path), body["code"], extra={"fields": fields})
    return json_reply(body, status, headers)
