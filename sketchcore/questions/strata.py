"""The parts of a table with sums of their own: its groups, and a collection's sites and periods.

A condition that is settled for each part is answered from the sums of the parts that meet it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.questions.conditions import (
    MAYBE,
    NO,
    UNKNOWN,
    Condition,
    Test,
    ValueTest,
    evaluate,
    given,
    tests_in,
)
from sketchcore.questions.counts import Counts
from sketchcore.sketching import Column, Sketch, Sums, ValueCounts, merge
from sketchcore.tables import TimeForm, matches

_PROBES = 8


class Stratum(NamedTuple):
    """Rows of one site, from `start` until just before `end`, in seconds since 1970."""

    site: str
    start: float
    end: float
    sketch: Callable[[], Sketch]


@dataclass(frozen=True)
class Strata:
    """A sketch's rows by site, and by site and period. Each is read only if a query needs it."""

    sites: Sequence[Stratum] = ()
    periods: Sequence[Stratum] = ()
    time_column: str | None = None
    zone: str = "UTC"

    def in_zone(self, column: Column) -> Column:
        """Put a column of instants on the periods' clock, unless its spec's is not UTC."""
        form = column.time
        if form and column.is_time and (form.kind, form.zone) == ("instant", "UTC"):
            return column.copy_with(time=form.copy_with(zone=self.zone))
        return column

    def columns(self, taken: Collection[str]) -> list[Column]:
        """Return the columns that they add to a table. Its own keep their names."""
        names = tuple(dict.fromkeys(each.site for each in self.sites))
        found = [Column(name="site", levels=names, level_type="text")]
        if any(each.end > each.start for each in self.periods):
            form = TimeForm(kind="instant", zone=self.zone)
            found.append(Column(name=self.time_column or "time", time=form))
        return [column for column in found if self.sites and not matches(column.name, taken)]


class Piece(NamedTuple):
    """Some parts, their sums, and what a condition still asks of their rows."""

    parts: tuple[int, ...]
    counts: Counts
    condition: Condition


class Parts:
    """The parts that one query tells apart. `used` and `choosing` are among `columns`."""

    def __init__(
        self,
        pooled: Counts,
        sketch: Sketch,
        strata: Strata,
        columns: Sequence[Column],
        used: set[int],
        choosing: set[int],
    ) -> None:
        self._pooled, self._inputs = pooled, len(sketch.spec.inputs)
        self.by = self._inputs if sketch.spec.by is not None and self._inputs in used else None
        added = {at: columns[at] for at in used if at >= self._inputs + bool(sketch.spec.by)}
        own = {at for at in choosing if at < self._inputs}
        probes = strata.periods[:: -(-len(strata.periods) // _PROBES) or 1]
        is_split = len(strata.periods) > 1 and pooled.sums.profile is not None
        probed = [sums for s in probes if is_split and own for sums in s.sketch().parts.values()]
        # The columns of the spec that follow the parts.
        self.aligned = {at for at in own if probed and self._is_narrow(at, probed)}
        if pooled.sums.noise and len(strata.periods) > 1:  # A release's period is its only range.
            timed = (at for at in own if columns[at].is_time)
            added |= {at: columns[at] for at in timed if columns[at].name == strata.time_column}
        chosen: Sequence[Stratum] = [Stratum("", 0, 0, lambda: sketch)]
        if self.aligned or any(column.is_time for column in added.values()):
            chosen = strata.periods
        elif added:
            chosen = strata.sites
        self.is_stratified, labels = len(chosen) > 1, list(sketch.parts)
        found = [
            (stratum, labels.index(label), sums)
            for stratum in chosen
            for label, sums in stratum.sketch().parts.items()
            if label in sketch.parts
        ]
        if not added and not self.aligned and self.by is None:
            found = [(chosen[0], 0, pooled.sums)]
        self._sources = [(stratum, labels[group]) for stratum, group, _ in found]
        self._sums = [sums for _, _, sums in found]
        self.groups = np.array([group for _, group, _ in found])
        self._levels = {} if self.by is None else {self.by: self.groups}
        self._ends = {at: self._extents(at, self._sums) for at in self.aligned}
        for at, column in added.items():
            if column.levels:
                self._levels[at] = np.array([column.levels.index(s.site) for s, _, _ in found])
            else:
                # The time at which rows with no time were sent says nothing about them.
                spans = [(s.start, np.nextafter(s.end, -np.inf)) for s, _, _ in found]
                low, high = np.array([e if e[0] < e[1] else (np.nan,) * 2 for e in spans]).T
                self._ends[at] = low, high, np.isnan(low)
                if column.time and at < self._inputs:
                    clock = TimeForm(kind="instant", zone=strata.zone)
                    ends = np.nan_to_num([low, high])
                    ends = (
                        ends
                        if column.time.kind == "instant"
                        else np.array([*map(clock.wall, ends)])
                    )
                    ends[:, np.isnan(low)] = [[-np.inf], [np.inf]]
                    self._ends[at], self.aligned = (ends[0], ends[1], np.isnan(low)), {at}
        self.truth, self.counts = cache(self._truth), cache(self._counts)
        self.values = cache(self._values)

    def _extents(self, at: int, parts: Sequence[Sums]) -> tuple[Floats, Floats, Flags]:
        """Return each part's lowest and highest value or level, and whether it has nulls."""
        binning = self._pooled.binning
        cells = np.array([binning.histogram(np.asarray(sums.crosstabs), at) for sums in parts]) > 0
        if at in binning.numbers:
            place, unknown = binning.numbers.index(at), np.array([-np.inf, np.inf])
            extents = (sums.profile.extent if sums.profile else None for sums in parts)
            low, high = np.array([unknown if e is None else e[:, place] for e in extents]).T
        else:
            present = cells[:, :-1]
            low, high = 1.0 * present.argmax(1), present.shape[1] - 1.0 - present[:, ::-1].argmax(1)
            # Other values of an older spec may be any level that came later.
            low[present[:, -1] & np.array([bool(sums.wide_bins) for sums in parts])] = 0
        is_empty = ~cells[:, :-1].any(axis=1)
        return np.where(is_empty, np.nan, low), np.where(is_empty, np.nan, high), cells[:, -1]

    def _is_narrow(self, at: int, parts: Sequence[Sums]) -> bool:
        """Say whether most parts have one value of a column, or a short run of its times."""
        low, high, _ = self._extents(at, parts)
        whole = self._pooled.extent(at) if self._pooled.spec.inputs[at].is_time else (0, 0)
        is_narrow = ~(high - low > (whole[1] - whole[0]) / 2)
        return bool(np.average(is_narrow, weights=[sums.count for sums in parts]) >= 0.7)

    def _truth(self, test: ValueTest) -> Integers:
        """Return a test's truth on each part."""
        if test.column in self._levels:
            return np.asarray(np.array(test.truth)[self._levels[test.column]])
        low, high, has_nulls = self._ends[test.column]
        if test.column < self._inputs and self._pooled.spec.inputs[test.column].levels is not None:
            regions = np.repeat(test.truth[:-1], 2).tolist()
            points = tuple(map(float, range(len(test.truth) - 1)))
            test = ValueTest(test.column, (regions[0], *regions, test.truth[-1]), points)
        truth = test.across(low, high)
        return np.where(has_nulls & (truth != test.truth[-1]), MAYBE, truth)

    def constants(self, at: int) -> Floats | None:
        """Return a number's values, if each part has just one."""
        if at not in self.aligned:
            return None
        low, high, _ = self._ends[at]
        return None if np.any(low < high) else np.unique(low[~np.isnan(low)])

    def _counts(self, parts: tuple[int, ...]) -> Counts:
        if len(parts) == len(self._sums):
            return self._pooled
        sums = [self._sums[at] for at in parts]
        if len(sums) > 1:  # No figure needs these, and they are slow to add.
            sums = [replace(each, values=None, shells={}, local=None) for each in sums]
        return Counts(self._pooled.spec, reduce(operator.add, sums))

    def sketch(self, parts: tuple[int, ...]) -> Sketch:
        sources = [(s.sketch(), label) for s, label in map(self._sources.__getitem__, parts)]
        return merge(own.select([label]) if own.spec.by else own for own, label in sources)

    def _values(self, parts: tuple[int, ...], place: int) -> ValueCounts:
        """Return the summary of a column of many values, in some parts."""
        sums = [self._pooled.sums] if len(parts) == len(self._sums) else self._sums
        chosen = sums if len(sums) == 1 else [sums[at] for at in parts]
        return reduce(operator.add, ((each.values or ())[place] for each in chosen))

    def pieces(self, condition: Condition) -> list[Piece]:
        """Split a condition by the parts. Those of which it asks the same are taken together."""
        known = self._levels.keys() | self._ends.keys()
        tests = [t for t in tests_in(condition) if isinstance(t, ValueTest) and t.column in known]
        if not tests:
            return [Piece(every := tuple(range(len(self._sums))), self.counts(every), condition)]

        def truth_of(test: Test) -> Integers:
            return self.truth(test) if test in tests else np.array(MAYBE)

        possible = np.flatnonzero(evaluate(condition, truth_of) != NO)
        truths = np.array([self.truth(test)[possible] for test in tests]).T.tolist()
        by_truth: dict[tuple[int, ...], list[int]] = {}
        for part, truth in zip(possible.tolist(), truths, strict=True):
            by_truth.setdefault(tuple(truth), []).append(part)
        by_rest: dict[Condition, list[int]] = {}
        for truth, parts in by_truth.items():
            settled: dict[Test, int | Test] = {
                test: each if each != MAYBE else test if test.column < self._inputs else UNKNOWN
                for test, each in zip(tests, truth, strict=True)
            }
            by_rest.setdefault(given(condition, settled), []).extend(parts)
        return [
            Piece(each := tuple(sorted(parts)), self.counts(each), rest)
            for rest, parts in by_rest.items()
        ]
