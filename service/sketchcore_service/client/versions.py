"""Extending a collection's spec."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from sketchcore.sketching import Spec, Summary
from sketchcore.tables import ReadOptions
from sketchcore_service.client.connection import parsed, segment
from sketchcore_service.client.endpoint import Endpoint
from sketchcore_service.schemas import Extension


class Versions(Endpoint):
    """The methods of `RemoteCollection` that change its spec."""

    def extend(
        self,
        data: object = None,
        columns: Sequence[str] | None = None,
        *,
        rename: Mapping[str, str] | None = None,
        read: ReadOptions | None = None,
    ) -> list[str]:
        """Give the spec what a table that has changed needs. It takes an admin's token.

        An admin's push does all of this but renaming, unless the spec named its columns.

        Parameters
        ----------
        data : rows, Summary, list of Summary, or Spec, optional
            Rows are read here. With no `data` and no `rename`, the summaries that the sites have
            sent are used.
        columns : list of str, optional
            The columns to add. By default, each usable new one.
        rename : dict, optional
            The new name of each column. Tables may then use either.
        read : ReadOptions, optional

        Returns
        -------
        list of str
            A phrase for each thing that was added.

        Examples
        --------
        >>> trips.extend(rows.assign(z=rows.x * 2))
        ['the column "z"']
        """
        if data is None and not rename:
            response = self._post("/spec", columns=columns)
        else:
            spec = (data if isinstance(data, Spec) else self._latest_spec()).rename(rename or {})
            if data is not None and not isinstance(data, Spec):
                spec = spec.extend(data, columns, read=read)
            json = {"content-type": "application/json"}
            response = self._send("PUT", "/spec", content=spec.to_json().encode(), headers=json)
        self._forget_spec()
        return parsed(response, Extension).added

    def send_summary(self, summary: Summary, *, site: str) -> None:
        """Leave a summary of a site's table, from which the admin can `extend` the spec.

        Parameters
        ----------
        summary : Summary
            What `sketchcore.summarize` gave. It is not differentially private.
        site : str

        Examples
        --------
        >>> trips.send_summary(sc.summarize(rows.assign(z=rows.x * 2)), site="north")
        >>> trips.extend()
        ['the column "z"']
        """
        path = f"/sites/{segment(site, 'site')}/summary"
        self._send("PUT", path, json=summary.model_dump(mode="json"))
