"""Extending a collection's spec, and the summaries that sites send for that."""

from __future__ import annotations

from fastapi import APIRouter

from sketchcore.sketching import Spec, Summary, additions
from sketchcore.storage import Collection, Name
from sketchcore_service.schemas import Extension, ExtensionRequest, SpecFile, SummaryFile
from sketchcore_service.server.access import Admin, Anyone, Writer
from sketchcore_service.server.limits import require_usable
from sketchcore_service.server.runtime import Runtime, Service

router = APIRouter(prefix="/collections/{name}", tags=["specs"])


@router.get("/spec/versions")
def list_versions(service: Service, caller: Anyone, name: Name) -> list[Extension]:
    """Say what each version of the spec has added, from the first on."""
    specs = caller.open(service.store, name).versions
    pairs = zip([specs[0], *specs], specs, strict=False)
    return [Extension(added=additions(old, new), fingerprint=new.fingerprint) for old, new in pairs]


@router.put("/spec")
def put_spec(service: Service, _: Admin, name: Name, spec: SpecFile) -> Extension:
    """Take an extension of the collection's spec as its latest version."""
    return _extend(service, service.store.collection(name), spec)


def _extend(service: Runtime, collection: Collection, spec: Spec) -> Extension:
    require_usable(spec, service.settings)
    return Extension(added=collection.extend(spec), fingerprint=collection.spec.fingerprint)


@router.post("/spec")
async def extend_spec(
    service: Service, caller: Admin, name: Name, asked: ExtensionRequest
) -> Extension:
    """Rename columns, and then add what a table under the data root, or some summaries, need.

    With neither, and nothing to rename, the summaries that the sites have sent are used up.
    """

    def work() -> Extension:
        collection = service.store.collection(name)
        sent = (
            {} if asked.source or asked.summaries or asked.rename else collection.summaries.every()
        )
        spec = collection.spec.rename(asked.rename)
        if asked.source is not None:
            table = service.root.open(asked.source, spec.reading(asked.read) or asked.read)
            with service.root.relative_errors():
                spec = spec.extend(table, asked.columns)
        if summaries := [*asked.summaries, *sent.values()]:
            spec = spec.extend(summaries, asked.columns)
        extension = _extend(service, collection, spec)
        for site in sent:
            collection.summaries.delete(site)
        return extension

    return await service.rows.run(work, caller.owner)


@router.put("/sites/{site}/summary", status_code=204)
def send_summary(
    service: Service, caller: Writer, name: Name, site: Name, summary: SummaryFile
) -> None:
    """Leave a summary of a site's table, from which the admin can extend the spec."""
    caller.require_site(site)
    caller.open(service.store, name).summaries.put(site, summary)


@router.get("/summaries")
def list_summaries(service: Service, _: Admin, name: Name) -> dict[str, Summary]:
    """Give the summaries that sites have sent, and that no extension has used yet."""
    return service.store.collection(name).summaries.every()
