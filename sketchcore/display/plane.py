"""Two columns as axes, and where a coreset's points and a model's fall on them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats
from sketchcore.decoding import WeightedPoints
from sketchcore.records import Record
from sketchcore.sketching import Column, Encoding, Sketch, Spec
from sketchcore.tasks import sketched_columns

CELLS = 64
# The share of rows that may fall off each end, so that a few far ones do not shrink the rest.
TAIL = 0.002
PARTED_CENTRES = 30


class Axis(Record):
    """A column cut into cells. A category's cells are centred on 0, 1, 2, ..."""

    name: str
    edges: list[float]
    log: bool = False
    whole: bool = Field(default=False, description="Each cell holds a single value.")
    levels: list[str] | None = None


_NO_AXIS = Axis(name="", edges=[-0.5, 0.5], whole=True, levels=[""])


class Plane:
    """With only one column, the plane is a strip along it."""

    def __init__(self, spec: Spec, cloud: WeightedPoints, names: list[str]) -> None:
        self.spec, self.cloud, self.names = spec, cloud, names
        self.columns = sketched_columns(spec, self.names)
        self.positions = self.place(spec.encoding, cloud.points)
        for at, column in enumerate(self.columns):
            if spec.missing == "fill" and column.levels is None:
                filled = cloud.points[:, spec.encoding.spans[column.name].start + 1] > 0.5
                self.positions[at, filled] = np.nan
        self.x, self.y = [*map(self._axis, self.columns, self.positions), _NO_AXIS][:2]

    @property
    def is_numeric(self) -> bool:
        return self.x.levels is None and self.y.levels is None

    def place(self, encoding: Encoding, points: Floats) -> Floats:
        """Return 2 x points, for points in the modelled units of `encoding`."""
        placed = np.zeros((2, len(points)))
        for at, column in enumerate(self.columns):
            own = points[:, encoding.spans[column.name]]
            placed[at] = column.restore(own[:, 0]) if column.levels is None else own.argmax(axis=1)
        return placed

    def _axis(self, column: Column, values: Floats) -> Axis:
        if column.levels is not None:
            levels = list(self.spec.encoding.levels(column))[: int(values.max()) + 1]
            edges = np.arange(len(levels) + 1) - 0.5
            return Axis(name=column.name, edges=edges.tolist(), whole=True, levels=levels)
        held = np.isfinite(values)
        if not held.any():
            return Axis(name=column.name, edges=[-0.5, 0.5], whole=True)
        values, weights = values[held], self.cloud.weights[held]
        low, high = np.quantile(values, [TAIL, 1 - TAIL], weights=weights, method="inverted_cdf")
        if column.knee and 0 < low < high:
            edges = np.geomspace(low / 1.1, high * 1.1, CELLS + 1)
            return Axis(name=column.name, edges=edges.tolist(), log=True)
        margin = 0.04 * (high - low)
        low, high = low - margin, high + margin
        if column.integer and max(-low, high) < 2**50:
            # Every cell takes the same number of whole values, or the picture would be striped.
            step = max(1, round((high - low) / CELLS))
            edges = np.arange(math.ceil(low - 1e-9), math.floor(high + 1e-9) + step + 1, step) - 0.5
            if len(edges) > 1:
                return Axis(name=column.name, edges=edges.tolist(), whole=step == 1)
        if high - low <= 1e-12 * abs(high):
            reach = abs(high) / 2 or 0.5
            return Axis(name=column.name, edges=[low - reach, high + reach], whole=True)
        return Axis(name=column.name, edges=np.linspace(low, high, CELLS + 1).tolist())


def telling_columns(sketch: Sketch, model: Any) -> list[str]:
    """Return a target and its closest input, or else the columns that best part any centres."""
    spec = sketch.spec
    names = model.columns if model else spec.columns
    numbers = [column.name for column in sketched_columns(spec, names) if column.levels is None]
    targets = [*model._targets] if model else []
    if len(numbers) + len(targets[:1]) < 2:
        return [*(numbers or names)[:1], *(targets or [n for n in names if n not in numbers][-1:])]
    if not (targets or hasattr(model, "centers")):
        return numbers[:2]
    at = [spec.encoding.spans[name].start for name in [*numbers, *targets[:1]]]
    covariance = sketch.covariance[np.ix_(at, at)]
    deviation = np.sqrt(np.diag(covariance).clip(1e-300))
    if targets:
        return [numbers[int(np.abs(covariance[-1] / deviation)[:-1].argmax())], targets[0]]
    own = [model.encoding.spans[name].start for name in numbers]
    centres = model.encoding.transform(model.centers[:PARTED_CENTRES])[:, own] / deviation
    gaps = ((centres[:, None] - centres) ** 2).reshape(-1, len(own))
    # Past about a deviation, two centres are as well parted as they need to be.
    first = int(np.exp(-gaps).sum(axis=0).argmin())
    overlaps = np.exp(-gaps - gaps[:, [first]]).sum(axis=0)
    overlaps[first] = np.inf
    return [numbers[at] for at in sorted([first, int(overlaps.argmin())])]
