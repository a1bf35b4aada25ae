"""What a private sketch records: its guarantee, the noise on its sums, and their clipping."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from sketchcore.arrays import Floats, Integers
from sketchcore.records import Record
from sketchcore.sketching.bins import Binning
from sketchcore.sketching.encoding import Column, Encoding

# A count that should be zero is taken to be so, unless it is this many deviations above.
CREDIBLE = 3.5
# In deviations: where a release starts if a stored spec has no range, and the farthest it starts.
UNKNOWN_REACH, FARTHEST_START = 6.0, 40.0
NOISY_SUMS = ("count", "first", "second", "features", "histograms", "pairs", "tails")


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


def _first_bounds(column: Column) -> Floats:
    if column.bounds:
        return np.array(column.bounds)
    reach = FARTHEST_START if column.usual_range else UNKNOWN_REACH
    with np.errstate(over="ignore"):
        ends = column.restore(column.centre + reach * column.scale * np.array([-1, 1]))
    return np.asarray(np.clip(column.usual_range or (-1e150, 1e150), *ends))


@dataclass(frozen=True, eq=False)
class Clipping:
    """The bounds within which a release took each number, and what those cost."""

    encoding: Encoding
    binning: Binning | None
    bounds: Floats  # 2 x numbers, in the table's units. Plain rows can make them infinite.
    gain: Floats  # What widening a number's bounds has multiplied the variance of its noise by.
    beyond: Floats  # A noisy count of the values outside them.

    @classmethod
    def first(cls, encoding: Encoding, binning: Binning | None) -> Clipping:
        """Return the declared or usual ranges, which a release starts from."""
        bounds = np.reshape([_first_bounds(column) for column in encoding.numbers], (-1, 2)).T
        return cls(encoding, binning, bounds, np.ones(bounds.shape[1]), np.zeros(bounds.shape[1]))

    @cached_property
    def extent(self) -> Floats:
        """The ends of every coordinate, 2 x coordinates, not standardised."""
        ends = np.tile([[0.0], [1.0]], len(self.encoding.names))
        ends[:, self.encoding.measured] = self.bounds
        return self.encoding.transform(ends)

    @cached_property
    def box(self) -> Floats:
        """The same in standardised units."""
        with np.errstate(over="ignore"):
            return np.asarray((self.extent - self.encoding.centre) / self.encoding.scale)

    @cached_property
    def reach(self) -> Floats:
        """How far each coordinate's first bounds go. Its noise has a variance in proportion."""
        encoding = self.encoding
        reach = np.abs(Clipping.first(encoding, None).box).max(axis=0)
        # Bounds that may be widened must have a width to begin with.
        reach[encoding.measured] = reach[encoding.measured].clip(
            [column.bounds is None for column in encoding.numbers]
        )
        return np.asarray(reach)

    @cached_property
    def shares(self) -> Floats:
        shares = self.reach / (self.reach.max() or 1)
        shares[self.encoding.measured] *= self.gain
        return np.asarray(shares)

    def including(self, bounds: Floats) -> Clipping:
        both = np.array([self.bounds, bounds])
        return replace(self, bounds=np.array([both[:, 0].min(axis=0), both[:, 1].max(axis=0)]))

    @cached_property
    def spare(self) -> Integers:
        """The coordinate and the histogram's cell of each bin that no row is expected in."""
        encoding, places = self.encoding, []
        for at, column in enumerate(encoding.columns):
            span = encoding.spans[column.name]
            last_cell = self.binning.starts[at + 1] - 1 if self.binning else 0
            if column.levels is not None:
                places.append((span.start + len(column.levels), last_cell - 1))
            if encoding.imputes and column.complete:
                places.append((span.stop - 1, last_cell))
        return np.array(places, np.intp).reshape(-1, 2)


@dataclass(frozen=True)
class Noise:
    """The noise's variance on the count, Σu, Σuuᵀ, each real feature, cell and `Clipping.beyond`.

    All are independent. `first` and `second` are for the coordinate of widest first bounds;
    `on_first` and `on_second` give every entry. A count that noise took below 1 is raised to 1 by
    `padding` rows, which add to no other sum.
    """

    count: float = 0.0
    first: float = 0.0
    second: float = 0.0
    features: float = 0.0
    histograms: float = 0.0
    pairs: float = 0.0
    tails: float = 0.0
    padding: int = 0
    clipping: Clipping | None = field(default=None, compare=False, repr=False)

    def stored(self) -> dict[str, Any]:
        """Return the entry for a file's header."""
        entry: dict[str, Any] = {**self.variances, "padding": self.padding}
        if clipping := self.clipping:
            entry |= {"gain": clipping.gain.tolist(), "beyond": clipping.beyond.tolist()}
            if np.isfinite(clipping.bounds).all():
                entry["bounds"] = clipping.bounds.ravel().tolist()
        return entry

    @classmethod
    def restored(cls, stored: Mapping[str, Any], first: Clipping, *, partial: bool) -> Noise:
        """Read what `stored` gave. A `partial` sketch holds plain rows too."""
        entry = dict(stored)
        if partial:
            first = first.including(np.full_like(first.bounds, np.inf) * [[-1], [1]])
        bounds, gain, beyond = (
            np.reshape(entry.pop(name, default), default.shape).astype(np.float64)
            for name in ("bounds", "gain", "beyond")
            for default in [getattr(first, name)]
        )
        padding = entry.pop("padding", 0)
        if (
            set(entry) - set(NOISY_SUMS)
            or any(isinstance(variance, list) for variance in entry.values())
            or not (isinstance(padding, int) and padding <= 2**53)
            or np.any((bounds[0] > bounds[1]) | (gain < 1) | (gain > 1e12) | (abs(beyond) > 1e18))
        ):
            raise ValueError("its noise is of an unknown kind")
        clipping = replace(first, bounds=bounds, gain=gain, beyond=beyond)
        return cls(**entry, padding=padding, clipping=clipping)

    @property
    def variances(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in NOISY_SUMS}

    def __add__(self, other: Noise) -> Noise:
        ours, theirs = self.clipping, other.clipping
        if ours and theirs:
            # This is exact for the noise on each variance, and no less than that on the others.
            share = other.second / ((self.second + other.second) or 1)
            gain = np.sqrt(ours.gain**2 + share * (theirs.gain**2 - ours.gain**2)).clip(1)
            beyond = ours.beyond + theirs.beyond
            ours = replace(ours.including(theirs.bounds), gain=gain, beyond=beyond)
        return Noise(
            **{name: getattr(self, name) + getattr(other, name) for name in NOISY_SUMS},
            padding=self.padding + other.padding,
            clipping=ours or theirs,
        )

    def under(self, clipping: Clipping) -> Noise:
        """Return the same noise for other columns, whose widest may reach to another distance."""
        growth = float(clipping.reach.max() / ((self.clipping or clipping).reach.max() or 1))
        first, second = self.first * growth, self.second * growth**2
        return replace(self, first=first, second=second, clipping=clipping)

    def with_plain_rows(self, extent: Floats | None) -> Noise:
        """Widen the bounds to hold rows that were not clipped, given their extent if known."""
        if self.clipping is None:
            return self
        encoding = self.clipping.encoding
        if extent is None:
            extent = np.tile([[-np.inf], [np.inf]], len(encoding.names))
        bounds = encoding.restore(extent)[:, encoding.measured]
        return replace(self, clipping=self.clipping.including(bounds))

    def __bool__(self) -> bool:
        return self is not NO_NOISE and any(self.variances.values())

    def bounds(self, name: str) -> tuple[float, float]:
        """Return the least and the most that the sums take a number to be."""
        if self.clipping is None:
            return -np.inf, np.inf
        at = [column.name for column in self.clipping.encoding.numbers].index(name)
        low, high = self.clipping.bounds[:, at].tolist()
        return low, high

    def clipping_warnings(self) -> Iterator[str]:
        """Name each number that has more values beyond its bounds than the noise explains."""
        if self.clipping is None or not self.tails:
            return
        for column, beyond in zip(
            self.clipping.encoding.numbers, self.clipping.beyond, strict=True
        ):
            if beyond > (CREDIBLE + 1) * self.tails**0.5:
                low, high = self.bounds(column.name)
                yield (
                    f'Some {beyond:,.0f} values of "{column.name}" or more were clipped to their '
                    f"release's bounds, at widest {low:g} to {high:g}, so its mean and spread are "
                    "those of the clipped values. If they are no errors, make the spec again with "
                    "a wider range or a log scale."
                )

    def unseen(self, totals: Floats, cells: Integers | None) -> Integers:
        """Return the rows of `Clipping.spare` that noise alone explains, given Σu and the cells."""
        if self.clipping is None:
            return np.empty((0, 2), np.intp)
        coordinates, bins = self.clipping.spare.T
        if cells is None:
            counts, variances = totals[coordinates], self.on_first(len(totals))[coordinates]
        else:
            counts, variances = cells[bins], np.array(self.histograms)
        return np.asarray(self.clipping.spare[counts < CREDIBLE * np.sqrt(variances)])

    def deviations(self, rows: int) -> dict[str, float]:
        """Return the standard deviation on the count, and on each kind of mean over `rows`."""
        most = float(self.shares(1).max())
        means = {
            "mean": self.first * most,
            "second_moment": self.second * most**2,
            "feature": self.features,
        }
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
        """Return each coordinate's variance as a multiple of `first`."""
        return np.ones(width) if self.clipping is None else self.clipping.shares


NO_NOISE = Noise()
