"""Dates and timestamps as columns: seconds since 1970, beside their hour, weekday and month."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.sketching.bins import Bins
from sketchcore.sketching.encoding import Column
from sketchcore.tables import DAY, TIME_PARTS, TimeForm, TimePart, calendar_marks, part_of

# Later rows go on past the pilot's, so a time is measured in years at the least.
YEAR = 365.25 * DAY
MOST_EDGES, MOST_CUTS = 64, 32


def part_name(name: str, part: TimePart) -> str:
    return f"{name}.{part}"


def time_columns(name: str, form: TimeForm, sampled: Floats) -> list[Column]:
    """Return the columns that stand for a time, given a sample that has some."""
    low, centre, high = np.nanquantile(sampled, [0.01, 0.5, 0.99])
    # Neither the day nor the second is a row's own.
    centre, scale = (
        float(np.rint(centre / DAY) * DAY),
        float(np.ceil((high - low) / YEAR / 3 + 1e-9) * YEAR),
    )
    wall = form.wall(sampled[np.isfinite(sampled)])
    form = form.copy_with(step=next((s for s in (DAY, 3600, 900, 60) if not (wall % s).any()), 1))
    shared: dict[str, Any] = {"complete": not np.isnan(sampled).any(), "aside": True, "time": form}
    whole = Column(
        name=name,
        centre=centre,
        scale=scale,
        usual_range=(centre - 2 * scale, centre + 2 * scale),
        **shared,
    )
    return [whole] + [
        Column(
            name=part_name(name, part),
            centre=(first + last) / 2,
            scale=(last - first) / 3,
            integer=True,
            bounds=(first, last),
            part=part,
            **shared,
        )
        for part, (first, last) in TIME_PARTS.items()
        if part != "hour" or form.kind != "date"
    ]


def time_numbers(columns: list[Column], seconds: Floats) -> list[Floats]:
    """Return the values of what `time_columns` gave."""
    return [c.time.part(seconds, c.part) if c.time and c.part else seconds for c in columns]


def settled_times(
    column: Column, bins: Bins, seconds: Floats, parts: Mapping[TimePart, Floats]
) -> Floats:
    """Round decoded times, and move each within its bin to the hour and weekday decoded with it."""
    form = column.time
    assert form is not None

    def within_bin(wall: Floats, moved: Floats) -> Floats:
        homes = [
            np.searchsorted(bins.edges, form.from_wall(each), "right") for each in (wall, moved)
        ]
        return np.where((homes[0] == homes[1]) & np.isfinite(moved), moved, wall)

    wall = np.floor(form.wall(np.rint(seconds)) / form.step) * form.step
    if "hour" in parts:
        wall = within_bin(wall, wall + 3600 * (parts["hour"] - part_of(wall, "hour")))
    ahead = (parts["weekday"] - part_of(wall, "weekday") + 3) % 7 - 3
    wall = within_bin(wall, wall + DAY * ahead)
    ahead = (parts["weekday"] - part_of(wall, "weekday")) % 7
    return form.from_wall(
        within_bin(wall, wall + DAY * np.where(ahead > 3, ahead, ahead - 7) * (ahead > 0))
    )


def time_bins(column: Column, values: Floats) -> Bins:
    """Give a part a bin for each value, and a time one for each hour, day, month or year."""
    assert column.time is not None
    if column.bounds:
        edges = np.arange(column.bounds[0], column.bounds[1] + 1).tolist()
        return Bins(edges=tuple(edges), cuts=tuple(range(3, 2 * len(edges), 2)), span=column.bounds)
    low, high = np.quantile(values, [0.002, 0.998], method="nearest").tolist()
    edges = calendar_marks(low, high, column.time, MOST_EDGES)
    step = 2 * -(-len(edges) // MOST_CUTS)
    return Bins(
        edges=tuple(edges),
        cuts=tuple(range(1 + step, 2 * len(edges) - 1, step)),
        span=(edges[0], edges[-1]),
    )
