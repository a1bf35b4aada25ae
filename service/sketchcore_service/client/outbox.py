"""A site's own ledger of its private releases.

The rules of counting run here, on a store at the site, so hashes and exact counts never leave.
The service is only told which releases to add and to remove. A release is stored before it is
sent, so a retry sends the same bytes and spends nothing more.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Protocol
from zoneinfo import ZoneInfo

from sketchcore.errors import Option, PrivacyError
from sketchcore.files import PathLike
from sketchcore.privacy import MAX_SETS, Release, periods_over
from sketchcore.sketching import Span
from sketchcore.storage import (
    Book,
    Budget,
    CollectionSummary,
    ConflictError,
    Contribution,
    ContributionRecord,
    Delivery,
    Part,
    Push,
    Receipt,
    Store,
    StoreError,
    charge,
    may_hold,
    paid_for,
    period_key,
    share_time,
    short_hash,
    stem_of,
)
from sketchcore_service.counting import Destination, clipped


class Remote(Protocol):
    """What an outbox asks of its collection."""

    def _summary(self) -> CollectionSummary: ...
    def budget(self, site: str) -> Budget: ...
    def _book(self, site: str, prefix: str) -> Book: ...
    def _listed(self, site: str, retracted: bool) -> list[Contribution]: ...
    def _commit(self, site: str, push: Delivery, parts: Sequence[Part]) -> Receipt: ...


def _default_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "sketchcore", "outbox")


def _table_of(record: ContributionRecord) -> str:
    return record.stream or record.batch


def _sent_id(record: ContributionRecord) -> str:
    """Its own id may name a file inside a folder, or hold a number of rows."""
    when = f"@{record.start.isoformat().replace('+00:00', 'Z')}" if record.period else ""
    return f"{stem_of(_table_of(record))[-150:]}{when}+{record.blob[-8:]}"


class Outbox:
    """It outlasts a crash at any point, and two pushes at once."""

    def __init__(
        self,
        folder: PathLike | None,
        remote: Remote,
        site: str,
        release: Release,
        span: Span | None,
    ) -> None:
        self._remote, self._site, self._release, self._span = remote, site, release, span
        summary, spec = remote._summary(), release.plan.spec
        path = Path(folder or _default_folder(), "store")
        # A collection that is made anew, but not one that is restored, has another budget.
        name = short_hash(f"{summary.name} {summary.created.timestamp()} {spec.first_mark}", 32)
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            if name not in (store := Store(path)).names():
                store.create(name, spec)
            store.collection(name).extend(spec)
        except (OSError, StoreError) as error:
            raise PrivacyError(
                f"Cannot use the outbox {path.parent}: {str(error).rstrip('.')}. Restore it, or "
                "name in ",
                Option("outbox"),
                " a folder that is writable and that outlasts this process.",
            ) from error
        self._local, self._remote_book = store.collection(name), remote._book(site, "")
        if self._local.policy != summary.policy:
            self._local.set_policy(**summary.policy.model_dump())
        self._counted = {one.id: one for one in remote._listed(site, False)}
        self._retracted = {one.id for one in remote._listed(site, True)}
        live = self._local.records(site)[0]
        if taken_back := [one.id for one in live if _sent_id(one) in self._retracted]:
            self._local.retract(site, ids=taken_back)
        self._local.tidy()

    @property
    def target(self) -> Destination:
        spec, salt = self._release.plan.spec, self._local.ref.uid
        return Destination(spec, self._book, self._commit, self._release, self._span, salt=salt)

    def _book(self, prefix: str) -> Book:
        book = self._local.book(self._site, prefix)
        return book.copy_with(split=self._remote_book.split or book.split)

    def _commit(self, push: Push, parts: Sequence[Part]) -> Receipt:
        site, guarantee = self._site, self._release.guarantee
        replaced = self._strangers_replaced(push)
        if parts := [*parts, *self._empty_periods(push, parts)]:
            budget = self._remote.budget(site)
            spent = {spending.period: spending.rho for spending in budget.spent}
            drops = replaced or any(step.dropped for step in push.steps)
            paid = [] if drops else paid_for(push.table, *self._local.records(site))
            costs = [(part.start, part.end, guarantee.rho) for part in parts]
            charge(budget.policy, site, spent, costs, paid)
            noisy = self._release.finish_each([part.sketch for part in parts], push.table)  # type: ignore[misc]
            parts = [replace(part, sketch=one) for part, one in zip(parts, noisy, strict=True)]
        receipt = self._local.commit(site, push, parts).copy_with(epsilon=guarantee.epsilon)
        if push.dry_run or not receipt.is_final:
            return receipt
        live, former = self._local.records(site)
        sent = self._deliver(push, live, [*map(_sent_id, former), *replaced])
        ids = set(receipt.ids)
        own = [r for r in live if r.id in ids or (r.batch == receipt.batch and not r.members)]
        new, removed = sum(one.new for one in sent), sum(one.removed for one in sent)
        return receipt.copy_with(
            outcome="replaced" if removed else "added" if new else "replayed",
            ids=tuple(map(_sent_id, own)),
            batch=push.table if push.batch else receipt.batch,
            count=sum(one.count for one in own),
            new=new,
            removed=removed,
        )

    def _deliver(
        self, push: Push, live: Sequence[ContributionRecord], dead: Sequence[str]
    ) -> list[Receipt]:
        """Make the collection hold what this outbox does, in one commit for each table."""
        tables: dict[str, tuple[list[Part], list[str]]] = {}
        for record in live:
            if (id := _sent_id(record)) not in self._counted:
                sketch, file = self._local.stored(record)
                part = Part.in_period(sketch, record.period, id=id, file=file)
                tables.setdefault(_table_of(record), ([], []))[0].append(part)
        for id in self._counted.keys() & set(dead):
            table = self._counted[id].batch
            tables.setdefault(table if table in tables else push.table, ([], []))[1].append(id)
        receipts = []
        for table, (parts, removed) in tables.items():
            split = push.split if table == push.table else None
            delivery = Delivery(table=table, split=split, removed=tuple(removed))
            receipts.append(self._remote._commit(self._site, delivery, parts))
            self._counted = {id: one for id, one in self._counted.items() if id not in removed}
            self._counted |= {_sent_id(r): r for r in live if _table_of(r) == table}
        return receipts

    def _strangers_replaced(self, push: Push) -> list[str]:
        """Refuse rows that may be among those which the site sent without this outbox."""
        live, former = self._local.records(self._site)
        own = {_sent_id(one): _table_of(one) for one in (*live, *former)}
        strangers = [one for id, one in self._counted.items() if id not in own]
        names = {push.table, *(step.source.name for step in push.steps)}
        same = [one.id for one in strangers if push.replace and names & {one.batch, one.source}]
        arrived = {own[id] for id in own.keys() & (self._counted.keys() | self._retracted)}
        if push.append or push.table in arrived:
            return same
        periods = {period for step in push.steps for period in step.source.periods}
        for one in strangers:
            source = self._remote_book.sources.get(one.source)
            may_be_it = source and (source.is_anonymous or not (arrived or same))
            if one.id not in same and (
                any(may_hold(one.source, name) for name in names)
                or (source and may_be_it and share_time(source.periods, periods))
            ):
                raise ConflictError(
                    f'The collection holds "{one.batch}" from this site, and this outbox has no '
                    "record of its rows, so nothing was sent. If these take its place, pass ",
                    *(Option("replace", True), " and ", Option("id", one.batch)),
                    *(". If they are all other rows, pass ", Option("append", True)),
                    *(". Or send it as before: from its ", Option("outbox"), ", or with "),
                    *(Option("exact", True), "."),
                )
        return same

    def _empty_periods(self, push: Push, parts: Sequence[Part]) -> list[Part]:
        """Release the periods with no rows too, so that a date does not show who was there."""
        if push.split is None or not (parts or self._span):
            return []
        if self._remote_book.policy.private and not self._span:
            raise PrivacyError(
                "The first and last periods would show when there were rows, and this collection "
                "requires privacy. Declare the span to release: ",
                *(Option("start"), " and a later ", Option("end"), ", each with its zone."),
            )
        live, former = self._local.records(self._site)
        taken = {one.period for one in (*live, *former) if _table_of(one) == push.table}
        taken |= {period_key(part.start, part.end) for part in parts}
        spans = [(p.start, p.end) for p in parts if p.start and p.end]
        spans += [(r.start, r.end) for r in live if r.period and _table_of(r) == push.table][-1:]
        start, end = self._span or (min(spans)[0], max(spans)[1])
        most = MAX_SETS // len(self._release.plan.labels)
        every = periods_over(start, end, push.split.period, ZoneInfo(push.split.zone))
        wanted = (clipped(span, self._span) for span in every)
        empty = list(islice((span for span in wanted if period_key(*span) not in taken), most))
        if len(empty) + len(parts) > most:
            raise PrivacyError(
                f"From {start:%Y-%m-%d} to {end:%Y-%m-%d} there are more than {most:,} periods, "
                "and each gets noise of its own. Choose a longer ",
                *(Option("period"), ", or a shorter span with ", Option("start"), " and "),
                *(Option("end"), "."),
            )
        return [Part(self._release.tally([]), *span) for span in empty]  # type: ignore[arg-type]
