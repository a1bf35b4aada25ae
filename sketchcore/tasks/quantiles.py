"""Quantiles and a histogram of each numeric column."""

from __future__ import annotations

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats
from sketchcore.errors import TaskError
from sketchcore.evaluation import Constant
from sketchcore.records import Record
from sketchcore.tasks.base import Model
from sketchcore.tasks.fields import Vector, require_shape
from sketchcore.tasks.problem import Problem, TaskOptions

Probabilities = Annotated[
    list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=1, max_length=1001)
]


class QuantileOptions(TaskOptions):
    probabilities: Probabilities = Field(
        default=[0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99], description="Which quantiles to give."
    )
    bins: int = Field(default=20, ge=1, le=1000, description="Bins in each histogram.")


class Histogram(Record):
    edges: Vector
    counts: Vector


class QuantileModel(Model):
    """Each numeric column's quantiles and histogram. The loss is the mean pinball loss."""

    Options = QuantileOptions
    task: Literal["quantiles"] = "quantiles"
    probabilities: Probabilities
    quantiles: dict[str, Vector]
    histograms: dict[str, Histogram] = Field(default={})

    @classmethod
    def _fit(cls, problem: Problem, options: QuantileOptions) -> Self:
        encoding, cloud, extent = problem.encoding, problem.cloud(), problem.sketch.pooled.extent
        chances, quantiles, histograms = np.array(options.probabilities), {}, {}
        for column, at in zip(encoding.numbers, encoding.measured, strict=True):
            real = (
                cloud.take(cloud.points[:, at + 1] < 0.5) if encoding.missing == "fill" else cloud
            )
            values, weights = real.points[:, at], real.weights
            if not len(values):
                continue
            ends = (values.min(), values.max()) if extent is None else extent[:, problem.at[at]]
            found = np.quantile(values, chances, weights=weights, method="inverted_cdf")
            quantiles[column.name] = column.restore(
                np.select([chances == 0, chances == 1], ends, found)
            )
            counts, edges = np.histogram(
                values.clip(*ends), options.bins, tuple(ends), weights=weights
            )
            histograms[column.name] = Histogram(edges=column.restore(edges), counts=counts)
        if not quantiles:
            raise TaskError("Quantiles need a numeric column with values. Choose other columns.")
        return cls(
            **problem.fields(problem.deviation),
            probabilities=options.probabilities,
            quantiles=quantiles,
            histograms=histograms,
        )

    def _check_shapes(self) -> None:
        if not self.quantiles or set(self.quantiles) - {c.name for c in self.encoding.numbers}:
            raise ValueError("quantiles must be given by the name of a numeric column")
        for values in self.quantiles.values():
            require_shape("quantiles", values, len(self.probabilities))

    @property
    def loss_name(self) -> str:
        return "pinball"

    def _losses(self, points: Floats) -> Floats:
        losses = np.zeros(len(points))
        for column, at in zip(self.encoding.numbers, self.encoding.measured, strict=True):
            real = 1 - points[:, at + 1] if self.missing == "fill" else 1
            found = column.transform(self.quantiles.get(column.name, np.empty(0)))
            for chance, quantile in zip(self.probabilities, found, strict=False):
                above = (points[:, at] - quantile) / self.unit[at]
                losses += real * above * (chance - (above < 0))
        return losses / (len(self.quantiles) * len(self.probabilities))

    def _lipschitz(self, unit: Floats) -> Constant:
        slope = max(np.mean(self.probabilities), 1 - np.mean(self.probabilities))
        ratios = (unit / self.unit)[self.encoding.measured]
        return Constant(order=1, constant=slope * np.linalg.norm(ratios) / len(self.quantiles))
