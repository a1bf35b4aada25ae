"""Sketch files of formats 1 and 2: how their headers and arrays differ from today's."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from sketchcore.arrays import Complexes, Integers
from sketchcore.migrations.residuals import CLASSES, from_residuals
from sketchcore.sketching import Moments
from sketchcore.sketching.encoding import MISSING
from sketchcore.sketching.statistics.base import Statistic, StoredGroup
from sketchcore.sketching.statistics.crosstabs import CrossTabStatistic, TargetStatistic, narrowed
from sketchcore.sketching.statistics.extremes import RangeStatistic, ShellStatistic
from sketchcore.sketching.statistics.features import FeatureStatistic
from sketchcore.sketching.statistics.moments import MomentStatistic
from sketchcore.sketching.zipped_zarr import GroupReader

# A format 2 file of more groups than this holds its cells as they are.
MOST_FORECAST = 16

Readers = dict[type[Statistic[Any]], type[Statistic[Any]]]


class _PlainMoments(MomentStatistic):
    """Format 1 has no counts of indicators."""

    def read_counted(self, file: GroupReader, count: int, *, exact: bool) -> Moments:
        return super().read_counted(file, count, exact=False)


class _PlainFeatures(FeatureStatistic):
    def read(self, file: GroupReader, group: StoredGroup) -> Complexes:
        return file.next_row("features", (self.spec.size,), np.complex128).copy()


class _PlainShells(ShellStatistic):
    moment_statistic = _PlainMoments

    def _read_features(self, file: GroupReader, count: int) -> Complexes:
        shape = (self._frequencies.size,)
        return file.next_row("shell_features", shape, np.complex64).astype(np.complex128)


class _ForecastCrossTabs(CrossTabStatistic):
    def read(self, file: GroupReader, group: StoredGroup) -> Integers:
        stored = file.next_integers(self.name, CLASSES + self._binning.cells)
        return narrowed(from_residuals(self._binning, stored))


class _ForecastTargetSums(TargetStatistic):
    def read(self, file: GroupReader, group: StoredGroup) -> Integers:
        binning = self._binning
        stored = (file.next_integers(self.name, CLASSES + binning.cells) for _ in binning.scores)
        return narrowed(np.array([from_residuals(binning, row, group.crosstabs) for row in stored]))


def upgrade(file: GroupReader) -> Readers:
    """Give an old file today's header, and return the readers of its older statistics."""
    header = file.attributes
    version, has_range = header["version"], header.pop("has_range", None)
    header["version"] = 3
    if version == 1:
        spec = json.dumps(header.pop("spec", None), separators=(",", ":")).encode()
        file.put("spec", np.frombuffer(spec, np.uint8))
        header["lacks"] = [] if has_range else [RangeStatistic.name]
        return {
            MomentStatistic: _PlainMoments,
            FeatureStatistic: _PlainFeatures,
            ShellStatistic: _PlainShells,
        }
    groups, skipped = header.get("groups"), header.get("skipped_groups")
    if not isinstance(groups, list) or not isinstance(skipped, list):
        raise ValueError("its header lists no groups")
    # The skipped rows that lack `by` were under the label of a spec that has no `by`.
    if any(isinstance(group, dict) and group.get("label") for group in groups) or any(skipped):
        header["skipped_groups"] = [label or MISSING for label in skipped]
    if len(groups) > MOST_FORECAST:
        return {}
    return {CrossTabStatistic: _ForecastCrossTabs, TargetStatistic: _ForecastTargetSums}
