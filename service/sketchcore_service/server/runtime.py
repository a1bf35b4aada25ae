"""What one service process holds: its store, its thread pools and its background work."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Annotated

from fastapi import Depends, Request

from sketchcore.errors import SketchError
from sketchcore.storage import Collection, DamageError, Monitor, NotFoundError, Store
from sketchcore.tables import UntrustedTables
from sketchcore.threads import stoppable
from sketchcore_service.server.first_token import find_first_token, make_first_token
from sketchcore_service.server.monitoring import Metrics, logger
from sketchcore_service.server.pools import Pool
from sketchcore_service.server.problems import capture_warnings
from sketchcore_service.server.runner import DataRoot, Runner
from sketchcore_service.server.settings import Settings
from sketchcore_service.server.watching import Watcher
from sketchcore_service.server.webhooks import Webhooks

COMPACT_SECONDS = 2.0
THOROUGH_SECONDS = 3600.0


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.root = DataRoot(settings.data_root)
        self.store = Store(settings.store, cache_mb=settings.cache_mb)
        self.store.require_atomic_create()
        if settings.no_auth or self.store.tokens.all():
            self.first_token = find_first_token(self.store)
        else:
            self.first_token = make_first_token(self.store)
        self.metrics = Metrics()
        self.uploads = UntrustedTables(settings.max_decoded_mb << 20)
        self.runner = Runner(settings, self.root, self.metrics)
        # Separate pools keep slow uploads and long decodes from starving each other.
        self.heavy = Pool(
            "heavy",
            settings.heavy_workers,
            settings.heavy_queue,
            self.metrics,
            settings.heavy_seconds,
        )
        self.rows = Pool("rows", 8, 32, self.metrics)
        self.sketches = Pool("sketch", 16, 256, self.metrics)
        self.webhooks = Webhooks(settings, self.metrics)
        self._watcher = Watcher(self.webhooks.names)
        self._threads: list[threading.Thread] = []
        self._stopping = threading.Event()
        self._thorough_at = -THOROUGH_SECONDS

    def start(self) -> None:
        """Start the background work, unless it has started. Only the event loop calls this."""
        if self._threads:
            return
        beat_seconds = min(1.0, self.settings.job_lease_seconds / 4)
        seconds = self.settings.monitor_seconds
        loops: list[tuple[Callable[[], None], float]]
        loops = [(self.runner.beat, beat_seconds), (self._compact, COMPACT_SECONDS)]
        loops += [(self._watch, seconds), (self._count_alarms, min(seconds, COMPACT_SECONDS))]
        # Each webhook has a thread, so that one which hangs holds up no other.
        loops += [(partial(self._send, name), min(seconds, 1.0)) for name in self.webhooks.names]
        for loop in loops:
            self._threads.append(threading.Thread(target=self._repeat, args=loop, daemon=True))
            self._threads[-1].start()

    @contextmanager
    def running(self) -> Iterator[None]:
        self.start()
        try:
            yield
        finally:
            self._stopping.set()
            self.runner.close()
            self.uploads.close()
            for thread in self._threads:
                # Compacting can be cut off anywhere, so a long pass does not hold up the exit.
                thread.join(COMPACT_SECONDS)

    def _repeat(self, step: Callable[[], None], seconds: float) -> None:
        while not self._stopping.wait(seconds):
            self._survive(step)

    def _compact(self) -> None:
        thorough = time.monotonic() - self._thorough_at > THOROUGH_SECONDS
        if thorough:
            self._thorough_at = time.monotonic()
        self.store.compact(thorough=thorough)
        for name in self.store.names():
            self._survive(partial(self._compact_collection, name, thorough))

    def _compact_collection(self, name: str, thorough: bool) -> None:
        with suppress(NotFoundError):
            collection = self.store.collection(name)
            collection.jobs.reap(self.settings.job_lease_seconds)
            collection.compact(thorough=thorough)

    def _collections(self) -> Iterator[Collection]:
        for name in self.store.names():
            # Compacting reports a collection that is damaged.
            with suppress(NotFoundError, DamageError):
                collection = self.store.collection(name)
                yield collection

    def _watch(self) -> None:
        for collection in self._collections():
            self._survive(partial(self._watch_collection, collection))

    def _watch_collection(self, collection: Collection) -> None:
        def require_running() -> None:
            if self._stopping.is_set():
                raise InterruptedError

        def step(monitor: Monitor) -> None:
            gone = NotFoundError, InterruptedError
            with capture_warnings(), stoppable(require_running), suppress(*gone):
                self._watcher.step(collection, monitor)

        for monitor in collection.monitors.all():
            self._survive(partial(step, monitor))
        self.metrics.webhooks.labels("abandoned").inc(collection.monitors.compact())

    def _count_alarms(self) -> None:
        monitors: list[Monitor] = []
        for collection in self._collections():
            with suppress(DamageError):
                monitors += collection.monitors.all()
        self.metrics.open_alarms.set(sum(monitor.open_alarms for monitor in monitors))
        self.metrics.unsent.set(sum(monitor.unsent for monitor in monitors))

    def _send(self, webhook: str) -> None:
        for collection in self._collections():
            self._survive(partial(self.webhooks.send_due, collection, webhook))

    def _survive(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            self.metrics.upkeep_failures.inc()
            detail = str(error) if isinstance(error, SketchError) else None
            logger.error("upkeep", exc_info=detail is None, extra={"fields": {"detail": detail}})


async def _runtime(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


Service = Annotated[Runtime, Depends(_runtime)]
