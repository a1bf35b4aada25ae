"""Where contributions come from: tables and streams, and how far each has been counted.

A source is known by marks, which a reader that starts again can check as it goes. Their hashes are
made by whoever reads the rows, and the ledger only compares them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Annotated

from pydantic import AwareDatetime, Field, StringConstraints

from sketchcore.records import Record
from sketchcore.sketching import Period

MAX_MARKS = 256
MAX_HELD_RANGES = 10_000
MAX_FILES = 1000

Hash = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{1,32}$")]
Label = Annotated[str, StringConstraints(max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")]
Position = Annotated[int, Field(ge=0, le=2**53)]
Ranges = Annotated[tuple[tuple[Position, Position], ...], Field(max_length=MAX_HELD_RANGES)]


class Split(Record):
    """The periods into which rows are cut by their time."""

    period: Period = "day"
    zone: Label = "UTC"


class Bookmark(Record):
    """What shows that a reader has come to the same place in the same rows."""

    rows: Position = Field(description="The rows before this place, whether used or skipped.")
    since: Position = Field(default=0, description="Where the rows that are hashed begin.")
    digest: Hash | None = Field(default=None, description="A hash of the rows from `since`.")
    times: Hash | None = Field(default=None, description="A hash of their times, if read.")
    window: Hash | None = Field(default=None, description="A hash of the last few rows.")
    tag: Hash | None = Field(default=None, description="Their sums' tag, if only sums were sent.")


class SourceRecord(Record):
    """A table or a stream. Retracting its `id` takes back all that came from it."""

    site: str
    id: str
    name: str = Field(default="", description="A table's file, or the id given to a stream.")
    marks: tuple[Bookmark, ...] = Field(description="The last is how far it has been read.")
    start: AwareDatetime | None = Field(default=None, description="A table's stated time.")
    files: tuple[str, ...] = Field(default=(), description="A hash of each of a table's paths.")
    is_stream: bool = False
    file: str = Field(default="", description="The file that a stream was read from.")
    revision: int = Field(default=0, description="The number of a stream's commits.")
    held: Ranges = Field(default=(), description="Ranges of rows that were read and held back.")

    @property
    def rows(self) -> int:
        return self.marks[-1].rows

    def after(self, earlier: SourceRecord | None) -> SourceRecord:
        """Return it with the marks from before, which a stream's entry does not repeat."""
        if earlier is None or not self.is_stream:
            return self
        marks = sorted([*earlier.marks, *self.marks], key=lambda mark: mark.rows)
        return self.copy_with(marks=thinned(marks, MAX_MARKS))


class Advance(Record):
    """A stream's step forward from a `revision`. The ledger takes each step once."""

    id: Annotated[Label, Field(min_length=1)]
    name: Label = ""
    file: Label = ""
    revision: Position
    marks: tuple[Bookmark, ...] = Field(max_length=MAX_MARKS)
    held: Ranges = ()

    def as_source(self, site: str) -> SourceRecord:
        """Return the stream after this step, with only the marks that the step adds."""
        return SourceRecord(site=site, is_stream=True, **dict(self)).copy_with(
            revision=self.revision + 1
        )


def thinned(marks: list[Bookmark], most: int) -> tuple[Bookmark, ...]:
    """Keep the first marks, which tell streams apart, the latest, and ever fewer in between."""
    first, last = most // 8, most // 4
    while len(marks) > most:
        marks = [*marks[:first], *marks[first:-last:2], *marks[-last:]]
    return tuple(marks)


class Origin(Record):
    """What the reader of some rows says of them, beside their sums."""

    name: Label = Field(default="", description="The file that they are from.")
    files: tuple[Hash, ...] = Field(
        default=(), max_length=MAX_FILES, description="A hash of the path of each of its files."
    )
    split: Split | None = None
    mark: Bookmark | None = Field(default=None, description="The end of a table.")
    begins_with: tuple[Bookmark, ...] = Field(
        default=(), max_length=MAX_MARKS, description="The ends of earlier sources that it passed."
    )
    advances: tuple[Advance, ...] = Field(default=(), max_length=MAX_MARKS)


class Sources(Record):
    """What a site has sent that new rows may repeat, newest first."""

    sources: list[SourceRecord]
    split: Split = Field(description="The period and zone for rows that are sent without one.")
    min_rows: int
    private: bool


class SiteSources:
    """One site's sources by id, the latest last. Finding one does not depend on their number."""

    def __init__(self, sources: Iterable[SourceRecord] = ()) -> None:
        self.by_id: dict[str, SourceRecord] = {}
        self._by_name: dict[tuple[str, bool], dict[str, SourceRecord]] = defaultdict(dict)
        self._by_digest: dict[str | None, dict[str, SourceRecord]] = defaultdict(dict)
        self._by_file: dict[str, dict[str, None]] = defaultdict(dict)
        for source in sources:
            self.put(source)

    def put(self, source: SourceRecord) -> None:
        if earlier := self.by_id.pop(source.id, None):
            del self._by_name[earlier.name, earlier.is_stream][earlier.id]
            del self._by_digest[digest := earlier.marks[-1].digest][earlier.id]
            if not self._by_digest[digest]:
                del self._by_digest[digest]
            for file in earlier.files:
                self._by_file[file].pop(earlier.id, None)
        for file in source.files:
            self._by_file[file][source.id] = None
        self.by_id[source.id] = source = source.after(earlier)
        self._by_name[source.name, source.is_stream][source.id] = source
        self._by_digest[source.marks[-1].digest][source.id] = source

    def named(self, name: str, *, stream: bool) -> Iterator[SourceRecord]:
        """Yield the tables, or the streams, of one name, latest first."""
        return reversed(self._by_name.get((name, stream), {}).values())

    def holding(self, file: str) -> Iterator[SourceRecord]:
        """Yield the tables that a file was part of, or all of, latest first."""
        return (self.by_id[id] for id in reversed(self._by_file.get(file, {})))

    def ending_in(self, digest: str) -> Iterable[SourceRecord]:
        return self._by_digest.get(digest, {}).values()
