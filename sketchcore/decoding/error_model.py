"""How far a figure that is read off a coreset may lie from the same figure on the rows.

Its variance is a sum of terms that can be computed, each times a constant that was measured.
benchmarks/intervals.py fits the constants on some tables, and scores them on others.

- `bias`: a coreset errs as a sample of a fixed number of rows would, however many the table has.
- `sampling`: as if the table were itself drawn from the coreset.
- `gap`: the squared gap between the figures on two independent coresets.
- `misfit`: as `bias`, by how far the coreset is from the sketch's features.
- `blur`: the squared change in the figure when the coreset is blurred a little more.
- `overfit`: the squared part of a gap that comes of a model's fit to one of the coresets.
- `unseen`: a few typical rows, which the coreset may lack.
- `ties`: the rows whose bins a condition cuts through.
- `within`: an error that the rows share in each cell of the table of all a query's columns.
- `departure`: the same, by how far the pilot's triples of those columns departed from their pairs.
- `dependence`: the same, by how much two of the columns depend on each other.
- `borrowed`: the same, for a site or period whose points come from the coreset of all.
- `unraked`: what the figure would move by, if raking had reached every known cell's count.
- `noise`: what privacy noise did to the coreset. Both coresets fit the same, so their gap hides it.
  The decoder smooths away more of a larger noise, so this term grows only as its deviation.
- `clipped`: the squared part of a risk that lies in the few worst rows, which a release may clip.
- `cells`: the privacy noise on the cells that the coreset was raked to.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from sketchcore.arrays import Floats, Integers
from sketchcore.decoding.verdict import Verdict
from sketchcore.sketching import MAX_RANK, Sketch, Sums

Z_90 = 1.645
# A larger relative error in the features means only that they are all near zero.
MOST_FEATURE_ERROR = 0.05
# A column with more values than this is cut at these quantiles, much as a pair's table cuts it.
MOST_LEVELS, COARSE_EDGES = 128, np.arange(1, 16) / 16


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """The constant of each term, for one kind of figure."""

    name: str
    constants: Mapping[str, float]

    def variance(self, **terms: Any) -> Any:
        return sum(constant * terms[name] for name, constant in self.constants.items())


QUERIES = ErrorModel(
    "queries",
    {
        "sampling": 0.6,
        "bias": 1.0,
        "unseen": 0.5,
        "ties": 0.017,
        "within": 0.1,
        "departure": 20,
        "dependence": 0.085,
        "borrowed": 0.3,
        "unraked": 1,
    },
)
NOISY_QUERIES = ErrorModel(
    "queries of releases",
    {
        "sampling": 0.6,
        "bias": 1.5,
        "unseen": 0.5,
        "ties": 0.017,
        "noise": 0.65,
        "cells": 0.6,
        "unraked": 4,
        "dependence": 0.15,
    },
)
QUERIES_WITHOUT_CROSSTABS = ErrorModel(
    "queries without cross-tabs",
    {"sampling": 1, "bias": 23, "gap": 3, "unseen": 10, "noise": 1, "cells": 1},
)
RISKS = ErrorModel("risks", {"bias": 0.05, "misfit": 0.12, "gap": 1.6, "blur": 80, "overfit": 5})
ROUGH_RISKS = ErrorModel(
    "risks of releases, or without cross-tabs",
    {"bias": 0.11, "misfit": 1, "gap": 5.6, "blur": 29, "noise": 0.057, "clipped": 15},
)
COEFFICIENTS = ErrorModel(
    "coefficients", {"bias": 0.125, "gap": 1, "misfit": 6, "cells": 1, "blur": 2, "noise": 580}
)


@dataclass(frozen=True)
class QueryErrors:
    """The error of figures about one query's rows. `share` is theirs of the coreset's points."""

    sums: Sums
    share: float

    @property
    def model(self) -> ErrorModel:
        if self.sums.crosstabs is None:
            return QUERIES_WITHOUT_CROSSTABS
        return NOISY_QUERIES if self.sums.noise else QUERIES

    @property
    def _rates(self) -> dict[str, float]:
        """The terms that are multiples of a sample's variance."""
        count, noise = self.sums.count, self.sums.noise
        on_cells = math.sqrt(noise.pairs or noise.histograms)
        return {
            "sampling": 1,
            "bias": count / self.share / 1e4,
            "noise": on_cells or noise.features / count,
        }

    @property
    def per_row(self) -> float:
        """The variance of the coreset's count in a cell, for each row that it has there."""
        return sum(self.model.constants.get(name, 0) * rate for name, rate in self._rates.items())

    def deviation(self, unexplained: float, **terms: float) -> float:
        """`unexplained` sums the squared influence of the rows, less what known cells explain."""
        terms |= {name: rate * unexplained for name, rate in self._rates.items()}
        return math.sqrt(self.model.variance(**terms))


def risk_deviation(
    sketch: Sketch,
    verdict: Verdict,
    *,
    gap: float = 0,
    spread: float = 0,
    blur: float = 0,
    overfit: float = 0,
    clipped: float = 0,
    noisy: float,
) -> float:
    """Return the standard deviation of a risk on a coreset about the risk on the rows.

    `spread` is how much a row's loss varies, and `noisy` how much it feels privacy noise.
    """
    spec, noise = sketch.spec, math.sqrt(sketch.pooled.noise.features) / sketch.count
    variance = (ROUGH_RISKS if noise or not spec.crosstabs else RISKS).variance(
        bias=spread**2 / _useful(verdict),
        misfit=(spread * min(verdict.feature_error or 0, MOST_FEATURE_ERROR)) ** 2,
        gap=gap**2,
        blur=blur**2,
        overfit=overfit**2,
        clipped=clipped**2,
        noise=noisy**2 * noise * min(len(spec.inputs), MAX_RANK),
    )
    return math.sqrt(variance)


def coefficient_covariance(
    sketch: Sketch,
    verdict: Verdict,
    gap: Floats,
    blur: Floats,
    bread: Floats,
    gradients: Floats,
    rows: Floats,
    keys: Sequence[Floats],
) -> Floats:
    """Return the covariance of a fit on a coreset about the fit on the rows.

    `gap` is from the fit on an independent coreset, `blur` from that on a blurred one, and `bread`
    is the inverse Hessian. Each point stands for some `rows`, with one of the `gradients`. `keys`
    has its target, and then its inputs. Most terms have the shape of a sample's, the sandwich.
    """
    sandwich = bread @ (gradients.T * rows) @ gradients @ bread
    noise = sketch.pooled.noise.pairs or sketch.pooled.noise.first
    from_cells = _scatter_of_noise(noise, gradients, rows, keys) if noise else 0 * bread
    covariance = COEFFICIENTS.variance(
        bias=sandwich * sketch.count / _useful(verdict),
        gap=np.outer(gap, gap),
        misfit=sandwich * np.mean(gap**2 / np.diag(sandwich).clip(1e-300)),
        cells=bread @ from_cells @ bread,
        blur=np.outer(blur, blur),
        noise=np.outer(blur, blur) * min(1, 1000 * math.sqrt(noise) / sketch.count),
    )
    return np.asarray(covariance)


def _scatter_of_noise(
    variance: float, gradients: Floats, rows: Floats, keys: Sequence[Floats]
) -> Floats:
    """Return the gradient's covariance, from noise on each input's table with the target."""
    target, *inputs = map(_coarse, keys)
    scatter = np.zeros((gradients.shape[1],) * 2)
    for cells in (each * (target.max() + 1) + target for each in inputs or [0 * target]):
        members = scipy.sparse.csr_array((rows, (cells, np.arange(len(rows)))))
        # Noise is taken to move a small cell by at most twice its rows.
        sums, felt = members @ gradients, variance / (members.sum(axis=1) ** 2).clip(variance / 4)
        scatter += (sums.T * felt) @ sums
    return scatter


def _coarse(values: Floats) -> Integers:
    distinct = np.unique(values)
    edges = distinct if len(distinct) <= MOST_LEVELS else np.nanquantile(values, COARSE_EDGES)
    return np.searchsorted(edges, values)


def _useful(verdict: Verdict) -> int:
    return (verdict.useful_features or 0) + 4
