"""What a sketch's sums say of each column, in one form for every format and for noisy sums."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.errors import TaskError
from sketchcore.privacy import missing_count_variance
from sketchcore.questions import Counts, binning_of
from sketchcore.sketching import Binning, Noise, Profile, Sketch, Spec

# A bin that holds more than this share of the values is too wide to place a median in.
WIDE_BIN = 0.25


def chosen_columns(spec: Spec, columns: Sequence[str] | None) -> list[int]:
    """Return the positions of the named columns, or of all."""
    if columns is None:
        return list(range(len(spec.inputs)))
    unknown = [f'"{name}"' for name in columns if name not in spec.columns]
    if unknown or not columns:
        cause = f"The sketches have no column {unknown[0]}" if unknown else "No column is named"
        raise TaskError(f"{cause}. Choose from: {', '.join(spec.columns[:20])}.")
    return [at for at, name in enumerate(spec.columns) if name in columns]


def within_groups(sketch: Sketch, groups: Collection[str]) -> Sketch:
    """Return some groups' rows, which may be none, and the skipped rows known to be theirs."""
    parts = {label: part for label, part in sketch.parts.items() if label in groups}
    profiles = {label: each for label, each in sketch.skipped_profiles.items() if label in groups}
    binning = binning_of(sketch.spec)
    skipped = sum(int(binning.histogram(each.histograms, 0).sum()) for each in profiles.values())
    return Sketch(sketch.spec, parts, skipped, {}, sketch.privacy, profiles)


class Rate(NamedTuple):
    """A count among some rows, and the variance of the privacy noise on it."""

    hits: int
    rows: int
    noise: float = 0.0

    @property
    def share(self) -> float:
        return self.hits / self.rows if self.rows else math.nan


class Snapshot:
    """A sketch's rows, skipped ones included where it holds their values. Noise is a variance."""

    def __init__(self, sketch: Sketch, binning: Binning) -> None:
        self.sketch, self.spec, self.binning = sketch, sketch.spec, binning
        self.sums = sketch.pooled if sketch.parts else None
        self.noise = self.sums.noise if self.sums else Noise()
        self.rows = sketch.count + sketch.skipped
        self.bin_noise = self.noise.histograms if self.spec.binning else self.noise.first
        self._medians: dict[int, float] = {}

    @cached_property
    def profile(self) -> Profile | None:
        profiles = list(self.sketch.skipped_profiles.values())
        if self.sums:
            if self.sums.profile is None:
                return None
            profiles.append(self.sums.profile)
        return reduce(operator.add, profiles) if profiles else None

    @cached_property
    def histograms(self) -> Floats:
        """The counts in every column's fine bins, laid out as in `Binning`."""
        binning, sums = self.binning, self.sums
        if self.profile:
            return self.profile.histograms.astype(np.float64)
        if sums is not None and sums.crosstabs is not None:
            # The count is far less noisy than a histogram's total, so each is brought to it.
            counts, sizes = sums.crosstabs[: binning.starts[-1]], np.diff(binning.starts)
            totals = np.add.reduceat(counts, binning.starts[:-1], dtype=np.float64)
            return np.asarray(counts + ((sums.count - totals) / sizes).repeat(sizes))
        if sums is None:
            return np.zeros(binning.starts[-1])
        counted = Counts(self.spec, sums)
        return np.concatenate([counted.histogram(at) for at in range(len(self.spec.inputs))])

    def values(self, at: int) -> Floats:
        """Return a column's counts, less that of its missing values."""
        return self.binning.histogram(self.histograms, at)[:-1]

    def missing(self, name: str) -> Rate:
        """Count the rows that lack a column's value: from its histogram, if that has them."""
        sketch, encoding = self.sketch, self.spec.encoding
        if name in encoding.spans and (encoding.imputes or sketch.skipped_profiles):
            counts = self.binning.histogram(self.histograms, self.binning.names.index(name))
            rows = sketch.count if self.noise else round(counts.sum())
            return Rate(min(max(0, round(counts[-1])), rows), rows, self.bin_noise)
        return Rate(min(self.rows, sketch.missing.get(name, 0)), self.rows, self._skipped_noise)

    @cached_property
    def _skipped_noise(self) -> float:
        return missing_count_variance(self.sketch) if self.sums else 0.0

    @cached_property
    def modelled(self) -> tuple[Floats, Floats, Floats]:
        """Each number's count, and its mean and deviation on the scale that the spec models."""
        encoding, width = self.spec.encoding, len(self.binning.numbers)
        if self.sums is None:
            return np.zeros(width), np.full(width, np.nan), np.full(width, np.nan)
        moments, at = self.sums.usable_moments, encoding.measured
        mean, variance = moments.mean[at], np.diag(moments.covariance)[at]
        share = 1 - moments.mean[at + 1].clip(0, 1) if encoding.imputes else np.ones(width)
        # A missing value is a 0 in standardised units, so it adds to neither sum.
        blur = 3 * math.sqrt(self.noise.first + self.noise.count) * encoding.imputes
        known = np.where(share * moments.count > 0.5 + blur, share, np.nan)
        variance = (variance - mean**2 * (1 / known - 1)) / known
        if self.noise:  # It hides any smaller variance, so no column is known to be constant.
            hidden = np.sqrt(np.diag(self.noise.on_scatter(moments.mean))[at]) / moments.count
            variance = np.maximum(variance, hidden)
        scale = encoding.scale[at]
        deviation = np.sqrt(np.where(variance < 1e-12 * (1e-12 + mean**2), 0, variance))
        return share * moments.count, encoding.centre[at] + scale * mean / known, scale * deviation

    @cached_property
    def noise_on_means(self) -> Floats:
        """The variance that privacy noise gives each number's standardised mean."""
        encoding, (counts, means, _) = self.spec.encoding, self.modelled
        if not self.noise:
            return np.zeros(len(counts))
        at, first = encoding.measured, self.noise.on_first(len(encoding.names))
        on_count = self.noise.count + (first[at + 1] if encoding.imputes else 0)
        offsets = (means - encoding.centre[at]) / encoding.scale[at]
        return np.asarray((first[at] + on_count * offsets**2) / counts.clip(1) ** 2)

    @cached_property
    def noise_on_covariance(self) -> Floats:
        """The same for their standardised covariances."""
        at, counts = self.spec.encoding.measured, self.modelled[0].clip(1)
        if not (self.sums and self.noise):
            return np.zeros((len(at), len(at)))
        scatter = self.noise.on_scatter(self.sums.usable_moments.mean)[np.ix_(at, at)]
        return np.asarray(scatter / np.minimum.outer(counts, counts) ** 2)

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """Each number's mean and deviation in the table's units, or NaN where they are unknown."""
        if profile := self.profile:
            known = np.where(profile.counts > 0, 1, np.nan)
            return profile.mean * known, np.sqrt(profile.scatter / (profile.counts * known))
        known = np.array([np.nan if each.knee else 1 for each in self.spec.encoding.numbers])
        return self.modelled[1] * known, self.modelled[2] * known

    @cached_property
    def extent(self) -> Floats:
        """Each number's lowest and highest values, or NaN."""
        if self.profile and self.profile.extent is not None:
            return np.where(self.profile.counts > 0, self.profile.extent, np.nan)
        encoding = self.spec.encoding
        if self.sums is None or self.sums.extent is None:
            return np.full((2, len(encoding.numbers)), np.nan)
        ends = encoding.restore(self.sums.extent)[:, encoding.measured]
        return np.where(self.modelled[0] > 0.5, ends, np.nan)

    def median(self, at: int) -> float:
        """Estimate a number's median, or return NaN if its bins are too wide or noisy there."""
        if at not in self._medians:
            self._medians[at] = self._median(at)
        return self._medians[at]

    def _median(self, at: int) -> float:
        counts = self.values(at)
        total = counts.sum()
        if len(counts) == 1 or total <= 4 * math.sqrt(self.bin_noise * len(counts)):
            return math.nan
        reached = np.cumsum(counts)
        place = int(np.argmax(reached >= total / 2))
        low, high = (float(ends[place]) for ends in self.binning.limits(at))
        lowest, highest = self.extent[:, self.binning.numbers.index(at)]
        low, high = float(np.fmax(low, lowest)), float(np.fmin(high, highest))
        if low == high:
            return low
        if counts[place] > WIDE_BIN * total or math.isinf(high - low):
            return math.nan
        return float(high - (high - low) * (reached[place] - total / 2) / counts[place])


def effective_rows(rows: Floats | float, cells: Floats | float, noise: Floats | float) -> Floats:
    """Return how many exact rows tell as much as these, whose cells each have this noise."""
    size = np.maximum(rows, 1e-9)
    return np.asarray(size / (1 + cells * noise / size))
