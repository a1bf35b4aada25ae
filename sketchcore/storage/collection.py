"""A named spec and its ledger of contributions, and the summary of what it holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING

from pydantic import AwareDatetime, Field

from sketchcore import tasks
from sketchcore.records import Record
from sketchcore.sketching import EXTENDED_APART, Period, Sketch, Span, Spec, additions
from sketchcore.storage.admission import Submission, SumsSubmission
from sketchcore.storage.backends import (
    Backend,
    add_checksum,
    age_of,
    create_unique,
)
from sketchcore.storage.budgets import Budget, budget_of, check_policy
from sketchcore.storage.catalogue import CollectionRef
from sketchcore.storage.coresets import StoredCoresets
from sketchcore.storage.deliveries import Delivery, DeliverySubmission
from sketchcore.storage.drafts import Draft, Part
from sketchcore.storage.entries import (
    Book,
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
from sketchcore.storage.guard import Guard
from sketchcore.storage.jobs import Jobs
from sketchcore.storage.ledger import Ledger
from sketchcore.storage.models import StoredModels
from sketchcore.storage.monitors import Monitors
from sketchcore.storage.quotas import GroupQuota, require_enough_rows, require_short_labels
from sketchcore.storage.rounds import Rounds
from sketchcore.storage.sources import CountedSource, Intent, Push, Split
from sketchcore.storage.state import CollectionState
from sketchcore.storage.sums import (
    ORPHAN_SECONDS,
    ROLL_UP_EVERY,
    BlobStore,
    Portions,
    Result,
    Rollups,
    SketchCache,
)
from sketchcore.storage.versions import SiteSummaries, SpecFiles

if TYPE_CHECKING:
    from sketchcore.tasks import Model, TaskOptions

ByPeriod = Mapping[Span, Sketch]
EVERYTHING = Selection()


@dataclass(frozen=True)
class Terms:
    """What holds for one commit beside the policy.

    With `across_sites`, other sites' rows are compared too, which a site must not learn from.
    With a `job`, the commit marks it done, and adds nothing if it is no longer running. The
    receipt repeats any `warnings`. With `allow_spec`, which raises to refuse one, a sketch under an
    extension of the spec extends the collection.
    """

    quota: GroupQuota = GroupQuota()  # noqa: RUF009 (it is frozen)
    across_sites: bool = False
    job: str | None = None
    warnings: Sequence[str] = ()
    allow_spec: Callable[[Spec], None] | None = None


USUAL_TERMS = Terms()


class SiteSummary(Record):
    count: int
    skipped: int
    contributions: int
    start: AwareDatetime
    end: AwareDatetime
    split: Split | None = Field(default=None, description="How it last filed rows by time.")


class CollectionSummary(Record):
    name: str
    created: AwareDatetime
    columns: list[str]
    by: str | None
    size: int
    fingerprint: str
    versions: int = Field(default=1, description="Of its spec.")
    policy: Policy
    time_column: str | None = Field(default=None, description="Of the first rows split by time.")
    period: Period | None = None
    zone: str | None = Field(default=None, description="The zone in which those periods begin.")
    position: int = Field(description="The number of commits so far.")
    count: int
    skipped: int
    contributions: int
    sites: dict[str, SiteSummary]
    warnings: list[str]


def _summarize(
    ref: CollectionRef,
    spec: Spec,
    policy: Policy,
    split: Split | None,
    splits: Mapping[str, Split],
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
            split=splits.get(site),
        )
        for site, contributions in by_site.items()
    }
    return CollectionSummary(
        name=ref.name,
        created=ref.created,
        columns=spec.columns,
        by=spec.by,
        size=spec.size,
        fingerprint=spec.fingerprint,
        versions=len(spec.lineage) + 1,
        policy=policy,
        time_column=split.column if split else None,
        period=split.period if split else None,
        zone=split.zone if split else None,
        position=position,
        count=sum(site.count for site in sites.values()),
        skipped=sum(site.skipped for site in sites.values()),
        contributions=sum(site.contributions for site in sites.values()),
        sites=sites,
        warnings=[],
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

    def __init__(self, backend: Backend, ref: CollectionRef, cache: SketchCache) -> None:
        self.ref = ref
        folder = folder_of(ref)
        self._specs = SpecFiles(backend, folder, ref.name)
        self._ledger = ledger_of(backend, ref)
        self._blob_store = BlobStore(backend, folder, lambda: self.versions, cache)
        self.summaries = SiteSummaries(backend, folder)
        self.jobs = Jobs(backend, folder, ref, self._ledger)
        self.monitors = Monitors(backend, folder)
        self.models = StoredModels(backend, folder, self.monitors)
        self.rounds = Rounds(backend, folder, self)
        self._rollups = Rollups(folder, self._ledger, self._blob_store, cache)

    @property
    def versions(self) -> list[Spec]:
        """The spec's versions, the first first."""
        with self._ledger.current() as state:
            return [self._specs.read(version) for version in state.specs]

    @property
    def spec(self) -> Spec:
        """The latest version of the spec."""
        with self._ledger.current() as state:
            return self._specs.read(state.specs[-1])

    def extend(self, spec: Spec) -> list[str]:
        """Take an extension of the spec as its latest version, and say what it adds."""

        def decide(state: CollectionState) -> tuple[Change | None, list[str]]:
            specs, added = self._extension(state, spec)
            return Change(specs=specs) if specs else None, added

        return self._ledger.commit(decide)

    def _extension(
        self, state: CollectionState, spec: Spec, *, dry_run: bool = False
    ) -> tuple[tuple[str, ...], list[str]]:
        """Store a spec if it is a new version. Return its file's name, and what it adds."""
        current = self._specs.read(state.specs[-1])
        if current.extends(spec):
            return (), []
        if spec.first_mark == current.first_mark and not spec.extends(current):
            raise ConflictError(
                f'This spec and that of "{self.ref.name}" {EXTENDED_APART}. '
                f"Fetch the latest, and do "
                "this again."
            )
        current.latest(spec, f'extend "{self.ref.name}"')
        Sketch.empty(current).under(spec)  # This checks all that its sums depend on.
        check_policy(state.policy, spec, state)
        return () if dry_run else (self._specs.write(spec),), additions(current, spec)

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
        content: Sketch | ByPeriod | Part | Sequence[Part],
        *,
        id: str | None = None,
        start: datetime | None = None,
        end: datetime | None = None,
        source: str = "",
        terms: Terms = USUAL_TERMS,
        **intent: bool,
    ) -> Receipt:
        """Count a sketch once, or the sketches of several periods in one commit.

        Its name is `id`, or else `source`, or else one derived from the content.
        """
        if isinstance(content, Sketch | Part):
            parts = [Part(content, start, end) if isinstance(content, Sketch) else content]
        elif isinstance(content, Mapping):
            parts = [Part(sketch, *span) for span, sketch in sorted(content.items())]
        else:
            parts = list(content)
        name = source if id is None else check_name(id, "contribution")
        push = Push(table=name or "sketch", **Intent(**intent).model_dump())
        is_split = not isinstance(content, Sketch | Part)
        submission = SumsSubmission(site, push, parts, is_named=bool(name), is_split=is_split)
        return self._submit(submission, terms)

    def commit(
        self, site: str, push: Push | Delivery, parts: Sequence[Part], terms: Terms = USUAL_TERMS
    ) -> Receipt:
        """Take what a reader of rows has worked out from the `book`, or what an outbox sends."""
        if isinstance(push, Delivery):
            return self._submit(DeliverySubmission(site, push, parts), terms)
        return self._submit(Submission(site, push, parts), terms)

    def book(self, site: str, prefix: str = "") -> Book:
        """Return how much counts of each of a site's sources whose name starts with `prefix`."""
        with self._ledger.current() as state:
            found = [one for name, one in state.sources_of(site).items() if name.startswith(prefix)]
            records = {one.id: one for source in found for one in state.of(source)}.values()
            return Book(
                sources={source.name: source.copy_with(sample="") for source in found},
                shared=[(one.period, one.members) for one in records if len(one.members) > 1],
                split=state.splits.get(site) or state.split,
                horizon=state.horizon(),
                policy=state.policy,
                fingerprint=self._specs.read(state.specs[-1]).fingerprint,
            )

    def records(self, site: str) -> tuple[list[ContributionRecord], list[ContributionRecord]]:
        """Return a site's live contributions, earliest first, and those that have given way."""
        with self._ledger.current() as state:
            return state.records(site)

    def stored(self, record: ContributionRecord) -> tuple[Sketch, bytes]:
        """Return a contribution's sums, and its file less the spec."""
        return self._blob_store.stored(record)

    def retract(
        self, site: str, name: str | None = None, *, ids: Sequence[str] = ()
    ) -> list[Contribution]:
        """Take back a contribution, a source, a folder, a stream or a site, and erase its sums."""

        def decide(state: CollectionState) -> tuple[Change | None, list[ContributionRecord]]:
            live, known = state.named(site, name), state.sources_of(site)
            live = [record for record in live if not ids or record.id in ids]
            lost: dict[str, dict[str, str]] = {}
            for record in live:
                for member in record.members:
                    lost.setdefault(member, {})[record.id] = record.period
            sources: list[CountedSource] = []
            for member, own in lost.items():
                source = known[member].copy_with(marks={}, retracted=known[member].retracted | own)
                is_emptied = len(own) == len(state.of(source))
                sources.append(source.copy_with(sample="") if is_emptied else source)
            return Change(retracted=tuple(live), sources=tuple(sources)) if live else None, live

        retracted = self._ledger.commit(decide)
        # Sweeping, even if nothing changed, finishes a retraction that a crash cut short.
        self._rollups.sweep()
        if name is None and not ids:
            self.summaries.delete(site)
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
            splits = dict(state.splits)
        return _summarize(self.ref, self.spec, policy, split, splits, position, sites)

    def sketch(
        self, selection: Selection = EVERYTHING, *, decoding: bool = False, or_skipped: bool = False
    ) -> Sketch:
        """Return the sum of a selection.

        While its contributions stay the same, so does the object returned, and with it its coreset.
        `decoding` sets cache memory aside for that. `or_skipped` allows a selection whose every
        row was skipped.
        """
        return self._rollups.retrying(lambda: self._rollups.select(selection, decoding, or_skipped))

    def ask(self, selection: Selection, question: Callable[[Portions], Result]) -> Result:
        """Ask about a selection and its portions, and again if one is retracted meanwhile."""
        return self._rollups.retrying(lambda: question(self._rollups.split(selection)))

    def sketch_for(self, subject: Model | TaskOptions | None, selection: Selection) -> Sketch:
        """Return the sum to decode for a model or a task, with its sites apart if it names them."""
        if not tasks.names_sites(subject, self.spec):
            return self.sketch(selection, decoding=True)
        sketch = self.ask(selection, lambda parts: tasks.by_site(parts.total, parts.sites))
        require_enough_rows(sketch.smallest_part, self.policy, "A site of this selection")
        return sketch

    def coresets(self) -> StoredCoresets:
        """Return where to keep the coresets of sketches that are read from now on."""
        return self._rollups.coresets()

    def compact(self, *, thorough: bool = False) -> None:
        """Update roll-ups and the checkpoint. A `thorough` pass also expires and erases."""
        if thorough:
            self._expire()
            self._rollups.sweep()
            self.jobs.sweep()
            self.models.sweep()
        self._rollups.retrying(lambda: self._rollups.roll_up(thorough))
        self._checkpoint()

    def tidy(self) -> None:
        """Expire contributions and shorten the log, for a collection that is never queried."""
        self._expire()
        self._checkpoint()

    def _checkpoint(self) -> None:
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
        yield from self.models.verify()

    def _submit(self, submission: Submission, terms: Terms) -> Receipt:
        check_name(submission.site, "site")
        versions, action = self.versions, f'add this to "{self.ref.name}"'
        spec, stored = versions[-1], {each.fingerprint for each in versions}
        for sketch in (draft.part.sketch for draft in submission.drafts):
            if sketch.spec.first_mark != spec.first_mark or not terms.allow_spec:
                spec.latest(sketch.spec, action)
            spec = spec if spec.extends(sketch.spec) else sketch.spec
            require_short_labels(spec, [*sketch.parts, *sketch.skipped_profiles])
        if spec is not versions[-1]:
            if terms.allow_spec is None:
                raise PolicyError(
                    "The sketch's spec extends the collection's, which only an admin may change. "
                    "Sketch with the collection's spec, or send a summary for the admin."
                )
            terms.allow_spec(spec)
        # A stored file has no spec of its own, so it must have one of the collection's.
        submission.drafts = [
            draft
            if draft.part.sketch.spec.fingerprint in {*stored, spec.fingerprint}
            else Draft(replace(draft.part, sketch=draft.part.sketch.under(spec), file=None))
            for draft in submission.drafts
        ]
        return self._rollups.retrying(lambda: self._commit(submission, terms, spec))

    def _commit(self, submission: Submission, terms: Terms, spec: Spec) -> Receipt:
        drafts = {draft.blob: draft for draft in submission.drafts}
        written: set[str] = set()

        def write(added: Sequence[ContributionRecord]) -> None:
            fresh = [drafts[one.blob] for one in added if one.blob not in written]
            written.update(record.blob for record in added)
            self._blob_store.write(fresh)
            if any(age_of(record.blob) > ORPHAN_SECONDS / 2 for record in added):
                raise StoreError("The store took too long to write to. Try again.")

        def judge(state: CollectionState) -> tuple[Change, Receipt]:
            others = sorted(state.sites.keys() - {submission.site}) if terms.across_sites else []
            guard = Guard(state, [submission.site, *others], self._blob_store.read)
            change, receipt = submission.decide(guard, terms.quota, terms.warnings)
            if change.added:
                specs, added = self._extension(state, spec, dry_run=receipt.dry_run)
                change, receipt = (
                    change.copy_with(specs=specs),
                    receipt.copy_with(extended=tuple(added)),
                )
            return Change() if receipt.dry_run else change, receipt

        def decide(state: CollectionState) -> tuple[Change | None, tuple[Change, Receipt]]:
            change, receipt = expected if self._ledger.position == position else judge(state)
            if terms.job and receipt.is_final:
                change = change.copy_with(jobs=(self.jobs.finished(state, terms.job, receipt),))
            write(change.added)
            changes = (
                change.added,
                change.retracted,
                change.sources,
                change.forgotten,
                change.jobs,
            )
            return change if any(changes) else None, (change, receipt)

        with self._ledger.current() as state:
            expected, position = judge(state), self._ledger.position
        # Files go first, and outside the lock, so that commits queue only for their entry.
        try:
            write(expected[0].added)
        except StoreError:
            self._blob_store.erase(written)
            raise
        try:
            change, receipt = self._ledger.commit(decide)
        except (ConflictError, PolicyError):
            self._blob_store.erase(written - self._rollups.live_blobs())
            raise
        if written - {record.blob for record in change.added}:
            self._blob_store.erase(written - self._rollups.live_blobs())
        if change.retracted:
            self._rollups.sweep()
        if len(change.added) >= ROLL_UP_EVERY:
            self._rollups.roll_up_site(submission.site)
        return receipt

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
