"""One query on one sketch: its columns, its groups, and the sums and coresets that it needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache, cached_property

import numpy as np

from sketchcore.arrays import Floats, were_float32
from sketchcore.decoding import Verdict
from sketchcore.errors import Option, TaskError
from sketchcore.questions.conditions import (
    ALWAYS,
    NEVER,
    NO,
    Condition,
    Expression,
    PairTest,
    RowTest,
    ValueTest,
    all_of,
    columns_in,
    conjuncts,
    tests_in,
)
from sketchcore.questions.constants import past_exact_integers
from sketchcore.questions.coreset_rows import CoresetRows, Evaluated
from sketchcore.questions.counts import Counts
from sketchcore.questions.estimates import Estimator, dependence
from sketchcore.questions.expressions import Scope, columns_of
from sketchcore.questions.groupings import MAX_GROUPS, Grouping, Key, grouping_of, too_many_groups
from sketchcore.questions.limits import Aggregate, Limits
from sketchcore.questions.predicates import position
from sketchcore.questions.reporting import QuestionOptions
from sketchcore.questions.sql import parse
from sketchcore.questions.strata import Parts, Piece, Strata
from sketchcore.sketching import EXACT_INTEGERS, Column, Sketch
from sketchcore.threads import stopping_point

# A small period is estimated from this many points for each of its rows, and at least so many.
_POINTS_A_ROW, _FEWEST_POINTS = 8, 6000
MAX_DECODES = 32


class SketchQuery:
    """After the spec's columns come `by`, the site and the time, and those of many values."""

    def __init__(
        self, sketch: Sketch, sql: str, options: QuestionOptions, strata: Strata | None = None
    ) -> None:
        spec, self._strata = sketch.spec, strata or Strata()
        self.sketch, self.options, self.pooled = sketch, options, Counts(spec, sketch.pooled)
        self.is_noisy = bool(sketch.pooled.noise)
        columns, left_out = list(map(self._strata.in_zone, spec.inputs)), dict(spec.left_out)
        if spec.by is not None:
            columns.append(
                Column(name=spec.by, levels=tuple(sketch.parts), level_type=spec.by_type)
            )
        columns += self._strata.columns([c.name for c in columns] + [c.name for c in spec.counted])
        # Where each column of many values is among the query's, and among the spec's.
        self.many: dict[int, int] = {}
        for place, each in enumerate(spec.counted):
            if sketch.pooled.values is None:
                left_out[each.name] = "it has too many values for a private release"
            elif each.name not in spec.columns:
                self.many[len(columns)] = place
                columns.append(Column(name=each.name, levels=(), level_type=each.level_type))
        self.verdicts: list[Verdict] = []  # One for each coreset that the answer rests on.
        self._key_expressions: list[Expression] = []
        self.labels: dict[int, list[str | None]] = {}
        self.scope = Scope(columns, self._extent, self._values, cache(self._is_single))
        self.query = query = parse(sql, self.scope, left_out)
        self._check()
        used = (query.choosing | query.measured) - self.many.keys()
        self.parts = Parts(self.pooled, sketch, self._strata, columns, used, query.choosing)
        self.estimator = cache(self._estimator)

    def _conditions(self) -> Iterator[Condition]:
        yield self.query.where
        for each in self.query.aggregates:
            yield each.where
            yield from (case.rows for case in (each.formula and each.formula.cases) or ())

    def _check(self) -> None:
        query, columns = self.query, self.scope.columns
        tests = [test for condition in self._conditions() for test in tests_in(condition)]
        nodes = [n for n in (*query.keys, *query.distinct.values()) if position(n) is None]
        measured = [a.columns for a in query.aggregates if a.function != "count"]
        operands = [o.columns for a in query.aggregates if a.formula for o in a.formula.operands]
        for at in set().union(*map(columns_in, tests), *map(columns_of, nodes), *operands):
            if at in self.many:
                raise self.only_counted(at)
            if self.is_rounded(at) and not all(
                isinstance(t, ValueTest) for t in tests if at in columns_in(t)
            ):
                raise past_exact_integers(columns[at])
        of_rows = (columns_in(test) for test in tests if isinstance(test, PairTest | RowTest))
        for each in (*of_rows, *measured):
            self._require_in_rows(each)

    def _require_in_rows(self, columns: Iterable[int]) -> None:
        for at in (at for at in columns if at >= len(self.sketch.spec.inputs)):
            raise TaskError(
                f'"{self.scope.columns[at].name}" only tells sums apart, so it can be compared '
                "with constants and grouped by, but not measured. Move it to WHERE, FILTER "
                "or GROUP BY."
            )

    def is_by_case(self, aggregate: Aggregate) -> bool:
        """Say whether a formula is taken case by case, since no row has one of its columns."""
        formula, inputs = aggregate.formula, len(self.sketch.spec.inputs)
        return bool(formula and formula.cases and max(formula.operands[0].columns or [0]) >= inputs)

    def only_counted(self, at: int) -> TaskError:
        name = self.scope.columns[at].name
        return TaskError(
            f'"{name}" has many values, which are only counted. Ask for count(DISTINCT {name}), or '
            "for count(*) grouped by it, with no condition but on sites and periods. For more, "
            "make the spec with ",
            Option("categories", name),
            ".",
        )

    def _extent(self, at: int) -> Limits:
        if at < len(self.sketch.spec.inputs):
            column, edges = self.scope.columns[at], self.pooled.binning.layout.bins[at].edges
            if column.part and column.bounds:
                return Limits(*column.bounds)
            if self.is_noisy and edges:  # A release has no range, and proves nothing.
                return Limits(2 * edges[0] - edges[-1], 2 * edges[-1] - edges[0])
            return self.pooled.extent(at)
        periods = self._strata.periods
        return Limits(min(each.start for each in periods), max(each.end for each in periods))

    def _values(self, at: int) -> Floats | None:
        if self.is_noisy or at >= len(self.sketch.spec.inputs):
            return None
        in_use = self.pooled.histogram(at) > 0
        floors, ceilings = (each[:-1][in_use[:-1]] for each in self.pooled.ends(at))
        return np.unique(floors) if np.array_equal(floors, ceilings) else None

    def _is_single(self, at: int) -> bool:
        """Say whether a number's edges or ends show that its values were float32."""
        binning, profile = self.sketch.spec.binning, self.sketch.pooled.profile
        if binning is None or at not in binning.numbers:
            return False
        extent = profile.extent if profile else None
        if extent is not None and were_float32(extent[:, binning.numbers.index(at)]):
            return True
        return were_float32(np.array(binning.layout.bins[at].edges))

    def is_rounded(self, at: int) -> bool:
        """Say whether a number has integers that floats do not tell apart."""
        column = self.scope.columns[at]
        sizes = (*self._extent(at), column.centre) if column.integer else ()
        return any(EXACT_INTEGERS <= abs(size) < 2**64 for size in sizes)

    @property
    def is_decoded(self) -> bool:
        return bool(self.verdicts)

    @cached_property
    def coreset(self) -> CoresetRows:
        return self._coreset_of(self.sketch, grouped=self.parts.by is not None)

    def _coreset_of(self, sketch: Sketch, *, grouped: bool) -> CoresetRows:
        """Return a coreset in the query's columns, less those that the parts settle."""
        query = self.query
        tests = [t for each in self._conditions() for t in tests_in(each) if isinstance(t, RowTest)]
        formulas = (a.formula for a in query.aggregates if not self.is_by_case(a))
        expressions = [operand for each in formulas if each for operand in each.operands]
        expressions += [*(test.expression for test in tests), *self._key_expressions]
        keys = [columns_of(key) for key in query.keys]
        needed = query.measured.union(
            *(e.columns for e in expressions), *(k for k in keys if k[1:])
        )
        columns = (query.choosing - self.parts.aligned) | needed
        own = [at for at in columns if at < len(sketch.spec.inputs)]
        rows = CoresetRows.of(sketch, own, grouped=grouped, seed=self.options.seed)
        for expression in expressions:
            self._require_in_rows(expression.columns)
            rows.evaluate(expression, self.scope, self.pooled.binning)
        self.verdicts.append(rows.verdict)
        return rows

    def evaluate(self, expression: Expression) -> Evaluated:
        self._require_in_rows(expression.columns)
        self._key_expressions.append(expression)
        if self.coreset.is_blind_to(RowTest(expression, None)):
            raise too_many_groups()
        return self.coreset.evaluate(expression, self.scope, self.pooled.binning)

    def _estimator(self, parts: tuple[int, ...]) -> Estimator:
        counts = self.parts.counts(parts)
        is_stratum = self.parts.is_stratified and counts is not self.pooled
        if is_stratum and counts.sums.noise:
            # Noisy tables cannot pull the pool's coreset to a site that is unlike the others.
            if len(self.verdicts) >= MAX_DECODES:
                raise TaskError(
                    f"Each site or period of releases is decoded apart, and this needs over "
                    f"{MAX_DECODES}. Ask about fewer of them, or about longer periods."
                )
            rows, share = self._coreset_of(self.parts.sketch(parts), grouped=False), 1.0
        else:
            chosen = np.arange(len(self.coreset.weights))
            if self.parts.by is not None:
                chosen = chosen[np.isin(self.coreset.groups, self.parts.groups[list(parts)])]
            share = len(chosen) / len(self.coreset.weights)
            if is_stratum:
                wanted = max(_FEWEST_POINTS, _POINTS_A_ROW * int(counts.total))
                chosen = np.sort(np.random.default_rng(0).permutation(chosen)[:wanted])
            rows = self.coreset.take(chosen)
        linked = dependence(self.pooled, sorted(rows.codes))
        return Estimator(rows, counts, share, linked, is_borrowed=is_stratum)

    def may_have_rows(self, condition: Condition) -> bool:
        return any(map(self.may_hold, self.parts.pieces(condition)))

    def may_hold(self, piece: Piece) -> bool:
        """Under noise only bins that are exactly empty, as a later column's are, rule rows out."""
        _, counts, condition = piece
        if not self.is_noisy:
            return counts.limits(condition).high > 0
        tests = (test for test in conjuncts(condition) if isinstance(test, ValueTest))
        late = (test for test in tests if self.scope.columns[test.column].added)
        return all(counts.histogram(t.column)[counts.truth(t) != NO].any() for t in late)

    def may_lack_groups(self, grouping: Grouping) -> bool:
        """Say whether rows may have a value that is not listed. Noise alone is no sign of one."""
        if grouping.many is not None:
            summary = (self.pooled.sums.values or ())[grouping.many]
            return (
                self.query.where != ALWAYS
                or sum(summary.commonest(MAX_GROUPS).values()) < summary.present
                or len(self.groupings) > 1
            )
        if self.is_noisy or grouping.unlisted == NEVER:
            return grouping.unlisted == ALWAYS
        return self.may_have_rows(all_of([self.query.where, grouping.unlisted]))

    @cached_property
    def groupings(self) -> list[Grouping]:
        return [grouping_of(node, self) for node in self.query.keys]

    @cached_property
    def distinct(self) -> dict[int, Grouping]:
        """The values that each count of distinct ones chooses from."""
        nodes = self.query.distinct.items()
        return {
            at: grouping_of(node, self) for at, node in nodes if position(node) not in self.many
        }

    def groups(self) -> list[tuple[Key, ...]]:
        """Return the keys that may have rows, in order. With no GROUP BY, the one key is ()."""
        found: list[tuple[tuple[Key, ...], Condition]] = [((), self.query.where)]
        for grouping in self.groupings:
            keys, earlier, found = grouping.keys, found, []
            if len(earlier) > 1:
                keys = [k for k in keys if self.may_have_rows(all_of([self.query.where, k.rows]))]
            if len(earlier) * len(keys) > 8 * MAX_GROUPS:
                raise too_many_groups()
            for start, condition in earlier:
                stopping_point()
                narrowed = ((key, all_of([condition, key.rows])) for key in keys)
                found += [
                    ((*start, key), rows) for key, rows in narrowed if self.may_have_rows(rows)
                ]
                if len(found) > MAX_GROUPS:
                    raise too_many_groups()
        return [key for key, _ in found]
