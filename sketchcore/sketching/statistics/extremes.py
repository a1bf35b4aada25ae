"""The exact range and the tail shells. Both can show real rows, so no private release has them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Complexes, Floats
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.noise import NO_NOISE, Noise
from sketchcore.sketching.spec import SHELLS, Spec
from sketchcore.sketching.statistics.base import (
    Batch,
    Statistic,
    StoredGroup,
    Totals,
    add_by_key,
    joint_extent,
)
from sketchcore.sketching.statistics.features import FeatureStatistic, from_steps, to_steps
from sketchcore.sketching.statistics.moments import MomentStatistic
from sketchcore.sketching.zipped_zarr import GroupReader

if TYPE_CHECKING:
    from sketchcore.sketching.kernel.accumulators import KernelAccumulators


class RangeStatistic(Statistic[Floats]):
    """The lowest and highest values, 2 x coordinates, not standardised."""

    name = "extent"
    optional = True

    @staticmethod
    def is_kept(spec: Spec) -> bool:
        return spec.extremes

    def result(self, label: str, totals: Totals) -> Floats:
        return totals.kernel.extent

    @staticmethod
    def merge(first: Floats, second: Floats) -> Floats:
        return joint_extent(first, second)

    def arrays(self, value: Floats, group: StoredGroup) -> dict[str, list[Floats]]:
        return {"range": [value]}

    def read(self, file: GroupReader, group: StoredGroup) -> Floats:
        return file.next_row("range", (2, len(self.spec.encoding.names)), np.float64)

    def check(self, value: Floats, sums: Any) -> None:
        low, high = (value - self.spec.encoding.centre) / self.spec.encoding.scale
        mean, slack = sums.moments.mean, 1e-6 * (np.abs(low) + np.abs(high))
        if not sums.noise and (np.any(mean < low - slack) or np.any(mean > high + slack)):
            raise ValueError("its mean lies outside its range")


@dataclass(frozen=True, eq=False)
class Shell:
    """A small sketch, at their own scale, of the rows at one range of distances from the centre."""

    moments: Moments
    features: Complexes
    noise: ClassVar[Noise] = NO_NOISE  # No release has shells.

    @property
    def count(self) -> int:
        return self.moments.count

    @property
    def mean_features(self) -> Complexes:
        return self.features / self.count

    def __add__(self, other: Shell) -> Shell:
        return Shell(self.moments + other.moments, self.features + other.features)


Shells = Mapping[int, Shell]


class ShellStatistic(Statistic[Shells]):
    """Rare far rows barely move the main features, yet dominate a squared loss."""

    name = "shells"
    moment_statistic = MomentStatistic

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.shell_frequencies is not None
        self._frequencies = spec.shell_frequencies
        self._moments, self._features = self.moment_statistic(spec), FeatureStatistic(spec)
        self._edges = [spec.shell_radius(level) ** 2 for level in range(SHELLS)]
        self._kernels: dict[int, KernelAccumulators] = {}

    @staticmethod
    def is_kept(spec: Spec) -> bool:
        return spec.extremes

    def add(self, batch: Batch) -> None:
        from sketchcore.sketching.kernel.accumulators import KernelAccumulators

        spec = self.spec
        far = np.flatnonzero(batch.squared_norms > self._edges[0])
        if not len(far):
            return
        levels = np.searchsorted(self._edges[1:], batch.squared_norms[far])
        points, unused = batch.points(far), np.empty(len(far))
        for level in np.flatnonzero(np.bincount(levels)).tolist():
            if level not in self._kernels:
                scale = spec.encoding.scale * spec.shell_radius(level)
                self._kernels[level] = KernelAccumulators(
                    self._frequencies, spec.encoding.centre, scale
                )
            groups = batch.by_group(far[levels == level])
            members = ((label, np.searchsorted(far, rows)) for label, rows in groups)
            self._kernels[level].add(points, members, unused)

    def result(self, label: str, totals: Totals) -> Shells:
        return {
            level: Shell(
                Moments(outer.count, outer.mean, outer.scatter).rescaled(
                    self.spec.shell_radius(level)
                ),
                outer.features,
            )
            for level in sorted(self._kernels)
            if (outer := self._kernels[level].get(label))
        }

    @staticmethod
    def merge(first: Shells, second: Shells) -> Shells:
        return add_by_key(first, second)

    def header(self, value: Shells) -> dict[str, Any]:
        return {"shells": {level: shell.count for level, shell in value.items()}}

    def arrays(self, value: Shells, group: StoredGroup) -> dict[str, list[NDArray[Any]]]:
        arrays: dict[str, list[NDArray[Any]]] = defaultdict(list)
        for shell in value.values():
            arrays["shell_features"].append(to_steps(shell.features, shell.count))
            for name, rows in self._moments.rows_of(shell.moments, exact=True).items():
                arrays[name] += rows
        return arrays

    def read(self, file: GroupReader, group: StoredGroup) -> Shells:
        return {
            level: Shell(
                self._moments.read_counted(file, count, exact=True),
                self._read_features(file, count),
            )
            for level, count in group.header.shells.items()
        }

    def _read_features(self, file: GroupReader, count: int) -> Complexes:
        return from_steps(file.next_integers("shell_features", 2 * self._frequencies.size), count)

    def nbytes(self, value: Shells) -> int:
        return sum(s.features.nbytes + self._moments.nbytes(s.moments) for s in value.values())

    def check(self, value: Shells, sums: Any) -> None:
        if sum(shell.count for shell in value.values()) > sums.count:
            raise ValueError("its shells hold more rows than their group")
        for shell in value.values():
            self._features.check(shell.features, shell)
            self._moments.check(shell.moments, shell)
