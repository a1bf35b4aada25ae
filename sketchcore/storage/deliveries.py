"""Releases from a site's outbox, which knows their rows. The ledger knows only their ids."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import Field

from sketchcore.errors import DataError
from sketchcore.records import Record
from sketchcore.storage.admission import Choice, Submission
from sketchcore.storage.budgets import require_private
from sketchcore.storage.drafts import Draft, Part
from sketchcore.storage.guard import Guard
from sketchcore.storage.sources import CountedSource, Label, Push, SourceStep, Split


class Delivery(Record):
    """Releases of one table, and the ids of those that they take the place of."""

    table: Label = Field(min_length=1)
    split: Split | None = None
    removed: tuple[Label, ...] = ()


class DeliverySubmission(Submission):
    """An id counts once, and one that was retracted stays so."""

    def __init__(self, site: str, delivery: Delivery, parts: Sequence[Part]) -> None:
        if len({part.id for part in parts} - {None}) < len(parts):
            raise DataError("Each release in a delivery needs an id of its own.")
        for part in parts:
            require_private(part.sketch)
        super().__init__(site, Push(table=delivery.table, split=delivery.split), parts)
        self._removed_ids = delivery.removed

    def _members(self, choice: Choice, draft: Draft) -> tuple[str, ...]:
        return (self.push.table,)

    def _choose(self, guard: Guard, drafts: list[Draft]) -> Choice:
        state, site, name = guard.state, self.site, self.push.table
        added = [draft for draft in drafts if not state.knows(site, str(draft.part.id))]
        removed = [state.live[site, id] for id in self._removed_ids if (site, id) in state.live]
        known = state.sources_of(site).get(name)
        source = CountedSource(
            name=name,
            revision=known.revision + 1 if known else 1,
            marks={f"{draft.period} -": (draft.part.sketch.count, 0) for draft in added},
            split=self.push.split,
        )
        steps = [SourceStep(source=source)] if added or removed else []
        return Choice(self.push.copy_with(unchanged=(name,)), steps, added, removed=removed)
