"""The cubes that make some queries exact, for a spec that is being made."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from sketchcore.arrays import Floats, were_float32
from sketchcore.errors import Option, SketchWarning, SpecError, TaskError
from sketchcore.questions.conditions import (
    Condition,
    ValueTest,
    all_of,
    conjuncts,
    is_present,
    tests_in,
)
from sketchcore.questions.expressions import Scope, columns_of
from sketchcore.questions.limits import Aggregate, Limits
from sketchcore.questions.predicates import position
from sketchcore.questions.sql import Query, parse
from sketchcore.questions.strata import Strata, Stratum
from sketchcore.sketching import (
    CELL_BITS,
    MAX_KEY_EDGES,
    Column,
    Cube,
    CubeKey,
    Spec,
    number_place,
)
from sketchcore.tables import Block

# A cube of more cells than this must be one that the pilot shows to have several rows in each.
FEW_CELLS, ROWS_A_CELL = 2000, 3
MOST_DECLARED_CELLS = 200_000  # With no pilot, any cell may come to be filled.


class _Inexact(TaskError):
    """Why no cube makes a figure exact."""


def cubes_for(questions: Sequence[str], spec: Spec, pilot: Block | None) -> list[Cube]:
    """Return the cubes that some queries need, and warn of each figure that none can give."""
    planner, cubes = _Planner(spec, pilot), []
    for sql in questions:
        named = f'The question "{" ".join(sql.split())[:80]}"'
        try:
            query = parse(sql, planner.scope, spec.left_out)
        except TaskError as error:
            raise SpecError(f"{named} cannot be asked. ", *error.args) from None
        reasons = {}
        for place in range(max(1, len(query.aggregates))):
            try:
                cubes += planner.cubes(query, place)
            except _Inexact as reason:
                reasons[str(reason)] = reason.args
        for parts in reasons.values():
            warnings.warn(SketchWarning(f"{named} will not be exact: ", *parts), stacklevel=4)
    return cubes


class _Planner:
    """After the spec's columns come those of many values, and then those that part the sums."""

    def __init__(self, spec: Spec, pilot: Block | None) -> None:
        self._spec, self._pilot, self._bins = spec, pilot, spec.bins.layout.bins
        counted = (each for each in spec.counted if each.name not in spec.columns)
        columns = [*spec.inputs]
        columns += [Column(name=c.name, levels=(), level_type=c.level_type) for c in counted]
        self._many = range(len(spec.inputs), len(columns))
        if spec.by is not None:
            columns.append(Column(name=spec.by, levels=spec.groups or (), level_type=spec.by_type))
        anywhere = [Stratum("", 0, 1, NotImplementedError)]  # type: ignore[arg-type]
        columns += Strata(anywhere, anywhere).columns([column.name for column in columns])
        self._values = cache(self._every_value)
        self.scope = Scope(columns, self._extent, self._binned_values, self._is_single)

    def _is_single(self, at: int) -> bool:
        return at < len(self._bins) and were_float32(np.array(self._bins[at].edges))

    def _extent(self, at: int) -> Limits:
        """Return the range that a number's bins were made for, with as much again on each side."""
        if at >= len(self._bins):
            return Limits(0, 1)
        column = self._spec.inputs[at]
        low, high = self._bins[at].reach(column)
        spare = 0 if column.bounds else high - low
        return Limits(max(low - spare, 0) if low >= 0 else low - spare, high + spare)

    def _binned_values(self, at: int) -> Floats | None:
        """Return a number's edges, if the pilot has no other value."""
        if self._pilot is None or at >= len(self._bins):
            return None
        values = self._pilot.numbers[:, number_place(self._spec.inputs, at)]
        edges = np.array(self._bins[at].edges)
        return edges if np.isin(values[np.isfinite(values)], edges).all() else None

    def _every_value(self, at: int) -> list[float]:
        """Return edges on which all of a number's values lie."""
        column, (low, high) = self._spec.inputs[at], self._extent(at)
        step = 86_400 if column.is_time and column.time and column.time.kind == "date" else 1
        is_whole = step > 1 or (column.integer and not column.is_time)
        if is_whole and high - low < step * (MAX_KEY_EDGES - 2) and max(-low, high) < 2**52:
            return [float(step * k) for k in range(int(low // step), int(high // step) + 2)]
        if (edges := self._binned_values(at)) is not None:
            return list(edges.tolist())
        raise _Inexact(
            f'"{column.name}" has too many values to count each. Ask for steps of it, such as '
            f"floor({column.name} / 10), or make the spec with ",
            Option("categories", column.name),
            ".",
        )

    def _tests_of_key(self, node: Any) -> Iterator[ValueTest]:
        """Yield tests whose points tell the values of an expression apart."""
        if (at := position(node)) is not None:
            is_number = at < len(self._bins) and self.scope.columns[at].levels is None
            yield ValueTest(at, (), tuple(self._values(at)) if is_number else ())
        elif outcomes := self.scope.outcomes(node):
            yield from (ValueTest(at, (), points) for at, points in outcomes.axes)
        else:
            for at in columns_of(node):
                yield ValueTest(
                    at, (), tuple(self._values(at)) if at in self._spec.bins.numbers else ()
                )

    def cubes(self, query: Query, place: int) -> list[Cube]:
        """Return the cube that one of a query's aggregates needs, if it needs any."""
        aggregate = query.aggregates[place] if query.aggregates else Aggregate("count", ())
        function, formula = aggregate.function, aggregate.formula
        nodes = [*query.keys, *([query.distinct[place]] if place in query.distinct else [])]
        tests = [test for node in nodes for test in self._tests_of_key(node)]
        conditions = [all_of([query.where, aggregate.where])]
        numbers, depth = list(aggregate.columns), 2
        if formula:
            cases = formula.cases or ()
            if function not in ("sum", "avg") or not cases:
                raise _Inexact(
                    f"it takes {function} of an expression, and only sums and averages of sums of "
                    "columns are kept. Add the expression to the table as a column."
                )
            conditions += [case.rows for case in cases]
            numbers = [at for case in cases for at, _ in case.terms]
        elif function == "corr" or (function == "count" and numbers):
            tests, numbers = tests + [ValueTest(at, ()) for at in numbers], []
        elif function == "stddev":
            depth = 3
        elif aggregate.share in (0, 1) and self._spec.extremes:
            depth = 5
        elif aggregate.share is not None:
            tests, numbers = (
                [*tests, ValueTest(numbers[0], (), tuple(self._values(numbers[0])))],
                [],
            )
        edges = self._edges(tests, conditions, numbers)
        if function == "corr":
            if edges.keys() - set(aggregate.columns) or any(edges.values()):
                raise _Inexact(
                    "a correlation is kept only for whole groups, sites and periods. Make the spec "
                    "with ",
                    Option("by"),
                    ".",
                )
            return []
        keys = tuple(CubeKey(column=at, edges=edges[at]) for at in sorted(edges))
        is_logged = any(self._spec.inputs[at].knee for at in numbers)
        # The moments have each two categories' table, and each number's sum by one.
        in_moments = not any(edges.values()) and len(keys) + bool(numbers) <= 2 == depth
        if not keys or (in_moments and not is_logged):
            return []
        cube = Cube.model_construct(keys=keys, numbers=tuple(sorted({*numbers})), depth=depth)
        self._require_small(cube)
        return [cube]

    def _edges(
        self, tests: list[ValueTest], conditions: list[Condition], numbers: list[int]
    ) -> dict[int, tuple[float, ...] | None]:
        """Return the edges of each column that must be a key, which for a category are None."""
        # A cell's figures are of the rows that have the number, so it need not be a key for that.
        implied = [is_present(numbers[0])] if len({*numbers}) == 1 else []
        parts = (part for each in conditions for part in conjuncts(each) if part not in implied)
        for test in (test for part in parts for test in tests_in(part)):
            if not isinstance(test, ValueTest):
                raise _Inexact(
                    "it has a condition that only the rows can settle, as on two numbers at once. "
                    "Add its outcome to the table as a column."
                )
            tests = [*tests, test]
        points: dict[int, set[float]] = {}
        for test in tests:
            if test.column in self._many:
                name = self.scope.columns[test.column].name
                raise _Inexact(
                    f'"{name}" has many values, which are only counted. To keep the commonest '
                    "apart, make the spec with ",
                    Option("categories", name),
                    ".",
                )
            if test.column < len(self._bins):
                points.setdefault(test.column, set()).update(test.points)
        if any(len(each) > MAX_KEY_EDGES for each in points.values()):
            raise _Inexact(f"it has over {MAX_KEY_EDGES:,} steps of one number. Make them wider.")
        return {
            at: tuple(sorted(each)) if at in self._spec.bins.numbers else None
            for at, each in points.items()
        }

    def _require_small(self, cube: Cube) -> None:
        columns, pilot = self._spec.inputs, self._pilot
        if pilot is None:
            is_small = math.prod(key.size(columns) for key in cube.keys) <= MOST_DECLARED_CELLS
        else:
            filled = np.unique([key.codes(columns, pilot) for key in cube.keys], axis=1).shape[1]
            is_small = filled <= max(len(pilot) / ROWS_A_CELL, FEW_CELLS)
        if not is_small or sum(key.bits for key in cube.keys) > CELL_BITS:
            names = '", "'.join(columns[key.column].name for key in cube.keys)
            raise _Inexact(
                f'a table of "{names}" would have nearly a cell for each row. Ask about fewer '
                "columns at once, or about wider steps."
            )
