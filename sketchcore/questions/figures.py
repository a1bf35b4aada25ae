"""Each group's figures: exact where the sums allow, and otherwise from the coreset."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from sketchcore.decoding import Z_90
from sketchcore.errors import TaskError
from sketchcore.questions.conditions import ALWAYS, NEVER, Condition, all_of, is_present
from sketchcore.questions.counts import Histograms
from sketchcore.questions.estimates import ChosenRows, estimate
from sketchcore.questions.groupings import Key
from sketchcore.questions.held_out import for_whole_table
from sketchcore.questions.limits import (
    COUNT,
    NULL,
    UNLIMITED,
    Aggregate,
    Case,
    Figure,
    Limits,
    Ranges,
    with_unseen_rows,
)
from sketchcore.questions.predicates import position
from sketchcore.questions.questions import SketchQuery
from sketchcore.questions.strata import Piece
from sketchcore.sketching import DISTINCT_ERROR, HIGHEST, LOWEST, ValueCounts


class Group:
    """The figures of one row of the answer."""

    def __init__(self, question: SketchQuery, key: Sequence[Key], also: Condition = ALWAYS) -> None:
        self._question, self.key = question, key
        self._condition = all_of([question.query.where, also, *(each.rows for each in key)])
        self._figures: dict[Aggregate, Figure] = {}
        self._pieces: dict[Aggregate, list[Piece]] = {}
        self._chosen: dict[tuple[Case | None, Piece], ChosenRows] = {}

    def pieces(self, aggregate: Aggregate) -> list[Piece]:
        """Return the pieces that can hold a row which a figure rests on."""
        question, count = self._question, aggregate.count
        if count not in self._pieces:
            columns = (at for at in count.columns if at not in question.many)
            present = (is_present(at, question.scope.columns[at].levels) for at in columns)
            self._pieces[count] = [
                piece
                for piece in question.parts.pieces(all_of([self._condition, count.where, *present]))
                if question.may_hold(piece)
            ]
        return self._pieces[count]

    def limits(self, count: Aggregate) -> Limits:
        pieces, question = self.pieces(count), self._question
        if question.is_noisy:
            return Limits(0, math.inf if pieces else 0)
        if (many := self._of_many_values(count)) is not None:
            return many
        each = [counts.limits(condition) for _, counts, condition in pieces]
        return Limits(sum(limits.low for limits in each), sum(limits.high for limits in each))

    def _summary(self, count: Aggregate, at: int, place: int) -> tuple[ValueCounts, float]:
        """Return what is kept of a column of many values, and the rows that it is from."""
        pieces = self.pieces(count)
        if any(not counts.limits(rest).low == counts.total for _, counts, rest in pieces):
            raise self._question.only_counted(at)
        parts = tuple(sorted(part for piece in pieces for part in piece.parts))
        summary = self._question.parts.values(parts, place) if parts else ValueCounts()
        return summary, sum(piece.counts.total for piece in pieces)

    def _of_many_values(self, count: Aggregate) -> Limits | None:
        question = self._question
        keys = zip(map(position, question.query.keys), self.key, strict=False)
        asked = {at: key for at, key in keys if at in question.many}
        if not (columns := {*asked, *count.columns} & question.many.keys()):
            return None
        at = columns.pop()
        if columns or at is None:
            raise question.only_counted(at or 0)
        summary, total = self._summary(count, at, question.many[at])
        if at not in asked:
            return Limits(summary.present, summary.present)
        if (label := question.labels[question.many[at]][asked[at].place]) is None:
            return Limits(*[0 if at in count.columns else total - summary.present] * 2)
        return Limits(fewest := summary.counts.get(label, 0), fewest + summary.error)

    def has_enough_rows(self, aggregate: Aggregate, fewest: int) -> bool:
        count = aggregate.count
        if fewest == 1 or self.limits(count).low >= fewest:
            return True
        return self.limits(count).high >= fewest and self.figure(count).low >= fewest

    def allowed_figure(self, place: int) -> Figure:
        """Return one of the query's figures, with an interval that allows for rows left out."""
        figure, question = self._with_skipped_rows(place), self._question
        if not question.sketch.spec.holdout or math.isnan(figure.value):
            return figure
        return for_whole_table(
            figure, question.query.aggregates[place], self.figure, question.sketch
        )

    def _with_skipped_rows(self, place: int) -> Figure:
        question = self._question
        aggregate, sketch = question.query.aggregates[place], question.sketch
        if not self.has_enough_rows(aggregate, question.options.min_rows):
            return NULL
        if aggregate.function == "distinct":
            figure, aggregate = self._distinct(place), aggregate.count
        else:
            figure = self.figure(aggregate)
        if not sketch.skipped or math.isnan(figure.value):
            return figure
        span, profiles = UNLIMITED, sketch.skipped_profiles.values()
        if (
            aggregate != aggregate.count
            and aggregate.columns
            and profiles
            and not question.is_noisy
        ):
            skipped = Histograms.of(question.pooled.binning, reduce(operator.add, profiles), {})
            span = skipped.extent(aggregate.columns[0])
        return with_unseen_rows(
            figure, aggregate, self.limits(aggregate.count).low, sketch.skipped, span
        )

    def _distinct(self, place: int) -> Figure:
        """Count distinct values. The interval is proved, but for a column of many values."""
        question = self._question
        count, node = question.query.aggregates[place].count, question.query.distinct[place]
        if any(each.many is not None for each in question.groupings):
            raise question.only_counted(next(iter(question.many)))
        names, at = [each.name for each in question.sketch.spec.counted], position(node)
        is_whole = all(piece.condition == ALWAYS for piece in self.pieces(count))
        name = None if at is None else question.scope.columns[at].name
        if (
            at is not None
            and name in names
            and (at in question.many or (is_whole and question.pooled.sums.values))
        ):
            summary, _ = self._summary(count, at, names.index(name))
            value, reach = float(summary.distinct), Z_90 * DISTINCT_ERROR * bool(summary.error)
            value = min(value, most := self.limits(count).high)
            high = min(most, math.ceil(value * (1 + reach)))
            return Figure(value, math.floor(value * (1 - reach)), high)
        grouping = question.distinct[place]
        if grouping.unlisted == ALWAYS and not question.is_noisy:
            raise TaskError(
                "count(DISTINCT) needs a category, a number with few values, or steps such as "
                "floor(x / 10) or date(t). The sketch does not count these values apart."
            )
        value = low = high = 0.0
        for key in (key for key in grouping.keys if key.cell is not None):
            group = Group(question, self.key, all_of([count.where, key.rows]))
            limits = group.limits(COUNT)
            value += limits.low > 0 or (limits.high > 0 and group.figure(COUNT).value >= 1)
            low, high = (
                low + (limits.low > 0),
                high + (limits.high if key.is_other else limits.high > 0),
            )
        if grouping.unlisted != NEVER:
            high += (
                Group(question, self.key, all_of([count.where, grouping.unlisted]))
                .limits(COUNT)
                .high
            )
        rows = self.limits(count)
        return Figure(min(value, rows.high), low, min(high, rows.high))

    def ranges(self, aggregate: Aggregate) -> Ranges:
        """Return where the values of a figure's first argument can lie, if any row is possible."""
        pieces = self.pieces(aggregate)
        if aggregate.formula is None:
            at = aggregate.columns[0]
            return Ranges.joined([counts.values(at, condition) for _, counts, condition in pieces])
        cases = aggregate.formula.cases or (Case(ALWAYS, None, ()),)
        found = [_case_ranges(case, piece) for case, piece in self._by_case(aggregate, cases)]
        return Ranges.joined(found or [Ranges(*np.zeros((4, 0)))])

    def _by_case(self, aggregate: Aggregate, cases: Sequence[Case]) -> list[tuple[Case, Piece]]:
        return [
            (case, piece)
            for case in cases
            for piece in self.pieces(
                Aggregate("count", (), where=all_of([aggregate.where, case.rows]))
            )
        ]

    def proved(self, aggregate: Aggregate) -> Limits:
        """Return limits on a figure, should it not be null."""
        if self._question.is_noisy or not self._question.sketch.is_whole:
            return UNLIMITED
        if aggregate == aggregate.count:
            return self.limits(aggregate)
        if aggregate.function == "distinct" or not self.pieces(aggregate):
            return UNLIMITED
        ranges = self.ranges(aggregate)
        return ranges.limits(aggregate) if len(ranges.most) else UNLIMITED

    def without_decode(self, aggregate: Aggregate) -> Figure | None:
        """Return a figure if it is exact, or a whole column's quantile as `describe` gives it."""
        rows, pieces = self.limits(aggregate.count), self.pieces(aggregate)
        is_of_many = not self._question.is_noisy and self._of_many_values(aggregate.count)
        if aggregate == aggregate.count:
            return Figure(rows.low, *rows) if rows.meet or is_of_many else None
        if is_of_many:
            raise self._question.only_counted(next(iter(self._question.many)))
        if rows.high < aggregate.rows_needed:
            return NULL
        if self._question.is_noisy:
            return None
        ranges = self.ranges(aggregate)
        if not len(ranges.most):
            return NULL
        if rows.low < aggregate.rows_needed:
            return None
        limits = ranges.limits(aggregate)
        if limits.meet:
            return Figure.exact(limits.low)
        if (value := self._from_sums(aggregate, rows)) is not None:
            return Figure.exact(value if math.isnan(value) else limits.clip(value))
        if aggregate.function in ("median", "quantile") and len(pieces) == len(aggregate.columns):
            _, counts, condition = pieces[0]
            if counts.sums.profile and counts.takes_all(aggregate.columns, condition):
                return Figure(ranges.interpolated_quantile(aggregate.share or 0), *limits)
        return None

    def _from_sums(self, aggregate: Aggregate, rows: Limits) -> float | None:
        """Return a figure that the sums or the moments give exactly, if they do."""
        function, formula = aggregate.function, aggregate.formula
        if aggregate.share in (0, 1) and not formula:
            return _extreme(aggregate, self.pieces(aggregate))
        if aggregate.share is not None or not rows.meet:
            return None
        if function not in ("sum", "avg"):
            return None if formula else _from_moments(aggregate, self.pieces(aggregate), rows)
        if formula and not formula.cases:
            return None
        cases = formula.cases or () if formula else [Case(ALWAYS, 0, ((aggregate.columns[0], 1),))]
        pieces = (
            self._by_case(aggregate, cases)
            if formula
            else [(cases[0], p) for p in self.pieces(aggregate)]
        )
        total = 0.0
        for case, (_, counts, condition) in pieces:
            sums = [counts.sum(at, condition) for at, _ in case.terms]
            own = counts.limits(condition)
            if case.constant is None or None in sums or (case.constant and not own.meet):
                return None
            total += case.constant * own.low
            total += sum(f * (s or 0) for s, (_, f) in zip(sums, case.terms, strict=True))
        return total if function == "sum" else total / rows.low

    def figure(self, aggregate: Aggregate) -> Figure:
        if aggregate not in self._figures:
            self._figures[aggregate] = self.without_decode(aggregate) or self._figure(aggregate)
        return self._figures[aggregate]

    def _figure(self, aggregate: Aggregate) -> Figure:
        figure, pieces = self._estimate(aggregate), self.pieces(aggregate)
        if figure.low == figure.high:  # It may yet be null, and equal ends would pass for exact.
            figure = figure._replace(high=math.nextafter(figure.high, math.inf))
        misplaced = math.ceil(sum(counts.misplaced(condition) for _, counts, condition in pieces))
        if not misplaced or math.isnan(figure.value):
            return figure
        rows, span, limits = self.limits(aggregate.count), UNLIMITED, UNLIMITED
        if aggregate == aggregate.count:
            figure, limits = figure._replace(low=figure.low - misplaced), rows
        elif not self._question.is_noisy:
            span, limits = self.ranges(aggregate).span, self.ranges(aggregate).limits(aggregate)
        return Figure(
            *map(limits.clip, with_unseen_rows(figure, aggregate, rows.low, misplaced, span))
        )

    def _from_coreset(
        self, aggregate: Aggregate, pieces: Sequence[Piece], limits: Limits, span: Limits
    ) -> Figure:
        found: Sequence[tuple[Case | None, Piece]] = [(None, piece) for piece in pieces]
        if aggregate.formula and self._question.is_by_case(aggregate):
            found = self._by_case(aggregate, aggregate.formula.cases or ())
        for case, piece in (each for each in found if each not in self._chosen):
            estimator = self._question.estimator(piece.parts)
            rows = estimator.rows_near(tuple(each.rows for each in self.key))
            self._chosen[case, piece] = ChosenRows(estimator, rows, piece.condition, case)
        return estimate([self._chosen[each] for each in found], aggregate, limits, span)

    def _estimate(self, aggregate: Aggregate) -> Figure:
        if aggregate == aggregate.count:
            return self._count(aggregate)
        rows = self.limits(aggregate.count)
        limits, span = self._declared(aggregate)
        if not self._question.is_noisy:
            ranges = self.ranges(aggregate)
            limits, span = ranges.limits(aggregate), ranges.span
        if rows.low < 1 and self.figure(aggregate.count).value < 1:
            return Figure(math.nan, *limits)
        figure = self._from_coreset(aggregate, self.pieces(aggregate), limits, span)
        if math.isnan(figure.value) and rows.low >= aggregate.rows_needed:
            return Figure(limits.clip(_middle(aggregate, self.ranges(aggregate), rows)), *limits)
        return figure

    def _count(self, count: Aggregate) -> Figure:
        limits, is_noisy = self.limits(count), self._question.is_noisy
        known, variance, others = 0.0, 0.0, []
        for piece in self.pieces(count):
            if is_noisy and piece.condition == ALWAYS:
                known, variance = (
                    known + piece.counts.total,
                    variance + piece.counts.sums.noise.count,
                )
            elif not is_noisy and (own := piece.counts.limits(piece.condition)).meet:
                known += own.low
            else:
                others.append(piece)
        rest = Limits(max(0, limits.low - known), limits.high - known)
        value, low, high = (
            self._from_coreset(COUNT, others, rest, UNLIMITED) if others else (0, 0, 0)
        )
        reach = Z_90 * math.sqrt(variance)
        low, high = round(max(0, known + low - reach)), round(known + high + reach)
        if low == high:
            low, high = limits.clip(low - 1), limits.clip(high + 1)
        return Figure(round(known + value), low, high)

    def _declared(self, aggregate: Aggregate) -> tuple[Limits, Limits]:
        """Only declared bounds limit a private release, unless plain rows were merged in."""
        sketch = self._question.sketch
        bounds = sketch.spec.inputs[aggregate.columns[0]].bounds if aggregate.columns else None
        is_clipped = bounds and sketch.privacy and not sketch.privacy.partial
        span = Limits(*bounds) if bounds and is_clipped else UNLIMITED
        special = {"sum": UNLIMITED, "stddev": Limits(0, math.inf), "corr": Limits(-1, 1)}
        return special.get(aggregate.function, span), span


def _case_ranges(case: Case, piece: Piece) -> Ranges:
    _, counts, condition = piece
    each = [counts.values(at, condition).mapped(factor, 0) for at, factor in case.terms]
    if len(each) == 1 or not all(len(ranges.most) for ranges in each):
        return min(each, key=lambda ranges: len(ranges.most)).mapped(1, case.constant or 0)
    ends = np.array(UNLIMITED)
    if case.constant is not None:
        ends = case.constant + np.sum([(0, 0), *(ranges.span for ranges in each)], axis=0)
    return Ranges.of(*np.array([*counts.limits(condition), *ends], float)[:, None])


def _extreme(aggregate: Aggregate, pieces: Sequence[Piece]) -> float | None:
    """Return a minimum or a maximum, if cubes give it."""
    each = [counts.in_cubes(aggregate.columns[0], rest, 1 + HIGHEST) for _, counts, rest in pieces]
    known = np.array([figures for figures in each if figures is not None])
    if len(known) < len(each):
        return None
    return float(known[:, HIGHEST].max() if aggregate.share else known[:, LOWEST].min())


def _from_moments(aggregate: Aggregate, pieces: Sequence[Piece], rows: Limits) -> float | None:
    """Return a deviation or a correlation, if the moments give it exactly."""
    function, columns = aggregate.function, aggregate.columns
    each = [counts.moments(columns, condition) for _, counts, condition in pieces]
    if None in each:
        return None
    scatter = reduce(operator.add, filter(None, each)).scatter
    if function == "stddev":
        return math.sqrt(max(scatter[0, 0], 0) / (rows.low - 1))
    for at in columns:
        span = Ranges.joined([counts.whole_column(at) for _, counts, _ in pieces]).span
        if span.meet:
            return math.nan
    spreads = np.sqrt(np.diag(scatter).clip(0))
    return float(scatter[0, 1] / spreads[0] / spreads[1]) if spreads.all() else math.nan


def _middle(aggregate: Aggregate, ranges: Ranges, rows: Limits) -> float:
    """Guess a figure from the ranges alone, for rows that the coreset lacks."""
    middles = ranges.middles
    if aggregate.function == "corr" or not np.isfinite(middles).all():
        return math.nan
    if aggregate.share is not None:
        return ranges.interpolated_quantile(aggregate.share)
    mean = float(np.average(middles, weights=ranges.most))
    if aggregate.function == "stddev":
        return math.sqrt(np.average((middles - mean) ** 2, weights=ranges.most))
    return mean * rows.low if aggregate.function == "sum" else mean
