"""Collections, and reading their sums."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from sketchcore.sketching import SketchSummary, Spec
from sketchcore.storage import CollectionSummary, Name, NotFoundError, Policy, Selection
from sketchcore_service.schemas import SKETCH_MEDIA_TYPE, Identity, SpecFile
from sketchcore_service.server.access import Admin, Anyone, Viewer
from sketchcore_service.server.limits import require_usable, spec_warnings
from sketchcore_service.server.problems import with_warnings
from sketchcore_service.server.runtime import Service

router = APIRouter(tags=["collections"])


@router.get("/identity")
async def identity(caller: Anyone) -> Identity:
    """Say what the caller's token allows."""
    return Identity(
        role=caller.role,
        site=caller.site,
        collection=caller.collection,
        tokens_required=caller.token is not None,
    )


@router.get("/collections")
def list_collections(service: Service, caller: Anyone) -> list[CollectionSummary]:
    """List the collections that the caller can see."""
    summaries = []
    for name in service.store.names():
        with suppress(NotFoundError, HTTPException):
            summaries.append(get_collection(service, caller, name))
    return summaries


@router.put("/collections/{name}", status_code=201, responses={200: {"model": CollectionSummary}})
def create_collection(
    service: Service,
    _: Admin,
    name: Name,
    spec: SpecFile,
    policy: Annotated[Policy, Query()],
    request: Request,
    response: Response,
) -> CollectionSummary:
    """Create a collection from a spec. Doing so again with the same spec changes nothing."""
    if name not in service.store.names():
        require_usable(spec, service.settings)
    if not service.store.create(name, spec, policy if request.query_params else None):
        response.status_code = 200
    summary = service.store.collection(name).summary()
    return summary.copy_with(warnings=[*summary.warnings, *spec_warnings(spec, service.settings)])


@router.get("/collections/{name}")
def get_collection(service: Service, caller: Anyone, name: Name) -> CollectionSummary:
    """Count the rows and contributions, in all and by site. A site sees no other site listed."""
    return caller.summary(caller.open(service.store, name))


@router.patch("/collections/{name}")
def change_policy(service: Service, _: Admin, name: Name, policy: Policy) -> CollectionSummary:
    """Change the given fields of the policy. A shorter retention erases contributions at once."""
    collection = service.store.collection(name)
    collection.set_policy(**policy.model_dump(exclude_unset=True))
    return collection.summary()


@router.delete("/collections/{name}", status_code=204)
def delete_collection(service: Service, _: Admin, name: Name) -> None:
    """Delete a collection, and erase all that it holds."""
    service.store.delete(name)


@router.get("/collections/{name}/spec", response_model=Spec)
def get_spec(service: Service, caller: Anyone, name: Name) -> Response:
    """Download the spec file."""
    return Response(caller.open(service.store, name).spec.to_json(), media_type="application/json")


@router.get(
    "/collections/{name}/sketch",
    response_class=Response,
    responses={200: {"content": {SKETCH_MEDIA_TYPE: {}}}},
)
async def get_sketch(view: Viewer, selection: Annotated[Selection, Query()]) -> Response:
    """Download the sum of a selection as a sketch file."""
    content = await view.light(lambda: view.sketch(selection).to_bytes())
    return with_warnings(Response(content, media_type=SKETCH_MEDIA_TYPE), view.notes)


@router.get("/collections/{name}/info", response_model=SketchSummary)
async def get_info(view: Viewer, selection: Annotated[Selection, Query()]) -> Response:
    """Give a selection's counts, groups, mean, covariance and range."""
    return with_warnings(await view.light(lambda: view.sketch(selection).summary()), view.notes)
