"""A column's histogram from a private release, as counts that rows could have."""

from __future__ import annotations

import numpy as np
import scipy

from sketchcore.arrays import Floats
from sketchcore.questions.counts import Counts


def denoised_histogram(counts: Counts, at: int) -> Floats:
    """Return whole counts, none negative, of which those of a number add up to the total.

    Dropping each bin that is within the noise would drop real rows too, and move the quantiles. So
    the running total of a number's bins is fitted by isotonic regression (Hay et al., 2010).
    """
    spec, sums, column = counts.spec, counts.sums, counts.spec.inputs[at]
    span, noisy = spec.encoding.spans[column.name], counts.histogram(at)
    is_seen = np.diag(sums.usable_moments.scatter)[span] > 0
    cleaned: Floats = np.rint(noisy.clip(0, counts.total))
    cleaned[-1] *= spec.encoding.imputes and is_seen[-1]
    if column.levels is not None:
        cleaned[-2] *= is_seen[len(column.levels)]
        return cleaned
    floors, ceilings = counts.ends(at, inner=True)
    low, high = sums.noise.bounds(column.name)
    is_inside = (ceilings >= low) & (floors <= high)
    possible = np.flatnonzero(is_inside)
    present = counts.total - cleaned[-1]
    evened = noisy[possible] + (present - noisy[possible].sum()) / len(possible)
    running = (
        scipy.optimize.isotonic_regression(np.cumsum(evened)[:-1]).x if possible[1:].size else []
    )
    cleaned[:-1] = 0
    cleaned[possible] = np.diff(np.rint(np.clip([0, *running, present], 0, present)))
    return cleaned
