"""All the sums over one group's rows, and the list of their kinds."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sketchcore.arrays import Complexes, Floats, Integers
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.noise import NO_NOISE, Noise
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import (
    Statistic,
)
from sketchcore.sketching.statistics.crosstabs import CrossTabStatistic, TargetStatistic
from sketchcore.sketching.statistics.cubes import CubeCells, CubeStatistic
from sketchcore.sketching.statistics.extremes import RangeStatistic, Shells, ShellStatistic
from sketchcore.sketching.statistics.features import FeatureStatistic, LocalStatistic
from sketchcore.sketching.statistics.gaps import GapStatistic
from sketchcore.sketching.statistics.moments import MomentStatistic
from sketchcore.sketching.statistics.profiles import Profile, ProfileStatistic
from sketchcore.sketching.statistics.values import ValueCounts, ValueStatistic
from sketchcore.sketching.statistics.wide_bins import WideBins, WideBinStatistic

# In the order in which a file stores them.
KINDS: tuple[type[Statistic[Any]], ...] = (
    MomentStatistic,
    FeatureStatistic,
    RangeStatistic,
    ShellStatistic,
    LocalStatistic,
    CrossTabStatistic,
    TargetStatistic,
    ProfileStatistic,
    GapStatistic,
    ValueStatistic,
    WideBinStatistic,
    CubeStatistic,
)


def statistics_of(spec: Spec) -> list[Statistic[Any]]:
    """Return the statistics that sketches keep under a spec."""
    return [kind(spec) for kind in KINDS if kind.is_kept(spec)]


@dataclass(frozen=True, eq=False)
class Sums:
    """A value for each kind of statistic, in the spec's standardised coordinates, and its noise."""

    moments: Moments
    features: Complexes
    extent: Floats | None = None
    shells: Shells = field(default_factory=dict)
    local: Complexes | None = None
    noise: Noise = NO_NOISE
    crosstabs: Integers | None = None
    target_sums: Integers | None = None
    profile: Profile | None = None
    gap_squares: Floats | None = None
    values: tuple[ValueCounts, ...] | None = None
    wide_bins: WideBins = field(default_factory=dict)
    cubes: CubeCells | None = None

    @property
    def count(self) -> int:
        return self.moments.count

    @property
    def mean_features(self) -> Complexes:
        return self.features / self.count

    @cached_property
    def usable_moments(self) -> Moments:
        """The moments, repaired if they are noisy so that they could be real ones."""
        return self.moments.repaired(self.noise, self._unseen[:, 0]) if self.noise else self.moments

    @property
    def empty_bins(self) -> Integers:
        """The histograms' cells for other or missing values that hold nothing but noise."""
        return self._unseen[:, 1]

    @cached_property
    def _unseen(self) -> Integers:
        return self.noise.unseen(self.moments.mean * self.count, self.crosstabs)

    def unpadded(self) -> Sums:
        """Take back as much padding as leaves a count of 1, so that it does not pile up."""
        spare = min(self.noise.padding, self.count - 1 - sum(s.count for s in self.shells.values()))
        if spare <= 0:
            return self
        nothing = np.zeros_like(self.moments.scatter)
        return replace(
            self,
            moments=self.moments - Moments(spare, nothing[0], nothing),
            noise=replace(self.noise, padding=self.noise.padding - spare),
        )

    def __add__(self, other: Sums) -> Sums:
        merged = {}
        for kind in KINDS:
            ours, theirs = getattr(self, kind.name), getattr(other, kind.name)
            if ours is not None and theirs is not None:
                merged[kind.name] = kind.merge(ours, theirs)
        noise = self.noise + other.noise if other.noise else self.noise
        for plain in (each for each in (self, other) if not each.noise):
            noise = noise.with_plain_rows(plain.extent)
        return Sums(**merged, noise=noise)

    def close_to(self, other: Sums) -> bool:
        """Say whether these could be the same rows, summed in another order."""
        ours, theirs = self.moments, other.moments
        spread = np.sqrt(np.abs(np.diag(ours.covariance))) + 1e-6 * np.abs(ours.mean)
        return bool(
            self.count == other.count
            and np.all(np.abs(ours.mean - theirs.mean) <= 1e-8 * spread)
            and np.all(
                np.abs(ours.covariance - theirs.covariance) <= 1e-8 * np.outer(spread, spread)
            )
            and np.allclose(self.mean_features, other.mean_features, rtol=1e-4, atol=1e-4)
            and np.array_equal(self.crosstabs, other.crosstabs)  # type: ignore[arg-type]
        )
