"""One pass over a table on Dask, whole or split by time, for a job or for a push."""

from __future__ import annotations

from collections.abc import Callable
from threading import Event
from typing import TYPE_CHECKING, Any

import sketchcore_workers as workers
from sketchcore.sketching import Sketch, Spec
from sketchcore.storage import ByPeriod
from sketchcore.tables import Table
from sketchcore_service.schemas import Splitting

if TYPE_CHECKING:
    from distributed import Client


def sketch_table(
    table: Table,
    spec: Spec,
    split: Splitting,
    client: Client | None,
    progress: Callable[[int, int], None] | None,
    cancel: Event | None = None,
) -> Sketch | ByPeriod:
    run: dict[str, Any] = {"client": client, "progress": progress, "cancel": cancel}
    if split.time_column is None:
        return workers.sketch(table, spec, **run)
    return workers.sketch_by_time(
        table, spec, column=split.time_column, period=split.period, zone=split.zone, **run
    )
