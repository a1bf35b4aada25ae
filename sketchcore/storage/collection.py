"""A named spec and its ledger of contributions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from sketchcore.sketching import Sketch, Span, Spec
from sketchcore.storage.admission import Part, Submission
from sketchcore.storage.backends import Backend, age_of
from sketchcore.storage.budgets import Budget, budget_of, check_policy
from sketchcore.storage.cache import SketchCache
from sketchcore.storage.catalogue import Listing
from sketchcore.storage.entries import (
    Change,
    Contribution,
    Policy,
    Receipt,
    Selection,
    Stored,
    check_name,
)
from sketchcore.storage.errors import (
    ConflictError,
    DamageError,
    NotFoundError,
    PolicyError,
    StoreError,
)
from sketchcore.storage.holdings import Holdings
from sketchcore.storage.jobs import Jobs
from sketchcore.storage.ledger import Ledger
from sketchcore.storage.seals import seal, unseal
from sketchcore.storage.shelf import ORPHAN_SECONDS, Shelf
from sketchcore.storage.summaries import CollectionSummary, summarize
from sketchcore.storage.totals import Totals

ByPeriod = Mapping[Span, Sketch]
EVERYTHING = Selection()


def folder_of(listing: Listing) -> str:
    return f"collections/{listing.uid}"


def lay_out(backend: Backend, listing: Listing, spec: Spec, policy: Policy) -> None:
    """Write what a collection needs before the catalogue names it."""
    check_policy(policy, spec)
    key = f"{folder_of(listing)}/spec"
    backend.create(key, seal(key, spec.to_json().encode()))
    ledger_of(backend, listing).begin(Change(policy=policy))


def ledger_of(backend: Backend, listing: Listing) -> Ledger[Holdings, Change]:
    def absent() -> Exception:
        return NotFoundError(f'The collection "{listing.name}" has been deleted.')

    return Ledger(backend, folder_of(listing), Holdings, Change, absent)


class Collection:
    """Safe to use from many threads, and beside other processes on the same store."""

    def __init__(self, backend: Backend, listing: Listing, cache: SketchCache) -> None:
        self.listing = listing
        folder = folder_of(listing)
        key = f"{folder}/spec"
        if (sealed := backend.get(key)) is None:
            raise DamageError(key, "is missing")
        self.spec = Spec.from_json(unseal(key, sealed), f'The spec of "{listing.name}"')
        self._ledger = ledger_of(backend, listing)
        self._shelf = Shelf(backend, folder, self.spec, cache)
        self.jobs = Jobs(backend, folder, listing, self._ledger)
        self._totals = Totals(folder, self._ledger, self._shelf, cache)

    @property
    def policy(self) -> Policy:
        with self._ledger.current() as holdings:
            return holdings.policy

    def set_policy(self, **changes: object) -> None:
        """Change fields of the policy. A shorter retention erases contributions at once."""

        def decide(holdings: Holdings) -> tuple[Change, None]:
            fields = holdings.policy.model_dump() | changes
            policy = Policy.checked(fields, PolicyError, "Not a policy")
            return Change(policy=check_policy(policy, self.spec, holdings)), None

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
        job: str | None = None,
        warnings: Sequence[str] = (),
    ) -> Receipt:
        """Count a sketch or sketch file once, or the sketches of several periods in one commit.

        Without an `id`, one is derived from the content. With a `job`, the same commit marks it
        done, and nothing is added if it is no longer running. The receipt repeats any `warnings`.
        """
        file = None
        if isinstance(content, bytes):
            file, content = content, Sketch.from_bytes(content, self.spec, "the upload")
        if isinstance(content, Sketch):
            parts = [Part(content, start, end, file)]
        else:
            parts = [Part(sketch, *span) for span, sketch in sorted(content.items())]
        for part in parts:
            self.spec.require_same(part.sketch.spec, f'add this to "{self.listing.name}"')
        submission = Submission(
            check_name(site, "site"),
            None if id is None else check_name(id, "contribution"),
            parts,
            split=not isinstance(content, Sketch),
            replace=replace,
            warnings=warnings,
            read=self._shelf.read,
        )
        return self._totals.retrying(lambda: self._submit(submission, job))

    def retract(self, site: str, id: str | None = None) -> list[Contribution]:
        """Take back one contribution, a batch or a whole site, and erase its sums."""

        def decide(holdings: Holdings) -> tuple[Change | None, list[Stored]]:
            if id is None:
                ids = sorted({of for at, of in (*holdings.live, *holdings.former) if at == site})
            else:
                ids = holdings.ids_under(site, id)
            if not ids:
                what = "no contributions" if id is None else f'no contribution "{id}"'
                raise NotFoundError(f'Site "{site}" has {what} here. Check the spelling.')
            held = [holdings.live[site, one] for one in ids if (site, one) in holdings.live]
            return Change(retracted=tuple(held)) if held else None, held

        retracted = self._ledger.commit(decide)
        # Sweeping, even if nothing changed, finishes a retraction that a crash cut short.
        self._totals.sweep()
        return list(retracted)

    def contributions(self, selection: Selection = EVERYTHING) -> Sequence[Contribution]:
        """Return the contributions of the selected sites and times, earliest first."""
        with self._ledger.current() as holdings:
            return holdings.selected(selection)

    def budget(self, site: str) -> Budget:
        with self._ledger.current() as holdings:
            policy, spent = holdings.policy, dict(holdings.spent.get(site, {}))
        return budget_of(policy, spent)

    def summary(self) -> CollectionSummary:
        with self._ledger.current() as holdings:
            sites = {site: line.between() for site, line in sorted(holdings.sites.items())}
            policy, position = holdings.policy, self._ledger.position
        return summarize(self.listing, self.spec, policy, position, sites)

    def sketch(self, selection: Selection = EVERYTHING, *, decoding: bool = False) -> Sketch:
        """Return the sum of a selection.

        While its contributions stay the same, so does the object returned, and with it its coreset.
        `decoding` sets cache memory aside for that.
        """
        return self._totals.retrying(lambda: self._totals.select(selection, decoding))

    def tidy(self, *, thorough: bool = False) -> None:
        """Update roll-ups and the checkpoint. A `thorough` pass also expires and erases."""
        if thorough:
            self._expire()
            self._totals.sweep()
            self.jobs.sweep()
        self._totals.retrying(lambda: self._totals.roll_up(thorough))
        self._ledger.checkpoint(trim=lambda holdings: holdings.policy.retention_days is not None)

    def damage(self) -> Iterator[DamageError]:
        """Read every contribution and roll-up afresh, and yield what is wrong with them."""
        with self._ledger.current() as holdings:
            live = holdings.pool.between()
        for held in live:
            if error := self._shelf.blob_damage(held):
                with self._ledger.current() as holdings:
                    still_held = holdings.live.get((held.site, held.id)) == held
                if still_held:
                    yield error
        yield from self._shelf.rollup_damage()

    def _submit(self, submission: Submission, job: str | None) -> Receipt:
        drafts = {draft.blob: draft for draft in submission.drafts}
        written: set[str] = set()

        def write(added: list[Stored]) -> None:
            for held in added:
                if age_of(held.blob) > ORPHAN_SECONDS / 2:
                    raise StoreError("The store took too long to write to. Try again.")
                if held.blob not in written:
                    written.add(held.blob)
                    self._shelf.write(held, drafts[held.blob])

        def decide(holdings: Holdings) -> tuple[Change | None, tuple[Receipt, set[str]]]:
            decision = submission.decide(holdings)
            jobs = (self.jobs.finished(holdings, job, decision.receipt),) if job else ()
            write(decision.added)
            added, retracted = tuple(decision.added), tuple(decision.retracted)
            change = Change(added=added, retracted=retracted, charges=decision.charges, jobs=jobs)
            result = decision.receipt, {held.blob for held in added}
            return change if added or retracted or jobs else None, result

        with self._ledger.current() as holdings:
            expected = submission.decide(holdings)
        # Files go first, and outside the lock, so that commits queue only for their entry.
        try:
            write(expected.added)
        except StoreError:
            self._shelf.erase(written)
            raise
        try:
            receipt, used = self._ledger.commit(decide)
        except (ConflictError, PolicyError):
            self._shelf.erase(written - self._totals.live_blobs())
            raise
        if written - used:
            self._shelf.erase(written - self._totals.live_blobs())
        if receipt.outcome == "replaced":
            self._totals.sweep()
        return receipt

    def _expire(self) -> None:
        def decide(holdings: Holdings) -> tuple[Change | None, list[Stored]]:
            if (horizon := holdings.horizon()) is None:
                return None, []
            known = (*holdings.live.values(), *holdings.retracted())
            old = [held for held in known if held.end < horizon]
            return Change(expired_before=horizon) if old else None, old

        if expired := self._ledger.commit(decide):
            self._shelf.erase(held.blob for held in expired)
            self._totals.sweep()
