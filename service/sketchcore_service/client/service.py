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
from sketchcore_service.client.connection import (
    Connection,
    ServiceError,
    json_fields,
    parsed,
    segment,
)

_COLLECTION_URL = re.compile(r"(https?://.+?)/v1/collections/([^/?#]+)/?")


class Client:
    """A connection to a sketchcore service. Use it in a `with` statement, or call `close`.

    Parameters
    ----------
    url : str
        Such as "http://localhost:8000".
    token : str, optional
        It is found by itself for a service that you started on this machine.
    patience : float, default 60
        While the service is away or busy, each call tries again for this many seconds.

    Examples
    --------
    >>> from sketchcore_service import Client
    >>> with Client(url) as client:
    ...     client.create("orders", spec).push(rows, site="north").count
    600
    """

    def __init__(self, url: str, token: str | None = None, *, patience: float = 60) -> None:
        self._connection = Connection(url, token, patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections to the service."""
        self._connection.close()

    def collections(self) -> list[CollectionSummary]:
        """List the collections.

        Returns
        -------
        list of CollectionSummary

        Examples
        --------
        >>> [summary.name for summary in client.collections()]
        ['trips']
        """
        return parsed(self._connection.send("GET", "collections"), list[CollectionSummary])

    def collection(self, name: str) -> RemoteCollection:
        """Return a collection by name. No request is made until it is used.

        Parameters
        ----------
        name : str

        Returns
        -------
        RemoteCollection

        Examples
        --------
        >>> client.collection("trips").spec == spec
        True
        """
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

        Parameters
        ----------
        name : str
        spec : Spec or path
        min_rows : int, optional
            The fewest rows in any group, shell or selection.
        retention_days : int, optional
            Erase each contribution this many days after its end.
        **privacy
            `site_epsilon` (8) is that of the releases that sites send, `allow_exact` lets a site
            send exact sums if it asks to, and `min_pooled_rows` (10) is the least behind anything
            in a round. `private` takes only releases. `budget_epsilon` and `budget_delta` limit
            what each site's releases add up to, anew in each `budget_period` of `budget_zone`.

        Returns
        -------
        RemoteCollection

        Examples
        --------
        >>> client.create("orders", spec, min_rows=10).summary().count
        0
        """
        self._connection.send(
            "PUT",
            f"collections/{segment(name, 'collection')}",
            params=json_fields(min_rows=min_rows, retention_days=retention_days, **privacy),
            content=(spec if isinstance(spec, Spec) else Spec.load(spec)).to_json(),
        )
        return self.collection(name)

    def jobs(self) -> list[Job]:
        """List the jobs that `RemoteCollection.submit` has started.

        Returns
        -------
        list of Job

        Examples
        --------
        >>> job = trips.submit("rows.csv")
        >>> job.id in [each.id for each in client.jobs()]
        True
        """
        return parsed(self._connection.send("GET", "jobs"), list[Job])

    def job(self, id: str) -> Job:
        """Return the present state of a job.

        Parameters
        ----------
        id : str

        Returns
        -------
        Job

        Examples
        --------
        >>> job = trips.submit("rows.csv")
        >>> client.job(job.id).source
        'rows.csv'
        """
        return parsed(self._connection.send("GET", f"jobs/{segment(id, 'job')}"), Job)

    def cancel(self, id: str) -> Job:
        """Stop a job, if it is still running.

        Parameters
        ----------
        id : str

        Returns
        -------
        Job

        Examples
        --------
        >>> job = trips.submit("rows.csv")
        >>> client.cancel(job.id).id == job.id
        True
        """
        return parsed(self._connection.send("DELETE", f"jobs/{segment(id, 'job')}"), Job)

    def wait(self, id: str, *, timeout: float = float("inf")) -> Job:
        """Return a job once it is done, and raise `ServiceError` if it ends any other way.

        Parameters
        ----------
        id : str
        timeout : float, optional
            The most seconds to wait. The job itself goes on.

        Returns
        -------
        Job

        Examples
        --------
        >>> job = trips.submit("rows.csv")
        >>> client.wait(job.id).state
        'done'
        """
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
            f"{url} is not a collection's URL{' without a selection' * ('?' in url)}. Give one "
            "like http://localhost:8000/v1/collections/NAME."
        )
    return parts[1], unquote(parts[2])
