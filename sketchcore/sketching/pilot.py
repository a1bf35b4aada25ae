"""Designing a spec from a pilot: a bounded sample of a table."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sketchcore.errors import DataError, Option
from sketchcore.sketching.columns import (
    choose_columns,
    describe_columns,
    is_boolean,
    is_serial,
    level_counts,
    number_names,
    require_numbers,
)
from sketchcore.sketching.design import Design, checked_encoding, checked_target, design_for
from sketchcore.sketching.embeddings import Embedding
from sketchcore.sketching.encoding import Column
from sketchcore.sketching.layout import layout_from_pilot
from sketchcore.sketching.options import SpecOptions, checked_options, require_few_groups
from sketchcore.tables import (
    Block,
    ColumnSelection,
    Labels,
    ReadOptions,
    Table,
    ValueParser,
    open_table,
    warn_of_filled_blanks,
    warn_of_lookalikes,
    warn_of_sentinels,
)

SAMPLE_ROWS = 50_000
SAMPLE_VALUES = 4_000_000
# No output of an embedding has a scale of more than this many of its own deviations.
WIDEST_SCALE = 5.0
_TAKE_TEXT = (", or take text as categories with ", Option("all_columns", True))


def pilot_rows(width: int) -> int:
    """Return the most rows in a pilot of so many columns."""
    return min(SAMPLE_ROWS, SAMPLE_VALUES // width)


def design_from_data(data: object, keywords: Mapping[str, Any], read: ReadOptions | None) -> Design:
    options = checked_options(keywords)
    table = open_table(data, read)
    options = options.resolved(table.resolve)
    names, categories = choose_columns(table.name, _kinds(table, options), options)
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
    request = ColumnSelection(numbers, labels, lists=lists)
    pilot = table.sample(request, pilot_rows(len(names)), options.seed)
    if not len(pilot):
        raise DataError(f"{table.name} has no rows. Check that it is the right table.")
    warn_of_sentinels(table.name, numbers, pilot.numbers)
    if options.missing in ("fill", "keep"):
        warn_of_filled_blanks(table.name, pilot)
    serials = [name for at, name in enumerate(numbers) if is_serial(pilot.numbers[:, at])]
    columns = describe_columns(table.name, names, pilot, options, serials)
    for name in (column.name for column in columns if column.levels):
        warn_of_lookalikes(table.name, name, pilot.labels[name].names)
    for embedding in embeddings.values():
        columns = _on_one_scale(columns, embedding)
    return design_from_pilot(columns, names, pilot, options)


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


def _kinds(table: Table, options: SpecOptions) -> dict[str, str]:
    """Return each column's kind, with a closer look at those that the options take by kind."""
    kinds: dict[str, str] = dict(table.columns)
    if not options.columns:
        kinds |= dict.fromkeys(table.numeric_columns(), "number")
    if not (options.takes_all or options.target):
        return kinds
    taken = [name for name in kinds if options.takes_all or name == options.target]
    numbers = tuple(name for name in taken if kinds[name] == "number")
    first = table.first_block(ColumnSelection(numbers)).numbers
    binary = (np.isnan(first) | (first == 0) | (first == 1)).all(axis=0)
    unsure = [name for name, flag in zip(numbers, binary, strict=True) if flag]
    unsure += [name for name in taken if kinds[name] == "blank"]
    if unsure:
        request = ColumnSelection(labels=tuple(unsure))
        for name, labels in table.preview(request, pilot_rows(len(unsure))).labels.items():
            kind = kind_of_labels(table, name, labels)
            # `numeric_columns` has warned of a column that stays blank.
            if kind != "empty" or name == options.target:
                kinds[name] = kind
    return kinds


def kind_of_labels(table: Table, name: str, labels: Labels) -> str:
    """Return a column's kind, given a sample of it that was read as labels."""
    levels = list(level_counts(labels))
    if is_boolean(levels):
        return "boolean"
    if levels and table.columns[name] != "blank":
        return table.columns[name]
    kind = ValueParser(table.options, ".").kind(levels)
    return "empty" if kind == "blank" else kind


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
