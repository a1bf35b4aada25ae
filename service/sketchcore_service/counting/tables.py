"""Pushing a file, a folder, a lake or rows in memory. Only new and changed files are read."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, cast

from sketchcore.errors import DataError, Option, SketchError
from sketchcore.sketching import (
    EXTENDED_APART,
    MAX_VERSIONS,
    Periods,
    Sketch,
    Span,
    finished,
    merge,
)
from sketchcore.storage import (
    ConflictError,
    CountedSource,
    Intent,
    Part,
    Push,
    Receipt,
    Ruling,
    SourceStep,
    is_under,
    nothing_to_replace,
    plan,
    require_enough_rows,
    short_hash,
    too_old,
)
from sketchcore.tables import Table, TablePart, TableParts, open_parts
from sketchcore_service.counting.batches import Destination, Shipment, split_for, warn_of_rows_left
from sketchcore_service.counting.growth import is_outgrown, warn_of_new_columns, with_columns_of
from sketchcore_service.counting.readings import EXPIRED, Reader, Reading
from sketchcore_service.schemas import Splitting

if TYPE_CHECKING:
    from sketchcore_workers.passes import Pass

# A larger file that is being replaced is read in parallel, and so is not checked for growth.
_CHECKED_BYTES = 64 << 20


@dataclass(frozen=True)
class Listing:
    """A table's name, and its files or its one open table. Rows with no name have the name ""."""

    name: str
    files: dict[str, TablePart] = field(default_factory=dict)
    table: Table | None = None
    lakes: Sequence[str] = ()
    covers: Callable[[str], bool] = lambda _: False
    choice: str = ""  # What follows the name if only some of a folder's files were chosen.

    @classmethod
    def of_table(cls, table: Table, name: str) -> Listing:
        name = printable(name)
        return cls(name, table=table, covers=lambda other: bool(name) and is_under(other, name))

    @classmethod
    def of_files(
        cls, parts: TableParts, id: str | None, sheet: str | None, root: tuple[str, str] = ("", "")
    ) -> Listing:
        """Name files by their paths or, under an `id`, by their places in the table.

        `root` is a start of the paths, and what stands for it in the names.
        """
        is_one = len(parts.parts) == 1 and not (parts.lakes or parts.covers(parts.parts[0].name))
        path = parts.parts[0].name if is_one else parts.root.rstrip("/") or "/"
        old, new = (path.rstrip("/"), id) if id else root
        ending = f"#{sheet}" if sheet and not (id and is_one) else ""

        def named(path: str) -> str:
            return printable(new + path.removeprefix(old))

        files = {named(part.name) + ending: part for part in parts.parts}
        if len(files) < len(parts.parts):
            raise DataError("Some of these addresses differ only in their query. Push each alone.")

        def covers(name: str) -> bool:
            is_other_sheet = name.rpartition("#")[0] + ending in files or not name.endswith(ending)
            if is_other_sheet or not name.startswith(new):
                return False
            whole = old + name.removeprefix(new).removesuffix(ending)
            return is_under(name, id) if id else whole == path or parts.covers(whole)

        first = parts.parts[0].name.rpartition("/")[2] if parts.parts else ""
        (_, pattern), *more = parts.patterns
        if id or is_one or parts.lakes == (parts.root,) or (pattern == "**" and not more):
            choice = ""
        elif more:
            choice = f"/{{{first}, and others}}"
        else:
            choice = f"/{pattern}"
        lakes = list(map(named, parts.lakes))
        return cls(named(path) + ending * is_one, files, None, lakes, covers, printable(choice))

    def lake_of(self, name: str) -> str:
        return next((lake for lake in self.lakes if is_under(name, lake)), "")


def printable(name: str) -> str:
    """Return a name as the ledger can keep it."""
    name = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)
    return name if len(name) <= 4000 else f"{name[:4000]}#{short_hash(name, 12)}"


def query_name(table: Table) -> str:
    """Return the name of a query's rows, or nothing for other rows that are not in files."""
    sql = table.options.sql
    place = os.path.realpath(table.name) if Path(table.name).is_file() else table.name
    return f"{place}: " + re.sub(r"\s+", " ", sql).strip("; ") if sql else ""


def push_table(
    target: Destination,
    listing: Listing,
    options: Splitting,
    run: Callable[[Table], Pass] | None = None,
) -> Receipt:
    """Count a table's rows once. `run` starts a pass; without it, this thread does the reading."""
    while True:
        try:
            return _TablePush(target, listing, options, run).send()
        except SketchError as error:
            # Another push won the race to extend the spec, so the rows are read under that one.
            is_spent = listing.table is not None and listing.table.size is None
            if EXTENDED_APART not in str(error) or is_spent:
                raise


def keep_in_step(
    target: Destination,
    listed: Callable[[], Listing],
    options: Splitting,
    seconds: float,
    stop: Event,
    on_receipt: Callable[[Receipt], object] | None,
) -> int:
    """Push a folder or a lake again and again until it is stopped, and return the rows added."""
    added, failed = 0, None
    while True:
        is_last, listing = stop.is_set(), listed()
        if listing.table:
            raise DataError(f"{listing.table.name} is not a file, a folder or a lake. Name one.")
        stamps = {name: part.stamp for name, part in listing.files.items()}
        try:
            receipt = push_table(target, listing, options)
        except DataError:
            # A file may be half written, so only a fault that outlasts its change is one.
            if is_last or stamps == failed:
                raise
            failed = stamps
        else:
            added += receipt.new
            if on_receipt and receipt.outcome != "replayed":
                on_receipt(receipt)
        if is_last:
            return added
        stop.wait(seconds)


class _TablePush:
    def __init__(
        self,
        target: Destination,
        listing: Listing,
        options: Splitting,
        run: Callable[[Table], Pass] | None,
    ) -> None:
        self._target, self._listing, self._options, self._run = target, listing, options, run
        self._book = book = target.book(listing.name or "rows-?")
        if target.extendable and book.fingerprint != target.spec.fingerprint:
            self._target = replace(target, spec=target.extendable())
        self._names = list(listing.files) if listing.table is None else [listing.name]
        known = [one for name, one in book.sources.items() if is_under(name, listing.name)]
        self._split = split_for(options, known, book.split)
        if options.rolling and not self._split:
            raise DataError(
                "A moving window needs its rows' times. Pass ", Option("time_column"), "."
            )
        # Periods that must be sent anew, since they share sums with rows that give way.
        self._again: dict[str, set[str]] = {}

    def send(self) -> Receipt:
        listing, twins = self._listing, list[Receipt]()
        gone = [
            SourceStep(
                source=CountedSource(name=name, revision=one.revision + 1),
                dropped=one.periods,
                is_gone=True,
            )
            for name, one in self._book.sources.items()
            if name not in listing.files and name != (listing.table and listing.name)
            if listing.lake_of(name) or (self._options.replace and listing.covers(name))
        ]
        self._find_sharers(gone)
        while True:
            left = {one.name for receipt in twins for one in receipt.sources}
            todo = [name for name in self._names if name not in left and self._needs_reading(name)]
            batch, left_out, reader = (
                self._read(todo) if twins or self._again else self._read_and_grow(todo)
            )
            parts, steps = batch.parts(), (*gone, *batch.steps.values())
            if self._find_sharers(steps):
                continue
            self._check(steps, parts, batch, left_out, reader)
            push = Push(
                **self._options.model_dump(include=set(Intent.model_fields)),
                table=listing.name + listing.choice or self._names[0],
                steps=steps,
                unchanged=tuple(set(self._names) - batch.steps.keys() - left),
                split=self._split,
                held=batch.held_rows,
            )
            receipt = self._target.commit(push, parts)
            if not receipt.is_final:
                twins.append(receipt)
                continue
            for earlier in twins:
                notes = [note for note in earlier.warnings if note not in receipt.warnings]
                sources, notes = (*earlier.sources, *receipt.sources), [*notes, *receipt.warnings]
                receipt = receipt.copy_with(sources=sources, warnings=tuple(notes))
            return receipt

    def _intent(self, name: str) -> Intent:
        """A lake's log says what has changed, but only the user can undo a retraction."""
        known = self._book.sources.get(name)
        is_logged = self._listing.lake_of(name) and not (known and known.retracted)
        return Intent(replace=True) if is_logged else self._options

    def _stamp(self, name: str, whole_lines: bool) -> str:
        if not (part := self._listing.files.get(name)) or not part.stamp:
            return ""
        read = part.options.model_dump(exclude={"version", "whole_lines"}, exclude_defaults=True)
        when = (self._split, self._options.start, self._options.end, self._target.span)
        return short_hash(f"{part.stamp} {read} {when} {whole_lines}", 24)

    def _needs_reading(self, name: str) -> bool:
        known, part = self._book.sources.get(name), self._listing.files.get(name)
        if part and not known and part.size == 0 and Path(part.name).is_file():
            return False  # It has just been made, and has not even a header.
        if not (known and known.stamp and part) or known.retracted or name in self._again:
            return True
        if self._intent(name).replace and (known.past or known.mixed):
            return True
        spec = self._target.spec
        if self._options.replace and any(
            [c.added for c in spec.inputs] + [c.added for c in spec.counted]
        ):
            return True  # It may have a column that the spec did not when it was read.
        return known.stamp not in {self._stamp(name, w) for w in (False, part.options.whole_lines)}

    def _read_and_grow(self, names: list[str]) -> tuple[Shipment, Counter[str], Reader | None]:
        """Read under a spec that has the rows' columns, and again if they need levels or bins."""
        listing, spec = self._listing, self._target.spec
        if spec.takes == "named" or not names:
            return self._read(names)
        tables = [listing.table] if listing.table else [listing.files[n].open() for n in names]
        if not self._target.extendable or len(spec.lineage) + 8 >= MAX_VERSIONS:
            warn_of_new_columns(spec, tables, self._split)
            return self._read(names)
        for table in tables:
            spec = with_columns_of(spec, table, self._split)
        self._target = replace(self._target, spec=spec)
        found = self._read(names)
        if all(table.size is not None for table in tables) and is_outgrown(found[0].sums):
            whole = listing.table or open_parts(listing.files[name] for name in names)
            if (wider := spec.grown(whole, ())) is not spec:
                self._target = replace(self._target, spec=wider)
                return self._read(names)
        return found

    def _read(self, names: list[str]) -> tuple[Shipment, Counter[str], Reader | None]:
        listing, book = self._listing, self._book
        batch, left_out = Shipment(self._target, book), Counter[str]()
        if not names:
            return batch, left_out, None
        table = listing.table or open_parts(listing.files[name] for name in names)
        reader = self._target.reader(table, book, self._split, self._options)
        readers = {name: self._reader_of(name, reader) for name in names}
        for name, reading in zip(names, self._readings(table, readers), strict=True):
            if not name:
                place = f"{reading.bookmark().model_dump(exclude={'window'})} {reader.stated}"
                name = f"rows-{short_hash(self._target.salt + place, 12)}"
                self._book = book = self._target.book(name)
                self._names = [name]
                if self._options.replace and name not in book.sources:
                    raise nothing_to_replace()
            known, part = (
                book.sources.get(name) or CountedSource(name=name),
                listing.files.get(name),
            )
            stamp = self._stamp(name, bool(part and part.options.whole_lines))
            read = reading.as_source(name, reader).copy_with(stamp=stamp)
            again = self._again.get(name, ())
            result = plan(known, read, self._intent(name), book.horizon, reading.begun, again)
            fresh = _fresh_rows(known, read, result, reading)
            if (
                result != Ruling(past=set(known.past), mixed=set(known.mixed))
                or stamp != known.stamp
            ):
                batch.add(known, read, result, reading, fresh=fresh, lake=listing.lake_of(name))
            left_out.update(reading.left_out)
        return batch, left_out, reader

    def _reader_of(self, name: str, reader: Reader) -> Reader:
        known, intent = self._book.sources.get(name), self._intent(name)
        is_large = name in self._listing.files and self._listing.files[name].size > _CHECKED_BYTES
        if not known or not known.is_hashed or (intent.replace and is_large and not reader.release):
            return reader
        may_resend = intent.replace or intent.append or intent.rolling or name in self._again
        latest = known.latest if intent.rolling and known.latest is not None else reader.latest
        return replace(reader, marks=known.marks, latest=latest, sums_old_rows=may_resend)

    def _readings(self, table: Table, readers: dict[str, Reader]) -> Iterator[Reading]:
        """Read each source, in order if it has marks to check, and else in parallel pieces."""
        reader = next(iter(readers.values()))
        if self._run is None or (self._listing.table and reader.marks):
            for name, reader in readers.items():
                own = self._listing.table or self._listing.files[name].open()
                yield reader(own.blocks(reader.request))
            return
        from sketchcore_workers.passes import Work, fold, partitions_of

        if self._listing.table:
            yield fold(self._run(table).results(Work(reader.request, reader))) or Reading()
            return
        tasks = []
        for name, reader in readers.items():
            own, work = self._listing.files[name].open(), Work(reader.request, reader)
            tasks.append(
                [(work, each) for each in ([own.whole()] if reader.marks else partitions_of(own))]
            )
        results = self._run(table).each(task for own in tasks for task in own)
        for each in tasks:
            yield fold(islice(results, len(each))) or Reading()
        next(results, None)  # This lets the pass end.

    def _find_sharers(self, steps: Sequence[SourceStep]) -> bool:
        """Note the files that must be read again for these steps, and say if there are more."""
        dropped = {(step.source.name, period) for step in steps for period in step.dropped}
        found = False
        for period, members in self._book.shared:
            if any((name, period) in dropped for name in members):
                for name in self._listing.files.keys() & set(members):
                    if (name, period) not in dropped and period not in self._again.get(name, ()):
                        self._again.setdefault(name, set()).add(period)
                        found = True
        return found

    def _check(
        self,
        steps: Sequence[SourceStep],
        parts: Sequence[Part],
        batch: Shipment,
        left_out: Counter[str],
        reader: Reader | None,
    ) -> None:
        """Refuse a table that has nothing to count, and warn of the rows that do not."""
        target, book = self._target, self._book
        name = self._listing.table.name if self._listing.table else self._listing.name
        is_first = not book.sources.keys() & set(self._names) and not any(s.dropped for s in steps)
        drops = any(step.dropped for step in steps)
        if target.release and drops and not (self._options.replace or self._options.rolling):
            raise ConflictError(
                f'The log of "{name}" has removed or rewritten rows that were released. Releasing '
                "what is left of them again costs more of their privacy. To do so, pass ",
                Option("replace", True),
                ".",
            )
        if batch.held and not parts and (is_first or drops):
            least = min(sums.smallest_part for sums in batch.held.values())
            require_enough_rows(least, book.policy, "This contribution")
        if is_first and not parts and EXPIRED in left_out:
            raise too_old(book.policy.retention_days)
        if is_first and not parts and not target.span:
            for cause, rows in left_out.items():
                raise DataError(f"{name}: all {rows:,} rows {cause}. Choose another column.")
            finished(Sketch.empty(target.spec), name)
        rows = sum(one.sketch.count + is_first * one.sketch.skipped for one in parts)
        if rows and not target.release:
            if reader and reader.by_time:
                periods = Periods()
                for part in parts:
                    span = cast("Span", (part.start, part.end))
                    periods[span] = periods[span] + part.sketch if span in periods else part.sketch
                reader.by_time.finished(periods, name)
            else:
                finished(merge(one.sketch for one in parts), name)
        warn_of_rows_left(name, left_out, batch.held_rows, book.policy.min_rows)


def _fresh_rows(known: CountedSource, read: CountedSource, result: Ruling, reading: Reading) -> str:
    """Return a sample of the rows that no other source may hold."""
    if read.digest == known.digest and not known.retracted:
        return ""
    if result.dropped or result.later or not reading.begun:
        return read.sample if result.whole or result.rest or result.later else ""
    return reading.new_rows.to_text()
