"""Making a group's decoded layers reproduce its cross-tabs.

The mixture knows the joint shape, and the cross-tabs know the spikes, caps, gaps and rules. So the
points are mapped in order onto each histogram, moved between bins to match the pairs' tables, given
values within their bins, and calibrated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from sketchcore.arrays import Complexes, Flags, Floats, Integers
from sketchcore.decoding.layers import HEAVY_SHARE, DecodedLayer
from sketchcore.decoding.rows import block_of
from sketchcore.decoding.sampling import Constraints, calibrate, favour_risks, rake
from sketchcore.decoding.target import FourierOperator
from sketchcore.decoding.verdict import Verdict
from sketchcore.sketching import Binning, Sketch, Spec, Sums
from sketchcore.tables import Block

CELL_RIDGE = 0.03
# An empty cell is a rule, and not chance, if unrelated columns would have put this many rows in it.
RULE_ROWS = 8
FEW_VALUES = 4
TAIL_SHARE = 0.01
NEIGHBOURS_AMONG = 400
JUDGED_ROWS, JUDGED_RUN = 10_000, 16
CROSSTAB_ERROR_LIMIT = 0.1


def match_crosstabs(
    spec: Spec,
    sums: Sums,
    layers: Sequence[DecodedLayer],
    rng: np.random.Generator,
    for_risks: bool,
) -> list[DecodedLayer]:
    """Return the layers with new points. Recovered rows lose only their rounding."""
    if sums.crosstabs is not None:
        layers = [_on_edges(spec, sums.crosstabs, one) if one.exact else one for one in layers]
    recovered = [layer for layer in layers if layer.exact]
    if sums.crosstabs is None or len(recovered) == len(layers):
        return list(layers)
    estimated = [layer for layer in layers if not layer.exact]
    fit = _Fit.start(spec, sums, estimated, recovered, rng)
    fit.move_rows(sums.features - sum(layer.features(spec) for layer in recovered))
    block = fit.with_orders_kept(fit.block(fit.values_of))
    return [*recovered, *fit.calibrated(estimated, as_points(spec, block), block, for_risks)]


def as_points(spec: Spec, block: Block) -> Floats:
    encoding = spec.encoding
    points = encoding.encode(block)
    points = points.copy("F") if points is block.numbers else points
    # Only numbers are standardised, and a table may have many more indicators.
    for at in encoding.measured:
        points[:, at] = (points[:, at] - encoding.centre[at]) / encoding.scale[at]
    return points


def _on_edges(spec: Spec, cells: Integers, layer: DecodedLayer) -> DecodedLayer:
    """Put a recovered value on an edge that is within its rounding, if rows have that value."""
    binning, points = spec.binning, layer.points.copy()
    assert binning is not None
    for at, coordinate in zip(binning.numbers, spec.encoding.measured, strict=True):
        column, values = spec.inputs[at], points[:, coordinate]
        edges = np.array(binning.layout.bins[at].edges)[binning.histogram(cells, at)[1:-1:2] > 0]
        if len(edges):
            places = (column.transform(edges) - column.centre) / column.scale
            nearest = places[np.abs(values[:, None] - places).argmin(axis=1)]
            values[:] = np.where(np.abs(values - nearest) < 1e-4, nearest, values)
    return replace(layer, points=points)


def as_block(spec: Spec, layers: Sequence[DecodedLayer]) -> tuple[Block, Floats]:
    """Return the layers' points as rows of the table, and their weights."""
    weights = np.concatenate([layer.weights for layer in layers])
    return spec.decode(points_of(spec, layers)), weights


def points_of(spec: Spec, layers: Sequence[DecodedLayer]) -> Floats:
    """Return the layers' points in the modelled units."""
    encoding, points = spec.encoding, np.hstack([layer.points.T for layer in layers])
    for at in encoding.measured:
        points[at] = points[at] * encoding.scale[at] + encoding.centre[at]
    return points.T


@dataclass
class _Fit:
    """Rows on their way from their starting points to the cross-tabs' bins."""

    spec: Spec
    binning: Binning
    sums: Sums
    wanted: Floats  # The cells, less the rows that were recovered.
    wanted_scores: Floats
    starts: Block
    weights: Floats
    layer_ends: Integers
    reach: Floats
    codes: Integers  # Columns x rows.
    sources: Integers
    rng: np.random.Generator

    @classmethod
    def start(
        cls,
        spec: Spec,
        sums: Sums,
        layers: Sequence[DecodedLayer],
        recovered: Sequence[DecodedLayer],
        rng: np.random.Generator,
    ) -> _Fit:
        binning = spec.binning
        assert binning is not None and sums.crosstabs is not None
        wanted = sums.crosstabs.astype(np.float64)
        wanted[sums.empty_bins] = 0
        scores = (
            np.empty((0, len(wanted)))
            if sums.target_sums is None
            else sums.target_sums.astype(float)
        )
        if recovered:
            block, weights = as_block(spec, recovered)
            codes = binning.codes(block)
            wanted = wanted - binning.count(block, weights)
            wanted = wanted if sums.noise else np.rint(wanted).clip(0)
            for cells, of_row in zip(scores, binning.scores_of(codes), strict=False):
                cells -= binning.tabulate(codes, weights * of_row)
        block, weights = as_block(spec, layers)
        ends = np.cumsum([0, *(len(layer.points) for layer in layers)])
        reach = np.concatenate([_reach(spec, sums, layer) for layer in layers])
        codes, sources = binning.codes(block), np.arange(len(block))
        fit = cls(
            spec, binning, sums, wanted, scores, block, weights, ends, reach, codes, sources, rng
        )
        for at in range(len(binning.columns)):
            fit._clean_histogram(at)
        for at in binning.numbers:
            fit._map_onto_histogram(at)
        return fit

    @cached_property
    def _unit(self) -> float:
        """The weight of an ordinary row."""
        return float(self.weights @ self.weights / self.weights.sum())

    def _ends(self, at: int) -> tuple[Floats, Floats]:
        """Return the ends of a number's bins within the rows' range, in the table's units."""
        column, profile = self.binning.columns[at], self.sums.profile
        if profile and profile.extent is not None:
            extent = profile.extent[:, self.binning.numbers.index(at)]
        else:
            extent = np.array(self.sums.noise.bounds(column.name))
        low, high = self.binning.limits(at)
        return np.maximum(low, extent[0]), np.minimum(high, extent[1])

    def _standardised(self, at: int, values: Floats) -> Floats:
        column = self.binning.columns[at]
        with np.errstate(over="ignore"):
            return (column.transform(values) - column.centre) / column.scale

    def _clean_histogram(self, at: int) -> None:
        """Replace a noisy histogram by the mixture's own, moved as far as the noise allows."""
        if not (variance := self.sums.noise.histograms):
            return
        wanted, total = self.binning.histogram(self.wanted, at), self.weights.sum()
        possible = self.binning.histogram(self._noise, at) > 0
        possible[-1] &= self.spec.encoding.imputes
        if at in self.binning.numbers:
            low, high = self._ends(at)
            possible[:-1] = (low < high) | ((low == high) & (np.arange(len(low)) % 2 == 1))
        prior = np.bincount(self.codes[at], self.weights, len(wanted))
        gaps = (wanted - prior) * possible
        # A gap far beyond the noise is real. The others shrink together (James & Stein, 1961).
        plain = possible & (gaps**2 < 12 * variance)
        if plain.any():
            gaps[plain] *= max(0.0, 1 - variance / (np.mean(gaps[plain] ** 2) + 1e-300))
        cleaned = (prior + gaps).clip(0) * possible
        cleaned[(wanted < 2 * variance**0.5) & (prior > wanted + 3 * variance**0.5)] = 0
        wanted[:] = cleaned * total / cleaned.sum() if cleaned.any() else prior

    def _map_onto_histogram(self, at: int) -> None:
        """Give each value the bin that its rank has in the histogram, where that is in reach."""
        values = self.starts.numbers[:, self.binning.numbers.index(at)]
        counts, present = (
            self.binning.histogram(self.wanted, at)[:-1],
            np.flatnonzero(~np.isnan(values)),
        )
        if not len(present) or not counts.any():
            return
        ranks = _ranks(values[present], self.weights[present], self.rng)
        codes = np.searchsorted(np.cumsum(counts)[:-1] / counts.sum(), ranks, "right")
        low, high = (self._standardised(at, end)[codes] for end in self._ends(at))
        start, reach = self._standardised(at, values[present]), self.reach[present]
        near = (np.maximum(low - start, start - high) <= reach[:, 0]) & (
            np.maximum(low, -high) <= reach[:, 2]
        )
        self.codes[at, present[near]] = codes[near]

    def move_rows(self, features: Complexes) -> None:
        from sketchcore.decoding.search import Goal, Search  # Numba is slow to import.

        binning = self.binning
        ends = np.full((binning.starts[-1], 4), np.nan)
        values = np.full(self.codes.shape, np.nan)
        for at, starts in zip(binning.numbers, self.starts.numbers.T, strict=True):
            own, raw = binning.histogram(ends, at), self._ends(at)
            own[:-1] = np.column_stack([*(self._standardised(at, end) for end in raw), *raw])
            # The mapping onto the histogram is no departure, so distances are measured after it.
            mapped = starts.clip(own[self.codes[at], 2], own[self.codes[at], 3])
            values[at] = self._standardised(at, mapped).clip(-1e30, 1e30)
        means = self.wanted_scores / np.maximum(self.wanted, 1)
        for mean, limits in zip(means, binning.score_limits, strict=False):
            mean.clip(*limits, out=mean)
        is_strict = binning.exceptions(self.wanted) < self._unit
        orders = np.array(binning.layout.orders, np.int64).reshape(-1, 2)[is_strict]
        goal = Goal(self.wanted / self._unit, means, self._noise / self._unit**2, ends, orders)
        layers = np.arange(len(self.layer_ends) - 1).repeat(np.diff(self.layer_ends))
        rows = self.codes, values, self.weights / self._unit, self.reach[:, 1:], layers
        search = Search(binning, goal, *rows, self.rng)
        self.codes, self.sources = search.run(partial(self._misfit, features, {}))

    def _misfit(
        self, features: Complexes, known: dict[bytes, Floats], codes: Integers, sources: Integers
    ) -> float:
        """Estimate how far rows in these bins are from the features, on a part of them.

        A trial moves few columns, so the others' values are `known` from earlier ones.
        """
        # The points were drawn so that short runs of them are even, which a stride is not.
        stride = max(1, len(sources) // JUDGED_ROWS)
        rows = np.flatnonzero(np.arange(len(sources)) // JUDGED_RUN % stride == 0)
        weights = self.weights[rows] * self.weights.sum() / self.weights[rows].sum()
        part = replace(self, codes=codes[:, rows], sources=sources[rows], weights=weights)

        def values_of(place: int, at: int) -> Floats:
            if (key := b"%d " % at + part.codes[at].tobytes()) not in known:
                known[key] = replace(part, rng=np.random.default_rng(at)).values_of(place, at)
            return known[key]

        points = as_points(self.spec, part.block(values_of))
        is_finite = np.isfinite(points).all(axis=1)
        points[~is_finite] = 0
        found = FourierOperator(self.spec.frequencies, points).mean(weights * is_finite)
        return float(np.linalg.norm(found - features))

    @cached_property
    def _noise(self) -> Floats:
        """The variance of the privacy noise on each cell."""
        noise, bins = self.sums.noise, self.binning.starts[-1]
        variances = np.repeat([noise.histograms, noise.pairs], [bins, self.binning.cells - bins])
        variances[self.sums.empty_bins] = 0
        return variances

    def block(self, values_of: Callable[[int, int], Floats]) -> Block:
        """Return the rows, with a value inside each one's bin."""
        numbers = np.full((len(self.sources), len(self.binning.numbers)), np.nan, order="F")
        for place, at in enumerate(self.binning.numbers):
            numbers[:, place] = values_of(place, at)
        return block_of(self.binning, numbers, self.codes)

    def values_of(self, place: int, at: int) -> Floats:
        """Keep a value that is still in its bin, and give others the values that began there."""
        starts, whole = self.starts.numbers[:, place], self.binning.columns[at].integer
        lows, highs, is_whole, means = self._insides(at, whole)
        codes = self.codes[at].astype(np.intp)
        low, high, old = lows[codes], highs[codes], starts[self.sources]
        values = np.where(np.isnan(old), 0, old).clip(low, high)
        is_far = np.isfinite(self.reach[self.sources, 0]) & ~np.isnan(old)
        rows = np.flatnonzero((values != old) & (low < high) & ~is_far)

        # Within a bin the rows keep their order.
        keys = np.where(np.isnan(old), values, old)
        ranks = _ranks(keys, self.weights, self.rng, self.codes[at])[rows]
        ordered, crowds = np.sort(starts), np.bincount(codes, minlength=len(lows))
        firsts = np.searchsorted(ordered, lows)
        natives = np.searchsorted(ordered, highs, "right") - firsts
        has_natives = (natives >= FEW_VALUES) & (8 * natives >= crowds)
        codes, low, high = codes[rows], low[rows], high[rows]
        with np.errstate(invalid="ignore"):
            spread = low + (high - low) * _with_mean(ranks, means[codes])
        spread = np.where(is_whole[codes], np.rint(spread), spread)
        spread = np.where(np.isfinite(high - low), spread, values[rows])
        native = ordered.take(firsts[codes] + (ranks * natives[codes]).astype(int), mode="clip")
        values[rows] = np.where(has_natives[codes], native, spread)
        return self._with_bin_means(at, values, lows, highs, is_whole, means)

    def _with_bin_means(
        self, at: int, values: Floats, lows: Floats, highs: Floats, whole: Flags, means: Floats
    ) -> Floats:
        """Squeeze each tail bin's values towards one end, to give them its true mean."""
        binning, profile, codes = self.binning, self.sums.profile, self.codes[at].astype(np.intp)
        if not profile or profile.offsets is None:
            return values
        # A bin's sum says nothing of these rows if others, recovered ones, are in it too.
        is_known = binning.histogram(profile.histograms == self.wanted[: binning.starts[-1]], at)
        # An inner bin can span the gap between two clusters, and its mean would lie in that gap.
        counts = binning.histogram(profile.histograms, at)[:-1].astype(np.float64)
        beyond = np.minimum(counts.cumsum(), counts[::-1].cumsum()[::-1])
        is_known[:-1] &= beyond <= TAIL_SHARE * counts.sum()
        rows = np.flatnonzero((is_known & (lows < highs) & np.isfinite(highs - lows))[codes])
        codes, weights, spans = codes[rows], self.weights[rows], (highs - lows)[codes[rows]]
        places = (values[rows] - lows[codes]) / spans
        now = np.bincount(codes, weights * places)[codes] / np.bincount(codes, weights)[codes]
        end = now < means[codes]
        with np.errstate(invalid="ignore", divide="ignore"):
            squeeze = np.fmin(1, np.abs((means[codes] - end) / (now - end)))
        moved = (values[rows] + (end - places) * (1 - squeeze) * spans).clip(
            lows[codes], highs[codes]
        )
        values[rows] = np.where(whole[codes], np.rint(moved), moved)
        return values

    def _insides(self, at: int, whole: bool) -> tuple[Floats, Floats, Flags, Floats]:
        """Return each bin's least and most value, whether those are whole, and its mean's place."""
        binning, profile = self.binning, self.sums.profile
        (low, high), (below, above) = self._ends(at), binning.limits(at)
        origins = binning.histogram(binning.origins, at)[:-1]
        # A bin's ends are not in it, and a margin keeps rounding from putting a value there.
        margin = 1e-6 * np.minimum(above - below, binning.columns[at].scale) + 1e-12 * abs(origins)
        low, high = np.maximum(low, below + margin), np.minimum(high, above - margin)
        is_whole = whole & (np.ceil(low) <= np.floor(high))
        low, high = np.where(is_whole, [np.ceil(low), np.floor(high)], [low, np.maximum(low, high)])
        low[1::2] = high[1::2] = below[1::2]
        means = np.full(len(low), 0.5)
        if profile and profile.offsets is not None:
            offsets = binning.histogram(profile.offsets / np.maximum(1, profile.histograms), at)
            is_wide = (low < high) & np.isfinite(high - low)
            np.divide(origins + offsets[:-1] - low, high - low, out=means, where=is_wide)
        # The last bin is "missing".
        return (
            np.append(low, np.nan),
            np.append(high, np.nan),
            np.append(is_whole, False),
            np.append(means.clip(0, 1), 0.5),
        )

    def with_orders_kept(self, block: Block) -> Block:
        """Mend rows with a > b, the nearest misses first, until only the counted ones are left."""
        binning, noise = self.binning, self.sums.noise.pairs
        allowed = binning.exceptions(self.wanted)
        allowed = np.where(allowed > 3 * noise**0.5, allowed, 0)
        for _ in range(2):  # Mending one order can break another.
            for (a, b), most in zip(binning.layout.orders, allowed, strict=True):
                lower, upper = (block.numbers[:, binning.numbers.index(at)] for at in (a, b))
                rows = np.flatnonzero(lower > upper)
                rows = rows[np.argsort(upper[rows] - lower[rows], kind="stable")]
                rows = rows[np.cumsum(self.weights[rows]) > most + self.weights[rows] / 2]
                old_lower, old_upper = lower[rows], upper[rows]
                # A value on an edge may be a spike or a whole number, so the other one gives way.
                is_fixed = [
                    (self.codes[at, rows] % 2 == 1) | binning.columns[at].integer for at in (a, b)
                ]
                both_or_neither = is_fixed[0] == is_fixed[1]
                lower[rows] = np.where(both_or_neither | is_fixed[1], old_upper, old_lower)
                upper[rows] = np.where(both_or_neither | is_fixed[0], old_lower, old_upper)
                # Standardising and back could leave equal values in either order.
                tied = lower == upper
                for at, values, sign in ((a, lower, -1), (b, upper, 1)):
                    column = binning.columns[at]
                    free = tied & (self.codes[at] % 2 == 0) & (not column.integer)
                    values[free] += sign * 1e-13 * (np.abs(values[free]) + abs(column.centre))
        return block

    def calibrated(
        self, layers: Sequence[DecodedLayer], points: Floats, block: Block, for_risks: bool
    ) -> list[DecodedLayer]:
        """Drop rows in cells that hold none, and weigh each layer's to fit all that is known."""
        binning, weights = self.binning, self.weights.copy()
        codes, disorders = binning.codes(block), binning.disorders(block)
        possible: Flags = binning.gather(self._impossible_cells(), codes) == 0
        possible &= np.isfinite(points).all(axis=1)
        kept = []
        for layer, start, stop in zip(layers, self.layer_ends, self.layer_ends[1:], strict=False):
            rows = np.arange(start, stop)
            # With few rows and many cells, the search may leave most rows in some empty one.
            rows = rows[
                possible[rows]
                if possible[rows].mean() > 0.8
                else np.isfinite(points[rows]).all(axis=1)
            ]
            count = layer.target.count
            weights[start:stop] = 0
            prior = self.weights[rows] / self.weights[rows].sum()
            chosen = points.T.take(rows, axis=1).T
            # A light shell has taken the histograms' tails, which its own moments would undo.
            if count > HEAVY_SHARE * self.sums.count:
                cells = self.wanted - binning.tabulate(codes, weights)
                binning.exceptions(cells)[:] -= disorders @ weights
                own = np.ascontiguousarray(codes[:, rows]), disorders[:, rows]
                constraints = self._constraints(*own, cells / count, count)
                prior = calibrate(layer.target, chosen, prior, constraints)
                if for_risks and not self.sums.noise:
                    prior = favour_risks(layer.target, chosen, prior)
            weights[rows] = count * prior
            kept.append((replace(layer, points=chosen), rows))
        if not self.sums.noise:  # The rows that a model leaves out are counted on these weights.
            weights = rake(weights, *self._gaps(codes))
        return [replace(layer, weights=weights[rows]) for layer, rows in kept]

    def _gaps(self, codes: Integers) -> tuple[Flags, Floats]:
        """Return which rows are in each column's last bin, "missing", and how many should be."""
        starts = np.asarray(self.binning.starts)
        return codes == np.diff(starts)[:, None] - 1, self.wanted[starts[1:] - 1]

    def _impossible_cells(self) -> Floats:
        """Return 1 for each empty bin, each empty pair of levels, and each other cell of a rule."""
        binning, cells = self.binning, self.sums.crosstabs
        assert cells is not None
        rows, columns, bins = binning.margins
        margins, expected = binning.coarse_histograms(cells)[bins], np.full(len(cells), np.inf)
        tables = slice(binning.pair_starts[0], binning.pair_starts[-1])
        expected[tables] = margins[rows] * margins[columns] / self.sums.count
        for pair, start, stop in zip(
            binning.pairs, binning.pair_starts, binning.pair_starts[1:], strict=False
        ):
            if not np.isin(pair, binning.numbers).any():
                expected[start:stop] = np.inf
        impossible = (cells == 0) & (self._noise == 0) & (expected > RULE_ROWS)
        impossible[self.sums.empty_bins] = True
        return np.asarray(impossible, np.float64)

    def _constraints(
        self, codes: Integers, disorders: Floats, shares: Floats, count: int
    ) -> Constraints:
        """Hold the cells that some of these rows are in. No weights could fill the others."""
        binning, rows = self.binning, codes.shape[1]

        def tabulate(weights: Floats) -> Floats:
            cells = binning.tabulate(codes, weights)
            binning.exceptions(cells)[:] = disorders @ weights
            return cells

        now = tabulate(np.full(rows, 1 / rows))
        used = np.flatnonzero(now)

        def combine(coefficients: Floats) -> Floats:
            cells = np.zeros(binning.cells)
            cells[used] = coefficients
            return np.asarray(binning.gather(cells, codes) + binning.exceptions(cells) @ disorders)

        # The ridge is each cell's tolerated variance, in units of that of a mean of the rows.
        ridge = CELL_RIDGE * now[used] + 3 / rows + rows * self._noise[used] / count**2
        tables = len(codes) + len(binning.pairs)
        return Constraints(
            combine,
            lambda weights: tabulate(weights)[used],
            shares[used].clip(0),
            ridge,
            1 / np.sqrt(now[used] * tables**0.5 + ridge),
        )


def _reach(spec: Spec, sums: Sums, layer: DecodedLayer) -> Floats:
    """Return how far each point's values may be mapped, then moved, and lie from the centre.

    A tail shell knows its rows better than the wide bins out there do, and no other row is so far.
    """
    if not layer.target.is_shell:
        radius = spec.shell_radius(0) if spec.extremes and not sums.noise else np.inf
        return np.tile([np.inf, np.inf, radius], (len(layer.points), 1))
    # A point in a tight clump or on a line is where it should be. A lonely one is a guess.
    norms = np.linalg.norm(layer.points, axis=1)
    others = layer.points[:: 1 + len(norms) // NEIGHBOURS_AMONG]
    squares = norms[:, None] ** 2 - 2 * layer.points @ others.T + (others**2).sum(axis=1)
    gaps = np.sqrt(np.partition(squares, 2, axis=1)[:, 2].clip(0))
    mapped, moved = 2 + 0.15 * norms + 2 * gaps, 0.5 + gaps**2 / (norms + 1)
    return np.column_stack([mapped, moved, np.full(len(norms), np.inf)])


def _ranks(
    values: Floats, weights: Floats, rng: np.random.Generator, bins: Integers | None = None
) -> Floats:
    """Return the share of its bin's weight that lies below each value. Ties fall at random."""
    bins = np.zeros(len(values), np.int16) if bins is None else bins
    order = rng.permutation(len(values))
    order = order[np.argsort(values[order])]
    order = order[np.argsort(bins[order], kind="stable")]
    below, totals = np.empty(len(values)), np.bincount(bins, weights)
    below[order] = np.cumsum(weights[order]) - weights[order] / 2
    return np.asarray(((below - (totals.cumsum() - totals)[bins]) / totals[bins]).clip(0, 1 - 1e-9))


def _with_mean(ranks: Floats, means: Floats) -> Floats:
    """Bend uniform numbers within [0, 1], keeping their order, so that they have these means."""
    is_high, power = means > 0.5, 1 / np.minimum(means, 1 - means).clip(1e-3) - 1
    bent = np.where(is_high, 1 - ranks, ranks) ** power
    return np.asarray(np.where(is_high, 1 - bent, bent))


def diagnose_crosstabs(sketch: Sketch, layers: Sequence[DecodedLayer], verdict: Verdict) -> Verdict:
    """Add how far the layers are from the cross-tabs, and name a column that they get wrong."""
    binning, sums = sketch.spec.binning, sketch.pooled
    if binning is None or sums.crosstabs is None:
        return verdict
    gaps = binning.count(*as_block(sketch.spec, layers)) - sums.crosstabs

    def distance(own_gaps: Floats, noise: float) -> float:
        """Return the share of the rows that are in the wrong cell, beyond what noise explains."""
        return max(0.0, np.abs(own_gaps).sum() - noise**0.5 * own_gaps.size) / (2 * sums.count)

    # Each column's histogram comes first, and then the tables that it is in.
    errors = [
        [distance(binning.histogram(gaps, at), sums.noise.histograms)]
        for at in range(len(binning.columns))
    ]
    for (a, b), table in zip(binning.pairs, np.split(gaps, binning.pair_starts)[1:], strict=False):
        errors[a].append(distance(table, sums.noise.pairs))
        errors[b].append(errors[a][-1])
    worst = max(range(len(errors)), key=lambda at: (max(errors[at]), np.mean(errors[at])))
    verdict = verdict.copy_with(crosstab_error=float(max(errors[worst])))
    if max(errors[worst]) <= CROSSTAB_ERROR_LIMIT:
        return verdict
    return verdict.warning(
        f'The decoded points get "{binning.names[worst]}" wrong: {max(errors[worst]):.0%} of them '
        "lie in other cells of its cross-tabs than the rows do. Check what depends on it against "
        "rows, or sketch fewer columns with a spec made from these rows."
    )
