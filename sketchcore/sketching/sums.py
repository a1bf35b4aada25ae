"""The sums over one group's rows, in the spec's standardised coordinates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from sketchcore.arrays import Complexes, Floats
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.noise import Noise

NO_NOISE = Noise()


class _Addable(Protocol):
    def __add__(self, other: Self, /) -> Self: ...


Key = TypeVar("Key", str, int)
Value = TypeVar("Value", bound=_Addable)


def add_by_key(first: Mapping[Key, Value], second: Mapping[Key, Value]) -> dict[Key, Value]:
    """Add the values that share a key. The result is in the order of its keys."""
    total = dict(first)
    for key, value in second.items():
        total[key] = total[key] + value if key in total else value
    return {key: total[key] for key in sorted(total)}


@dataclass(frozen=True, eq=False)
class Sums:
    """Moments and summed features of some rows. A tail shell is a `Sums` with nothing else."""

    moments: Moments
    features: Complexes
    extent: Floats | None = None  # Lowest and highest values, 2 x coordinates, not standardised.
    shells: Mapping[int, Sums] = field(default_factory=dict)
    local: Complexes | None = None
    noise: Noise = NO_NOISE

    @property
    def count(self) -> int:
        return self.moments.count

    @property
    def mean_features(self) -> Complexes:
        return self.features / self.count

    @cached_property
    def usable_moments(self) -> Moments:
        """The moments, repaired if they are noisy so that they could be real ones."""
        return self.noise.repair(self.moments) if self.noise else self.moments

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
        extent: Any = None
        if self.extent is not None and other.extent is not None:
            extent = np.minimum(self.extent, other.extent)
            np.maximum(self.extent[1], other.extent[1], out=extent[1])
        return Sums(
            self.moments + other.moments,
            self.features + other.features,
            extent,
            add_by_key(self.shells, other.shells),
            None if self.local is None or other.local is None else self.local + other.local,
            self.noise + other.noise if other.noise else self.noise,
        )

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
            and np.abs(self.mean_features - other.mean_features).max() <= 1e-4
        )
