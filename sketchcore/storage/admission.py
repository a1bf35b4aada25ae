"""Deciding whether a submission is new, a replay or refused, and what the ledger is to record."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sketchcore.errors import DataError, Option, SketchError
from sketchcore.sketching import MAX_PERIODS, Sketch, merge
from sketchcore.storage.budgets import charge, require_private
from sketchcore.storage.drafts import Draft, Part, content_tags
from sketchcore.storage.entries import (
    NAME_LENGTH,
    Change,
    Charge,
    ContributionRecord,
    Policy,
    Receipt,
    SiteSplit,
)
from sketchcore.storage.errors import ConflictError, PolicyError
from sketchcore.storage.matching import Matcher, MatchPlan
from sketchcore.storage.quotas import GroupQuota
from sketchcore.storage.sources import Origin, SourceRecord
from sketchcore.storage.state import CollectionState

MAX_ROWS = 2**53


@dataclass(frozen=True)
class Decision:
    receipt: Receipt
    change: Change


class Submission:
    """Parts from one site that are committed together, or not at all."""

    def __init__(
        self,
        site: str,
        id: str | None,
        parts: Sequence[Part],
        *,
        split: bool,
        replace: bool,
        origin: Origin,
        min_rows: int,
        quota: GroupQuota,
        warnings: Sequence[str],
        read: Callable[[ContributionRecord], Sketch],
    ) -> None:
        if not any(part.sketch.count for part in parts):
            raise DataError("The sketch holds no rows, so there is nothing to add.")
        if len(parts) > MAX_PERIODS:
            raise DataError(f"One commit holds at most {MAX_PERIODS:,} periods. Send fewer.")
        if split and len({part.start for part in parts} - {None}) < len(parts):
            raise SketchError("Each part of a split table needs a start of its own.")
        if replace and id is None and not (split or origin.mark):
            raise SketchError(
                "Replacing needs the id of what is replaced. Pass ", Option("id"), "."
            )
        if split and id and len(id) > NAME_LENGTH - 30:
            raise SketchError(f"The id of a split table has at most {NAME_LENGTH - 30} characters.")
        if origin.advances and id is None:
            raise SketchError("A stream's batch needs an id. Pass ", Option("id"), ".")
        if origin != Origin() and any(part.sketch.privacy for part in parts):
            raise PolicyError("A private release must say nothing of its rows. Send it alone.")
        self._site, self._id, self._split, self._replace = site, id, split, replace
        self._origin, self._quota, self._warnings, self._read = origin, quota, warnings, read
        large = _large_enough(parts, min_rows) if split else parts
        self._held = _count(parts) - _count(large)
        self.drafts = [Draft(part) for part in large]
        self._table_tags: list[str] = []
        if id is None and split:
            self._table_tags = content_tags(merge(part.sketch for part in parts), None)
        elif id is None and parts[0].start is None:
            self._table_tags = self.drafts[0].tags

    def decide(self, state: CollectionState) -> Decision:
        site, origin, horizon = self._site, self._origin, state.horizon()
        drafts = [draft for draft in self.drafts if not horizon or draft.end >= horizon]
        if origin.advances:
            plan, sources = self._plan_for_stream(drafts, state)
        else:
            plan, sources = self._plan_for_table(drafts, state)
        stream = origin.advances[-1].id if origin.advances else ""
        added = []
        for draft in plan.added:
            id = plan.ids[draft]
            batch = state.live[site, id].batch if (site, id) in state.live else plan.batch
            added.append(draft.record(site, id, batch, origin.name, stream))
        _admit(added, state)
        self._quota.require_room(added, plan.removed, state)
        splits: tuple[SiteSplit, ...] = ()
        if added and origin.split and origin.split != state.splits.get(site):
            splits = (SiteSplit(site=site, split=origin.split),)
            if (usual := state.split) and usual != origin.split:
                plan.notes.append(
                    f"These rows are split by {origin.split.period} in {origin.split.zone}, and "
                    f"the collection's first by {usual.period} in {usual.zone}. A selection by "
                    "time may cut through one or the other."
                )
        change = Change(
            retracted=tuple(plan.removed),
            added=tuple(added),
            sources=sources,
            splits=splits,
            charges=_charges(state, site, [draft.part for draft in plan.added]),
        )
        return Decision(self._receipt(plan, state.policy), change)

    def _plan_for_table(
        self, drafts: list[Draft], state: CollectionState
    ) -> tuple[MatchPlan, tuple[SourceRecord, ...]]:
        if not drafts:
            raise PolicyError(
                f"These rows are older than the {state.policy.retention_days} days that the "
                "collection keeps. Check their time, or lengthen its retention."
            )
        site, origin = self._site, self._origin
        matcher = Matcher(
            state, site, drafts, self._table_tags, origin, self._split, self._replace, self._read
        )
        plan = matcher.under_id(self._id) if self._id else matcher.without_id()
        earlier = state.sources_of(site).by_id.get(plan.batch)
        changes = bool(plan.added or plan.removed)
        # A replay changes nothing, but tells where a batch of bare sums came from.
        adopts = not earlier and set(state.ids_under(site, plan.batch)) == set(plan.ids.values())
        if origin.mark is None or not (changes or adopts) or (earlier and earlier.is_stream):
            return plan, ()
        if (
            earlier
            and origin.name != earlier.name
            and set() < set(origin.files) < set(earlier.files)
        ):
            return plan, ()  # One of its files has been corrected, and it is still that table.
        source = SourceRecord(
            site=site,
            id=plan.batch,
            name=origin.name or (earlier.name if earlier else ""),
            marks=(origin.mark,),
            files=origin.files,
            start=None if self._split else drafts[0].part.start,
        )
        return plan, (source,)

    def _plan_for_stream(
        self, drafts: list[Draft], state: CollectionState
    ) -> tuple[MatchPlan, tuple[SourceRecord, ...]]:
        site, batch, advances = self._site, str(self._id), self._origin.advances
        ids = {draft: draft.id_under(batch) if self._split else batch for draft in drafts}
        known = state.sources_of(site).by_id
        revisions = [known[one.id].revision if one.id in known else 0 for one in advances]
        is_next = revisions == [one.revision for one in advances]
        if is_next and not state.ids_under(site, batch):
            if not all(one.marks or one.id in known for one in advances):
                raise DataError("A stream's first step needs a mark. Say how far it has been read.")
            sources = tuple(one.as_source(site) for one in advances)
            return MatchPlan(batch, ids, drafts), sources
        is_last = revisions == [one.revision + 1 for one in advances] and all(
            known[one.id].marks[-1] in one.marks[-1:] for one in advances if one.marks
        )
        if is_last or state.ids_under(site, batch):
            return MatchPlan(batch, ids, []), ()
        raise ConflictError(
            f'The stream "{advances[-1].id}" is not where this reader left it: another reader has '
            "sent it, or the store was restored. Start it again from the top, with one reader."
        )

    def _receipt(self, plan: MatchPlan, policy: Policy) -> Receipt:
        sketches = [draft.part.sketch for draft in plan.ids]
        count, skipped = sum(s.count for s in sketches), sum(s.skipped for s in sketches)
        warnings = [*self._warnings, *plan.notes]
        if exposed := [sketch for sketch in sketches if sketch.exposure]:
            warnings.append(min(exposed, key=lambda sketch: sketch.smallest_part).exposure or "")
        if old := sum(draft.part.sketch.count for draft in self.drafts) - count:
            warnings.append(f"{old:,} rows were left out: they are older than the retention.")
        if self._held:
            warnings.append(held_back(self._held, policy.min_rows))
        new = sum(draft.part.sketch.count for draft in plan.added)
        removed = sum(record.count for record in plan.removed)
        if plan.grown and new >= removed:
            new, removed, replaces = new - removed, 0, False
        else:
            replaces = bool(plan.removed)
        return Receipt(
            outcome="replaced" if replaces else "added" if plan.added else "replayed",
            site=self._site,
            ids=tuple(plan.ids.values()),
            batch=plan.batch,
            count=count,
            new=new,
            removed=removed,
            held=self._held,
            skipped=skipped,
            warnings=tuple(warnings),
        )


def held_back(rows: int, min_rows: int) -> str:
    return (
        f"{rows:,} rows were held back: their period or group, or the far-out rows in it, are "
        f"fewer than the {min_rows:,} rows that the collection requires. They count when the same "
        "source is sent again with enough. A spec without extremes sets no far-out rows apart."
    )


def _count(parts: Sequence[Part]) -> int:
    return sum(part.sketch.count for part in parts)


def _large_enough(parts: Sequence[Part], min_rows: int) -> Sequence[Part]:
    """Leave out the periods and groups that are too small. If all are, they are refused later."""
    large = []
    for part in parts:
        sketch = part.sketch
        if sketch.privacy or not 0 < sketch.smallest_part < min_rows:
            large.append(part)
        elif groups := [g for g in sketch.groups if sketch.select(g).smallest_part >= min_rows]:
            large.append(Part(sketch.select(groups), part.start, part.end))
    return large if _count(large) else parts


def _admit(added: list[ContributionRecord], state: CollectionState) -> None:
    """Refuse what the policy forbids, and what would leave the pool impossible to merge."""
    for record in added:
        require_enough_rows(record.smallest_part, state.policy, "This contribution")
    if state.rows + sum(record.count + record.skipped for record in added) > MAX_ROWS:
        raise PolicyError("A collection holds at most 2^53 rows. Check the sketch's count.")


def _charges(state: CollectionState, site: str, new: list[Part]) -> tuple[Charge, ...]:
    """Return the privacy spending to commit along with some parts that are not replays."""
    if not state.policy.private:
        return ()
    costs = [(part.start, part.end, require_private(part.sketch)) for part in new]
    return charge(state.policy, site, state.spent.get(site, {}), costs)


def require_enough_rows(smallest_part: int, policy: Policy, what: str) -> None:
    if 0 < smallest_part < policy.min_rows:
        raise PolicyError(
            f"{what} has a group, or a set of far-out rows, of fewer than the {policy.min_rows:,} "
            "rows that the collection requires. Take more rows at a time, or use a spec made with ",
            Option("extremes", False),
            ", which sets no far-out rows apart.",
        )
