"""Figures from the coreset, with 90% intervals, for what the counts leave open.

The coreset's weights are first raked to the tables of the query's columns (Deming & Stephan, 1940).
A figure is then a sum of each row's influence, and only the part of that which those tables do not
explain can be wrong, as in a survey's regression estimator. Noisy tables are raked to only as far
as they are surer than the coreset. `decoding.error_model` turns what is left into a deviation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.decoding import Z_90, QueryErrors
from sketchcore.questions.conditions import (
    MAYBE,
    NO,
    YES,
    Condition,
    PairTest,
    RowTest,
    Test,
    ValueTest,
    compare_ranges,
    evaluate,
    tests_in,
)
from sketchcore.questions.coreset_rows import CoresetRows
from sketchcore.questions.counts import Counts
from sketchcore.questions.limits import Aggregate, Case, Figure, Limits
from sketchcore.sketching import departure

# Deviations and correlations lean on the tails, which the coreset knows least well.
TAIL_INFLATION = {"stddev": 1.4, "corr": 1.3}
RAKING_ROUNDS = 6
# A noisy cell can be far below zero. One round of raking multiplies a weight by at least this.
LEAST_FACTOR = 0.2
# The coreset has been fitted to a noisy table already, and to all the others. So raking takes the
# table's noise to be this many times what it is.
CAUTION = 16
BACKFITTING_ROUNDS = 3
TYPICAL_ROWS = 256
FEW_POINTS = 3
MOST_DEPENDENCE = 3.0
# A cliff has at least this share of a bin's rows on one side, and this part of that on the other.
CLIFF_HEIGHT, CLIFF_FOOT = 0.25, 0.01


@dataclass(frozen=True)
class _Margin:
    """One known table: the cell of each of the coreset's rows, and each cell's true count."""

    cell_of: Integers
    counts: Floats
    noise: float  # Its variance, and that as a number of the coreset's rows.
    slack: float


def dependence(counts: Counts, columns: Sequence[int]) -> float:
    """Return the sum of the three highest mutual informations between two of some columns.

    Columns that depend on each other across cells are apt to do so within cells, and in threes.
    """
    found = []
    for pair in combinations(columns, 2):
        cells = counts.table(*pair).cells.clip(0)
        shares = cells / max(cells.sum(), 1)
        apart = np.outer(shares.sum(axis=1), shares.sum(axis=0))[shares > 0]
        found.append(float(shares[shares > 0] @ np.log(shares[shares > 0] / apart)))
    return min(sum(sorted(found)[-3:]), MOST_DEPENDENCE)


class Estimator:
    """The coreset, fitted to what some sums say about the columns of one query."""

    def __init__(
        self,
        rows: CoresetRows,
        counts: Counts,
        share: float,
        dependence: float,
        *,
        is_borrowed: bool,
    ) -> None:
        """`share` is the part of the coreset that was decoded from rows such as these.

        A coreset `is_borrowed` if it was decoded from other sites or periods too.
        """
        self.rows, self.pooled, self.dependence = rows, counts, dependence
        self._coarse: dict[int, tuple[Integers, Floats]] = {}
        self._near: dict[tuple[Condition, ...], Integers] = {(): np.arange(len(rows.weights))}
        self.errors = QueryErrors(counts.sums, share)
        self.is_borrowed, columns = is_borrowed, sorted(rows.codes)
        self.departure = sum(departure(counts.spec.departures, t) for t in combinations(columns, 3))
        self.margins = self._margins(columns)
        self.unit = max(1.0, 2 * counts.total / len(rows.weights))  # The rows that a point is for.
        raked = rows.weights.copy()
        for half in (rows.is_second, ~rows.is_second):
            raked[half] = self._raked(half)
        self.weights = raked * np.where(rows.is_second, *np.bincount(rows.is_second, None, 2)[::-1])
        self.weights /= len(raked)
        self.contrast = np.where(rows.is_second, -raked, raked)
        # Each row's cell in the table of all the columns, which no sketch has.
        self.cells = np.zeros(len(raked), np.int64)
        for at, codes in rows.codes.items():
            joint = self.cells * len(counts.histogram(at)) + counts.binning.coarse[at][codes]
            self.cells = np.unique(joint, return_inverse=True)[1]
        self.totals = [np.bincount(m.cell_of, self.weights, len(m.counts)) for m in self.margins]

    def _margins(self, columns: Sequence[int]) -> list[_Margin]:
        codes, counts, noise = self.rows.codes, self.pooled, self.pooled.sums.noise

        def margin(cell_of: Integers, cells: Floats, variance: float) -> _Margin:
            is_used = np.bincount(cell_of, minlength=cells.size) > 0
            places = np.cumsum(is_used) - 1
            return _Margin(
                places[cell_of], cells.ravel()[is_used], variance, variance / self.errors.per_row
            )

        margins = [margin(np.zeros_like(self._near[()]), np.array(counts.total), noise.count)]
        for first, second in combinations(columns, 2):
            table = counts.table(first, second)
            row, column = table.row_of[codes[first]], table.column_of[codes[second]]
            margins.append(margin(row * table.cells.shape[1] + column, table.cells, table.noise))
        for cube in counts.cubes_on({*columns}) if columns[2:] else ():
            if len(shared := [at for at in columns if at in cube.keys]) > 2:
                margins.append(margin(*cube.table(shared, self.rows.numbers, codes), 0))
        for at in columns:
            margins.append(margin(codes[at], counts.histogram(at), noise.histograms or noise.first))
        return margins

    def rows_near(self, keys: tuple[Condition, ...]) -> Integers:
        """Return the rows that lie in bins where some conditions can all hold."""
        if keys not in self._near:
            rows = self.rows_near(keys[:-1])
            truth = evaluate(keys[-1], lambda test: self.bin_truth(test, rows))
            self._near[keys] = rows[np.broadcast_to(truth != NO, rows.shape)]
        return self._near[keys]

    def _raked(self, half: Flags) -> Floats:
        weights = self.rows.weights[half]
        weights = weights * (self.pooled.total / (weights.sum() or 1))
        cells = [margin.cell_of[half] for margin in self.margins]
        logs = [np.zeros(len(margin.counts)) for margin in self.margins]
        for _ in range(RAKING_ROUNDS):
            for margin, cell_of, log in zip(self.margins, cells, logs, strict=True):
                # The extra row keeps a few points from taking the weight of a whole cell.
                present = np.bincount(cell_of, weights, len(margin.counts))
                slack = CAUTION * margin.slack
                factors = (margin.counts + self.unit + slack * (1 - log)) / (
                    present + self.unit + slack
                )
                factors = factors.clip(LEAST_FACTOR) if slack else factors
                weights = weights * factors[cell_of]
                log += np.log(factors)
        return np.asarray(weights * (self.pooled.total / (weights.sum() or 1)))

    def coarse_weights(self, at: int) -> tuple[Integers, Floats]:
        """Return each row's coarse bin in a column, and each bin's weight."""
        if at not in self._coarse:
            coarse = self.pooled.binning.coarse[at]
            bins = coarse[self.rows.codes[at]]
            self._coarse[at] = bins, np.bincount(bins, self.weights, coarse[-1] + 1).astype(float)
        return self._coarse[at]

    def coarse_ends(self, at: int, value: float) -> tuple[float, float]:
        """Return the least and the most that the rows in a value's coarse bin may have."""
        binning, (floors, ceilings) = self.pooled.binning, self.pooled.ends(at, inner=True)
        coarse = binning.coarse[at]
        own = coarse == coarse[binning.layout.bins[at].locate(np.array(value))]
        own &= self.pooled.histogram(at) > 0
        return float(floors[own].min(initial=value)), float(ceilings[own].max(initial=value))

    def bin_truth(self, test: Test, rows: Integers) -> Integers:
        """Return a test's truth on the bins in which some rows lie: for a pair, the coarse ones."""

        def ends(at: int) -> tuple[Floats, Floats]:
            floors, ceilings = self.pooled.ends(at, inner=True)
            coarse, is_used = self.pooled.binning.coarse[at], self.pooled.histogram(at) > 0
            low, high = np.full((2, coarse[-1] + 1), np.nan)
            np.fmin.at(low, coarse[is_used], floors[is_used])
            np.fmax.at(high, coarse[is_used], ceilings[is_used])
            own = self.rows.codes[at][rows]
            return np.fmin(low[coarse], floors)[own], np.fmax(high[coarse], ceilings)[own]

        if self.rows.is_blind_to(test):
            return np.full(len(rows), MAYBE)
        if isinstance(test, RowTest):
            truth = self.rows.truth(test, rows)
            return np.where(truth == self.rows.truth(test, rows, shuffled=True), truth, MAYBE)
        if isinstance(test, PairTest):
            return compare_ranges(test, ends(test.first), ends(test.second))
        if test.column in self.rows.numbers:
            return np.asarray(self.pooled.truth(test)[self.rows.codes[test.column][rows]])
        return self.rows.truth(test, rows)

    def is_unresolved(self, test: Test) -> bool:
        """Say whether a test picks out values that the sketch does not count apart from others."""
        if self.rows.is_blind_to(test) or isinstance(test, RowTest):
            return True
        if isinstance(test, PairTest):
            # Within a cell of their table, two columns may be equal, or always in one order.
            return test.truth[0] == test.truth[2] or self.pooled.sums.crosstabs is not None
        is_open = (self.pooled.truth(test) == MAYBE) & (self.pooled.histogram(test.column) > 0)
        if not test.points:
            return bool(is_open.any())
        truth = np.array(test.truth)
        alone = (truth[1:-1:2] != truth[:-2:2]) & (truth[1:-1:2] != truth[2::2])
        bins = self.pooled.binning.layout.bins[test.column]
        return bool(is_open[bins.locate(np.array(test.points)[alone])].any())


class ChosenRows:
    """The coreset's rows that meet a condition, among those of one group of the answer."""

    def __init__(
        self, estimator: Estimator, rows: Integers, condition: Condition, case: Case | None = None
    ) -> None:
        """With a `case`, that gives the rows' values, in the place of an aggregate's formula."""
        self._estimator, self._rows, self._case = estimator, rows, case
        coreset = estimator.rows
        unresolved = {test for test in tests_in(condition) if estimator.is_unresolved(test)}

        cliffs = {
            test: doubtful
            for test in tests_in(condition)
            if (doubtful := self._on_a_cliff(test, condition)) is not None
        }

        def loosely(test: Test) -> Integers:
            truth = (estimator.bin_truth if test in unresolved else coreset.truth)(test, rows)
            return np.where(cliffs[test], MAYBE, truth) if test in cliffs else truth

        def on_rows(truth: Integers) -> Integers:
            return np.broadcast_to(truth, rows.shape)

        self.weights = estimator.weights[rows]
        self.chosen = on_rows(evaluate(condition, lambda t: coreset.truth(t, rows))) == YES
        self._cut = on_rows(evaluate(condition, lambda t: estimator.bin_truth(t, rows))) == MAYBE
        # Nothing says how many rows have such a value, so the interval spans none and all.
        self.extremes = [self.chosen] * 2
        if unresolved or cliffs:
            truth = on_rows(evaluate(condition, loosely))
            self.extremes = [truth == YES, truth != NO]

    def _on_a_cliff(self, test: Test, condition: Condition) -> Flags | None:
        """Flag the rows of a coarse bin that the test cuts, if the other tests flip across it.

        That points to a rule, such as free shipping from 50, whose place in the bin is not known.
        """
        estimator, rows = self._estimator, self._rows
        coreset, pooled = estimator.rows, estimator.pooled
        if not isinstance(test, ValueTest) or test.column not in coreset.numbers:
            return None
        if pooled.sums.crosstabs is None or not test.points:
            return None
        coarse, truth = pooled.binning.coarse[test.column], pooled.truth(test)
        used = np.flatnonzero(pooled.histogram(test.column)[:-1] > 0)
        some, every = (set(coarse[used[truth[used] != side]].tolist()) for side in (NO, YES))
        if not (cut := some & every):
            return None

        def matters(given: int) -> Integers:
            return evaluate(
                condition, lambda t: np.array(given) if t == test else coreset.truth(t, rows)
            )

        bins, totals = estimator.coarse_weights(test.column)
        hinges = np.broadcast_to(matters(YES) != matters(NO), rows.shape)
        hinging = np.bincount(bins[rows], estimator.weights[rows] * hinges, len(totals))
        shares, order = hinging / np.maximum(totals, 1e-300), np.unique(coarse[used]).tolist()
        steep = []
        for below, here, above in zip(order, order[1:], order[2:], strict=False):
            least, most = sorted(shares[[below, above]])
            if here in cut and most > CLIFF_HEIGHT and least < CLIFF_FOOT * most:
                steep.append(here)
        return np.isin(bins[rows], steep) if steep else None

    def values(self, aggregate: Aggregate, rows: Integers | None = None, line: int = 0) -> Floats:
        """Return arguments x rows. In `line` 1, a formula is of the shuffled rows."""
        coreset, rows = self._estimator.rows, self._rows if rows is None else rows
        if case := self._case:
            constant = np.full((1, len(rows)), np.nan if case.constant is None else case.constant)
            return sum((factor * coreset.numbers[at][rows] for at, factor in case.terms), constant)
        found = [coreset.numbers[at][rows] for at in aggregate.columns]
        for operand in aggregate.formula.operands if aggregate.formula else ():
            each = coreset.evaluated[operand]
            found.append(each._replace(codes=each.codes[line, rows]).numbers())
        return np.array(found).reshape(len(found), len(rows))

    def variance(self, statistic: _Statistic, span: Limits) -> float:
        """Return what these rows add to the variance of a statistic of them and of others."""
        estimator, aggregate = self._estimator, statistic.aggregate
        possible = statistic.influence(self.values(aggregate))
        influence = possible * self.chosen
        residual, unexplained, from_noise, unraked = self._unexplained(influence)
        by_cell = np.bincount(estimator.cells[self._rows], self.weights * np.abs(residual))
        # Noise hides what only the features know, and all the cells then lean one way.
        shared = by_cell.sum() if estimator.pooled.sums.noise else np.linalg.norm(by_cell)
        everywhere = np.linspace(0, len(estimator.weights) - 1, TYPICAL_ROWS).astype(int)
        typical = self.values(aggregate, everywhere)
        typical[:1] = typical[:1].clip(*span)
        ties, moved = abs(self.weights @ (possible * self._cut)), 0.0
        if aggregate.formula:
            shuffled = statistic.influence(self.values(aggregate, line=1)) * self.chosen
            moved = float(self.weights @ (shuffled - influence))
        elif aggregate.share is not None:
            at = aggregate.columns[0]
            code = estimator.pooled.binning.layout.bins[at].locate(np.array(statistic.value))
            if code % 2 == 0:
                beside = self.chosen & (estimator.rows.codes[at][self._rows] == code)
                ties += self.weights[beside].sum() / statistic.count
        hidden = estimator.unit**2 + estimator.pooled.sums.noise.histograms
        deviation = estimator.errors.deviation(
            unexplained,
            gap=float(estimator.contrast[self._rows] @ influence) ** 2,
            unseen=float(np.mean(statistic.influence(typical) ** 2)) * hidden,
            ties=ties**2,
            cells=from_noise,
            unraked=unraked,
            within=(in_cells := float(by_cell @ by_cell)),
            departure=in_cells * estimator.departure,
            borrowed=in_cells * max(estimator.is_borrowed, estimator.rows.borrowed),
            dependence=float(np.linalg.norm(by_cell) * shared) * estimator.dependence**3,
        )
        return deviation**2 + moved**2

    def tail_ends(self, statistic: _Statistic) -> tuple[float, float]:
        """Return the ends of a quantile's coarse bin, if few rows lie beyond it.

        Nothing says which rows of such a bin have its farthest values.
        """
        estimator, aggregate = self._estimator, statistic.aggregate
        if (
            aggregate.share is not None
            and aggregate.columns
            and estimator.pooled.sums.crosstabs is not None
        ):
            beyond = statistic.count * min(aggregate.share, 1 - aggregate.share)
            if beyond < FEW_POINTS * estimator.unit:
                return estimator.coarse_ends(aggregate.columns[0], statistic.value)
        return statistic.value, statistic.value

    @cached_property
    def _cells(self) -> list[tuple[Integers, Floats, Floats, _Margin]]:
        """For each margin: the rows' cells, their weight in and out of the group, and itself."""
        estimator, cells = self._estimator, []
        for margin, totals in zip(estimator.margins, estimator.totals, strict=True):
            cell_of = margin.cell_of[self._rows]
            inside = np.bincount(cell_of, self.weights, len(totals)).astype(float)
            # With a point to spare, a cell of one point does not explain all that is in it.
            cells.append((cell_of, inside, (totals - inside).clip(0) + estimator.unit, margin))
        return cells

    def _unexplained(self, influence: Floats) -> tuple[Floats, float, float, float]:
        """Regress on the known cells. Return the residuals, and three sums of squares.

        Those are of the residuals, of the cells' noise, and of what raking left the cells short.
        """
        residual, effects = influence, [np.zeros(len(cell[1])) for cell in self._cells]
        for _ in range(BACKFITTING_ROUNDS):
            for effect, (cell_of, inside, outside, margin) in zip(
                effects, self._cells, strict=True
            ):
                sums = np.bincount(cell_of, self.weights * residual, len(effect))
                step = (sums + inside * effect) / (inside + outside + margin.slack) - effect
                effect += step
                residual = residual - step[cell_of]
        squares = [
            (e**2 @ c[2], e @ e * c[3].noise, (e @ (c[3].counts - totals)) ** 2)
            for e, c, totals in zip(effects, self._cells, self._estimator.totals, strict=True)
        ]
        outside_squares, from_noise, unraked = np.sum(squares, axis=0).tolist()
        return residual, float(self.weights @ residual**2 + outside_squares), from_noise, unraked


def estimate(
    pieces: Sequence[ChosenRows], aggregate: Aggregate, limits: Limits, span: Limits
) -> Figure:
    """Estimate a figure whose first argument lies within `span`. With no rows, it is NaN."""
    values = np.hstack([each.values(aggregate) for each in pieces])
    weights = np.concatenate([each.weights for each in pieces])
    statistic = _Statistic(aggregate, values, weights, np.concatenate([p.chosen for p in pieces]))
    if math.isnan(statistic.value):
        return Figure(math.nan, *limits)
    value = limits.clip(statistic.value)
    deviation = math.sqrt(sum(each.variance(statistic, span) for each in pieces))
    if aggregate.share is None:  # A figure beyond its proved limits is at least that far off.
        deviation = math.hypot(deviation, value - statistic.value)
    reach = Z_90 * deviation * TAIL_INFLATION.get(aggregate.function, 1)
    ends = list(statistic.interval(reach, span))
    if aggregate.share is None:
        ends = [end + value - statistic.value for end in ends]
    else:
        ends += [span.clip(end) for each in pieces for end in each.tail_ends(statistic)]
    for side in (0, 1):
        chosen = np.concatenate([each.extremes[side] for each in pieces])
        if any(each.extremes[side] is not each.chosen for each in pieces):
            extreme = _Statistic(aggregate, values, weights, chosen)
            ends += limits if math.isnan(extreme.value) else extreme.interval(reach, span)
    low, high = limits.clip(min(value, *ends)), limits.clip(max(value, *ends))
    # Equal ends would pass for an exact figure.
    return Figure(value, low, high) if low < high else Figure(value, *limits)


class _Statistic:
    """An aggregate of weighted rows, and how much one more row would move it."""

    def __init__(
        self, aggregate: Aggregate, values: Floats, weights: Floats, chosen: Flags
    ) -> None:
        self.aggregate, self.values = aggregate, values
        self.chosen = chosen & ~np.isnan(values).any(axis=0) & (weights > 0)
        self._kept, self._weights = values[:, self.chosen], weights[self.chosen]
        self.count = float(self._weights.sum())

    @cached_property
    def _mean(self) -> Floats:
        return np.asarray((self._kept @ self._weights / self.count)[:, None])

    @cached_property
    def _covariance(self) -> Floats:
        gaps = self._kept - self._mean
        return np.asarray((gaps * self._weights) @ gaps.T / self.count)

    @cached_property
    def _distribution(self) -> tuple[Floats, Floats]:
        """The distinct values, and the share of the weight up to and with each."""
        distinct, places = np.unique(self._kept[0], return_inverse=True)
        return distinct, np.cumsum(np.bincount(places, self._weights)) / self.count

    @cached_property
    def value(self) -> float:
        function, share = self.aggregate.function, self.aggregate.share
        if function == "count":
            return self.count
        if not self.count:
            return math.nan
        if share is not None:
            distinct, through = self._distribution
            return float(distinct[np.searchsorted(through[:-1], share) if share < 1 else -1])
        if function in ("sum", "avg"):
            return float(self._mean[0, 0]) * (self.count if function == "sum" else 1)
        spreads = np.sqrt(np.diag(self._covariance))
        if np.ptp(self._kept, axis=1).min() == 0:
            return 0.0 if function == "stddev" else math.nan
        if function == "stddev":
            return float(spreads[0] * math.sqrt(self.count / max(self.count - 1, 1)))
        return float(self._covariance[0, 1] / spreads.prod())

    def influence(self, values: Floats) -> Floats:
        """Return each row's effect on the value or, for a quantile, on the share below it."""
        function, share = self.aggregate.function, self.aggregate.share
        if function == "count":
            effect = np.ones(values.shape[1])
        elif function == "sum":
            effect = values[0]
        elif share is not None:
            below = np.where(values[0] == self.value, share, values[0] < self.value)
            effect = (below - share) / self.count
        elif function == "avg":
            effect = (values[0] - self.value) / self.count
        elif function == "stddev":
            squares = (values[0] - self._mean[0]) ** 2
            # The change itself, since its slope is infinite where the deviation is 0.
            variance = self._covariance[0, 0]
            effect = np.sqrt((variance * self.count + squares) / (self.count + 1)) - variance**0.5
        else:
            a, b = (values - self._mean) / np.sqrt(np.diag(self._covariance))[:, None]
            effect = (a * b - self.value * (a**2 + b**2) / 2) / self.count
        return np.where(np.isnan(values).any(axis=0), 0, effect)

    def interval(self, reach: float, span: Limits) -> tuple[float, float]:
        """Return the value ± `reach`, which for a quantile is a share (Woodruff, 1952)."""
        share = self.aggregate.share
        if share is None:
            return self.value - reach, self.value + reach
        distinct, through = self._distribution
        middles = through - np.diff(through, prepend=0) / 2
        if share in (0, 1):  # Nothing is known of how far the next row lies.
            reach = max(reach, 3 * self._weights.mean() / self.count, 3 / self.count)
        # Interpolating keeps the interval open within a spike, and the steps keep it wide enough.
        ends = share + np.array([-reach, reach])
        smooth = np.interp(ends, middles, distinct)
        steps = distinct[np.searchsorted(through[:-1], ends)]
        low = span.low if ends[0] <= 0 else min(smooth[0], steps[0])
        high = span.high if ends[1] >= 1 else max(smooth[1], steps[1])
        return float(low), float(high)
