"""Deciding whether a submission is new, a replay or refused.

The same rows are recognised although their sums were rounded another way, or cut up by time.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np

from sketchcore.errors import DataError, Option, SketchError, SketchFileError
from sketchcore.sketching import MAX_GROUPS, MAX_PERIODS, Moments, Sketch, merge
from sketchcore.storage.backends import unique_name
from sketchcore.storage.budgets import charge, require_private
from sketchcore.storage.entries import NAME_LENGTH, Charge, ContributionRecord, Policy, Receipt
from sketchcore.storage.errors import ConflictError, PolicyError
from sketchcore.storage.ledger import now
from sketchcore.storage.state import CollectionState

MAX_ROWS = 2**53


# Far above the rounding of float64 moments, and far below any real difference.
_CELL = 1e-6


def content_tags(sketch: Sketch, start: datetime | None) -> list[str]:
    """Return a sketch's tag, then the others that rounding could have given the same rows.

    A tag hashes the exact counts, the time if one was given, and the cells of a grid in which two
    mixtures of the moments fall. It is all that remains of a retracted contribution's content.
    """
    cells = _cells(sketch.pooled.moments) if sketch.parts else []
    exact = [sketch.count, sketch.skipped, sketch.groups, start and start.timestamp()]
    return [short_hash(json.dumps([exact, cell]), 20) for cell in itertools.product(*cells)]


def _cells(moments: Moments) -> list[tuple[int, int]]:
    """Return, for the means and for the spreads, their cell and its nearer neighbour."""
    weights = 1 / np.sqrt(np.arange(2, len(moments.mean) + 2))
    cells = []
    for values in (moments.mean, np.sqrt(np.abs(np.diag(moments.covariance)))):
        place = float(weights @ np.arcsinh(values)) / _CELL
        cell = round(place)
        cells.append((cell, cell + int(math.copysign(1, place - cell))))
    return cells


def short_hash(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


@dataclass(frozen=True, eq=False)
class Part:
    """A sketch and the time that it covers. With no `start`, that is when it arrives."""

    sketch: Sketch
    start: datetime | None = None
    end: datetime | None = None
    file: bytes | None = None  # What the sketch was read from.

    def __post_init__(self) -> None:
        if any(moment and moment.utcoffset() is None for moment in (self.start, self.end)):
            raise SketchError("A time needs a zone. Write it like 2013-03-01T00:00:00Z.")
        if self.end and not (self.start and self.start <= self.end):
            raise SketchError("An end needs a start at or before it. Give both times, in order.")


class Draft:
    """A part made ready to store, under a blob name that only this attempt uses."""

    def __init__(self, part: Part) -> None:
        sketch = part.sketch
        if set(sketch.missing) - {*sketch.spec.columns, sketch.spec.by} or any(
            count > sketch.count + sketch.skipped for count in sketch.missing.values()
        ):
            raise SketchFileError("The sketch's missing values do not fit its rows. Sketch again.")
        self.part = part
        self.blob = unique_name()
        self.tags = content_tags(sketch, part.start)
        self.start = (part.start or now()).astimezone(UTC)
        self.end = (part.end or self.start).astimezone(UTC)

    @cached_property
    def content(self) -> bytes:
        return self.part.file or self.part.sketch.to_bytes()

    @cached_property
    def _sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def record(self, site: str, id: str, batch: str) -> ContributionRecord:
        sketch = self.part.sketch
        return ContributionRecord(
            site=site,
            id=id,
            batch=batch,
            start=self.start,
            end=self.end,
            count=sketch.count,
            skipped=sketch.skipped,
            smallest_part=sketch.smallest_part,
            rho=sketch.privacy.total_rho if sketch.privacy else None,
            blob=self.blob,
            sha256=self._sha256,
            tag=self.tags[0],
            groups=tuple(short_hash(label, 10) for label in sketch.groups),
        )


@dataclass(frozen=True)
class Decision:
    receipt: Receipt
    added: list[ContributionRecord]
    retracted: list[ContributionRecord]
    charges: tuple[Charge, ...]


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
        warnings: Sequence[str],
        read: Callable[[ContributionRecord], Sketch],
    ) -> None:
        if not any(part.sketch.count for part in parts):
            raise DataError("The sketch holds no rows, so there is nothing to add.")
        if len(parts) > MAX_PERIODS:
            raise DataError(f"One commit holds at most {MAX_PERIODS:,} periods. Send fewer.")
        if split and len({part.start for part in parts} - {None}) < len(parts):
            raise SketchError("Each part of a split table needs a start of its own.")
        if replace and id is None and not split:
            raise SketchError(
                "Replacing needs the id of what is replaced. Pass ", Option("id"), "."
            )
        if split and id and len(id) > NAME_LENGTH - 30:
            raise SketchError(f"The id of a split table has at most {NAME_LENGTH - 30} characters.")
        self._site, self._id, self._split, self._replace = site, id, split, replace
        self._warnings, self._read = warnings, read
        self.drafts = [Draft(part) for part in parts]
        self._batch = id
        self._table_tags: list[str] = []
        if id is None and split:  # It is named by the tag that it would have had whole.
            self._table_tags = content_tags(merge(part.sketch for part in parts), None)
            self._batch = self._table_tags[0]
        elif id is None and parts[0].start is None:
            self._table_tags = self.drafts[0].tags

    def decide(self, state: CollectionState) -> Decision:
        site, horizon = self._site, state.horizon()
        drafts = [draft for draft in self.drafts if not horizon or draft.end >= horizon]
        if not drafts:
            raise PolicyError(
                f"These rows are older than the {state.policy.retention_days} days that the "
                "collection keeps. Check their time, or lengthen its retention."
            )
        drafts_by_id = {self._id_for(draft, state): draft for draft in drafts}
        taken = state.ids_under(site, self._id) if self._id else []
        added, retracted = [], []
        for id, draft in drafts_by_id.items():
            previous = state.live.get((site, id))
            if previous and self._repeats(draft, previous):
                continue
            self._refuse_revival(id, draft, state)
            added.append(draft.record(site, id, previous.batch if previous else self._batch or id))
            if previous:
                retracted.append(previous)
        for id in taken:
            record = state.live.get((site, id))
            if record and id not in drafts_by_id and not (horizon and record.end < horizon):
                retracted.append(record)
        if (retracted or (added and taken)) and not self._replace:
            raise ConflictError(
                f'Site "{site}" has already sent other rows or another time as "{self._id}". '
                "Use a new id to add these or, to replace it, pass ",
                Option("replace", True),
                ".",
            )
        notes: list[str] = []
        if added and self._id is None:
            superseded, notes = self._overlaps(added, drafts_by_id, state)
            retracted += superseded
        _admit(added, retracted, state)
        charges = _charges(state, site, [drafts_by_id[record.id].part for record in added])
        return Decision(
            self._receipt(drafts_by_id, added, retracted, notes), added, retracted, charges
        )

    def _overlaps(
        self,
        added: list[ContributionRecord],
        drafts_by_id: dict[str, Draft],
        state: CollectionState,
    ) -> tuple[list[ContributionRecord], list[str]]:
        """Return what these rows replace, and any warning. Refuse to count the same rows twice."""
        twins = _split_otherwise(added, drafts_by_id, self._table_tags, state)
        beside = _in_same_periods(added, drafts_by_id, state)
        if self._replace:
            return list({record.id: record for record in twins + beside}.values()), []
        if twins:
            raise ConflictError(
                f'Site "{self._site}" has already sent these rows as "{twins[0].batch}", with '
                "another split by time. Retract that first or, if they are other rows, pass ",
                Option("id"),
                ".",
            )
        if not beside:
            return [], []
        other = (
            f'"{self._site}" has other rows for the period from {beside[0].start:%Y-%m-%d %H:%MZ}'
        )
        if len(added) < len(drafts_by_id):
            raise ConflictError(
                f"Part of this table is already counted, and {other}, so it seems to have grown or "
                "changed. To replace the periods that differ, pass ",
                Option("replace", True),
                "; to add every row, pass ",
                Option("id"),
                ".",
            )
        return [], [
            f'These rows were added, though {other}. If they repeat any, retract "{beside[0].id}".'
        ]

    def _id_for(self, draft: Draft, state: CollectionState) -> str:
        if self._id and self._split:
            return f"{self._id}@{draft.start.isoformat().replace('+00:00', 'Z')}"
        if self._id:
            return self._id
        # Other rows can share a tag, as when two columns are paired differently.
        for number in itertools.count():
            ids = [f"{tag}-{number}" if number else tag for tag in draft.tags]
            for id in ids:
                record = state.live.get((self._site, id))
                if self._repeats(draft, record) if record else (self._site, id) in state.former:
                    return id
            if (self._site, ids[0]) not in state.live:
                break
        return ids[0]

    def _repeats(self, draft: Draft, record: ContributionRecord) -> bool:
        part = draft.part
        same_time = part.start in (None, record.start) and part.end in (None, record.end)
        return (
            same_time
            and record.count == part.sketch.count
            and self._read(record).close_to(part.sketch)
        )

    def _refuse_revival(self, id: str, draft: Draft, state: CollectionState) -> None:
        former = state.former.get((self._site, id), [])
        if any(record.tag in draft.tags for record in former):
            raise ConflictError(
                f'These rows of site "{self._site}" were retracted or replaced as "{id}", and a '
                "resend does not bring them back. To count them again, send them under a new id."
            )

    def _receipt(
        self,
        drafts_by_id: dict[str, Draft],
        added: list[ContributionRecord],
        retracted: list[ContributionRecord],
        notes: list[str],
    ) -> Receipt:
        sketches = [draft.part.sketch for draft in drafts_by_id.values()]
        count, skipped = sum(s.count for s in sketches), sum(s.skipped for s in sketches)
        warnings = [*self._warnings, *notes]
        if exposed := [sketch for sketch in sketches if sketch.exposure]:
            warnings.append(min(exposed, key=lambda sketch: sketch.smallest_part).exposure or "")
        if old := sum(draft.part.sketch.count for draft in self.drafts) - count:
            warnings.append(f"{old:,} rows were left out: they are older than the retention.")
        return Receipt(
            outcome="replaced" if retracted else "added" if added else "replayed",
            site=self._site,
            ids=tuple(drafts_by_id),
            count=count,
            new=sum(record.count for record in added),
            skipped=skipped,
            warnings=tuple(warnings),
        )


def _admit(
    added: list[ContributionRecord], retracted: list[ContributionRecord], state: CollectionState
) -> None:
    """Refuse what the policy forbids, and what would leave the pool impossible to merge."""
    for record in added:
        require_enough_rows(record.smallest_part, state.policy, "This contribution")
    labels = state.groups.copy()
    for record in retracted:
        labels.subtract(record.groups)
    if len({*(+labels), *(label for record in added for label in record.groups)}) > MAX_GROUPS:
        raise PolicyError(
            f"With this contribution the collection would have more than {MAX_GROUPS} groups. "
            "Check that it spells the values of `by` as the other sites do."
        )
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
            f"{what} has a group or tail shell of fewer than the {policy.min_rows:,} rows that the "
            "collection requires. Take more rows at a time, or use a spec made with ",
            Option("extremes", False),
            ", which has no shells.",
        )


def _in_same_periods(
    added: Sequence[ContributionRecord], sent_ids: Collection[str], state: CollectionState
) -> list[ContributionRecord]:
    """Return what the site sent earlier, also without an id, for the very same spans of time."""
    return [
        record
        for new in added
        if new.start < new.end and new.site in state.sites
        for record in state.sites[new.site].between(new.start, new.start + timedelta.resolution)
        if record.end == new.end and record.id.startswith(record.tag) and record.id not in sent_ids
    ]


def _split_otherwise(
    added: Sequence[ContributionRecord],
    sent_ids: Collection[str],
    tags: Sequence[str],
    state: CollectionState,
) -> list[ContributionRecord]:
    """Return the contributions that a table with one of these tags was sent as before."""
    site, first, last = added[0].site, added[0].start, added[-1].end
    ids = {id for tag in tags for id in state.ids_under(site, tag)}.difference(sent_ids)
    earlier = [state.live[site, id] for id in sorted(ids) if (site, id) in state.live]
    if first == last:  # Unsplit. Another unsplit table with its tag is told apart by its sums.
        return [record for record in earlier if record.start < record.end]
    # Equal values at other times are other rows.
    return [
        old for old in earlier if old.start == old.end or (old.start < last and first < old.end)
    ]
