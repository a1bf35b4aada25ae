"""What becomes of a source that is sent again. Its name and its marks decide, and nothing else."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from sketchcore.errors import MessagePart, Option
from sketchcore.storage.errors import ConflictError
from sketchcore.storage.sources import UNDATED, CountedSource, Intent, Mark, period_of, span_of_key


@dataclass
class Ruling:
    """The periods to add whole, from their mark on, or from the source's latest time on."""

    whole: set[str] = field(default_factory=set)
    rest: set[str] = field(default_factory=set)
    later: set[str] = field(default_factory=set)
    dropped: set[str] = field(default_factory=set)
    past: set[str] = field(default_factory=set)
    mixed: set[str] = field(default_factory=set)

    def applied(self, known: CountedSource, read: CountedSource) -> CountedSource:
        """Return the source's next revision, with the marks that change."""
        stale = self.dropped | self.whole | self.later
        marks: dict[str, Mark | None] = {c: None for c in known.marks if period_of(c) in stale}
        taken = self.whole | self.rest | self.later
        marks |= {cell: mark for cell, mark in read.marks.items() if period_of(cell) in taken}
        past, mixed = frozenset(self.past), frozenset(self.mixed)
        return read.copy_with(revision=known.revision + 1, marks=marks, past=past, mixed=mixed)


def plan(
    known: CountedSource,
    read: CountedSource,
    intent: Intent,
    horizon: datetime | None,
    begun: Collection[str] = (),
    again: Collection[str] = (),
) -> Ruling:
    """Compare a source as it is now `read` with what is `known` of it, or refuse the change.

    In the cells of `begun`, the counted rows came first and unchanged. The periods of `again`
    must be sent anew, since they share a sum with rows that give way.
    """
    before, after = _by_period(known.marks), _by_period(read.marks)
    old, new = {period for period in before if is_kept(period, horizon)}, set(after)
    retracted = set(known.retracted.values())
    same = {period for period in old & new if before[period] == after[period]}
    grown = {period for period in old & new if all(cell in begun for cell in before[period])}
    changed, absent = (old & new) - ((same | grown) - retracted), old - new
    result = Ruling(new - old, grown - same, past=absent & known.past, mixed=old & known.mixed)
    if intent.replace:
        result.dropped = changed | absent | result.mixed
    elif not changed and absent <= known.past:
        pass
    elif _has_only_new_periods(known, read):
        result.past = absent
    elif intent.rolling and new and _is_cut_alike(known, read):
        if max(new) < max(old):
            raise refusal(known, read, "ends before the window that is counted")
        result.past = {period for period in absent if period < min(new)}
        result.later = (changed - retracted) & {min(new)}
        result.mixed |= result.later
        result.dropped = (changed | absent) - result.past - result.later
    elif intent.append:
        result = Ruling(new, past=absent, mixed=result.mixed | (old & new))
    elif not known.is_hashed and read.is_hashed:
        result.dropped = old  # The ledger allows this only if the sums are the same.
    else:
        raise refusal(known, read)
    result.dropped |= old & set(again)
    result.whole |= result.dropped & new
    for periods in (result.rest, result.later, result.past, result.mixed):
        periods -= result.dropped
    return result


def is_kept(period: str, horizon: datetime | None) -> bool:
    return not (horizon and (span := span_of_key(period)) and span[1] < horizon)


def share_time(first: Iterable[str], second: Iterable[str]) -> bool:
    """Say whether some period of each could hold the same row. One with no time can hold any."""
    first, second = set(first), set(second)
    if first and second and (UNDATED in first | second or first & second):
        return True
    others = list(filter(None, map(span_of_key, second)))
    spans = filter(None, map(span_of_key, first))
    return any(a < d and c < b for a, b in spans for c, d in others)


def refusal(known: CountedSource, read: CountedSource, cause: str = "") -> ConflictError:
    if not cause and known.retracted:
        return ConflictError(
            f'Rows of "{known.name}" were retracted, and sending it again does not bring them '
            "back. To count all of it as it is now, pass ",
            Option("replace", True),
            ".",
        )
    cause = cause or (
        "has changed since it was counted"
        if known.split == read.split or not known.is_hashed
        else "was counted with another split by time"
    )
    advice = ways_out(may_roll(known, read))
    return ConflictError(f'"{known.name}" {cause}, so nothing was sent.', *advice)


def may_roll(known: CountedSource, read: CountedSource) -> bool:
    """Say whether a table could be a later window of a counted one."""
    before, after = known.periods - known.past, read.periods
    has_moved = bool(before and after) and min(before) < min(after) and max(before) <= max(after)
    return has_moved and _is_cut_alike(known, read)


def ways_out(may_roll: bool, name: str | None = None) -> list[MessagePart]:
    """Return the advice for rows that may be a version of the source `name`, or of their own."""
    named: list[MessagePart] = [" and ", Option("id", name)] if name else []
    rolling = [" If it is a moving window, pass ", Option("rolling", True), *named, "."]
    return [
        *(rolling if may_roll else []),
        *(" If it is a later or corrected version, pass ", Option("replace", True), *named, "."),
        *(" If these are all other rows, pass ", Option("append", True), "."),
    ]


def _has_only_new_periods(known: CountedSource, read: CountedSource) -> bool:
    """The same values at other times are more likely a corrected time than other rows."""
    is_redated = bool(read.values) and read.values == known.values
    is_alike = bool(read.marks) and (known.split == read.split or not known.is_hashed)
    return is_alike and not is_redated and not share_time(known.periods, read.periods)


def _is_cut_alike(known: CountedSource, read: CountedSource) -> bool:
    """Say whether two versions have periods, and any that overlap are the same period."""
    is_dated = bool(read.split) and UNDATED not in known.periods
    return is_dated and not share_time(known.periods, read.periods - known.periods)


def _by_period(marks: Mapping[str, Mark | None]) -> dict[str, dict[str, Mark | None]]:
    periods: dict[str, dict[str, Mark | None]] = {}
    for cell, mark in marks.items():
        periods.setdefault(period_of(cell), {})[cell] = mark
    return periods
