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

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import DataError, MessagePart, Option, SketchWarning, SpecError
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
    MAX_RANK,
    Frequencies,
    Kernel,
    KernelName,
    LocalFeatures,
    main_frequencies,
    shell_frequencies,
)
from sketchcore.sketching.layout import layout_from_pilot, layout_from_ranges
from sketchcore.sketching.summaries import Summary
from sketchcore.tables import (
    Block,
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
MAX_LEVELS = 256
MAX_LEVELS_WITHOUT_CROSSTABS = 32
# The features see at most this many indicators. The cross-tabs and the moments hold the rest.
MAX_FEATURED = 8
# A declared range is taken to span this many standard deviations.
RANGE_IN_DEVIATIONS = 6.0
TRUTHS = ("false", "true")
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
    all_columns: bool = Field(
        default=False, description="Sketch every usable column, text and booleans as categories."
    )
    target: str | None = Field(default=None, description="The column that models will predict.")
    crosstabs: bool = Field(
        default=True, description="Keep each column's histogram, and tables of pairs of columns."
    )
    by: str | None = Field(
        default=None, description="Keep one set of sums per value of this column."
    )
    size: int = Field(default=2048, ge=8, le=32_768, description="Complex features per group.")
    seed: int = Field(default=0, ge=0, description="Seeds the sample and the frequencies.")
    categories: list[str] = Field(default=[], description="Columns to sketch as categories.")
    log: list[str] = Field(default=[], description="Skewed columns to model on a log-like scale.")
    missing: MissingPolicy = Field(
        default="skip",
        description="For a missing value: skip the row, stop, fill it in, or keep it missing, "
        "which is the default with all columns.",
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

    @model_validator(mode="before")
    @classmethod
    def _keep_by_default(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("all_columns"):
            return {"missing": "keep", **values}
        return values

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
        if self.all_columns and self.columns:
            raise ValueError("either take all columns or name some, not both")
        if self.target is not None and not self.crosstabs:
            raise ValueError("a target needs the cross-tabs")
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
    width, rng = len(encoding.names), np.random.default_rng(options.seed)
    featured = _featured(encoding, covariance, options)
    if options.kernel == "paired":
        known = None if covariance is None else covariance[np.ix_(featured, featured)]
        frequencies = main_frequencies(options.size, len(featured), known, rng)
        fields["frequencies"] = frequencies.spread(featured, width)
    else:
        fields["kernel"] = kernel = Kernel(
            name=options.kernel,
            bandwidth=options.bandwidth or math.sqrt(len(encoding.columns)),
            nu=(options.nu or 1.5) if options.kernel == "matern" else None,
            mean_weight=options.mean_weight,
        )
        fields["frequencies"] = Frequencies.of(kernel.draw(options.size, width, rng))
    if options.extremes:
        fields["shell_frequencies"] = shell_frequencies(len(featured), rng).spread(featured, width)
    if options.local_moments:
        fields["local"] = LocalFeatures.draw(tuple(options.local_moments), options.size, width, rng)
    # A spec that needs nothing of format 2 stays readable by releases that know only format 1.
    fields["version"] = 2 if options.crosstabs or options.missing == "keep" else 1
    return fields | {"inputs": encoding.columns, "by": options.by, "missing": options.missing}


def _featured(encoding: Encoding, covariance: Floats | None, options: SpecOptions) -> Integers:
    """Return the coordinates that the features see: the numbers, and the most varied indicators."""
    every = np.arange(len(encoding.names))
    if not options.crosstabs or (len(every) <= MAX_RANK and options.missing != "keep"):
        return every
    if covariance is None:  # Levels are taken to be equally common, and missing values rare.
        variances: Floats = np.zeros(len(every))
        for column in encoding.categories:
            start, count = encoding.spans[column.name].start, len(column.levels or ())
            variances[start : start + count] = 1 / max(2, count)
    else:
        variances = np.diag(covariance).copy()
    variances[encoding.measured] = 0
    ranked = np.argsort(-variances, kind="stable")[:MAX_FEATURED]
    featured = np.union1d(encoding.measured, ranked[variances[ranked] > 0.02])
    return featured if len(featured) else every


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
    by, target = (name and table.resolve(name) for name in (options.by, options.target))
    logged = [table.resolve(name) for name in options.log]
    categories = [table.resolve(name) for name in options.categories]
    columns = options.columns and [table.resolve(name) for name in options.columns]
    options = options.copy_with(
        by=by, target=target, log=logged, categories=categories, columns=columns
    )
    kinds = dict(table.columns)
    if not options.columns:
        kinds |= dict.fromkeys(table.numeric_columns(), "number")
    names, categories = choose_columns(table.name, kinds, options)
    if not names and not len(table.first_block(ColumnSelection())):
        raise DataError(f"{table.name} has no rows. Check that it is the right table.")
    if not names:
        raise DataError(
            f"{table.name} has no numeric column among {list(table.columns)[:10]}. Check its "
            "format, or take text as categories with ",
            Option("all_columns", True),
            ".",
        )
    numbers = tuple(name for name in names if name not in categories)
    _require_numbers(set(logged), numbers)
    request = ColumnSelection(numbers, (*categories, *([] if by is None else [by])))
    sample = table.sample(request, min(SAMPLE_ROWS, SAMPLE_VALUES // len(names)), options.seed)
    if not len(sample):
        raise DataError(f"{table.name} has no rows. Check that it is the right table.")
    warn_of_sentinels(table.name, numbers, sample.numbers)
    if options.missing in ("fill", "keep"):
        warn_of_filled_blanks(table.name, sample)
    for name in categories:
        warn_of_lookalikes(table.name, name, sample.labels[name].names)
    if options.all_columns:
        booleans = _booleans(table, numbers, sample, options)
        labels = {name: _truths(sample.numbers[:, numbers.index(name)]) for name in booleans}
        measured = [name not in booleans for name in numbers]
        sample = Block(sample.numbers[:, measured], {**sample.labels, **labels})
    return design_from_pilot(table.name, names, sample, options)


def design_from_pilot(
    source: str, names: Sequence[str], pilot: Block, options: SpecOptions
) -> Design:
    """Design for a sample of `names`: its labels are categories, and its numbers the others."""
    numbers = [name for name in names if name not in pilot.labels or name == options.by]
    values = dict(zip(numbers, pilot.numbers.T, strict=True))
    described = (
        _number_column(source, name, values[name], options)
        if name in values
        else _category_column(name, pilot.labels[name], options)
        for name in names
    )
    columns = [column for column in described if column is not None]
    encoding = _checked_encoding(_with_few_enough_levels(columns, options), options)
    kept = {column.name for column in columns}
    pilot = replace(pilot, numbers=pilot.numbers[:, [name in kept for name in numbers]])
    head = pilot.take(
        slice(None, None, 1 + len(pilot) * len(encoding.names) // (2 * SAMPLE_VALUES))
    )
    points = (encoding.encode(head) - encoding.centre) / encoding.scale
    points = np.nan_to_num(points, posinf=0, neginf=0).clip(-10, 10)
    seen = (
        _by_frequency(pilot.labels[options.by]) if options.by and options.by in pilot.labels else []
    )
    require_few_groups(options.by, len(seen))
    target = _checked_target(encoding, options)
    return _design(
        encoding,
        np.atleast_2d(np.cov(points.T, ddof=0)),
        options,
        origin="public" if options.public else "data",
        groups=options.groups or (sorted(seen) if options.public and seen else None),
        crosstabs=layout_from_pilot(encoding.columns, pilot, target, len(seen))
        if options.crosstabs
        else None,
    )


def choose_columns(
    source: str, kinds: Mapping[str, str], options: SpecOptions
) -> tuple[list[str], list[str]]:
    """Return the columns to sketch, and those of them that are categories."""
    wanted = ("number", "text") if options.all_columns else ("number",)
    others = {name: kind for name, kind in kinds.items() if name != options.by}
    names = options.columns or [name for name, kind in others.items() if kind in wanted]
    target = [] if options.target in (None, options.by) else [options.target]
    names = [
        *names,
        *(name for name in dict.fromkeys([*options.categories, *target]) if name not in names),
    ]
    if len(names) > MAX_COORDINATES:
        raise SpecError(
            f"There are {len(names):,} columns and the limit is {MAX_COORDINATES:,}. Name fewer."
        )
    if options.all_columns and (unusable := [name for name in others if name not in names]):
        shown = ", ".join(f'"{name}"' for name in unusable[:10])
        _notice(
            f"{source}: these columns hold neither numbers nor labels, and are left out: {shown}."
        )
    texts = [
        name for name in (names if options.all_columns else target) if kinds.get(name) == "text"
    ]
    return names, list(dict.fromkeys([*options.categories, *texts]))


def _notice(*message: MessagePart) -> None:
    warnings.warn(SketchWarning(*message), stacklevel=5)


def _booleans(
    table: Table, numbers: Sequence[str], sample: Block, options: SpecOptions
) -> list[str]:
    """Return the columns of true and false, which read as numbers but have other labels."""
    binary = [
        name
        for name, values in zip(numbers, sample.numbers.T, strict=True)
        if name not in options.log and np.isin(values[~np.isnan(values)], (0, 1)).all()
    ]
    labels = table.first_block(ColumnSelection(labels=tuple(binary))).labels if binary else {}
    return [name for name in labels if labels[name].names and {*labels[name].names} <= {*TRUTHS}]


def _truths(values: Floats) -> Labels:
    return Labels(np.nan_to_num(values, nan=-1).astype(np.int32), TRUTHS)


def _checked_target(encoding: Encoding, options: SpecOptions) -> str | None:
    """Return the target of the cross-tabs. `by` needs none, since each group has its own."""
    if options.target in (None, options.by):
        return None
    if options.target not in encoding.spans:
        raise SpecError(
            f'The target "{options.target}" is not a sketched column. Name one that is.'
        )
    return options.target


def _is_named(name: str, options: SpecOptions) -> bool:
    return name in (*(options.columns or ()), *options.categories, *options.log, options.target)


def _number_column(source: str, name: str, sampled: Floats, options: SpecOptions) -> Column | None:
    values = sampled[np.isfinite(sampled)].astype(np.float64)
    if not len(values):
        empty = f'{source}: column "{name}" has no value in the sampled rows'
        if options.columns or name == options.target:
            raise DataError(f"{empty}. Leave it out.")
        _notice(f"{empty}, and is left out.")
        return None
    column = _number(name, values, name in options.log, options.public)
    if not _is_named(name, options) and _looks_like_an_id(column, values):
        if options.all_columns:
            _notice(
                f'Column "{name}" looks like an id, and is left out. To keep it, use ',
                Option("columns"),
                ".",
            )
            return None
        _notice(f'Column "{name}" looks like an id. To leave it out, name the columns to sketch.')
    return column


def _category_column(name: str, labels: Labels, options: SpecOptions) -> Column | None:
    """Return a category with its levels, the commonest first."""
    levels = [level for level in _by_frequency(labels) if level not in (OTHER, MISSING)]
    most = MAX_LEVELS if options.crosstabs else MAX_LEVELS_WITHOUT_CROSSTABS
    counts = np.sort(np.bincount(labels.codes[labels.codes >= 0]))[::-1]
    mostly_unique = len(levels) > 20 and len(levels) > counts.sum() / 2
    if not _is_named(name, options) and (
        mostly_unique or counts[:MAX_LEVELS].sum() < 0.5 * counts.sum()
    ):
        _notice(
            f'Column "{name}" looks like an id or free text, and is left out. To keep its '
            "commonest values, use ",
            Option("categories", name),
            ".",
        )
        return None
    return Column(name=name, levels=tuple(levels[:most]))


def _with_few_enough_levels(columns: list[Column], options: SpecOptions) -> list[Column]:
    """Sort the levels, after dropping the rarest for as long as there are too many coordinates."""
    sizes = np.array([len(column.levels or ()) for column in columns])
    room = MAX_COORDINATES - len(Encoding(columns, options.missing).names) + sizes.sum()
    caps = range(MAX_LEVELS, MAX_LEVELS_WITHOUT_CROSSTABS - 1, -1)
    cap = next((cap for cap in caps if np.minimum(sizes, cap).sum() <= room), caps[-1])
    return [
        column.copy_with(levels=tuple(sorted(column.levels[:cap]))) if column.levels else column
        for column in columns
    ]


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
    target = _checked_target(encoding, options)
    layout = layout_from_ranges(columns, target) if options.crosstabs else None
    return _design(
        encoding, None, options, origin="declared", groups=options.groups, crosstabs=layout
    )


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
    return _design(encoding, covariance, options.copy_with(crosstabs=False), groups=options.groups)
