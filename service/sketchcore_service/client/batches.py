"""A stream's rows since its last batch, as sums, and the place that the next batch will record."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from sketchcore.arrays import Integers
from sketchcore.errors import DataError, Option
from sketchcore.sketching import Periods, Sketch, Span, Spec, TimeSplit
from sketchcore.storage import MAX_HELD_RANGES, MAX_MARKS, Advance, Bookmark, SourceRecord, thinned
from sketchcore_service.client.replay import StreamRows
from sketchcore_service.origins import Sketcher

# Few enough that the ledger's marks reach back over many batches.
_MARKS_A_BATCH = 32

Ranges = tuple[tuple[int, int], ...]


@dataclass(eq=False)
class Track:
    """One stream's place. `source` is what the ledger has, and `marks` what has been read since."""

    source: SourceRecord
    committed: int
    marks: list[Bookmark] = field(default_factory=list)
    out_of_reach: Ranges = ()  # Held back, in rows that this reading does not have.

    @property
    def as_read(self) -> SourceRecord:
        """The stream as far as it has been read, for a later reading to be checked against."""
        marks = sorted([*self.source.marks, *self.marks], key=lambda mark: mark.rows)
        return self.source.copy_with(marks=tuple(marks), held=(), is_stream=True)

    @property
    def rows(self) -> int:
        return max([self.committed, *(mark.rows for mark in self.marks[-1:])])

    def note(self, marks: list[Bookmark]) -> None:
        ordered = sorted({*self.marks, *marks}, key=lambda mark: mark.rows)
        self.marks = list(
            thinned(ordered, _MARKS_A_BATCH if self.source.revision else MAX_MARKS // 4)
        )

    def advance(self, held: Ranges) -> Advance:
        fields = self.source.model_dump(include={"id", "name", "file", "revision"})
        return Advance(**fields, marks=tuple(self.marks), held=(*self.out_of_reach, *held))

    def commit(self, advance: Advance) -> None:
        self.committed, self.marks = self.rows, []
        self.source = advance.as_source(self.source.site).after(self.source)


@dataclass
class _Cell:
    """The sums of one period and group, and where their rows are, in case they are held back."""

    sums: Sketch
    places: list[tuple[Track, Integers]]


@dataclass(frozen=True)
class PendingBatch:
    id: str
    content: Sketch | Periods
    advances: dict[Track, Advance]


class Batcher:
    """Only sums wait between batches. A period or group under `min_rows` waits for more rows."""

    def __init__(self, spec: Spec, min_rows: int) -> None:
        self._spec, self._min_rows = spec, min_rows
        self._cells: dict[tuple[Span | None, str | None], _Cell] = {}
        self.undated = 0

    @property
    def rows(self) -> int:
        return sum(cell.sums.count for cell in self._cells.values())

    @property
    def skipped(self) -> int:
        return sum(cell.sums.skipped for cell in self._cells.values())

    def add(self, track: Track, offset: int, rows: StreamRows, by_time: TimeSplit | None) -> None:
        block, whole = replace(rows.block, raw={}), Sketcher(self._spec, None)
        spans: list[tuple[Span | None, Integers]] = [(None, np.arange(len(block)))]
        if by_time and rows.seconds is not None:
            self.undated += int(np.isnan(rows.seconds).sum())
            spans = list(by_time.spans(rows.seconds))
        for span, in_span in spans:
            for label, chosen in self._groups(rows, in_span):
                sums = whole.sketch([block if len(chosen) == len(block) else block.take(chosen)])
                cell = self._cells.setdefault((span, label), _Cell(Sketch.empty(self._spec), []))
                cell.sums += sums
                if self._min_rows > 1:
                    cell.places.append((track, rows.positions[chosen] + offset))

    def take(self, tracks: list[Track]) -> PendingBatch | None:
        """Remove and return what is large enough to send, if it has any rows."""
        ready = {
            key: cell
            for key, cell in self._cells.items()
            if not 0 < cell.sums.smallest_part < self._min_rows
        }
        if not any(cell.sums.count for cell in ready.values()):
            return None
        self._cells = {key: cell for key, cell in self._cells.items() if key not in ready}
        sums: dict[Span | None, Sketch] = {}
        for (span, _), cell in ready.items():
            sums[span] = sums[span] + cell.sums if span in sums else cell.sums
        content = sums.get(None) or Periods(
            {span: sums[span] for span in sorted(filter(None, sums))}
        )
        advances = {track: track.advance(self._held(track)) for track in tracks}
        advances = {
            track: advance
            for track, advance in advances.items()
            if track.rows > track.committed or advance.held != track.source.held
        }
        last = list(advances)[-1]
        id = f"{last.source.id[:120]}-{last.committed}-{last.rows}"
        return PendingBatch(
            id if last.rows > last.committed else f"{id}.{last.source.revision}", content, advances
        )

    def _groups(self, rows: StreamRows, chosen: Integers) -> Iterator[tuple[str | None, Integers]]:
        if self._spec.by is None or self._min_rows == 1:
            yield None, chosen
            return
        labels = rows.block.labels[self._spec.by]
        codes = labels.codes[chosen]
        for code in np.unique(codes).tolist():
            yield labels.names[code] if code >= 0 else None, chosen[codes == code]

    def _held(self, track: Track) -> Ranges:
        places = (place for cell in self._cells.values() for place in cell.places)
        positions = np.sort(
            np.concatenate([np.arange(0), *(at for of, at in places if of is track)])
        )
        breaks = np.flatnonzero(np.diff(positions) > 1) + 1
        if len(breaks) + len(track.out_of_reach) >= MAX_HELD_RANGES:
            raise DataError(
                f"More than {MAX_HELD_RANGES:,} runs of rows wait for their period, group or "
                "tail shell to reach the collection's minimum. Lower that, or choose a longer ",
                Option("period"),
                ", and start the stream again from the top.",
            )
        return tuple(
            (int(run[0]), int(run[-1]) + 1) for run in np.split(positions, breaks) if len(run)
        )
