"""One collection, through the Python client."""

from __future__ import annotations

import base64
import json
import warnings
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import httpx
import pyarrow as pa
from pydantic import PositiveFloat, PositiveInt

from sketchcore import comparison, evaluation, tasks
from sketchcore.errors import Option, PrivacyError, SketchError, SketchWarning
from sketchcore.files import PathLike
from sketchcore.privacy import DEFAULT_DELTA, Release
from sketchcore.records import Record
from sketchcore.sketching import Period, Periods, Sketch, SketchSummary, Spec, load
from sketchcore.storage import (
    EVERYTHING,
    Budget,
    ByPeriod,
    CollectionSummary,
    Contribution,
    Job,
    Receipt,
    Selection,
    charge,
    require_private,
)
from sketchcore.tables import ReadOptions, open_table
from sketchcore_service.client.connection import (
    Connection,
    ServiceError,
    json_fields,
    parsed,
    segment,
)
from sketchcore_service.client.releases import OpenSpan, Outbox, PrivatePush
from sketchcore_service.client.streams import StreamBatcher
from sketchcore_service.schemas import Contributions, Retraction, Splitting

if TYPE_CHECKING:
    import distributed

    from sketchcore.comparison import Comparison, ComparisonMatrix, DriftHistory
    from sketchcore.evaluation import Risk
    from sketchcore.tasks import Model


class _Flush(Record):
    flush_rows: PositiveInt | None
    flush_seconds: PositiveFloat | None


def _splitting(**fields: object) -> Splitting:
    return Splitting.checked(fields, SketchError, "The options do not fit together")


def _warn(messages: Iterable[str]) -> None:
    for message in dict.fromkeys(messages):
        warnings.warn(message, SketchWarning, stacklevel=3)


class RemoteCollection:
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

    def __init__(self, connection: Connection, name: str) -> None:
        self.name = name
        self._private: bool | None = None
        self._connection, self._path = connection, f"collections/{segment(name, 'collection')}"

    @cached_property
    def spec(self) -> Spec:
        """The spec that every contribution is sketched with. It is fetched once."""
        return Spec.from_json(self._send("GET", "/spec").content)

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
        return parsed(self._send("GET", ""), CollectionSummary)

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

    def delete(self) -> None:
        """Delete the collection, with all its contributions.

        Examples
        --------
        >>> trips.delete()
        >>> client.collections()
        []
        """
        self._send("DELETE", "")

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
        period: Period = "day",
        zone: str = "UTC",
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
            What is pushed again under one id counts once. By default it is derived from the
            content. A private push of rows that are not in files needs one.
        start, end : datetime or str, optional
            The time that the rows cover, with a zone. By default, when they arrive. A private
            push with `time_column` needs both, and releases every period between them.
        replace : bool, default False
            Take the place of what this id holds or, with no id, of each period's rows.
        time_column : str, optional
            Make one contribution for each period of this column.
        period : {"hour", "day", "week", "month"}, default "day"
        zone : str, default "UTC"
            The IANA time zone in which periods begin.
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
            Its `outcome` is "added", "replaced" or "replayed". Read its `warnings` too.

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
            if time_column is not None:
                _splitting(time_column=time_column, start=start, end=end)
            return send(split.sketch(open_table(data, read), self.spec, cluster, progress))
        placement = _splitting(start=start, end=end, replace=replace)
        release = Release.of(self.spec, epsilon, DEFAULT_DELTA if delta is None else delta)
        private_push = PrivatePush(
            self.name, self.spec, site, id, data, read, placement, split, release, cluster, progress
        )
        check = partial(self._check_release, site, None if replace else id, release.guarantee.rho)
        return private_push.run(Outbox(outbox), check, send)

    def follow(
        self,
        data: object,
        *,
        site: str,
        flush_rows: int | None = None,
        flush_seconds: float | None = None,
        id: str | None = None,
        start: datetime | str | None = None,
        end: datetime | str | None = None,
        time_column: str | None = None,
        period: Period = "day",
        zone: str = "UTC",
        read: ReadOptions | None = None,
        stop: Event | None = None,
        on_receipt: Callable[[Receipt], object] | None = None,
    ) -> int:
        """Push a stream in batches as it is read, until it ends or is stopped.

        A stream that starts again from its first row is cut where it was before, so what it
        repeats counts once. One that starts anywhere else is taken as new rows.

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
        id : str, optional
            A prefix for the ids of the batches.
        start, end : datetime or str, optional
            The time that every batch covers, with a zone. By default, when it arrives.
        time_column : str, optional
            Make one contribution for each period of this column.
        period : {"hour", "day", "week", "month"}, default "day"
        zone : str, default "UTC"
            The IANA time zone in which periods begin.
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
        flush = _Flush.checked(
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
        table, summary = open_table(data, read), self.summary()
        earlier = self.contributions(Selection(sites=(site,))) if site in summary.sites else []
        batches = StreamBatcher(
            table,
            self.spec,
            split,
            rows=flush.flush_rows,
            seconds=flush.flush_seconds,
            min_rows=summary.policy.min_rows,
            prefix=f"{id}-" if id else "",
            sent={contribution.batch for contribution in earlier},
            stop=stop,
        )
        added = 0
        for batch_id, batch in batches:
            if isinstance(batch, Periods) and batch.undated:
                _warn(
                    [f'{batch.undated:,} rows have no time in "{time_column}", and are left out.']
                )
            receipt = self._upload(batch, site=site, id=batch_id, start=start, end=end)
            added += receipt.new
            if on_receipt:
                on_receipt(receipt)
        if batches.unsent:
            _warn([f"The last {batches.unsent:,} rows each lack a value, and were not sent."])
        return added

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
        self._refuse_plain_sums(site, periods.values())
        lines = (
            json_fields(start=start, end=end, sketch=base64.b64encode(part.to_bytes()).decode())
            for (start, end), part in periods.items()
        )
        response = self._send(
            "POST",
            f"/sites/{segment(site, 'site')}/batches",
            params=json_fields(id=id, replace=replace),
            content="\n".join(map(json.dumps, lines)),
        )
        return parsed(response, Receipt)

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

    def retract(self, site: str, id: str) -> Retraction:
        """Take back a contribution, or all those of a batch.

        Parameters
        ----------
        site, id : str

        Returns
        -------
        Retraction
            The ids and the number of rows that were taken back.

        Examples
        --------
        >>> trips.retract("north", "first").count
        300
        """
        path = f"/sites/{segment(site, 'site')}/contributions/{segment(id, 'contribution')}"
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

    def contributions(self, select: Selection = EVERYTHING) -> list[Contribution]:
        """List the contributions.

        Parameters
        ----------
        select : Selection, optional
            The sites, times and groups to use. By default, all.

        Returns
        -------
        list of Contribution

        Examples
        --------
        >>> sorted((one.site, one.count) for one in trips.contributions())
        [('north', 300), ('south', 300)]
        """
        listed: list[Contribution] = []
        while True:
            page = parsed(self._get("/contributions", select, offset=len(listed)), Contributions)
            listed += page.contributions
            if len(listed) >= page.total:
                return listed

    def sketch(self, select: Selection = EVERYTHING) -> Sketch:
        """Download the sum of the selected contributions.

        Parameters
        ----------
        select : Selection, optional
            The sites, times and groups to use. By default, all.

        Returns
        -------
        Sketch

        Examples
        --------
        >>> trips.sketch(Selection(sites=["north"])).count
        300
        """
        return Sketch.from_bytes(self._get("/sketch", select).content)

    def info(self, select: Selection = EVERYTHING) -> SketchSummary:
        """Return the counts and moments of a selection, without its features.

        Parameters
        ----------
        select : Selection, optional
            The sites, times and groups to use. By default, all.

        Returns
        -------
        SketchSummary

        Examples
        --------
        >>> trips.info().count
        600
        """
        return parsed(self._get("/info", select), SketchSummary)

    def decode(self, task: str, *, select: Selection = EVERYTHING, **options: Any) -> Model:
        """Fit a model on the service.

        Parameters
        ----------
        task : str
        select : Selection, optional
            The sites, times and groups to use. By default, all.
        **options
            Those of `sketchcore.decode`.

        Returns
        -------
        Model

        Examples
        --------
        >>> trips.decode("pca", k=1).risk.kind
        'exact'
        """
        model = tasks.Model.from_dict(
            self._post("/decode", select=select, task=task, **options).json()
        )
        _warn(model.warnings)
        return model

    def sweep(
        self, task: str, k: Iterable[int], *, select: Selection = EVERYTHING, **options: Any
    ) -> list[Model]:
        """Fit a model for each k, from one coreset.

        Parameters
        ----------
        task : str
        k : iterable of int
        select : Selection, optional
            The sites, times and groups to use. By default, all.
        **options
            Those of `sketchcore.decode`.

        Returns
        -------
        list of Model

        Examples
        --------
        >>> [len(model.centers) for model in trips.sweep("kmeans", [2, 3])]
        [2, 3]
        """
        answer = self._post("/sweep", select=select, task=task, k=list(k), **options)
        models = [tasks.Model.from_dict(content) for content in answer.json()["models"]]
        _warn(message for model in models for message in model.warnings)
        return models

    def risk(self, model: Model | dict[str, Any], select: Selection = EVERYTHING) -> Risk:
        """Return a model's mean loss on a selection.

        Parameters
        ----------
        model : Model, or its JSON as a dict
        select : Selection, optional
            The sites, times and groups to use. By default, all.

        Returns
        -------
        Risk

        Examples
        --------
        >>> trips.risk(sc.decode(sketch, "pca", k=1), Selection(sites=["north"])).kind
        'exact'
        """
        content = model if isinstance(model, dict) else model.model_dump(mode="json")
        risk = parsed(self._post("/risk", select=select, model=content), evaluation.Risk)
        _warn(risk.warnings)
        return risk

    def coreset(self, select: Selection = EVERYTHING, *, seed: int = 0) -> pa.Table:
        """Return weighted synthetic rows that stand in for a selection.

        Parameters
        ----------
        select : Selection, optional
            The sites, times and groups to use. By default, all.
        seed : int, default 0

        Returns
        -------
        pyarrow.Table
            The last column is the weight.

        Examples
        --------
        >>> trips.coreset().column_names
        ['x', 'y', 'weight']
        """
        import pyarrow.parquet

        answer = self._post("/coreset", select=select, seed=seed, format="parquet")
        _warn(json.loads(answer.headers["sketch-warnings"]))
        return pyarrow.parquet.read_table(pa.BufferReader(answer.content))

    def compare(self, first: Selection, second: Selection, **options: Any) -> Comparison:
        """Say whether two selections differ, and by how much.

        Parameters
        ----------
        first, second : Selection
        **options
            Those of `sketchcore.compare`.

        Returns
        -------
        Comparison

        Examples
        --------
        >>> north, south = Selection(sites=["north"]), Selection(sites=["south"])
        >>> trips.compare(north, south).drift
        False
        """
        result = parsed(
            self._post("/compare", first=first, second=second, **options), comparison.Comparison
        )
        _warn(result.warnings)
        return result

    def matrix(self, select: Selection = EVERYTHING, **options: Any) -> ComparisonMatrix:
        """Compare the sites, or the groups, with each other.

        Parameters
        ----------
        select : Selection, optional
            The sites, times and groups to use. By default, all.
        **options
            `across` is "sites" (the default) or "groups". `level` is 0.05 by default.

        Returns
        -------
        ComparisonMatrix

        Examples
        --------
        >>> list(trips.matrix().names)
        ['north', 'south']
        """
        result = parsed(
            self._post("/matrix", select=select, **options), comparison.ComparisonMatrix
        )
        _warn(result.warnings)
        return result

    def drift(self, reference: Selection, **options: Any) -> DriftHistory:
        """Compare each window of time with a reference.

        Parameters
        ----------
        reference : Selection
            The usual state. Alarms need at least five windows in it.
        **options
            `select`, `period` ("day"), `zone` ("UTC") and `level` (0.01).

        Returns
        -------
        DriftHistory

        Examples
        --------
        >>> dated = rows.assign(at=pd.date_range("2025-01-01", periods=600, freq="20min"))
        >>> _ = trips.push(dated, site="east", time_column="at")
        >>> first_week = Selection(sites=["east"], end="2025-01-08T00:00:00Z")
        >>> history = trips.drift(first_week, select=Selection(sites=["east"]))
        >>> any(window.alarm for window in history.windows)
        False
        """
        result = parsed(
            self._post("/drift", reference=reference, **options), comparison.DriftHistory
        )
        _warn(result.warnings)
        return result

    def _upload(
        self,
        content: Sketch | ByPeriod,
        *,
        site: str,
        id: str | None,
        start: datetime | str | None,
        end: datetime | str | None,
        replace: bool = False,
    ) -> Receipt:
        if not isinstance(content, Sketch):
            return self.push_periods(content, site=site, id=id, replace=replace)
        self._refuse_plain_sums(site, [content])
        path = f"/sites/{segment(site, 'site')}/contributions"
        response = self._send(
            "POST" if id is None else "PUT",
            path if id is None else f"{path}/{segment(id, 'contribution')}",
            params=json_fields(start=start, end=end, replace=replace),
            content=content.to_bytes(),
        )
        return parsed(response, Receipt)

    def _check_release(
        self, site: str, new_id: str | None, rho: float, spans: Sequence[OpenSpan]
    ) -> None:
        """Find out what the service would refuse, since it sees even a release that it refuses."""
        budget = self.budget(site)
        spent = {spending.period: spending.rho for spending in budget.spent}
        charge(budget.policy, site, spent, [(start, end, rho) for start, end in spans])
        if new_id is None:
            return
        try:
            earlier = self.contributions(Selection(sites=(site,)))
        except ServiceError as error:
            if error.status != 404:
                raise
            return
        if any(new_id in (one.id, one.batch) for one in earlier):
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

    def _refuse_plain_sums(self, site: str, sketches: Iterable[Sketch]) -> None:
        """A private collection would refuse them, but only after it had seen them."""
        if self._private is None:
            self._private = self.budget(site).policy.private
        if self._private:
            for one in sketches:
                require_private(one)

    def _post(self, path: str, **fields: Any) -> httpx.Response:
        return self._send("POST", path, json=json_fields(**fields))

    def _get(self, path: str, select: Selection, **more: object) -> httpx.Response:
        return self._send("GET", path, params=json_fields(**select.model_dump(), **more))

    def _send(self, method: str, path: str, **request: Any) -> httpx.Response:
        return self._connection.send(method, self._path + path, **request)
