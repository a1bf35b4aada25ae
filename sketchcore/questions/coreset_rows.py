"""The coresets as rows of the table, with the value of each of a query's expressions."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.decoding import Verdict, decode_rows
from sketchcore.questions.conditions import (
    MAYBE,
    Expression,
    PairTest,
    RowTest,
    Test,
    columns_in,
    compare_ranges,
)
from sketchcore.questions.expressions import Scope, distinct
from sketchcore.sketching import Binning, Sketch


class Evaluated(NamedTuple):
    """An expression's values, and each row's place among them, or −1 if that is not known.

    `codes` has a second line, for rows whose numbers were shuffled within their coarse bins. No
    table tells the two apart, so their difference is what the sketch does not know.
    """

    values: pa.Array
    codes: Integers

    def numbers(self) -> Floats:
        values = np.append(self.values.cast("float64").to_numpy(zero_copy_only=False), np.nan)
        return np.asarray(np.where(np.isfinite(values), values, np.nan)[self.codes])


@dataclass(frozen=True, eq=False)
class CoresetRows:
    """Both coresets, in some columns. Each one's weights sum to the count."""

    numbers: dict[int, Floats]
    codes: dict[int, Integers]  # The fine bins.
    groups: Integers
    weights: Floats
    is_second: Flags
    verdict: Verdict
    borrowed: float  # How unlike these the rows that they were decoded from are, from 0 to 1.
    evaluated: dict[Expression, Evaluated] = field(default_factory=dict)

    @classmethod
    def of(
        cls, sketch: Sketch, columns: Collection[int], *, grouped: bool, seed: int
    ) -> CoresetRows:
        names = {at: sketch.spec.inputs[at].name for at in columns}
        serving = sketch.serving(names.values())
        places = {at: serving.spec.columns.index(name) for at, name in names.items()}
        rows = decode_rows(serving, list(places.values()), grouped=grouped, seed=seed)
        numbers = dict(zip(serving.spec.bins.numbers, rows.numbers, strict=True))
        return cls(
            {at: numbers[own] for at, own in places.items() if own in numbers},
            {at: rows.codes[own] for at, own in places.items()},
            rows.groups,
            rows.weights,
            rows.is_second,
            rows.verdict,
            rows.borrowed,
        )

    def evaluate(self, expression: Expression, scope: Scope, binning: Binning) -> Evaluated:
        if expression not in self.evaluated:
            table, is_known = {}, np.ones(2 * len(self.weights), bool)
            for at in expression.columns:
                if at in self.numbers:
                    shuffled = self._shuffled(binning.coarse[at][self.codes[at]], at)
                    both = np.concatenate([self.numbers[at], self.numbers[at][shuffled]])
                    table[at] = scope.array(at, both)
                else:
                    (levels, marks), codes = scope.levels(at), np.tile(self.codes[at], 2)
                    table[at], is_known = levels.take(codes), is_known & (marks[codes] == 0)
            result = scope.evaluate([expression.sql], table).column(0).combine_chunks()
            # A constant has one value for all the rows.
            values, codes = distinct(result.filter(is_known) if table else result)
            found = np.full(len(is_known), -1)
            found[is_known] = codes
            self.evaluated[expression] = Evaluated(values, found.reshape(2, -1))
        return self.evaluated[expression]

    def _shuffled(self, bins: Integers, seed: int) -> Integers:
        """Return, for each row, another of its bin. Heavy rows go with heavy ones."""
        sizes = np.log2(self.weights.clip(1e-9)).astype(int)
        order = np.lexsort((sizes, bins))
        mixed = np.lexsort((np.random.default_rng(seed).random(len(bins)), sizes, bins))
        return np.asarray(mixed[np.argsort(order)])

    def take(self, rows: Integers) -> CoresetRows:
        return replace(
            self,
            numbers={at: each[rows] for at, each in self.numbers.items()},
            codes={at: each[rows] for at, each in self.codes.items()},
            groups=self.groups[rows],
            weights=self.weights[rows],
            is_second=self.is_second[rows],
            evaluated={e: v._replace(codes=v.codes[:, rows]) for e, v in self.evaluated.items()},
        )

    def is_blind_to(self, test: Test) -> bool:
        """Say whether a test is on a column that follows the periods, or on one that rows lack."""
        return not columns_in(test) or not columns_in(test) <= self.codes.keys()

    def truth(self, test: Test, rows: Integers, *, shuffled: bool = False) -> Integers:
        """Return whether some rows pass a test. A category's other values leave that open."""
        if self.is_blind_to(test):
            return np.asarray(rows % 2 * 2)  # Half of them, for want of better.
        if isinstance(test, RowTest):
            codes = self.evaluated[test.expression].codes[int(shuffled), rows]
            code = self.evaluated[test.expression].values.index(test.value).as_py()
            if test.value is None:
                code = len(values := self.evaluated[test.expression].values) - values.null_count
            return np.where(codes < 0, MAYBE, np.where(codes == code, *test.truth))
        if isinstance(test, PairTest):
            first, second = self.numbers[test.first][rows], self.numbers[test.second][rows]
            return compare_ranges(test, (first, first), (second, second))
        if test.column in self.numbers:
            return np.array(test.truth)[test.locate(self.numbers[test.column][rows])]
        return np.asarray(np.take(test.truth, self.codes[test.column][rows]))
