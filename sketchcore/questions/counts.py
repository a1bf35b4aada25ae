"""What one set of sums proves about the rows that meet a condition.

The limits are Fréchet's: rows that meet several conditions number no more than those that meet any
one or two of them, and no fewer than are left once all who fail each are taken away.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.questions.conditions import (
    MAYBE,
    NO,
    YES,
    AllOf,
    AnyOf,
    Condition,
    PairTest,
    RowTest,
    Test,
    ValueTest,
    all_of,
    columns_in,
    compare_ranges,
    complement,
    conjuncts,
    evaluate,
    is_present,
    tests_in,
)
from sketchcore.questions.cubes import CubeCounts
from sketchcore.questions.limits import UNLIMITED, Limits, Ranges
from sketchcore.sketching import (
    SCATTER,
    SUM,
    Binning,
    Moments,
    Profile,
    Spec,
    Sums,
    WideBins,
)


def binning_of(spec: Spec) -> Binning:
    """Return the spec's bins. With no cross-tabs, a number is only ever present or missing."""
    return spec.bins


@dataclass(frozen=True)
class PairTable:
    """Two columns' joint counts, and the row or column of it in which each fine bin lies."""

    cells: Floats
    row_of: Integers
    column_of: Integers
    noise: float = 0.0  # The variance on each cell.


class Histograms:
    """Each column's fine bins: how many rows they hold, and between which values."""

    def __init__(
        self, binning: Binning, cells: Floats, extent: Floats | None, wide_bins: WideBins
    ) -> None:
        self.binning, self._cells, self._extent = binning, cells, extent
        self._wide_bins = wide_bins
        self.ends = cache(self._ends)

    @classmethod
    def of(cls, binning: Binning, profile: Profile, wide_bins: WideBins) -> Histograms:
        return cls(binning, profile.histograms.astype(np.float64), profile.extent, wide_bins)

    def wide_bins(self, at: int) -> dict[int, slice]:
        """Return each of a column's bins that is from before an extension, and those it may be."""
        return {
            own: slice(low, high + 1)
            for (of, own), (low, high) in self._wide_bins.items()
            if of == at
        }

    def histogram(self, at: int) -> Floats:
        return self.binning.histogram(self._cells, at).astype(np.float64, copy=False)

    def extent(self, at: int) -> Limits:
        """Return a number's lowest and highest values, or limits that hold them."""
        if self._extent is None:
            return Limits(-math.inf, math.inf)
        return Limits(*self._extent[:, self.binning.numbers.index(at)].tolist())

    def reaches_extent(self, at: int) -> tuple[bool, bool]:
        """Say whether some row has the value at each end of `extent`."""
        return self._extent is not None, self._extent is not None

    def _ends(self, at: int, *, inner: bool = False) -> tuple[Floats, Floats]:
        """Return each fine bin's ends, or its `inner` first and last floats. Missing is NaN."""
        floors, ceilings = self.binning.limits(at)
        if inner:
            is_open = floors < ceilings
            floors = np.where(is_open, np.nextafter(floors, np.inf), floors)
            ceilings = np.where(is_open, np.nextafter(ceilings, -np.inf), ceilings)
        if wide_bins := self.wide_bins(at):
            narrow, floors, ceilings = (floors, ceilings), floors.copy(), ceilings.copy()
            for own, bins in wide_bins.items():
                floors[own], ceilings[own] = narrow[0][bins.start], narrow[1][bins.stop - 1]
        low, high = self.extent(at)
        return np.append(floors.clip(low, high), np.nan), np.append(
            ceilings.clip(low, high), np.nan
        )

    def whole_column(self, at: int) -> Ranges:
        counts = self.histogram(at)[:-1]
        return self.ranges(at, np.arange(len(counts) + 1), counts > 0, counts, counts)

    def ranges(
        self, at: int, range_of: Integers, possible: Flags, fewest: Floats, most: Floats
    ) -> Ranges:
        """Return runs of a number's fine bins, of which only the possible ones hold chosen rows."""
        counts, (floors, ceilings) = self.histogram(at)[:-1], self.ends(at)
        bins = np.flatnonzero(possible)
        low, high = np.full(len(most), np.inf), np.full(len(most), -np.inf)
        np.minimum.at(low, range_of[bins], floors[bins])
        np.maximum.at(high, range_of[bins], ceilings[bins])
        # Where all of the outermost run is chosen, so is the row with the extreme value.
        totals, extremes = np.bincount(range_of[:-1], counts, len(most)), []
        is_whole, fewest, most = fewest == totals, fewest.copy(), most.copy()
        if len(bins):
            used = np.flatnonzero(counts)
            outermost = range_of[used[[0, -1]]]
            ends = zip(outermost, self.extent(at), self.reaches_extent(at), strict=True)
            for run, value, is_reached in ends:
                # A wide bin may hold it instead.
                others = used[range_of[used] != run]
                is_reached &= not np.any((floors[others] <= value) & (value <= ceilings[others]))
                if is_reached and is_whole[run] and fewest[run] and low[run] < high[run]:
                    fewest[run] -= 1
                    most[run] -= 1
                    extremes.append(value)
        ones = np.ones(len(extremes))
        low, high = np.append(low, extremes), np.append(high, extremes)
        return Ranges.of(np.append(fewest, ones), np.append(most, ones), low, high)


class Counts(Histograms):
    """The sums of some groups. Under privacy noise, its tables and limits prove nothing."""

    def __init__(self, spec: Spec, sums: Sums) -> None:
        self.spec, self.sums, self.total = spec, sums, float(sums.count)
        binning, extent = binning_of(spec), None
        if sums.crosstabs is None:
            each = (self._indicator_sums(at) for at in range(len(spec.inputs)))
            cells = np.concatenate(list(each))
        else:
            cells = np.asarray(sums.crosstabs)
        if sums.profile:
            extent = sums.profile.extent
        elif sums.extent is not None:
            extent = spec.encoding.restore(sums.extent)[:, spec.encoding.measured]
            # The way back from a log scale is rounded.
            is_logged = [column.knee is not None for column in spec.encoding.numbers]
            extent = extent + np.outer([-1e-12, 1e-12], is_logged) * np.abs(extent)
        super().__init__(binning, cells, extent, sums.wide_bins)
        self.table, self.truth = cache(self._table), cache(self._truth)
        self.limits, self._chosen = cache(self._limits), cache(self._chosen_bins)

    @cached_property
    def cubes(self) -> list[CubeCounts]:
        cubes, cells = self.spec.cubes, self.sums.cubes
        layers = zip(cubes, cells.by_cube(cubes), strict=True) if cells else ()
        return [CubeCounts(cube, own, self.spec.inputs, self.truth) for cube, own in layers]

    def cubes_on(self, columns: set[int]) -> list[CubeCounts]:
        """Return the cubes that may know more of some columns than the tables of pairs do."""
        shared = (len(columns & cube.columns) for cube in self.spec.cubes)
        telling = [at for at, count in enumerate(shared) if count >= min(3, len(columns))]
        return [self.cubes[at] for at in telling if self.sums.cubes]

    def in_cubes(self, at: int, condition: Condition, depth: int) -> Floats | None:
        """Return a number's first few figures under a condition, if a cube tells."""
        parts = self.needed(condition)
        cubes = self.cubes_on(columns_in(all_of(parts)) | {at})
        each = (cube.figures(at, parts, depth) for cube in cubes)
        return next((figures for figures in each if figures is not None), None)

    def reaches_extent(self, at: int) -> tuple[bool, bool]:
        if self.sums.profile or self.sums.extent is None:
            return super().reaches_extent(at)
        column, (low, high) = self.spec.inputs[at], self.extent(at)
        # This extent is that of the coordinates, in which the centre stands for a missing value.
        filler = column.centre if self.histogram(at)[-1] else None
        return not column.knee and low != filler, not column.knee and high != filler

    # The moments hold counts too, since each level and each missing value has an indicator.

    @cached_property
    def _products(self) -> Floats:
        """The sums of products of the standardised coordinates, with the constant 1 as the last."""
        moments = self.sums.moments
        mean = np.append(moments.mean, 1)
        return np.asarray(np.pad(moments.scatter, (0, 1)) + moments.count * np.outer(mean, mean))

    def _indicators(self, at: int) -> Floats:
        """Return, from `_products`' coordinates, each level's indicator, or present and missing."""
        column, encoding = self.spec.inputs[at], self.spec.encoding
        span, levels = encoding.spans[column.name], column.levels
        indicators = np.zeros((len(levels or ()) + 2, len(encoding.names) + 1))
        if levels is not None:
            indicators[range(span.stop - span.start), range(span.start, span.stop)] = 1
        else:
            indicators[0, -1] = 1
            if encoding.imputes:
                indicators[:, span.stop - 1] = -1, 1
        return indicators

    def _indicator_sums(self, at: int) -> Floats:
        return np.asarray(np.rint(self._indicators(at) @ self._products[-1]))

    def _indicator_of(self, at: int) -> Integers:
        """Return which of a column's indicators each of its fine bins has."""
        bins = np.arange(len(self.histogram(at)))
        return bins // bins[-1] if self.spec.inputs[at].levels is None else bins

    def _indicator_table(self, first: int, second: int) -> PairTable:
        cells = np.rint(self._indicators(first) @ self._products @ self._indicators(second).T)
        noise = self.sums.noise.second
        return PairTable(cells, self._indicator_of(first), self._indicator_of(second), noise)

    def _table(self, first: int, second: int) -> PairTable:
        """Return the kept table of two columns, or else the coarser one that the moments hold."""
        cells = self.binning.table(self._cells, first, second)
        if cells is None:
            return self._indicator_table(first, second)
        coarse = self.binning.coarse
        return PairTable(1.0 * cells, coarse[first], coarse[second], self.sums.noise.pairs)

    def _truth(self, test: ValueTest) -> Integers:
        """Return a test's truth on each fine bin of its column."""
        if self.spec.inputs[test.column].levels is not None:
            truth = np.array(test.truth)
            for own, bins in self.wide_bins(test.column).items():
                truth[own] = MAYBE if len(set(test.truth[bins])) > 1 else truth[own]
            return truth
        return test.across(*self.ends(test.column, inner=True))

    def misplaced(self, condition: Condition) -> float:
        """Return the rows in wide bins that a condition tests. No coreset can place them."""
        return sum(
            max(float(self.histogram(at)[own]), 0)
            for test in tests_in(condition)
            for at in columns_in(test)
            for own in self.wide_bins(at)
            if not isinstance(test, ValueTest) or test.points or self.truth(test)[own] == MAYBE
        )

    def _chosen_bins(self, test: ValueTest) -> tuple[Floats, Floats]:
        """Return how many rows of each fine bin pass a test for sure, and how many may."""
        counts, truth = self.histogram(test.column), self.truth(test)
        return counts * (truth == YES), counts * (truth != NO)

    def _limits(self, condition: Condition) -> Limits:
        """Return the fewest and the most rows that can meet a condition."""
        low, high = self._limits_by_pairs(condition)
        if low < high and self.sums.cubes:
            parts = self.needed(condition) if isinstance(condition, AllOf) else [condition]
            for cube in self.cubes_on(columns_in(all_of(parts))):
                limits = cube.limits(parts)
                low, high = max(low, limits.low), min(high, limits.high)
        return Limits(low, high)

    def _limits_by_pairs(self, condition: Condition) -> Limits:
        if isinstance(condition, ValueTest):
            return Limits(*(float(each.sum()) for each in self._chosen(condition)))
        if isinstance(condition, RowTest):
            return Limits(0.0, self.total)
        if isinstance(condition, PairTest):
            candidates = [self._order_limits(condition)]
        elif isinstance(condition, AnyOf):
            low, high = self.limits(complement(condition))
            return Limits(self.total - high, self.total - low)
        else:
            parts = self.needed(condition)
            each = [self.limits(part) for part in parts]
            failing = sum(self.total - limits.low for limits in each)
            most = min((limits.high for limits in each), default=self.total)
            candidates = [Limits(max(0.0, self.total - failing), most)]
            if len(parts) < 2 or not most:
                return candidates[0]
            for part in parts:
                if isinstance(part, ValueTest):
                    fewest, at_most = self._by_coarse_bin(part.column, parts)
                    candidates.append(Limits(float(fewest.sum()), float(at_most.sum())))
            condition = all_of(parts)
        if len(columns := sorted(columns_in(condition))) == 2:
            fewest, at_most = self._on_table(condition, *columns)
            candidates.append(Limits(float(fewest.sum()), float(at_most.sum())))
        return Limits(max(each.low for each in candidates), min(each.high for each in candidates))

    def needed(self, condition: Condition) -> list[Condition]:
        """Return the parts of a conjunction, less those that every row meets."""
        return [part for part in conjuncts(condition) if self.limits(part).low < self.total]

    def _order_limits(self, test: PairTest) -> Limits:
        """Use the rows that have both numbers, and any count of the exceptions to a ≤ b."""
        both = float(self._indicator_table(test.first, test.second).cells[0, 0])
        less, equal, greater, null = test.truth
        classes = [(both, (less, equal, greater))]
        exceptions = self.binning.exceptions(self._cells).tolist()
        for order, count in zip(self.binning.layout.orders, exceptions, strict=True):
            if order == (test.first, test.second):
                classes = [(count, (greater,) * 3), (both - count, (less, equal, equal))]
            elif order == (test.second, test.first):
                classes = [(count, (less,) * 3), (both - count, (greater, equal, equal))]
        classes.append((self.total - both, (null,) * 3))
        return Limits(
            sum(count for count, truths in classes if NO not in truths),
            sum(count for count, truths in classes if YES in truths),
        )

    def _on_table(self, condition: Condition, first: int, second: int) -> tuple[Floats, Floats]:
        """Return the fewest and most rows that meet a condition, for each row of a pair's table."""
        table = self.table(first, second)
        # Fine bins are paired first, since a cell's truth can hang on which of them are in use.
        bins = {at: np.flatnonzero(self.histogram(at)) for at in (first, second)}
        bins[first] = bins[first][:, None]

        def ends(at: int) -> tuple[Floats, Floats]:
            floors, ceilings = self.ends(at, inner=True)
            return floors[bins[at]], ceilings[bins[at]]

        def truth_of(test: Test) -> Integers:
            if isinstance(test, ValueTest):
                return self.truth(test)[bins[test.column]]
            if isinstance(test, RowTest):
                return np.array(MAYBE)
            return compare_ranges(test, ends(test.first), ends(test.second))

        cell_of = table.row_of[bins[first]] * table.cells.shape[1] + table.column_of[bins[second]]
        truth = np.broadcast_to(evaluate(condition, truth_of), cell_of.shape)
        can_fail, can_hold = np.zeros((2, *table.cells.shape), bool)
        can_fail.flat[cell_of[truth != YES]] = can_hold.flat[cell_of[truth != NO]] = True
        return (table.cells * ~can_fail).sum(axis=1), (table.cells * can_hold).sum(axis=1)

    def _passing(self, part: Condition, at: int) -> Floats:
        """Return the most rows in each coarse bin of a column that can meet a condition."""
        others, coarse = columns_in(part) - {at}, self.binning.coarse[at]
        most = np.full(coarse[-1] + 1, self.limits(part).high)
        if len(others) != 1:
            return most
        (other,) = others
        table = self.table(at, other)
        if isinstance(part, ValueTest):
            room = np.bincount(table.column_of, self._chosen(part)[1])
            by_row = np.minimum(table.cells, room).sum(axis=1)
        else:
            by_row = self._on_table(part, at, other)[1]
        most[coarse] = np.minimum(most[coarse], by_row[table.row_of])
        return most

    def _by_coarse_bin(self, at: int, parts: Sequence[Condition]) -> tuple[Floats, Floats]:
        """Return the fewest and most rows in each coarse bin of a column that meet all parts."""
        test, others = self._split(at, parts)
        coarse = self.binning.coarse[at]
        fewest, most = (np.bincount(coarse, each).astype(float) for each in self._chosen(test))
        for part in others:
            fewest = fewest - self._passing(complement(part), at)
            most = np.minimum(most, self._passing(part, at))
        return fewest.clip(0), most

    def _split(self, at: int, parts: Sequence[Condition]) -> tuple[ValueTest, list[Condition]]:
        """Return the test on one column, which is always true if there is none, and the others."""
        test = ValueTest(at, (YES,) * (len(self.spec.inputs[at].levels or ()) + 2))
        others = []
        for part in parts:
            if isinstance(part, ValueTest) and part.column == at:
                test = part
            else:
                others.append(part)
        return test, others

    def values(self, at: int, condition: Condition) -> Ranges:
        """Return where a number's values can lie, in the rows that meet a condition."""
        parts, span = self.needed(condition), UNLIMITED
        for cube in self.cubes_on(columns_in(all_of(parts)) | {at}):
            if counted := cube.values(at, parts):
                return counted
            span = Limits(*map(span.clip, cube.span(at, parts)))
        test, others = self._split(at, parts)
        fewest, most = self._chosen(test)
        range_of, possible = np.arange(len(most)), most[:-1] > 0
        if others:
            range_of, (fewest, most) = self.binning.coarse[at], self._by_coarse_bin(at, parts)
        ranges = self.ranges(at, range_of, possible, fewest[:-1], most[:-1])
        # A threshold inside a bin is a limit too.
        regions = np.flatnonzero(np.array(test.truth[:-1]) != NO)
        if not len(regions):
            return ranges
        points = [-math.inf, *test.points, math.inf]
        low, high = map(span.clip, (points[(regions[0] + 1) // 2], points[regions[-1] // 2 + 1]))
        ends = ranges.floors.clip(low, high), ranges.ceilings.clip(low, high)
        return Ranges(ranges.fewest, ranges.most, *ends)

    def takes_all(self, columns: Sequence[int], condition: Condition) -> bool:
        """Say whether a condition holds wherever any of these numbers is present."""
        return not any(
            self.limits(all_of([is_present(at), complement(part)])).high
            for at in columns
            for part in conjuncts(condition)
        )

    def correlation(self) -> tuple[Floats, Floats]:
        """Return, for each two numbers, the rows that have both and their correlation there.

        Without `gap_squares`, each variance is that of all of a column's values.
        """
        places = self.spec.encoding.measured
        present = np.array([self._indicators(at)[0] for at in self.binning.numbers])
        moments = self.sums.usable_moments
        # About the mean, so that a far centre cancels no digits. The last coordinate is still 1.
        scatter, mean = np.pad(moments.scatter, (0, 1)), np.append(moments.mean, 1)
        shares = present @ mean
        rows = np.rint(present @ scatter @ present.T + self.total * np.outer(shares, shares))
        with np.errstate(divide="ignore", invalid="ignore"):
            sums = scatter[places] @ present.T + self.total * np.outer(mean[places], shares)
            between = self.total * np.outer(mean[places], mean[places]) - sums * sums.T / rows
            between[rows == self.total] = 0
            covariance = (scatter[np.ix_(places, places)] + between) / rows
            # Entry (i, j) is the variance of i over the rows that have j too.
            variances = np.diag(covariance)[:, None] * np.ones_like(rows)
            if self.sums.gap_squares is not None:
                squares = np.diag(scatter)[places] + self.total * mean[places] ** 2
                paired = (squares[:, None] - self.sums.gap_squares) / rows - (sums / rows) ** 2
                paired[paired < 1e-12 * squares[:, None] / rows] = np.nan  # Constant there.
                variances = np.where(rows < np.diag(rows)[:, None], paired, variances)
            return rows, (covariance / np.sqrt(variances * variances.T)).clip(-1, 1)

    def column_moments(self, columns: Sequence[int], count: int) -> Moments | None:
        """Return the moments of numbers that the same `count` rows have, in the table's units."""
        profile = self.sums.profile
        if profile and len(columns) == 1:
            place = [self.binning.numbers.index(columns[0])]
            return Moments(count, profile.mean[place], profile.scatter[place][None])
        if any(self.spec.inputs[at].knee for at in columns):
            return None
        # A missing value is 0 in these coordinates, so it adds to no sum.
        moments = self.sums.usable_moments
        places = [self.spec.encoding.spans[self.spec.inputs[at].name].start for at in columns]
        mean, absent = moments.mean[places], moments.count - count
        scatter = moments.scatter[np.ix_(places, places)]
        scatter = scatter - np.outer(mean, mean) * (moments.count * absent / count)
        standard = Moments(count, mean * (moments.count / count), scatter)
        return standard.rescaled(
            self.spec.encoding.scale[places], self.spec.encoding.centre[places]
        )

    def sum(self, at: int, condition: Condition) -> float | None:
        """Return a number's sum over the rows that meet a condition, if that is known exactly."""
        if (total := self._sum_by_pairs(at, condition)) is not None:
            return total
        figures = self.in_cubes(at, condition, 1 + SUM)
        return None if figures is None else float(figures[SUM])

    def moments(self, columns: Sequence[int], condition: Condition) -> Moments | None:
        """Return the moments of some numbers under a condition, if they are known."""
        if self.takes_all(columns, condition):
            return self.column_moments(columns, int(self.limits(condition).low))
        figures = None if columns[1:] else self.in_cubes(columns[0], condition, 1 + SCATTER)
        if figures is None:
            return None
        rows, total, scatter = figures
        return Moments(int(rows), np.array([total / rows]), np.array([[scatter]]))

    def _sum_by_pairs(self, at: int, condition: Condition) -> float | None:
        if self.takes_all([at], condition):
            moments = self.column_moments([at], int(self.histogram(at)[:-1].sum()))
            return float(moments.count * moments.mean[0]) if moments else None
        test, others = self._split(at, self.needed(condition))
        if not others:
            return self._sum_of_bins(test)
        if len(others) == 1 and isinstance(others[0], ValueTest) and self.takes_all([at], test):
            return self._sum_by_level(at, others[0])
        return None

    def _sum_of_bins(self, test: ValueTest) -> float | None:
        counts, most = self._chosen(test)
        profile, binning = self.sums.profile, self.binning
        if not profile or profile.offsets is None or not np.array_equal(counts, most):
            return None
        offsets = binning.histogram(profile.offsets, test.column)[counts > 0]
        return float(counts @ binning.histogram(binning.origins, test.column) + offsets.sum())

    def _sum_by_level(self, at: int, test: ValueTest) -> float | None:
        column, in_use = self.spec.inputs[at], self.histogram(test.column) > 0
        indicator_of, truth = self._indicator_of(test.column)[in_use], self.truth(test)[in_use]
        chosen = np.unique(indicator_of[truth == YES])
        if column.knee or MAYBE in truth or np.isin(indicator_of[truth == NO], chosen).any():
            return None
        products = self._products @ self._indicators(test.column)[chosen].sum(axis=0)
        count = np.rint(self._indicators(at)[0] @ products)
        standard = products[self.spec.encoding.spans[column.name].start]
        return float(standard * column.scale + count * column.centre)
