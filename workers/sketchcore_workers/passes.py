"""The coordinator: it keeps a window of tasks in flight, and takes their results in order.

This module is internal, but the service drives passes through it: it hashes a table's rows as it
sums them, and reads each file in a way of its own.
"""

from __future__ import annotations

import asyncio
import math
import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError as FutureLost
from concurrent.futures import Future as Pending
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import islice
from threading import Event
from typing import TYPE_CHECKING, Any, TypeVar

from sketchcore.errors import SketchError
from sketchcore.privacy import Release, ReleaseByTime
from sketchcore.tables import Partition, ReadOptions, Table, dask_parts, is_dask, open_table
from sketchcore_workers.cluster import ClusterError, connect, require_same_python
from sketchcore_workers.worker import Work as Work
from sketchcore_workers.worker import entry_point, pack, stop_if, unwrapped

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")
Task = tuple[Work[T], Partition]
Progress = Callable[[int, int], object]
"""Called with the partitions done and their total. A stream's total grows as it is read."""

# The partitions depend on the table alone, so that every cluster gives the same bits.
# They grow as its square root, which balances the cost of tasks against the wait for the last.
_GROWTH_BYTES = 2 << 20
_PARTITION_BYTES = (16 << 20, 512 << 20)
_SHIPPED_BYTES = 6 << 20
# Fewer partitions than this are taken in turn, with a second thread to read ahead.
_WORTH_THREADS = 4
_TASKS_PER_THREAD = 4
_MOST_SHIPPED = 32
_POLL_SECONDS = 0.1
_WORKER_WAIT = "20s"

_LOST = "The Dask scheduler went away or dropped the work. Check it, and run the pass again."


def fold(results: Iterable[Any]) -> Any:
    """Add results along a binary tree fixed by their order, holding one sum for each level."""
    levels: list[tuple[int, Any]] = []
    for total in results:
        height = 0
        while levels and levels[-1][0] == height:
            total, height = levels.pop()[1] + total, height + 1
        levels.append((height, total))
    total = levels.pop()[1] if levels else None
    while levels:
        total = levels.pop()[1] + total
    return total


def partitions_of(table: Table) -> Iterator[Partition]:
    low, high = _PARTITION_BYTES
    size = min(high, max(low, math.isqrt((table.size or 0) * _GROWTH_BYTES)))
    return table.partitions(size if table.in_files else _SHIPPED_BYTES)


@dataclass(frozen=True)
class Pass:
    """One pass over a source."""

    source: object
    table: Table
    client: Client | None
    progress: Progress
    cancelled: Callable[[], bool]

    @classmethod
    def over(
        cls,
        source: object,
        read: ReadOptions | None,
        client: Client | None,
        progress: Progress | None,
        cancel: Event | None,
    ) -> Pass:
        """Check the arguments, and open the source."""
        if client is not None and not hasattr(client, "submit"):
            raise ClusterError(
                f"The client must be a Dask Client, not {type(client).__name__}. "
                "Get one from sketchcore_workers.connect(address)."
            )
        if progress and not callable(progress):
            raise SketchError("Progress goes to a function. Give one that takes done and total.")
        if cancel and not hasattr(cancel, "is_set"):
            raise SketchError("A pass is cancelled through an event. Give a threading.Event.")
        report = progress or (lambda done, total: None)
        return cls(source, open_table(source, read), client, report, (cancel or Event()).is_set)

    def results(self, work: Work[T]) -> Iterator[T]:
        """Yield the work's result for each partition, in order."""
        stop_if(self.cancelled())
        if is_dask(self.source):
            yield from self._of_collection(work)
            return
        yield from self.each((work, partition) for partition in partitions_of(self.table))

    def each(self, tasks: Iterator[Task[T]]) -> Iterator[T]:
        """Yield the result of each work on its partition of the table, in order."""
        known = deque(islice(tasks, None if self.table.in_files else _WORTH_THREADS))
        total = len(known)
        self.progress(0, total)
        if self.client is None and total < _WORTH_THREADS:
            for number, (work, partition) in enumerate(known):
                yield work.run(partition, number, self.cancelled, alone=True)
                self.progress(number + 1, total)
            return
        if self.client is None:
            yield from self._on_threads(_drained(known, tasks), total)
            return
        futures = _submitted(self.client, _drained(known, tasks))
        yield from self._collect(self.client, futures, total, ships_rows=not self.table.in_files)

    def _on_threads(self, parts: Iterator[Task[T]], total: int) -> Iterator[T]:
        """Run the tasks in this process, which needs no scheduler."""
        from dask.system import CPU_COUNT

        over = Event()

        def task(packed: bytes, number: int) -> Any:
            own, rows = pickle.loads(packed)
            result = own.run(rows, number, lambda: over.is_set() or self.cancelled())
            # A pickle rounds a sketch as its file does, so this gives the bits of a cluster.
            return pickle.loads(pickle.dumps(result))

        with ThreadPoolExecutor(CPU_COUNT) as pool:
            tasks = (pool.submit(task, pack(*each), at) for at, each in enumerate(parts))
            try:
                in_flight, done = deque(islice(tasks, 2 * CPU_COUNT)), 0
                while in_flight:
                    total = max(total, done + len(in_flight))
                    yield in_flight.popleft().result()
                    done += 1
                    self.progress(done, total)
                    in_flight.extend(islice(tasks, 1))
                stop_if(self.cancelled())
            finally:
                over.set()
                pool.shutdown(cancel_futures=True)

    def _of_collection(self, work: Work[T]) -> Iterator[T]:
        """A collection's parts may share earlier steps, so its graph is submitted whole."""
        from dask.delayed import delayed

        task = delayed(entry_point(), pure=False)
        packed = pack(work, self.table.options)  # One object, which the graph's pickle holds once.
        parts = [task(packed, number, part) for number, part in enumerate(dask_parts(self.source))]
        self.progress(0, len(parts))
        with nullcontext(self.client) if self.client else _default_or_embedded() as client:
            require_same_python(client)
            futures = deque(client.compute(parts))
            tasks = ((self.table.name, future) for future in _drained(futures, ()))
            try:
                yield from self._collect(client, tasks, len(parts), ships_rows=False)
            finally:
                _cancel(client, list(futures))

    def _collect(
        self, client: Client, tasks: Iterator[tuple[str, Future[Any]]], total: int, ships_rows: bool
    ) -> Iterator[Any]:
        in_flight: deque[tuple[str, Future[Any]]] = deque()
        monitor = _SchedulerMonitor(client)
        done = 0
        try:
            while True:
                window = _TASKS_PER_THREAD * max(2, monitor.threads())
                window = min(window, _MOST_SHIPPED) if ships_rows else window
                in_flight.extend(islice(tasks, max(0, window - len(in_flight))))
                if not in_flight:
                    return
                total = max(total, done + len(in_flight))
                yield self._result(*in_flight[0], monitor)
                in_flight.popleft()
                done += 1
                self.progress(done, total)
        finally:
            _cancel(client, [future for _, future in in_flight])

    def _result(self, name: str, future: Future[Any], monitor: _SchedulerMonitor) -> Any:
        from distributed import KilledWorker
        from distributed.comm.core import CommClosedError

        fetched = monitor.fetch(future)
        while True:
            stop_if(self.cancelled())
            monitor.threads()
            if wait([fetched], _POLL_SECONDS).done:
                break
        try:
            return unwrapped(fetched.result())
        except KilledWorker as error:
            raise ClusterError(
                f"Workers died again and again while reading {name}. "
                "Check their memory limit and their logs."
            ) from error
        except (FutureLost, CommClosedError) as error:
            raise ClusterError(_LOST) from error


class _SchedulerMonitor:
    """Asks the scheduler, about once a second, how many threads there are to work with."""

    def __init__(self, client: Client) -> None:
        from dask import config
        from dask.utils import parse_timedelta

        self._client = client
        self._patience = parse_timedelta(config.get("sketchcore.worker-wait", _WORKER_WAIT))
        self._workers_seen = time.monotonic()
        self._asked = self._workers_seen - 1
        self._threads = 0
        self._workers: set[str] | None = None

    def fetch(self, future: Future[Any]) -> Pending[Any]:
        """Start to wait for a result, on the client's own loop.

        `future.result(timeout)` will not do: a timeout in mid-transfer breaks the next one too.
        """

        async def result() -> Any:
            return await future

        loop: Any = self._client.loop
        if self._client.status != "running" or loop is None:
            raise ClusterError(_LOST)
        return asyncio.run_coroutine_threadsafe(result(), loop.asyncio_loop)

    def threads(self) -> int:
        if (now := time.monotonic()) - self._asked < 1:
            return self._threads
        self._asked = now
        if self._client.status != "running":
            raise ClusterError(_LOST)
        try:
            workers = self._client.nthreads()
            if self._workers != workers.keys():
                require_same_python(self._client)
            self._workers = set(workers)
            had, self._threads = self._threads, sum(workers.values())
        except (OSError, RuntimeError, AttributeError, FutureLost) as error:
            raise ClusterError(_LOST) from error
        if had or self._threads:
            self._workers_seen = now
        elif now - self._workers_seen > self._patience:
            raise ClusterError(
                f"The Dask cluster has had no workers for {self._patience:g} s. Start some with "
                "`dask worker ADDRESS`, or wait longer with DASK_SKETCHCORE__WORKER_WAIT=5m."
            )
        return self._threads


def _default_or_embedded() -> Any:
    """A persisted collection lives on the user's own cluster, and can be computed only there."""
    from distributed import default_client

    try:
        return nullcontext(default_client())
    except ValueError:
        return connect()


def _drained(queue: deque[T], rest: Iterable[T]) -> Iterator[T]:
    while queue:
        yield queue.popleft()
    yield from rest


def _submitted(client: Client, tasks: Iterable[Task[Any]]) -> Iterator[tuple[str, Future[Any]]]:
    # A key of its own keeps Dask from answering with an earlier pass's result.
    task, run = entry_point(), uuid.uuid4().hex
    for number, (work, partition) in enumerate(tasks):
        packed = pack(work, partition)
        if client.status != "running":
            raise ClusterError(_LOST)
        key = (f"sketchcore-{run}", number)
        yield partition.name, client.submit(task, packed, number, key=key, priority=-number)


def _cancel(client: Client, futures: list[Future[Any]]) -> None:
    if futures and client.status == "running":
        with suppress(OSError):
            client.cancel(futures)


def tally_of(run: Pass, job: Release | ReleaseByTime) -> Any:
    """Return the exact sums of a whole table, for `job.finish`."""
    total = fold(run.results(Work(job.request, job.tally)))
    return job.tally([]) if total is None else total
