"""Saved monitors and their alarms.

They tell of windows and sites apart, which a site's token may not see of others. It can put the
same questions about its own rows to `drift`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from sketchcore.errors import TaskError
from sketchcore.monitoring import DriftHistory
from sketchcore.storage import Alarm, Monitor, MonitorSettings, Name
from sketchcore_service.schemas.monitors import (
    AlarmPage,
    Alarms,
    HistorySpan,
    MonitorList,
    NewNormal,
)
from sketchcore_service.server import watching
from sketchcore_service.server.access import Admin, CollectionView, Reader, Viewer
from sketchcore_service.server.runtime import Service
from sketchcore_service.server.windows import MAX_WINDOWS

router = APIRouter(prefix="/collections/{name}", tags=["monitors"])


@router.get("/monitors")
def list_monitors(service: Service, _: Reader, name: Name) -> MonitorList:
    """List the collection's monitors, and the names of the webhooks that they can use."""
    monitors = service.store.collection(name).monitors.all()
    return MonitorList(
        monitors=monitors, webhooks=service.webhooks.names, gone=service.webhooks.gone
    )


@router.put("/monitors/{monitor}", response_model=Monitor)
async def save_monitor(
    _: Admin, view: Viewer, monitor: Name, settings: MonitorSettings
) -> Response:
    """Make or replace a monitor. The alarms of past windows are listed, and not sent."""
    return await _save(view, monitor, lambda: settings)


@router.patch("/monitors/{monitor}", response_model=Monitor)
async def edit_monitor(_: Admin, view: Viewer, monitor: Name, changes: dict[str, Any]) -> Response:
    """Change the given settings. A null resets one, and a new reference replaces the old."""
    return await _save(
        view,
        monitor,
        lambda: watching.edited(view.collection.monitors.get(monitor).settings, changes),
    )


@router.post("/monitors/{monitor}/normal", response_model=Monitor)
async def accept_normal(_: Admin, view: Viewer, monitor: Name, normal: NewNormal) -> Response:
    """Accept a deliberate change: the windows from `start` on become the reference."""

    def settings() -> MonitorSettings:
        collection = view.collection
        return watching.with_new_normal(collection, collection.monitors.get(monitor), normal.start)

    return await _save(view, monitor, settings)


async def _save(
    view: CollectionView, monitor: str, make: Callable[[], MonitorSettings]
) -> Response:
    def work() -> Monitor:
        collection, webhooks, settings = view.collection, view.service.webhooks.names, make()
        watching.require_valid(collection, settings, webhooks)
        watching.evaluate(collection, collection.monitors.save(monitor, settings), webhooks)
        return collection.monitors.get(monitor)

    return await view.heavy(work)


@router.get("/monitors/{monitor}")
def get_monitor(service: Service, _: Reader, name: Name, monitor: Name) -> Monitor:
    """Give a monitor's settings, how far it has checked, and its warnings."""
    return service.store.collection(name).monitors.get(monitor)


@router.delete("/monitors/{monitor}", status_code=204)
def delete_monitor(service: Service, _: Admin, name: Name, monitor: Name) -> None:
    """Delete a monitor, with its alarms and any notices that have not been sent."""
    service.store.collection(name).monitors.delete(monitor)


@router.get("/monitors/{monitor}/history", response_model=DriftHistory)
async def monitor_history(
    _: Reader, view: Viewer, monitor: Name, span: Annotated[HistorySpan, Query()]
) -> Response:
    """Give every check's values and limits, for the latest 1,000 closed windows at most."""

    def work() -> DriftHistory:
        collection = view.collection
        drift = watching.closed_windows(collection, collection.monitors.get(monitor))
        chosen = [
            each
            for each in drift.selected
            if (span.start or each[0]) <= each[0] < (span.end or each[1])
        ]
        if not chosen:
            raise TaskError("The monitor has no closed window in this time. Widen it, or add rows.")
        return drift.history(chosen[-MAX_WINDOWS:])

    return await view.heavy(work)


@router.get("/alarms")
def list_alarms(
    service: Service, _: Reader, name: Name, page: Annotated[AlarmPage, Query()]
) -> Alarms:
    """List the alarms, the latest window first."""
    monitors = service.store.collection(name).monitors
    if page.monitor:
        monitors.get(page.monitor)  # Finds a misspelling.
    alarms = [
        alarm
        for alarm in monitors.alarms()
        if page.monitor in (None, alarm.monitor) and page.state in (None, alarm.state)
    ]
    return Alarms(total=len(alarms), alarms=alarms[page.offset : page.offset + page.limit])


@router.post("/alarms/{id}/acknowledge")
def acknowledge_alarm(service: Service, _: Admin, name: Name, id: Name) -> Alarm:
    """Mark an open alarm as seen. It then no longer counts as open."""
    return service.store.collection(name).monitors.acknowledge(id)
