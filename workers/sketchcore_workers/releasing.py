"""Private releases. Workers return exact sums, and the noise is added once, here."""

from __future__ import annotations

from datetime import datetime
from threading import Event
from typing import TYPE_CHECKING, Any

from sketchcore.privacy import DEFAULT_DELTA, Release, ReleaseByTime
from sketchcore.sketching import Period, Periods, Sketch, Spec
from sketchcore.tables import ReadOptions
from sketchcore_workers.running import Pass, Progress, fold
from sketchcore_workers.tasks import Work

if TYPE_CHECKING:
    from distributed import Client


def tally_of(run: Pass, job: Release | ReleaseByTime) -> Any:
    """Return the exact sums of a whole table, for `job.finish`."""
    found = fold(run.results(Work(job.request, job.tally)))
    return job.tally([]) if found is None else found


def release(
    source: object,
    spec: Spec,
    *,
    epsilon: float,
    delta: float = DEFAULT_DELTA,
    client: Client | None = None,
    read: ReadOptions | None = None,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Sketch:
    """Do what `sketchcore.release` does on a Dask cluster, which must be the site's own."""
    job = Release.of(spec, epsilon, delta)
    run = Pass.over(source, read, client, progress, cancel)
    return job.finish(tally_of(run, job), run.table.name)


def release_by_time(
    source: object,
    spec: Spec,
    *,
    start: datetime,
    end: datetime,
    column: str,
    period: Period,
    epsilon: float,
    delta: float = DEFAULT_DELTA,
    zone: str = "UTC",
    client: Client | None = None,
    read: ReadOptions | None = None,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Periods:
    """Release every hour, day or month from `start` to `end`, even those that have no rows."""
    each = Release.of(spec, epsilon, delta)
    run = Pass.over(source, read, client, progress, cancel)
    job = ReleaseByTime.of(each, run.table, column, period, zone, (start, end))
    return job.finish(tally_of(run, job), run.table.name)
