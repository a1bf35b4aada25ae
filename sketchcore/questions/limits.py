"""What is proved about a figure, given how many of its rows can lie in each range of values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.questions.conditions import ALWAYS, Condition, Expression


class Case(NamedTuple):
    """Rows in which an expression is a constant plus multiples of columns. None is any value."""

    rows: Condition
    constant: float | None
    terms: tuple[tuple[int, float], ...]


class Arguments(NamedTuple):
    """An aggregate's arguments, and the `cases` of the one, if it can be split into any."""

    operands: tuple[Expression, ...]
    cases: tuple[Case, ...] | None


@dataclass(frozen=True)
class Aggregate:
    """A function of some columns or a formula, over the rows that have them and meet `where`.

    `share` is set for a quantile, as min, median and max are.
    """

    function: str
    columns: tuple[int, ...]
    share: float | None = None
    where: Condition = ALWAYS
    formula: Arguments | None = None

    @property
    def count(self) -> Aggregate:
        """The count of the rows that it rests on."""
        return Aggregate("count", self.columns, where=self.where)

    @property
    def rows_needed(self) -> int:
        """With fewer rows than this, it is null."""
        return 2 if self.function in ("stddev", "corr") else 1


COUNT = Aggregate("count", ())


class Limits(NamedTuple):
    """The least and the most that a figure can be."""

    low: float
    high: float

    @property
    def meet(self) -> bool:
        return self.low == self.high

    def clip(self, value: float) -> float:
        return min(max(value, self.low), self.high)


UNLIMITED = Limits(-math.inf, math.inf)


class Figure(NamedTuple):
    """A value and its interval, whose ends are equal only if it is exact. NaN is SQL's null."""

    value: float
    low: float
    high: float

    @classmethod
    def exact(cls, value: float) -> Figure:
        return cls(value, value, value)


NULL = Figure.exact(math.nan)


def with_unseen_rows(
    figure: Figure, aggregate: Aggregate, rows: float, unseen: int, span: Limits
) -> Figure:
    """Widen a figure of at least `rows` rows, to allow for `unseen` more with values in `span`."""
    value, low, high = figure
    if aggregate.function == "count":
        return Figure(value, low, high + unseen)
    if span.low > span.high:  # None of them has a value.
        return figure
    if aggregate.function == "sum":
        return Figure(value, low + unseen * min(span.low, 0), high + unseen * max(span.high, 0))
    if aggregate.function in ("stddev", "corr"):
        return Figure(value, *((0, math.inf) if aggregate.function == "stddev" else (-1, 1)))
    lowest, highest = min(low, span.low), max(high, span.high)
    if aggregate.function == "avg":
        share = unseen / (rows + unseen)
        return Figure(value, _between(lowest, low, 1 - share), _between(highest, high, 1 - share))
    return Figure(
        value, low if aggregate.share == 1 else lowest, high if aggregate.share == 0 else highest
    )


@dataclass(frozen=True)
class Ranges:
    """Ranges of one number, each with the fewest and the most selected rows that it can hold.

    The ranges may overlap, but no row is in two of them.
    """

    fewest: Floats
    most: Floats
    floors: Floats
    ceilings: Floats

    @classmethod
    def of(cls, fewest: Floats, most: Floats, floors: Floats, ceilings: Floats) -> Ranges:
        """Return those that can hold a row."""
        return cls(*(each[most > 0] for each in (fewest, most, floors, ceilings)))

    @classmethod
    def joined(cls, several: Sequence[Ranges]) -> Ranges:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(each, name) for each in several]) for name in names))

    def mapped(self, factor: float, shift: float) -> Ranges:
        """Return the ranges of a multiple of the number, plus a constant."""
        ends = np.array([self.floors, self.ceilings])
        ends = np.sort(ends * factor if factor else np.zeros_like(ends), axis=0) + shift
        return Ranges(self.fewest, self.most, *ends)

    @property
    def are_counted(self) -> bool:
        return np.array_equal(self.fewest, self.most)

    @property
    def span(self) -> Limits:
        return Limits(float(self.floors.min()), float(self.ceilings.max()))

    @property
    def middles(self) -> Floats:
        """The middle of each range or, if it is open on one side, its other end."""
        floors, ceilings = self.closed_ends()
        return floors / 2 + ceilings / 2

    def closed_ends(self) -> tuple[Floats, Floats]:
        """With no end at all, both are NaN."""
        floors, ceilings = (np.where(np.isinf(e), np.nan, e) for e in (self.floors, self.ceilings))
        return np.fmin(floors, ceilings), np.fmax(floors, ceilings)

    def limits(self, aggregate: Aggregate) -> Limits:
        """Return the limits of a figure other than a count, provided that it is not null."""
        if aggregate.function == "corr":
            return Limits(-1.0, 1.0)
        if aggregate.function == "stddev":
            return self._deviation()
        mirrored = Ranges(self.fewest, self.most, -self.ceilings, -self.floors)
        if aggregate.share is not None:
            low = self._lowest_quantile(aggregate.share, mirrored=False)
            high = -mirrored._lowest_quantile(aggregate.share, mirrored=True)
        elif aggregate.function == "sum":
            low, high = self._lowest_sum(), -mirrored._lowest_sum()
        else:
            low, high = self._lowest_mean(), -mirrored._lowest_mean()
        if self.are_counted and np.array_equal(self.floors, self.ceilings):
            return Limits(low, low)  # The two may have been rounded differently.
        return Limits(low, max(low, high + 0.0))

    def interpolated_quantile(self, share: float) -> float:
        """Estimate a quantile of counted ranges, as if the values were even within each."""
        order = np.lexsort((self.ceilings, self.floors))
        counts = self.most[order]
        ends = np.cumsum(counts)
        position = share * (ends[-1] - 1)
        ranks = np.array([math.floor(position), math.ceil(position)])
        at = np.searchsorted(ends, ranks, "right").clip(max=len(ends) - 1)
        low, high = (end[order][at] for end in self.closed_ends())
        within = (ranks - ends[at] + counts[at] + 1) / (counts[at] + 1)
        first, second = map(_between, low, high, within)
        return _between(first, second, position % 1)

    def _lowest_quantile(self, share: float, *, mirrored: bool) -> float:
        """Put each value on its floor, and as many rows low and as few high as there can be."""
        order = np.argsort(self.floors)
        floors, through = self.floors[order], np.cumsum(self.most[order])
        above = self.fewest.sum() - np.cumsum(self.fewest[order])
        last_rank = through + above - 1
        position = last_rank - share * last_rank if mirrored else share * last_rank
        at = int(np.argmax(through > position))
        if not self.are_counted:
            return float(floors[at])
        following = floors[np.argmax(through > np.ceil(position))]
        if mirrored:  # The same operations as on the other side, so the same rounding.
            return -_between(-following, -floors[at], share * last_rank[0] % 1)
        return _between(floors[at], following, position[0] % 1)

    def _lowest_sum(self) -> float:
        counts = np.where(self.floors < 0, self.most, self.fewest)
        with np.errstate(over="ignore"):
            return float(counts @ self.floors)

    @np.errstate(invalid="ignore")  # With ln(0) among the values, there is no mean.
    def _lowest_mean(self) -> float:
        """The lowest mean has every row that it can below some value, and none that it need not."""
        if self.floors.min() == -math.inf or np.ptp(self.floors) == 0:
            return float(self.floors.min())
        order = np.argsort(self.floors)
        spare = (self.most - self.fewest)[order]
        sums = self.fewest @ self.floors + np.cumsum(np.append(0, spare * self.floors[order]))
        counts = self.fewest.sum() + np.cumsum(np.append(0, spare))
        return float(np.min(sums[counts > 0] / counts[counts > 0]))

    def _deviation(self) -> Limits:
        count, (low, high) = self.most.sum(), self.span
        if low < high and self.are_counted and np.array_equal(self.floors, self.ceilings):
            gaps = self.floors - self.most @ self.floors / count
            deviation = math.sqrt(self.most @ gaps**2 / (count - 1))
            return Limits(deviation, deviation)
        fewest = max(2.0, self.fewest.sum())
        return Limits(0.0, (high - low) / 2 * math.sqrt(fewest / (fewest - 1)))


def _between(first: float, second: float, part: float) -> float:
    """Interpolate, where either end may be infinite."""
    if not part or first == second or math.isinf(first):
        return float(first)
    return float(first + (second - first) * part)
