"""The fields of a spec for columns that are already described, or for declared ranges."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import SpecError
from sketchcore.records import as_list
from sketchcore.sketching.columns import require_numbers
from sketchcore.sketching.encoding import Column, Encoding
from sketchcore.sketching.frequencies import (
    MAX_RANK,
    Frequencies,
    Kernel,
    LocalFeatures,
    main_frequencies,
    shell_frequencies,
)
from sketchcore.sketching.layout import layout_from_ranges
from sketchcore.sketching.options import SpecOptions, checked_options
from sketchcore.tables import Labels, spelled, typed

NEWEST_VERSION = 3
# The features see at most this many indicators. The cross-tabs and the moments hold the rest.
MAX_FEATURED = 8
# A declared range is taken to span this many standard deviations.
RANGE_IN_DEVIATIONS = 6.0

# The fields of a `Spec`. A new one's also has the `questions` to plan for, and any `pilot`.
Design = dict[str, Any]


def checked_encoding(columns: Sequence[Column], options: SpecOptions) -> Encoding:
    if not columns:
        raise SpecError("There is no column to sketch. Name some, or check the table's format.")
    encoding = Encoding(columns, options.missing)
    try:
        encoding.check()
    except ValueError as error:
        raise SpecError(f"Cannot make this spec: {error}.") from None
    return encoding


def design_for(
    encoding: Encoding, covariance: Floats | None, options: SpecOptions, **fields: Any
) -> Design:
    """Draw the frequencies, given the standardised covariance where it is known."""
    width, metric = len(encoding.names), encoding.metric
    rng = np.random.default_rng(options.seed)
    featured = _featured(encoding, covariance, options)
    if options.kernel == "paired":
        known = None if covariance is None else covariance[np.ix_(featured, featured)]
        frequencies = main_frequencies(options.size, len(featured), known, rng)
        fields["frequencies"] = frequencies.spread(featured, width)
    else:
        fields["kernel"] = kernel = Kernel(
            name=options.kernel,
            bandwidth=options.bandwidth or math.sqrt(len(encoding.columns_at(metric))),
            nu=(options.nu or 1.5) if options.kernel == "matern" else None,
            mean_weight=options.mean_weight,
        )
        omega = np.zeros((options.size, width))
        omega[:, metric] = kernel.draw(options.size, len(metric), rng)
        fields["frequencies"] = Frequencies.of(omega)
    if options.extremes:
        fields["shell_frequencies"] = shell_frequencies(len(featured), rng).spread(featured, width)
    if options.local_moments:
        fields["local"] = LocalFeatures.draw(
            tuple(options.local_moments), options.size, metric, rng
        )
    return fields | {
        "version": NEWEST_VERSION,
        "inputs": encoding.columns,
        "by": options.by,
        "missing": options.missing,
        "zone": options.zone,
        "holdout": options.holdout,
        "holdout_by": options.holdout_by,
        "questions": options.questions,
    }


def _featured(encoding: Encoding, covariance: Floats | None, options: SpecOptions) -> Integers:
    """Return the coordinates that the features see: the numbers, and the most varied indicators."""
    aside = [column.name for column in encoding.columns if column.aside]
    every = encoding.shown
    if 0 < len(aside) < len(encoding.columns):
        every = np.setdiff1d(every, encoding.positions(aside))
    if not options.crosstabs or (len(every) <= MAX_RANK and options.missing != "keep"):
        return every
    if covariance is None:  # Levels are taken to be equally common, and missing values rare.
        variances: Floats = np.zeros(len(encoding.names))
        for column in encoding.categories:
            start, count = encoding.spans[column.name].start, len(column.levels or ())
            variances[start : start + count] = 1 / max(2, count)
    else:
        variances = np.diag(covariance).copy()
    variances[encoding.measured] = 0
    ranked = np.argsort(-variances, kind="stable")[:MAX_FEATURED]
    featured = np.union1d(encoding.measured, ranked[variances[ranked] > 0.02])
    featured = np.intersect1d(featured, every)
    return featured if len(featured) else every


def checked_target(encoding: Encoding, options: SpecOptions) -> str | None:
    """Return the target of the cross-tabs. `by` needs none, since each group has its own."""
    if options.target in (None, options.by):
        return None
    if options.target not in encoding.spans:
        raise SpecError(
            f'The target "{options.target}" is not a sketched column. Name one that is.'
        )
    return options.target


def design_from_ranges(
    ranges: Mapping[str, tuple[float, float]],
    levels: Mapping[str, Sequence[object]],
    keywords: Mapping[str, Any],
) -> Design:
    options = checked_options(keywords, "columns", "categories")
    if not isinstance(ranges, Mapping) or not isinstance(levels, Mapping):
        raise SpecError('Give ranges and levels as dicts by column, such as {"age": (0, 110)}.')
    require_numbers(set(options.log), list(ranges))
    columns = []
    for name, bounds in ranges.items():
        column = Column.checked(
            {"name": name, "bounds": bounds, "complete": True, "as_printed": True},
            SpecError,
            "A range is not valid",
        )
        ends = np.array(column.bounds)
        if name in options.log:
            column = column.copy_with(
                knee=float(ends[0] if ends[0] > 0 else np.abs(ends).max() / 1e4 or 1)
            )
        low, high = column.transform(ends) / 2
        scale = (high - low) / (RANGE_IN_DEVIATIONS / 2)
        columns.append(column.copy_with(centre=float(low + high), scale=float(max(scale, 0) or 1)))
    for name, values in levels.items():
        declared = as_list(values) or ()
        if None in declared:
            raise SpecError(f'A level of "{name}" is null. Leave it out: it counts as missing.')
        labels = typed(Labels(np.arange(0), tuple(map(spelled, declared))), None, f'"{name}"')
        category = {
            "name": name,
            "levels": labels.names,
            "level_type": labels.type,
            "complete": True,
        }
        columns.append(Column.checked(category, SpecError, "A list of levels is not valid"))
    encoding = checked_encoding(columns, options)
    target = checked_target(encoding, options)
    layout = layout_from_ranges(columns, target) if options.crosstabs else None
    return design_for(
        encoding, None, options, origin="declared", groups=options.groups, crosstabs=layout
    )
