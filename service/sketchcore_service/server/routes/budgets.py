"""What a site has spent of its privacy budget."""

from __future__ import annotations

from fastapi import APIRouter

from sketchcore.storage import Budget, Name
from sketchcore_service.server.access import Anyone
from sketchcore_service.server.runtime import Service

router = APIRouter(tags=["contributions"])


@router.get("/collections/{name}/sites/{site}/budget")
def get_budget(service: Service, caller: Anyone, name: Name, site: Name) -> Budget:
    """Give a site's privacy allowance, and what it has spent in all or in each period."""
    collection = caller.open(service.store, name)
    if caller.role == "site":
        caller.require_site(site)
    return collection.budget(site)
