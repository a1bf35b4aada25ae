"""The typed Python client."""

from __future__ import annotations

import re
import time
from typing import Self
from urllib.parse import unquote

from sketchcore.files import PathLike
from sketchcore.sketching import Spec
from sketchcore.storage import CollectionSummary, Job
from sketchcore_service.client.collection import RemoteCollection
from sketchcore_service.client.connection import Connection, ServiceError, given, parsed, segment

_COLLECTION_URL = re.compile(r"(https?://.+?)/(?:v1/)?collections/([^/?#]+)/?")


class Client:
    """A service at `url`. While it is away or busy, each call retries for `patience` seconds."""

    def __init__(self, url: str, token: str | None = None, *, patience: float = 60) -> None:
        self._connection = Connection(url, token, patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def collections(self) -> list[CollectionSummary]:
        return parsed(self._connection.send("GET", "collections"), list[CollectionSummary])

    def collection(self, name: str) -> RemoteCollection:
        return RemoteCollection(self._connection, name)

    def create(
        self,
        name: str,
        spec: Spec | PathLike,
        *,
        min_rows: int | None = None,
        retention_days: int | None = None,
        **privacy: bool | float | str,
    ) -> RemoteCollection:
        """Create a collection, or return the one that has this name and spec.

        For `private` and the `budget_` options, see `Policy`.
        """
        self._connection.send(
            "PUT",
            f"collections/{segment(name, 'collection')}",
            params=given(min_rows=min_rows, retention_days=retention_days, **privacy),
            content=(spec if isinstance(spec, Spec) else Spec.load(spec)).to_json(),
        )
        return self.collection(name)

    def jobs(self) -> list[Job]:
        return parsed(self._connection.send("GET", "jobs"), list[Job])

    def job(self, id: str) -> Job:
        return parsed(self._connection.send("GET", f"jobs/{segment(id, 'job')}"), Job)

    def cancel(self, id: str) -> Job:
        return parsed(self._connection.send("DELETE", f"jobs/{segment(id, 'job')}"), Job)

    def wait(self, id: str, *, timeout: float = float("inf")) -> Job:
        """Return a job once it is done, and raise if it ends any other way."""
        deadline = time.monotonic() + timeout
        while (job := self.job(id)).state == "running":
            if time.monotonic() > deadline:
                raise ServiceError(f"Job {id} is still running after {timeout:g} s. Wait longer.")
            time.sleep(0.2)
        if job.state != "done":
            raise ServiceError(job.error or f"Job {id} was {job.state}.")
        return job


def split_collection_url(url: str) -> tuple[str, str]:
    """Return the service's URL and the collection's name."""
    if not (parts := _COLLECTION_URL.fullmatch(url)):
        raise ServiceError(
            f"{url} is not a collection's URL. Give one like "
            "http://localhost:8000/v1/collections/NAME."
        )
    return parts[1], unquote(parts[2])
