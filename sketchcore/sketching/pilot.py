"""Designing a spec from a pilot: a bounded sample of a table."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sketchcore.arrays import Floats, as_printed
from sketchcore.errors import DataError, Option
from sketchcore.sketching.columns import (
    MAX_LEVELS,
    centre_and_scale,
    choose_columns,
    describe_columns,
    is_mostly_unique,
    left_out,
    level_counts,
    number_names,
    require_numbers,
)
from sketchcore.sketching.design import Design, checked_encoding, checked_target, design_for
from sketchcore.sketching.embeddings import Embedding
from sketchcore.sketching.encoding import EXACT_INTEGERS, Column, Encoding, with_missing_group
from sketchcore.sketching.layout import layout_from_pilot
from sketchcore.sketching.options import SpecOptions, checked_options, require_few_groups
from sketchcore.tables import (
    Block,
    ColumnSelection,
    Expected,
    Labels,
    ReadOptions,
    Table,
    ValueParser,
    numbers_among,
    open_table,
    refuse_sentinels,
    type_of_texts,
    typed,
    warn_of_lookalikes,
)

SAMPLE_ROWS = 50_000
SAMPLE_VALUES = 4_000_000
# No output of an embedding has a scale of more than this many of its own deviations.
WIDEST_SCALE = 5.0
AS_TEXT = Expected("text")
# More of a float32 column than this has no short decimal, if it holds measurements.
SINGLE_SHARE = 0.05
_TAKE_TEXT = (", or take text as categories with ", Option("all_columns", True))


def pilot_rows(width: int) -> int:
    """Return the most rows in a pilot of so many columns."""
    return min(SAMPLE_ROWS, SAMPLE_VALUES // width)


def design_from_data(data: object, keywords: Mapping[str, Any], read: ReadOptions | None) -> Design:
    options = checked_options(keywords)
    table = open_table(data, read)
    options = options.resolved(table.resolve)
    kinds = kinds_of(table, options)
    names, categories = choose_columns(table.name, kinds, options)
    if not names and not len(table.first_block(ColumnSelection())):
        raise DataError(f"{table.name} has no rows. Check that it is the right table.")
    if not names:
        usable = "usable" if options.all_columns else "numeric"
        advice = () if options.all_columns else _TAKE_TEXT
        raise DataError(
            f"{table.name} has no {usable} column among {list(table.columns)[:10]}. ",
            "Check its format",
            *advice,
            ".",
        )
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
    request = ColumnSelection(numbers, labels, lists=lists, expected=expected)
    pilot = table.sample(request, pilot_rows(len(names)), options.seed)
    if not len(pilot):
        raise DataError(f"{table.name} has no rows. Check that it is the right table.")
    pilot = settled(table, numbers, pilot)
    columns = [
        column.copy_with(level_type="text") if column.name in table.digits else column
        for column in describe_columns(table.name, names, pilot, options)
    ]
    for name in (column.name for column in columns if column.levels):
        warn_of_lookalikes(table.name, name, pilot.labels[name].names)
    for embedding in embeddings.values():
        columns = _on_one_scale(columns, embedding)
    by = pilot.labels.get(options.by or "")
    return design_from_pilot(columns, names, pilot, options) | {
        "by_type": by.type if by else None,
        "read": table.options.lasting(),
        "left_out": left_out(
            {n: k for n, k in kinds.items() if n not in embeddings}, columns, options
        ),
    }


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
    numbers = [column for column in columns if column.levels is None]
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


def design_from_pilot(
    columns: Sequence[Column], names: Sequence[str], pilot: Block, options: SpecOptions
) -> Design:
    """Design for some columns, given a pilot of `names`, among which they are."""
    encoding = checked_encoding(columns, options)
    kept = [name in encoding.spans for name in number_names(names, pilot, options)]
    pilot = replace(pilot, numbers=pilot.numbers[:, np.array(kept, bool)])
    step = 1 + len(pilot) * len(encoding.names) // (2 * SAMPLE_VALUES)
    points = encoding.encode(pilot.take(slice(None, None, step)))
    points = np.nan_to_num((points - encoding.centre) / encoding.scale, posinf=0, neginf=0)
    by = pilot.labels.get(options.by or "")
    by = with_missing_group(by) if by and encoding.imputes else by
    groups = sorted(level_counts(by)) if by else []
    require_few_groups(options.by, len(groups))
    target = checked_target(encoding, options)
    layout = layout_from_pilot(columns, pilot, target, len(groups)) if options.crosstabs else None
    return design_for(
        encoding,
        np.atleast_2d(np.cov(points.clip(-10, 10).T, ddof=0)),
        options,
        origin="public" if options.public else "data",
        groups=options.groups or groups or None,
        crosstabs=layout,
    )
