"""Designing a spec from a pilot: a bounded sample of a table."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from sketchcore.arrays import Floats, as_printed
from sketchcore.errors import DataError, Option
from sketchcore.sketching.bins import CrossTabLayout
from sketchcore.sketching.columns import (
    MAX_LEVELS,
    centre_and_scale,
    choose_columns,
    counted_columns,
    describe_columns,
    is_mostly_unique,
    left_out,
    level_counts,
    number_names,
    require_numbers,
)
from sketchcore.sketching.design import Design, checked_encoding, checked_target, design_for
from sketchcore.sketching.embeddings import Embedding
from sketchcore.sketching.encoding import (
    EXACT_INTEGERS,
    Column,
    CountedColumn,
    Encoding,
    with_missing_group,
)
from sketchcore.sketching.holdout import Holdout
from sketchcore.sketching.layout import layout_from_pilot, more_columns
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.options import SpecOptions, checked_options, require_few_groups
from sketchcore.sketching.times import time_columns, time_numbers
from sketchcore.tables import (
    Block,
    ColumnSelection,
    Expected,
    Labels,
    ReadOptions,
    Table,
    TimeForm,
    ValueParser,
    form_of,
    numbers_among,
    open_table,
    refuse_sentinels,
    type_of_texts,
    typed,
    warn_of_lookalikes,
)

SAMPLE_ROWS = 50_000
SAMPLE_VALUES = 4_000_000
_ENCODED_ROWS = 2048  # At once, since a row may have a thousand coordinates.
# No output of an embedding has a scale of more than this many of its own deviations.
WIDEST_SCALE = 5.0
AS_TEXT = Expected("text")
# More of a float32 column than this has no short decimal, if it holds measurements.
SINGLE_SHARE = 0.05
_TAKE_TEXT = (", or take text as categories with ", Option("all_columns", True))


def pilot_rows(width: int) -> int:
    """Return the most rows in a pilot of so many columns."""
    return min(SAMPLE_ROWS, SAMPLE_VALUES // width)


@dataclass(frozen=True)
class Pilot:
    """A table's usable columns, and a sample of them and of `by`. Times come last."""

    columns: list[Column]
    block: Block
    counted: list[CountedColumn]
    left_out: dict[str, str]

    @classmethod
    def of(
        cls,
        source: str,
        kinds: Mapping[str, str],
        names: Sequence[str],
        block: Block,
        times: Mapping[str, TimeForm],
        options: SpecOptions,
    ) -> Pilot:
        """Describe a sample of `names`, of which some are `times`, among columns of these kinds."""
        values = dict(zip(number_names(names, block, options), block.numbers.T, strict=True))
        plain = [name for name in names if name not in times]
        block = _with_numbers(block, [values[name] for name in plain if name in values])
        columns = describe_columns(source, plain, block, options)
        counted = counted_columns(plain, block, columns, options)
        numbers = [values[column.name] for column in columns if column.levels is None]
        for name in (name for name in names if name in times and np.isfinite(values[name]).any()):
            columns += (derived := time_columns(name, times[name], values[name]))
            numbers += time_numbers(derived, values[name])
        reasons = left_out(kinds, [*columns, *counted], options)
        return cls(columns, _with_numbers(block, numbers), counted, reasons)


def _with_numbers(block: Block, numbers: Sequence[Floats]) -> Block:
    return Block(np.reshape(numbers, (len(numbers), len(block))).T, block.labels)


def design_from_data(data: object, keywords: Mapping[str, Any], read: ReadOptions | None) -> Design:
    options, table = checked_options(keywords), open_table(data, read)
    options = options.resolved(table.resolve)
    pilot = pilot_from_table(table, options)
    if not pilot.columns and not len(table.first_block(ColumnSelection())):
        raise DataError(f"{table.name} has no rows. Check that it is the right table.")
    if not pilot.columns:
        usable = "usable" if options.all_columns else "numeric"
        advice = () if options.all_columns else _TAKE_TEXT
        raise DataError(
            f"{table.name} has no {usable} column among {list(table.columns)[:10]}. ",
            "Check its format",
            *advice,
            ".",
        )
    by = pilot.block.labels.get(options.by or "")
    fields = {"by_type": by.type if by else None, "read": table.options.lasting()}
    return design_from_pilot(pilot, options) | fields


def time_forms(table: Table, names: Collection[str], zone: str | None) -> dict[str, TimeForm]:
    """Return the form of each of these columns whose times can be read in just one way."""
    missing, forms = ValueParser(table.options, None).missing_numbers, {}
    for name in names:
        request = ColumnSelection(raw=(name,))
        of_sample = partial(
            form_of, zone=zone, time_format=table.options.time_format, missing=missing
        )
        form = of_sample(table.first_block(request).raw[name])
        # The first rows may not show whether the day or the month comes first.
        if form := form or of_sample(table.preview(request, SAMPLE_ROWS).raw[name]):
            forms[name] = form
    return forms


def pilot_from_table(
    table: Table, options: SpecOptions, only: Collection[str] | None = None
) -> Pilot:
    """Sample the columns that the options take, or those among `only`."""
    kinds = {
        name: kind for name, kind in kinds_of(table, options).items() if name in (only or [name])
    }
    dated = [
        name
        for name, kind in kinds.items()
        if kind == "time"
        and name not in (*options.categories, options.by)
        and (options.takes_all or options.names(name))
    ]
    times = time_forms(table, dated, options.zone)
    kinds |= dict.fromkeys(times, "dated")
    names, categories = choose_columns(table.name, kinds, options)
    if not names:
        return Pilot([], Block(np.empty((0, 0))), [], left_out(kinds, [], options))
    embeddings = {
        name: Embedding.from_table(table, name, length, options.seed)
        for name in names
        if name not in categories and (length := table.list_length(name)) is not None
    }
    require_numbers(set(options.log), [name for name in names if name not in embeddings])
    names = [
        output
        for name in names
        for output in (embeddings[name].outputs if name in embeddings else [name])
    ]
    numbers = tuple(name for name in names if name not in categories)
    labels = (*categories, *([] if options.by is None else [options.by]))
    lists = tuple(embedding.request for embedding in embeddings.values())
    expected = dict.fromkeys(numbers, Expected(as_printed=True)) | dict.fromkeys(labels, AS_TEXT)
    expected |= {name: Expected(time=form) for name, form in times.items()}
    request = ColumnSelection(numbers, labels, lists=lists, expected=expected)
    pilot = table.sample(request, pilot_rows(len(names)), options.seed)
    if not len(pilot):
        raise DataError(f"{table.name} has no rows. Check that it is the right table.")
    pilot = settled(table, numbers, pilot)
    kinds = {name: kind for name, kind in kinds.items() if name not in embeddings}
    found = Pilot.of(table.name, kinds, names, pilot, times, options)
    columns = [
        column.copy_with(level_type="text") if column.name in table.digits else column
        for column in found.columns
    ]
    for name in (column.name for column in columns if column.levels):
        warn_of_lookalikes(table.name, name, pilot.labels[name].names)
    for embedding in embeddings.values():
        columns = _on_one_scale(columns, embedding)
    return replace(found, columns=columns)


def settled(table: Table, numbers: Sequence[str], sample: Block) -> Block:
    """Refuse a sample that has sentinels, and give its values their types.

    It was read with its labels `AS_TEXT`, and its numbers as they are printed.
    """
    values, allowed = np.array(sample.numbers, np.float64), numbers_among(table.options.not_na)
    for name, column in zip(numbers, values.T, strict=True):
        refuse_sentinels(column, (), allowed, name, lambda _: table.name)
        if _holds_float32_measurements(column):
            column[:] = column.astype(np.float32)
    texts, labels = {table.resolve(name) for name in table.options.text}, {}
    for name, each in sample.labels.items():
        where = f'{table.name}: column "{name}"'
        labels[name] = typed(
            replace(each, type="text") if name in texts else each, table.options.time_format, where
        )
    return Block(values, labels)


def _holds_float32_measurements(values: Floats) -> bool:
    """Such values stand for no short decimals, though some were read as one that rounds to them."""
    values = values[np.abs(values) < 1e38]
    singles = values.astype(np.float32).astype(np.float64)
    is_long = (singles == values) & (values % 2**-10 != 0)
    is_common = np.count_nonzero(is_long) > SINGLE_SHARE * len(values)
    return bool(is_common and np.array_equal(as_printed(singles), values))


def is_pilot(table: Table, columns: Sequence[Column]) -> bool:
    """Say whether a table gives each of these numbers the very centre and scale that it has."""
    numbers = [
        column
        for column in columns
        if column.levels is None and not (column.time or column.optional)
    ]
    request = Encoding(numbers, "skip").request()
    sample = table.preview(request, pilot_rows(len(columns))).numbers.astype(np.float64)
    for column, values in zip(numbers, sample.T, strict=True):
        present = column.transform(values[np.isfinite(values)])
        found = centre_and_scale(present) if len(present) else np.nan
        if not np.allclose(found, (column.centre, column.scale), 0, 1e-9 * column.scale):
            return False
    return any(column.scale != 1 for column in numbers)


def _on_one_scale(columns: Sequence[Column], embedding: Embedding) -> list[Column]:
    """Give an embedding's outputs one scale, so that frequencies follow its widest directions."""
    outputs = [column for column in columns if column.name in embedding.outputs]
    common = math.hypot(*(column.scale for column in outputs[:-1])) / math.sqrt(len(outputs) - 1)
    rescaled = {
        column.name: column.copy_with(
            scale=min(common, WIDEST_SCALE * column.scale),
            embedding=embedding if column is outputs[-1] else None,
        )
        for column in outputs
    }
    return [rescaled.get(column.name, column) for column in columns]


def kinds_of(table: Table, options: SpecOptions) -> dict[str, str]:
    """Return each column's kind, with a closer look at those that may not be what they seem."""
    kinds: dict[str, str] = dict(table.columns)
    if not options.columns:
        kinds |= dict.fromkeys(table.numeric_columns(), "number")
    taken = [
        name
        for name in kinds
        if name not in (*options.categories, *options.log, options.by)
        and (not options.columns or options.names(name))
    ]
    numbers = tuple(name for name in taken if kinds[name] == "number" and name not in table.digits)
    first = table.first_block(ColumnSelection(numbers)).numbers
    binary = (np.isnan(first) | (first == 0) | (first == 1)).all(axis=0)
    is_rounded = (np.abs(first) >= EXACT_INTEGERS).any(axis=0)
    unsure = [name for name, flag in zip(numbers, binary | is_rounded, strict=True) if flag]
    unsure += [name for name in taken if kinds[name] == "blank" or name in table.digits]
    if unsure:
        request = ColumnSelection(labels=tuple(unsure), expected=dict.fromkeys(unsure, AS_TEXT))
        for name, labels in table.preview(request, pilot_rows(len(unsure))).labels.items():
            kinds[name] = kind_of_labels(table, name, labels, named=name in (options.columns or ()))
    return kinds


def kind_of_labels(table: Table, name: str, labels: Labels, *, named: bool = False) -> str:
    """Return a column's kind, given a sample of it that was read as labels.

    Values that a float would not keep as they are make a category, if they are few enough: text,
    and integers past 2⁵³. Text that is `named` is a number, unless that makes two values one.
    """
    parser, counts = ValueParser(table.options, "."), level_counts(labels)
    if not counts:
        return "empty"
    of_type = labels.type or type_of_texts(counts)
    if of_type == "boolean":
        return "boolean"
    kind: str = parser.kind(counts) if table.columns[name] == "blank" else table.columns[name]
    if kind != "number":
        return "text" if kind == "blank" else kind
    if len(counts) > MAX_LEVELS or is_mostly_unique(len(counts), sum(counts.values())):
        return "number"
    values = [v for v in map(parser.number, counts) if v is not None and not math.isnan(v)]
    if of_type == "integer":
        return "text" if max(map(abs, values), default=0) >= EXACT_INTEGERS else "number"
    return (
        "text"
        if labels.type == "text" and not (named and len({*values}) == len(values))
        else "number"
    )


def _covariance(encoding: Encoding, rows: Block) -> Floats:
    """Return that of the standardised rows, with far values drawn in and gaps at the centre."""

    def moments(start: int) -> Moments:
        points = encoding.encode(rows.take(slice(start, start + _ENCODED_ROWS))) - encoding.centre
        points /= encoding.scale
        points[~np.isfinite(points)] = 0
        return Moments.of(points.clip(-10, 10, out=points))

    return reduce(add, map(moments, range(0, len(rows), _ENCODED_ROWS))).covariance


def design_from_pilot(found: Pilot, options: SpecOptions) -> Design:
    pilot, columns = found.block, found.columns
    numbers = [column for column in columns if column.levels is None]
    spreads = [np.ptp(values[np.isfinite(values)]) for values in pilot.numbers.T]
    # A counter that has not moved yet has no scale, and a wrong one would blur every feature.
    if options.crosstabs and any(
        s > 0 and not c.aside for s, c in zip(spreads, numbers, strict=True)
    ):
        constant = {c.name for s, c in zip(spreads, numbers, strict=True) if not s and c.integer}
        columns = [c.copy_with(aside=True) if c.name in constant else c for c in columns]
    encoding = checked_encoding(columns, options)
    ties = None
    if options.holdout:
        rule = Holdout.of(options.holdout, options.holdout_by, columns, found.counted)
        ties = rule.ties(pilot, encoding.request())
    step = 1 + len(pilot) * len(encoding.names) // (2 * SAMPLE_VALUES)
    by = pilot.labels.get(options.by or "")
    by = with_missing_group(by) if by and encoding.imputes else by
    groups = sorted(level_counts(by)) if by else []
    require_few_groups(options.by, len(groups))
    target = checked_target(encoding, options)
    layout, plain = None, [column for column in columns if not column.time]
    if options.crosstabs:
        layout = CrossTabLayout(bins=())
        if plain:
            block = pilot.select(encoding.request(), Encoding(plain, "keep").request())
            layout = layout_from_pilot(plain, block, target, len(groups))
        layout = more_columns(layout, columns, pilot) if len(plain) < len(columns) else layout
    return design_for(
        encoding,
        _covariance(encoding, pilot.take(slice(None, None, step))),
        options,
        origin="public" if options.public else "data",
        groups=options.groups or groups or None,
        crosstabs=layout,
        pilot=pilot,
        counted=found.counted,
        holdout_ties=ties,
        left_out=found.left_out,
        takes="named" if options.columns else "all" if options.all_columns else "numbers",
    )
