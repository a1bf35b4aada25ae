"""Two columns as axes, and the marks that a model draws on them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats
from sketchcore.evaluation import ModelEncoding, sketched_columns
from sketchcore.records import Record
from sketchcore.sketching import Column, Encoding, Spec
from sketchcore.tables import Block, ColumnSelection

if TYPE_CHECKING:
    from sketchcore.decoding import WeightedPoints

CELLS = 64
# The share of rows that may fall off each end, so that a few far ones do not shrink the rest.
TAIL = 0.002
SHOWN_DIRECTIONS = 6

Shape = Literal["centre", "line", "points"]


class Axis(Record):
    """A column cut into cells. A category's cells are centred on 0, 1, 2, ..."""

    name: str
    edges: list[float]
    log: bool = False
    whole: bool = Field(default=False, description="Each cell holds a single value.")
    levels: list[str] | None = None


class Mark(Record):
    """A labelled centre, a line or a scatter of points, in the units of the axes."""

    shape: Shape
    label: str = Field(description="Marks that belong together share a label.")
    x: list[float]
    y: list[float]

    @classmethod
    def at(cls, shape: Shape, label: object, positions: Floats) -> Mark:
        """Make a mark from those of 2 x points positions that are finite."""
        across, up = positions[:, np.isfinite(positions).all(axis=0)].tolist()
        return cls(shape=shape, label=str(label), x=across, y=up)


# Marks, and a sentence on how to read them.
Marks = tuple[list[Mark], str]

_NO_AXIS = Axis(name="", edges=[-0.5, 0.5], whole=True, levels=[""])


class Plane:
    """With only one column, the plane is a strip along it."""

    def __init__(self, spec: Spec, coreset: WeightedPoints, names: list[str]) -> None:
        self.spec, self.coreset, self.names = spec, coreset, names
        self.columns = sketched_columns(spec, self.names)
        self.positions = self.place(spec.encoding, coreset.points)
        for at, column in enumerate(self.columns):
            if column.levels is None:
                imputed = spec.encoding.is_imputed(coreset.points, [column.name])[:, 0]
                self.positions[at, imputed] = np.nan
        self.x, self.y = [*map(self._axis, self.columns, self.positions), _NO_AXIS][:2]

    @property
    def is_numeric(self) -> bool:
        return self.x.levels is None and self.y.levels is None

    def place(self, encoding: Encoding, points: Floats) -> Floats:
        """Return 2 x points, for points in the modelled units of `encoding`."""
        placed = np.zeros((2, len(points)))
        for at, column in enumerate(self.columns):
            coordinates = points[:, encoding.spans[column.name]]
            placed[at] = (
                column.restore(coordinates[:, 0])
                if column.levels is None
                else coordinates.argmax(axis=1)
            )
        return placed

    def rows(self, request: ColumnSelection) -> Block:
        """Return the coreset's points as rows for a model to read."""
        return self.coreset.as_read(self.spec, request)

    def centres(self, encoding: Encoding, centres: Floats) -> Marks:
        """Number centres that are in the table's units."""
        placed = self.place(encoding, encoding.transform(centres))
        marks = [Mark.at("centre", at, centre[:, None]) for at, centre in enumerate(placed.T)]
        return marks, "Numbers mark the centres, from the largest cluster down."

    def directions(
        self, encoding: ModelEncoding, components: Floats, mean: Floats | None, unit: Floats
    ) -> Marks:
        """Draw components that act on (x − mean) / unit. With no mean, they are rays from zero."""
        if not self.is_numeric:
            return [], ""
        origin = np.zeros(len(unit)) if mean is None else encoding.transform(mean)
        at = encoding.positions_in(self.spec.encoding)
        points = (self.coreset.points[:, at] - origin) / unit
        steps = np.linspace(0 if mean is None else -2, 2, 17)[:, None]
        marks = []
        for number, component in enumerate(components[:SHOWN_DIRECTIONS]):
            direction = component / (np.linalg.norm(component) or 1)
            reach = np.sqrt(self.coreset.shares @ (points @ direction) ** 2)
            placed = self.place(encoding, origin + steps * reach * direction * unit)
            marks.append(Mark.at("line", f"component {number}", placed))
        return marks, "Lines follow the first components, as far as the rows spread along them."

    def _axis(self, column: Column, values: Floats) -> Axis:
        if column.levels is not None:
            levels = list(self.spec.encoding.levels(column))[: int(values.max()) + 1]
            edges = np.arange(len(levels) + 1) - 0.5
            return Axis(name=column.name, edges=edges.tolist(), whole=True, levels=levels)
        finite = np.isfinite(values)
        if not finite.any():
            return Axis(name=column.name, edges=[-0.5, 0.5], whole=True)
        values, weights = values[finite], self.coreset.weights[finite]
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
