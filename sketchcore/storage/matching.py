"""Matching a table with what its site has sent before: what is new, and what it replaces.

A table belongs to a batch: the one of its id, or else one that it begins with or mostly repeats,
or the one of its file name. Only that batch's contributions give way to it.
"""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, cached_property
from itertools import islice

from sketchcore.errors import MessagePart, Option
from sketchcore.sketching import FEW_ROWS, Sketch
from sketchcore.storage.drafts import Draft
from sketchcore.storage.entries import ContributionRecord
from sketchcore.storage.errors import ConflictError
from sketchcore.storage.recall import RECENT, is_streamed
from sketchcore.storage.sources import Origin, SourceRecord
from sketchcore.storage.state import CollectionState

Records = list[ContributionRecord]

_LISTED_PERIODS = 3
_REPLACE = Option("replace", True)
_OR_NEW_ID: tuple[MessagePart, ...] = (
    "; if they are all other rows, pass a new ",
    Option("id"),
    ".",
)


@dataclass
class MatchPlan:
    """What becomes of a table. `grown` says that the rows of `removed` are all in `added`."""

    batch: str
    ids: dict[Draft, str]
    added: list[Draft]
    removed: Records = field(default_factory=list)
    grown: bool = False
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Matcher:
    """One table against one state. `table_tags` are the tags that it would have had whole."""

    state: CollectionState
    site: str
    drafts: Sequence[Draft]
    table_tags: Sequence[str]
    origin: Origin
    split: bool
    replace: bool
    read: Callable[[ContributionRecord], Sketch]

    def under_id(self, id: str) -> MatchPlan:
        """An id holds one table, and another id is the user's word that these are other rows."""
        ids = {draft: self._id_under(id, draft) for draft in self.drafts}
        current = {record.id: record for record in self._live([id])}
        same = [draft for draft in self.drafts if self._repeats(draft, current.get(ids[draft]))]
        kept = {ids[draft] for draft in same}
        added = [draft for draft in self.drafts if ids[draft] not in kept]
        plan = MatchPlan(id, ids, added, [one for one in current.values() if one.id not in kept])
        if not self.state.ids_under(self.site, id):
            self._check_other_batches(plan)
            return plan
        former = {draft: self.state.former.get((self.site, ids[draft]), []) for draft in added}
        returning = [d for d in added if any(record.tag in d.tags for record in former[d])]
        if returning and not current and not (self.replace and returning != added):
            raise self._retracted(id)
        if returning and returning == added and plan.removed:
            raise self._superseded(id)
        if (plan.removed or returning != added) and not self.replace:
            repeats = same or any(source.id == id for source in self._begun())
            raise ConflictError(
                f'Site "{self.site}" has already sent other rows or another time as "{id}". '
                + ("Part of this table is counted there. To replace it, pass " if repeats else "")
                + ("" if repeats else "Use a new id to add these or, to replace it, pass "),
                _REPLACE,
                ".",
            )
        plan.notes += _restored(returning) + self._lost_periods(plan)
        return plan

    def _lost_periods(self, plan: MatchPlan) -> list[str]:
        """Say so if a part of a table, such as one corrected month, takes the place of it all."""
        lost = [one for one in plan.removed if not self._overlaps(one)]
        if (rows := sum(one.count for one in lost)) < _rows(self.drafts) / 2:
            return []
        return [
            f'"{plan.batch}" also held {rows:,} rows in {len(lost):,} period(s) that this table '
            "lacks, and they were removed too. To keep them, replace it again with the whole table."
        ]

    def without_id(self) -> MatchPlan:
        """The same rows count once, and a table that has only grown adds its new rows."""
        copies = {draft: self._copies(draft) for draft in self.drafts}
        former = {draft: self._former(draft) for draft in self.drafts}
        beginnings = self._begun()
        if beginnings and beginnings[0].is_stream:
            raise self._streamed(beginnings[0])
        begun = next((source for source in beginnings if self._live([source.id])), None)
        redated = self._redated() if self.replace and not begun else []
        batches = list(dict.fromkeys([*redated, *self._batches(begun, copies, former)]))
        same = {
            draft: min(usable, key=lambda record: record.batch not in batches)
            for draft, records in copies.items()
            if (
                usable := [
                    one for one in records if one.batch in batches or one.is_named_by_content
                ]
            )
        }
        added = [draft for draft in self.drafts if draft not in same]
        kept = {record.id for record in same.values()}
        others = [record for record in self._live(batches) if record.id not in kept]
        returning = [draft for draft in added if former[draft]]
        if added and not (same or others):
            earlier = [one.id for one in beginnings] + [
                one.batch for d in added for one in former[d]
            ]
            self._refuse_revival(earlier, is_exact=returning == added)

        recut = [record for record in others if not self._is_cut_alike(record)]
        removed = others if recut else self._in_periods_of(added, others)
        removed += [one for one in others if one.batch in redated and one not in removed]
        grown = bool(begun) and not recut
        beside = self._beside(added, batches, kept)
        if not begun and not recut and (same or self.replace):
            strangers = self._likely_versions(added, removed, beside)
            removed += strangers
            batches += [record.batch for record in strangers]
            beside = [record for record in beside if record not in strangers]
        if parts := [
            one for one in self._sent_apart() if one.id not in kept and one not in removed
        ]:
            if not self.replace:
                raise self._holds(parts[0])
            removed, grown = removed + parts, False
        # A whole folder is no late retry, if what it undoes came from one of its files.
        is_mending = self.replace and len(self.origin.files) > 1
        is_mending = is_mending and any(one.source != self.origin.name for one in removed)
        if added and removed and not recut and returning == added and not is_mending:
            raise self._superseded(removed[0].batch)
        if removed and not grown and not self.replace:
            raise self._differs(removed[0], is_recut=bool(recut))

        batch = next(iter(batches), None) or self._unused(self._fresh_batch(), ())
        plan = MatchPlan(batch, self._ids_in(batch, same), added, removed, grown)
        if not grown and not recut:
            self._drop_lacking(plan, [record for record in others if record not in removed])
        if self.replace and not batches and (twins := self._of_like_size(added, beside, 1.1)):
            raise self._replaces_nothing(twins)
        beside = [record for record in beside if record not in plan.removed]
        notes = self._as_a_part(plan) or self._notes(plan, begun, beside, is_new=not batches)
        plan.notes += _restored(returning) + notes
        return plan

    @cached_property
    def _relatives(self) -> list[SourceRecord]:
        """The tables of other names that last held this one's files."""
        known, latest = self.state.sources_of(self.site), {}
        is_live = cache(lambda batch: bool(self._live([batch])))  # A folder's files share one.
        for file in self.origin.files:
            holders = [one for one in islice(known.holding(file), RECENT) if is_live(one.id)]
            # A file may have been sent alone since its folder was, or the other way round.
            for is_alone in (True, False):
                alike = (one for one in holders if (len(one.files) == 1) == is_alone)
                latest.update({one.id: one for one in islice(alike, 1)})
        return [one for one in latest.values() if one.name != self.origin.name]

    def _sent_apart(self) -> Records:
        """Return what some of this table's files have in its periods, from pushes of their own."""
        files = set(self.origin.files)
        within = [one.id for one in self._relatives if files >= set(one.files)]
        if not self.split:
            return self._live(within)
        return [one for one in self._live(within) if self._overlaps(one)]

    def _as_a_part(self, plan: MatchPlan) -> list[str]:
        """The sums of a table of several files do not say which rows are from which."""
        files = set(self.origin.files)
        whole = next((one for one in self._relatives if files < set(one.files)), None)
        if not whole or not plan.added:
            return []
        advice = f'replace all of "{whole.name}" by sending it again.'
        if any(record.batch == whole.id for record in plan.removed):
            return [
                f'This file was sent as part of "{whole.name}", and has taken the place of all '
                f"its rows in those periods. If its other files had rows there too, {advice}"
            ]
        if any(self._live([one.id]) for one in self._namesakes()):
            return []
        return [
            f'These rows were added, though their file was sent before as part of "{whole.name}". '
            f"If they repeat or correct those, they now count twice. To mend that, {advice}"
        ]

    def _refuse_revival(self, batches: list[str], is_exact: bool) -> None:
        """Refuse rows of batches that were retracted whole, unless they correct a later version."""
        if not batches or self._live(batches):
            return
        if not (later := self._of_same_name(self.drafts)):
            raise self._retracted(batches[0])
        if is_exact:
            raise self._superseded(later[0].batch)

    def _of_same_name(self, drafts: Sequence[Draft]) -> Records:
        """Return what files of this name have in these periods, or with the same values."""
        namesakes = self._live(one.id for one in self._namesakes())
        return self._in_periods_of(drafts, namesakes) or self._live(self._redated(fewest=1))

    def _redated(self, fewest: int = FEW_ROWS) -> list[str]:
        """Return the latest batch of this file's name whose values it repeats, at whatever times.

        A few rows, or constant ones, may be the same on two days by chance.
        """
        marks = [*self.origin.begins_with, self.origin.mark]
        parts = (sums for draft in self.drafts for sums in draft.part.sketch.parts.values())
        varies = any(sums.moments.scatter.trace() > 1e-9 for sums in parts)
        return [
            source.id
            for source in self._namesakes()
            if source.marks[-1] in marks and source.rows >= fewest and self._live([source.id])
            if varies or fewest == 1
        ][:1]

    def _batches(
        self, begun: SourceRecord | None, copies: dict[Draft, Records], former: dict[Draft, Records]
    ) -> list[str]:
        """Return the batches of which this table is a version, the likeliest first."""
        if begun:
            return [begun.id]
        shared: Counter[str] = Counter()
        for draft in self.drafts:
            for batch in {record.batch for record in copies[draft] + former[draft]}:
                shared[batch] += draft.part.sketch.count
        rows, namesakes = _rows(self.drafts), [source.id for source in self._namesakes()]
        related = [
            batch
            for batch, count in shared.most_common()
            if (live := self._live([batch]))
            and (batch in namesakes or 2 * count >= min(rows, sum(one.count for one in live)))
        ]
        # Two ids that both hold the table are each a version of it, and only one may change.
        by_content = [batch for batch in related if self._is_named_by_content(batch)]
        twins = [
            batch
            for batch in self.table_tags
            if any(
                self._overlaps(one) and not self._is_cut_alike(one) for one in self._live([batch])
            )
        ]
        replaced = [
            batch
            for batch in (namesakes if self.replace else ())
            if self._in_periods_of(self.drafts, self._live([batch]))
        ]
        return by_content or related[:1] or twins or replaced[:1]

    def _begun(self) -> list[SourceRecord]:
        """Return the sources with whose rows this table begins: live ones first, then by length."""
        known, passed = (
            self.state.sources_of(self.site),
            [*self.origin.begins_with, self.origin.mark],
        )
        digests = dict.fromkeys(mark.digest for mark in passed if mark and mark.digest)
        sources = [source for digest in digests for source in known.ending_in(digest)]
        sources += [
            SourceRecord(site=self.site, id=mark.tag, marks=(mark,), start=self._stated_start)
            for mark in self.origin.begins_with
            if mark.tag and self._live([mark.tag])
        ]
        sources = [source for source in sources if self._fits_in_time(source)]
        return sorted(sources, key=lambda source: (not self._live([source.id]), -source.rows))

    def _fits_in_time(self, source: SourceRecord) -> bool:
        """Equal values at other times are other rows."""
        if not (self.split or source.is_stream) and source.start != self._stated_start:
            return False
        ids = self.state.ids_under(self.site, source.id)
        live = self._live([source.id])
        records = live or [one for id in ids for one in self.state.former.get((self.site, id), [])]
        if records and not any(map(self._overlaps, records)):
            return False
        if not self.split or source.is_stream:
            return True
        counts = {draft.span: draft.part.sketch.count for draft in self.drafts}
        # A period that has shrunk or gone shows that some rows' times were corrected.
        alike = (one for one in live if self._is_cut_alike(one) and one.source == source.name)
        return all(one.count <= counts.get((one.start, one.end), 0) for one in alike)

    def _check_other_batches(self, plan: MatchPlan) -> None:
        """Warn if a new id repeats another batch, or let it take over one that it makes whole."""
        copies = {draft: records for draft in self.drafts if (records := self._copies(draft))}
        repeated = Counter(record.batch for records in copies.values() for record in records)
        begun = [source.id for source in self._begun() if self._live([source.id])]
        if not (batches := begun or [batch for batch, _ in repeated.most_common(1)]):
            return
        live = self._live(batches[:1])
        is_within = bool(begun) or repeated[batches[0]] >= len(live)
        rest = [self._former(draft) for draft in self.drafts if draft not in copies]
        if is_within and rest and all(any(r.batch == batches[0] for r in old) for old in rest):
            plan.removed, plan.grown = live, True
            plan.notes.append(f'The rows of "{batches[0]}" are now under "{plan.batch}".')
            return
        plan.notes.append(
            f'These rows were added, though site "{self.site}" has already sent '
            + (
                f'{sum(one.count for one in live):,} of them as "{batches[0]}". To count those '
                f'once, retract "{batches[0]}".'
                if is_within
                else f'some of them as part of "{batches[0]}". Those now count twice.'
            )
        )

    def _likely_versions(self, added: list[Draft], removed: Records, beside: Records) -> Records:
        """Where a name is lacking, take a batch of like size in the same periods for the table."""
        covered = {(record.start, record.end) for record in removed}
        counts = {draft.span: draft.part.sketch.count for draft in added}
        by_batch: dict[str, Records] = defaultdict(list)
        for record in beside:
            if (record.start, record.end) not in covered and not (
                record.source and self.origin.name
            ):
                by_batch[record.batch].append(record)

        def growth(records: Records) -> float:
            before = sum(record.count for record in records)
            return sum(counts[record.start, record.end] for record in records) / max(before, 1)

        for most in (float("inf"), 2):
            likely = [
                one for each in by_batch.values() if 0.5 <= growth(each) <= most for one in each
            ]
            if len({record.start for record in likely}) == len(likely) and (likely or most > 2):
                return likely
        if not self.replace:
            return []
        listed = " and ".join(f'"{batch}"' for batch in islice(by_batch, 5))
        raise ConflictError(
            f'Site "{self.site}" has rows for these periods from several tables: {listed}. Name '
            "the one to replace with ",
            Option("id"),
            ".",
        )

    def _drop_lacking(self, plan: MatchPlan, lacking: Records) -> None:
        """Remove the periods that a file no longer has, unless it is a part or a later window."""
        name = self.origin.name
        if not (
            lacking := [record for record in lacking if record.source in (name, "") or not name]
        ):
            return
        before = self._live([plan.batch])
        moved_on = self.drafts[-1].start > max(record.start for record in before)
        is_part = 2 * _rows(self.drafts) < sum(record.count for record in before)
        lost = [
            record
            for record in lacking
            if name and record.source == name and not is_part
            if record.start > self.drafts[0].start or not moved_on
        ]
        if self.replace:
            plan.removed += lost
        if left := [one for one in lacking if one not in lost] if self.replace else lost:
            plan.notes.append(
                f'"{plan.batch}" keeps {sum(one.count for one in left):,} rows in {len(left):,} '
                f"period(s) that this table lacks. If it should be all, replace again "
                f'with "{plan.batch}" as its id.'
            )

    def _notes(
        self, plan: MatchPlan, begun: SourceRecord | None, beside: Records, is_new: bool
    ) -> list[str]:
        if not is_new and not self._is_named_by_content(plan.batch):
            return [
                f'These rows were sent before as "{plan.batch}", and count once, under that id.'
            ]
        if begun and plan.added and begun.name != self.origin.name and begun.name:
            return [f'These rows begin with those of "{begun.name}", which count once.']
        if self.replace and not plan.added and not plan.removed:
            return self._other_versions(plan)
        if not is_new or not plan.added:
            return []
        # Files of two names that share only some periods are the usual late rows.
        spans = {draft.span for draft in self.drafts}
        alike = {
            batch
            for batch, name in {(one.batch, one.source) for one in beside}
            if not (name and self.origin.name)
            or {(one.start, one.end) for one in self._live([batch])} == spans
        }
        earlier = self._of_same_name(plan.added) or [r for r in beside if r.batch in alike]
        whole = bool(earlier)
        if not (earlier := earlier or self._of_like_size(plan.added, beside, 2)):
            return []
        advice = f'retract "{earlier[0].batch}"' if whole else self._to_correct(earlier)
        which = "that one" if whole else "those rows"
        when = f" for the period from {earlier[0].start:%Y-%m-%d %H:%MZ}" if self.split else ""
        source = f' from "{earlier[0].source}"' if earlier[0].source else ""
        return [
            f'These rows were added, though "{self.site}" has other rows{source}{when}. Only if '
            f"this table is a corrected copy of {which}, {advice}."
        ]

    def _other_versions(self, plan: MatchPlan) -> list[str]:
        """A correction that was added beside its original is not undone by sending it again."""
        names = [one.id for one in self._namesakes() if one.id != plan.batch]
        earlier = self._in_periods_of(self.drafts, self._live(names))
        redated = [one.id for one in self._namesakes() if one.marks == (self.origin.mark,)]
        if not (earlier := earlier or self._live(id for id in redated if id in names)):
            return []
        return [
            "Nothing was replaced, since these rows had been added beside others from "
            f'"{earlier[0].source}". Only if this table is a corrected copy of that one, retract '
            f'"{earlier[0].batch}".'
        ]

    def _of_like_size(self, added: list[Draft], beside: Records, factor: float) -> Records:
        """Return another table's periods, if most of these rows could be a copy of them."""
        counts = {draft.span: draft.part.sketch.count for draft in added}
        by_batch: dict[str, Records] = defaultdict(list)
        for record in beside:
            if record.count / factor <= counts[record.start, record.end] <= record.count * factor:
                by_batch[record.batch].append(record)
        best = max(by_batch.values(), key=lambda each: sum(one.count for one in each), default=[])
        return best if 2 * sum(counts[one.start, one.end] for one in best) > _rows(added) else []

    def _to_correct(self, records: Records, then: str = "") -> str:
        """Return the step that takes some periods of one batch out of the count."""
        batch = records[0].batch
        if len(records) == len(self._live([batch])):
            return f'retract "{batch}"{then}'
        if len(records) <= _LISTED_PERIODS:
            return "retract " + ", ".join(f'"{record.id}"' for record in records) + then
        return f'replace all of "{records[0].source or batch}" with a copy that has the correction'

    def _replaces_nothing(self, twins: Records) -> ConflictError:
        return ConflictError(
            f'Site "{self.site}" has sent no version of this table to replace, but has about as '
            f'many rows in the same periods from "{twins[0].source}". If these correct those, '
            + self._to_correct(twins, " and send them again"),
            *_OR_NEW_ID,
        )

    def _holds(self, record: ContributionRecord) -> ConflictError:
        return ConflictError(
            f'"{record.source}" is one of this table\'s files, and site "{self.site}" has already '
            f'sent it as "{record.batch}". To count its rows once, as they are now, pass ',
            _REPLACE,
            *_OR_NEW_ID,
        )

    def _differs(self, record: ContributionRecord, is_recut: bool) -> ConflictError:
        if is_recut:
            cause = f'has already sent these rows as "{record.batch}", with another split by time.'
            return ConflictError(
                f'Site "{self.site}" {cause} To split them anew, pass ', _REPLACE, *_OR_NEW_ID
            )
        return ConflictError(
            f'Part of this table is already counted as "{record.batch}", which has other rows for '
            f"the period from {record.start:%Y-%m-%d %H:%MZ}, so it seems to have grown or "
            "changed. To replace what it held, pass ",
            _REPLACE,
            ".",
        )

    def _streamed(self, stream: SourceRecord) -> ConflictError:
        named: list[MessagePart] = [" and ", Option("id", stream.name)] if stream.name else []
        return ConflictError(
            f'This table begins with rows that site "{self.site}" sent as the stream '
            f'"{stream.id}". To add only the rest, go on with that stream: push it with ',
            Option("flush_rows", 100_000),
            *named,
            ".",
        )

    def _retracted(self, batch: str) -> ConflictError:
        return ConflictError(
            f'These rows of site "{self.site}" were retracted as "{batch}", and a resend does not '
            "bring them back. To count them again, send them under a new id: pass ",
            Option("id"),
            ".",
        )

    def _superseded(self, batch: str) -> ConflictError:
        return ConflictError(
            f'These rows of site "{self.site}" were retracted or replaced, and "{batch}" holds a '
            f'later version. To go back to them, retract "{batch}" and then send them under a new '
            "id: pass ",
            Option("id"),
            ".",
        )

    def _ids_in(self, batch: str, same: dict[Draft, ContributionRecord]) -> dict[Draft, str]:
        by_content = self._is_named_by_content(batch)
        ids = {}
        for draft in self.drafts:
            if draft in same:
                ids[draft] = same[draft].id
            elif by_content:
                ids[draft] = self._unused(draft.tags[0], self._former(draft))
            else:
                ids[draft] = self._id_under(batch, draft)
        return ids

    def _fresh_batch(self) -> str:
        return self.table_tags[0] if self.split else self.drafts[0].tags[0]

    def _unused(self, tag: str, reusable: Iterable[ContributionRecord]) -> str:
        """Other rows can share a tag, as when two columns are paired differently."""
        ids = (f"{tag}-{number}" if number else tag for number in itertools.count())
        free = {one.id for one in reusable if (self.site, one.id) not in self.state.live}
        return next(id for id in ids if id in free or not self.state.ids_under(self.site, id))

    def _id_under(self, id: str, draft: Draft) -> str:
        return draft.id_under(id) if self.split else id

    def _is_named_by_content(self, batch: str) -> bool:
        return all(record.is_named_by_content for record in self._live([batch]))

    @property
    def _stated_start(self) -> datetime | None:
        return None if self.split else self.drafts[0].part.start

    def _live(self, batches: Iterable[str]) -> Records:
        horizon = self.state.horizon()
        records = (one for batch in batches for one in self.state.live_under(self.site, batch))
        return [record for record in records if not horizon or record.end >= horizon]

    def _namesakes(self) -> list[SourceRecord]:
        named = self.state.sources_of(self.site).named(self.origin.name, stream=False)
        return list(islice(named, RECENT)) if self.origin.name else []

    def _copies(self, draft: Draft) -> Records:
        """Return the live contributions of the very same rows, other than a stream's."""
        live = (self.state.live.get((self.site, id)) for id in self._tagged(draft))
        return [one for one in live if one and not is_streamed(one) and self._repeats(draft, one)]

    def _former(self, draft: Draft) -> Records:
        versions = (self.state.former.get((self.site, id), []) for id in self._tagged(draft))
        records = (record for each in versions for record in each)
        return [
            record for record in records if record.tag in draft.tags and not is_streamed(record)
        ]

    def _tagged(self, draft: Draft) -> list[str]:
        return self.state.ids_tagged(self.site, draft.tags)

    def _repeats(self, draft: Draft, record: ContributionRecord | None) -> bool:
        part = draft.part
        return (
            record is not None
            and part.start in (None, record.start)
            and part.end in (None, record.end)
            and record.count == part.sketch.count
            and self.read(record).close_to(part.sketch)
        )

    def _beside(self, added: list[Draft], batches: list[str], kept: set[str]) -> Records:
        """Return what other tables without an id have in the very same periods."""
        if not self.split or self.site not in self.state.sites:
            return []
        line = self.state.sites[self.site]
        return [
            record
            for draft in added
            for record in line.between(draft.start, draft.start + timedelta.resolution)
            if record.end == draft.end and record.is_named_by_content
            if record.batch not in batches and record.id not in kept
        ]

    def _in_periods_of(self, drafts: Sequence[Draft], records: Records) -> Records:
        if not self.split:
            start = self._stated_start
            return [one for one in records if drafts and start in (None, one.start)]
        spans = {draft.span for draft in drafts}
        return [record for record in records if (record.start, record.end) in spans]

    def _overlaps(self, record: ContributionRecord) -> bool:
        if not self.split or record.start == record.end:
            return True
        return record.start < self.drafts[-1].end and self.drafts[0].start < record.end

    def _is_cut_alike(self, record: ContributionRecord) -> bool:
        """Say whether a record is one of this table's periods, or lies clear of them all."""
        if not self.split:
            return record.start == record.end or self.drafts[0].span == (record.start, record.end)
        if record.start == record.end:
            return False
        after = bisect_right(self.drafts, record.start, key=lambda draft: draft.end)
        return (
            after == len(self.drafts)
            or self.drafts[after].start >= record.end
            or self.drafts[after].span == (record.start, record.end)
        )


def _rows(drafts: Iterable[Draft]) -> int:
    return sum(draft.part.sketch.count for draft in drafts)


def _restored(drafts: Sequence[Draft]) -> list[str]:
    message = f"{_rows(drafts):,} of these rows had been retracted or replaced, and count again."
    return [message] if drafts else []
