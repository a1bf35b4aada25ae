"""Each group's figures: exact where the sums allow, and otherwise from the coreset."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial, reduce
from itertools import product

import numpy as np

from sketchcore.arrays import Integers, were_float32
from sketchcore.decoding import Z_90
from sketchcore.errors import TaskError
from sketchcore.questions.conditions import (
    ALWAYS,
    NEVER,
    YES,
    Condition,
    PairTest,
    all_of,
    columns_in,
    equals,
    evaluate,
    given,
    is_present,
    tests_in,
)
from sketchcore.questions.constants import level_values, past_exact_integers, rank
from sketchcore.questions.counts import Counts, Histograms
from sketchcore.questions.estimates import ChosenRows, CoresetRows, Estimator
from sketchcore.questions.limits import (
    NULL,
    UNLIMITED,
    Aggregate,
    Figure,
    Limits,
    Ranges,
    with_unseen_rows,
)
from sketchcore.questions.reporting import QuestionOptions
from sketchcore.questions.sql import parse
from sketchcore.sketching import EXACT_INTEGERS, MISSING, Column, Sketch

MAX_ANSWER_GROUPS = 5000
_ONLY_COUNTED = "it has too many values, of which `describe` gives the number and the commonest"

# A group's value in each column of GROUP BY: a number, the place of a level, or None for null.
Key = tuple[float | None, ...]
# The sums of some values of `by`, and what a condition asks of their rows.
Piece = tuple[Counts, Condition]


def _is_single(sketch: Sketch, at: int) -> bool:
    """Say whether a number's edges or ends show that its values were float32."""
    binning, profile = sketch.spec.binning, sketch.pooled.profile
    if binning is None:
        return False
    extent = profile.extent if profile else None
    if extent is not None and were_float32(extent[:, binning.numbers.index(at)]):
        return True
    return were_float32(np.array(binning.layout.bins[at].edges))


class SketchQuery:
    """One query on one sketch. `by` is a category that comes after the spec's columns."""

    def __init__(self, sketch: Sketch, sql: str, options: QuestionOptions) -> None:
        spec = sketch.spec
        self.sketch, self.options, self.by = sketch, options, len(spec.inputs)
        self.columns = list(spec.inputs)
        if spec.by is not None:
            self.columns.append(
                Column(name=spec.by, levels=tuple(sketch.parts), level_type=spec.by_type)
            )
        self.query = parse(
            sql,
            self.columns,
            cache(partial(_is_single, sketch)),
            spec.left_out | dict.fromkeys((c.name for c in spec.counted), _ONLY_COUNTED),
        )
        self.pooled = Counts(spec, sketch.pooled)
        self.is_noisy = bool(sketch.pooled.noise)
        counted = {at for aggregate in self.query.aggregates for at in aggregate.columns}
        self.is_grouped = self.by in {*self.query.keys, *columns_in(self.query.where), *counted}
        for test in tests_in(self.query.where):
            if isinstance(test, PairTest) and self._is_rounded(test.first):
                raise past_exact_integers(self.columns[test.first])
        self.counts_of, self.key_values = cache(self._counts_of), cache(self._key_values)
        self.guessed_keys: list[str] = []  # Columns some of whose groups come from the coreset.

    @property
    def is_decoded(self) -> bool:
        return "estimator" in vars(self)

    def _is_rounded(self, at: int) -> bool:
        """Say whether a number has integers that floats do not tell apart."""
        column = self.columns[at]
        sizes = [abs(each) for each in (*self.pooled.extent(at), column.centre)]
        return column.integer and any(EXACT_INTEGERS <= size < 2**64 for size in sizes)

    @classmethod
    def of(cls, sketch: Sketch, sql: str, options: QuestionOptions) -> SketchQuery:
        """Ask it of the sketch less its times, unless it names one."""
        question = cls(sketch, sql, options)
        query = question.query
        used = {
            *query.keys,
            *columns_in(query.where),
            *(at for a in query.aggregates for at in a.columns),
        }
        serving = sketch.serving(question.columns[at].name for at in used)
        return question if serving is sketch else cls(serving, sql, options)

    def _counts_of(self, groups: tuple[int, ...]) -> Counts:
        parts = list(self.sketch.parts.values())
        if len(groups) == len(parts):
            return self.pooled
        return Counts(self.sketch.spec, reduce(operator.add, (parts[at] for at in groups)))

    def pieces(self, condition: Condition) -> list[Piece]:
        """Split a condition by `by`. Groups of which it asks the same are taken together."""
        if not self.is_grouped:
            return [(self.pooled, condition)]
        groups = defaultdict(list)
        for group in range(len(self.sketch.parts)):
            groups[given(condition, self.by, group)].append(group)
        groups.pop(NEVER, None)
        return [(self.counts_of(tuple(each)), rest) for rest, each in groups.items()]

    def skipped_span(self, at: int) -> Limits:
        """Return limits on a number's values in the skipped rows."""
        binning, profiles = self.pooled.binning, self.sketch.skipped_profiles.values()
        if not profiles or self.is_noisy:
            return UNLIMITED
        return Histograms.of(binning, reduce(operator.add, profiles), {}).extent(at)

    def may_have_rows(self, condition: Condition) -> bool:
        pieces = self.pieces(condition)
        return any(self.is_noisy or counts.limits(rest).high for counts, rest in pieces)

    @cached_property
    def estimator(self) -> Estimator:
        query = self.query
        rows = CoresetRows.of(self.sketch, grouped=self.is_grouped, seed=self.options.seed)
        groups = [self.pooled]
        if self.is_grouped:
            groups = [self.counts_of((at,)) for at in range(len(self.sketch.parts))]
        measured = (at for aggregate in query.aggregates for at in aggregate.columns)
        columns = {*query.keys, *columns_in(query.where), *measured} - {self.by}
        return Estimator(rows, self.pooled, groups, sorted(columns))

    def groups(self) -> Iterator[Key]:
        """Return the keys that may have rows, in order. With no GROUP BY, the one key is ()."""
        values = [self.key_values(at) for at in self.query.keys]
        if (count := math.prod(map(len, values))) > MAX_ANSWER_GROUPS:
            raise TaskError(
                f"GROUP BY would make up to {count:,} groups, and the limit is "
                f"{MAX_ANSWER_GROUPS:,}. Narrow its columns with WHERE, or group by another."
            )
        return product(*values)

    def _key_values(self, at: int) -> list[float | None]:
        """Return the values that a column of GROUP BY can have in the selected rows, in order."""
        column, where = self.columns[at], self.query.where
        values: list[float]
        if column.levels is not None:
            ranks = {
                place: (isinstance(value, str), rank(value))
                for place, value in enumerate(level_values(column))
                if value is not None
            }
            values = [*sorted(ranks, key=ranks.__getitem__), len(column.levels)]
        elif self._is_rounded(at):
            raise past_exact_integers(column)
        else:
            values = self._whole_numbers(at)
        if len(values) > MAX_ANSWER_GROUPS:
            return list(values)
        tests = {value: equals(at, value, column.levels) for value in [*values, None]}
        return [value for value, test in tests.items() if self.may_have_rows(all_of([where, test]))]

    def _whole_numbers(self, at: int) -> list[float]:
        """Return the values that have bins of their own and, if others can occur, the coreset's."""
        where, values = self.query.where, np.array(self.pooled.binning.layout.bins[at].edges)
        if not self.is_noisy:
            ranges = [counts.values(at, rest) for counts, rest in self.pieces(where)]
            floors, ceilings = (each[:-1] for each in self.pooled.ends(at))
            in_use = self.pooled.histogram(at)[:-1] > 0
            values = floors[in_use & (floors == ceilings)]
            for each in ranges:
                values = np.append(values, each.floors[each.floors == each.ceilings])
            unresolved = in_use & (floors < ceilings)
            if not any(
                (unresolved & (floors < high) & (ceilings > low)).any()
                for each in ranges
                for low, high in zip(each.floors, each.ceilings, strict=True)
                if low < high
            ):
                return sorted(set(values.tolist()))
        self.guessed_keys.append(self.columns[at].name)
        coreset = self.estimator.rows
        rows = np.arange(len(coreset.weights))
        truth = np.broadcast_to(evaluate(where, lambda test: coreset.truth(test, rows)), rows.shape)
        decoded = coreset.numbers[at][truth == YES]
        return sorted({*values.tolist(), *decoded[~np.isnan(decoded)].tolist()})

    def rows_of(self, key: Key) -> Integers:
        """Return the coreset's rows that lie in the same fine bins as a group."""
        bins = []
        for at, value in zip(self.query.keys, key, strict=True):
            if value is None:
                bins.append(self._missing_bin(at))
            elif self.columns[at].levels is None:
                bins.append(int(self.pooled.binning.layout.bins[at].locate(np.array(value))))
            else:
                bins.append(int(value))
        return self._rows_by_bins.get(tuple(bins), np.arange(0))

    def _missing_bin(self, at: int) -> int:
        if at != self.by:
            return len(self.pooled.histogram(at)) - 1
        return [*self.sketch.parts, MISSING].index(MISSING)

    @cached_property
    def _rows_by_bins(self) -> dict[tuple[int, ...], Integers]:
        codes = self.estimator.rows.codes[list(self.query.keys)]
        if not len(codes):
            return {(): np.arange(codes.shape[1])}
        order = np.lexsort(codes)
        starts = np.flatnonzero(np.diff(codes[:, order]).any(axis=0)) + 1
        return {tuple(codes[:, rows[0]].tolist()): rows for rows in np.split(order, starts)}


class Group:
    """The figures of one row of the answer."""

    def __init__(self, question: SketchQuery, key: Key, also: Condition = ALWAYS) -> None:
        self._question, self._key = question, key
        columns = question.columns
        keys = zip(question.query.keys, key, strict=True)
        tests = (equals(at, value, columns[at].levels) for at, value in keys)
        self._condition = all_of([question.query.where, also, *tests])
        self.figure, self._pieces = cache(self._figure), cache(self._pieces_with)

    def _pieces_with(self, columns: tuple[int, ...]) -> list[Piece]:
        """Return the pieces that can hold a selected row which has all of these columns."""
        question = self._question
        present = (is_present(at, question.columns[at].levels) for at in columns)
        return [
            (counts, condition)
            for counts, condition in question.pieces(all_of([self._condition, *present]))
            if question.is_noisy or counts.limits(condition).high
        ]

    def limits(self, count: Aggregate) -> Limits:
        pieces = self._pieces(count.columns)
        if self._question.is_noisy:
            return Limits(0, math.inf if pieces else 0)
        each = [counts.limits(condition) for counts, condition in pieces]
        return Limits(sum(limits.low for limits in each), sum(limits.high for limits in each))

    def has_enough_rows(self, aggregate: Aggregate) -> bool:
        count, fewest = aggregate.count, self._question.options.min_rows
        if fewest == 1 or self.limits(count).low >= fewest:
            return True
        return self.limits(count).high >= fewest and self.figure(count).low >= fewest

    def allowed_figure(self, aggregate: Aggregate) -> Figure:
        """Return a figure whose interval allows for any of the skipped rows."""
        if not self.has_enough_rows(aggregate):
            return NULL
        figure, sketch = self.figure(aggregate), self._question.sketch
        if not sketch.skipped or math.isnan(figure.value):
            return figure
        span = UNLIMITED
        if aggregate != aggregate.count:
            span = self._question.skipped_span(aggregate.columns[0])
        return with_unseen_rows(
            figure, aggregate, self.limits(aggregate.count).low, sketch.skipped, span
        )

    @cached_property
    def _selection(self) -> ChosenRows:
        question = self._question
        return ChosenRows(question.estimator, question.rows_of(self._key), self._condition)

    def ranges(self, aggregate: Aggregate) -> Ranges:
        """Return where the values of a figure's first column can lie. Some row must be possible."""
        at, pieces = aggregate.columns[0], self._pieces(aggregate.columns)
        return Ranges.joined([counts.values(at, condition) for counts, condition in pieces])

    def without_decode(self, aggregate: Aggregate) -> Figure | None:
        """Return a figure if it is exact, or a whole column's quantile as `describe` gives it."""
        rows, pieces = self.limits(aggregate.count), self._pieces(aggregate.columns)
        if aggregate == aggregate.count:
            return Figure.exact(rows.low) if rows.meet else None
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
        if (value := _from_sums(aggregate, pieces, rows)) is not None:
            return Figure.exact(value if math.isnan(value) else limits.clip(value))
        if aggregate.function in ("median", "quantile") and len(pieces) == 1:
            counts, condition = pieces[0]
            if counts.sums.profile and counts.takes_all(aggregate.columns, condition):
                return Figure(ranges.interpolated_quantile(aggregate.share or 0), *limits)
        return None

    def _figure(self, aggregate: Aggregate) -> Figure:
        if figure := self.without_decode(aggregate):
            return figure
        question = self._question
        if aggregate.columns == (question.by,):
            present = is_present(question.by, question.columns[question.by].levels)
            return Group(question, self._key, present).figure(Aggregate("count", ()))
        figure = self._estimate(aggregate)
        pieces = self._pieces(aggregate.columns)
        misplaced = math.ceil(sum(counts.misplaced(condition) for counts, condition in pieces))
        if not misplaced or math.isnan(figure.value):
            return figure
        rows, span, limits = self.limits(aggregate.count), UNLIMITED, UNLIMITED
        if aggregate == aggregate.count:
            figure, limits = figure._replace(low=figure.low - misplaced), rows
        elif not question.is_noisy:
            span, limits = self.ranges(aggregate).span, self.ranges(aggregate).limits(aggregate)
        return Figure(
            *map(limits.clip, with_unseen_rows(figure, aggregate, rows.low, misplaced, span))
        )

    def _estimate(self, aggregate: Aggregate) -> Figure:
        if aggregate == aggregate.count:
            return self._count(aggregate)
        if self._question.is_noisy:
            return self._noisy(aggregate)
        ranges, rows = self.ranges(aggregate), self.limits(aggregate.count)
        limits = ranges.limits(aggregate)
        figure = self._selection.figure(aggregate, limits, ranges.span)
        if math.isnan(figure.value) and rows.low >= aggregate.rows_needed:
            return Figure(limits.clip(_middle(aggregate, ranges, rows)), *limits)
        return figure

    def _count(self, count: Aggregate) -> Figure:
        limits, pieces = self.limits(count), self._pieces(count.columns)
        if self._question.is_noisy and all(condition == ALWAYS for _, condition in pieces):
            value = sum(counts.total for counts, _ in pieces)
            reach = Z_90 * math.sqrt(sum(counts.sums.noise.count for counts, _ in pieces))
            low, high = max(0, value - reach), value + reach
        else:
            value, low, high = self._selection.figure(count, limits, UNLIMITED)
        low, high = round(low), round(high)
        if low == high:
            low, high = limits.clip(low - 1), limits.clip(high + 1)
        return Figure(round(value), low, high)

    def _noisy(self, aggregate: Aggregate) -> Figure:
        """Only declared bounds limit a private release, unless plain rows were merged in."""
        sketch = self._question.sketch
        bounds = sketch.spec.inputs[aggregate.columns[0]].bounds
        is_clipped = bounds and sketch.privacy and not sketch.privacy.partial
        span = Limits(*bounds) if bounds and is_clipped else UNLIMITED
        special = {"sum": UNLIMITED, "stddev": Limits(0, math.inf), "corr": Limits(-1, 1)}
        return self._selection.figure(aggregate, special.get(aggregate.function, span), span)


def _from_sums(aggregate: Aggregate, pieces: Sequence[Piece], rows: Limits) -> float | None:
    """Return a figure that the sums or the moments give exactly, if they do."""
    function, columns = aggregate.function, aggregate.columns
    if aggregate.share is not None or not rows.meet:
        return None
    if function in ("sum", "avg"):
        sums = [counts.sum(columns[0], condition) for counts, condition in pieces]
        if None in sums:
            return None
        total = sum(each or 0.0 for each in sums)
        return total if function == "sum" else total / rows.low
    if not all(counts.takes_all(columns, condition) for counts, condition in pieces):
        return None
    each = [counts.column_moments(columns, int(counts.limits(rest).low)) for counts, rest in pieces]
    if None in each:
        return None
    scatter = reduce(operator.add, filter(None, each)).scatter
    if function == "stddev":
        return math.sqrt(max(scatter[0, 0], 0) / (rows.low - 1))
    for at in columns:
        span = Ranges.joined([counts.whole_column(at) for counts, _ in pieces]).span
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
