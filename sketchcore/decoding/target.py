"""What a decoder aims at: some rows' features and moments, restated in whitened coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sketchcore.arrays import Complexes, Floats
from sketchcore.sketching import Frequencies

MAX_RANK = 32
# A fitted mixture's features are about as far from the truth as those of a sample of this size.
# That is the yardstick against which noise in a feature is weighed.
MIXTURE_WORTH = 20_000


@dataclass(frozen=True, eq=False)
class View:
    """Mean features at one set of frequencies, with the variance of the noise on each part."""

    frequencies: Frequencies
    features: Complexes
    noise: float = 0.0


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
        spread = np.sqrt(np.diag(covariance).clip(0))
        varying = spread > 0
        covariance = covariance * np.outer(varying, varying)
        seen, wide = np.eye(len(mean))[:, varying], varying.sum() > MAX_RANK
        if wide:
            base = frequencies.base @ seen
            seen = seen @ _eigen(base.T @ base, 1e-8)[1]
        else:
            seen = seen / spread[varying]
        values, vectors = _eigen(seen.T @ covariance @ seen, 1e-10)
        whitener = seen @ (vectors / np.sqrt(values))[:, :MAX_RANK]
        basis, rest = covariance @ whitener, np.empty((len(mean), 0))
        if wide:
            values, vectors = _eigen(covariance - basis @ basis.T, 0)
            kept = values > 1e-10 * spread.max() ** 2
            rest = (vectors * np.sqrt(values))[:, kept] * varying[:, None]
        return cls(mean, basis, whitener, rest)

    @property
    def rank(self) -> int:
        return int(self.basis.shape[1])


@dataclass(frozen=True, eq=False)
class Target:
    """The law of `count` rows. Features of all views are laid end to end."""

    count: int
    frame: Frame
    views: Sequence[View]
    moment_noise: float = 0.0  # The variance of the noise on a whitened second moment.

    @cached_property
    def _omega(self) -> Floats:
        return np.concatenate([view.frequencies.matrix for view in self.views])

    @cached_property
    def features(self) -> Complexes:
        """The mean features of u − mean."""
        features = np.concatenate([view.features for view in self.views])
        return np.asarray(features * np.exp(1j * (self._omega @ self.frame.mean)))

    @cached_property
    def noise(self) -> Floats:
        return np.concatenate([np.full(len(view.features), view.noise) for view in self.views])

    @cached_property
    def omega(self) -> Floats:
        """The frequencies as they act on y."""
        return self._omega @ self.frame.basis

    @cached_property
    def damping(self) -> Floats:
        """The variance of each phase that is due to the Gaussian rest."""
        return np.asarray(((self._omega @ self.frame.rest) ** 2).sum(axis=1))

    @cached_property
    def reach(self) -> Floats:
        """The variance of each phase. Far below 1, a feature only repeats the moments."""
        return np.asarray((self.omega**2).sum(axis=1) + self.damping)

    @cached_property
    def variance(self) -> Floats:
        """Roughly how much each feature varies across rows, beyond what the moments explain."""
        return np.asarray(np.minimum(1, self.reach**2 / 4 + 0.01))


def _eigen(matrix: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """Return the eigenvalues above `tolerance` times the largest, descending, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > tolerance * values.max(initial=0)
    return values[kept][::-1], vectors[:, kept][:, ::-1]
