"""From the columns that a selection asks for to those that a source stores, and back.

Some are derived: a list's outputs, and a time's parts. Others go by a former name, or are absent.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sketchcore.tables.blocks import Block, ColumnSelection, Labels, matches
from sketchcore.tables.calendar import part_of
from sketchcore.tables.lists import vectors_of
from sketchcore.tables.sources import Source


def read_blocks(source: Source, selection: ColumnSelection) -> Iterator[Block]:
    """Yield a source's blocks, with every column that is asked of them."""
    parts = {name: part for name in selection.numbers if (part := selection.expects(name).part)}
    for name in parts:
        own = selection.expects(name)
        former = tuple(each.rpartition(".")[0] for each in own.former_names)
        whole = {name.rpartition(".")[0]: replace(own, part=None, former_names=former)}
        selection = replace(selection, expected={**whole, **selection.expected})
    outputs = {name for column in selection.lists for name in column.outputs}
    # A time is read for its parts, even if it is not wanted itself.
    wanted = dict.fromkeys(
        name.rpartition(".")[0] if name in parts else name
        for name in selection.numbers
        if name not in outputs
    )
    labels = dict.fromkeys([*selection.labels, *selection.counted])
    stored = _stored_names(source, selection, [*wanted, *labels])
    if not (parts or outputs) and all(stored.get(name) == name for name in (*wanted, *labels)):
        yield from source.blocks(replace(selection, labels=tuple(labels), counted=()))
        return
    numbers = [name for name in wanted if name in stored]
    inner = ColumnSelection(
        tuple(stored[name] for name in numbers),
        tuple(stored[name] for name in labels if name in stored),
        tuple(dict.fromkeys([*selection.raw, *(column.name for column in selection.lists)])),
        listed_values=sum(column.length for column in selection.lists),
        expected={spelling: selection.expects(name) for name, spelling in stored.items()},
    )
    at = {name: position for position, name in enumerate(selection.numbers)}
    for block in source.blocks(inner):
        found, walls = dict(zip(numbers, block.numbers.T, strict=True)), {}
        every = np.empty((len(block), len(at)), order="F")
        for name, values in zip(at, every.T, strict=True):
            time = name.rpartition(".")[0]
            if name in parts and time in found and (form := selection.expects(name).time):
                if time not in walls:
                    walls[time] = form.wall(found[time])
                values[:] = part_of(walls[time], parts[name])
            else:
                values[:] = found.get(name, np.nan)
        for column in selection.lists:
            rows, vectors = vectors_of(block, column)
            targets = np.array([at[name] for name in column.outputs])
            every[rows[:, None], targets] = column.project(vectors)
        absent = Labels(np.full(len(block), -1, np.int32), ())
        named = {name: block.labels[stored[name]] if name in stored else absent for name in labels}
        singles = {name for name, flag in zip(numbers, block.singles, strict=False) if flag}
        raw = {name: block.raw[name] for name in selection.raw}
        yield Block(every, named, raw, block.place, [name in singles for name in at])


def _stored_names(source: Source, selection: ColumnSelection, names: list[str]) -> dict[str, str]:
    """Return a source's name for each column, leaving out optional ones that it lacks."""
    stored = {name: name for name in names}
    unsure = {n: e for n in names if (e := selection.expects(n)).optional or e.former_names}
    # A source with no columns has no rows either.
    if unsure and (columns := source.columns()):
        for name, expected in unsure.items():
            known = [
                each for each in (name, *expected.former_names[::-1]) if matches(each, columns)
            ]
            if known:
                stored[name] = known[0]
            elif expected.optional:
                del stored[name]
    return stored
