"""Blocking work off the event loop, with a bounded line of those who wait."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import anyio
from fastapi import HTTPException

from sketchcore_service.server.monitoring import Metrics
from sketchcore_service.server.notices import capture_warnings
from sketchcore_service.server.problems import RETRY_SOON

Result = TypeVar("Result")


class Pool:
    def __init__(self, name: str, workers: int, queue: int, metrics: Metrics) -> None:
        self._name, self._room = name, workers + queue
        self._threads = anyio.CapacityLimiter(workers)
        self._admitted = 0
        metrics.admitted.labels(name).set_function(lambda: self._admitted)

    async def run(self, work: Callable[[], Result]) -> Result:
        if self._admitted >= self._room:
            detail = f"The service is busy with {self._name} requests. Try again shortly."
            raise HTTPException(429, detail, RETRY_SOON)

        def quietly() -> Result:
            with capture_warnings():
                return work()

        self._admitted += 1
        try:
            return await anyio.to_thread.run_sync(quietly, limiter=self._threads)
        finally:
            self._admitted -= 1
