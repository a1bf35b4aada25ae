"""From columns and their correlations to a spec: where to put the frequencies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.errors import SpecError
from sketchcore.sketching.encoding import Column, Encoding
from sketchcore.sketching.frequencies import Frequencies, Kernel, draw_paired
from sketchcore.sketching.local import LocalFeatures
from sketchcore.sketching.options import SpecOptions
from sketchcore.sketching.spec import Spec

# Features cannot resolve more directions than this; the exact moments describe the rest.
MAX_RANK = 24
SHELL_SIZE = 288
SHELL_RADII = (0.15, 6.0)


def checked_encoding(columns: Sequence[Column], options: SpecOptions) -> Encoding:
    if not columns:
        raise SpecError("There is no column to sketch. Name some, or check the table's format.")
    encoding = Encoding(columns, options.missing)
    try:
        encoding.check()
    except ValueError as error:
        raise SpecError(f"Cannot make this spec: {error}.") from None
    return encoding


def design_spec(
    encoding: Encoding, covariance: Floats | None, options: SpecOptions, **fields: Any
) -> Spec:
    """Draw the frequencies, given the standardised covariance where it is known."""
    width = len(encoding.names)
    rng = np.random.default_rng(options.seed)
    if options.kernel == "paired":
        shape, rank = (np.eye(width), width) if covariance is None else _shape(covariance)
        fields["frequencies"] = draw_paired(options.size, _radii(rank), shape, rng)
    else:
        fields["kernel"] = kernel = Kernel(
            name=options.kernel,
            bandwidth=options.bandwidth or math.sqrt(len(encoding.columns)),
            nu=(options.nu or 1.5) if options.kernel == "matern" else None,
            mean_weight=options.mean_weight,
        )
        fields["frequencies"] = Frequencies.of(kernel.draw(options.size, width, rng))
    if options.extremes:
        fields["shell_frequencies"] = draw_paired(SHELL_SIZE, SHELL_RADII, np.eye(width), rng)
    if options.local_moments:
        fields["local"] = LocalFeatures.draw(tuple(options.local_moments), options.size, width, rng)
    fields |= {"inputs": encoding.columns, "by": options.by, "missing": options.missing}
    return Spec._checked(fields, SpecError, "Cannot make this spec")


def _radii(rank: int) -> tuple[float, float]:
    """Return the lowest and highest band, in radians per standard deviation.

    Below the first, features only repeat the moments. The more directions there are, the more a
    projection blurs fine structure, and the sooner high frequencies see nothing.
    """
    return min(1.2, 0.6 * rank**0.25), float(np.clip(32 / rank**0.7, 4.5, 24))


def _shape(covariance: Floats) -> tuple[Floats, int]:
    """Return the axes to draw frequencies along, and how many directions really vary.

    For a wide table those are its leading axes. They are scaled to a mean variance of 1.
    """
    variances, axes = np.diag(covariance), np.eye(len(covariance))
    if len(covariance) > MAX_RANK:
        variances, axes = np.linalg.eigh(covariance)
        variances, axes = variances[-MAX_RANK:], axes[:, -MAX_RANK:]
    if variances.sum() < 1e-6:
        return axes, len(variances)
    rank = np.searchsorted(np.cumsum(np.sort(variances)[::-1]), 0.97 * variances.sum()) + 1
    return axes / np.sqrt(variances.mean()), int(rank)
