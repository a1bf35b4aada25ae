"""A sketch less its times. No frequency sees them, so the rest is what it would be without them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sketchcore.arrays import Integers
from sketchcore.sketching.cubes import layer_depths
from sketchcore.sketching.file import SketchContent
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.noise import Clipping, Noise
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.extremes import Shell
from sketchcore.sketching.statistics.gaps import GapStatistic
from sketchcore.sketching.statistics.profiles import Profile
from sketchcore.sketching.statistics.sums import Sums


def projected(sketch: SketchContent, spec: Spec) -> SketchContent:
    """Return a sketch under a spec that has only some of its columns, as `Spec.timeless` does."""
    projection = _Projection(sketch.spec, spec)
    parts = {label: projection.sums(sums) for label, sums in sketch.parts.items()}
    profiles = {label: projection.profile(each) for label, each in sketch.skipped_profiles.items()}
    missing = {name: n for name, n in sketch.missing.items() if name in (*spec.columns, spec.by)}
    return SketchContent(spec, parts, sketch.skipped, missing, sketch.privacy, profiles)


class _Projection:
    def __init__(self, whole: Spec, part: Spec) -> None:
        self._spec, bins = part, whole.bins
        self._kept = kept = [whole.columns.index(name) for name in part.columns]
        self._at = whole.encoding.positions(part.columns)
        self._numbers = [bins.numbers.index(kept[at]) for at in part.bins.numbers]
        cells = np.arange(bins.cells)
        self._bins: Integers = np.concatenate([bins.histogram(cells, at) for at in kept])
        tables = (bins.table(cells, kept[a], kept[b]) for a, b in part.bins.layout.pairs)
        runs = [self._bins, *(np.ravel(each) for each in tables if each is not None)]
        self._cells = np.concatenate([*runs, bins.exceptions(cells)])

    def sums(self, sums: Sums) -> Sums:
        kept, at, layers = self._kept, self._numbers, len(layer_depths(self._spec.cubes))
        has_gaps = sums.gap_squares is not None and GapStatistic.is_kept(self._spec)
        return replace(
            sums,
            moments=self._moments(sums.moments),
            extent=None if sums.extent is None else sums.extent[:, self._at],
            shells={k: Shell(self._moments(s.moments), s.features) for k, s in sums.shells.items()},
            noise=self._noise(sums.noise),
            crosstabs=None if sums.crosstabs is None else sums.crosstabs[self._cells],
            target_sums=None if sums.target_sums is None else sums.target_sums[:, self._cells],
            profile=sums.profile and self.profile(sums.profile),
            gap_squares=np.asarray(sums.gap_squares)[np.ix_(at, at)] if has_gaps else None,
            cubes=sums.cubes.before(layers) if sums.cubes and layers else None,
            wide_bins={(kept.index(c), b): e for (c, b), e in sums.wide_bins.items() if c in kept},
        )

    def _moments(self, moments: Moments) -> Moments:
        at = self._at
        return Moments(moments.count, moments.mean[at], moments.scatter[np.ix_(at, at)])

    def profile(self, profile: Profile) -> Profile:
        at, extent, offsets = self._numbers, profile.extent, profile.offsets
        return Profile(
            profile.histograms[self._bins],
            profile.counts[at],
            profile.mean[at],
            profile.scatter[at],
            None if extent is None else extent[:, at],
            None if offsets is None else offsets[self._bins],
        )

    def _noise(self, noise: Noise) -> Noise:
        if (old := noise.clipping) is None:
            return noise
        at, figures = self._numbers, (old.bounds, old.gain, old.beyond)
        return noise.under(
            Clipping(self._spec.encoding, self._spec.binning, *(f[..., at] for f in figures))
        )
