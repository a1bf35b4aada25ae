"""The passes that give sketches. For a private one, workers return exact sums, noised once here."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from functools import partial
from threading import Event
from typing import TYPE_CHECKING

from sketchcore.errors import PrivacyError, SpecError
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
    """Sketch a table on a Dask cluster.

    Parameters
    ----------
    source : path, glob, URL, table or Dask collection
        Anything that `sketchcore.sketch` takes. Workers read files for themselves.
    spec : Spec
    client : distributed.Client, optional
        See `connect`. With none, threads in this process do the work.
    read : ReadOptions, optional
    progress : callable, optional
        Called with the partitions done and their total. A stream's total grows as it is read.
    cancel : threading.Event, optional
        Setting it ends the pass with `CancelledError`.

    Returns
    -------
    Sketch
        The same to the bit for any number of workers of one CPU type.

    Examples
    --------
    >>> import sketchcore_workers as workers
    >>> rows.to_parquet("rows.parquet")
    >>> workers.sketch("rows.parquet", spec).count
    600
    """
    _require_spec(spec)
    run = Pass.over(source, spec.reading(read), client, progress, cancel)
    total = fold(run.results(Work(spec.request, partial(_sketch_blocks, spec))))
    return finished(total or Sketch.empty(spec), run.table.name)


def _require_spec(spec: object) -> None:
    if not isinstance(spec, Spec):
        raise SpecError("The second argument must be a Spec. Use Spec.from_data or Spec.load.")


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
    """Sketch each hour, day, week or month of a table, in one pass.

    Parameters
    ----------
    source : path, glob, URL, table or Dask collection
    spec : Spec
    column : str
        The time column, or several as in ``"Date,Time"`` or ``"year,month,day,hour"``.
    period : {"hour", "day", "week", "month"}
        A week begins on Monday.
    zone : str, default "UTC"
        The time zone of the periods, and of times that have no offset.
    client, read, progress, cancel
        As for `sketch`.

    Returns
    -------
    Periods
        A mapping from (start, end) in UTC to a sketch. Its `undated` counts the rows with no time.

    Examples
    --------
    >>> import sketchcore_workers as workers
    >>> dated = rows.assign(day=["2024-03-01", "2024-03-02"] * 300)
    >>> days = workers.sketch_by_time(dated, spec, column="day", period="day")
    >>> [(start.day, daily.count) for (start, end), daily in days.items()]
    [(1, 300), (2, 300)]
    """
    _require_spec(spec)
    run = Pass.over(source, spec.reading(read), client, progress, cancel)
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
    """Make a differentially private sketch on a Dask cluster, which must be the site's own.

    Workers return exact sums, and this process adds the noise, as `sketchcore.release` does.

    Parameters
    ----------
    source : path, glob, URL, table or Dask collection
    spec : Spec
        One that reveals nothing of the rows, as from `Spec.from_ranges`.
    epsilon : float
        The privacy budget. A smaller one adds more noise.
    delta : float, default 1e-6
    client, read, progress, cancel
        As for `sketch`.

    Returns
    -------
    Sketch
        Its count is noisy too. Each call spends the budget again.

    Examples
    --------
    >>> import sketchcore_workers as workers
    >>> declared = sc.Spec.from_ranges({"x": (-5, 15), "y": (-5, 15)}, size=32)
    >>> private = workers.release(rows, declared, epsilon=4)
    >>> 400 < private.count < 800
    True
    """
    job = Release.of(spec, epsilon, delta)
    run = Pass.over(source, spec.reading(read), client, progress, cancel)
    job.require_other_rows(run.table)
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
    """Make a private sketch of every hour, day, week or month in a span, even those with no rows.

    Parameters
    ----------
    source : path, glob, URL, table or Dask collection
    spec : Spec
        One that reveals nothing of the rows, as from `Spec.from_ranges`.
    start, end : datetime
        The span to release, which includes `start` and not `end`.
    column : str
        The time column, or several as in ``"Date,Time"`` or ``"year,month,day,hour"``.
    period : {"hour", "day", "week", "month"}
        A week begins on Monday.
    epsilon : float
        The privacy budget. A smaller one adds more noise.
    delta : float, default 1e-6
    zone : str, default "UTC"
        The time zone of the periods, and of times that have no offset.
    client, read, progress, cancel
        As for `sketch`.

    Returns
    -------
    Periods
        A mapping from (start, end) in UTC to a private sketch.

    Examples
    --------
    >>> from datetime import UTC, datetime
    >>> import sketchcore_workers as workers
    >>> declared = sc.Spec.from_ranges({"x": (-5, 15), "y": (-5, 15)}, size=32)
    >>> days = workers.release_by_time(
    ...     rows.assign(day="2024-03-01"),
    ...     declared,
    ...     start=datetime(2024, 3, 1, tzinfo=UTC),
    ...     end=datetime(2024, 3, 4, tzinfo=UTC),
    ...     column="day",
    ...     period="day",
    ...     epsilon=4,
    ... )
    >>> [start.day for start, end in days]
    [1, 2, 3]
    """
    if not all(isinstance(time, datetime | None) for time in (start, end)):
        raise PrivacyError("The start and the end must be datetimes. Give each with its zone.")
    each = Release.of(spec, epsilon, delta)
    run = Pass.over(source, spec.reading(read), client, progress, cancel)
    each.require_other_rows(run.table)
    job = ReleaseByTime.of(each, run.table, column, period, zone, (start, end))
    return job.finish(tally_of(run, job), run.table.name)
