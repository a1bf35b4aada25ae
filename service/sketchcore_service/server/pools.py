"""Blocking work off the event loop, shared fairly among callers, with a bounded queue."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar

import anyio
from fastapi import HTTPException

from sketchcore.threads import stoppable
from sketchcore_service.server.monitoring import Metrics
from sketchcore_service.server.problems import RETRY_SOON, capture_warnings

Result = TypeVar("Result")


@dataclass(eq=False)
class _Ticket:
    """One request's place. `called` is set when it may run, or when it has a `refusal`."""

    called: anyio.Event = field(default_factory=anyio.Event)
    refusal: HTTPException | None = None

    def refuse(self, refusal: HTTPException) -> None:
        self.refusal = refusal
        self.called.set()


@dataclass
class _Share:
    """One caller's requests."""

    most_running: int
    running: list[_Ticket] = field(default_factory=list)
    waiting: list[_Ticket] = field(default_factory=list)
    last_turn: int = -1

    def __len__(self) -> int:
        return len(self.running) + len(self.waiting)


class Pool:
    """Callers take turns, and none holds more than half of the workers.

    One caller may fill the queue while nobody else needs it. A caller with fewer requests then
    takes the place of its newest. Only the event loop touches the queue, so it needs no lock.
    """

    def __init__(
        self, name: str, workers: int, queue: int, metrics: Metrics, seconds: float = math.inf
    ) -> None:
        self._name, self._workers, self._room = name, workers, workers + queue
        self._seconds = seconds
        self._threads = anyio.CapacityLimiter(workers)
        self._shares: dict[Hashable, _Share] = {}
        self._turns = itertools.count()
        metrics.admitted.labels(name).set_function(self._admitted)

    async def run(
        self,
        work: Callable[[], Result],
        owner: Hashable,
        gone: Callable[[], Awaitable[object]] | None = None,
    ) -> Result:
        """Return what `work` returns. It is dropped or stopped once `gone` returns.

        `owner` tells callers apart. None stands for the only one that there can be.
        """
        ticket = self._admit(owner)
        try:
            if gone is None:
                return await self._in_turn(ticket, work)
            return await self._watched(ticket, work, gone)
        finally:
            self._leave(owner, ticket)

    async def _watched(
        self, ticket: _Ticket, work: Callable[[], Result], gone: Callable[[], Awaitable[object]]
    ) -> Result:
        async def watch() -> None:
            await gone()
            ticket.refuse(HTTPException(408, "The client went away, so its request was dropped."))

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            try:
                return await self._in_turn(ticket, work)
            except Exception as error:
                failure = error  # Raised in here, it would be wrapped in a group.
            finally:
                tasks.cancel_scope.cancel()
        raise failure

    async def _in_turn(self, ticket: _Ticket, work: Callable[[], Result]) -> Result:
        await ticket.called.wait()
        deadline = time.monotonic() + self._seconds

        def require_wanted() -> None:
            if ticket.refusal:
                raise ticket.refusal
            if time.monotonic() > deadline:
                raise HTTPException(
                    422,
                    f"The work was stopped after {self._seconds:g} s. Ask for less at a time, such "
                    f"as fewer or smaller values of k, or raise --{self._name}-seconds.",
                )

        def quietly() -> Result:
            with capture_warnings(), stoppable(require_wanted):
                return work()

        if ticket.refusal:
            raise ticket.refusal
        return await anyio.to_thread.run_sync(quietly, limiter=self._threads)

    def _admitted(self) -> int:
        return sum(map(len, self._shares.values()))

    def _admit(self, owner: Hashable) -> _Ticket:
        most_running = self._workers if owner is None else math.ceil(self._workers / 2)
        share = self._shares.get(owner, _Share(most_running))
        if self._admitted() >= self._room:
            detail = f"The service is busy with {self._name} requests. Try again shortly."
            busy = HTTPException(429, detail, RETRY_SOON)
            waiting = (each for each in self._shares.values() if each.waiting)
            largest = max(waiting, key=len, default=share)
            if len(largest) <= len(share) + 1:
                raise busy
            largest.waiting.pop().refuse(busy)
        self._shares[owner] = share
        share.waiting.append(ticket := _Ticket())
        self._call_next()
        return ticket

    def _leave(self, owner: Hashable, ticket: _Ticket) -> None:
        if share := self._shares.get(owner):
            share.running = [each for each in share.running if each is not ticket]
            share.waiting = [each for each in share.waiting if each is not ticket]
            if not share:
                del self._shares[owner]
        self._call_next()

    def _call_next(self) -> None:
        shares = self._shares.values()
        while sum(len(share.running) for share in shares) < self._workers:
            ready = [s for s in shares if s.waiting and len(s.running) < s.most_running]
            if not ready:
                return
            share = min(ready, key=lambda each: (len(each.running), each.last_turn))
            share.last_turn = next(self._turns)
            share.running.append(ticket := share.waiting.pop(0))
            ticket.called.set()
