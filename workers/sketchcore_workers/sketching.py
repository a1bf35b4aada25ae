"""The passes that give sketches. For a private one, workers return exact sums, noised once here."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from functools import partial
from threading import Event
from typing import TYPE_CHECKING

from sketchcore.privacy import DEFAULT_DELTA, Release, ReleaseByTime
from sketchcore.sketching import Accumulator, Period, Periods, Sketch, Spec, TimeSplit, finished
from sketchcore.tables import Block, ReadOptions
from sketchcore_workers.passes import Pass, Progress, fold, tally_of
from sketchcore_workers.worker import Work

if TYPE_CHECKING:
    from distributed import Client


def sketch(
    source: object,
    spec: Spec,
    *,
    client: Client | None = None,
    read: ReadOptions | None = None,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Sketch:
    """Sketch what `sketchcore.sketch` takes, or a Dask array or DataFrame, on a Dask cluster.

    With no `client`, threads in this process do the work. `progress(done, total)` counts
    partitions, and setting `cancel` ends the pass with `CancelledError`.
    """
    run = Pass.over(source, read, client, progress, cancel)
    total = fold(run.results(Work(spec.request, partial(_sketch_blocks, spec))))
    return finished(total or Sketch.empty(spec), run.table.name)


def _sketch_blocks(spec: Spec, blocks: Iterable[Block], number: int) -> Sketch:
    accumulator = Accumulator(spec)
    for block in blocks:
        accumulator.add(block)
    return accumulator.finish()


def sketch_by_time(
    source: object,
    spec: Spec,
    *,
    column: str,
    period: Period,
    zone: str = "UTC",
    client: Client | None = None,
    read: ReadOptions | None = None,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Periods:
    """Sketch each hour, day or month of `zone` in one pass, by the time in `column`.

    The result maps (start, end) in UTC to a sketch, and counts the rows with no time as `undated`.
    """
    run = Pass.over(source, read, client, progress, cancel)
    split = TimeSplit.of(run.table, spec, column, period, zone)
    total = fold(run.results(Work(split.request, partial(_sketch_periods, split))))
    return split.finished(Periods() if total is None else total, run.table.name)


def _sketch_periods(split: TimeSplit, blocks: Iterable[Block], number: int) -> Periods:
    return split.sketch(blocks)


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
