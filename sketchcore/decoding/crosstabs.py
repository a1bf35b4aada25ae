"""Making a group's decoded layers reproduce its cross-tabs.

The mixture knows the joint shape, and the cross-tabs know the spikes, caps, gaps and rules. So the
points are mapped in order onto each histogram, moved between bins to match the pairs' tables, given
values within their bins, and calibrated.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.decoding.layers import HEAVY_SHARE, DecodedLayer
from sketchcore.decoding.sampling import Constraints, calibrate
from sketchcore.decoding.verdict import Verdict
from sketchcore.sketching import OTHER, Binning, Sketch, Spec, Sums
from sketchcore.tables import Block, Labels

SWEEPS = 24
STIFFNESS = (1.0, 0.03)  # The cost of distance, in the first sweep and in the last.
HISTOGRAM_WEIGHT, TARGET_WEIGHT = 4.0, 0.5
EMPTY_CELL_VARIANCE = 0.1
# A cell is taken to miss by this share of a sample's variance, beside any privacy noise.
MISFIT_UNDER_NOISE = 0.1
CELL_RIDGE = 0.03
# An empty cell is a rule, and not chance, if unrelated columns would have put this many rows in it.
RULE_ROWS = 8
FEW_VALUES = 4
CROSSTAB_ERROR_LIMIT = 0.1


def match_crosstabs(
    spec: Spec, sums: Sums, layers: Sequence[DecodedLayer], rng: np.random.Generator
) -> list[DecodedLayer]:
    """Return the layers with new points. Recovered rows stay as they are."""
    recovered = [layer for layer in layers if layer.exact]
    if sums.crosstabs is None or len(recovered) == len(layers):
        return list(layers)
    estimated = [layer for layer in layers if not layer.exact]
    fit = _Fit.start(spec, sums, estimated, recovered, rng)
    fit.move_rows()
    block = fit.with_orders_kept(fit.values())
    points = (spec.encoding.encode(block) - spec.centre) / spec.scale
    return [*recovered, *fit.calibrated(estimated, points, fit.binning.codes(block))]


def as_block(spec: Spec, layers: Sequence[DecodedLayer]) -> tuple[Block, Floats]:
    """Return the layers' points as rows of the table, and their weights."""
    points = np.concatenate([layer.points for layer in layers]) * spec.scale + spec.centre
    return spec.decode(points), np.concatenate([layer.weights for layer in layers])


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
            for cells, of_bin in zip(scores, binning.scores, strict=False):
                cells -= binning.tabulate(codes, weights * of_bin[codes[binning.layout.target]])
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
            # Only a private release clips its rows to the declared bounds.
            clipped = self.sums.noise.count and not self.sums.shells
            extent = np.array(column.bounds if clipped and column.bounds else (-np.inf, np.inf))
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
        possible = np.ones(len(wanted), bool)
        possible[-1] = self.spec.encoding.imputes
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
            np.maximum(low, -high) <= reach[:, 1]
        )
        self.codes[at, present[near]] = codes[near]

    def move_rows(self) -> None:
        from sketchcore.decoding import moves

        binning, width = self.binning, len(self.codes)
        coarse = [of[codes] for of, codes in zip(binning.coarse, self.codes, strict=True)]
        # A histogram is a table whose first key has no stride.
        index = [[binning.starts[at], at, 0, at] for at in range(width)]
        touching = [[at] for at in range(width)]
        for (a, b), start in zip(binning.pairs, binning.pair_starts, strict=False):
            touching[a].append(len(index))
            touching[b].append(len(index))
            index.append([start, width + a, binning.sides[b], width + b])
        scores = binning.scores[: len(self.wanted_scores)]
        start_values = np.full(self.codes.shape, np.nan, np.float32)
        for at, values in zip(binning.numbers, self.starts.numbers.T, strict=True):
            # The mapping onto the histogram is no departure, so distances are measured after it.
            low, high = (np.append(end, np.nan)[self.codes[at]] for end in self._ends(at))
            start_values[at] = self._standardised(at, values.clip(low, high)).clip(-1e30, 1e30)
        rows = moves.Rows(
            np.ascontiguousarray(np.vstack([self.codes, *coarse]).T, np.int32),
            self.weights / self._unit,
            self.sources,
            self.layer_ends,
            np.ascontiguousarray(self.codes.T),
            np.ascontiguousarray(start_values.T),
            self.reach,
        )
        tables = moves.Tables(
            np.array(index, np.int32),
            np.concatenate(touching).astype(np.int32),
            np.cumsum([0, *map(len, touching)]),
            np.zeros((binning.cells, 2 + 3 * len(scores)), np.float32),
            np.ascontiguousarray(scores.T),
            binning.layout.target or 0,
        )
        columns = moves.Columns(binning.starts, binning.arrays[0], *self._bins_in_use())
        for number, stiffness in enumerate(np.geomspace(*STIFFNESS, SWEEPS)):
            if number % 8 == 0:
                tables.cells[:] = self._gaps().T
            order, seed = self.rng.permutation(len(self.weights)), int(self.rng.integers(2**63))
            moves.sweep(tables, columns, rows, order, stiffness, seed)
            self.codes[:] = rows.keys[:, :width].T

    def _bins_in_use(
        self,
    ) -> tuple[Integers, Integers, Integers, Floats, Floats, Integers, Floats, Floats]:
        """Return the rest of `moves.Columns`."""
        binning, size = self.binning, self.binning.starts[-1]
        choices, places, counts = np.zeros(size, np.int32), np.zeros(size, np.int32), []
        low, high, floor, ceiling = np.full((4, size), np.nan)
        for at in range(len(binning.columns)):
            used = np.flatnonzero(binning.histogram(self.wanted, at) > 0)
            used = used if len(used) else np.unique(self.codes[at])
            binning.histogram(choices, at)[: len(used)] = used
            binning.histogram(places, at)[:] = np.searchsorted(used, range(len(binning.coarse[at])))
            counts.append(len(used))
        for at in binning.numbers:
            for end, scaled, raw in zip(self._ends(at), (low, high), (floor, ceiling), strict=True):
                binning.histogram(raw, at)[:-1] = end
                binning.histogram(scaled, at)[:-1] = self._standardised(at, end)
        strict = binning.exceptions(self.wanted) < self._unit
        orders = np.array(binning.layout.orders, np.int64).reshape(-1, 2)[strict]
        return choices, np.array(counts), places, low, high, orders, floor, ceiling

    @cached_property
    def _noise(self) -> Floats:
        """The variance of the privacy noise on each cell."""
        noise, bins = self.sums.noise, self.binning.starts[-1]
        return np.repeat([noise.histograms, noise.pairs], [bins, self.binning.cells - bins])

    def _gaps(self) -> Floats:
        """Return the entries of `moves.Tables.cells`, with an ordinary row's weight as the unit."""
        binning, weights, wanted = self.binning, self.weights / self._unit, self.wanted / self._unit
        counts = binning.tabulate(self.codes, weights)
        variance = np.where(wanted > 0, wanted + 1, EMPTY_CELL_VARIANCE)
        if self.sums.noise:
            variance = MISFIT_UNDER_NOISE * variance + self._noise / self._unit**2
        variance[: binning.starts[-1]] /= HISTOGRAM_WEIGHT
        entries = [counts - wanted, 1 / variance]
        for totals, of_bin in zip(self.wanted_scores, binning.scores, strict=False):
            scores = of_bin[self.codes[binning.layout.target]]
            mean = (totals / np.maximum(self.wanted, 1)).clip(of_bin.min(), of_bin.max())
            first, second = (
                binning.tabulate(self.codes, weights * scores**power) for power in (1, 2)
            )
            # A gap counts for more in a cell where the target varies little.
            spread = np.cov(scores, aweights=weights, ddof=0) + 1e-6
            squares = second - 2 * mean * first + mean**2 * counts
            within = (squares + 3 * spread) / (counts + 3) + 0.02 * spread
            entries += [
                first - mean * counts,
                (wanted > 0) * TARGET_WEIGHT / (within * variance),
                mean,
            ]
        return np.array(entries)

    def values(self) -> Block:
        """Return the rows, with a value inside each one's bin."""
        numbers = np.full(self.starts.numbers.shape, np.nan, order="F")
        for place, at in enumerate(self.binning.numbers):
            numbers[:, place] = self._values_of(place, at)
        labels = {}
        for column, codes in zip(self.binning.columns, self.codes, strict=True):
            if column.levels is not None:
                names = (*column.levels, OTHER)
                labels[column.name] = Labels(np.where(codes < len(names), codes, -1), names)
        return Block(numbers, labels)

    def _values_of(self, place: int, at: int) -> Floats:
        """Keep a value that is still in its bin, and give others the values that began there."""
        binning, codes, profile = self.binning, self.codes[at], self.sums.profile
        starts, whole = self.starts.numbers[:, place], binning.columns[at].integer
        (lows, highs), (below, above) = self._ends(at), binning.limits(at)
        ordered, values = np.sort(starts), starts[self.sources]
        order = np.argsort(codes, kind="stable")
        ends = np.searchsorted(codes[order], range(len(lows) + 1))
        values[order[ends[-1] :]] = np.nan
        for code in np.flatnonzero(np.diff(ends)).tolist():
            rows = order[ends[code] : ends[code + 1]]
            if code % 2:
                values[rows] = below[code]
                continue
            # A bin's ends are not in it, and a margin keeps rounding from putting a value there.
            margin = 1e-6 * min(above[code] - below[code], binning.columns[at].scale) + 1e-12 * abs(
                binning.histogram(binning.origins, at)[code]
            )
            low, high = (
                max(lows[code], below[code] + margin),
                min(highs[code], above[code] - margin),
            )
            integer = whole and np.ceil(low) <= np.floor(high)
            if integer:
                low, high = np.ceil(low), np.floor(high)
            high = max(low, high)
            old = values[rows]
            ranks = _ranks(
                np.nan_to_num(old, nan=np.clip(0, low, high)), self.weights[rows], self.rng
            )
            natives = ordered[
                np.searchsorted(ordered, low) : np.searchsorted(ordered, high, "right")
            ]
            if len(natives) >= FEW_VALUES and len(natives) * 8 >= len(rows):
                drawn = natives.take((ranks * len(natives)).astype(int), mode="clip")
            elif np.isfinite(high - low):
                share = 0.5
                if profile and profile.offsets is not None and high > low:
                    cell = binning.starts[at] + code
                    mean = binning.origins[cell] + profile.offsets[cell] / max(
                        1, profile.histograms[cell]
                    )
                    share = float(np.clip((mean - low) / (high - low), 1e-3, 1 - 1e-3))
                drawn = low + (high - low) * _with_mean(ranks, share)
                drawn = np.rint(drawn) if integer else drawn
            else:
                drawn = np.nan_to_num(old).clip(low, high)
            is_far = np.isfinite(self.reach[self.sources[rows], 0]) & ~np.isnan(old)
            drawn[is_far] = old[is_far].clip(low, high)
            values[rows] = np.where((low <= old) & (old <= high), old, drawn)
        return values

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
                rows = rows[np.cumsum(self.weights[rows]) > most + self._unit / 2]
                old_lower, old_upper = lower[rows], upper[rows]
                # A value on an edge may be a spike or a whole number, so the other one gives way.
                is_fixed = [
                    (self.codes[at, rows] % 2 == 1) | binning.columns[at].integer for at in (a, b)
                ]
                both_or_neither = is_fixed[0] == is_fixed[1]
                lower[rows] = np.where(both_or_neither | is_fixed[1], old_upper, old_lower)
                upper[rows] = np.where(both_or_neither | is_fixed[0], old_lower, old_upper)
        return block

    def calibrated(
        self, layers: Sequence[DecodedLayer], points: Floats, codes: Integers
    ) -> list[DecodedLayer]:
        """Drop rows in cells that hold none, and weigh each layer's to fit all that is known."""
        binning, weights = self.binning, self.weights.copy()
        possible: Flags = binning.gather(self._impossible_cells(), codes) == 0
        possible &= np.isfinite(points).all(axis=1)
        calibrated = []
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
            cells, constraints = self.wanted - binning.tabulate(codes, weights), []
            if count > HEAVY_SHARE * self.sums.count:
                constraints = [
                    self._constraints(np.ascontiguousarray(codes[:, rows]), cells / count, count)
                ]
            prior = self.weights[rows]
            weights[rows] = count * calibrate(layer.target, points[rows], prior, constraints)
            calibrated.append(replace(layer, points=points[rows], weights=weights[rows]))
        return calibrated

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
        return np.asarray((cells == 0) & (self._noise == 0) & (expected > RULE_ROWS), np.float64)

    def _constraints(self, codes: Integers, shares: Floats, count: int) -> Constraints:
        """Hold the cells that some of these rows are in. No weights could fill the others."""
        binning, rows = self.binning, codes.shape[1]
        now = binning.tabulate(codes, np.full(rows, 1 / rows))
        used = np.flatnonzero(now)

        def combine(coefficients: Floats) -> Floats:
            cells = np.zeros(binning.cells)
            cells[used] = coefficients
            return binning.gather(cells, codes)

        # The ridge is each cell's tolerated variance, in units of that of a mean of the rows.
        ridge = CELL_RIDGE * now[used] + 3 / rows + rows * self._noise[used] / count**2
        tables = len(codes) + len(binning.pairs)
        return Constraints(
            combine,
            lambda weights: binning.tabulate(codes, weights)[used],
            shares[used].clip(0),
            ridge,
            1 / np.sqrt(now[used] * tables**0.5 + ridge),
        )


def _reach(spec: Spec, sums: Sums, layer: DecodedLayer) -> Floats:
    """Return how far each point's values may go from their starts, and from the centre.

    A tail shell knows its rows better than the wide bins out there do, and no other row is so far.
    """
    norms, radius = np.linalg.norm(layer.points, axis=1), spec.shell_radius(0)
    if layer.target.is_shell:
        return np.column_stack([2 + 0.15 * norms, np.full(len(norms), np.inf)])
    return np.tile(
        [np.inf, radius if spec.extremes and not sums.noise else np.inf], (len(norms), 1)
    )


def _ranks(values: Floats, weights: Floats, rng: np.random.Generator) -> Floats:
    """Return the share of the weight that lies below each value. Ties fall in a random order."""
    shuffled = rng.permutation(len(values))
    order = shuffled[np.argsort(values[shuffled], kind="stable")]
    ranks = np.empty(len(values))
    ranks[order] = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    return ranks


def _with_mean(ranks: Floats, mean: float) -> Floats:
    """Bend uniform numbers within [0, 1], keeping their order, so that they have this mean."""
    if mean > 0.5:
        return 1 - _with_mean(1 - ranks, 1 - mean)
    return np.asarray(ranks ** (1 / mean - 1))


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
    verdict = verdict.copy_with(crosstab_error=max(errors[worst]))
    if max(errors[worst]) <= CROSSTAB_ERROR_LIMIT:
        return verdict
    return verdict.warning(
        f'The decoded points get "{binning.names[worst]}" wrong: {max(errors[worst]):.0%} of them '
        "lie in other cells of its cross-tabs than the rows do. Check what depends on it against "
        "rows, or sketch fewer columns with a spec made from these rows."
    )
