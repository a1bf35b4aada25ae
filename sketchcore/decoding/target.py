"""What a decoder aims at: some rows' features and moments, restated in whitened coordinates.

`FourierOperator` gives the same features for decoded points, so that the two can be compared.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sketchcore.arrays import Complexes, Flags, Floats, aligned_empty
from sketchcore.sketching import (
    Frequencies,
    Moments,
    Sketch,
    Spec,
    Sums,
    feature_error,
    features_of_products,
)

MAX_RANK = 32
# A fitted mixture's features are about as far from the truth as those of a sample of this size.
# That is the yardstick against which noise in a feature is weighed.
EQUIVALENT_ROWS = 20_000
# A few far points can match any noise on the moments, and the features barely feel them. So that
# noise is taken to have this many times its variance. benchmarks/privacy.py measures the result.
MOMENT_DISTRUST = 30

TILE = 512


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """Mean features at one set of frequencies, with the variance of the noise on each part."""

    frequencies: Frequencies
    features: Complexes
    noise: float = 0.0
    rounding: float = 0.0  # The most by which the kernel's integers move one row's feature.


@dataclass(frozen=True, eq=False)
class Frame:
    """Coordinates in which u = mean + basis @ y + rest @ g.

    Here y has mean 0 and identity covariance, and is what gets decoded. g is standard normal,
    and stands for the directions past `MAX_RANK` and those that no frequency sees.
    """

    mean: Floats
    basis: Floats
    whitener: Floats  # y = (u − mean) @ whitener
    rest: Floats

    @classmethod
    def of(cls, mean: Floats, covariance: Floats, frequencies: Frequencies) -> Frame:
        # Constant coordinates must stay exactly constant, so they are kept out of the algebra.
        at = np.flatnonzero(np.diag(covariance) > 0)
        covariance, wide = covariance[np.ix_(at, at)], len(at) > MAX_RANK
        spread = np.sqrt(np.diag(covariance))
        if wide:
            base = frequencies.base[:, at]
            seen = _eigen(base.T @ base, 1e-8)[1]
        else:
            seen = np.diag(1 / spread)
        values, vectors = _eigen(seen.T @ covariance @ seen, 1e-10)
        whitener = seen @ (vectors / np.sqrt(values))[:, :MAX_RANK]
        basis = covariance @ whitener
        rest: Floats = np.empty((len(at), 0))
        if wide:
            values, vectors = _eigen(covariance - basis @ basis.T, 0)
            rest = np.asarray(vectors * np.sqrt(values))[:, values > 1e-10 * spread.max() ** 2]

        def on_all(matrix: Floats) -> Floats:
            whole = np.zeros((len(mean), matrix.shape[1]))
            whole[at] = matrix
            return whole

        return cls(mean, on_all(basis), on_all(whitener), on_all(rest))

    @property
    def rank(self) -> int:
        return int(self.basis.shape[1])


@dataclass(frozen=True, eq=False)
class Target:
    """The law of `count` rows. Its feature sets are laid end to end."""

    count: int
    frame: Frame
    feature_sets: Sequence[FeatureSet]
    moment_noise: float = 0.0  # The variance of the noise on a whitened second moment.
    is_shell: bool = False

    @cached_property
    def _omega(self) -> Floats:
        return np.concatenate([feature_set.frequencies.matrix for feature_set in self.feature_sets])

    @cached_property
    def features(self) -> Complexes:
        """The mean features of u − mean."""
        features = np.concatenate([feature_set.features for feature_set in self.feature_sets])
        return np.asarray(features * np.exp(1j * (self._omega @ self.frame.mean)))

    @cached_property
    def noise(self) -> Floats:
        return np.concatenate(
            [
                np.full(len(feature_set.features), feature_set.noise)
                for feature_set in self.feature_sets
            ]
        )

    @cached_property
    def omega(self) -> Floats:
        """The frequencies as they act on y."""
        return self._omega @ self.frame.basis

    @cached_property
    def damping(self) -> Floats:
        """The variance of each phase that is due to the Gaussian rest."""
        return np.asarray(((self._omega @ self.frame.rest) ** 2).sum(axis=1))

    @cached_property
    def phase_variance(self) -> Floats:
        """The variance of each phase. Far below 1, a feature only repeats the moments."""
        return np.asarray((self.omega**2).sum(axis=1) + self.damping)

    @cached_property
    def variance(self) -> Floats:
        """Roughly how much each feature varies across rows, beyond what the moments explain."""
        return np.asarray(np.minimum(1, self.phase_variance**2 / 4 + 0.01))


def _eigen(matrix: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """Return the eigenvalues above `tolerance` times the largest, descending, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > tolerance * values.max(initial=0)
    return values[kept][::-1], vectors[:, kept][:, ::-1]


class FourierOperator:
    """The features of many fixed points, as a linear map that is cheap to apply and to transpose.

    Paired frequencies never form the points x features matrix, which makes them far faster.
    """

    def __init__(self, frequencies: Frequencies, points: Floats) -> None:
        self._paired = frequencies.bands is not None
        self._tiles, factors, bands = [], 2 if self._paired else 1, frequencies.bands or 1
        seen = np.flatnonzero(frequencies.base.any(axis=0))
        base = frequencies.base[:, seen]
        for start in range(0, len(points), TILE):
            turns = base @ points[start : start + TILE, seen].T
            turns -= np.rint(turns)
            phases = turns.astype(np.float32) * np.float32(math.tau)
            phases = phases.reshape(bands, factors, -1, turns.shape[1]).swapaxes(0, 1)
            # Axes: left or right, band, [cos; sin], point.
            tile = aligned_empty((factors, bands, 2, *phases.shape[2:]))
            np.cos(phases, out=tile[:, :, 0])
            np.sin(phases, out=tile[:, :, 1])
            self._tiles.append(tile.reshape(factors, bands, -1, turns.shape[1]))

    def mean(self, weights: Floats) -> Complexes:
        """Return Σ_i weights_i · exp(−iω·x_i) for each frequency."""
        shares = np.split(weights.astype(np.float32), range(TILE, len(weights), TILE))
        pairs = zip(self._tiles, shares, strict=True)
        if self._paired:
            products = [(left * share) @ right.swapaxes(1, 2) for (left, right), share in pairs]
            return features_of_products(np.sum(products, axis=0, dtype=np.float64))
        sums = np.sum([tile[0, 0] @ share for tile, share in pairs], axis=0, dtype=np.float64)
        cosines, sines = np.split(sums, 2)
        return np.asarray(cosines - 1j * sines)

    def combine(self, coefficients: Complexes) -> Floats:
        """Return Re Σ_j conj(coefficients_j) · exp(−iω_j·x) at each point."""
        single = coefficients.astype(np.complex64)
        if not self._paired:
            stacked = np.concatenate([single.real, -single.imag])
            return np.concatenate([stacked @ tile[0, 0] for tile in self._tiles])
        _, bands, both, _ = self._tiles[0].shape
        sums, gaps = single.reshape(bands, 2, both // 2, both // 2).swapaxes(0, 1)
        plus, minus = gaps + sums, gaps - sums
        form = np.block([[plus.real, minus.imag], [-plus.imag, minus.real]])
        return np.concatenate(
            [np.einsum("ban,ban->n", left, form @ right) for left, right in self._tiles]
        )


def held_coordinates(spec: Spec, sums: Sums) -> Flags:
    """Say which coordinates the rows may use: the numbers, and each indicator that some row has."""
    moments = sums.usable_moments
    held = moments.count * moments.mean > 0.5
    held |= (np.diag(moments.scatter) > 0) & bool(sums.noise.first)
    held[spec.encoding.measured] = True
    return np.asarray(held)


def indicator_counts(sketch: Sketch, needed: Sequence[str] = ()) -> Floats:
    """Return, for each indicator, its rows that have a value in the `needed` columns.

    Under noise it is only 1 for those that may have rows, and 0 for the others.
    """
    encoding, sums = sketch.spec.encoding, sketch.pooled
    gaps = [encoding.spans[name].stop - 1 for name in needed if encoding.imputes]
    if sums.noise.first:
        held = held_coordinates(sketch.spec, sums)
        held[gaps] = False
        return held.astype(np.float64)
    moments, counts = sums.moments, sums.count * sums.moments.mean
    # With several needed columns, this is the fewest that any one of them leaves.
    without = moments.scatter[gaps] + np.outer(counts[gaps], moments.mean)
    return np.asarray(counts - without.max(axis=0, initial=0))


def idle_gaps(spec: Spec, sums: Sums) -> Flags:
    """Say which coordinates indicate a missing value that no row has. They are not decoded."""
    encoding, held = spec.encoding, held_coordinates(spec, sums)
    is_gap = np.zeros(len(held), bool)
    is_gap[[span.stop - 1 for span in encoding.spans.values()]] = encoding.imputes
    return is_gap & ~held


def core_target(spec: Spec, sums: Sums) -> Target | None:
    """Return the rows in no shell, as yet with no features."""
    core: Moments = sums.usable_moments
    for shell in sums.shells.values():
        if shell.count == core.count:
            return None
        core = core - shell.moments
    # Subtraction leaves rounding in proportion to what was taken out.
    rounding = 1e-14 * np.diag(sums.moments.scatter) / core.count if sums.shells else 0.0
    varying = np.diag(core.covariance) > rounding
    frame = Frame.of(core.mean, core.covariance * np.outer(varying, varying), spec.frequencies)
    shares = sums.noise.shares(len(core.mean))
    spread = float((shares @ frame.whitener**2).sum()) / max(1, frame.rank)
    noise = MOMENT_DISTRUST * sums.noise.second * (spread / core.count) ** 2
    return Target(core.count, frame, [], noise)


def with_main_features(target: Target, spec: Spec, features: Complexes, noise: float) -> Target:
    """Add the main features, given as sums over the target's rows with this noise variance."""
    means, noise = features / target.count, noise / target.count**2
    feature_set = FeatureSet(spec.frequencies, means, noise, feature_error(spec))
    return replace(target, feature_sets=[*target.feature_sets, feature_set])
