"""Sending tables, streams and sketches to a collection."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from sketchcore.errors import Option, PrivacyError, SketchError
from sketchcore.files import PathLike
from sketchcore.privacy import DEFAULT_DELTA, Release
from sketchcore.sketching import Period, Periods, Sketch, load
from sketchcore.storage import (
    Budget,
    ByPeriod,
    CollectionSummary,
    Job,
    Origin,
    Receipt,
    Selection,
    Sources,
    check_name,
    require_private,
)
from sketchcore.tables import ReadOptions, open_table
from sketchcore_service.client.connection import (
    ServiceError,
    json_fields,
    parsed,
    segment,
)
from sketchcore_service.client.endpoint import Endpoint
from sketchcore_service.client.logs import Log
from sketchcore_service.client.outbox import Account, Cost, Outbox, require_affordable
from sketchcore_service.client.releases import PrivatePush
from sketchcore_service.client.streams import Flush, Follower
from sketchcore_service.origins import sketch_table, source_name
from sketchcore_service.schemas import Preamble, Splitting

if TYPE_CHECKING:
    import distributed


TAIL_SECONDS = 10


def _splitting(**fields: object) -> Splitting:
    return Splitting.checked(fields, SketchError, "The options do not fit together")


class Pushes(Endpoint):
    """The methods of `RemoteCollection` that add to it."""

    _private: bool | None = None

    def push(
        self,
        data: object,
        *,
        site: str,
        id: str | None = None,
        start: datetime | str | None = None,
        end: datetime | str | None = None,
        replace: bool = False,
        time_column: str | None = None,
        period: Period | None = None,
        zone: str | None = None,
        epsilon: float | None = None,
        delta: float | None = None,
        outbox: PathLike | None = None,
        read: ReadOptions | None = None,
        cluster: distributed.Client | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Receipt:
        """Add a sketch, or sketch some rows here and add that. No row is sent.

        Parameters
        ----------
        data : Sketch, path of a .sketch file, or rows
            Rows are anything that `sketchcore.sketch` takes.
        site : str
            Who is contributing.
        id : str, optional
            What is pushed again under one id counts once. With none, the same rows count once, and
            a table that begins with an earlier one adds only its new rows. A private push of rows
            that are not in files needs one.
        start, end : datetime or str, optional
            The time that the rows cover, with a zone. By default, when they arrive. A private
            push with `time_column` needs both, and releases every period between them.
        replace : bool, default False
            Take the place of what this id holds or, with no id, of the same file's rows.
        time_column : str, optional
            Make one contribution for each period of this column.
        period : {"hour", "day", "week", "month"}, optional
        zone : str, optional
            The IANA time zone in which periods begin. The period and zone are by default the
            site's last, or else the collection's first, or else "day" and "UTC". A private push
            always defaults to those two.
        epsilon : float, optional
            Release the rows under differential privacy. The noise is drawn once and stored in
            the outbox, so a retry sends the same bytes and spends nothing more.
        delta : float, default 1e-6
            Goes with `epsilon`.
        outbox : path, optional
            The folder that keeps releases. By default, ``~/.local/state/sketchcore/outbox``.
        read : ReadOptions, optional
        cluster : distributed.Client, optional
            The site's own Dask cluster. By default, threads do the work.
        progress : callable, optional
            Called with the number of partitions done, and their total.

        Returns
        -------
        Receipt
            Its `outcome` is "added", "replaced" or "replayed". `new` and `removed` are the rows
            that it added and removed. Read its `warnings` too.

        Examples
        --------
        >>> [trips.push(rows[:100], site="east").outcome for _ in range(2)]
        ['added', 'replayed']
        >>> dated = rows.assign(at=pd.date_range("2025-01-01", periods=600, freq="h"))
        >>> len(trips.push(dated, site="west", time_column="at", period="day").ids)
        25
        """
        if isinstance(data, str | Path) and Path(data).suffix == ".sketch":
            data = load(data)
        if epsilon is None and delta is not None:
            raise PrivacyError("A delta alone adds no noise. Pass ", Option("epsilon"), " as well.")
        send = partial(self._upload, site=site, id=id, start=start, end=end, replace=replace)
        split = _splitting(time_column=time_column, period=period, zone=zone)
        if isinstance(data, Sketch):
            if epsilon is not None or time_column is not None:
                raise SketchError(
                    "A sketch is pushed whole and as it is. Push its rows instead, or leave out ",
                    Option("time_column" if epsilon is None else "epsilon"),
                    ".",
                )
            return send(data)
        if epsilon is None:
            from sketchcore_workers.passes import Pass  # Most uses of the client need no Dask.

            run = Pass.over(data, read, cluster, progress, None)
            table, name = run.table, source_name(data, run.table.name, run.table.options)
            options = _splitting(**dict(split) | {"start": start, "end": end})
            sums, origin = sketch_table(
                table, self.spec, options, name, self._sources(site, name), run
            )
            return send(sums, origin=origin)
        placement = _splitting(start=start, end=end, replace=replace)
        release = Release.of(self.spec, epsilon, DEFAULT_DELTA if delta is None else delta)
        private_push = PrivatePush(
            self.spec, id, data, read, placement, split, release, cluster, progress
        )
        check = partial(self._check_release, site, None if replace else id)
        return private_push.run(Outbox(outbox), self._account(site), check, send)

    def follow(
        self,
        data: object,
        *,
        site: str,
        flush_rows: int | None = None,
        flush_seconds: float | None = None,
        tail: bool = False,
        id: str | None = None,
        start: datetime | str | None = None,
        end: datetime | str | None = None,
        time_column: str | None = None,
        period: Period | None = None,
        zone: str | None = None,
        read: ReadOptions | None = None,
        stop: Event | None = None,
        on_receipt: Callable[[Receipt], object] | None = None,
    ) -> int:
        """Push a stream in batches as it is read, until it ends or is stopped.

        The collection keeps how far each stream has been counted. One that starts again skips to
        there, and checks on the way that its rows are the same. Only whole lines count.

        Parameters
        ----------
        data : rows
            Anything that `sketchcore.sketch` takes, such as an iterator of DataFrames, or "-".
        site : str
            Who is contributing.
        flush_rows : int, optional
            Push after every this many rows.
        flush_seconds : float, optional
            Push at least this often. Give either this or `flush_rows`, or both.
        tail : bool, default False
            Keep reading the one file that `data` names as it grows, is rotated or is truncated,
            until `stop` is set. With neither of the two above, it is pushed every 10 seconds.
        id : str, optional
            The stream's name. Streams of different names never count as the same rows.
        start, end : datetime or str, optional
            The time that every batch covers, with a zone. By default, when it arrives.
        time_column : str, optional
            Make one contribution for each period of this column.
        period : {"hour", "day", "week", "month"}, optional
        zone : str, optional
            The IANA time zone in which periods begin. The period and zone are by default the
            site's last, or else the collection's first, or else "day" and "UTC".
        read : ReadOptions, optional
        stop : threading.Event, optional
            Once it is set, the rows read so far are pushed, and the call returns.
        on_receipt : callable, optional
            Called with the `Receipt` of each batch.

        Returns
        -------
        int
            The number of rows that were added, without those that were already counted.

        Examples
        --------
        >>> chunks = (rows[at : at + 50] for at in range(0, 600, 50))
        >>> trips.follow(chunks, site="east", flush_rows=250, on_receipt=lambda r: print(r.count))
        250
        250
        100
        600
        """
        if tail and flush_rows is None and flush_seconds is None:
            flush_seconds = TAIL_SECONDS
        flush = Flush.checked(
            {"flush_rows": flush_rows, "flush_seconds": flush_seconds},
            SketchError,
            "Cannot follow the stream",
        )
        if not (flush.flush_rows or flush.flush_seconds):
            raise SketchError(
                "Say how often to push. Pass ",
                Option("flush_rows"),
                " or ",
                Option("flush_seconds"),
                ".",
            )
        split = _splitting(time_column=time_column, period=period, zone=zone, start=start, end=end)
        name, stop = "" if id is None else check_name(id, "stream"), stop or Event()
        read = (read or ReadOptions()).copy_with(whole_lines=True)

        def send(sums: Sketch | Periods, batch: str, origin: Origin) -> Receipt:
            return self._upload(sums, site=site, id=batch, start=start, end=end, origin=origin)

        known = self._sources(site, name, stream=True)
        follower = Follower(self.spec, site, name, known, split, flush, stop, send, on_receipt)
        try:
            if tail:
                Log(data, self.spec.columns, read, stop).follow(follower)
            else:
                table = open_table(data, read)
                follower.read(table, source_name(data, table.name, read))
        finally:
            follower.report()
        return follower.added

    def push_periods(
        self, periods: ByPeriod, *, site: str, id: str | None = None, replace: bool = False
    ) -> Receipt:
        """Add one sketch for each of several periods, in one commit.

        Parameters
        ----------
        periods : mapping of (start, end) to Sketch
            As `sketchcore_workers.sketch_by_time` returns.
        site : str
            Who is contributing.
        id : str, optional
        replace : bool, default False
            As for `push`.

        Returns
        -------
        Receipt

        Examples
        --------
        >>> day = tuple(pd.to_datetime(["2025-01-01", "2025-01-02"], utc=True))
        >>> trips.push_periods({day: sketch}, site="east").count
        600
        """
        return self._upload(periods, site=site, id=id, replace=replace)

    def submit(self, source: str, **options: Any) -> Job:
        """Have the service sketch a table that lies under its data root.

        Parameters
        ----------
        source : str
            A file, folder or glob, relative to the data root.
        **options
            `site`, `id`, `start`, `end`, `replace`, `time_column`, `period`, `zone` and `read`,
            as for `push`.

        Returns
        -------
        Job
            Give its id to `Client.wait`.

        Examples
        --------
        >>> client.wait(trips.submit("rows.csv", site="east").id).state
        'done'
        """
        return parsed(self._send("POST", "/jobs", json=json_fields(source=source, **options)), Job)

    def budget(self, site: str) -> Budget:
        """Return a site's privacy allowance, and what it has spent.

        Parameters
        ----------
        site : str

        Returns
        -------
        Budget

        Examples
        --------
        >>> visits = client.create("visits", sc.Spec.from_ranges({"x": (-5, 15)}), budget_epsilon=2)
        >>> visits.budget("north").policy.budget_epsilon
        2.0
        """
        return parsed(self._send("GET", f"/sites/{segment(site, 'site')}/budget"), Budget)

    def _sources(self, site: str, name: str, *, stream: bool = False) -> Sources:
        path, query = f"/sites/{segment(site, 'site')}/sources", {"source": name, "stream": stream}
        known = parsed(self._send("GET", path, params=query), Sources)
        self._private = known.private
        return known

    def _upload(
        self,
        content: Sketch | ByPeriod,
        *,
        site: str,
        id: str | None,
        start: datetime | str | None = None,
        end: datetime | str | None = None,
        replace: bool = False,
        origin: Origin | None = None,
    ) -> Receipt:
        self._refuse_plain_sums(
            site, [content] if isinstance(content, Sketch) else content.values()
        )
        lines = (
            [Preamble(origin=origin).model_dump_json(exclude_defaults=True).encode()]
            if origin
            else []
        )
        method, path = "POST", f"/sites/{segment(site, 'site')}"
        if isinstance(content, Sketch):
            lines.append(content.to_bytes())
            path, query = (
                f"{path}/contributions",
                json_fields(start=start, end=end, replace=replace),
            )
            if id is not None:
                method, path = "PUT", f"{path}/{segment(id, 'contribution')}"
        else:
            for (first, last), part in content.items():
                sums = base64.b64encode(part.to_bytes()).decode()
                lines.append(json.dumps(json_fields(start=first, end=last, sketch=sums)).encode())
            path, query = f"{path}/batches", json_fields(id=id, replace=replace)
        return parsed(self._send(method, path, params=query, content=b"\n".join(lines)), Receipt)

    def _account(self, site: str) -> Account:
        created = parsed(self._send("GET", ""), CollectionSummary).created
        return Account(self.name, self.spec.fingerprint, site, created.isoformat())

    def _check_release(
        self, site: str, new_id: str | None, earlier: Sequence[Cost], costs: Sequence[Cost]
    ) -> None:
        """Find out what the service would refuse, since it sees even a release that it refuses."""
        require_affordable(self.budget(site), site, earlier, costs)
        if new_id is None:
            return
        if new_id in self._ids_of(site):
            raise PrivacyError(
                f'The collection already holds "{new_id}" from this site, and this outbox has no '
                "record of it. Give the ",
                Option("outbox"),
                " that it was sent from, a new ",
                Option("id"),
                ", or ",
                Option("replace", True),
                ".",
            )

    def _ids_of(self, site: str) -> set[str]:
        try:
            listed = self._contributions(Selection(sites=(site,)))
        except ServiceError as error:
            if error.status != 404:
                raise
            return set()
        return {id for one in listed for id in (one.id, one.batch)}

    def _refuse_plain_sums(self, site: str, sketches: Iterable[Sketch]) -> None:
        """A private collection would refuse them, but only after it had seen them."""
        if self._private is None:
            self._private = self.budget(site).policy.private
        if self._private:
            for one in sketches:
                require_private(one)
