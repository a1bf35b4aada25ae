"""Looking through rows, or a site's summary, for what a spec lacks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.errors import DataError
from sketchcore.sketching.columns import MAX_LEVELS, MAY_COME, level_counts
from sketchcore.sketching.encoding import Column, Encoding, with_missing_group
from sketchcore.sketching.extension import Findings
from sketchcore.sketching.options import SpecOptions
from sketchcore.sketching.pilot import pilot_from_table, pilot_rows
from sketchcore.sketching.pooling import pilot_from_summaries
from sketchcore.sketching.summaries import Summary
from sketchcore.sketching.times import part_name
from sketchcore.tables import Block, Labels, Table, matches, relabelled, respelled, thin

if TYPE_CHECKING:
    from sketchcore.sketching.spec import Spec


def spellings(spec: Spec, names: Collection[str]) -> dict[str, str | None]:
    """Return the name among a table's for each column that a spec reads, or None if it has none."""
    own = {c.name: c.former_names for c in spec.inputs if c.name not in spec.encoding.derived}
    own |= {column.name: column.former_names for column in spec.counted}
    own |= dict.fromkeys([*spec.encoding.list_of.values(), *([spec.by] if spec.by else [])], ())
    return {
        name: next((found for each in (name, *former) for found in matches(each, names)), None)
        for name, former in own.items()
    }


def unknown_columns(spec: Spec, names: Collection[str]) -> list[str]:
    """Return the columns of a table that a spec neither reads nor has passed over for good."""
    passed = [name for name, reason in spec.left_out.items() if reason not in MAY_COME]
    read = set(spellings(spec, names).values()) | {name.rpartition(".")[0] for name in names}
    return [name for name in names if name not in read and not matches(name, passed)]


def lost_columns(spec: Spec, names: Collection[str]) -> list[str]:
    """Return the columns that a spec needs, and a table lacks."""
    found = spellings(spec, names)
    return [c.name for c in spec.inputs if not c.optional and found.get(c.name, "") is None]


def _options(spec: Spec, columns: Sequence[str] | None) -> SpecOptions:
    return SpecOptions(
        columns=list(columns) if columns else None,
        all_columns=spec.takes != "numbers",
        crosstabs=bool(spec.crosstabs),
        zone=spec.zone,
    )


def _with_parts(spec: Spec, names: Collection[str]) -> set[str]:
    return {c.name for c in spec.inputs if c.source in names}


def findings_in_table(
    spec: Spec, table: Table, columns: Sequence[str] | None, only: Collection[str] | None = None
) -> Findings:
    """Read a table through, or the head of a stream. `columns` names the ones to add."""
    unknown = unknown_columns(spec, table.columns) if only is None else list(only)
    if columns is not None:
        read = spellings(spec, table.columns).values()
        columns = unknown = [name for name in map(table.resolve, columns) if name not in read]
    pilot = pilot_from_table(table, _options(spec, columns), unknown) if unknown else None
    if pilot and any(column.embedding for column in pilot.columns):
        raise DataError("A list column cannot be added to a spec. Make a new spec that names it.")
    absent = _with_parts(spec, lost_columns(spec, table.columns))
    every = [c.copy_with(optional=True) if c.name in absent else c for c in spec.inputs]
    new = pilot.columns if pilot else []
    request = Encoding([*every, *new], "keep").request(*([spec.by] if spec.by else []))
    request = replace(request, expected={**spec.request.expected, **request.expected})
    labels: dict[str, Counter[str]] = defaultdict(Counter)

    def counted(block: Block) -> Block:
        for name, each in block.labels.items():
            is_grouped = name == spec.by and spec.encoding.imputes
            labels[name].update(level_counts(with_missing_group(each) if is_grouped else each))
            if len(labels[name]) > 64 * MAX_LEVELS:
                labels[name] = Counter(dict(labels[name].most_common(8 * MAX_LEVELS)))
        return block

    rows = pilot_rows(len(every) + len(new))
    sample = thin(map(counted, table.scan(request)), request, rows, np.random.default_rng(0))
    new = [_with_every_level(column, labels[column.name]) for column in new]
    found = Findings(new, sample, labels, absent)
    return replace(found, counted=pilot.counted, left_out=pilot.left_out) if pilot else found


def _with_every_level(column: Column, counts: Counter[str]) -> Column:
    """Add the rare levels that a sample missed."""
    is_short = column.levels is not None and len(column.levels) < len(counts) <= 32
    return column.copy_with(levels=tuple(sorted(counts))) if is_short else column


def findings_in_summary(spec: Spec, summary: Summary, columns: Sequence[str] | None) -> Findings:
    """Look at stand-in rows that are drawn from a summary."""
    described = {each.name: each for each in summary.distributions}
    found = spellings(spec, described)
    wanted = [column.name for column in spec.encoding.categories] + ([spec.by] if spec.by else [])
    categories = [n for name in wanted if (n := found[name]) and described[n].levels]
    options = _options(spec, None).copy_with(all_columns=True, categories=categories)
    pilot = pilot_from_summaries([summary], options)
    unknown = unknown_columns(spec, described) if columns is None else list(columns)
    unknown = [name for name in unknown if name not in found.values()]
    new = [c for c in pilot.columns if c.source in unknown]
    numbers = dict(
        zip(Encoding(pilot.columns, "keep").request().numbers, pilot.block.numbers.T, strict=True)
    )
    rows, labels = len(pilot.block), {}
    for column in (
        *spec.encoding.categories,
        *([Column(name=spec.by, level_type=spec.by_type)] if spec.by else []),
    ):
        drawn = pilot.block.labels.get(found[column.name] or "", Labels(np.full(rows, -1), ()))
        names = respelled(drawn.names, column.level_type or "text", None, f'"{column.name}"')
        labels[column.name] = relabelled(drawn, names)
    labels |= {c.name: pilot.block.labels[c.name] for c in new if c.levels is not None}

    def values(column: Column) -> Floats:
        name = found.get(column.source) or column.source
        found_values: Floats = numbers.get(
            part_name(name, column.part) if column.part else name, np.full(rows, np.nan)
        )
        return found_values

    every = [values(column) for column in (*spec.inputs, *new) if column.levels is None]
    return Findings(
        new,
        Block(np.reshape(every, (len(every), rows)).T, labels),
        {name: Counter(level_counts(each)) for name, each in labels.items()},
        _with_parts(spec, lost_columns(spec, described)),
        [column for column in pilot.counted if column.name in unknown],
        {name: reason for name, reason in pilot.left_out.items() if name in unknown},
    )
