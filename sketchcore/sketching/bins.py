"""The bins and cells of a spec's cross-tabs.

Each column has fine bins, of which the last is "missing". A category has one for each level and one
for other values. A number has one for each edge, which holds that value alone, and one for each
open interval around the edges. Runs of fine bins form the coarse bins on which pairs are tabulated.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats, Integers
from sketchcore.records import Record
from sketchcore.sketching.encoding import Column, recode
from sketchcore.tables import Block

MAX_EDGES = 255
MAX_PAIRS = 512
TAIL_EDGES = 13
MAX_ORDERS = 32
MAX_PAIR_CELLS = 500_000
MAX_SCORES = 7
MAX_SCORE = 2**11
MAX_BASELINE = 6

Pair = tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]]
Score = Annotated[int, Field(ge=-MAX_SCORE, le=MAX_SCORE)]


class Bins(Record):
    """One column's bins. A category needs neither field: each of its bins is a coarse one too."""

    edges: tuple[float, ...] = Field(
        default=(), max_length=MAX_EDGES, description="Ascending, in the table's units."
    )
    cuts: tuple[int, ...] = Field(default=(), description="The fine bins that start a coarse one.")
    span: tuple[float, float] | None = Field(default=None, description="What they were made for.")

    def reach(self, column: Column) -> tuple[float, float]:
        """Return the range that the bins were made for, beyond which they only grow wider."""
        tail = min(TAIL_EDGES, (len(self.edges) - 1) // 2)
        return self.span or column.bounds or (self.edges[tail], self.edges[-1 - tail])

    def locate(self, values: Floats) -> Integers:
        """Return the fine bin of each finite value."""
        below = np.searchsorted(self.edges, values)
        return np.asarray(2 * below + (np.append(self.edges, np.nan)[below] == values))


class CrossTabLayout(Record):
    """Which exact counts the sketches keep. Columns are given by their positions."""

    bins: tuple[Bins, ...]
    pairs: tuple[Pair, ...] = Field(default=(), max_length=MAX_PAIRS)
    orders: tuple[Pair, ...] = Field(
        default=(),
        max_length=MAX_ORDERS,
        description="Pairs with a ≤ b in the pilot. The rows with a > b are counted.",
    )
    target: int | None = Field(default=None, ge=0)
    scores: tuple[tuple[Score, ...], ...] = Field(
        default=(),
        max_length=MAX_SCORES,
        description="Numbers for the target's fine bins, which are summed in every cell.",
    )
    baseline: tuple[tuple[int, tuple[Score, ...]], ...] = Field(
        default=(),
        max_length=MAX_BASELINE,
        description="Columns that predict the target, each with a number for each of its fine "
        "bins. A row's numbers are subtracted from its score, which leaves a residual.",
    )

    def of_columns(self, kept: list[int]) -> CrossTabLayout:
        """Return the layout of some columns, among which are all that scores and orders read."""
        pairs, orders = (
            tuple((kept.index(a), kept.index(b)) for a, b in each if a in kept and b in kept)
            for each in (self.pairs, self.orders)
        )
        target = None if self.target is None else kept.index(self.target)
        bins = tuple(self.bins[at] for at in kept)
        baseline = tuple((kept.index(at), numbers) for at, numbers in self.baseline)
        return self.copy_with(
            bins=bins, pairs=pairs, orders=orders, target=target, baseline=baseline
        )


class Binning:
    """A layout applied to its columns: where each count lies in one flat vector of cells.

    The vector holds each column's histogram, then each pair's table by rows, and then the number
    of exceptions to each order.
    """

    def __init__(self, columns: Sequence[Column], layout: CrossTabLayout) -> None:
        self.columns, self.layout = tuple(columns), layout
        self.names = [column.name for column in columns]
        self.numbers = [at for at, column in enumerate(columns) if column.levels is None]
        self.pairs = np.array(layout.pairs, np.int64).reshape(-1, 2)

    def check(self) -> None:
        """Raise ValueError unless the layout fits the columns."""
        layout = self.layout
        if len(layout.bins) != len(self.columns):
            raise ValueError("the bins do not match the columns")
        for column, bins in zip(self.columns, layout.bins, strict=True):
            ascending = np.diff(bins.edges), np.diff([0, *bins.cuts, 2 * len(bins.edges) + 1])
            if any((steps <= 0).any() for steps in ascending) or (column.levels and bins.edges):
                raise ValueError(f'the bins of "{column.name}" are not in order')
        for pairs, allowed in (
            (layout.pairs, range(len(self.columns))),
            (layout.orders, self.numbers),
        ):
            if any(a == b or a not in allowed or b not in allowed for a, b in pairs):
                raise ValueError("a pair of the cross-tabs does not name two columns")
        if self.pair_starts[-1] - self.pair_starts[0] > MAX_PAIR_CELLS:
            raise ValueError(f"the cross-tabs have more than {MAX_PAIR_CELLS:,} cells")
        sizes = dict(enumerate(map(len, self.coarse)))
        if (layout.target is not None or layout.scores) and (
            layout.target not in sizes or {*map(len, layout.scores)} - {sizes[layout.target]}
        ):
            raise ValueError("the target's scores do not match its bins")
        if layout.baseline and (
            len(layout.scores) != 1
            or any(sizes.get(at) != len(numbers) for at, numbers in layout.baseline)
            or len(set(self.scored)) < len(self.scored)
        ):
            raise ValueError("the target's baseline does not match the bins")

    @cached_property
    def coarse(self) -> list[Integers]:
        """For each column, the coarse bin of each fine one. "Missing" is the last of both."""
        return [
            np.searchsorted(
                [*bins.cuts, 2 * len(bins.edges) + 1], range(2 * len(bins.edges) + 2), "right"
            )
            if column.levels is None
            else np.arange(len(column.levels) + 2)
            for column, bins in zip(self.columns, self.layout.bins, strict=True)
        ]

    @cached_property
    def sides(self) -> Integers:
        """The number of coarse bins of each column."""
        return np.array([coarse[-1] + 1 for coarse in self.coarse])

    @cached_property
    def starts(self) -> Integers:
        """Where each histogram starts, and where the last one ends."""
        return np.cumsum([0, *map(len, self.coarse)])

    @cached_property
    def pair_starts(self) -> Integers:
        """Where each pair's table starts, and where the last one ends."""
        return np.cumsum([self.starts[-1], *self.sides[self.pairs].prod(axis=1)])

    @property
    def cells(self) -> int:
        return int(self.pair_starts[-1]) + len(self.layout.orders)

    @cached_property
    def arrays(self) -> tuple[Integers, ...]:
        """The layout as the compiled loops take it."""
        return np.concatenate(self.coarse), self.starts, self.sides, self.pairs, self.pair_starts

    @cached_property
    def scored(self) -> list[int]:
        """The columns on which a row's scores depend: the target, and then its baseline's."""
        target, baseline = self.layout.target, self.layout.baseline
        return [] if target is None else [target, *(at for at, _ in baseline)]

    @cached_property
    def scores(self) -> Floats:
        """Scores x fine bins of all the histograms. A row's score is the sum over its bins."""
        scores = np.zeros((len(self.layout.scores), self.starts[-1]))
        for own, numbers in zip(scores, self.layout.scores, strict=True):
            self.histogram(own, self.scored[0])[:] = numbers
        for at, numbers in self.layout.baseline:
            self.histogram(scores[0], at)[:] -= numbers
        return scores

    @cached_property
    def score_limits(self) -> Floats:
        """Scores x 2: the least and the most that a row's score can be."""
        ends = (end.reduceat(self.scores, self.starts[:-1], 1) for end in (np.minimum, np.maximum))
        return np.column_stack([each.sum(axis=1) for each in ends])

    def scores_of(self, codes: Integers) -> Floats:
        """Return scores x rows, for rows that are given by their fine bins."""
        parts = (self.scores[:, self.starts[at] + codes[at]] for at in self.scored)
        return sum(parts, np.zeros((len(self.scores), codes.shape[1])))

    def histogram(self, cells: np.ndarray, column: int) -> np.ndarray:
        """Return the part of a vector of cells that lies on a column's fine bins."""
        return cells[self.starts[column] : self.starts[column + 1]]

    def table(self, cells: np.ndarray, first: int, second: int) -> np.ndarray | None:
        """Return the coarse table of two columns, in either order, or None if it is not kept."""
        if (first, second) not in self.layout.pairs:
            flipped = (second, first) in self.layout.pairs
            return self.table(cells, second, first).T if flipped else None  # type: ignore[union-attr]
        start = self.pair_starts[self.layout.pairs.index((first, second))]
        return cells[start : start + self.sides[first] * self.sides[second]].reshape(
            self.sides[first], -1
        )

    def exceptions(self, cells: np.ndarray) -> np.ndarray:
        """Return the number of rows with a > b, for each of the layout's orders."""
        return cells[self.pair_starts[-1] :]

    def limits(self, column: int) -> tuple[Floats, Floats]:
        """Return the ends of a number's fine bins, less "missing". Unequal ends are not in it."""
        ends = np.concatenate([[-np.inf], np.repeat(self.layout.bins[column].edges, 2), [np.inf]])
        return ends[:-1], ends[1:]

    @cached_property
    def origins(self) -> Floats:
        """For each fine bin of all the histograms, the edge from which its values are summed."""
        origins = np.zeros(self.starts[-1])
        for at in self.numbers:
            if edges := self.layout.bins[at].edges:
                self.histogram(origins, at)[:-1] = np.append(edges[0], np.repeat(edges, 2))
        return origins

    @cached_property
    def margins(self) -> tuple[Integers, Integers, Integers]:
        """Each pair cell's row and column among all tables' margins, and each one's coarse bin."""
        first_bin = np.cumsum([0, *self.sides])
        rows, columns, bins, seen = [], [], [], 0
        for a, b in self.pairs:
            row, column = np.divmod(np.arange(self.sides[a] * self.sides[b]), self.sides[b])
            rows += [seen + row]
            columns += [seen + self.sides[a] + column]
            bins += [first_bin[at] + np.arange(self.sides[at]) for at in (a, b)]
            seen += self.sides[a] + self.sides[b]
        joined = (np.concatenate([np.arange(0), *each]) for each in (rows, columns, bins))
        return next(joined), next(joined), next(joined)

    def coarse_histograms(self, cells: np.ndarray) -> Floats:
        """Return every column's histogram on its coarse bins, laid end to end."""
        first_bin = np.cumsum([0, *self.sides[:-1]]).repeat(np.diff(self.starts))
        return np.asarray(np.bincount(first_bin + self.arrays[0], cells[: self.starts[-1]]), float)

    def snap(self, block: Block) -> None:
        """Put values that standardising and back has left beside an edge on that edge."""
        for at, values in zip(self.numbers, block.numbers.T, strict=True):
            column, edges = self.columns[at], np.array(self.layout.bins[at].edges or [np.nan])
            nearest = edges[np.searchsorted(edges[1:] / 2 + edges[:-1] / 2, values)]
            gaps = np.abs(column.transform(values) - column.transform(nearest))
            slack = 1e-9 * column.scale + 1e-14 * (
                abs(column.centre) + np.abs(column.transform(nearest))
            )
            values[:] = np.where(gaps <= slack, nearest, values)

    def codes(self, block: Block, *, once: bool = False) -> Integers:
        """Return each row's fine bins, as columns x rows, for a block of the spec's columns.

        For a block that is looked up `once`, the compiled search is not worth its import.
        """
        codes = np.empty((len(self.columns), len(block)), np.int16)
        for at, values in zip(self.numbers, block.numbers.T, strict=True):
            missing = len(self.coarse[at]) - 1
            if once:
                found = self.layout.bins[at].locate(values)
                codes[at] = np.where(np.isfinite(values), found, missing)
            else:
                from sketchcore.sketching.kernel.counting import find_bins

                find_bins(np.array(values, np.float64), self._search_edges[at], missing, codes[at])
        for at, column in enumerate(self.columns):
            if column.levels is not None:
                codes[at] = recode(block.labels[column.name], column.levels) % len(self.coarse[at])
        return codes

    def add_cells(self, cells: Floats, codes: Integers, rows: Integers, weights: Floats) -> None:
        """Add the weight of each of some rows to its cell of every histogram and pair's table."""
        from sketchcore.sketching.kernel.counting import add_cells

        add_cells(cells, codes, rows, weights, *self.arrays)

    def tabulate(self, codes: Integers, weights: Floats) -> Floats:
        """Return the cells of weighted rows that are given by their bins, less any exceptions."""
        cells = np.zeros(self.cells)
        self.add_cells(cells, codes, np.arange(len(weights)), weights)
        return cells

    def gather(self, cells: Floats, codes: Integers) -> Floats:
        """Return, for each row, the sum of the entries of the cells that it is in."""
        from sketchcore.sketching.kernel.counting import read_cells

        totals = np.zeros(codes.shape[1])
        read_cells(cells, codes, totals, *self.arrays)
        return totals

    def disorders(self, block: Block) -> Floats:
        """Return, as orders x rows, 1 where a row has both values and a > b."""
        flags = np.zeros((len(self.layout.orders), len(block)))
        for flag, order in zip(flags, self.layout.orders, strict=True):
            a, b = (block.numbers[:, self.numbers.index(at)] for at in order)
            flag[:] = (a > b) & np.isfinite(a) & np.isfinite(b)
        return flags

    def count(self, block: Block, weights: Floats) -> Floats:
        """Return the cells of some weighted rows."""
        cells = self.tabulate(self.codes(block), weights)
        self.exceptions(cells)[:] = self.disorders(block) @ weights
        return cells

    @cached_property
    def _search_edges(self) -> dict[int, Floats]:
        """Each number's edges, padded to a power of two for a binary search with no branch."""
        edges = {at: self.layout.bins[at].edges for at in self.numbers}
        return {
            at: np.append(each, np.full(2 ** len(each).bit_length() - len(each), np.inf))
            for at, each in edges.items()
        }
