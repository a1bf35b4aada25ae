"""Sketching a table, and finding in the same pass which earlier sources it begins with.

Pushes, uploads of rows and jobs all come through here, so the ledger hears the same of each.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np

from sketchcore.sketching import Accumulator, Periods, Sketch, Spec, TimeSplit, finished, merge
from sketchcore.storage import MAX_FILES, Bookmark, Origin, Sources, Split, content_tags, short_hash
from sketchcore.tables import Block, ColumnSelection, ReadOptions, Table, is_url
from sketchcore_service.digests import Hashes, digest, row_hashes
from sketchcore_service.schemas import Splitting

if TYPE_CHECKING:
    from sketchcore_workers.passes import Pass

# A table of another name may begin with a few equal rows by chance.
_FEWEST_ROWS_OF_ANOTHER = 10
_NAME_LENGTH = 150


def source_name(data: object, title: str, read: ReadOptions) -> str:
    """Return a file's name and a hash of its folder, or nothing for rows that are not in files."""
    items = data if isinstance(data, list | tuple) else [data]
    paths = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    if not paths or len(paths) < len(items) or "-" in paths:
        return ""
    # A URL's query and password may change, and the table's title has neither.
    places = [title if is_url(path) else str(Path(path).absolute()) for path in paths]
    options = read.model_dump(include={"sheet", "sql"}, exclude_none=True)
    # A list of files keeps its name as files join it, so that its growth is seen.
    name = PurePosixPath(places[0]).name + (" and others" if places[1:] else "")
    return printable(name) + "#" + short_hash(f"{places[:1]}{options}", 6)


def _file_hashes(table: Table) -> tuple[str, ...]:
    """These show that a file and its folder, which have other names, hold the same rows."""
    options = table.options.model_dump(include={"sheet", "sql"}, exclude_none=True)
    places = (name if is_url(name) else Path(name).absolute() for name in table.files[:MAX_FILES])
    return tuple(dict.fromkeys(short_hash(f"{place}{options}", 12) for place in places))


def printable(name: str) -> str:
    """Return a file's name as the ledger can keep it."""
    return "".join(letter if letter.isprintable() else "?" for letter in name[-_NAME_LENGTH:])


@dataclass(frozen=True)
class Sketcher:
    """Sketches blocks whole, or by period. It can be sent to workers."""

    spec: Spec
    by_time: TimeSplit | None

    @classmethod
    def of(
        cls,
        table: Table,
        spec: Spec,
        column: str | None,
        split: Split,
        most_parts: float = math.inf,
    ) -> Sketcher:
        if column is None:
            return cls(spec, None)
        by_time = TimeSplit.of(table, spec, column, split.period, split.zone)
        return cls(spec, replace(by_time, most_parts=most_parts))

    @property
    def request(self) -> ColumnSelection:
        return self.by_time.request if self.by_time else self.spec.request

    def sketch(self, blocks: Iterable[Block]) -> Any:
        """Return a Sketch, or Periods."""
        if self.by_time:
            return self.by_time.sketch(blocks)
        accumulator = Accumulator(self.spec)
        for block in blocks:
            accumulator.add(block)
        return accumulator.finish()

    def finished(self, total: Any, name: str) -> Sketch | Periods:
        return self.by_time.finished(total, name) if self.by_time else finished(total, name)


@dataclass
class _Partial:
    """A partition's sums, and its rows' hashes: summed for each block, and singly if asked for."""

    sums: Any
    rows: int
    total: int
    hashes: Hashes | None
    passed: list[Bookmark]


@dataclass(frozen=True)
class _Reader:
    """The work on one partition. Only the first knows where in the table its rows are."""

    sketcher: Sketcher
    marks: tuple[Bookmark, ...]
    start: datetime | None
    checks_all: bool

    def __call__(self, blocks: Iterable[Block], number: int) -> _Partial:
        partial = _Partial(None, 0, 0, None, [])
        kept: list[Hashes] = []
        marks = self.marks if number == 0 else ()
        ends = {mark.rows for mark in marks if mark.tag}

        def hashed() -> Iterator[Block]:
            for block in blocks:
                hashes = row_hashes(block)
                partial.passed += _passed(marks, hashes, partial.rows, partial.total)
                partial.rows += len(hashes)
                partial.total += int(hashes.sum())
                if number and self.checks_all:
                    kept.append(hashes)
                yield block

        for end, run in _runs(hashed(), sorted(ends)):
            sums = self.sketcher.sketch(run)
            partial.sums = sums if partial.sums is None else partial.sums + sums
            if end is not None and end <= partial.rows:
                tags = self._tags(partial.sums)
                partial.passed += [mark for mark in marks if mark.rows == end and mark.tag in tags]
        partial.hashes = np.concatenate(kept) if kept else None
        return partial

    def _tags(self, sums: Sketch | Periods) -> list[str]:
        if isinstance(sums, Sketch):
            return content_tags(sums, self.start)
        return content_tags(merge(sums.values()), None) if sums else []


def _passed(marks: Iterable[Bookmark], hashes: Hashes, before: int, total: int) -> list[Bookmark]:
    """Return the marks that hold within rows which follow `before` others, of this `total`."""
    lengths = ((mark, mark.rows - mark.since) for mark in marks if mark.digest)
    return [
        mark
        for mark, rows in lengths
        if before < rows <= before + len(hashes)
        and mark.digest == digest(rows, total + int(hashes[: rows - before].sum()))
    ]


def _runs(blocks: Iterator[Block], ends: list[int]) -> Iterator[tuple[int | None, Iterator[Block]]]:
    """Yield each end with the blocks up to it, and then the rest. Each run must be read through."""
    rest: Block | None = None
    position = 0

    def until(end: int | None) -> Iterator[Block]:
        nonlocal rest, position
        while position != end and (block := rest or next(blocks, None)) is not None:
            room = len(block) if end is None else min(len(block), end - position)
            rest = block.take(slice(room, None)) if room < len(block) else None
            position += room
            yield block.take(slice(0, room)) if rest else block

    for end in ends:
        yield end, until(end)
        if position < end:
            return
    yield None, until(None)


def sketch_table(
    table: Table,
    spec: Spec,
    options: Splitting,
    name: str,
    known: Sources,
    run: Pass | None = None,
    most_parts: float = math.inf,
) -> tuple[Sketch | Periods, Origin]:
    """Return a table's sums and its origin, from one pass: that of `run`, or one on this thread."""
    split = options.split_or(known.split)
    sketcher = Sketcher.of(table, spec, options.time_column, split, most_parts)
    namesakes = [source for source in known.sources if source.name == name]
    marks = tuple(
        source.marks[-1]
        for source in known.sources
        if source.rows >= (1 if name and source in namesakes else _FEWEST_ROWS_OF_ANOTHER)
    )
    # Beyond the first partition, a check costs the transfer of a hash for each row.
    reader = _Reader(sketcher, marks, options.start, checks_all=bool(namesakes))
    rows = total = 0
    passed: list[Bookmark] = []

    def sums_of(partials: Iterable[_Partial]) -> Iterator[Any]:
        nonlocal rows, total
        for partial in partials:
            passed.extend(partial.passed)
            if partial.hashes is not None:
                passed.extend(_passed(marks, partial.hashes, rows, total))
            rows, total = rows + partial.rows, total + partial.total
            yield partial.sums

    if run is None:
        (sums,) = sums_of([reader(table.blocks(sketcher.request), 0)])
    else:
        # Most uses of the client need no Dask.
        from sketchcore_workers.passes import Work, fold

        sums = fold(sums_of(run.results(Work(sketcher.request, reader))))
    origin = Origin(
        name=name,
        files=_file_hashes(table) if run and name else (),
        split=split if sketcher.by_time else None,
        mark=Bookmark(rows=rows, digest=digest(rows, total)),
        begins_with=tuple(passed),
    )
    return sketcher.finished(sketcher.sketch([]) if sums is None else sums, table.name), origin
