"""A collection's jobs. They share its ledger, so a result and its `done` are one commit."""

from __future__ import annotations

import secrets
from contextlib import suppress
from typing import Any, Literal

from pydantic import AwareDatetime, ValidationError

from sketchcore.records import Record
from sketchcore.storage.backends import Backend
from sketchcore.storage.catalogue import Listing
from sketchcore.storage.entries import Change, Job, Receipt, check_name
from sketchcore.storage.errors import ConflictError, NotFoundError
from sketchcore.storage.holdings import Holdings
from sketchcore.storage.ledger import Ledger, now

INTERRUPTED = "The service stopped before the job finished. Nothing was added; submit it again."


class _Heartbeat(Record):
    time: AwareDatetime
    done: int = 0
    total: int | None = None


def no_such_job(id: str) -> NotFoundError:
    return NotFoundError(f'There is no job "{id}". List the jobs to find its id.')


class Jobs:
    def __init__(
        self, backend: Backend, folder: str, listing: Listing, ledger: Ledger[Holdings, Change]
    ) -> None:
        self._backend, self._listing, self._ledger = backend, listing, ledger
        self._heartbeats = f"{folder}/heartbeats"

    def start(self, site: str, source: str) -> Job:
        """Record a job. Its runner must call `beat` more often than once a lease."""
        job = Job(
            id=f"{self._listing.uid}-{secrets.token_hex(6)}",
            collection=self._listing.name,
            site=check_name(site, "site"),
            source=source,
            submitted=now(),
        )
        return self._ledger.commit(lambda _: (Change(jobs=(job,)), job))

    def get(self, id: str) -> Job:
        with self._ledger.current() as holdings:
            job = _find(holdings, id)
        return self._with_progress(job)

    def all(self) -> list[Job]:
        with self._ledger.current() as holdings:
            jobs = list(holdings.jobs.values())
        return [self._with_progress(job) for job in jobs]

    def beat(self, id: str, done: int, total: int | None) -> bool:
        """Report progress, and return whether the job should go on."""
        with self._ledger.current() as holdings:
            if _find(holdings, id).state != "running":
                return False
        beat = _Heartbeat(time=now(), done=done, total=total)
        self._backend.put(f"{self._heartbeats}/{id}", beat.model_dump_json().encode())
        return True

    def stop(self, id: str, state: Literal["failed", "cancelled"], error: str | None = None) -> Job:
        """End a job with nothing added. One that has already ended is returned as it is."""

        def decide(holdings: Holdings) -> tuple[Change | None, Job]:
            job = _find(holdings, id)
            if job.state != "running":
                return None, job
            job = _changed(self._with_progress(job), state=state, error=error, finished=now())
            return Change(jobs=(job,)), job

        return self._ledger.commit(decide)

    def finished(self, holdings: Holdings, id: str, receipt: Receipt) -> Job:
        """Return the record of a job whose result is about to be committed."""
        job = self._with_progress(_find(holdings, id))
        if job.state != "running":
            raise ConflictError(f"The job is already {job.state}, so its result is not added.")
        told = receipt.model_dump(include={"count", "skipped", "outcome", "warnings"})
        total = job.total or 1
        return _changed(job, state="done", finished=now(), done=total, total=total, **told)

    def reap(self, lease: float) -> None:
        """Fail the jobs whose runner has been silent for `lease` seconds."""
        for id, job in self._running().items():
            if (now() - self._heartbeat(job).time).total_seconds() > lease:
                self.stop(id, "failed", INTERRUPTED)

    def sweep(self) -> None:
        """Delete the heartbeats of jobs that have ended."""
        beating = self._backend.names(self._heartbeats)
        for id in set(beating) - self._running().keys():
            self._backend.delete(f"{self._heartbeats}/{id}")

    def _running(self) -> dict[str, Job]:
        with self._ledger.current() as holdings:
            return {id: job for id, job in holdings.jobs.items() if job.state == "running"}

    def _with_progress(self, job: Job) -> Job:
        if job.state != "running":
            return job
        beat = self._heartbeat(job)
        return _changed(job, done=beat.done, total=beat.total)

    def _heartbeat(self, job: Job) -> _Heartbeat:
        # Heartbeats are not durable, and a power cut can leave an empty one.
        with suppress(ValidationError):
            if content := self._backend.get(f"{self._heartbeats}/{job.id}"):
                return _Heartbeat.model_validate_json(content)
        return _Heartbeat(time=job.submitted)


def _find(holdings: Holdings, id: str) -> Job:
    if id not in holdings.jobs:
        raise no_such_job(id)
    return holdings.jobs[id]


def _changed(job: Job, **changes: Any) -> Job:
    return job.model_copy(update=changes)
