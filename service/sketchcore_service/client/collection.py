"""One collection, through the Python client."""

from __future__ import annotations

from urllib.parse import quote

from sketchcore.errors import SketchError
from sketchcore.storage import (
    EVERYTHING,
    CollectionSummary,
    Contribution,
    Selection,
)
from sketchcore_service.client.analysis import Analysis
from sketchcore_service.client.connection import (
    parsed,
    segment,
)
from sketchcore_service.client.models import Models
from sketchcore_service.client.monitors import Monitoring
from sketchcore_service.client.pushes import Pushes
from sketchcore_service.client.rounds import Refining
from sketchcore_service.client.versions import Versions
from sketchcore_service.schemas import Retraction


class RemoteCollection(Pushes, Versions, Models, Monitoring, Refining, Analysis):
    """One collection of a service: a spec, and all that has been sent under it.

    Get one from `Client.collection` or `Client.create`. A refusal raises `ServiceError`.

    Attributes
    ----------
    name : str
    spec : Spec

    Examples
    --------
    >>> trips = client.collection("trips")
    >>> trips.push(rows[:100], site="east").count
    100
    >>> trips.decode("kmeans", k=3).centers.shape
    (3, 2)
    """

    def summary(self) -> CollectionSummary:
        """Return the collection's counts, sites and policy.

        Returns
        -------
        CollectionSummary

        Examples
        --------
        >>> trips.summary().count
        600
        """
        return self._summary()

    def set_policy(self, **changes: float | str | None) -> CollectionSummary:
        """Change what the collection accepts, shows and keeps.

        Parameters
        ----------
        **changes
            Any of the settings that `Client.create` takes. None lifts a limit.

        Returns
        -------
        CollectionSummary

        Examples
        --------
        >>> trips.set_policy(min_rows=20).policy.min_rows
        20
        """
        return parsed(self._send("PATCH", "", json=changes), CollectionSummary)

    def delete(self) -> None:
        """Delete the collection, with all its contributions.

        Examples
        --------
        >>> trips.delete()
        >>> client.collections()
        []
        """
        self._send("DELETE", "")

    def retract(self, site: str, id: str) -> Retraction:
        """Take back a source, a folder, a stream or one contribution.

        Parameters
        ----------
        site : str
        id : str
            A name or the end of a path, or a contribution's id.

        Returns
        -------
        Retraction
            The ids and the number of rows that were taken back.

        Examples
        --------
        >>> trips.retract("north", "first").count
        300
        """
        if not str(id).strip("."):
            raise SketchError(
                f"{id!r} names no source. Give a name from the list of contributions."
            )
        path = f"/sites/{segment(site, 'site')}/contributions/{quote(str(id), safe='')}"
        return parsed(self._send("DELETE", path), Retraction)

    def retract_site(self, site: str) -> Retraction:
        """Take back all that a site has contributed.

        Parameters
        ----------
        site : str

        Returns
        -------
        Retraction

        Examples
        --------
        >>> trips.retract_site("south").count
        300
        """
        return parsed(self._send("DELETE", f"/sites/{segment(site, 'site')}"), Retraction)

    def contributions(
        self, select: Selection = EVERYTHING, *, retracted: bool = False
    ) -> list[Contribution]:
        """List the contributions.

        Parameters
        ----------
        select : Selection, optional
            The sites and times to use. By default, all. A site's token must select its own.
        retracted : bool, default False
            List what has been taken back, and has been neither replaced nor sent again.

        Returns
        -------
        list of Contribution

        Examples
        --------
        >>> sorted((one.site, one.count) for one in trips.contributions())
        [('north', 300), ('south', 300)]
        """
        return self._contributions(select, retracted)
