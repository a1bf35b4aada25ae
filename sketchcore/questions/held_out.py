"""From a figure on the sketched rows to one on the whole table, of which a share was held out."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from sketchcore.decoding import Z_90
from sketchcore.questions.limits import Aggregate, Figure
from sketchcore.sketching import Sketch


def for_whole_table(
    figure: Figure, aggregate: Aggregate, figure_of: Callable[[Aggregate], Figure], sketch: Sketch
) -> Figure:
    """Take the sketched rows as a random sample, in which rows with equal keys go together."""
    (value, low, high), share, function = figure, sketch.spec.holdout or 0, aggregate.function
    if function in ("distinct", "stddev", "corr"):  # No sum in the sketch gives their errors.
        lowest = {"distinct": low, "stddev": 0, "corr": -1}[function]
        return Figure(value, lowest, 1 if function == "corr" else math.inf)
    rows, kept = max(1, figure_of(aggregate.count).value), 1 - share
    together = 1 + (sketch.spec.holdout_ties or 0) * sketch.count / kept
    reach = Z_90 * math.sqrt(share * together / rows)  # For a mean, in deviations of a row.
    if function == "count":
        lowest = max(low, math.floor((low - reach * rows) / kept))
        return Figure(round(value / kept), lowest, math.ceil((high + reach * rows) / kept))
    if aggregate.share in (0, 1):
        return Figure(value, low, math.inf) if aggregate.share else Figure(value, -math.inf, high)
    if (level := aggregate.share) is not None:
        reach = max(reach * math.sqrt(level * (1 - level)), 1 / rows)
        below, above = (replace(aggregate, share=level + step) for step in (-reach, reach))
        low = figure_of(below).low if level > reach else -math.inf
        return Figure(value, low, figure_of(above).high if level + reach < 1 else math.inf)
    deviation = figure_of(replace(aggregate, function="stddev")).value
    deviation = math.inf if math.isnan(deviation) else deviation
    if function == "avg":
        return Figure(value, low - reach * deviation, high + reach * deviation)
    reach *= math.hypot(rows * deviation, value)
    return Figure(value / kept, (low - reach) / kept, (high + reach) / kept)
