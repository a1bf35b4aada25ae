"""The search that moves rows between bins until they reproduce the cross-tabs.

A sweep gives every row its best bin in each column in turn, and then offers the worst-placed rows
a copy of a better one. Distance from where a value began costs less with each sweep.

A mixture has too few components to spread over all combinations of levels, so it heaps rows on a
few. A column that is freed from where it began follows its tables alone. That evens the heaps out,
but forgets any real tie among three columns, and the features tell which matters more.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sketchcore.arrays import Floats, Integers, aligned_empty
from sketchcore.decoding import moves
from sketchcore.sketching import Binning, vectors
from sketchcore.threads import stopping_point

SWEEPS = 8
STIFFNESS = (1.0, 0.03)  # The cost of distance, in the first and last sweep.
TEMPERATURE = 0.05  # As a distance.
HISTOGRAM_WEIGHT, TARGET_WEIGHT = 4.0, 0.3
EMPTY_CELL_VARIANCE = 0.1
# A cell is taken to miss by this share of a sample's variance, beside any privacy noise.
MISFIT_UNDER_NOISE = 0.1
TRIAL_SWEEP, MOST_TRIALS = 2, 6
FEWEST_JUDGED = 1500  # The features of fewer rows are mostly chance.
FEW_BINS = 40  # A number with no more values than this is much like a category.
COPY_COST = 2.0  # As a distance.
COPIED_SHARE = 0.25

# How far the rows of a `Search.result` are from the features.
Misfit = Callable[[Integers, Integers], float]


@dataclass(frozen=True, eq=False)
class Goal:
    """The cells to reproduce, with an ordinary row's weight as the unit."""

    cells: Floats
    score_means: Floats  # Scores x cells.
    noise: Floats  # The variance of each cell.
    ends: Floats  # For each fine bin of every column, the entries that `moves` names.
    orders: Integers  # Pairs of columns for which a ≤ b in every row.


class Search:
    """Weighted rows, given by their bins, on their way to a goal.

    `values` are standardised, and NaN for a level or a missing value. `reach` says how far each
    row's values may go from there, and from the centre. Rows are copied only within their layer.
    """

    def __init__(
        self,
        binning: Binning,
        goal: Goal,
        codes: Integers,
        values: Floats,
        weights: Floats,
        reach: Floats,
        layers: Integers,
        rng: np.random.Generator,
    ) -> None:
        self.binning, self.goal, self.rng, self.width = binning, goal, rng, len(codes)
        # The first rows of a sweep take most of the moves, so their order must mean nothing.
        self.order = rng.permutation(len(weights))
        self.sources, self.layers = self.order.copy(), layers[self.order]
        self.homes, self.starts, self.reach = codes, values, np.ascontiguousarray(reach.T)
        coarse = [of[each] for of, each in zip(binning.coarse, codes, strict=True)]
        self.rows = moves.Rows(
            np.ascontiguousarray(np.vstack([codes, *coarse]).T[self.order], np.int16),
            weights[self.order].astype(np.float32),
            np.ascontiguousarray(
                binning.scores_of(codes)[: len(goal.score_means)].T[self.order], np.float32
            ),
        )
        # A histogram is a table whose first key has no stride.
        tables = [[binning.starts[at], at, 0, at] for at in range(self.width)]
        for (a, b), start in zip(binning.pairs, binning.pair_starts, strict=False):
            tables.append([start, self.width + a, binning.sides[b], self.width + b])
        self.tables = np.array(tables, np.int32)
        self.views = [self._view(at) for at in range(self.width)]
        self.cells = self._cells()
        self.luck = rng.gumbel(size=(1, 8192)).astype(np.float32)
        self.free: set[int] = set()

    @property
    def codes(self) -> Integers:
        """The rows' fine bins, as columns x rows, in the order of the search."""
        return np.ascontiguousarray(self.rows.keys[:, : self.width].T)

    def result(self) -> tuple[Integers, Integers]:
        """Return each row's fine bins, and the starting row that it descends from."""
        back = np.argsort(self.order)
        return np.ascontiguousarray(self.codes[:, back]), self.sources[back]

    def run(self, misfit: Misfit) -> tuple[Integers, Integers]:
        """Return the `result` of all sweeps."""
        # Where few of the pairs are kept, the tables seldom pull against each other.
        sweeps = SWEEPS if len(self.binning.pairs) > self.width**2 / 16 else SWEEPS // 2
        discrete = [
            at
            for at, (view, _) in enumerate(self.views)
            if self.binning.columns[at].levels or len(view.choices) <= FEW_BINS
            if len(view.choices) > 1
        ]
        for sweep, stiffness in enumerate(np.geomspace(*STIFFNESS, sweeps).tolist()):
            if (
                sweep == TRIAL_SWEEP
                and discrete
                and self.width > 2
                and len(self.order) >= FEWEST_JUDGED
            ):
                self._try_freeing(discrete, misfit, stiffness)
            self._copy_rows(stiffness)
            for at in self.rng.permutation(self.width).tolist():
                stopping_point()
                self._move_column(at, stiffness)
        return self.result()

    def _try_freeing(self, columns: list[int], misfit: Misfit, stiffness: float) -> None:
        """Free each column, or each of a few sets of them, if that lowers the misfit."""
        lowest = misfit(*self.result())
        for trial in range(min(len(columns), MOST_TRIALS)):
            keys, scores, cells = self.rows.keys.copy(), self.rows.scores.copy(), self.cells.copy()
            self.free.update(tried := columns[trial::MOST_TRIALS])
            for at in tried:
                stopping_point()
                self._move_column(at, stiffness)
            if (now := misfit(*self.result())) < lowest:
                lowest = now
            else:
                self.rows.keys[:], self.rows.scores[:], self.cells = keys, scores, cells
                self.free.difference_update(tried)

    def _view(self, at: int) -> tuple[moves.ColumnView, Integers]:
        """Return a column's view, and which cell lies at each place of its turned tables."""
        binning, coarse, side = self.binning, self.binning.coarse[at], self.binning.sides[at]
        cell_numbers, partners = np.arange(binning.cells, dtype=np.int32), []
        turned: list[Integers] = []
        for pair in binning.pairs[(binning.pairs == at).any(axis=1)].tolist():
            other = sum(pair) - at
            partners.append([self.width + other, sum(map(len, turned))])
            turned.append(np.asarray(binning.table(cell_numbers, other, at)))
        # The padding points at a spare cell, which has no weight.
        places = np.full((sum(map(len, turned)), side + -side % vectors.SINGLES), binning.cells)
        places[:, :side] = np.concatenate([np.empty((0, side)), *turned])
        choices = np.flatnonzero(binning.histogram(self.goal.cells, at) > 0)
        starts = np.searchsorted(coarse[choices], range(side + 1))
        ends = binning.histogram(self.goal.ends, at)
        bounds = np.append(choices, 0)[np.array([starts[:-1], starts[1:] - 1] * 2).T]
        scores = binning.histogram(binning.scores[: len(self.goal.score_means)].T, at)
        is_apart = (self.tables[:, [1, 3]] % self.width != at).all(axis=1)
        view = moves.ColumnView(
            at,
            np.array(partners, np.int32).reshape(-1, 2),
            int(binning.starts[at]),
            choices,
            starts,
            ends,
            np.ascontiguousarray(np.take_along_axis(ends, bounds, axis=0)),
            np.ascontiguousarray(scores, np.float32),
            self.tables[is_apart & scores.any()],
        )
        return view, places

    def _cells(self) -> Floats:
        """Return the entries that `moves` names, for each cell and a spare one."""
        binning, goal, codes = self.binning, self.goal, self.codes
        weights = self.rows.weights.astype(np.float64)
        counts = binning.tabulate(codes, weights)
        variance = np.where(goal.cells > 0, goal.cells + 1, EMPTY_CELL_VARIANCE)
        if goal.noise.any():
            variance = MISFIT_UNDER_NOISE * variance + goal.noise
        variance[: binning.starts[-1]] /= HISTOGRAM_WEIGHT
        entries = [(counts - goal.cells) / variance, 1 / variance]
        is_scored = goal.cells > 0
        if len(binning.scored) == 1:  # The counts then say enough in the target's own tables.
            view, places = self.views[binning.scored[0]]
            is_scored[places[places < binning.cells]] = False
            binning.histogram(is_scored, view.column)[:] = False
        for mean, scores in zip(goal.score_means, self.rows.scores.T, strict=True):
            first, second = (binning.tabulate(codes, weights * scores**power) for power in (1, 2))
            # A gap counts for more in a cell where the target varies little.
            spread = np.cov(scores, aweights=weights, ddof=0) + 1e-6
            squares = second - 2 * mean * first + mean**2 * counts
            within = (squares + 3 * spread) / (counts + 3) + 0.02 * spread
            firmness = is_scored * TARGET_WEIGHT / (within * variance)
            entries += [(first - mean * counts) * firmness, firmness, mean]
        return np.ascontiguousarray(np.pad(np.array(entries, np.float32).T, [(0, 1), (0, 0)]))

    def _ends_of(self, at: int, end: int) -> Floats:
        """Return one end of each row's bin in a column."""
        return np.asarray(self.views[at][0].fine_ends[:, end].take(self.rows.keys[:, at]))

    def _move_column(self, at: int, stiffness: float) -> None:
        (view, places), count = self.views[at], len(self.sources)
        if len(view.choices) == 1 and (self.rows.keys[:, at] == view.choices[0]).all():
            return
        holds = np.full((5, count), np.nan)
        holds[moves.ANCHOR] = self.starts[at].take(self.sources)
        holds[moves.REACH : moves.RADIUS + 1] = self.reach.take(self.sources, axis=1)
        for a, b in self.goal.orders.tolist():
            if a == at:
                holds[moves.MOST] = np.fmin(holds[moves.MOST], self._ends_of(b, moves.CEILING))
            elif b == at:
                holds[moves.LEAST] = np.fmax(holds[moves.LEAST], self._ends_of(a, moves.FLOOR))
        tables = aligned_empty((len(places), self.cells.shape[1], places.shape[1]))
        tables[:] = self.cells.take(places, axis=0).swapaxes(1, 2)
        homes = self.homes[at].take(self.sources)
        luck = np.float32(-TEMPERATURE * stiffness) * self.luck[:, self.rng.integers(2048) :].copy()
        moves.move_column(
            view,
            tables.reshape(-1, places.shape[1]),
            self.cells,
            self.rows,
            holds,
            homes,
            luck,
            aligned_empty((2 + 3 * self.rows.scores.shape[1], places.shape[1])),
            np.empty((1, self.rows.scores.shape[1]), np.float32),
            0.0 if at in self.free else stiffness,
            int(self.rng.integers(count)),
        )
        for entry in (moves.PULL, *range(2, self.cells.shape[1], 3)):
            self.cells[places, entry] = tables[:, entry]

    def _copy_rows(self, stiffness: float) -> None:
        """Offer the rows in the most overfull cells a copy of those in the emptiest."""
        excess = self.binning.gather(self.cells[:-1, moves.PULL].astype(np.float64), self.codes)
        offers = []
        for layer in range(self.layers.max() + 1):
            members = np.flatnonzero(self.layers == layer)
            ranked, count = members[np.argsort(excess[members])], int(COPIED_SHARE * len(members))
            offers.append([ranked[::-1][:count], self.rng.permutation(ranked[:count])])
        pairs = np.ascontiguousarray(np.hstack(offers).T)
        costs = np.full(len(pairs), stiffness * COPY_COST)
        moves.copy_rows(self.tables, self.cells, self.rows, pairs, costs, self.sources)
