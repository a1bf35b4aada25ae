"""Which of a table's columns a spec takes, and the centre, scale or levels of each."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from sketchcore.arrays import Floats, were_float32
from sketchcore.errors import DataError, SpecError
from sketchcore.sketching.encoding import (
    MAX_COORDINATES,
    MISSING,
    OTHER,
    Column,
    CountedColumn,
    Encoding,
)
from sketchcore.sketching.layout import usual_range
from sketchcore.sketching.options import SpecOptions
from sketchcore.tables import Block, Labels, LabelType

MAX_LEVELS = 256
MAX_DECIMALS = 8
MAX_COUNTED = 32
MAX_LEVELS_WITHOUT_CROSSTABS = 32
ID_NAME = re.compile(r"(?i:(^|[_\W])(id|uuid|index|key)$|^unnamed: \d+$)|[a-z]I[dD]$")

_UNUSABLE = {
    "time": "its times have no date, or can be read in two ways (see time_format)",
    "empty": "it has no value in the sampled rows",
    "unique": "it looks like an id or free text",
    "absent": "it is not at every site",
    "records": "it holds lists of rows",
    "other": "it has no name, or holds neither numbers nor labels",
}
# A later table may give such a column after all.
MAY_COME = (_UNUSABLE["empty"], _UNUSABLE["absent"])


def most_levels(crosstabs: bool) -> int:
    return MAX_LEVELS if crosstabs else MAX_LEVELS_WITHOUT_CROSSTABS


def choose_columns(
    source: str, kinds: Mapping[str, str], options: SpecOptions
) -> tuple[list[str], list[str]]:
    """Return the columns to sketch, and those of them that are categories."""
    wanted = (
        ("number", "boolean", "text", "dated") if options.all_columns else ("number", "boolean")
    )
    others = {name: kind for name, kind in kinds.items() if name != options.by}
    names = options.columns or [name for name, kind in others.items() if kind in wanted]
    target = [] if options.target in (None, options.by) else [options.target]
    for name in target:
        if kinds[name] == "dated" and name not in options.categories:
            raise SpecError(f'The target "{name}" holds times. Choose numbers or labels.')
        if kinds[name] in _UNUSABLE and name not in options.categories:
            raise SpecError(
                f'The target cannot be "{name}", since {_UNUSABLE[kinds[name]]}. Choose '
                "a column of numbers or labels."
            )
    names = [
        *names,
        *(name for name in dict.fromkeys([*options.categories, *target]) if name not in names),
    ]
    if len(names) > MAX_COORDINATES:
        raise SpecError(
            f"There are {len(names):,} columns and the limit is {MAX_COORDINATES:,}. Name fewer."
        )
    as_labels = ("text", "boolean") if options.takes_all else ("text",)
    labelled = [
        name
        for name in names
        if kinds[name] in (("text", "boolean") if name in target else as_labels)
    ]
    categories = list(dict.fromkeys([*options.categories, *labelled]))
    require_numbers(set(options.log), [name for name in names if name not in categories])
    return names, categories


def left_out(
    kinds: Mapping[str, str], columns: Sequence[Column | CountedColumn], options: SpecOptions
) -> dict[str, str]:
    """Say why each of a table's other columns is not sketched."""
    taken = {options.by, *(column.name for column in columns)}
    taken |= {name.rpartition(".")[0] for name in kinds}  # A struct is read field by field.
    reason = _UNUSABLE["unique"] if options.all_columns else "it is not a number"
    return {
        name: "it is not among the columns named"
        if options.columns
        else _UNUSABLE.get(kind, _UNUSABLE["unique"] if kind == "number" else reason)
        for name, kind in kinds.items()
        if name not in taken
    }


def describe_columns(
    source: str, names: Sequence[str], pilot: Block, options: SpecOptions
) -> list[Column]:
    """Describe the usable ones among `names`: the pilot's labels as categories, and its numbers."""
    values = dict(zip(number_names(names, pilot, options), pilot.numbers.T, strict=True))
    described = (
        _number_column(source, name, values[name], options)
        if name in values
        else _category_column(source, name, pilot.labels[name], options)
        for name in names
    )
    return _with_few_enough_levels([column for column in described if column], options)


def counted_columns(
    names: Sequence[str], pilot: Block, columns: Sequence[Column], options: SpecOptions
) -> list[CountedColumn]:
    """Return those among `names` that have too many values to be, or to fit in, a category."""
    numbers = dict(zip(number_names(names, pilot, options), pilot.numbers.T, strict=True))
    taken, counted = {column.name: column for column in columns}, []
    for name in names:
        of_type: LabelType
        if name in numbers:
            counts = np.unique(numbers[name][np.isfinite(numbers[name])], return_counts=True)[1]
            of_type, is_many = "integer", name not in taken and options.all_columns
        else:
            counts = np.array(list(level_counts(pilot.labels[name]).values()))
            of_type = pilot.labels[name].type or "text"
            is_many = name not in taken or len(taken[name].levels or ()) < len(counts)
        if is_many and len(counts):
            unique = is_mostly_unique(len(counts), counts.sum())
            counted.append(CountedColumn(name=name, level_type=of_type, unique=unique))
    return counted[:MAX_COUNTED]


def number_names(names: Sequence[str], pilot: Block, options: SpecOptions) -> list[str]:
    return [name for name in names if name not in pilot.labels or name == options.by]


def is_mostly_unique(levels: int, rows: int) -> bool:
    return levels > 20 and levels > rows / 2


def _number_column(source: str, name: str, sampled: Floats, options: SpecOptions) -> Column | None:
    values = sampled[np.isfinite(sampled)].astype(np.float64)
    if not len(values):
        _allow_empty(source, name, options)
        return None
    column = _number(name, values, name in options.log, options.public)
    # A name such as "heat_index" is no reason to drop a measurement, and nor is counting upwards.
    if column.integer and ID_NAME.search(name) and not options.names(name):
        distinct = len(np.unique(values))
        if distinct > MAX_LEVELS or is_mostly_unique(distinct, len(values)):
            return None
    return column.copy_with(
        complete=len(values) == len(sampled), as_printed=not were_float32(values)
    )


def _allow_empty(source: str, name: str, options: SpecOptions) -> None:
    if name in (*(options.columns or ()), options.target):
        raise DataError(
            f'{source}: column "{name}" has no value in the sampled rows. Leave it out.'
        )


def _category_column(source: str, name: str, labels: Labels, options: SpecOptions) -> Column | None:
    """Return a category with its levels, the commonest first."""
    counts, rows = level_counts(labels), np.count_nonzero(labels.codes >= 0)
    levels = [level for level in counts if level not in (OTHER, MISSING)]
    if not rows and name not in options.categories:
        _allow_empty(source, name, options)
        return None
    covered = sum(counts[level] for level in levels[:MAX_LEVELS])
    if not options.names(name) and (is_mostly_unique(len(levels), int(rows)) or covered < rows / 2):
        return None
    return Column(
        name=name,
        levels=tuple(levels[: most_levels(options.crosstabs)]),
        level_type=labels.type,
        complete=bool(rows == len(labels.codes)),
        named=name in (*(options.columns or ()), *options.categories),
    )


def _with_few_enough_levels(columns: list[Column], options: SpecOptions) -> list[Column]:
    """Sort the levels, after dropping the rarest for as long as there are too many coordinates."""
    sizes = np.array([len(column.levels or ()) for column in columns])
    room = MAX_COORDINATES - len(Encoding(columns, "skip").names) + sizes.sum()
    caps = range(MAX_LEVELS, MAX_LEVELS_WITHOUT_CROSSTABS - 1, -1)
    cap = next((cap for cap in caps if np.minimum(sizes, cap).sum() <= room), caps[-1])
    return [
        column.copy_with(levels=tuple(sorted(column.levels[:cap]))) if column.levels else column
        for column in columns
    ]


def require_numbers(logged: set[str], numbers: Sequence[str]) -> None:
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
        decimals=decimals_of(values),
        bounds=(values.min(), values.max()) if public else None,
        usual_range=None if public else usual_range(values),
    )
    centre, scale = centre_and_scale(column.transform(values))
    return column.copy_with(centre=centre, scale=scale)


def decimals_of(values: Floats) -> int | None:
    """Return the decimal places to which fractions were rounded, if they evidently were."""
    largest = np.abs(values).max()
    for places in range(MAX_DECIMALS + 1):
        # Past 12 digits, a float would be round by chance.
        if largest < 10.0 ** (12 - places) and np.array_equal(values, values.round(places)):
            return places or None
    return None


def centre_and_scale(values: Floats) -> tuple[float, float]:
    """Return the mean and standard deviation, less any rare far values: shells describe those."""
    middle = np.quantile(values, 0.5, method="nearest")
    reach = np.abs(values - middle).max()
    if reach < 1e-290:
        # A constant has no spread, and a unit far above its size would hide its doubling.
        return float(middle), abs(float(middle)) if 1e-100 < abs(middle) < 1 else 1.0
    offsets = (values - middle) / reach
    bulk = offsets.clip(*np.quantile(offsets, [0.005, 0.995])).std()
    if bulk > 1e-12:
        offsets = offsets[np.abs(offsets) <= 15 * bulk]
    return float(middle + reach * offsets.mean()), float(reach * (offsets.std() or bulk))


def level_counts(labels: Labels) -> dict[str, int]:
    """Return the rows of each label that occurs, the commonest first."""
    counts = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.names))
    ranked = sorted(zip((-counts).tolist(), labels.names, strict=True))
    return {name: -count for count, name in ranked if count}
