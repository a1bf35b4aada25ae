"""Quantiles and a histogram of each numeric column."""

from __future__ import annotations

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats
from sketchcore.errors import TaskError
from sketchcore.evaluation import Constant, LossTraits
from sketchcore.notebook import Rows
from sketchcore.records import Record
from sketchcore.tasks.model.base import Model
from sketchcore.tasks.model.fields import Vector, require_shape
from sketchcore.tasks.model.plane import Mark, Marks, Plane
from sketchcore.tasks.model.problem import FitProblem, TaskOptions

Probabilities = Annotated[
    list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=1, max_length=1001)
]


class QuantileOptions(TaskOptions):
    takes_gaps = True

    probabilities: Probabilities = Field(
        default=[0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99], description="Which quantiles to give."
    )
    bins: int = Field(default=20, ge=1, le=1000, description="Bins in each histogram.")


class Histogram(Record):
    """The estimated rows in each bin of one column.

    Attributes
    ----------
    edges : ndarray
        In the table's units; one more than there are bins.
    counts : ndarray

    Examples
    --------
    >>> round(sc.decode(sketch, "quantiles").histograms["x"].counts.sum())
    600
    """

    edges: Vector
    counts: Vector


class QuantileModel(Model):
    """Each numeric column's quantiles and histogram. The loss is the mean pinball loss.

    Attributes
    ----------
    probabilities : list of float
    quantiles : dict of ndarray
        By column, a value for each probability.
    histograms : dict of Histogram

    Examples
    --------
    >>> sc.decode(sketch, "quantiles", probabilities=[0.85]).quantiles["x"].round().tolist()
    [10.0]
    """

    Options = QuantileOptions
    task: Literal["quantiles"] = "quantiles"
    probabilities: Probabilities
    quantiles: dict[str, Vector]
    histograms: dict[str, Histogram] = Field(default={})

    def _check_shapes(self) -> None:
        if not self.quantiles or set(self.quantiles) - {c.name for c in self.encoding.numbers}:
            raise ValueError("quantiles must be given by the name of a numeric column")
        for values in self.quantiles.values():
            require_shape("quantiles", values, len(self.probabilities))

    @property
    def loss_traits(self) -> LossTraits:
        return LossTraits("pinball")

    def point_losses(self, points: Floats) -> Floats:
        losses = np.zeros(len(points))
        for column, at in zip(self.encoding.numbers, self.encoding.measured, strict=True):
            real = ~self.encoding.is_imputed(points, [column.name])[:, 0]
            modelled = column.transform(self.quantiles.get(column.name, np.empty(0)))
            for chance, quantile in zip(self.probabilities, modelled, strict=False):
                above = (points[:, at] - quantile) / self.unit[at]
                losses += real * above * (chance - (above < 0))
        return losses / (len(self.quantiles) * len(self.probabilities))

    def _lipschitz(self, unit: Floats) -> Constant:
        slope = max(np.mean(self.probabilities), 1 - np.mean(self.probabilities))
        ratios = (unit / self.unit)[self.encoding.measured]
        return Constant(order=1, constant=slope * np.linalg.norm(ratios) / len(self.quantiles))

    def parameter_table(self) -> Rows:
        header = ["column", *(f"{100 * chance:g}%" for chance in self.probabilities)]
        return [header, *([name, *values.tolist()] for name, values in self.quantiles.items())]

    def marks(self, plane: Plane) -> Marks:
        marks = []
        for at, name in enumerate(plane.names):
            other = (plane.x, plane.y)[1 - at].edges
            for chance, value in zip(
                self.probabilities, self.quantiles.get(name, ()), strict=False
            ):
                line = np.array([[value, value], [other[0], other[-1]]])
                marks.append(Mark.at("line", f"{100 * chance:g}%", line[::-1] if at else line))
        return marks, "Lines mark each column's quantiles."


def fit(problem: FitProblem, options: QuantileOptions) -> QuantileModel:
    encoding, cloud, extent = problem.encoding, problem.coreset(), problem.sketch.pooled.extent
    chances, quantiles, histograms = np.array(options.probabilities), {}, {}
    for column, at in zip(encoding.numbers, encoding.measured, strict=True):
        real = cloud.take(~encoding.is_imputed(cloud.points, [column.name])[:, 0])
        values, weights = real.points[:, at], real.weights
        if not len(values):
            continue
        ends = (values.min(), values.max()) if extent is None else extent[:, problem.at[at]]
        modelled = np.quantile(values, chances, weights=weights, method="inverted_cdf")
        quantiles[column.name] = column.restore(
            np.select([chances == 0, chances == 1], ends, modelled)
        )
        counts, edges = np.histogram(values.clip(*ends), options.bins, tuple(ends), weights=weights)
        histograms[column.name] = Histogram(edges=column.restore(edges), counts=counts)
    if not quantiles:
        raise TaskError("Quantiles need a numeric column with values. Choose other columns.")
    return QuantileModel(
        **problem.fields(problem.deviation),
        probabilities=options.probabilities,
        quantiles=quantiles,
        histograms=histograms,
    )
