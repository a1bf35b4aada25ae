"""Jobs: tables under the data root, sketched on Dask."""

from __future__ import annotations

from contextlib import suppress

from fastapi import APIRouter, Request, Response

from sketchcore.storage import ConflictError, Job, Name, NotFoundError
from sketchcore_service.schemas import JobRequest
from sketchcore_service.server.access import Admin, Reader
from sketchcore_service.server.runtime import Service

router = APIRouter(tags=["jobs"])


@router.post("/collections/{name}/jobs", status_code=202)
def submit_job(
    service: Service, _: Admin, name: Name, request: JobRequest, http: Request, response: Response
) -> Job:
    """Start sketching a source into the collection. Poll the job for its state."""
    job = service.runner.submit(service.store.collection(name), request)
    response.headers["Location"] = f"{http.scope.get('root_path', '')}/v1/jobs/{job.id}"
    return job


@router.get("/collections/{name}/jobs")
def list_collection_jobs(service: Service, _: Reader, name: Name) -> list[Job]:
    """List a collection's jobs, newest first."""
    return service.store.collection(name).jobs.all()[::-1]


@router.get("/jobs")
def list_jobs(service: Service, _: Reader) -> list[Job]:
    """List the jobs of every collection, newest first."""
    jobs = []
    for name in service.store.names():
        with suppress(NotFoundError):
            jobs += service.store.collection(name).jobs.all()
    return sorted(jobs, key=lambda job: job.submitted, reverse=True)


@router.get("/jobs/{id}")
def get_job(service: Service, _: Reader, id: Name) -> Job:
    """Give a job's state, its progress, and its result or the cause of its failure."""
    return service.store.collection_of_job(id).jobs.get(id)


@router.delete("/jobs/{id}")
def cancel_job(service: Service, _: Admin, id: Name) -> Job:
    """Cancel a job. Once this succeeds, the job adds nothing."""
    job = service.store.collection_of_job(id).jobs.stop(id, "cancelled")
    if job.state == "done":
        raise ConflictError("The job is already done. To undo it, retract its contribution.")
    return job
