"""From columns and their correlations to a spec."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.errors import SpecError
from sketchcore.sketching.bands import main_frequencies, shell_frequencies
from sketchcore.sketching.encoding import Column, Encoding
from sketchcore.sketching.frequencies import Frequencies, Kernel
from sketchcore.sketching.local import LocalFeatures
from sketchcore.sketching.options import SpecOptions
from sketchcore.sketching.spec import Spec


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
        fields["frequencies"] = main_frequencies(options.size, width, covariance, rng)
    else:
        fields["kernel"] = kernel = Kernel(
            name=options.kernel,
            bandwidth=options.bandwidth or math.sqrt(len(encoding.columns)),
            nu=(options.nu or 1.5) if options.kernel == "matern" else None,
            mean_weight=options.mean_weight,
        )
        fields["frequencies"] = Frequencies.of(kernel.draw(options.size, width, rng))
    if options.extremes:
        fields["shell_frequencies"] = shell_frequencies(width, rng)
    if options.local_moments:
        fields["local"] = LocalFeatures.draw(tuple(options.local_moments), options.size, width, rng)
    fields |= {"inputs": encoding.columns, "by": options.by, "missing": options.missing}
    return Spec.checked(fields, SpecError, "Cannot make this spec")
