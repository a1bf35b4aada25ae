"""Turning what a site sends into one entry of the ledger and a receipt, or refusing it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from sketchcore.errors import DataError, Option
from sketchcore.sketching import MAX_PERIODS, merge, zone_named
from sketchcore.storage.budgets import charge, paid_for, require_private
from sketchcore.storage.drafts import Draft, Part, content_tags, short_hash, stem_of
from sketchcore.storage.entries import (
    Change,
    Charge,
    ContributionRecord,
    Receipt,
    SiteSplit,
    SourceChange,
)
from sketchcore.storage.errors import ConflictError, PolicyError
from sketchcore.storage.guard import Guard, is_distinctive
from sketchcore.storage.quotas import GroupQuota, require_enough_rows
from sketchcore.storage.rules import is_kept, plan, refusal, share_time
from sketchcore.storage.sources import (
    UNDATED,
    CountedSource,
    Push,
    SourceStep,
    is_under,
    may_hold,
    period_of,
)
from sketchcore.storage.state import CollectionState

MAX_ROWS = 2**53
Drafts = list[Draft]


@dataclass
class Choice:
    """What is taken of a submission. Each `adopted` source is now known by its rows instead."""

    push: Push
    steps: list[SourceStep] = field(default_factory=list)
    drafts: Drafts = field(default_factory=list)
    twins: dict[str, str] = field(default_factory=dict)
    adopted: list[CountedSource] = field(default_factory=list)
    removed: list[ContributionRecord] = field(default_factory=list)
    is_final: bool = True


class Submission:
    """Steps that a reader of rows has worked out, with their sums. All commit, or none."""

    def __init__(self, site: str, push: Push, parts: Sequence[Part]) -> None:
        if len(parts) > MAX_PERIODS:
            raise DataError(f"One commit holds at most {MAX_PERIODS:,} periods. Send fewer.")
        if push.split:
            zone_named(push.split.zone)
        self.site, self.push, self.drafts = site, push, [Draft(part) for part in parts]

    def decide(
        self, guard: Guard, quota: GroupQuota, warnings: Sequence[str]
    ) -> tuple[Change, Receipt]:
        state, site = guard.state, self.site
        drafts = [draft for draft in self.drafts if is_kept(draft.period, state.horizon())]
        choice = self._choose(guard, drafts)
        push, known = choice.push, state.sources_of(site)
        removed = self._removed(state, choice)
        added = self._records(state, choice, removed)
        self._admit(state, choice, added)
        quota.require_room(added, removed, state)
        gone = {step.source.name for step in choice.steps if step.is_gone}
        gone |= {one.name for one in choice.adopted} - {s.source.name for s in choice.steps}
        split = push.split if added and push.split != state.splits.get(site) else None
        change = Change(
            retracted=tuple(removed),
            added=tuple(added),
            sources=tuple(
                step.taken(site, known.get(step.source.name))
                for step in choice.steps
                if not step.is_gone
            ),
            forgotten=tuple((site, name) for name in sorted(gone)),
            splits=(SiteSplit(site=site, split=split),) if split else (),
            charges=self._charges(state, choice, removed),
        )
        notes = [*warnings, *(_twin_note(*pair) for pair in choice.twins.items())]
        if (
            split
            and (usual := state.split)
            and (usual.period, usual.zone) != (split.period, split.zone)
        ):
            notes.append(
                f"These rows are split by {split.period} in {split.zone}, and the collection's "
                f"first by {usual.period} in {usual.zone}. Select times that suit both."
            )
        return change, self._receipt(state, choice, change, notes)

    def _choose(self, guard: Guard, drafts: Drafts) -> Choice:
        push, known = self.push, guard.state.sources_of(self.site)
        taken = {step.source.name: step for step in push.steps}
        staying = {name for name, step in taken.items() if not step.is_gone}
        if any(len(staying & set(one.part.members)) < len(one.part.members) for one in drafts):
            raise DataError("A sketch names a source that takes no step. Send a step for each.")
        if taken and all(step.is_in(known.get(name)) for name, step in taken.items()):
            return Choice(push)
        for name, step in taken.items():
            if step.source.revision != 1 + (known[name].revision if name in known else 0):
                raise ConflictError(
                    f'"{name}" is not where this reader left it: another reader has sent it, or '
                    "the store was restored. Send it again from the top, with one reader."
                )
        choice, settled = Choice(push), set[str]()
        # A table that is known only by its sums may be all of this push, or one of its files.
        has_unhashed = not (push.append or push.batch or all(s.is_hashed for s in known.values()))
        for names in [set(taken), *({name} for name in taken)] if has_unhashed else ():
            own = [draft for draft in drafts if set(draft.part.members) & names]
            for other, is_whole in () if names & settled else guard.with_same_sums(own):
                if is_whole and other.site == self.site and not other.is_hashed:
                    settled |= names
                    if other.is_anonymous or any(is_under(name, other.name) for name in names):
                        choice.adopted.append(other)
                    else:
                        choice.twins |= dict.fromkeys(names, other.name)
                    break
        for name, step in taken.items():
            is_meant = push.replace or push.rolling or step.lake
            earlier = known.get(name)
            if earlier is None or earlier in choice.adopted:
                continue
            if name in settled:
                raise refusal(earlier, step.source, "has the rows of another counted source")
            if step.dropped and not (is_meant or earlier.is_hashed):
                raise refusal(earlier, step.source)
        if not push.append:
            leaving = {one.name for one in choice.adopted}
            steps = tuple(step for name, step in taken.items() if name not in settled)
            choice.twins |= guard.twins(push.copy_with(steps=steps), leaving)
        kept = [draft for draft in drafts if not choice.twins.keys() & set(draft.part.members)]
        # A twin cannot be taken out of a shared sum, so its reader must come again without it.
        if all(choice.twins.keys() >= set(one.part.members) for one in set(drafts) - set(kept)):
            choice.steps = [step for name, step in taken.items() if name not in choice.twins]
            choice.drafts = kept if choice.steps or not taken else []
        else:
            choice.adopted, choice.is_final = [], False
        return choice

    def _charges(
        self, state: CollectionState, choice: Choice, removed: list[ContributionRecord]
    ) -> tuple[Charge, ...]:
        if not state.policy.private:
            return ()
        parts = (draft.part for draft in choice.drafts)
        costs = [(part.start, part.end, require_private(part.sketch)) for part in parts]
        # An outbox releases each row of a table once. Nothing is known of bare sums.
        beside = None
        if not isinstance(self, SumsSubmission):
            beside = [] if removed else paid_for(choice.push.table, *state.records(self.site))
        return charge(state.policy, self.site, state.spent.get(self.site, {}), costs, beside)

    def _removed(self, state: CollectionState, choice: Choice) -> list[ContributionRecord]:
        known, removed = state.sources_of(self.site), {one.id: one for one in choice.removed}
        dropped = {step.source.name: step.dropped for step in choice.steps if step.dropped}
        gone = [known[s.source.name] for s in choice.steps if s.is_gone and s.source.name in known]
        for source in (*gone, *choice.adopted):
            dropped[source.name] = frozenset(record.period for record in state.of(source))
        for name in dropped.keys() & known.keys():
            for record in state.of(known[name]):
                if record.period in dropped[name]:
                    _require_all_members(record, name, dropped)
                    removed[record.id] = record
        return list(removed.values())

    def _records(
        self, state: CollectionState, choice: Choice, removed: list[ContributionRecord]
    ) -> list[ContributionRecord]:
        push, freed = choice.push, {one.id for one in removed}
        added: dict[str, ContributionRecord] = {}
        arrivals = [r.start for one in choice.adopted for r in state.of(one) if not r.period]
        for draft in choice.drafts:
            members = self._members(choice, draft)
            source = members[0] if len(members) == 1 else push.table
            when = draft.start.isoformat().replace("+00:00", "Z")
            id = stem = draft.part.id or stem_of(push.batch or source) + f"@{when}" * self._is_split
            number = state.additions + len(added)
            while id in added or ((self.site, id) in state.live and id not in freed):
                id, number = f"{stem}+{number}", number + 1
            names = {"site": self.site, "id": id, "members": members, "source": source}
            names |= {"batch": push.batch or push.table, "stream": push.table if push.batch else ""}
            times = dict.fromkeys(("start", "end"), arrivals[0]) if arrivals else {}
            added[id] = draft.record(**names, **(times if draft.period == UNDATED else {}))
        return list(added.values())

    @property
    def _is_split(self) -> bool:
        return self.push.split is not None

    def _members(self, choice: Choice, draft: Draft) -> tuple[str, ...]:
        return draft.part.members

    def _admit(
        self, state: CollectionState, choice: Choice, added: list[ContributionRecord]
    ) -> None:
        """Refuse what the policy forbids, and what would leave the pool impossible to merge."""
        for record in added:
            require_enough_rows(record.smallest_part, state.policy, "This contribution")
        if state.rows + sum(record.count + record.skipped for record in added) > MAX_ROWS:
            raise PolicyError("A collection holds at most 2^53 rows. Check the sketch's count.")
        is_undated = any(not (draft.period or draft.part.id) for draft in choice.drafts)
        if state.split and is_undated and not choice.adopted:
            tables = (s for s in state.sources_of(self.site).values() if UNDATED in s.periods)
            if not any(may_hold(choice.push.table, source.name) for source in tables):
                raise DataError(
                    "This collection files rows by their time, and these have none. Say when "
                    "they are from with ",
                    Option("start"),
                    ", or send rows and name their ",
                    Option("time_column"),
                    ".",
                )

    def _receipt(
        self, state: CollectionState, choice: Choice, change: Change, notes: list[str]
    ) -> Receipt:
        push, known = choice.push, state.sources_of(self.site)
        names = {*push.unchanged, *choice.twins.values()} | {s.source.name for s in push.steps}
        sources = [known[name] for name in names & known.keys() if not push.batch]
        earlier = {r.id: r for s in sources for r in state.of(s) if r.period not in s.past}
        for record in change.retracted:
            earlier.pop(record.id, None)
        left = {period for step in choice.steps for period in step.source.past}
        records = [one for one in earlier.values() if one.period not in left]
        same = sum(one.count for source in choice.adopted for one in state.of(source))
        new = sum(one.count for one in change.added) - same
        removed = sum(one.count for one in change.retracted) - same
        records += change.added
        count = sum(one.count for one in records)
        if any(set(one.members) - names for one in records):
            count = max(new, sum(source.end.rows for source in sources if source.end))
        steps = [] if choice.adopted and not (new or removed) else choice.steps
        changes = [_change(step, known.get(step.source.name)) for step in steps]
        changes = [one for one in changes if one.new or one.removed]
        changes += [SourceChange(name=a, outcome="twin", twin=b) for a, b in choice.twins.items()]
        adds = new or (change.added and not choice.adopted)
        return Receipt(
            outcome="replaced" if removed else "added" if adds else "replayed",
            site=self.site,
            ids=tuple(one.id for one in sorted(records, key=lambda one: one.start)),
            batch=push.batch or choice.twins.get(push.table, push.table),
            count=count,
            new=new,
            removed=removed,
            held=push.held,
            skipped=sum(one.skipped for one in records),
            sources=tuple(changes),
            dry_run=push.dry_run,
            is_final=choice.is_final,
            warnings=tuple(notes),
        )


class SumsSubmission(Submission):
    """Sketches with no word of their rows. The same rules hold, with sums in place of hashes."""

    def __init__(
        self, site: str, push: Push, parts: Sequence[Part], *, is_named: bool, is_split: bool
    ) -> None:
        if not any(part.sketch.count for part in parts):
            raise DataError("The sketch holds no rows, so there is nothing to add.")
        if len({part.start for part in parts}) < len(parts):
            raise DataError("The batch repeats a period. Merge the sketches of one period.")
        super().__init__(site, push, parts)
        self._is_named, self._has_periods = is_named, is_split
        if not is_named:
            tags = "".join(draft.tags[0] for draft in self.drafts)
            self.push = push.copy_with(table=f"sketch-{short_hash(tags, 12)}")

    @property
    def _is_split(self) -> bool:
        return self._has_periods

    def _members(self, choice: Choice, draft: Draft) -> tuple[str, ...]:
        return (choice.push.table,)

    def _choose(self, guard: Guard, drafts: Drafts) -> Choice:
        state, push, sources = guard.state, self.push, guard.state.sources_of(self.site)
        if not drafts:
            raise too_old(state.policy.retention_days)
        sums, name = {draft.period: draft.part.sketch for draft in drafts}, push.table
        known = sources.get(name) or CountedSource(site=self.site, name=name)
        same = guard.periods_with(known, sums)
        if not self._is_named and state.of(known) and not same:  # Other rows with the same tag.
            self.push = push.copy_with(table=f"sketch-{short_hash(name, 12)}")
            return self._choose(guard, drafts)
        tags = content_tags(merge(sums.values()), None)
        read = CountedSource(name=name, split=known.split)
        marks = {f"{p} -": (one.count + one.skipped, known.revision + 1) for p, one in sums.items()}
        marks = {cell: mark for cell, mark in marks.items() if period_of(cell) not in same}
        read = read.copy_with(
            marks=marks | {c: m for c, m in known.marks.items() if period_of(c) in same}
        )
        fresh = [draft for draft in drafts if draft.period not in same]
        for other, is_whole in () if push.append or not fresh else guard.with_same_sums(drafts):
            is_own = other.site == self.site
            if (is_own and other.name == name) or not (is_own or is_whole):
                continue
            is_sure = not self._is_named or any(map(is_distinctive, sums.values()))
            if is_own and is_whole and is_sure and not state.of(known):
                twins = {name: other.name} if self._is_named else {}
                return Choice(
                    push.copy_with(table=other.name, unchanged=(other.name,)), twins=twins
                )
            if is_own or any(map(is_distinctive, sums.values())):
                raise guard.refusal(name, read, other, "has sums of")
        alike = [other for other in sources.values() if other.tag in tags]
        for other in alike if fresh and not push.append else ():
            is_recut = other.name != name and other.periods != sums.keys()
            if is_recut and share_time(other.periods, sums) and state.of(other):
                raise guard.refusal(name, read, other, "has another split by time of the rows of")
        # A late retry must undo neither a retraction nor a replacement.
        former = [
            [one for one in state.tagged(self.site, draft.tags) if not state.is_live(one)]
            for draft in fresh
        ]
        own = [any(name in r.members or not self._is_named for r in each) for each in former]
        if fresh and all(own) and not push.append and not (same and known.retracted):
            raise ConflictError(
                f'These sums were retracted or replaced as "{former[0][0].batch}", and sending '
                "them again does not bring them back. To count them again, pass a new ",
                Option("id"),
                ".",
            )
        if push.replace and not self._is_named:
            raise nothing_to_replace()
        result = plan(known, read, push, state.horizon())
        added = [draft for draft in drafts if draft.period in result.whole]
        step = SourceStep(
            source=result.applied(known, read).copy_with(tag=tags[0]),
            dropped=frozenset(result.dropped),
            rows=sum(draft.part.sketch.count for draft in added),
        )
        steps = [step] if added or result.dropped else []
        return Choice(push.copy_with(steps=(step,)), steps, added)


def too_old(days: int | None) -> PolicyError:
    return PolicyError(
        f"These rows are older than the {days} days that the collection keeps. Check their time, "
        "or lengthen its retention."
    )


def nothing_to_replace() -> DataError:
    return DataError(
        "These rows have no name, so nothing says what they replace. Name that source with ",
        Option("id"),
        ".",
    )


def _require_all_members(
    record: ContributionRecord, name: str, dropped: dict[str, frozenset[str]]
) -> None:
    if any(record.period not in dropped.get(member, ()) for member in record.members):
        raise ConflictError(
            f'The rows of "{name}" are in one sum with those of other files of "{record.batch}". '
            f'Push all of "{record.batch}", with ',
            Option("replace", True),
            ".",
        )


def _change(step: SourceStep, known: CountedSource | None) -> SourceChange:
    marks = known.marks.items() if known else ()
    removed = sum(mark[0] for cell, mark in marks if mark and period_of(cell) in step.dropped)
    return SourceChange(
        name=step.source.name,
        outcome="removed" if step.is_gone else "replaced" if removed else "added",
        new=step.rows,
        removed=removed,
    )


def _twin_note(name: str, twin: str) -> str:
    return f'"{name}" has the same rows as "{twin}", so they count once.'
