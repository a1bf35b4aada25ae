"""Conditions on a row, and whether they hold for a value, a bin or a cell.

A condition stands for the rows where SQL finds it true, so SQL's third value has no place here.
`MAYBE` is something else: a bin or cell that has room for rows of both kinds. With the three in
this order, AND is the minimum and OR the maximum. Columns are given by their positions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching import MISSING

NO, MAYBE, YES = 0, 1, 2


@dataclass(frozen=True)
class ValueTest:
    """A condition on one column. `truth` has an entry for each region, of which null is the last.

    A number's regions are its `points` and the open intervals around them, in order. A category's
    are its levels and then its other values.
    """

    column: int
    truth: tuple[int, ...]
    points: tuple[float, ...] = ()

    def locate(self, values: Floats) -> Integers:
        """Return the region of each number."""
        below, through = (np.searchsorted(self.points, values, side) for side in ("left", "right"))
        return np.where(np.isnan(values), len(self.truth) - 1, below + through)

    def across(self, floors: Floats, ceilings: Floats) -> Integers:
        """Return the truth over each closed range of numbers."""
        first, last = self.locate(floors), self.locate(ceilings)
        truth = np.array(self.truth)
        changes = np.cumsum(np.diff(truth, prepend=truth[0]) != 0)
        return np.where(changes[first] == changes[last], truth[first], MAYBE)

    def at_points(self, points: tuple[float, ...]) -> Integers:
        """Return the truth on the regions of more points, among which are its own."""
        if points == self.points:
            return np.array(self.truth)
        after = 2 * np.searchsorted(self.points, points, "right")
        regions = np.column_stack([self.locate(np.array(points)), after]).ravel()
        return np.array(self.truth)[[0, *regions, -1]]


@dataclass(frozen=True)
class PairTest:
    """A comparison of two numbers. `truth` is for a < b, a = b, a > b, and a null in either."""

    first: int
    second: int
    truth: tuple[int, ...]


@dataclass(frozen=True)
class Expression:
    """Checked SQL, in which the column at position 3 is called c3."""

    sql: str
    columns: tuple[int, ...]


@dataclass(frozen=True)
class RowTest:
    """A test that only rows can settle. `truth` is for an expression that has a value, or not."""

    expression: Expression
    value: object
    truth: tuple[int, ...] = (YES, NO)


@dataclass(frozen=True)
class AllOf:
    parts: tuple[Condition, ...]


@dataclass(frozen=True)
class AnyOf:
    parts: tuple[Condition, ...]


Test = ValueTest | PairTest | RowTest
Condition = Test | AllOf | AnyOf
ALWAYS, NEVER = AllOf(()), AnyOf(())
UNKNOWN = RowTest(Expression("", ()), None, (MAYBE, MAYBE))  # Not even rows settle it.


def all_of(conditions: Iterable[Condition]) -> Condition:
    """Return the conjunction, flattened, with one test for each column."""
    parts: dict[object, Condition] = {}
    for part in (part for condition in conditions for part in conjuncts(condition)):
        key = part.column if isinstance(part, ValueTest) else part
        earlier = parts.get(key)
        if isinstance(part, ValueTest) and isinstance(earlier, ValueTest):
            points = tuple(sorted({*part.points, *earlier.points}))
            truth = np.minimum(part.at_points(points), earlier.at_points(points))
            part = ValueTest(part.column, tuple(truth.tolist()), points)
        parts[key] = part
    if NEVER in parts:
        return NEVER
    return next(iter(parts.values())) if len(parts) == 1 else AllOf(tuple(parts.values()))


def any_of(conditions: Iterable[Condition]) -> Condition:
    """Return the disjunction, flattened, with one test for each column."""
    return complement(all_of(map(complement, conditions)))


def complement(condition: Condition) -> Condition:
    """Return the condition for all other rows. Unlike SQL's NOT, that takes in the nulls."""
    if isinstance(condition, Test):
        return replace(condition, truth=tuple(YES - each for each in condition.truth))
    parts = tuple(map(complement, condition.parts))
    return AnyOf(parts) if isinstance(condition, AllOf) else AllOf(parts)


def conjuncts(condition: Condition) -> tuple[Condition, ...]:
    return condition.parts if isinstance(condition, AllOf) else (condition,)


def tests_in(condition: Condition) -> Iterator[Test]:
    if isinstance(condition, Test):
        yield condition
    else:
        for part in condition.parts:
            yield from tests_in(part)


def columns_in(condition: Condition) -> set[int]:
    if isinstance(condition, ValueTest):
        return {condition.column}
    if isinstance(condition, PairTest):
        return {condition.first, condition.second}
    if isinstance(condition, RowTest):
        return set(condition.expression.columns)
    return {column for part in condition.parts for column in columns_in(part)}


def given(condition: Condition, settled: Mapping[Test, int | Test]) -> Condition:
    """Return what is left of a condition once some tests have a truth, or a test in their place."""
    if isinstance(condition, AllOf | AnyOf):
        parts = (given(part, settled) for part in condition.parts)
        return all_of(parts) if isinstance(condition, AllOf) else any_of(parts)
    found = settled.get(condition, condition)
    return (ALWAYS if found == YES else NEVER) if isinstance(found, int) else found


def evaluate(condition: Condition, truth_of: Callable[[Test], Integers]) -> Integers:
    """Return a condition's truth from that of its tests, whose shapes must broadcast."""
    if isinstance(condition, Test):
        return truth_of(condition)
    truths = (evaluate(part, truth_of) for part in condition.parts)
    if isinstance(condition, AllOf):
        return reduce(np.minimum, truths, np.array(YES))
    return reduce(np.maximum, truths, np.array(NO))


def compare_ranges(
    test: PairTest, first: tuple[Floats, Floats], second: tuple[Floats, Floats]
) -> Integers:
    """Return the truth for two numbers that lie in closed ranges. A null's ends are NaN."""
    (a_low, a_high), (b_low, b_high) = first, second
    outcomes = (
        a_low < b_high,
        (a_low <= b_high) & (b_low <= a_high),
        a_high > b_low,
        np.isnan(a_low) | np.isnan(b_low),
    )
    can_hold, can_fail = np.zeros((2, *outcomes[0].shape), bool)
    for possible, truth in zip(outcomes, test.truth, strict=True):
        if truth == YES:
            can_hold |= possible
        else:
            can_fail |= possible
    return np.where(can_hold, np.where(can_fail, MAYBE, YES), NO)


def is_present(column: int, levels: tuple[str, ...] | None = None) -> ValueTest:
    """Return the test IS NOT NULL, for a number or for a category with these levels."""
    truth = (NO if level == MISSING else YES for level in levels or ())  # As in the groups of `by`.
    return ValueTest(column, (*truth, YES, NO))


def equals(column: int, key: float | None, levels: tuple[str, ...] | None = None) -> Condition:
    """Return the test for one number, for one region of a category, or for null."""
    if key is None:
        return complement(is_present(column, levels))
    if levels is None:
        return ValueTest(column, (NO, YES, NO, NO), (key,))
    return ValueTest(column, tuple(YES if at == key else NO for at in range(len(levels) + 2)))
