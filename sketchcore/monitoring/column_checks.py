"""The checks of one column at a time.

Those on histograms hold a window against the reference's pooled counts. A window of the reference
is held against the others, less its neighbours, and so shows what is usual.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sketchcore.arrays import Flags, Floats
from sketchcore.comparison import (
    Snapshot,
    against,
    effective_rows,
    number,
    percent,
    usually,
)
from sketchcore.monitoring.limits import (
    ARCSINE,
    BOTH,
    DOWN,
    LINEAR,
    UP,
    Finding,
    Measure,
    Rule,
    Scale,
    power,
)
from sketchcore.monitoring.references import Reference
from sketchcore.sketching import OTHER

ANY = (-math.inf, math.inf)
MISSING = Rule("missing", BOTH, ARCSINE, tolerance=0.02, min_effect=0.25, least_deviations=0)
STUCK = Rule("stuck", UP, LINEAR, tolerance=0.75, min_effect=0.4, least_deviations=0)
RANGE = Rule("range", UP, ARCSINE, tolerance=0.01, min_effect=0.4, least_deviations=0)
NEW_LEVEL = Rule("new_level", UP, ARCSINE, tolerance=0.005, min_effect=0.3)
LOST_LEVEL = Rule("lost_level", UP, ARCSINE, tolerance=0.01, min_effect=0.3)
LOST_VALUES = Rule("lost_values", UP, ARCSINE, tolerance=0.1, min_effect=0.4)
PRECISION = Rule("precision", UP, LINEAR, tolerance=0.3, min_effect=0.3)
DISTRIBUTION = Rule(
    "distribution", UP, power(0.5), tolerance=0.05, min_effect=0.3, is_distance=True
)
MEAN = Rule("mean", BOTH, LINEAR, min_effect=2, ends=ANY)
MAXIMUM = Rule("maximum", UP, LINEAR, min_effect=5, ends=ANY, long_tailed=True)
MINIMUM = replace(MAXIMUM, check="minimum", sides=DOWN)

# The usual range leaves out this share at either end, and is then widened by its own length.
TAIL = 0.001
# A value is lost only if the window should have had this many rows of it.
EXPECTED_ROWS = 12
# A column can be stuck at a value only if this many of the window's rows should have had another.
OTHER_ROWS = 30
# A noisy count under this many deviations could be of no rows.
NOISE_FLOOR = 3
STRETCH = 8
COLUMNS_AT_ONCE = 32


def own_measures(snapshots: Sequence[Snapshot], columns: Sequence[int]) -> Iterator[Measure]:
    """Yield the measures that a window has whatever its reference, for every snapshot."""
    spec, binning = snapshots[0].spec, snapshots[0].binning
    is_whole = spec.by is not None and len(columns) == len(spec.inputs)
    yield _missing(snapshots, [spec.columns[at] for at in columns] + [spec.by or ""] * is_whole)
    if places := [binning.numbers.index(at) for at in columns if at in binning.numbers]:
        yield from _extremes(snapshots, places)
        if not spec.binning:
            yield from _moments(snapshots, places)


def _missing(snapshots: Sequence[Snapshot], names: list[str]) -> Measure:
    rates = np.array([[each.missing(name) for name in names] for each in snapshots], float)
    hits, rows, noise = rates.transpose(2, 0, 1)
    rows = np.where(rows > 0, rows, np.nan)
    shares, noise = hits / rows, noise + [[each.noise.count] for each in snapshots]

    def explain(found: Finding) -> str:
        return f"`{names[found.subject]}`: {percent(found.value)} missing, {usually(found.usual)}"

    subjects = [(name, None) for name in names]
    return Measure(MISSING, subjects, shares, np.sqrt(noise) / rows, explain, 1 / rows)


def _moments(snapshots: Sequence[Snapshot], places: list[int]) -> Iterator[Measure]:
    """With no histograms, a number has only its mean, and whether it has any spread."""
    spec = snapshots[0].spec
    columns = [spec.encoding.numbers[place] for place in places]
    subjects = [(column.name, None) for column in columns]
    counts, means, spreads = np.array([each.modelled for each in snapshots])[..., places].swapaxes(
        0, 1
    )
    counts = np.where(counts > 1.5, counts, np.nan)
    scales, centres = np.array([(column.scale, column.centre) for column in columns]).T
    on_mean = np.array([each.noise_on_means[places] for each in snapshots]) * scales**2
    means, spreads = (np.where(np.isnan(counts), np.nan, each) for each in (means, spreads))
    # A window with no spread, as one with few rows can be, is judged by that of the others.
    typical = np.fmax(spreads, np.median(np.nan_to_num(spreads), axis=0))
    is_log = np.array([column.knee is not None for column in columns])
    knees = np.array([column.knee or 1.0 for column in columns])

    def restore(values: Floats) -> Floats:
        return np.where(is_log, np.sinh(values.clip(-600, 600)) * knees, values)

    def of_mean(found: Finding) -> str:
        what = "typical value" if is_log[found.subject] else "mean"
        return f"`{columns[found.subject].name}`: {what} {against(found.value, found.usual)}"

    def of_constant(found: Finding) -> str:
        mean = restore(means[found.snapshot])[found.subject]
        return f"`{columns[found.subject].name}`: every value is {number(mean, 6)}"

    deviation = np.sqrt(typical**2 / counts + on_mean) + 1e-9 * np.abs(means)
    scale = Scale(
        lambda x: (np.where(is_log, np.arcsinh(x / knees), x) - centres) / scales,
        lambda t: restore(t * scales + centres),
    )
    slope = np.where(is_log, np.cosh(means.clip(-600, 600)) * knees, 1)
    yield Measure(replace(MEAN, scale=scale), subjects, restore(means), deviation * slope, of_mean)
    # A rare flag has no spread in some windows. The farthest value says how few rows may differ.
    ends = np.array([each.extent for each in snapshots])[..., places]
    ends = np.where(is_log, np.arcsinh(ends / knees), ends)
    farthest = np.median(np.nan_to_num(np.abs(ends - means[:, None]).max(axis=1)), axis=0)
    farthest = np.maximum(farthest, [each.integer and not each.knee for each in columns])
    differing = counts * typical**2 / (np.maximum(farthest, typical) ** 2 + 1e-300)
    is_constant = np.where(np.isnan(spreads), np.nan, spreads == 0)
    yield Measure(STUCK, subjects, is_constant, 0.5 / np.sqrt(differing + 1e-9), of_constant)


def _extremes(snapshots: Sequence[Snapshot], places: list[int]) -> Iterator[Measure]:
    """A single absurd value is too rare for any share, and shows here."""
    columns = [snapshots[0].spec.encoding.numbers[place] for place in places]
    ends = np.array([each.extent for each in snapshots])[..., places]
    centres = np.array([column.restore(np.array(column.centre)) for column in columns])
    units = np.array([each.restore(np.array(each.centre + each.scale)) for each in columns])
    units = np.maximum(units - centres, 1e-9 * np.abs(centres))
    scale = Scale(
        lambda x: np.arcsinh((x - centres) / units),
        lambda t: np.sinh(t.clip(-600, 600)) * units + centres,
    )
    for rule, values in zip((MINIMUM, MAXIMUM), ends.swapaxes(0, 1), strict=True):

        def explain(found: Finding, what: str = rule.check) -> str:
            return f"`{columns[found.subject].name}`: {what} {against(found.value, found.usual)}"

        # One row sets it, and the next row's distance can be many times that of any before.
        deviation = np.where(np.isnan(values), np.nan, 5 * units)
        subjects = [(column.name, None) for column in columns]
        yield Measure(replace(rule, scale=scale), subjects, values, deviation, explain)


class HistogramChecks:
    """Some columns, all numbers or all categories, with their bins padded to one length."""

    def __init__(self, snapshots: Sequence[Snapshot], columns: Sequence[int]) -> None:
        self.snapshots, self.columns = snapshots, columns
        self.binning = binning = snapshots[0].binning
        self.subjects = [(binning.names[at], None) for at in columns]
        self.are_numbers = columns[0] in binning.numbers
        self.sizes = np.diff(binning.starts)[list(columns)] - 1
        bins = np.arange(math.ceil(self.sizes.max() / STRETCH) * STRETCH)
        self.is_bin = bins < self.sizes[:, None]
        self.cells = np.where(self.is_bin, binning.starts[list(columns)][:, None] + bins, 0)
        self.counts = np.array([each.histograms[self.cells] for each in snapshots]) * self.is_bin
        self.totals = self.counts.sum(axis=2)
        self.noise = np.array([each.bin_noise for each in snapshots])
        self._explained: dict[Reference, list[Measure]] = {}
        self.is_point = self.is_bin & (bins < self.sizes[:, None] - 1)
        if self.are_numbers:
            self.floors, self.ceilings = np.full((2, *self.is_bin.shape), np.inf)
            for row, (at, size) in enumerate(zip(columns, self.sizes, strict=True)):
                self.floors[row, :size], self.ceilings[row, :size] = binning.limits(at)
            self.is_point = self.is_bin & (self.floors == self.ceilings)
            self.places = [binning.numbers.index(at) for at in columns]
            self.cumulative = np.cumsum(self.counts, axis=2)
            # The lowest and the highest value that each bin can hold.
            self.lowest = np.where(self.is_point, self.floors, np.nextafter(self.floors, np.inf))
            self.highest = np.where(
                self.is_point, self.ceilings, np.nextafter(self.ceilings, -np.inf)
            )
            means, spreads = np.array([each.moments for each in snapshots]).swapaxes(0, 1)
            self.constants = np.where(spreads <= 1e-12 * np.abs(means), means, np.nan)[
                :, self.places
            ]
            self.stretches = self.by_stretch(self.counts)

    def by_stretch(self, counts: Floats) -> Floats:
        """Return the rows in each stretch of bins, and those at its points, along a last axis."""
        shape = len(counts), len(self.columns), -1, STRETCH
        is_point = self.is_point.reshape(shape[1:])
        weights = np.stack([np.ones(is_point.shape), is_point], axis=-1)
        stretches: Floats = np.moveaxis(counts.reshape(shape), 0, 2) @ weights
        return np.moveaxis(stretches, 2, 0)

    @classmethod
    def of(cls, snapshots: Sequence[Snapshot], columns: Sequence[int]) -> list[HistogramChecks]:
        spec = snapshots[0].spec
        categories = [at for at in columns if spec.inputs[at].levels is not None]
        numbers = [at for at in columns if spec.inputs[at].levels is None and spec.binning]
        return [
            cls(snapshots, kind[start : start + COLUMNS_AT_ONCE])
            for kind in (numbers, categories)
            for start in range(0, len(kind), COLUMNS_AT_ONCE)
        ]

    def measures(self, reference: Reference) -> Iterator[Measure]:
        """A measure does not hold on to its large arrays. A rare finding works them out again."""
        for at, measure in enumerate(_Contrast(self, reference).measures()):
            yield replace(measure, explain=partial(self._explain, reference, at))

    def _explain(self, reference: Reference, at: int, found: Finding) -> str:
        if reference not in self._explained:
            self._explained = {reference: list(_Contrast(self, reference).measures())}
        return self._explained[reference][at].explain(found)


class _Contrast:
    """Each window's shares beside those that it is held against: windows x columns x bins."""

    def __init__(self, checks: HistogramChecks, reference: Reference) -> None:
        self.checks, self.reference = checks, reference
        self.counts = counts = checks.counts[reference.rows]
        self.rest = rest = reference.rests(counts)
        self.noise = checks.noise[reference.rows, None]
        self.rest_noise = reference.rests(self.noise)
        totals = checks.totals[reference.rows]
        self.total, self.rest_total = (
            np.where(total > 0.5 + 8 * np.sqrt(noise), total, np.nan)
            for total, noise in ((totals, self.noise), (reference.rests(totals), self.rest_noise))
        )
        self.shares = counts / self.total[..., None]
        self.usual = rest / self.rest_total[..., None]
        self.is_known = ~np.isnan(self.total * self.rest_total)

    def measures(self) -> Iterator[Measure]:
        checks = self.checks
        if not checks.are_numbers:
            yield self._stuck(checks.is_point)
            yield self._mix()
            # Under noise a level that the reference seems to lack may only be rare.
            is_unseen = (self.rest <= 0) & (self.rest_noise == 0)[..., None]
            is_new = (is_unseen | ~checks.is_point) & checks.is_bin
            yield self._share(NEW_LEVEL, is_new, "of values are new levels")
            yield self._lost(LOST_LEVEL, checks.is_point)
            return
        below = checks.cumulative[self.reference.rows]
        usually_below = self.reference.rests(below)
        below /= self.total[..., None]
        usually_below /= self.rest_total[..., None]
        yield self._distribution(below, usually_below)
        # Noise would make any far bin look like the end of the range.
        tail = (TAIL + 2 * np.sqrt(self.rest_noise * checks.sizes) / self.rest_total)[..., None]
        first, last = (np.argmax(usually_below >= end, axis=2) for end in (tail, 1 - tail))
        every = np.arange(len(checks.columns))
        low, high = checks.floors[every, first], checks.ceilings[every, last]
        with np.errstate(invalid="ignore"):
            low, high = np.maximum(2 * low - high, np.where(low < 0, -np.inf, 0)), 2 * high - low
        is_outside = checks.is_bin & (checks.lowest > high[..., None])
        is_outside |= checks.highest < low[..., None]
        # Noise hides the spread of a column, so any bin within range may be a single value.
        is_narrow = np.isfinite(checks.ceilings - checks.floors) & ~is_outside
        yield self._stuck(checks.is_point | is_narrow & (self.noise > 0)[..., None])
        yield self._share(RANGE, is_outside, "of values are out of range")
        yield self._precision()
        # Values at either end come and go with the season. A hole between them does not.
        yield self._lost(LOST_VALUES, (below > 0.1) & (below < 0.9))

    def _distribution(self, below: Floats, usually_below: Floats) -> Measure:
        gaps = below - usually_below
        np.abs(gaps, out=gaps)

        def explain(found: Finding) -> str:
            if summary := self._middle(found):
                return f"{self._name(found)}: {summary}"
            place = int(gaps[found.row, found.subject].argmax())
            edge = number(self.checks.ceilings[found.subject, place], 6)
            relation = "at most" if self.checks.is_point[found.subject, place] else "under"
            shares = below[:, found.subject, place]
            return (
                f"{self._name(found)}: {percent(shares[found.row])} of values are {relation} "
                f"{edge}, {usually(self.reference.usual(shares))}"
            )

        # The largest of many gaps passes z deviations of this size about as rarely as one would.
        deviation = 0.6 * np.sqrt(self._inverse_rows)
        return Measure(
            DISTRIBUTION, self.checks.subjects, gaps.max(axis=2).clip(0, 1), deviation, explain
        )

    def _mix(self) -> Measure:
        """Measure the total variation distance between a category's shares."""
        gaps = self.shares - self.usual

        def explain(found: Finding) -> str:
            place = int(np.abs(gaps[found.row, found.subject]).argmax())
            return self._of_bin(found, place, self._label(found.subject, place))

        sampling = (1 / self.total + 1 / self.rest_total)[..., None] * self.usual.clip(0, 1)
        noise = self.noise / self.total**2 + self.rest_noise / self.rest_total**2
        expected = 0.4 * (np.sqrt(sampling + noise[..., None]) * self.checks.is_bin).sum(axis=2)
        deviation = 0.5 * np.sqrt(self._inverse_rows) + expected / 3
        distance = np.minimum(np.abs(gaps).sum(axis=2) / 2, 1)
        return Measure(DISTRIBUTION, self.checks.subjects, distance, deviation, explain)

    def _stuck(self, is_value: Flags) -> Measure:
        """Measure the share of all other values that one value has taken over."""
        checks = self.checks
        rows = effective_rows(self.total, 1, self.noise)
        others = 1 - self.usual.clip(0, 1)
        could_stick = others >= np.maximum(OTHER_ROWS / rows, 0.1)[..., None]
        constants = np.full(rows.shape, np.nan)
        if checks.are_numbers:
            constants = checks.constants[self.reference.rows]
            is_value = is_value | ~np.isnan(constants)[..., None] & checks.is_bin
        gains = self.shares - self.usual
        gains /= others
        gains = np.where(is_value & could_stick, gains, 0)
        places = gains.argmax(axis=2)[..., None]
        gain, rest = (np.take_along_axis(each, places, 2)[..., 0] for each in (gains, others))

        def explain(found: Finding) -> str:
            place, constant = int(places[found.row, found.subject, 0]), constants[found[:2]]
            if math.isnan(constant):
                return self._of_bin(found, place, self._label(found.subject, place))
            middle = self._usual_median(found)
            median = f", where the median is {usually(middle, number)}" if middle else ""
            return f"{self._name(found)}: every value is {number(constant, 6)}{median}"

        deviation = np.sqrt(((1 - rest) + 1 / rows) / (rows * np.maximum(rest, 1e-9)))
        noise = np.sqrt(2 * self.noise) / (self.total * np.maximum(rest, 0.1))
        return self._measure(STUCK, gain, np.hypot(deviation, noise), explain)

    def _precision(self) -> Measure:
        """Measure the shortfall of round values, which a change of units leaves few of.

        Each stretch of bins should have its usual part of them, however many rows it has now.
        """
        checks = self.checks
        rows, points = np.moveaxis(checks.stretches[self.reference.rows], -1, 0)
        usual_rows, usual_points = np.moveaxis(checks.by_stretch(self.rest.clip(0)), -1, 0)
        is_known = usual_rows > EXPECTED_ROWS + 4 * np.sqrt(STRETCH * self.rest_noise)[..., None]
        part = is_known * usual_points / np.maximum(usual_rows, 1)
        found = (points * is_known).sum(axis=2)
        expected = (rows * part).sum(axis=2)
        expected = np.where(expected >= EXPECTED_ROWS, expected, np.nan)

        def explain(at: Finding) -> str:
            shares = (percent(each[at[:2]] / self.total[at[:2]]) for each in (found, expected))
            return "{}: {} of values are round or common ones, where {} should be".format(
                self._name(at), *shares
            )

        variance = expected * (1 + self.total / self.rest_total) + self.noise * checks.sizes
        return self._measure(PRECISION, 1 - found / expected, np.sqrt(variance) / expected, explain)

    def _share(self, rule: Rule, flags: Flags, what: str) -> Measure:
        def explain(found: Finding) -> str:
            share = f"{percent(found.value)} {what}"
            if self.checks.are_numbers:
                middle = self._middle(found)
                told = f"{middle}; {share}" if middle else f"{share}, {usually(found.usual)}"
                return f"{self._name(found)}: {told}"
            counts = self.counts[found[:2]] * flags[found[:2]]
            told = f"{share} ({self._labels(found.subject, counts)}), {usually(found.usual)}"
            if (lost := self._is_lost[found[:2]] & self.checks.is_point[found.subject]).any():
                told += f"; {self._lacks(found, self.rest[found[:2]] * lost)}"
            return f"{self._name(found)}: {told}"

        noise = np.sqrt(self.noise * flags.sum(axis=2, dtype=np.uint16)) / self.total
        measure = self._measure(rule, np.vecdot(self.shares, flags), noise, explain)
        return replace(measure, step=1 / self.total)

    def _lost(self, rule: Rule, candidates: Flags) -> Measure:
        """Measure the usual share of the values that the window lacks, and should have had."""
        is_lost = self._is_lost & candidates

        def explain(found: Finding) -> str:
            lacks = self._lacks(found, self.usual[found[:2]] * is_lost[found[:2]])
            return f"{self._name(found)}: {lacks}, usually {percent(found.value)} do"

        return self._measure(
            rule, np.vecdot(self.usual, is_lost), np.zeros(self.total.shape), explain
        )

    def _measure(
        self, rule: Rule, shares: Floats, deviation: Floats, explain: Callable[[Finding], str]
    ) -> Measure:
        """A share is unknown where the window, or what it is held against, has no values."""
        shares, deviation = np.where(self.is_known, [shares.clip(0, 1), deviation], np.nan)
        return Measure(rule, self.checks.subjects, shares, deviation, explain)

    @property
    def _is_lost(self) -> Flags:
        floor = NOISE_FLOOR * np.sqrt(self.noise)[..., None]
        blur = NOISE_FLOOR * (np.sqrt(self.rest_noise) / self.rest_total)[..., None]
        least = (EXPECTED_ROWS + 3 * floor) / self.total[..., None] + blur
        return np.asarray((self.counts <= floor) & (self.usual >= least))

    @property
    def _inverse_rows(self) -> Floats:
        sides = (self.total, self.noise), (self.rest_total, self.rest_noise)
        bins = self.checks.sizes
        return np.asarray(sum(1 / effective_rows(rows, bins, noise) for rows, noise in sides))

    def _name(self, found: Finding) -> str:
        return f"`{self.checks.subjects[found.subject][0]}`"

    def _lacks(self, found: Finding, weights: Floats) -> str:
        none = "next to no row" if self.noise[found.row, 0] else "no row"
        return f"{none} has {self._labels(found.subject, weights)}"

    def _label(self, subject: int, place: int) -> str:
        checks = self.checks
        if checks.are_numbers:
            ends = checks.floors[subject, place], checks.ceilings[subject, place]
            return " to ".join(dict.fromkeys(number(end, 6) for end in ends))
        levels = checks.binning.columns[checks.columns[subject]].levels or ()
        return f'"{levels[place]}"' if place < len(levels) else OTHER

    def _labels(self, subject: int, weights: Floats) -> str:
        places = [at for at in np.argsort(-weights, kind="stable") if weights[at] > 0]
        more = f" and {len(places) - 3:,} more" if places[3:] else ""
        labels = (self._label(subject, at) for at in places[:3])
        return ", ".join("not in the spec" if each == OTHER else each for each in labels) + more

    def _of_bin(self, found: Finding, place: int, label: str) -> str:
        shares = self.shares[:, found.subject, place]
        return (
            f"{self._name(found)}: {percent(shares[found.row])} of values are {label}, "
            f"{usually(self.reference.usual(shares))}"
        )

    def _usual_median(self, found: Finding) -> list[float]:
        at, snapshots = self.checks.columns[found.subject], self.checks.snapshots
        return self.reference.usual(np.array([snapshots[k].median(at) for k in found.reference]))

    def _middle(self, found: Finding) -> str | None:
        """Tell of a number's median, or else its mean, if that is clear of its usual values."""
        snapshots, place = self.checks.snapshots, self.checks.places[found.subject]
        means = np.array(
            [snapshots[k].moments[0][place] for k in (*found.reference, found.snapshot)]
        )
        median = snapshots[found.snapshot].median(self.checks.columns[found.subject])
        for what, value, usual in (
            ("median", median, self._usual_median(found)),
            ("mean", means[-1], self.reference.usual(means)),
        ):
            if usual and abs(value - sum(usual) / 2) > 0.7 * (usual[1] - usual[0]):
                return f"{what} {against(value, usual)}"
        return None
