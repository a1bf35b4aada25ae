"""Deciding, against what a collection holds, whether a submission is new, a replay or refused."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from sketchcore.errors import DataError, SketchError, SketchFileError
from sketchcore.sketching import MAX_GROUPS, MAX_PERIODS, Sketch, merge
from sketchcore.storage.backends import unique_name
from sketchcore.storage.budgets import charges_for
from sketchcore.storage.entries import NAME_LENGTH, Charge, Policy, Receipt, Stored
from sketchcore.storage.errors import ConflictError, PolicyError
from sketchcore.storage.holdings import Holdings
from sketchcore.storage.identity import content_tags, short_hash
from sketchcore.storage.ledger import now
from sketchcore.storage.overlaps import in_same_periods, split_otherwise

MAX_ROWS = 2**53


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

    def stored(self, site: str, id: str, batch: str) -> Stored:
        sketch = self.part.sketch
        return Stored(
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
    added: list[Stored]
    retracted: list[Stored]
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
        read: Callable[[Stored], Sketch],
    ) -> None:
        if not any(part.sketch.count for part in parts):
            raise DataError("The sketch holds no rows, so there is nothing to add.")
        if len(parts) > MAX_PERIODS:
            raise DataError(f"One commit holds at most {MAX_PERIODS:,} periods. Send fewer.")
        if split and len({part.start for part in parts} - {None}) < len(parts):
            raise SketchError("Each part of a split table needs a start of its own.")
        if replace and id is None and not split:
            raise SketchError("Replacing needs the id of what is replaced. Give an id.")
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

    def decide(self, holdings: Holdings) -> Decision:
        site, horizon = self._site, holdings.horizon()
        drafts = [draft for draft in self.drafts if not horizon or draft.end >= horizon]
        if not drafts:
            raise PolicyError(
                f"These rows are older than the {holdings.policy.retention_days} days that the "
                "collection keeps. Check their time, or lengthen its retention."
            )
        wanted = {self._id_for(draft, holdings): draft for draft in drafts}
        taken = holdings.ids_under(site, self._id) if self._id else []
        added, retracted = [], []
        for id, draft in wanted.items():
            held = holdings.live.get((site, id))
            if held and self._repeats(draft, held):
                continue
            self._refuse_revival(id, draft, holdings)
            added.append(draft.stored(site, id, held.batch if held else self._batch or id))
            retracted += [held] if held else []
        for id in taken:
            held = holdings.live.get((site, id))
            if held and id not in wanted and not (horizon and held.end < horizon):
                retracted.append(held)
        if (retracted or (added and taken)) and not self._replace:
            raise ConflictError(
                f'Site "{site}" has already sent other rows or another time as "{self._id}". '
                "Use a new id to add these, or ask to replace it."
            )
        notes: list[str] = []
        if added and self._id is None:
            superseded, notes = self._overlaps(added, wanted, holdings)
            retracted += superseded
        _admit(added, retracted, holdings)
        charges = charges_for(holdings, site, [wanted[held.id].part for held in added])
        return Decision(self._receipt(wanted, added, retracted, notes), added, retracted, charges)

    def _overlaps(
        self, added: list[Stored], wanted: dict[str, Draft], holdings: Holdings
    ) -> tuple[list[Stored], list[str]]:
        """Return what these rows replace, and any warning. Refuse to count the same rows twice."""
        twins = split_otherwise(added, wanted, self._table_tags, holdings)
        beside = in_same_periods(added, wanted, holdings)
        if self._replace:
            return list({held.id: held for held in twins + beside}.values()), []
        if twins:
            raise ConflictError(
                f'Site "{self._site}" has already sent these rows as "{twins[0].batch}", with '
                "another split by time. Retract that first or, if they are other rows, give an id."
            )
        if not beside:
            return [], []
        other = (
            f'"{self._site}" has other rows for the period from {beside[0].start:%Y-%m-%d %H:%MZ}'
        )
        if len(added) < len(wanted):
            raise ConflictError(
                f"Part of this table is already counted, and {other}, so it seems to have grown or "
                "changed. Ask to replace the periods that differ, or give an id to add every row."
            )
        return [], [
            f'These rows were added, though {other}. If they repeat any, retract "{beside[0].id}".'
        ]

    def _id_for(self, draft: Draft, holdings: Holdings) -> str:
        if self._id and self._split:
            return f"{self._id}@{draft.start.isoformat().replace('+00:00', 'Z')}"
        if self._id:
            return self._id
        # Other rows can share a tag, as when two columns are paired differently.
        for number in itertools.count():
            ids = [f"{tag}-{number}" if number else tag for tag in draft.tags]
            for id in ids:
                held = holdings.live.get((self._site, id))
                if self._repeats(draft, held) if held else (self._site, id) in holdings.former:
                    return id
            if (self._site, ids[0]) not in holdings.live:
                break
        return ids[0]

    def _repeats(self, draft: Draft, held: Stored) -> bool:
        part = draft.part
        same_time = part.start in (None, held.start) and part.end in (None, held.end)
        return (
            same_time and held.count == part.sketch.count and self._read(held).close_to(part.sketch)
        )

    def _refuse_revival(self, id: str, draft: Draft, holdings: Holdings) -> None:
        former = holdings.former.get((self._site, id), [])
        if any(held.tag in draft.tags for held in former):
            raise ConflictError(
                f'These rows of site "{self._site}" were retracted or replaced as "{id}", and a '
                "resend does not bring them back. To count them again, send them under a new id."
            )

    def _receipt(
        self,
        wanted: dict[str, Draft],
        added: list[Stored],
        retracted: list[Stored],
        notes: list[str],
    ) -> Receipt:
        sketches = [draft.part.sketch for draft in wanted.values()]
        count, skipped = sum(s.count for s in sketches), sum(s.skipped for s in sketches)
        warnings = [*self._warnings, *notes]
        if exposed := [sketch for sketch in sketches if sketch.exposure]:
            warnings.append(min(exposed, key=lambda sketch: sketch.smallest_part).exposure or "")
        if old := sum(draft.part.sketch.count for draft in self.drafts) - count:
            warnings.append(f"{old:,} rows were left out: they are older than the retention.")
        return Receipt(
            outcome="replaced" if retracted else "added" if added else "replayed",
            site=self._site,
            ids=tuple(wanted),
            count=count,
            new=sum(held.count for held in added),
            skipped=skipped,
            warnings=tuple(warnings),
        )


def _admit(added: list[Stored], retracted: list[Stored], holdings: Holdings) -> None:
    """Refuse what the policy forbids, and what would leave the pool impossible to merge."""
    for held in added:
        require_enough_rows(held.smallest_part, holdings.policy, "This contribution")
    labels = holdings.groups.copy()
    for held in retracted:
        labels.subtract(held.groups)
    if len({*(+labels), *(label for held in added for label in held.groups)}) > MAX_GROUPS:
        raise PolicyError(
            f"With this contribution the collection would have more than {MAX_GROUPS} groups. "
            "Check that it spells the values of `by` as the other sites do."
        )
    if holdings.rows + sum(held.count + held.skipped for held in added) > MAX_ROWS:
        raise PolicyError("A collection holds at most 2^53 rows. Check the sketch's count.")


def require_enough_rows(smallest_part: int, policy: Policy, what: str) -> None:
    if 0 < smallest_part < policy.min_rows:
        raise PolicyError(
            f"{what} has a group or tail shell of fewer than the {policy.min_rows:,} rows that the "
            "collection requires. Take more rows at a time, or use a spec with extremes=False, "
            "which has no shells."
        )
