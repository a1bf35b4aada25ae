"""The data root, and this process's jobs, which sketch tables under it."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from fastapi import HTTPException

import sketchcore_workers as workers
from sketchcore.errors import DataError, SketchError, SketchWarning
from sketchcore.storage import (
    INTERRUPTED,
    Collection,
    Job,
    NotFoundError,
    Part,
    Push,
    Receipt,
    Terms,
    require_raw_rows_allowed,
)
from sketchcore.tables import ReadOptions, Table, open_table, table_parts
from sketchcore_service.counting import Destination, Listing, push_table
from sketchcore_service.schemas import JobRequest
from sketchcore_service.server.limits import group_quota, require_usable
from sketchcore_service.server.monitoring import Metrics, logger
from sketchcore_service.server.problems import RETRY_SOON, capture_warnings, in_json
from sketchcore_service.server.settings import Settings
from sketchcore_workers.passes import Pass

_AT_ONCE = 2


class DataRoot:
    """The one place from which the service reads tables by name."""

    def __init__(self, root: str | None) -> None:
        self._is_remote = bool(root and root.startswith("s3://"))
        if root and not self._is_remote:
            if not Path(root).is_dir():
                raise SketchError(f"The data root {root} is not a folder or an s3:// URL.")
            root = os.path.realpath(root)
        self._prefix = root.rstrip("/") + "/" if root else None

    def open(self, source: str, read: ReadOptions) -> Table:
        """Open a file, folder or glob, named from the root or in full."""
        with self.relative_errors():
            return open_table(self._path(source), read, vet=self._vet)

    def listing(self, request: JobRequest, read: ReadOptions) -> Listing:
        """List a source's files, by names that do not show where the root is."""
        with self.relative_errors():
            parts = table_parts(self._path(request.source), read, vet=self._vet)
        if parts is None:
            return Listing.of_table(self.open(request.source, read), request.id or "")
        root = (self._prefix or "").rstrip("/"), "data-root"
        return Listing.of_files(parts, request.id, request.read.sheet, root)

    def _path(self, source: str) -> str:
        if self._prefix is None:
            raise HTTPException(403, "This service reads no files. Start it with --data-root.")
        relative = source.removeprefix(self._prefix)
        if relative.startswith("/") or "://" in relative or ".." in relative.split("/"):
            raise _outside()
        return self._prefix + relative

    def shorten(self, message: str) -> str:
        """Name files in a message as the user does, from the root."""
        return (
            message.replace(self._prefix, "") if self._prefix and self._prefix != "/" else message
        )

    @contextmanager
    def relative_errors(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            parts = (self.shorten(part) if isinstance(part, str) else part for part in error.args)
            raise DataError(*parts) from error

    def _vet(self, path: str) -> None:
        real = path if self._is_remote else os.path.realpath(path)
        if self._prefix is None or not f"{real}/".startswith(self._prefix):
            raise _outside()


def _outside() -> HTTPException:
    return HTTPException(
        403, "The source leads outside the data root. Name a file, folder or glob under it."
    )


@dataclass
class _Running:
    collection: Collection
    cancel: threading.Event = field(default_factory=threading.Event)
    progress: tuple[int, int | None] = (0, None)

    def report(self, done: int, total: int | None) -> None:
        self.progress = done, total


class Runner:
    """This process's jobs. Workers only return sums; the one commit happens here."""

    def __init__(self, settings: Settings, root: DataRoot, metrics: Metrics) -> None:
        self._settings, self._root, self._metrics = settings, root, metrics
        self._threads = ThreadPoolExecutor(_AT_ONCE, "sketchcore-job")
        self._lock = threading.Lock()
        self._running: dict[str, _Running] = {}

    def submit(self, collection: Collection, request: JobRequest) -> Job:
        require_raw_rows_allowed(collection.policy)
        with capture_warnings() as caught:
            read = collection.spec.reading(request.read) or request.read
            table = self._root.listing(request, read)
        with self._lock:
            if len(self._running) >= self._settings.max_jobs:
                raise HTTPException(429, "Too many jobs are unfinished. Wait for one.", RETRY_SOON)
            job = collection.jobs.start(request.site, request.source)
            self._running[job.id] = running = _Running(collection)
        self._threads.submit(self._run, job.id, running, table, request, caught)
        return job

    def beat(self) -> None:
        """Renew each job's lease, and stop those that any process has cancelled."""
        for id, running in self._snapshot().items():
            try:
                if not running.collection.jobs.beat(id, *running.progress):
                    running.cancel.set()
            except NotFoundError:
                running.cancel.set()

    def close(self) -> None:
        for running in self._snapshot().values():
            running.cancel.set()
        self._threads.shutdown()

    def _snapshot(self) -> dict[str, _Running]:
        with self._lock:
            return dict(self._running)

    def _run(
        self,
        id: str,
        running: _Running,
        table: Listing,
        request: JobRequest,
        caught: list[SketchWarning],
    ) -> None:
        collection = running.collection
        try:
            error = self._attempt(id, running, table, request, caught)
            job = collection.jobs.stop(id, "failed", error) if error else collection.jobs.get(id)
            self._metrics.jobs.labels(job.state).inc()
            logger.info("job", extra={"fields": {"id": id, "state": job.state}})
        except SketchError:
            # With no more heartbeats its lease runs out, and it is recorded as failed then.
            logger.exception("job", extra={"fields": {"id": id}})
        finally:
            with self._lock:
                del self._running[id]

    def _attempt(
        self,
        id: str,
        running: _Running,
        table: Listing,
        request: JobRequest,
        caught: list[SketchWarning],
    ) -> str | None:
        """Sketch and commit, or return why that failed."""
        if running.cancel.is_set():
            return INTERRUPTED
        try:
            receipt = self._push(id, running, table, request, caught)
        except Exception as error:
            if running.cancel.is_set():
                return INTERRUPTED
            if isinstance(error, SketchError):
                return self._root.shorten(error.spelled(in_json))
            logger.exception("job", extra={"fields": {"id": id}})
            return f"The job hit a fault ({type(error).__name__}), which the service's log records."
        if not receipt.dry_run:
            self._metrics.acknowledged(receipt.outcome, receipt.new)
        return None

    def _push(
        self,
        id: str,
        running: _Running,
        table: Listing,
        request: JobRequest,
        caught: list[SketchWarning],
    ) -> Receipt:
        scheduler, collection = self._settings.scheduler, running.collection
        quota = group_quota(collection.spec, self._settings, "admin")

        def commit(push: Push, parts: Sequence[Part]) -> Receipt:
            collection.jobs.beat(id, *running.progress)
            notes = [self._root.shorten(each.spelled(in_json)) for each in caught + more]
            allow = partial(require_usable, settings=self._settings)
            return collection.commit(
                request.site, push, parts, Terms(quota, True, id, notes, allow)
            )

        target = Destination(
            collection.spec,
            partial(collection.book, request.site),
            commit,
            extendable=lambda: collection.spec,
        )
        with (
            capture_warnings() as more,
            workers.connect(scheduler) if scheduler else nullcontext() as client,
        ):
            run = partial(
                Pass.over, read=None, client=client, progress=running.report, cancel=running.cancel
            )
            return push_table(target, table, request, run)
