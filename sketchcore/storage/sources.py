"""Where rows came from. A source is a site and a name, and the ledger keeps how much of it counts.

Whoever reads the rows hashes them, and the ledger only keeps and compares the hashes.
"""

from __future__ import annotations

import re
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field, StringConstraints

from sketchcore.records import Record
from sketchcore.sketching import Period, Span
from sketchcore.storage.overlaps import SAMPLE_SIZE, RowSample

UNDATED = ""


def period_key(start: datetime | None, end: datetime | None) -> str:
    """Name a period so that the names sort by time."""
    moments = [start, end or start] if start else []
    return "/".join(moment.astimezone(UTC).isoformat() for moment in moments)


def span_of_key(key: str) -> Span | None:
    start, _, end = key.partition("/")
    return (datetime.fromisoformat(start), datetime.fromisoformat(end)) if key else None


def period_of(cell: str) -> str:
    """A cell is a period, a space and the hash of a group's label, or "-" for unhashed rows."""
    return cell.partition(" ")[0]


def is_under(source: str, name: str) -> bool:
    """Say whether a source has this name, is a file of this folder, or is a run of this stream."""
    return source.startswith(name) and bool(re.fullmatch(r"|/.*|~\d+", source[len(name) :]))


def may_hold(table: str, source: str) -> bool:
    """The same, where a glob or a list of files stands for the folder that it is in."""
    return is_under(source, re.split(r"/[^/]*[*?[{]", table)[0])


def _checked_cell(cell: str) -> str:
    if (span := span_of_key(period_of(cell))) and period_key(*span) != period_of(cell):
        raise ValueError("write a period as its start and end in UTC")
    return cell


def _checked_sample(text: str) -> str:
    RowSample.from_text(text)
    return text


Label = Annotated[str, StringConstraints(max_length=4400, pattern=r"^[^\x00-\x1f\x7f]*$")]
Hash = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{0,32}$")]
Count = Annotated[int, Field(ge=0, le=2**53)]
Cell = Annotated[str, Field(max_length=100), AfterValidator(_checked_cell)]
Sample = Annotated[str, Field(max_length=12 * SAMPLE_SIZE), AfterValidator(_checked_sample)]
Mark = tuple[Count, Annotated[int, Field(ge=0, lt=2**64)]]  # Some rows, and their hashes' sum.


class Split(Record):
    """How rows are filed by their time."""

    column: Label | None = None
    period: Period = "day"
    zone: Label = "UTC"


class Bookmark(Record):
    """A place in a source, and hashes of the values, the times and the last few rows before it."""

    rows: Count
    digest: Hash
    times: Hash = ""
    window: Hash = ""


class CountedSource(Record):
    """A file, a table or a stream. A ledger's entry has only the `marks` that it changes."""

    site: str = ""
    name: Annotated[Label, Field(min_length=1)]
    revision: Count = Field(default=0, description="The number of its commits.")
    marks: dict[Cell, Mark | None] = Field(default={}, description="What counts, in each cell.")
    past: frozenset[Cell] = Field(default=frozenset(), description="Periods that it has dropped.")
    mixed: frozenset[Cell] = Field(default=frozenset(), description="Those with earlier rows too.")
    retracted: dict[str, Cell] = Field(default={}, description="Contributions, and their periods.")
    split: Split | None = None
    stamp: Hash = Field(default="", description="Of its file's size and time, and how it was read.")
    digest: Hash = Field(default="", description="Of its rows and times, in single precision.")
    values: Hash = Field(default="", description="The same without the times.")
    sample: Sample = ""
    tag: Hash = Field(default="", description="Of all its sums, if it was sent as sums.")
    head: tuple[Bookmark, ...] = Field(default=(), max_length=8)
    end: Bookmark | None = None
    latest: float | None = Field(default=None, description="Its latest time, in seconds.")
    is_hashed: bool = Field(default=False, description="Otherwise only its sums are known.")
    is_anonymous: bool = Field(default=False, description="Any table could be a version of it.")

    @cached_property
    def periods(self) -> frozenset[str]:
        return frozenset(map(period_of, self.marks))

    @cached_property
    def row_sample(self) -> RowSample:
        return RowSample.from_text(self.sample)

    def after(self, earlier: CountedSource | None) -> CountedSource:
        marks = (earlier.marks if earlier else {}) | self.marks
        return self.copy_with(marks={cell: mark for cell, mark in marks.items() if mark})


class SourceStep(Record):
    """A source's next revision. The ledger takes it only on top of the one before."""

    source: CountedSource
    dropped: frozenset[Cell] = Field(default=frozenset(), description="Periods that give way.")
    rows: Count = Field(default=0, description="How many it adds.")
    fresh: Sample = Field(default="", description="A sample of the rows that must be new.")
    untimed: Sample = Field(default="", description="One of a new source's rows, less their times.")
    is_gone: bool = False
    lake: Label = Field(default="", description="The table whose log lists it.")

    def is_in(self, known: CountedSource | None) -> bool:
        """Say whether this very step has been taken already."""
        if known is None or self.is_gone:
            return known is None and self.is_gone
        new = self.source
        is_same = all(known.marks.get(cell) == mark for cell, mark in new.marks.items())
        return is_same and (known.revision, known.end) == (new.revision, new.end)

    def taken(self, site: str, known: CountedSource | None) -> CountedSource:
        """Return the ledger's entry, with what the reader does not know of the earlier rows."""
        new = self.source.copy_with(site=site, retracted={})
        if known is None:
            return new
        if new.past or new.mixed:
            new = new.copy_with(
                sample=new.row_sample.joined(known.row_sample, np.maximum).to_text()
            )
        resent = self.dropped | new.mixed
        return new.copy_with(
            retracted={i: p for i, p in known.retracted.items() if p not in resent}
        )


class Intent(Record):
    """What the user says of a source that has changed."""

    replace: bool = Field(
        default=False, description="It is a correction: hold exactly this version of the source."
    )
    append: bool = Field(
        default=False, description="They are other rows: add them, whatever they resemble."
    )
    rolling: bool = Field(
        default=False, description="It is a moving window: keep the periods that it has left."
    )
    dry_run: bool = Field(
        default=False, description="Say what would be added, replaced and removed, and stop."
    )


class Push(Intent):
    """The steps of one table's sources, or of one batch of a stream, which commit together."""

    table: Annotated[Label, Field(min_length=1)]
    steps: tuple[SourceStep, ...] = ()
    unchanged: tuple[Label, ...] = ()
    split: Split | None = None
    batch: Label = Field(default="", description="The id of a stream's batch.")
    held: Count = 0
