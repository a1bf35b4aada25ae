"""The one guard against copies, renames and overlapping exports.

A copy of a counted source counts once. Any other evidence only refuses a push.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from sketchcore.errors import Option
from sketchcore.sketching import FEW_ROWS, Sketch, merge
from sketchcore.storage.drafts import Draft, content_tags
from sketchcore.storage.entries import ContributionRecord
from sketchcore.storage.errors import ConflictError
from sketchcore.storage.overlaps import RowSample, overlaps
from sketchcore.storage.rules import may_roll, share_time, ways_out
from sketchcore.storage.sources import CountedSource, Push, SourceStep, is_under, may_hold
from sketchcore.storage.state import CollectionState


@dataclass(frozen=True)
class Guard:
    """Compares a site's new rows with what counts at `sites`, which has that site first."""

    state: CollectionState
    sites: Sequence[str]
    read: Callable[[ContributionRecord], Sketch]

    def twins(self, push: Push, leaving: Collection[str]) -> dict[str, str]:
        """Return the counted twin of each new source that has one, or refuse an overlap."""
        steps = [step for step in push.steps if step.fresh]
        if not steps:
            return {}
        names = {step.source.name for step in steps}
        superseded = {step.source.name for step in push.steps if step.dropped or push.rolling}
        counted = [
            source
            for site in self.sites
            for source in self.state.counted_sources(site)
            if site != self.sites[0] or not (source.name in superseded or source.name in leaving)
        ]
        own = [source for source in counted if source.site == self.sites[0]]
        unhashed = [source for source in own if not source.is_hashed]
        by_values: dict[str, list[CountedSource]] = {}
        for source in reversed(counted):
            by_values.setdefault(source.values, []).append(source)
        twins = {}
        for step in steps:
            new = step.source.copy_with(site=self.sites[0])
            if twin := self._twin(push, step, by_values.setdefault(new.values, [])):
                twins[new.name] = twin.name
                continue
            by_values[new.values].append(new)
            for other in unhashed if new.revision == 1 else ():
                may_be_it = other.is_anonymous and not (push.batch and other.head)
                if may_hold(other.name, new.name) or (
                    may_be_it and share_time(other.periods, new.periods)
                ):
                    raise self.refusal(push.table, new, other, "cannot be told apart from")
        steps = [step for step in steps if step.source.name not in twins]
        old = [
            one
            for one in counted
            if one.sample and (one.site == self.sites[0] or one.name in names)
        ]
        every = old + [step.source.copy_with(site=self.sites[0]) for step in steps]
        fresh = [RowSample.from_text(step.fresh) for step in steps]
        for at, other_at in overlaps(fresh, [one.row_sample for one in old]) if steps else ():
            if not self._share_a_log(steps[at], every[other_at]):
                raise self.refusal(
                    push.table, steps[at].source, every[other_at], "shares rows with"
                )
        marked = {
            each: step for step in steps if step.source.split for each in step.source.marks.items()
        }
        for other in own if marked else ():
            for cell, mark in marked.keys() & other.marks.items():
                step = marked[cell, mark]
                if mark and mark[0] >= FEW_ROWS and not self._share_a_log(step, other):
                    raise self.refusal(push.table, step.source, other, "shares rows with")
        undated = [one for one in own if one.sample and not one.split]
        for step in steps if undated else ():
            untimed = [RowSample.from_text(step.untimed)]
            for _, at in overlaps(untimed, [one.row_sample for one in undated]):
                raise self.refusal(push.table, step.source, undated[at], "shares rows with")
        return twins

    def _twin(
        self, push: Push, step: SourceStep, alike: Sequence[CountedSource]
    ) -> CountedSource | None:
        new = step.source
        # A few distinct rows, with no times, could be the same by chance.
        is_distinctive = bool(new.split) or len(new.row_sample.hashes) >= FEW_ROWS
        for other in reversed(alike if new.values else ()):
            is_own = other.site == self.sites[0]
            if (is_own and other.name == new.name) or self._share_a_log(step, other):
                continue
            if other.digest == new.digest and (is_own or is_distinctive):
                # A log can only mirror files that count under their own names.
                is_new = new.revision == 1 and not (push.batch or step.lake)
                if is_own and is_distinctive and is_new and not other.retracted:
                    return other
                raise self.refusal(push.table, new, other, "has the same rows as")
            if is_own and other.split and not new.split:
                raise self.refusal(push.table, new, other, "has the same values as")
        return None

    def _share_a_log(self, step: SourceStep, other: CountedSource) -> bool:
        return bool(step.lake) and other.site == self.sites[0] and is_under(other.name, step.lake)

    def with_same_sums(self, drafts: Sequence[Draft]) -> Iterator[tuple[CountedSource, bool]]:
        """Yield each source with the very sums of some period, and whether all periods agree."""
        periods: dict[str, list[Draft]] = {}
        for draft in drafts:
            periods.setdefault(draft.period, []).append(draft)
        sums = {key: merge(one.part.sketch for one in each) for key, each in periods.items()}
        tags = [t for key in sums for t in content_tags(sums[key], periods[key][0].part.start)]
        for site in self.sites:
            live = (one for one in self.state.tagged(site, tags) if self.state.is_live(one))
            for name in sorted({one.members[0] for one in live if len(one.members) == 1}):
                source = self.state.sources_of(site)[name]
                if same := self.periods_with(source, sums):
                    is_whole = same == sums.keys() == {r.period for r in self.state.of(source)}
                    if is_whole or any(is_distinctive(sums[period]) for period in same):
                        yield source, is_whole

    def periods_with(self, source: CountedSource, sums: dict[str, Sketch]) -> set[str]:
        """Return the periods in which a source has these sums, up to rounding."""
        records: dict[str, list[ContributionRecord]] = {}
        for record in self.state.of(source):
            records.setdefault(record.period, []).append(record)
        return {
            period
            for period in sums.keys() & records.keys()
            if sum(one.count for one in records[period]) == sums[period].count
            and merge(map(self.read, records[period])).close_to(sums[period])
        }

    def refusal(
        self, table: str, new: CountedSource, other: CountedSource, finding: str
    ) -> ConflictError:
        opening = f'"{new.name}" {finding} "{other.name}"'
        if other.site != self.sites[0]:
            return ConflictError(
                f'{opening} of site "{other.site}", so nothing was sent. If both sites are meant '
                "to count them, pass ",
                Option("append", True),
                ".",
            )
        known = "is counted" if other.is_hashed else "is counted and is known only by its sums"
        opening += f", which {known}, so nothing was sent."
        if other.name not in self.state.sources_of(other.site):
            opening = opening.replace(known, "is in the same push")
            advice = " Leave one of them out or, if these are all other rows, pass "
        elif (name := self._name_to_take(table, new, other)) is None:
            advice = " Retract one of them or, if these are all other rows, pass "
        else:
            return ConflictError(opening, *ways_out(may_roll(other, new), name))
        return ConflictError(opening, advice, Option("append", True), ".")

    def _name_to_take(self, table: str, new: CountedSource, other: CountedSource) -> str | None:
        """Return the id under which a table replaces the other source and nothing unrelated."""
        if other.name == new.name:
            return ""
        if new.revision > 1:
            return None
        if table == new.name or not other.is_hashed or is_under(new.name, other.name):
            return other.name
        if may_hold(table, other.name):
            return ""
        folder = self.state.of(other)[0].batch
        within = (s for s in self.state.counted_sources(other.site) if is_under(s.name, folder))
        return (
            folder if {r.batch for one in within for r in self.state.of(one)} == {folder} else None
        )


def is_distinctive(sketch: Sketch) -> bool:
    """A few rows, or constant ones, may have equal sums by chance. Noise never does."""
    varies = any(sums.moments.scatter.trace() > 1e-9 for sums in sketch.parts.values())
    return bool(sketch.privacy) or (sketch.count >= FEW_ROWS and varies)
