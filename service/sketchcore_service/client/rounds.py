"""Refining a model over a collection's sites, for the admin and for each site."""

from __future__ import annotations

import math
import secrets
import sys
import time
from collections.abc import Callable, Container, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from sketchcore import tasks
from sketchcore.errors import Option
from sketchcore.sketching import FEW_ROWS, Period
from sketchcore.storage import EVERYTHING, RoundsStatus, Selection
from sketchcore_service.client.connection import ServiceError, json_fields, parsed, segment
from sketchcore_service.client.endpoint import Endpoint, warn

if TYPE_CHECKING:
    from distributed import Client

    from sketchcore.evaluation import Risk
    from sketchcore.tables import ReadOptions
    from sketchcore.tasks import Model

Report = Callable[[RoundsStatus], object]
_LONGEST_PAUSE = 2.0


def _print(text: str) -> None:
    print(text, file=sys.stderr)


def _polls(timeout: float | None, waiting_for: str) -> Iterator[None]:
    """Yield at once, and then after longer and longer pauses, until the time is up."""
    deadline, pause = time.monotonic() + (math.inf if timeout is None else timeout), 0.02
    while True:
        yield
        if (left := deadline - time.monotonic()) <= 0:
            raise ServiceError(
                [f"Gave up waiting for {waiting_for}. Try again, or raise ", Option("timeout"), "."]
            )
        time.sleep(min(pause, left))
        pause = min(1.3 * pause, _LONGEST_PAUSE)


class Refining(Endpoint):
    """The methods of `RemoteCollection` that refine a model in rounds."""

    def start_refinement(
        self,
        model: Model,
        select: Selection = EVERYTHING,
        *,
        id: str | None = None,
        passes: int | None = None,
        check: bool = True,
        wait_seconds: float | None = None,
        any_count: bool = False,
        by: str | None = None,
        period: Period | None = None,
    ) -> RoundsStatus:
        """Start refining a model. Each site then calls `send_updates`.

        Parameters
        ----------
        model : Model
        select : Selection, optional
            The sites that take part, and which of their rows. By default, all.
        id : str, optional
            A name for the refinement. By default, a new one.
        passes, check, any_count
            As for `sketchcore.refine`.
        by, period
            Score the result in these groups, as `start_scoring` does.
        wait_seconds : float, optional
            Drop the sites that are missing this long after another has answered. By default
            they are waited for.

        Returns
        -------
        RoundsStatus
            With its `id`, `state`, `round`, `sites` and `losses`.

        Examples
        --------
        >>> model = trips.decode("linear", target="y")
        >>> started = trips.start_refinement(model, Selection(sites="north"))
        >>> north = rows[rows.site == "north"]
        >>> trips.send_updates(north, site="north", id=started.id).refinement.sites
        ['north']
        >>> trips.refinement(started.id).state
        'done'
        """
        if not isinstance(model, tasks.Model):
            raise ServiceError("Give a Model to refine. Use `decode` or Model.load.")
        plan = {"passes": passes, "check": check, "wait_seconds": wait_seconds}
        body = json_fields(select=select, any_count=any_count, by=by, period=period, **plan)
        body["model"] = model.model_dump(mode="json")
        return self._rounds("PUT", id or f"{model.task}-{secrets.token_hex(4)}", json=body)

    def start_scoring(
        self, model: Model, select: Selection = EVERYTHING, **options: Any
    ) -> RoundsStatus:
        """Start rounds that only score a model. Each site then calls `send_updates`.

        Under a spec with a `holdout` they score the held-out rows, and otherwise all.

        Parameters
        ----------
        model : Model
        select : Selection, optional
        **options
            by : a sketched category, or "site". Groups of too few rows are pooled as "(other)".
            period : "hour", "day", "week" or "month", of the times that rows were pushed with.
            id, wait_seconds, any_count : as for `start_refinement`.

        Returns
        -------
        RoundsStatus

        Examples
        --------
        >>> model = trips.decode("linear", target="y")
        >>> started = trips.start_scoring(model, Selection(sites="north"))
        >>> _ = trips.send_updates(rows[rows.site == "north"], site="north", id=started.id)
        >>> list(trips.scores(started.id).metrics)
        ['rmse', 'mae', 'r2']
        """
        return self.start_refinement(model, select, passes=0, **options)

    def scores(
        self, id: str, *, timeout: float | None = None, report: Report | None = None
    ) -> Risk:
        """Wait until rounds are done, and return their last model's risk and metrics.

        Parameters
        ----------
        id, timeout, report
            As for `refined_model`.

        Returns
        -------
        Risk

        Examples
        --------
        >>> model = trips.decode("linear", target="y")
        >>> started = trips.start_scoring(model, Selection(sites="north"))
        >>> _ = trips.send_updates(rows[rows.site == "north"], site="north", id=started.id)
        >>> trips.scores(started.id).count
        300
        """
        if (risk := self._await(id, lambda status: False, timeout, report).risk) is None:
            raise ServiceError(f'"{id}" ended with no scores. Score its model in new rounds.')
        warn(risk.warnings)
        return risk

    def refinements(self) -> list[RoundsStatus]:
        """List the refinements, newest first.

        Examples
        --------
        >>> trips.refinements()
        []
        """
        return parsed(self._send("GET", "/refinements"), list[RoundsStatus])

    def refinement(self, id: str) -> RoundsStatus:
        """Return where a refinement stands.

        Examples
        --------
        >>> started = trips.start_refinement(trips.decode("linear", target="y"))
        >>> trips.refinement(started.id).missing
        2
        """
        return self._rounds("GET", id)

    def drop_site(self, id: str, site: str) -> RoundsStatus:
        """Let a refinement go on without a site.

        If the site has sent private releases and a sum with its rows has been opened, a sum without
        them would show its own. The refinement then ends with the model so far.

        Examples
        --------
        >>> started = trips.start_refinement(trips.decode("linear", target="y"))
        >>> trips.drop_site(started.id, "south").sites["south"].state
        'dropped'
        """
        return self._rounds("DELETE", id, f"/sites/{segment(site, 'site')}")

    def cancel_refinement(self, id: str) -> RoundsStatus:
        """End a refinement where it stands.

        Examples
        --------
        >>> started = trips.start_refinement(trips.decode("linear", target="y"))
        >>> trips.cancel_refinement(started.id).state
        'cancelled'
        """
        return self._rounds("DELETE", id)

    def refined_model(
        self,
        id: str,
        *,
        wait: bool = True,
        timeout: float | None = None,
        report: Report | None = None,
    ) -> Model:
        """Return the result of a refinement, once it is done.

        Parameters
        ----------
        id : str
        wait : bool, default True
            False returns the current model, whatever the state.
        timeout : float, optional
            The most seconds to wait.
        report : callable, optional
            It is given the status whenever that changes.

        Returns
        -------
        Model

        Examples
        --------
        >>> started = trips.start_refinement(trips.decode("linear", target="y"))
        >>> trips.refined_model(started.id, wait=False).task
        'linear'
        """
        if wait:
            self._await(id, lambda status: False, timeout, report)
        model = self._model_of(id)
        warn(model.warnings)
        return model

    def send_updates(
        self,
        source: object,
        *,
        site: str,
        id: str | None = None,
        any: bool = False,
        min_pooled_rows: int = FEW_ROWS,
        show_own_sums: bool = False,
        timeout: float | None = None,
        report: Report | None = None,
        tell: Callable[[str], object] = _print,
        client: Client | None = None,
        read: ReadOptions | None = None,
    ) -> Model:
        """Take a site's part in a refinement: answer each round with masked sums, until it is done.

        The other sites must be running at the same time. It is safe to call again after a failure.

        Parameters
        ----------
        source : path, glob, URL, table or Dask collection
            The rows that the site pushed. Each round reads them, and keeps those of its selection.
        site : str
        id : str, optional
            The refinement to answer. It is waited for if it has not started.
        any : bool, default False
            In place of `id`, answer the oldest refinement that names this site.
        min_pooled_rows : int, default 10
            Refuse a refinement that would sum anything over fewer rows of the pool.
        show_own_sums : bool, default False
            Answer for a GLM that has `site` in its terms, although the site has sent private
            releases. The service then learns this site's own sums of the other terms, exactly.
        timeout : float, optional
            The most seconds to wait at a time, for a refinement or for the other sites.
        report : callable, optional
            It is given the status whenever that changes.
        tell : callable, optional
            It is given what is asked, in words, before anything is sent, and may raise to refuse.
            By default that is printed to standard error.
        client, read
            As for `sketchcore_workers.sketch`.

        Returns
        -------
        Model
            The result.

        Examples
        --------
        >>> _ = trips.start_refinement(trips.decode("linear", target="y"), Selection(sites="south"))
        >>> trips.send_updates(rows[rows.site == "south"], site="south", any=True).risk.count
        300
        """
        from sketchcore_service.client.answering import Respondent

        if bool(id) == any:
            raise ServiceError(
                [
                    "A site answers only what it agrees to. Name the refinement with ",
                    Option("id"),
                    ", or else pass ",
                    Option("any", True),
                    ".",
                ]
            )
        respondent = Respondent(
            self, site, source, read, client, min_pooled_rows, show_own_sums, tell
        )
        id = self.next_refinement(site, id=id, timeout=timeout).id

        def is_due(status: RoundsStatus) -> bool:
            if site not in status.named("waiting", "sent"):
                fate = "was dropped from" if site in status.sites else "takes no part in"
                raise ServiceError(f'Site "{site}" {fate} "{id}". Ask the admin to start another.')
            return site in status.named("waiting")

        while not (status := self._await(id, is_due, timeout, report)).has_ended:
            if answer := respondent.answer(status, partial(self._model_of, id)):
                phase, content = answer
                path = f"/sites/{segment(site, 'site')}/{phase}"
                try:
                    self._rounds(
                        "PUT", id, path, params={"attempt": status.attempt}, content=content
                    )
                except ServiceError as error:
                    if error.status != 409 or self.refinement(id) == status:
                        raise
        return self.refined_model(id, wait=False)

    def next_refinement(
        self,
        site: str,
        *,
        id: str | None = None,
        skip: Container[str] = (),
        timeout: float | None = None,
    ) -> RoundsStatus:
        """Wait for a refinement that needs a site, and return the oldest.

        Parameters
        ----------
        site : str
        id : str, optional
            Wait for this one instead, and return it whatever its state.
        skip : collection of str, optional
            The ids to pass over.
        timeout : float, optional
            The most seconds to wait.

        Returns
        -------
        RoundsStatus

        Examples
        --------
        >>> _ = trips.start_refinement(trips.decode("linear", target="y"), id="line")
        >>> trips.next_refinement("south").id
        'line'
        """
        wanted = f'the refinement "{id}"' if id else "a refinement"
        polls = _polls(timeout, f'{wanted} to name site "{site}"')
        while True:
            next(polls)
            for status in reversed(self.refinements()):
                is_needed = not status.has_ended and site in status.named("waiting", "sent")
                if status.id == id if id else is_needed and status.id not in skip:
                    return status

    def _await(
        self,
        id: str,
        is_due: Callable[[RoundsStatus], bool],
        timeout: float | None,
        report: Report | None,
    ) -> RoundsStatus:
        """Return the status once it is due or done. Any other end is an error."""
        polls, last = _polls(timeout, f'the refinement "{id}"'), None
        while True:
            next(polls)
            status = self.refinement(id)
            if report and status != last:
                report(last := status)
            if status.state in ("failed", "cancelled"):
                fate = f"failed. {status.error}" if status.error else "was cancelled."
                raise ServiceError(f'The refinement "{id}" {fate}')
            if is_due(status) or status.has_ended:
                return status

    def _model_of(self, id: str) -> Model:
        path = f"/refinements/{segment(id, 'refinement')}/model"
        return tasks.Model.from_dict(self._send("GET", path).json())

    def _rounds(self, method: str, id: str, rest: str = "", **request: Any) -> RoundsStatus:
        path = f"/refinements/{segment(id, 'refinement')}{rest}"
        return parsed(self._send(method, path, **request), RoundsStatus)
