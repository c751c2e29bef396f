"""/models: list, describe, upload, download, promote, roll back and delete."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response

from treekiln.core.memory import release_freed_memory
from treekiln.service import openapi
from treekiln.service.bodies import merge_fields, parse_object, read_body
from treekiln.service.catalog import Entry, Version
from treekiln.service.errors import ReadOnlyError
from treekiln.service.messages import AliasRequest, DeleteReply, FileOptions, ModelList, VersionReply
from treekiln.service.references import LIVE, check_name, parse_reference
from treekiln.service.replies import json_reply
from treekiln.service.state import ServiceParameter

router = APIRouter(tags=["models"])

Name = Annotated[str, Path(examples=[openapi.EXAMPLE_NAME])]
Alias = Annotated[str, Path(examples=[LIVE])]
Ref = Annotated[str, Path(examples=[openapi.EXAMPLE_NAME], description="name, name:3, name@alias or name@latest")]


def _summary(entry: Entry, version: Version) -> dict[str, Any]:
    pointers = {"live": entry.aliases[LIVE], "latest": max(entry.versions), "aliases": entry.aliases}
    return {"name": version.name, "version": version.number, **pointers, "created": version.created, **version.summary}


@router.get("/models", response_model=ModelList)
def list_models(service: ServiceParameter) -> Response:
    """Each model's live version."""
    return json_reply({"models": [_summary(entry, entry.live) for entry in service.registry.current().values()]})


@router.get("/models/{ref}", response_model=VersionReply)
def describe_model(service: ServiceParameter, ref: Ref) -> Response:
    registry, catalog = service.registry, service.registry.current()
    version = catalog.resolve(parse_reference(ref))
    entry = catalog[version.name]
    versions = [{"version": each.number, "created": each.created, **each.summary} for each in entry.versions.values()]
    lists = {"versions": versions, "history": registry.store.history(version.name)}
    return json_reply({**_summary(entry, version), **registry.load(version).describe(), **lists})


@router.get("/models/{ref}/file", response_class=Response)
def download_model(service: ServiceParameter, ref: Ref) -> Response:
    version = service.registry.current().resolve(parse_reference(ref))
    headers = {"Content-Disposition": f'attachment; filename="{version.name}-{version.number}.tkm"'}
    return Response(service.registry.load(version).to_bytes(), headers=headers, media_type="application/octet-stream")


@router.post(
    "/models/{name}",
    status_code=201,
    response_model=VersionReply,
    openapi_extra={"parameters": openapi.query_of([FileOptions]), "requestBody": openapi.file_body()},
)
async def upload_model(request: Request, service: ServiceParameter, name: Name) -> Response:
    """Store a .tkm, LightGBM, XGBoost, CatBoost or ONNX file as the next version. The first becomes live."""
    if service.settings.read_only:
        raise ReadOnlyError
    options = FileOptions.parse(merge_fields(request.query_params.multi_items()))
    check_name(name)
    with service.admission.holding() as reserve:
        content = await read_body(request, reserve, "max_model_mb")
        added = await asyncio.to_thread(service.changes.add, name, content, **options.model_dump())
    await asyncio.to_thread(release_freed_memory)
    return json_reply(_summary(*added), 201)


@router.put(
    "/models/{name}/aliases/{alias}",
    response_model=VersionReply,
    openapi_extra={
        "parameters": [{"name": "force", "in": "query", "schema": {"type": "boolean"}}],
        "requestBody": openapi.body_of(AliasRequest.model_json_schema(), {"version": 1}),
    },
)
async def move_alias(request: Request, service: ServiceParameter, name: Name, alias: Alias) -> Response:
    """Point an alias at a version. Moving `live` promotes it."""
    with service.admission.holding() as reserve:
        fields = await service.admission.run(parse_object, await read_body(request, reserve))
    wanted = AliasRequest.parse(merge_fields(request.query_params.multi_items(), fields.items()))
    moved = await asyncio.to_thread(service.changes.move_alias, name, alias, wanted.version, wanted.force)
    return json_reply(_summary(*moved))


@router.post("/models/{name}/aliases/{alias}/rollback", response_model=VersionReply)
def roll_back(service: ServiceParameter, name: Name, alias: Alias, force: bool = False) -> Response:
    """Undo the alias's last move. Repeating it goes further back."""
    return json_reply(_summary(*service.changes.roll_back(name, alias, force)))


@router.delete("/models/{name}/aliases/{alias}", status_code=204)
def remove_alias(service: ServiceParameter, name: Name, alias: str) -> None:
    service.changes.remove_alias(name, alias)


@router.delete("/models/{ref}", response_model=DeleteReply)
def delete_model(
    service: ServiceParameter, ref: Ref, everything: Annotated[bool, Query(alias="all")] = False
) -> Response:
    """Delete `name:3`, unless an alias points to it, or every version of a bare name with `all=true`."""
    reference = parse_reference(ref)
    deleted = [version.number for version in service.changes.remove(reference, everything)]
    entry = service.registry.catalog.get(reference.name)
    return json_reply({"name": reference.name, "deleted": deleted, "live": entry and entry.aliases[LIVE]})
