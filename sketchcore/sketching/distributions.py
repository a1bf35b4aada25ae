"""One column as a site's summary describes it, so that it quotes no row and no rare level."""

from __future__ import annotations

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from sketchcore.arrays import Floats, Integers, were_float32
from sketchcore.records import Record
from sketchcore.sketching.columns import MAX_DECIMALS, MAX_LEVELS, decimals_of, level_counts
from sketchcore.sketching.encoding import OTHER
from sketchcore.sketching.layout import COMMON_SHARE, roundest, usual_range
from sketchcore.tables import Labels, LabelType, TimeForm

# Each value, level and quantile in a summary rests on at least this many rows.
MIN_ROWS = 10
# A value is far if it is this many times the span of the others beyond the tenth from its end.
FAR = 2.0
QUANTILES = 100
COMMON_VALUES = 128

Share = Annotated[float, Field(ge=0, le=1)]
Value = Annotated[float, Field(ge=-1e300, le=1e300)]


class Distribution(Record):
    """A column at one site. Shares are of the rows that have a value, and come from a sample."""

    name: str = Field(min_length=1)
    kind: Literal["number", "boolean", "text", "time", "empty", "unique", "other"] = Field(
        description="`unique` is text that seldom repeats, and `other` is nested or binary."
    )
    present: Share = Field(default=0, description="The share of all rows that have a value.")
    mean: Value | None = None
    deviation: float = Field(default=0, ge=0, le=1e154)
    integer: bool = False
    decimals: int | None = Field(default=None, ge=1, le=MAX_DECIMALS)
    usual_range: tuple[Value, Value] | None = Field(
        default=None, description="Round ends, extrapolated from the tenth value at each."
    )
    as_printed: bool = True
    level_type: LabelType | None = None
    time: TimeForm | None = Field(default=None, description="What a time's numbers stand for.")
    common: list[tuple[Value, Share]] = Field(
        default=[], max_length=COMMON_VALUES, description="Values that many rows have, and shares."
    )
    quantiles: list[tuple[Share, Value]] = Field(
        default=[],
        max_length=QUANTILES,
        description="Of the other values: each probability, and its rounded quantile.",
    )
    levels: dict[str, Share] | None = Field(
        default=None,
        max_length=MAX_LEVELS,
        description="Labels that many rows have. Null for a number with too many values.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (np.diff(np.reshape(self.quantiles, (-1, 2)), axis=0) < 0).any():
            raise ValueError(f'the quantiles of "{self.name}" are not in order')
        if self.usual_range and self.usual_range[0] > self.usual_range[1]:
            raise ValueError(f'the range of "{self.name}" is not in order')
        totals = sum(share for _, share in self.common), sum((self.levels or {}).values())
        if max(totals) > 1.001:
            raise ValueError(f'the shares of "{self.name}" add up to more than 1')
        return self

    def numbers_at(self, chances: Floats) -> Floats:
        """Return a value for each probability, as the quantile function would."""
        if not self.common and not self.quantiles:
            return np.full(len(chances), np.nan)
        even = (np.arange(len(chances)) + 0.5) / len(chances)
        values, shares = np.reshape(self.common, (-1, 2)).T
        ends = np.cumsum(shares) / (1 if self.quantiles else shares.sum() or 1)
        places = np.searchsorted(ends, even)
        drawn = np.append(values, np.nan)[places]
        if self.quantiles and (others := np.count_nonzero(places == len(values))):
            drawn[-others:] = self._others_at((np.arange(others) + 0.5) / others)
        return np.asarray(np.sort(drawn)[(chances * len(chances)).astype(int)])

    def _others_at(self, chances: Floats) -> Floats:
        marks, values = np.array(self.quantiles).T
        # The unseen ends lie one step further out, but not on the other side of zero.
        steps = np.diff(values) if len(values) > 1 else [self.deviation]
        low = max(values[0] - steps[0], 0 if values[0] >= 0 else -np.inf)
        drawn: Floats = np.interp(chances, [0, *marks, 1], [low, *values, values[-1] + steps[-1]])
        return np.asarray(np.rint(drawn)) if self.integer else drawn

    def labels_at(self, chances: Floats) -> Labels:
        """Return a label for each probability, with the levels in their order and others last."""
        levels = {name: share for name, share in (self.levels or {}).items() if name != OTHER}
        codes: Integers = np.searchsorted(np.cumsum(list(levels.values())), chances)
        return Labels(codes, (*levels, OTHER))


def number_fields(sampled: Floats) -> dict[str, object]:
    """Return what a `Distribution` says of a sample of numbers."""
    values = sampled[np.isfinite(sampled)].astype(np.float64).clip(-1e150, 1e150)
    fields: dict[str, object] = {"present": len(values) / len(sampled)}
    values = _in_a_crowd(values)
    if len(values) < MIN_ROWS:
        return fields
    distinct, counts = np.unique(values, return_counts=True)
    ranked = np.argsort(-counts, kind="stable")[:COMMON_VALUES]
    common = np.sort(ranked[counts[ranked] >= max(MIN_ROWS, COMMON_SHARE * len(values))])
    return fields | {
        "mean": values.mean(),
        "deviation": values.std(),
        "integer": bool(np.all(values == np.rint(values))),
        "decimals": decimals_of(values),
        "usual_range": usual_range(values),
        "as_printed": not were_float32(values),
        "common": [(distinct[at], round(counts[at] / len(values), 6)) for at in common],
        "quantiles": _rounded_quantiles(np.sort(values[~np.isin(values, distinct[common])])),
    }


def _in_a_crowd(values: Floats) -> Floats:
    """Leave out the few values that a mean and deviation would give away, beside the rest.

    They are those far from all others, and those that alone are not among the common values.
    """
    if len(values) < MIN_ROWS:
        return values
    depth = min(MIN_ROWS, len(values) // 4) - 1
    low, high = np.sort(values)[[depth, -1 - depth]]
    values = values[(values >= low - FAR * (high - low)) & (values <= high + FAR * (high - low))]
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    is_common = counts[places] >= MIN_ROWS
    return np.asarray(values[is_common | (np.count_nonzero(~is_common) >= MIN_ROWS)])


def _rounded_quantiles(ascending: Floats) -> list[tuple[float, float]]:
    """Return the simplest number within each of some runs of rows. No run holds the extremes."""
    count, reach = len(ascending), MIN_ROWS // 2
    # The cosine puts more of the quantiles in the tails.
    wanted = (1 - np.cos(np.linspace(0, np.pi, QUANTILES))) / 2 * (count - 1)
    ranks: list[int] = []
    for rank in np.rint(wanted).astype(int).clip(MIN_ROWS, count - 1 - MIN_ROWS).tolist():
        if rank >= (ranks[-1] if ranks else 0) + MIN_ROWS:
            ranks.append(rank)
    gaps = np.diff([0, *ranks, count - 1])
    reaches = np.maximum(reach, np.minimum(gaps[:-1], gaps[1:]) // 4)
    return [
        (round(rank / (count - 1), 6), roundest(*ascending[[rank - half, rank + half]].tolist()))
        for rank, half in zip(ranks, reaches.tolist(), strict=True)
    ]


def common_levels(labels: Labels) -> dict[str, float]:
    """Return the share of each label that many rows have."""
    counts = level_counts(labels)
    rows, commonest = sum(counts.values()), list(counts.items())[:MAX_LEVELS]
    return {name: round(count / rows, 6) for name, count in commonest if count >= MIN_ROWS}
