"""Agreeing on a spec: from a sample, from declared ranges, or from the sites' summaries."""

from __future__ import annotations

import operator
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.errors import DataError, SketchWarning, SpecError
from sketchcore.sketching.design import checked_encoding, design_spec
from sketchcore.sketching.encoding import MAX_COORDINATES, MISSING, OTHER, Column
from sketchcore.sketching.options import SpecOptions
from sketchcore.sketching.sketches import require_few_groups
from sketchcore.sketching.spec import MAX_GROUPS, Spec
from sketchcore.sketching.summaries import Summary
from sketchcore.tables import (
    ColumnSelection,
    Labels,
    ReadOptions,
    Table,
    label_text,
    open_table,
    warn_of_filled_blanks,
    warn_of_sentinels,
)

SAMPLE_ROWS = 50_000
SAMPLE_VALUES = 4_000_000
MAX_LEVELS = 32
# A declared range is taken to span this many standard deviations.
RANGE_IN_DEVIATIONS = 6.0
ID_NAME = re.compile(r"(?i:(^|[_\W])(id|uuid|index|key)$|^unnamed: \d+$)|[a-z]I[dD]$")


def _options(given: Mapping[str, Any], *unused: str) -> SpecOptions:
    options = SpecOptions.checked(given, SpecError, "The spec's options are not valid")
    for name in unused:
        if getattr(options, name):
            raise SpecError(f"The option {name} applies only to a spec made from data.")
    return options


def spec_from_data(data: object, given: Mapping[str, Any], read: ReadOptions | None) -> Spec:
    options = _options(given)
    table = open_table(data, read)
    names, categories = _choose_columns(table, options)
    by = None if options.by is None else table.resolve(options.by)
    logged = {table.resolve(name) for name in options.log}
    numbers = tuple(name for name in names if name not in categories)
    _require_numbers(logged, numbers)
    request = ColumnSelection(numbers, (*categories, *([] if by is None else [by])))
    sample = table.sample(request, min(SAMPLE_ROWS, SAMPLE_VALUES // len(names)), options.seed)
    if not len(sample):
        raise DataError(f"{table.name} has no rows. Check that it is the right table.")

    warn_of_sentinels(table.name, numbers, sample.numbers)
    if options.missing == "fill":
        warn_of_filled_blanks(table.name, sample)
    found = {name: _category(name, sample.labels[name]) for name in categories}
    for name, values in zip(numbers, sample.numbers.T, strict=True):
        values = values[np.isfinite(values)].astype(np.float64)
        if not len(values):
            empty = f'{table.name}: column "{name}" has no value in the sampled rows'
            if options.columns:
                raise DataError(f"{empty}. Leave it out.")
            warnings.warn(f"{empty}, and is left out.", SketchWarning, stacklevel=3)
            continue
        found[name] = _number(name, values, name in logged, options.public)
        if not options.columns and _looks_like_an_id(found[name], values):
            message = (
                f'Column "{name}" looks like an id. To leave it out, name the columns to sketch.'
            )
            warnings.warn(message, SketchWarning, stacklevel=3)
    encoding = checked_encoding([found[name] for name in names if name in found], options)

    sample = replace(sample, numbers=sample.numbers[:, [name in found for name in numbers]])
    points = (encoding.encode(sample) - encoding.centre) / encoding.scale
    points = np.nan_to_num(points, posinf=0, neginf=0).clip(-10, 10)
    seen = [] if by is None else _by_frequency(sample.labels[by])
    spec = design_spec(
        encoding,
        np.atleast_2d(np.cov(points.T, ddof=0)),
        options.copy_with(by=by),
        origin="public" if options.public else "data",
        groups=options.groups or (sorted(seen[:MAX_GROUPS]) if options.public and seen else None),
    )
    require_few_groups(spec, len(seen))
    return spec


def _choose_columns(table: Table, options: SpecOptions) -> tuple[list[str], list[str]]:
    """Return the columns to sketch, in the table's spelling, and those that are categories."""
    categories = [table.resolve(name) for name in options.categories]
    if options.columns:
        names = [table.resolve(name) for name in options.columns]
    else:
        by = None if options.by is None else table.resolve(options.by)
        names = [name for name, kind in table.columns.items() if kind == "number" and name != by]
    names += [name for name in categories if name not in names]
    if not names and not len(table.first_block(ColumnSelection())):
        raise DataError(f"{table.name} has no rows. Check that it is the right table.")
    if not names:
        raise DataError(
            f"{table.name} has no numeric column among {list(table.columns)[:10]}. Check its "
            "format, or name text columns as categories."
        )
    if len(names) > MAX_COORDINATES:
        raise SpecError(
            f"There are {len(names):,} columns and the limit is {MAX_COORDINATES:,}. Name fewer."
        )
    return names, categories


def _require_numbers(logged: set[str], numbers: Sequence[str]) -> None:
    if stray := logged - set(numbers):
        raise SpecError(
            f'"{min(stray)}" is not a sketched numeric column, so it takes no log scale.'
        )


def _number(name: str, values: Floats, logged: bool, public: bool) -> Column:
    sizes = np.abs(values[values != 0])
    column = Column(
        name=name,
        knee=(float(np.quantile(sizes, 0.05)) if len(sizes) else 1.0) if logged else None,
        integer=bool(np.all(values == np.rint(values))),
        bounds=(values.min(), values.max()) if public else None,
    )
    centre, scale = _centre_and_scale(column.transform(values))
    return column.copy_with(centre=centre, scale=scale)


def _centre_and_scale(values: Floats) -> tuple[float, float]:
    """Return the mean and standard deviation, less any rare far values: shells describe those."""
    middle = np.quantile(values, 0.5, method="nearest")
    reach = np.abs(values - middle).max()
    if reach < 1e-290:
        return float(middle), 1.0
    offsets = (values - middle) / reach
    bulk = offsets.clip(*np.quantile(offsets, [0.005, 0.995])).std()
    if bulk > 1e-12:
        offsets = offsets[np.abs(offsets) <= 15 * bulk]
    return float(middle + reach * offsets.mean()), float(reach * (offsets.std() or bulk))


def _looks_like_an_id(column: Column, values: Floats) -> bool:
    distinct = column.integer and len(values) >= 100 and len(np.unique(values)) == len(values)
    ordered = bool(np.all(np.diff(values) > 0)) or np.ptp(values) < 2 * len(values)
    return bool(ID_NAME.search(column.name) or (distinct and ordered))


def _by_frequency(labels: Labels) -> list[str]:
    counts = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.names))
    ranked = sorted(zip(-counts, labels.names, strict=True))
    return [name for count, name in ranked if count]


def _category(name: str, labels: Labels) -> Column:
    levels = [level for level in _by_frequency(labels) if level not in (OTHER, MISSING)]
    return Column(name=name, levels=tuple(sorted(levels[:MAX_LEVELS])))


def spec_from_ranges(
    ranges: Mapping[str, tuple[float, float]],
    levels: Mapping[str, Sequence[object]],
    given: Mapping[str, Any],
) -> Spec:
    options = _options(given, "columns", "categories")
    _require_numbers(set(options.log), list(ranges))
    columns = []
    for name, bounds in ranges.items():
        column = Column.checked({"name": name, "bounds": bounds}, SpecError, "A range is not valid")
        ends = np.array(column.bounds)
        if name in options.log:
            column = column.copy_with(
                knee=float(ends[0] if ends[0] > 0 else np.abs(ends).max() / 1e4 or 1)
            )
        low, high = column.transform(ends) / 2
        scale = (high - low) / (RANGE_IN_DEVIATIONS / 2)
        columns.append(column.copy_with(centre=float(low + high), scale=float(max(scale, 0) or 1)))
    for name, values in levels.items():
        category = {"name": name, "levels": [label_text(value) for value in values]}
        columns.append(Column.checked(category, SpecError, "A list of levels is not valid"))
    encoding = checked_encoding(columns, options)
    return design_spec(encoding, None, options, origin="declared", groups=options.groups)


def spec_from_summaries(summaries: Sequence[Summary], given: Mapping[str, Any]) -> Spec:
    options = _options(given, "categories", "log", "public")
    if not summaries:
        raise SpecError("There are no summaries. Give at least one.")
    names = options.columns or [name for name in summaries[0].columns if name != options.by]
    moments = reduce(operator.add, (summary.moments(names) for summary in summaries))
    scale = np.sqrt(np.diag(moments.covariance).clip(0))
    scale[scale <= 1e-14 * np.abs(moments.mean) + 1e-290] = 1.0
    columns = [
        Column.checked({"name": name, "centre": centre, "scale": spread}, SpecError, "A summary")
        for name, centre, spread in zip(names, moments.mean, scale, strict=True)
    ]
    encoding = checked_encoding(columns, options)
    covariance = np.zeros((len(encoding.names),) * 2)
    covariance[np.ix_(encoding.measured, encoding.measured)] = moments.rescaled(
        1 / scale
    ).covariance
    return design_spec(encoding, covariance, options, groups=options.groups)
