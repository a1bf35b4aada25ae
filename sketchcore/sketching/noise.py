"""What a private sketch records: its guarantee, and the noise on its sums."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from sketchcore.arrays import Floats
from sketchcore.records import Record
from sketchcore.sketching.encoding import Encoding


class Guarantee(Record):
    """Differential privacy for adding or removing one row, of a row that is in one release."""

    epsilon: float = Field(gt=0)
    delta: float = Field(gt=0, lt=1)
    rho: float = Field(gt=0, description="The same guarantee in zCDP.")
    releases: int = Field(default=1, ge=1, le=2**53, description="How many were merged.")
    total_rho: float = Field(gt=0, description="What a row would lose if it were in all of them.")
    partial: bool = Field(default=False, description="Rows with no guarantee were merged in.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.total_rho < self.rho:
            raise ValueError("total_rho is below rho")
        return self

    def __add__(self, other: Guarantee) -> Guarantee:
        return Guarantee(
            epsilon=max(self.epsilon, other.epsilon),
            delta=max(self.delta, other.delta),
            rho=max(self.rho, other.rho),
            releases=self.releases + other.releases,
            total_rho=self.total_rho + other.total_rho,
            partial=self.partial or other.partial,
        )

    def __str__(self) -> str:
        text = f"epsilon {self.epsilon:g}, delta {self.delta:g} (rho {self.rho:.4g})"
        if self.releases > 1:
            text += f" for a row in one of its {self.releases:,} releases"
        return text + ("; it also holds rows with no guarantee" if self.partial else "")


@dataclass(frozen=True)
class Noise:
    """The noise's variance on the count, Σu, Σuuᵀ, each real feature and each cell.

    All are independent. `first` and `second` are for the noisiest coordinate; `on_first` and
    `on_second` give every entry. A count that noise took below 1 is raised to 1 by `padding`
    rows, which add to no other sum.
    """

    count: float = 0.0
    first: float = 0.0
    second: float = 0.0
    features: float = 0.0
    histograms: float = 0.0
    pairs: float = 0.0
    padding: int = 0
    box: Floats | None = field(default=None, compare=False, repr=False)  # See `standard_box`.

    def stored(self) -> dict[str, float]:
        """Return the entry for a file's header."""
        # Format 1 knows no cross-tabs, and its readers refuse their names.
        unused = [name for name in ("histograms", "pairs") if not self.histograms]
        variances = {name: value for name, value in self.variances.items() if name not in unused}
        return {**variances, "padding": self.padding}

    @classmethod
    def restored(cls, stored: Mapping[str, float], box: Floats | None) -> Noise:
        variances = dict(stored)
        padding = variances.pop("padding", 0)
        if set(variances) - set(NOISY_SUMS) or not isinstance(padding, int) or padding > 2**53:
            raise ValueError("its noise is of an unknown kind")
        return cls(**variances, padding=padding, box=box)

    @property
    def variances(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in NOISY_SUMS}

    def __add__(self, other: Noise) -> Noise:
        return Noise(
            **{name: getattr(self, name) + getattr(other, name) for name in NOISY_SUMS},
            padding=self.padding + other.padding,
            box=other.box if self.box is None else self.box,
        )

    def __bool__(self) -> bool:
        return any(self.variances.values())

    def deviations(self, rows: int) -> dict[str, float]:
        """Return the standard deviation on the count, and on each kind of mean over `rows`."""
        means = {"mean": self.first, "second_moment": self.second, "feature": self.features}
        return {"count": self.count**0.5} | {name: means[name] ** 0.5 / rows for name in means}

    def on_first(self, width: int) -> Floats:
        """Return the variance on each entry of Σu."""
        return self.first * self.shares(width)

    def on_second(self, width: int) -> Floats:
        """Return the variance on each entry of the symmetric Σuuᵀ."""
        shares = self.shares(width)
        return np.asarray(self.second * np.outer(shares, shares) * (1 + np.eye(width)) / 2)

    def on_scatter(self, mean: Floats) -> Floats:
        """Return, to first order, the variance on each entry of Σ(u − mean)(u − mean)ᵀ."""
        width = len(mean)
        crossed = np.outer(self.on_first(width), mean**2)
        return np.asarray(
            self.on_second(width)
            + (crossed + crossed.T) * (1 + np.eye(width))
            + self.count * np.outer(mean, mean) ** 2
        )

    def shares(self, width: int) -> Floats:
        """Return each coordinate's variance as a share of the noisiest one's."""
        if self.box is None:
            return np.ones(width)
        reach = np.abs(self.box).max(axis=0)
        return np.asarray(reach / (reach.max() or 1))


NO_NOISE = Noise()
NOISY_SUMS = [each.name for each in fields(Noise) if each.name not in ("padding", "box")]


def standard_box(encoding: Encoding) -> Floats | None:
    """Return the declared bounds in standardised units, 2 x coordinates, if all are declared.

    The noise on a coordinate has a variance in proportion to the larger of its two ends.
    """
    with np.errstate(over="ignore"):
        box: Floats = (encoding.bounds - encoding.centre) / encoding.scale
    return box if np.isfinite(box).all() else None
