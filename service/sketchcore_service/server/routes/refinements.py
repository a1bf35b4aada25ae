"""Refining a model: with updates or a source in one request, or over the sites in rounds."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any, Self

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import Base64Bytes, Field, model_validator

import sketchcore as sc
import sketchcore_workers as workers
from sketchcore.decoding import keeping_coresets
from sketchcore.refinement import MAX_PASSES, Phase, add_files
from sketchcore.storage import (
    NO_NOISE,
    Collection,
    Message,
    Name,
    NotFoundError,
    PolicyError,
    RoundsPlan,
    RoundsStatus,
    StoreError,
    no_such_refinement,
)
from sketchcore.tables import ReadOptions, Table
from sketchcore.tasks import AnyModel, Model
from sketchcore.threads import stopping_point
from sketchcore_service.schemas import Question, Source
from sketchcore_service.server.access import Admin, Caller, CollectionView, Viewer, Writer
from sketchcore_service.server.monitoring import logger
from sketchcore_service.server.problems import capture_warnings, warnings_header
from sketchcore_service.server.uploads import binary_body

router = APIRouter(prefix="/collections/{name}", tags=["refinement"])

UPDATE_MEDIA_TYPE = "application/vnd.sketchcore.update"
_REPEATED: dict[int | str, dict[str, Any]] = {
    200: {"model": RoundsStatus, "description": "A repeated request, which changed nothing."}
}

# The refinements whose step a thread of this process is taking. Steps take turns.
_stepping: set[tuple[str, str]] = set()
_stepping_lock, _turn = threading.Lock(), threading.Lock()


class UpdateRequest(Message):
    model: AnyModel
    source: Source = Field(description="A file, folder or glob under the data root.")
    read: ReadOptions = ReadOptions()


class RefineRequest(Question):
    """Give either `updates` or `source`."""

    model: AnyModel
    updates: list[Base64Bytes] | None = Field(
        default=None, min_length=1, max_length=10_000, description="Update files, in base64."
    )
    final: bool = Field(default=False, description="With updates, take no further step.")
    source: Source | None = Field(default=None, description="A table under the data root.")
    read: ReadOptions = ReadOptions()
    passes: Annotated[int, Field(ge=1, le=MAX_PASSES)] | None = Field(
        default=None, description="Over the source. By default 3; a linear model converges."
    )
    check: bool = Field(default=True, description="Check the last step with one more pass.")
    any_count: bool = Field(default=False, description="Take other rows than the sketch's.")

    @model_validator(mode="after")
    def _one_kind_of_data(self) -> Self:
        if (self.updates is None) == (self.source is None) or (self.final and self.source):
            raise ValueError("give either updates, which may be final, or source")
        return self


class StartRequest(RoundsPlan):
    model: AnyModel = Field(description="Decoded from the same selection.")


@contextmanager
def _opened(view: CollectionView, source: str, read: ReadOptions) -> Iterator[tuple[Table, Any]]:
    """Give a table under the data root, and the cluster to read it on."""
    if view.caller.role != "admin":
        raise HTTPException(403, "Reading a source needs a token with the role admin.")
    root, scheduler = view.service.root, view.service.settings.scheduler
    with root.relative_errors(), workers.connect(scheduler) if scheduler else nullcontext() as dask:
        yield root.open(source, view.collection.spec.reading(read) or read), dask


def _require_no_privacy(view: CollectionView) -> None:
    if view.collection.policy.private:
        raise PolicyError(NO_NOISE)


def _stop_if_unwanted(done: int, total: int) -> None:
    stopping_point()


def scored(
    view: CollectionView, source: str, read: ReadOptions, model: Model, choices: dict[str, Any]
) -> sc.Risk:
    """Return a model's risk and metrics on a source under the data root."""
    _require_no_privacy(view)
    with _opened(view, source, read) as (table, client):
        risk = workers.risk(table, model, **choices, client=client, progress=_stop_if_unwanted)
    notes = list(map(view.service.root.shorten, risk.warnings))
    return risk.withholding(view.collection.policy.min_rows).copy_with(warnings=notes)


@router.post(
    "/update", response_class=Response, responses={200: {"content": {UPDATE_MEDIA_TYPE: {}}}}
)
async def update(view: Viewer, _: Admin, request: UpdateRequest) -> Response:
    """Make one pass over a source under the data root, and give the update's file."""

    def work() -> Response:
        _require_no_privacy(view)
        options: dict[str, Any] = {"min_rows": view.collection.policy.min_rows}
        with capture_warnings() as caught, _opened(view, request.source, request.read) as opened:
            options |= {"client": opened[1], "progress": _stop_if_unwanted}
            content = workers.update(opened[0], request.model, **options).to_bytes()
        headers = warnings_header([view.service.root.shorten(str(each)) for each in caught])
        return Response(content, 200, headers, UPDATE_MEDIA_TYPE)

    return await view.heavy(work)


@router.post("/refine", response_model=AnyModel)
async def refine(view: Viewer, request: RefineRequest) -> Response:
    """Refine a model by one step with the sites' updates, or in several passes over a source."""

    def work() -> Model:
        _require_no_privacy(view)
        sketch = view.sketch_for(request.model, request.select)
        if request.source is None:
            files = enumerate(request.updates or (), 1)
            total = add_files(request.model, ((f"Update {at}", content) for at, content in files))
            options = request.model_dump(include={"final", "any_count"})
            return sc.refine(sketch, request.model, total, **options)
        options = request.model_dump(include={"passes", "check", "any_count"})
        with _opened(view, request.source, request.read) as (table, client):
            options |= {"client": client, "progress": _stop_if_unwanted}
            return workers.refine(sketch, request.model, table, **options)

    return await view.heavy(work)


def _driven(collection: Collection, status: RoundsStatus, caller: Caller) -> RoundsStatus:
    """See that any step that is due is being taken, and return what the caller may know.

    Sites poll, so this also resumes a step that a restart cut short.
    """
    key = collection.ref.uid, status.id
    with _stepping_lock:
        if status.state == "stepping" and key not in _stepping:
            _stepping.add(key)
            threading.Thread(target=_step, args=(collection, status.id), daemon=True).start()
    if caller.site is None:
        return status
    if caller.site not in status.sites:
        raise no_such_refinement(status.id)
    select = status.plan.select.copy_with(sites=None, exclude_sites=None)
    layout = status.layout
    if layout and status.plan.by and not status.plan.column_in(collection.spec):
        layout = layout.copy_with(groups=tuple(g * (g == caller.site) for g in layout.groups))
    return status.copy_with(
        layout=layout,
        risk=status.risk and _for_a_site(status.risk),
        sites={caller.site: status.sites[caller.site]},
        plan=status.plan.copy_with(select=select),
        # The cause may name another site, or a rare class.
        error=status.error if status.error in (None, NO_NOISE) else "An admin can see the cause.",
    )


def _for_a_site(risk: sc.Risk) -> sc.Risk:
    """A site could take its own counts from the pool's, and be left with a few of the others'."""
    return risk.copy_with(confusion=None, calibration=[], by=None, groups=None)


def _step(collection: Collection, id: str) -> None:
    try:
        with _turn, capture_warnings(), keeping_coresets(collection.coresets()):
            try:
                collection.rounds.advance(id)
            except (StoreError, NotFoundError):
                raise
            except Exception:
                logger.exception("fault")
                collection.rounds.fail(id, "The step hit a fault, which the service's log records.")
    except sc.SketchError as error:  # The next request tries again.
        logger.error("store", extra={"fields": {"detail": str(error)}})
    finally:
        with _stepping_lock:
            _stepping.discard((collection.ref.uid, id))


@router.put("/refinements/{id}", status_code=201, response_model=RoundsStatus, responses=_REPEATED)
async def start_refinement(view: Viewer, _: Admin, id: Name, request: StartRequest) -> Response:
    """Start refining a model over the selected sites, each of which then answers the rounds."""
    plan = RoundsPlan(**{name: getattr(request, name) for name in RoundsPlan.model_fields})

    def work() -> Response:
        status, is_new = view.collection.rounds.start(id, request.model, plan)
        return Response(status.model_dump_json(), 201 if is_new else 200, None, "application/json")

    return await view.heavy(work)


@router.get("/refinements")
def list_refinements(view: Viewer) -> list[RoundsStatus]:
    """List the refinements, newest first. A site is shown those that it takes part in."""
    collection, site = view.collection, view.caller.site
    listed = (each for each in collection.rounds.all()[::-1] if site in (None, *each.sites))
    return [_driven(collection, each, view.caller) for each in listed]


@router.get("/refinements/{id}")
def get_refinement(view: Viewer, id: Name) -> RoundsStatus:
    """Give a refinement's state, its round, and which sites it is waiting for."""
    return _driven(view.collection, view.collection.rounds.status(id), view.caller)


@router.get("/refinements/{id}/model", response_model=AnyModel)
async def get_refined_model(view: Viewer, id: Name) -> Response:
    """Give the model that the current round is about, or the result once it is done."""

    def work() -> Response:
        get_refinement(view, id)
        model = view.collection.rounds.model(id)
        if view.caller.site and (state := model.refinement):
            # A site could subtract its own sums from what the last step set out from and counted.
            risk, held = _for_a_site(state.risk), state.held_out and _for_a_site(state.held_out)
            state = state.copy_with(pending=None, sites=None, dropped=None, rounds=None, risk=risk)
            own = model.risk and _for_a_site(model.risk)
            model = model.copy_with(refinement=state.copy_with(held_out=held), risk=own)
        return Response(model.model_dump_json(), media_type="application/json")

    return await view.light(work)


@router.put(
    "/refinements/{id}/sites/{site}/{phase}",
    status_code=201,
    responses=_REPEATED,
    openapi_extra=binary_body("A public key, a masked update or a seed."),
)
async def answer_round(
    view: Viewer,
    caller: Writer,
    id: Name,
    site: Name,
    phase: Phase,
    request: Request,
    response: Response,
    attempt: Annotated[int, Query(description="The status's `attempt`.")] = 1,
) -> RoundsStatus:
    """Send what the status's `phase` asks of a site. It counts once. Only keys are given out."""
    caller.require_site(site)
    content = await request.body()

    def work() -> tuple[RoundsStatus, bool]:
        get_refinement(view, id)
        status, is_new = view.collection.rounds.receive(id, site, attempt, phase, content)
        return _driven(view.collection, status, caller), is_new

    status, is_new = await view.light(work)
    response.status_code = 201 if is_new else 200
    return status


@router.delete("/refinements/{id}/sites/{site}")
def drop_site(view: Viewer, caller: Admin, id: Name, site: Name) -> RoundsStatus:
    """Go on without a site or, where that would show its sums, end with the model so far."""
    return _driven(view.collection, view.collection.rounds.drop(id, site), caller)


@router.delete("/refinements/{id}")
def cancel_refinement(view: Viewer, _: Admin, id: Name) -> RoundsStatus:
    """End a refinement where it stands, and erase any updates that it holds."""
    return view.collection.rounds.cancel(id)
