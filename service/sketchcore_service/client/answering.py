"""A site's side of masked rounds: what it checks, what it says, and what it sends in each phase."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from sketchcore.arrays import Floats
from sketchcore.errors import Option, PrivacyError, TaskError
from sketchcore.refinement import (
    LONE_SITE,
    Masker,
    Phase,
    SitePass,
    SiteSums,
    bin_counts,
    require_sketch_of,
    score_sums,
)
from sketchcore.sketching import Sketch
from sketchcore.storage import CollectionSummary, RoundsStatus, Selection
from sketchcore.tables import ReadOptions, TimeParser
from sketchcore.tasks import Model, by_site, names_sites
from sketchcore_service.client.connection import ServiceError, parsed
from sketchcore_service.client.endpoint import Endpoint
from sketchcore_workers.passes import Pass, Work, fold

if TYPE_CHECKING:
    from distributed import Client


class Respondent:
    """One site in one refinement. Its secrets last one attempt, and stay in this process."""

    def __init__(
        self,
        collection: Endpoint,
        site: str,
        source: object,
        read: ReadOptions | None,
        client: Client | None,
        floor: int,
        show_own_sums: bool,
        tell: Callable[[str], object],
    ) -> None:
        if isinstance(floor, bool) or not isinstance(floor, int) or floor < 1:
            raise TaskError("Give a whole number, 1 or more, as ", Option("min_pooled_rows"), ".")
        self._collection, self._site, self._floor, self._tell = collection, site, floor, tell
        # A source that is not there is refused before the wait.
        self._rows = Pass.over(source, collection.spec.reading(read), client, None, None)
        self._told, self._show_own_sums = "", show_own_sums
        self._own: tuple[SitePass, Sketch] | None = None
        self._last: tuple[SitePass, SiteSums] | None = None
        self._attempt: tuple[int, Masker, Floats] | None = None
        self._keys: list[str] = []

    def answer(
        self, status: RoundsStatus, fetch_model: Callable[[], Model]
    ) -> tuple[Phase, bytes] | None:
        """Return what to send now, or None if the status is already out of date."""
        if status.phase == "key":
            if (model := fetch_model()).fingerprint != status.model:
                return None
            self._attempt, self._keys = (status.attempt, Masker(), self._values(status, model)), []
        if self._attempt is None or self._attempt[0] != status.attempt:
            return "key", Masker().key  # An earlier process had the secrets, so start again.
        _, masker, values = self._attempt
        if status.phase == "key":
            return "key", masker.key
        if masker.key.hex() not in status.keys or self._keys not in ([], status.keys):
            raise ServiceError(f'Another process answers as site "{self._site}". Run only one.')
        if status.phase == "seed":
            return "seed", masker.seed
        assert self._own
        if len(status.keys) == 1 and self._own[1].privacy:
            raise PrivacyError(LONE_SITE)
        self._keys = status.keys
        return "update", masker.masked(values, [bytes.fromhex(key) for key in status.keys])

    def _values(self, status: RoundsStatus, model: Model) -> Floats:
        """Check what is asked, say it, and return this site's counts or sums."""
        if status.min_pooled_rows < self._floor:
            raise PrivacyError(
                f'"{status.id}" would sum over as few as {status.min_pooled_rows:,} rows of the '
                f"pool, and this site's floor is {self._floor:,}. Ask the admin to raise the "
                "collection's min_pooled_rows and start again, or pass ",
                Option("min_pooled_rows", status.min_pooled_rows),
                ".",
            )
        self._own = self._own or self._selected(status.plan.select, model)
        (job, sketch), plan = self._own, status.plan
        job = replace(
            job,
            model=model.copy_with(refinement=None, holdout=job.spec.held_out),
            is_scored=plan.is_scored(job.spec),
            by=plan.column_in(job.spec),
            period=plan.period,
            site=self._site if names_sites(model, job.spec) else None,
        )
        is_by_site = bool(plan.by and not job.by)
        if is_by_site and sketch.privacy:
            raise PrivacyError(f'"{status.id}" would show this site\'s own scores, with no noise.')
        if job.site and sketch.privacy and not self._show_own_sums:
            raise PrivacyError(
                f'The model of "{status.id}" has `site` in its terms, so its sums would show this '
                "site's own, which its releases hide. To agree to that, pass ",
                Option("show_own_sums", True),
                ".",
            )
        # So no column is read that was not sketched.
        require_sketch_of(
            model, by_site(sketch, {job.site: lambda: sketch}) if job.site else sketch
        )
        if (question := _question(status, job)) != self._told:
            self._tell(question)
            self._told = question
        if self._last is None or self._last[0].model.fingerprint != model.fingerprint:
            sums = fold(self._rows.results(Work(job.request, job.tally))) or job.tally(())
            self._require_same_rows(job, sums, None if status.plan.any_count else sketch)
            self._last = job, sums
        if (layout := status.layout) and (risk := self._last[1].scores):
            risk = risk.copy_with(groups={self._site: risk}) if is_by_site else risk
            if status.asks == "bins":
                return bin_counts(risk, layout, bool(sketch.privacy))
            return score_sums(risk, layout, model)
        return job.answer(self._last[1], status.withheld if status.asks == "sums" else None)

    def _require_same_rows(self, job: SitePass, sums: SiteSums, sketch: Sketch | None) -> None:
        name = self._rows.table.name
        if self._last and not sums.has_rows_of(self._last[1]):
            raise TaskError(
                f"{name} has changed since the last round, and the difference between two sums "
                "would show the rows that did. Run again on a copy of the rows as they were."
            )
        if sketch and (fault := job.mismatch(sums, sketch)):
            raise TaskError(
                f'{name} is not what site "{self._site}" pushed. {fault} Give the rows that it '
                "pushed, or push these first."
            )

    def _selected(self, selection: Selection, model: Model) -> tuple[SitePass, Sketch]:
        """Return a pass over the rows that this site has in a selection, and their sketch."""
        collection, own = (
            self._collection,
            Selection(sites=self._site, start=selection.start, end=selection.end),
        )
        sketch = Sketch.from_bytes(collection._get("/sketch", own).content, collection.spec)
        if selection.groups:
            sketch = sketch.select([each for each in selection.groups if each in sketch.groups])
        job = SitePass(model, collection.spec, selection.groups)
        split = parsed(collection._send("GET", ""), CollectionSummary).sites[self._site].split
        spans = sorted({(one.start, one.end) for one in collection._contributions(own)})
        # Rows that were pushed with no span of time cannot be told apart by one.
        if split and split.column and all(start < end for start, end in spans):
            times = TimeParser.of(self._rows.table, split.column, ZoneInfo(split.zone))
            job = replace(job, times=times, spans=tuple(spans))
        return job, sketch


def _question(status: RoundsStatus, job: SitePass) -> str:
    select, others = status.plan.select, status.site_count - 1
    rows = [
        f"whose {job.spec.by} is {' or '.join(select.groups)}" if select.groups else "",
        f"from {select.start.isoformat()}" if select.start else "",
        f"before {select.end.isoformat()}" if select.end else "",
    ]
    which = " ".join(filter(None, rows)) or "that it pushed"
    added = f"masked and added to those of {others:,} other site{'s' * (others > 1)}"
    if job.site:
        added += ", but the terms of `site` show this site's own"
    by = status.plan.by or status.plan.period
    scores = f", and its metrics{f' by {by}' if by else ''}" * job.is_scored
    asked = job.description(has_sums=status.plan.passes != 0) + scores
    return (
        f'"{status.id}" asks for {asked}, over this site\'s rows {which}. The sums are '
        f"{added if others else 'shown to the service, as no other site takes part'}. Parts with "
        f"under {status.min_pooled_rows:,} rows in the pool are merged or left out."
    )
