"""Columns that a file's folders stand for, as in year=2024/origin=JFK/part-0.parquet."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from sketchcore.tables.blocks import Block, ColumnSelection
from sketchcore.tables.cells import Kind, ValueParser
from sketchcore.tables.columns import to_block
from sketchcore.tables.locations import Location
from sketchcore.tables.names import matches, requested
from sketchcore.tables.sources import Source

_NULL = "__HIVE_DEFAULT_PARTITION__"


def _folder_values(path: str) -> dict[str, str]:
    pairs = (unquote(folder).partition("=") for folder in path.split("/")[:-1])
    return {key: "" if value == _NULL else value for key, mark, value in pairs if key and mark}


def with_folder_columns(source: Source, location: Location, spelling: ValueParser) -> Source:
    """Add the columns that the file's path names, if there are any."""
    values = _folder_values(location.name) if location.content is None else {}
    if not values:
        return source
    return HiveSource(source, values, frozenset(_folder_values(f"{location.root}/")), spelling)


@dataclass(frozen=True)
class HiveSource(Source):
    """A file and its folders' values. Folders that the user spelled out, `given`, are labels."""

    file: Source
    values: dict[str, str]
    given: frozenset[str]
    spelling: ValueParser
    is_file = True

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def size(self) -> int:
        return self.file.size

    def columns(self) -> dict[str, Kind]:
        own = self.file.columns()
        added: dict[str, Kind] = {
            key: "text" if key in self.given else self.spelling.kind([value])
            for key, value in self.values.items()
            if own and not matches(key, own)
        }
        return own | added

    def split(self, size: int) -> Iterator[Source]:
        return (replace(self, file=piece) for piece in self.file.split(size))

    def blocks(self, request: ColumnSelection) -> Iterator[Block]:
        keys = {
            name: found[0] for name in requested(request) if (found := matches(name, self.values))
        }
        own = self.file.columns() if keys else {}
        fixed = {name: self.values[key] for name, key in keys.items() if not matches(name, own)}
        if not fixed:
            yield from self.file.blocks(request)
            return
        parts = (request.numbers, request.labels, request.raw)
        inner = ColumnSelection(
            *(tuple(name for name in part if name not in fixed) for part in parts)
        )
        outer = ColumnSelection(*(tuple(name for name in part if name in fixed) for part in parts))
        cells = {name: pa.array([value or None], pa.string()) for name, value in fixed.items()}
        row = to_block(cells, 1, outer, self.spelling, lambda _: self.name)
        is_fixed = np.array([name in fixed for name in request.numbers], bool)
        for block in self.file.blocks(inner):
            repeated = row.take(np.zeros(len(block), np.intp))
            numbers = block.numbers
            if outer.numbers:
                numbers = np.empty((len(block), len(is_fixed)), order="F")
                numbers[:, is_fixed], numbers[:, ~is_fixed] = row.numbers, block.numbers
            yield Block(numbers, {**block.labels, **repeated.labels}, {**block.raw, **repeated.raw})
