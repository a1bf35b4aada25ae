"""A named spec and its ledger of contributions, and the summary of what it holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime

from pydantic import AwareDatetime, Field

from sketchcore.records import Record
from sketchcore.sketching import FEW_ROWS, Period, Sketch, Span, Spec
from sketchcore.storage.admission import Decision, Submission
from sketchcore.storage.backends import (
    Backend,
    add_checksum,
    age_of,
    create_unique,
    verified_content,
)
from sketchcore.storage.budgets import Budget, budget_of, check_policy
from sketchcore.storage.catalogue import CollectionRef
from sketchcore.storage.coresets import StoredCoresets
from sketchcore.storage.drafts import Part
from sketchcore.storage.entries import (
    Change,
    Contribution,
    ContributionRecord,
    Policy,
    Receipt,
    Selection,
    check_name,
)
from sketchcore.storage.errors import (
    ConflictError,
    DamageError,
    NotFoundError,
    PolicyError,
    StoreError,
)
from sketchcore.storage.jobs import Jobs
from sketchcore.storage.ledger import Ledger
from sketchcore.storage.monitors import Monitors
from sketchcore.storage.quotas import GroupQuota, require_short_labels
from sketchcore.storage.recall import recall
from sketchcore.storage.rounds import Rounds
from sketchcore.storage.sources import Origin, Sources, Split
from sketchcore.storage.state import CollectionState
from sketchcore.storage.sums import ORPHAN_SECONDS, BlobStore, Rollups, SketchCache

ByPeriod = Mapping[Span, Sketch]
EVERYTHING = Selection()
UNKNOWN_ORIGIN = Origin()
USUAL_QUOTA = GroupQuota()


class SiteSummary(Record):
    count: int
    skipped: int
    contributions: int
    start: AwareDatetime
    end: AwareDatetime
    exposed: int = Field(description=f"Contributions with a group or shell under {FEW_ROWS} rows.")


class CollectionSummary(Record):
    name: str
    created: AwareDatetime
    columns: list[str]
    by: str | None
    size: int
    fingerprint: str
    policy: Policy
    period: Period | None = Field(default=None, description="Of the first rows split by time.")
    zone: str | None = Field(default=None, description="The zone in which those periods begin.")
    position: int = Field(description="The number of commits so far.")
    count: int
    skipped: int
    contributions: int
    sites: dict[str, SiteSummary]
    warnings: list[str]


def exposure_warning(exposed: int) -> str:
    return (
        f"In {exposed:,} contribution(s), fewer than {FEW_ROWS} rows make up a group or lie far "
        "from all the rest, so whoever has the sketch can read those rows back. A minimum row "
        "count and a spec without extremes prevent this."
    )


def _summarize(
    ref: CollectionRef,
    spec: Spec,
    policy: Policy,
    split: Split | None,
    position: int,
    by_site: Mapping[str, Sequence[Contribution]],
) -> CollectionSummary:
    sites = {
        site: SiteSummary(
            count=sum(one.count for one in contributions),
            skipped=sum(one.skipped for one in contributions),
            contributions=len(contributions),
            start=contributions[0].start,
            end=max(one.end for one in contributions),
            exposed=sum(0 < one.smallest_part < FEW_ROWS for one in contributions),
        )
        for site, contributions in by_site.items()
    }
    exposed = sum(site.exposed for site in sites.values())
    return CollectionSummary(
        name=ref.name,
        created=ref.created,
        columns=spec.columns,
        by=spec.by,
        size=spec.size,
        fingerprint=spec.fingerprint,
        policy=policy,
        period=split.period if split else None,
        zone=split.zone if split else None,
        position=position,
        count=sum(site.count for site in sites.values()),
        skipped=sum(site.skipped for site in sites.values()),
        contributions=sum(site.contributions for site in sites.values()),
        sites=sites,
        warnings=[exposure_warning(exposed)] if exposed else [],
    )


def folder_of(ref: CollectionRef) -> str:
    return f"collections/{ref.uid}"


def lay_out(backend: Backend, ref: CollectionRef, spec: Spec, policy: Policy) -> None:
    """Write what a collection needs before the catalogue names it."""
    check_policy(policy, spec)
    key = f"{folder_of(ref)}/spec"
    create_unique(backend, key, add_checksum(key, spec.to_json().encode()))
    ledger_of(backend, ref).begin(Change(policy=policy))


def ledger_of(backend: Backend, ref: CollectionRef) -> Ledger[CollectionState, Change]:
    def absent() -> Exception:
        return NotFoundError(f'The collection "{ref.name}" has been deleted.')

    return Ledger(backend, folder_of(ref), CollectionState, Change, absent)


class Collection:
    """Safe to use from many threads, and beside other processes on the same store."""

    def __init__(
        self, backend: Backend, ref: CollectionRef, cache: SketchCache, upgrade: Callable[[], None]
    ) -> None:
        self.ref = ref
        self._upgrade = upgrade
        folder = folder_of(ref)
        key = f"{folder}/spec"
        if (stored := backend.get(key)) is None:
            raise DamageError(key, "is missing")
        self.spec = Spec.from_json(verified_content(key, stored), f'The spec of "{ref.name}"')
        self._ledger = ledger_of(backend, ref)
        self._blob_store = BlobStore(backend, folder, self.spec, cache)
        self.jobs = Jobs(backend, folder, ref, self._ledger)
        self.monitors = Monitors(backend, folder)
        self.rounds = Rounds(backend, folder, self)
        self._rollups = Rollups(folder, self._ledger, self._blob_store, cache)

    @property
    def position(self) -> int:
        """The number of commits so far."""
        with self._ledger.current():
            return self._ledger.position

    @property
    def policy(self) -> Policy:
        with self._ledger.current() as state:
            return state.policy

    def set_policy(self, **changes: object) -> None:
        """Change fields of the policy. A shorter retention erases contributions at once."""

        def decide(state: CollectionState) -> tuple[Change, None]:
            fields = state.policy.model_dump() | changes
            policy = Policy.checked(fields, PolicyError, "Not a policy")
            return Change(policy=check_policy(policy, self.spec, state)), None

        self._ledger.commit(decide)
        self._expire()

    def add(
        self,
        site: str,
        content: Sketch | bytes | ByPeriod,
        *,
        id: str | None = None,
        start: datetime | None = None,
        end: datetime | None = None,
        replace: bool = False,
        origin: Origin = UNKNOWN_ORIGIN,
        files: Mapping[Span, bytes] | None = None,
        quota: GroupQuota = USUAL_QUOTA,
        job: str | None = None,
        warnings: Sequence[str] = (),
    ) -> Receipt:
        """Count a sketch or sketch file once, or the sketches of several periods in one commit.

        Without an `id`, one is derived from the content. The `origin` says which table or stream
        the rows are from. With a `job`, the same commit marks it done, and nothing is added if it
        is no longer running. The receipt repeats any `warnings`. Periods that were read from
        `files` are stored as those, which saves writing them out again.
        """
        file = None
        if isinstance(content, bytes):
            file, content = content, Sketch.from_bytes(content, self.spec, "the upload")
        if isinstance(content, Sketch):
            parts = [Part(content, start, end, file)]
        else:
            parts = [
                Part(sketch, *span, (files or {}).get(span))
                for span, sketch in sorted(content.items())
            ]
        for part in parts:
            self.spec.require_same(part.sketch.spec, f'add this to "{self.ref.name}"')
            require_short_labels(self.spec, [*part.sketch.parts, *part.sketch.skipped_profiles])
        # A stream's reader holds rows back itself, since its place must say which.
        holds_back = not (isinstance(content, Sketch) or origin.advances)
        submission = Submission(
            check_name(site, "site"),
            None if id is None else check_name(id, "contribution"),
            parts,
            split=not isinstance(content, Sketch),
            replace=replace,
            origin=origin,
            min_rows=self.policy.min_rows if holds_back else 1,
            quota=quota,
            warnings=warnings,
            read=self._blob_store.read,
        )
        if job or origin != UNKNOWN_ORIGIN:
            self._upgrade()
        return self._rollups.retrying(lambda: self._submit(submission, job))

    def retract(self, site: str, id: str | None = None) -> list[Contribution]:
        """Take back one contribution, a batch, a stream or a whole site, and erase its sums."""

        def decide(state: CollectionState) -> tuple[Change | None, list[ContributionRecord]]:
            if id is None:
                known = (*state.live, *state.former)
                ids = sorted({its_id for its_site, its_id in known if its_site == site})
                live = [state.live[site, one] for one in ids if (site, one) in state.live]
            else:
                ids, live = state.ids_under(site, id), state.live_under(site, id)
            if not ids:
                what = "no contributions" if id is None else f'no contribution "{id}"'
                raise NotFoundError(f'Site "{site}" has {what} here. Check the spelling.')
            return Change(retracted=tuple(live)) if live else None, live

        retracted = self._ledger.commit(decide)
        # Sweeping, even if nothing changed, finishes a retraction that a crash cut short.
        self._rollups.sweep()
        return list(retracted)

    def contributions(self, selection: Selection = EVERYTHING) -> Sequence[Contribution]:
        """Return the contributions of the selected sites and times, earliest first."""
        with self._ledger.current() as state:
            return state.selected(selection)

    def retracted(self, selection: Selection = EVERYTHING) -> Sequence[Contribution]:
        """Return what was taken back, and has been neither replaced nor sent again."""
        with self._ledger.current() as state:
            return state.missed(selection)

    @property
    def sites(self) -> list[str]:
        """The sites that have contributions."""
        with self._ledger.current() as state:
            return list(state.sites)

    def sources(self, site: str, name: str = "", *, stream: bool = False) -> Sources:
        """Return what a table of this file name, or a stream of this id, may repeat."""
        with self._ledger.current() as state:
            return recall(state, site, name, stream=stream)

    @property
    def split(self) -> Split:
        """The period and zone of the first rows that were split by time, or else the default."""
        with self._ledger.current() as state:
            return state.split or Split()

    def cuts(self, selection: Selection) -> list[str]:
        """Return a warning for each end of a selection that falls inside a contribution."""
        messages = []
        for side, moment in (("start", selection.start), ("end", selection.end)):
            if moment is None:
                continue
            with self._ledger.current() as state:
                cut = state.across(selection, moment)
                split = state.splits.get(cut[0].site) if cut else None
            if cut:
                fate = "left out" if side == "start" else "included"
                usual = f", as they are split by {split.period} in {split.zone}" if split else ""
                messages.append(
                    f"The selection's {side} cuts through {len(cut):,} contribution(s), whose "
                    f"{sum(one.count for one in cut):,} rows are all {fate}. Move it to "
                    f"{cut[0].start:%Y-%m-%dT%H:%M:%SZ} or {cut[0].end:%Y-%m-%dT%H:%M:%SZ}{usual}."
                )
        return messages

    def budget(self, site: str) -> Budget:
        with self._ledger.current() as state:
            policy, spent = state.policy, dict(state.spent.get(site, {}))
        return budget_of(policy, spent)

    def summary(self) -> CollectionSummary:
        with self._ledger.current() as state:
            sites = {site: line.between() for site, line in sorted(state.sites.items())}
            policy, split, position = state.policy, state.split, self._ledger.position
        return _summarize(self.ref, self.spec, policy, split, position, sites)

    def sketch(
        self, selection: Selection = EVERYTHING, *, decoding: bool = False, or_skipped: bool = False
    ) -> Sketch:
        """Return the sum of a selection.

        While its contributions stay the same, so does the object returned, and with it its coreset.
        `decoding` sets cache memory aside for that. `or_skipped` allows a selection whose every
        row was skipped.
        """
        return self._rollups.retrying(lambda: self._rollups.select(selection, decoding, or_skipped))

    def coresets(self) -> StoredCoresets:
        """Return where to keep the coresets of sketches that are read from now on."""
        return self._rollups.coresets()

    def compact(self, *, thorough: bool = False) -> None:
        """Update roll-ups and the checkpoint. A `thorough` pass also expires and erases."""
        if thorough:
            self._expire()
            self._rollups.sweep()
            self.jobs.sweep()
        self._rollups.retrying(lambda: self._rollups.roll_up(thorough))
        self._ledger.checkpoint(trim=lambda state: state.policy.retention_days is not None)

    def verify(self) -> Iterator[DamageError]:
        """Read every contribution and roll-up afresh, and yield what is wrong with them."""
        with self._ledger.current() as state:
            live = state.pool.between()
        for record in live:
            if error := self._blob_store.verify_blob(record):
                with self._ledger.current() as state:
                    still_live = state.live.get((record.site, record.id)) == record
                if still_live:
                    yield error
        yield from self._blob_store.verify_rollups()
        yield from self.monitors.verify()

    def _submit(self, submission: Submission, job: str | None) -> Receipt:
        drafts = {draft.blob: draft for draft in submission.drafts}
        written: set[str] = set()

        def write(added: Sequence[ContributionRecord]) -> None:
            for record in added:
                if age_of(record.blob) > ORPHAN_SECONDS / 2:
                    raise StoreError("The store took too long to write to. Try again.")
                if record.blob not in written:
                    written.add(record.blob)
                    self._blob_store.write(record, drafts[record.blob])

        def decide(state: CollectionState) -> tuple[Change | None, Decision]:
            decision = expected if self._ledger.position == position else submission.decide(state)
            change = decision.change
            if job:
                change = change.copy_with(jobs=(self.jobs.finished(state, job, decision.receipt),))
            write(change.added)
            is_empty = not (change.added or change.retracted or change.sources or change.jobs)
            return None if is_empty else change, decision

        with self._ledger.current() as state:
            expected, position = submission.decide(state), self._ledger.position
        # Files go first, and outside the lock, so that commits queue only for their entry.
        try:
            write(expected.change.added)
        except StoreError:
            self._blob_store.erase(written)
            raise
        try:
            decision = self._ledger.commit(decide)
        except (ConflictError, PolicyError):
            self._blob_store.erase(written - self._rollups.live_blobs())
            raise
        if written - {record.blob for record in decision.change.added}:
            self._blob_store.erase(written - self._rollups.live_blobs())
        if decision.change.retracted:
            self._rollups.sweep()
        return decision.receipt

    def _expire(self) -> None:
        def decide(state: CollectionState) -> tuple[Change | None, list[ContributionRecord]]:
            if (horizon := state.horizon()) is None:
                return None, []
            known = (*state.live.values(), *state.retracted())
            old = [record for record in known if record.end < horizon]
            return Change(expired_before=horizon) if old else None, old

        if expired := self._ledger.commit(decide):
            self._blob_store.erase(record.blob for record in expired)
            self._rollups.sweep()
