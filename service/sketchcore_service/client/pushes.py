"""Sending tables, streams and sketches to a collection."""

from __future__ import annotations

import base64
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from dataclasses import replace as replace_source
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from sketchcore.errors import DataError, Option, PrivacyError, SketchError
from sketchcore.files import PathLike
from sketchcore.privacy import Release
from sketchcore.sketching import Period, Sketch, load
from sketchcore.storage import (
    Book,
    Budget,
    ByPeriod,
    CollectionSummary,
    Contribution,
    Delivery,
    Job,
    Part,
    PolicyError,
    Push,
    Receipt,
    Selection,
    require_exact_allowed,
    require_fit_to_leave,
    require_private,
    require_raw_rows_allowed,
)
from sketchcore.tables import ReadOptions, open_table, table_parts
from sketchcore_service.client.connection import ServiceError, json_fields, parsed, segment
from sketchcore_service.client.endpoint import Endpoint
from sketchcore_service.client.outbox import Outbox
from sketchcore_service.counting import (
    UNNAMED,
    Destination,
    Flush,
    Follower,
    Listing,
    Log,
    keep_in_step,
    printable,
    push_table,
    query_name,
)
from sketchcore_service.schemas import BatchHead, BatchLine, Splitting

if TYPE_CHECKING:
    import distributed

MAX_EPSILON = 8.0
TAIL_SECONDS = 10
# Each release has noise of its own, so rows with no times are released less often.
RELEASE_SECONDS = 3600


def _splitting(**fields: object) -> Splitting:
    return Splitting.checked(fields, SketchError, "The options do not fit together")


def _is_meant(exact: bool | None) -> bool:
    by_environment = os.environ.get("SKETCHCORE_EXACT", "").lower() in ("1", "true", "yes", "on")
    return by_environment if exact is None else exact


def _require_name(id: str | None) -> None:
    if id is not None and not (isinstance(id, str) and id.strip("./") and printable(id) == id):
        raise SketchError(f"{id!r:.200} cannot name a source. Use printable text, not only dots.")


@dataclass(frozen=True)
class _Batch:
    """A body that is made as it is sent, so that the service reads meanwhile. It can be resent."""

    heads: Sequence[BatchHead]
    parts: Sequence[Part]

    def __iter__(self) -> Iterator[bytes]:
        lines = (
            BatchLine(
                start=part.start,
                end=part.end,
                sketch=base64.b64encode(part.file or part.sketch.to_bytes()),
                members=part.members,
                id=part.id,
            )
            for part in self.parts
        )
        for line in chain(self.heads, lines):
            yield line.model_dump_json(exclude_defaults=True).encode() + b"\n"


class Pushes(Endpoint):
    """The methods of `RemoteCollection` that add to it."""

    _admins_book: Book | None = None

    def push(
        self,
        data: object,
        *,
        site: str,
        id: str | None = None,
        start: datetime | str | None = None,
        end: datetime | str | None = None,
        replace: bool = False,
        append: bool = False,
        rolling: bool = False,
        dry_run: bool = False,
        time_column: str | None = None,
        period: Period | None = None,
        zone: str | None = None,
        epsilon: float | None = None,
        delta: float | None = None,
        max_epsilon: float = MAX_EPSILON,
        exact: bool | None = None,
        outbox: PathLike | None = None,
        read: ReadOptions | None = None,
        cluster: distributed.Client | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Receipt:
        """Add a sketch, or sketch some rows here and add that.

        Under a site's token, rows are sent as a private release. An admin's pushes are exact.

        Parameters
        ----------
        data : Sketch, path of a .sketch file, or rows
            Rows are anything that `sketchcore.sketch` takes.
        site : str
            Who is contributing.
        id : str, optional
            The source's name. By default it is each file's path, a query's text, or a hash of
            the rows. Sent again, a source adds only its new rows, and any other change is refused.
        start, end : datetime or str, optional
            The time that the rows cover, with a zone. With `time_column`, a release takes every
            period between them.
        replace, append, rolling : bool, default False
            What a changed source is: a correction, other rows, or a window that has moved.
        dry_run : bool, default False
            Change nothing, and return the receipt that the push would get.
        time_column : str, optional
            Make one contribution for each period of this column.
        period : {"hour", "day", "week", "month"}, optional
        zone : str, optional
            The IANA time zone in which periods begin. The column, period and zone are by default
            the table's last, the site's last or the collection's first; or else "day" and "UTC".
        epsilon : float, optional
            Release the rows under differential privacy. Under a site's token, the default is the
            collection's `site_epsilon`. The release is stored in the outbox before it is sent.
        delta : float, default 1e-6
        max_epsilon : float, default 8
            The site's own limit on `epsilon`.
        exact : bool, optional
            Let exact sums leave a site, if the collection allows them. The default is False,
            unless ``SKETCHCORE_EXACT=1``.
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
            that it added and removed. `sources` says the same of each file.

        Examples
        --------
        >>> [trips.push(rows[:100], site="east").outcome for _ in range(2)]
        ['added', 'replayed']
        >>> dated = rows.assign(at=pd.date_range("2025-01-01", periods=600, freq="h"))
        >>> len(trips.push(dated, site="west", time_column="at", period="day").ids)
        25
        """
        _require_name(id)
        intent = {"replace": replace, "append": append, "rolling": rolling, "dry_run": dry_run}
        source = ""
        if isinstance(data, str | Path) and Path(data).suffix == ".sketch":
            source, data = printable(os.path.realpath(data)), load(data)
        if isinstance(data, Sketch):
            if epsilon is not None or time_column is not None:
                raise SketchError(
                    "A sketch is pushed whole and as it is. Push its rows instead, or leave out ",
                    Option("time_column" if epsilon is None else "epsilon"),
                    ".",
                )
            self._require_fit(site, [data], _is_meant(exact), max_epsilon)
            query = json_fields(start=start, end=end, source=id or source, exact=_is_meant(exact))
            path = f"/sites/{segment(site, 'site')}/contributions"
            return parsed(
                self._send("POST", path, params=query | intent, content=data.to_bytes()), Receipt
            )
        from sketchcore_workers.passes import Pass  # Most uses of the client need no Dask.

        times = {
            "time_column": time_column,
            "period": period,
            "zone": zone,
            "start": start,
            "end": end,
        }
        target, options = self._target(
            site, times | intent, epsilon, delta, max_epsilon, exact, outbox
        )
        listing = self._listing(data, id, read)

        # A Dask collection is computed where it lives, so the pass must see it as it is.
        def run(table: object) -> Pass:
            return replace_source(Pass.over(table, None, cluster, progress, None), source=data)

        return push_table(target, listing, options, run)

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
        replace: bool = False,
        append: bool = False,
        rolling: bool = False,
        epsilon: float | None = None,
        delta: float | None = None,
        max_epsilon: float = MAX_EPSILON,
        exact: bool | None = None,
        outbox: PathLike | None = None,
        read: ReadOptions | None = None,
        stop: Event | None = None,
        on_receipt: Callable[[Receipt], object] | None = None,
    ) -> int:
        """Push a stream in batches as it is read, until it ends or is stopped.

        The collection keeps how far each stream has been counted. One that starts again skips to
        there, and checks on the way that its rows are the same. Only whole lines count. Under a
        site's token, each period is released once, when it has closed or the stream ends.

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
            Until `stop` is set, keep reading a log file as it grows, is rotated or is truncated,
            or keep a folder, glob or lake in step. With neither of the two above, it is pushed
            every 10 seconds, or every hour as releases with no time column.
        id : str, optional
            The stream's name. By default, its file's path.
        start, end, time_column, period, zone, append, epsilon, delta, max_epsilon, exact, outbox
            As for `push`.
        replace, rolling : bool, default False
            As for `push`, when a folder or a lake is followed.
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
        _require_name(id)
        flush = Flush.checked(
            {"flush_rows": flush_rows, "flush_seconds": flush_seconds},
            SketchError,
            "Cannot follow the stream",
        )
        if not (tail or flush_rows or flush_seconds):
            how = (Option("flush_rows"), " or ", Option("flush_seconds"), ".")
            raise SketchError("Say how often to push. Pass ", *how)
        fields = {
            "time_column": time_column,
            "period": period,
            "zone": zone,
            "start": start,
            "end": end,
        }
        intent = {"replace": replace, "append": append, "rolling": rolling}
        target, options = self._target(
            site, fields | intent, epsilon, delta, max_epsilon, exact, outbox
        )
        if not (flush_rows or flush_seconds):
            is_timed = time_column or target.book("?").split
            seconds: float = RELEASE_SECONDS if target.release and not is_timed else TAIL_SECONDS
            flush = Flush(flush_rows=None, flush_seconds=seconds)
        stop, read = stop or Event(), (read or ReadOptions()).copy_with(whole_lines=True)
        path = data[0] if isinstance(data, list | tuple) and len(data) == 1 else data
        file = Path(path) if isinstance(path, str | Path) and Path(path).is_file() else None
        if tail and not file:
            listing = partial(self._listing, data, id, read)
            seconds = flush.flush_seconds or TAIL_SECONDS
            return keep_in_step(target, listing, options, seconds, stop, on_receipt)
        if replace or rolling:
            raise SketchError("A stream only grows. To correct it, retract it and send it anew.")
        # The log's own name may be a link, which rotation moves.
        name = id or (printable(str(file.parent.resolve() / file.name)) if file else UNNAMED)
        read = self.spec.reading(read) or read
        follower = Follower(target, name, options, flush, stop, on_receipt, adopts=id is None)
        try:
            if tail and file:
                Log(file, self.spec.columns, read, stop).follow(follower)
            else:
                follower.read(open_table(data, read))
        except DataError:
            follower.close()
            raise
        follower.close()
        return follower.added

    def push_periods(
        self,
        periods: ByPeriod,
        *,
        site: str,
        id: str | None = None,
        replace: bool = False,
        append: bool = False,
        exact: bool | None = None,
    ) -> Receipt:
        """Add one sketch for each of several periods, in one commit.

        Parameters
        ----------
        periods : mapping of (start, end) to Sketch
            As `sketchcore_workers.sketch_by_time` returns.
        site : str
            Who is contributing.
        id : str, optional
        replace, append, exact : bool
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
        self._require_fit(site, list(periods.values()), _is_meant(exact), MAX_EPSILON)
        parts = [Part(sketch, *span) for span, sketch in periods.items()]
        query = json_fields(id=id, replace=replace, append=append, exact=_is_meant(exact))
        return self._send_batch(site, [], parts, query)

    def submit(self, source: str, **options: Any) -> Job:
        """Have the service sketch a table that lies under its data root.

        Parameters
        ----------
        source : str
            A file, folder or glob, relative to the data root.
        **options
            `site`, `id`, `start`, `end`, `replace`, `append`, `rolling`, `dry_run`,
            `time_column`, `period`, `zone` and `read`, as for `push`.

        Returns
        -------
        Job
            Give its id to `Client.wait`.

        Examples
        --------
        >>> client.wait(trips.submit("rows.csv", site="east").id).state
        'done'
        """
        if isinstance(read := options.get("read"), ReadOptions):
            options["read"] = read.model_dump(exclude_unset=True)
        return parsed(self._send("POST", "/jobs", json=json_fields(source=source, **options)), Job)

    def _summary(self) -> CollectionSummary:
        return parsed(self._send("GET", ""), CollectionSummary)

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

    def _book(self, site: str, prefix: str) -> Book:
        path = f"/sites/{segment(site, 'site')}/sources"
        return parsed(self._send("GET", path, params={"prefix": prefix}), Book)

    def _listed(self, site: str, retracted: bool) -> list[Contribution]:
        try:
            return self._contributions(Selection(sites=(site,)), retracted)
        except ServiceError as error:
            if error.status != 404:
                raise
            return []

    def _listing(self, data: object, id: str | None, given: ReadOptions | None) -> Listing:
        read = self.spec.reading(given)
        if not isinstance(read, ReadOptions | None) or not (parts := table_parts(data, read)):
            table = open_table(data, read)
            return Listing.of_table(table, id or query_name(table))
        return Listing.of_files(parts, id, given.sheet if given else None)

    def _target(
        self,
        site: str,
        fields: dict[str, Any],
        epsilon: float | None,
        delta: float | None,
        max_epsilon: float,
        exact: bool | None,
        outbox: PathLike | None,
    ) -> tuple[Destination, Splitting]:
        """Settle what may leave this machine, before a row is read."""
        book = self._book(site, "?")
        if book.fingerprint != self.spec.fingerprint:
            self._forget_spec()
        policy, is_meant = book.policy, _is_meant(exact)
        if epsilon is None and (is_meant or not book.by_site_token):
            if delta is not None:
                raise PrivacyError("A delta alone adds no noise. Pass ", Option("epsilon"), " too.")
            require_raw_rows_allowed(policy)
            if book.by_site_token:
                require_exact_allowed(policy, is_meant)
            target = Destination(self.spec, partial(self._book, site), partial(self._commit, site))
            if not book.by_site_token:
                target = replace_source(target, extendable=self._latest_spec)
            return target, _splitting(**fields)
        if epsilon is None:
            epsilon = min(policy.site_epsilon, policy.budget_epsilon or math.inf)
        release = Release.of(self.spec, epsilon, policy.budget_delta if delta is None else delta)
        if book.by_site_token and not epsilon <= (limit := min(max_epsilon, policy.site_epsilon)):
            whose = "this site's own limit" if limit == max_epsilon else "the collection's limit"
            raise PolicyError(
                f"A release at epsilon {epsilon:g} is past {whose} of {limit:g}. Pass ",
                Option("epsilon", limit),
                *((", or raise ", Option("max_epsilon")) if limit == max_epsilon else ()),
                ".",
            )
        span = None
        if fields["time_column"] and (fields["start"] or fields["end"]):
            stated = _splitting(start=fields["start"], end=fields["end"])
            if not (stated.start and stated.end and stated.start < stated.end):
                both = (Option("start"), " and a later ", Option("end"), ".")
                raise PrivacyError("Declare the span to release with ", *both)
            span, fields = (stated.start, stated.end), fields | {"start": None, "end": None}
        return Outbox(outbox, self, site, release, span).target, _splitting(**fields)

    def _require_fit(
        self, site: str, sketches: Sequence[Sketch], is_meant: bool, max_epsilon: float
    ) -> None:
        """The service would refuse these, but only after it had seen them."""
        book = self._admins_book or self._book(site, "?")
        self._admins_book = None if book.by_site_token else book
        for sketch in sketches:
            if book.policy.private:
                require_private(sketch)
            if book.by_site_token:
                require_fit_to_leave(sketch, book.policy, is_meant, max_epsilon)

    def _commit(self, site: str, push: Push | Delivery, parts: Sequence[Part]) -> Receipt:
        if isinstance(push, Delivery):
            return self._send_batch(site, [BatchHead(delivery=push)], parts, {})
        steps = (BatchHead(step=step) for step in push.steps)
        heads = [BatchHead(push=push.copy_with(steps=())), *steps]
        return self._send_batch(site, heads, parts, {"exact": True})

    def _send_batch(
        self, site: str, heads: list[BatchHead], parts: Sequence[Part], query: dict[str, Any]
    ) -> Receipt:
        path, body = f"/sites/{segment(site, 'site')}/batches", _Batch(heads, parts)
        receipt = parsed(self._send("POST", path, params=query, content=body), Receipt)
        if receipt.extended:
            self._forget_spec()
        return receipt
