"""Designing a spec: from a pilot sample, from declared ranges, or from the sites' summaries."""

from __future__ import annotations

import math
import operator
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, field_validator, model_validator

from sketchcore.arrays import Floats
from sketchcore.errors import DataError, SketchWarning, SpecError
from sketchcore.records import Record, as_list
from sketchcore.sketching.encoding import (
    MAX_COORDINATES,
    MISSING,
    OTHER,
    Column,
    Encoding,
    MissingPolicy,
)
from sketchcore.sketching.frequencies import (
    Frequencies,
    Kernel,
    KernelName,
    LocalFeatures,
    main_frequencies,
    shell_frequencies,
)
from sketchcore.sketching.summaries import Summary
from sketchcore.tables import (
    ColumnSelection,
    Labels,
    ReadOptions,
    Table,
    label_text,
    open_table,
    warn_of_filled_blanks,
    warn_of_lookalikes,
    warn_of_sentinels,
)

MAX_GROUPS = 256
SAMPLE_ROWS = 50_000
SAMPLE_VALUES = 4_000_000
MAX_LEVELS = 32
# A declared range is taken to span this many standard deviations.
RANGE_IN_DEVIATIONS = 6.0
ID_NAME = re.compile(r"(?i:(^|[_\W])(id|uuid|index|key)$|^unnamed: \d+$)|[a-z]I[dD]$")

# The fields of a `Spec`.
Design = dict[str, Any]


class SpecOptions(Record):
    """The options of a spec, for Python, the command line and HTTP."""

    columns: list[str] | None = Field(
        default=None,
        min_length=1,
        description="Columns to sketch; by default every numeric one.",
    )
    by: str | None = Field(
        default=None, description="Keep one set of sums per value of this column."
    )
    size: int = Field(default=2048, ge=8, le=32_768, description="Complex features per group.")
    seed: int = Field(default=0, ge=0, description="Seeds the sample and the frequencies.")
    categories: list[str] = Field(default=[], description="Columns to sketch as categories.")
    log: list[str] = Field(default=[], description="Skewed columns to model on a log-like scale.")
    missing: MissingPolicy = Field(
        default="skip", description="For a missing value: skip the row, stop, or fill it in."
    )
    extremes: bool = Field(
        default=True, description="Keep the exact range and tail shells, which can expose rows."
    )
    public: bool = Field(
        default=False, description="State that the pilot is public, to allow private releases."
    )
    groups: list[str] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_GROUPS,
        description="Declare the values of `by`, for private releases.",
    )
    kernel: Literal["paired"] | KernelName = Field(
        default="paired", description="A named kernel has standard errors, and is slower."
    )
    bandwidth: PositiveFloat | None = Field(
        default=None, description="Of a named kernel, in standard deviations; by default √columns."
    )
    nu: float | None = Field(
        default=None,
        ge=0.25,
        le=100,
        description="Smoothness of the matern kernel; by default 1.5.",
    )
    mean_weight: float = Field(
        default=0.0, ge=0, description="Add this multiple of x·y to a named kernel."
    )
    local_moments: list[PositiveFloat] | None = Field(
        default=None,
        min_length=1,
        max_length=3,
        description="Keep local moments: a bandwidth for each of the orders 0, 1 and 2.",
    )

    @field_validator("columns", "categories", "log", "local_moments", mode="before")
    @classmethod
    def _as_list(cls, values: Any) -> Any:
        return as_list(values)

    @field_validator("groups", mode="before")
    @classmethod
    def _as_labels(cls, groups: Any) -> Any:
        return None if groups is None else [label_text(group) for group in as_list(groups)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kernel == "paired" and (self.bandwidth or self.mean_weight):
            raise ValueError("bandwidth and mean_weight need a named kernel, such as gaussian")
        if self.nu and self.kernel != "matern":
            raise ValueError("nu needs the matern kernel")
        if self.groups and self.by is None:
            raise ValueError("groups needs `by`")
        return self


def _checked_encoding(columns: Sequence[Column], options: SpecOptions) -> Encoding:
    if not columns:
        raise SpecError("There is no column to sketch. Name some, or check the table's format.")
    encoding = Encoding(columns, options.missing)
    try:
        encoding.check()
    except ValueError as error:
        raise SpecError(f"Cannot make this spec: {error}.") from None
    return encoding


def _design(
    encoding: Encoding, covariance: Floats | None, options: SpecOptions, **fields: Any
) -> Design:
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
    return fields


def require_few_groups(by: str | None, groups: int) -> None:
    if groups > MAX_GROUPS:
        raise DataError(
            f'The `by` column "{by}" has more than {MAX_GROUPS} different values. Choose a '
            "column with fewer, or put its values into bins."
        )


def _options(keywords: Mapping[str, Any], *unused: str) -> SpecOptions:
    keywords = {name: value for name, value in keywords.items() if value is not None}
    options = SpecOptions.checked(keywords, SpecError, "The spec's options are not valid")
    for name in unused:
        if getattr(options, name):
            raise SpecError(f"The option {name} applies only to a spec made from data.")
    return options


def design_from_data(data: object, keywords: Mapping[str, Any], read: ReadOptions | None) -> Design:
    options = _options(keywords)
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
    for name in categories:
        warn_of_lookalikes(table.name, name, sample.labels[name].names)
    columns = {name: _category(name, sample.labels[name]) for name in categories}
    for name, values in zip(numbers, sample.numbers.T, strict=True):
        values = values[np.isfinite(values)].astype(np.float64)
        if not len(values):
            empty = f'{table.name}: column "{name}" has no value in the sampled rows'
            if options.columns:
                raise DataError(f"{empty}. Leave it out.")
            warnings.warn(f"{empty}, and is left out.", SketchWarning, stacklevel=3)
            continue
        columns[name] = _number(name, values, name in logged, options.public)
        if not options.columns and _looks_like_an_id(columns[name], values):
            message = (
                f'Column "{name}" looks like an id. To leave it out, name the columns to sketch.'
            )
            warnings.warn(message, SketchWarning, stacklevel=3)
    encoding = _checked_encoding([columns[name] for name in names if name in columns], options)

    sample = replace(sample, numbers=sample.numbers[:, [name in columns for name in numbers]])
    points = (encoding.encode(sample) - encoding.centre) / encoding.scale
    points = np.nan_to_num(points, posinf=0, neginf=0).clip(-10, 10)
    seen = [] if by is None else _by_frequency(sample.labels[by])
    if by is not None:
        require_few_groups(by, len(seen))
    return _design(
        encoding,
        np.atleast_2d(np.cov(points.T, ddof=0)),
        options.copy_with(by=by),
        origin="public" if options.public else "data",
        groups=options.groups or (sorted(seen[:MAX_GROUPS]) if options.public and seen else None),
    )


def _choose_columns(table: Table, options: SpecOptions) -> tuple[list[str], list[str]]:
    """Return the columns to sketch, in the table's spelling, and those that are categories."""
    categories = [table.resolve(name) for name in options.categories]
    if options.columns:
        names = [table.resolve(name) for name in options.columns]
    else:
        by = None if options.by is None else table.resolve(options.by)
        names = [name for name in table.numeric_columns() if name != by]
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


def design_from_ranges(
    ranges: Mapping[str, tuple[float, float]],
    levels: Mapping[str, Sequence[object]],
    keywords: Mapping[str, Any],
) -> Design:
    options = _options(keywords, "columns", "categories")
    if not isinstance(ranges, Mapping) or not isinstance(levels, Mapping):
        raise SpecError('Give ranges and levels as dicts by column, such as {"age": (0, 110)}.')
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
        category = {"name": name, "levels": [label_text(value) for value in as_list(values) or ()]}
        columns.append(Column.checked(category, SpecError, "A list of levels is not valid"))
    encoding = _checked_encoding(columns, options)
    return _design(encoding, None, options, origin="declared", groups=options.groups)


def design_from_summaries(summaries: Sequence[Summary], keywords: Mapping[str, Any]) -> Design:
    options = _options(keywords, "categories", "log", "public")
    if not summaries or not all(isinstance(summary, Summary) for summary in summaries):
        raise SpecError("Give at least one Summary, from sc.summarize or sc.Summary.load.")
    names = options.columns or [name for name in summaries[0].columns if name != options.by]
    moments = reduce(operator.add, (summary.moments(names) for summary in summaries))
    scale = np.sqrt(np.diag(moments.covariance).clip(0))
    scale[scale <= 1e-14 * np.abs(moments.mean) + 1e-290] = 1.0
    columns = [
        Column.checked({"name": name, "centre": centre, "scale": spread}, SpecError, "A summary")
        for name, centre, spread in zip(names, moments.mean, scale, strict=True)
    ]
    encoding = _checked_encoding(columns, options)
    covariance = np.zeros((len(encoding.names),) * 2)
    covariance[np.ix_(encoding.measured, encoding.measured)] = moments.rescaled(
        1 / scale
    ).covariance
    return _design(encoding, covariance, options, groups=options.groups)
