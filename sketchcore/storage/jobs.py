"""A collection's jobs. They share its ledger, so a result and its `done` are one commit."""

from __future__ import annotations

import secrets
from contextlib import suppress
from typing import Literal

from pydantic import AwareDatetime, ValidationError

from sketchcore.records import Record
from sketchcore.storage.backends import Backend
from sketchcore.storage.catalogue import CollectionRef
from sketchcore.storage.entries import Change, Job, Receipt, check_name
from sketchcore.storage.errors import ConflictError, NotFoundError
from sketchcore.storage.ledger import Ledger, now
from sketchcore.storage.state import CollectionState

INTERRUPTED = "The service stopped before the job finished. Nothing was added; submit it again."


class _Heartbeat(Record):
    time: AwareDatetime
    done: int = 0
    total: int | None = None


def no_such_job(id: str) -> NotFoundError:
    return NotFoundError(f'There is no job "{id}". List the jobs to find its id.')


class Jobs:
    def __init__(
        self,
        backend: Backend,
        folder: str,
        ref: CollectionRef,
        ledger: Ledger[CollectionState, Change],
    ) -> None:
        self._backend, self._ref, self._ledger = backend, ref, ledger
        self._heartbeats = f"{folder}/heartbeats"

    def start(self, site: str, source: str) -> Job:
        """Record a job. Its runner must call `beat` more often than once a lease."""
        job = Job(
            id=f"{self._ref.uid}-{secrets.token_hex(6)}",
            collection=self._ref.name,
            site=check_name(site, "site"),
            source=source,
            submitted=now(),
        )
        return self._ledger.commit(lambda _: (Change(jobs=(job,)), job))

    def get(self, id: str) -> Job:
        with self._ledger.current() as state:
            job = _find(state, id)
        return self._with_progress(job)

    def all(self) -> list[Job]:
        with self._ledger.current() as state:
            jobs = list(state.jobs.values())
        return [self._with_progress(job) for job in jobs]

    def beat(self, id: str, done: int, total: int | None) -> bool:
        """Report progress, and return whether the job should go on."""
        with self._ledger.current() as state:
            if _find(state, id).state != "running":
                return False
        beat = _Heartbeat(time=now(), done=done, total=total)
        self._backend.put(f"{self._heartbeats}/{id}", beat.model_dump_json().encode())
        return True

    def stop(self, id: str, state: Literal["failed", "cancelled"], error: str | None = None) -> Job:
        """End a job with nothing added. One that has already ended is returned as it is."""

        def decide(current: CollectionState) -> tuple[Change | None, Job]:
            job = _find(current, id)
            if job.state != "running":
                return None, job
            job = self._with_progress(job).copy_with(state=state, error=error, finished=now())
            return Change(jobs=(job,)), job

        return self._ledger.commit(decide)

    def finished(self, state: CollectionState, id: str, receipt: Receipt) -> Job:
        """Return the record of a job whose result is about to be committed."""
        job = self._with_progress(_find(state, id))
        if job.state != "running":
            raise ConflictError(f"The job is already {job.state}, so its result is not added.")
        outcome = receipt.model_dump(
            include={
                "count",
                "new",
                "removed",
                "skipped",
                "outcome",
                "extended",
                "dry_run",
                "warnings",
            }
        )
        total = job.total or 1
        return job.copy_with(state="done", finished=now(), done=total, total=total, **outcome)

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
        with self._ledger.current() as state:
            return {id: job for id, job in state.jobs.items() if job.state == "running"}

    def _with_progress(self, job: Job) -> Job:
        if job.state != "running":
            return job
        beat = self._heartbeat(job)
        return job.copy_with(done=beat.done, total=beat.total)

    def _heartbeat(self, job: Job) -> _Heartbeat:
        # Heartbeats are not durable, and a power cut can leave an empty one.
        with suppress(ValidationError):
            if content := self._backend.get(f"{self._heartbeats}/{job.id}"):
                return _Heartbeat.model_validate_json(content)
        return _Heartbeat(time=job.submitted)


def _find(state: CollectionState, id: str) -> Job:
    if id not in state.jobs:
        raise no_such_job(id)
    return state.jobs[id]
