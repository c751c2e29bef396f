"""/models: list, describe, upload, download, promote and delete."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response

from treekiln.service import openapi
from treekiln.service.bodies import merge_fields, parse_object, read_body
from treekiln.service.messages import AliasRequest, DeleteReply, FileOptions, ModelList, VersionReply
from treekiln.service.references import LIVE, check_name, parse_reference
from treekiln.service.registry import Registry
from treekiln.service.replies import json_reply
from treekiln.service.store import Entry, Version

router = APIRouter(tags=["models"])


async def _registry(request: Request) -> Registry:
    registry: Registry = request.app.state.registry
    return registry


Models = Annotated[Registry, Depends(_registry)]
Name = Annotated[str, Path(examples=[openapi.EXAMPLE_NAME])]
Ref = Annotated[str, Path(examples=[openapi.EXAMPLE_NAME], description="name, name:3, name@alias or name@latest")]


def _summary(entry: Entry, version: Version) -> dict[str, Any]:
    pointers = {"live": entry.aliases[LIVE], "latest": max(entry.versions), "aliases": entry.aliases}
    return {"name": version.name, "version": version.number, **pointers, "created": version.created, **version.summary}


@router.get("/models", response_model=ModelList)
async def list_models(registry: Models) -> Response:
    """Each model's live version."""
    entries = [entry for _, entry in sorted(registry.store.entries.items())]
    return json_reply({"models": [_summary(entry, entry.versions[entry.aliases[LIVE]]) for entry in entries]})


@router.get("/models/{ref}", response_model=VersionReply)
def describe_model(registry: Models, ref: Ref) -> Response:
    version = registry.store.resolve(parse_reference(ref))
    entry = registry.store.entry(version.name)
    versions = [{"version": each.number, "created": each.created, **each.summary} for each in entry.versions.values()]
    return json_reply({**_summary(entry, version), **registry.load(version).describe(), "versions": versions})


@router.get("/models/{ref}/file", response_class=Response)
def download_model(registry: Models, ref: Ref) -> Response:
    version = registry.store.resolve(parse_reference(ref))
    headers = {"Content-Disposition": f'attachment; filename="{version.name}-{version.number}.tkm"'}
    return Response(registry.load(version).to_bytes(), headers=headers, media_type="application/octet-stream")


@router.post(
    "/models/{name}",
    status_code=201,
    response_model=VersionReply,
    openapi_extra={"parameters": openapi.query_of([FileOptions]), "requestBody": openapi.file_body()},
)
async def upload_model(request: Request, registry: Models, name: Name) -> Response:
    """Store a .tkm, LightGBM, XGBoost, CatBoost or ONNX file as the next version. The first becomes live."""
    options = FileOptions.parse(merge_fields(request.query_params.multi_items()))
    check_name(name)
    content = await read_body(request, "max_upload_mb")
    version = await asyncio.to_thread(registry.add, name, content, options.promote, options.force, options.rounds)
    return json_reply(_summary(registry.store.entry(name), version), 201)


@router.put(
    "/models/{name}/aliases/{alias}",
    response_model=VersionReply,
    openapi_extra={
        "parameters": [{"name": "force", "in": "query", "schema": {"type": "boolean"}}],
        "requestBody": openapi.body_of(AliasRequest.model_json_schema(), {"version": 1}),
    },
)
async def set_alias(
    request: Request, registry: Models, name: Name, alias: Annotated[str, Path(examples=[LIVE])]
) -> Response:
    """Point an alias at a version. Moving `live` promotes or rolls back."""
    fields = parse_object(await read_body(request))
    wanted = AliasRequest.parse(merge_fields(request.query_params.multi_items(), fields.items()))
    version = await asyncio.to_thread(registry.set_alias, name, alias, wanted.version, wanted.force)
    return json_reply(_summary(registry.store.entry(name), version))


@router.delete("/models/{name}/aliases/{alias}", status_code=204)
def remove_alias(registry: Models, name: Name, alias: str) -> None:
    registry.remove_alias(name, alias)


@router.delete("/models/{ref}", response_model=DeleteReply)
def delete_model(registry: Models, ref: Ref, everything: Annotated[bool, Query(alias="all")] = False) -> Response:
    """Delete `name:3`, unless an alias points to it, or every version of a bare name with `all=true`."""
    reference = parse_reference(ref)
    deleted = [version.number for version in registry.remove(reference, everything)]
    entry = registry.store.entries.get(reference.name)
    return json_reply({"name": reference.name, "deleted": deleted, "live": entry and entry.aliases[LIVE]})
