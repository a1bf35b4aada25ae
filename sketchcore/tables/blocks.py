"""The columns asked of a table, how their names are matched, and the blocks of rows that answer."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import DataError
from sketchcore.tables.calendar import TimeForm, TimePart

_BLOCK_CELLS = 1 << 21

_LISTED = 20
# An object with more keys than this is a map, and its keys are not columns.
MOST_FIELDS = 1024

LabelType = Literal["text", "integer", "number", "boolean", "date", "timestamp", "time"]
"""The type of the values that labels spell."""

Place = Callable[[int], str]
"""Names a row of a block for a message, such as "march.csv, line 12"."""


def _some_row(row: int) -> str:
    return "a row"


@dataclass(frozen=True)
class ListColumn:
    """A column of lists of `length` numbers, which `project` turns into the columns `outputs`."""

    name: str
    length: int
    outputs: tuple[str, ...]
    project: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Expected:
    """What is known of a column before it is read."""

    label_type: LabelType | None = None  # With none, labels are those that `label_text` gives.
    levels: tuple[str, ...] = ()
    usual: tuple[float, ...] = ()  # Some values in order, beside which a marker stands out.
    as_printed: bool = False  # Whether float32 9.99 is read as 9.99, and not 9.9899997711.
    time: TimeForm | None = None  # For a number that stands for a time, or for a `part` of one.
    part: TimePart | None = None
    many: bool = False  # Labels with so many values that none can be looked at on its own.
    former_names: tuple[str, ...] = ()
    optional: bool = False  # Whether a source may lack it, so that it is missing in every row.


@dataclass(frozen=True)
class ColumnSelection:
    """Columns to read: as numbers, as text labels, and untouched. A name may be in several.

    Some of the numbers may be the outputs of `lists`. A source is asked for those columns raw,
    and is told the `listed_values` that a row holds in them, so that its blocks stay small.
    """

    numbers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    raw: tuple[str, ...] = ()
    lists: tuple[ListColumn, ...] = ()
    listed_values: int = 0
    counted: tuple[str, ...] = ()  # More labels, which are no part of a row's coordinates.
    expected: Mapping[str, Expected] = field(default_factory=dict, compare=False)

    def expects(self, name: str) -> Expected:
        return self.expected.get(name) or Expected()

    def joined(self, other: ColumnSelection) -> ColumnSelection:
        """Return a selection that also has the other's numbers and labels, after its own."""
        names: dict[str, Any] = {
            kind: tuple(dict.fromkeys([*getattr(self, kind), *getattr(other, kind)]))
            for kind in ("numbers", "labels", "counted")
        }
        return replace(self, **names, expected={**other.expected, **self.expected})

    @property
    def unparsed(self) -> list[str]:
        """The columns that a reader of text must not turn into floats."""
        return [
            *self.labels,
            *self.raw,
            *(name for name in self.numbers if self.expects(name).time),
        ]


@dataclass(frozen=True)
class Labels:
    """A text column: row i holds `names[codes[i]]`, or is missing where its code is -1."""

    codes: Integers
    names: tuple[str, ...]
    type: LabelType | None = None  # That of the values, if their source has types.

    def as_text(self) -> np.ndarray:
        """Return each row's label, or None."""
        return np.array([*self.names, None], dtype=object)[self.codes]


@dataclass(frozen=True)
class Block:
    """Consecutive rows. `numbers` is rows x columns, float32 or float64, NaN where missing.

    `place` names the file and line of the row at a position. A reader says in `singles` which of
    the numbers it had in float32.
    """

    numbers: Floats
    labels: Mapping[str, Labels] = field(default_factory=dict)
    raw: Mapping[str, pa.Array] = field(default_factory=dict)
    place: Place = field(default=_some_row, compare=False, repr=False)
    singles: Sequence[bool] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    @classmethod
    def empty(cls, selection: ColumnSelection) -> Block:
        labels = dict.fromkeys(
            (*selection.labels, *selection.counted), Labels(np.empty(0, np.int32), ())
        )
        return cls(np.empty((0, len(selection.numbers))), labels)

    def select(self, current: ColumnSelection, wanted: ColumnSelection) -> Block:
        """Narrow a block that answers `current` to one that answers `wanted`."""
        numbers = self.numbers[:, [current.numbers.index(name) for name in wanted.numbers]]
        return Block(numbers, {name: self.labels[name] for name in wanted.labels}, place=self.place)

    def as_arrow(self, selection: ColumnSelection) -> pa.Table:
        """Return the numbers and labels under their names, with nulls where they are missing."""
        numbers = zip(selection.numbers, self.numbers.T, strict=True)
        return pa.table(
            {name: pa.array(values, from_pandas=True) for name, values in numbers}
            | {
                name: pa.array(self.labels[name].as_text(), pa.string())
                for name in selection.labels
            }
        )

    def take(self, rows: Integers | slice) -> Block:
        """Return the block of the rows at these positions."""
        place, count = self.place, len(self)
        return Block(
            self.numbers[rows],
            {
                name: Labels(column.codes[rows], column.names, column.type)
                for name, column in self.labels.items()
            },
            {
                name: column[rows] if isinstance(rows, slice) else column.take(rows)
                for name, column in self.raw.items()
            },
            lambda row: place(int(np.arange(count)[rows][row])),
        )

    def detached(self) -> Block:
        """Return the same rows, without the hold that `place` has on their source text."""
        return Block(self.numbers, self.labels, self.raw)


def block_rows(width: int) -> int:
    """Return the rows per block: enough to spread a call's overhead, few enough to stay small."""
    return min(1 << 16, max(1 << 10, _BLOCK_CELLS // max(width, 1)))


def array_of(values: Sequence[Any]) -> pa.Array:
    """Return Python values as one column. Dicts become a struct, and mixed types become text."""
    with suppress(pa.ArrowException, OverflowError):
        if not isinstance(next((value for value in values if value is not None), None), dict):
            return pa.array(values, from_pandas=True)
    objects = [value if isinstance(value, dict) else None for value in values]
    keys = dict.fromkeys(key for each in objects if each for key in each)
    present = sum(value is not None for value in values)
    if 0 < len(keys) <= MOST_FIELDS and 2 * (len(objects) - objects.count(None)) >= present:
        return pa.StructArray.from_arrays(
            [array_of([each.get(key) if each else None for each in objects]) for key in keys],
            names=[str(key) for key in keys],
            mask=pa.array([each is None for each in objects]),
        )
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def join_blocks(blocks: Sequence[Block], selection: ColumnSelection) -> Block:
    """Return the rows of these blocks as one."""
    labels = (*selection.labels, *selection.counted)
    if not blocks:
        return Block(
            np.empty((0, len(selection.numbers))),
            {name: Labels(np.empty(0, np.int32), ()) for name in labels},
            {name: pa.nulls(0) for name in selection.raw},
        )
    places = [block.place for block in blocks]
    starts = np.cumsum([0, *map(len, blocks)])

    def place(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        return places[index](row - int(starts[index]))

    return Block(
        np.concatenate([block.numbers for block in blocks]),
        {name: _join_labels([block.labels[name] for block in blocks]) for name in labels},
        {name: _join_raw([block.raw[name] for block in blocks]) for name in selection.raw},
        place,
    )


def _join_labels(parts: Sequence[Labels]) -> Labels:
    names: dict[str, int] = {}
    codes = []
    for part in parts:
        recode = np.full(len(part.names) + 1, -1, np.int32)
        for code in np.unique(part.codes[part.codes >= 0]):
            recode[code] = names.setdefault(part.names[code], len(names))
        codes.append(recode[part.codes])
    types = {part.type for part in parts if part.names}
    return Labels(np.concatenate(codes), tuple(names), types.pop() if len(types) == 1 else None)


def _join_raw(parts: Sequence[pa.Array]) -> pa.Array:
    if len({part.type for part in parts}) == 1:
        return pa.concat_arrays(parts)
    return array_of([value for part in parts for value in part.to_pylist()])


def positional_names(count: int) -> tuple[str, ...]:
    """Return the names of columns that have none of their own."""
    return tuple(f"x{index}" for index in range(count))


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def matches(name: str, columns: Collection[str]) -> list[str]:
    """Return the exact matches or, failing that, those that differ only in case and spacing."""
    if not isinstance(name, str):
        raise DataError(f"{name!r} is not a column name. Give each name as a string.")
    if name in columns:
        return [other for other in columns if other == name]
    folded = _folded(name)
    return [other for other in columns if _folded(other) == folded]


def resolve(name: str, columns: Collection[str], place: str) -> str:
    """Return the one column of `columns` that `name` means."""
    matched = matches(name, columns)
    if len(matched) == 1:
        return matched[0]
    if matched:
        raise DataError(f'{place} has {len(matched)} columns named like "{name}". Rename one.')
    listed = ", ".join(f'"{other[:60]}"' for other in list(columns)[:_LISTED]) or "none"
    more = f" and {len(columns) - _LISTED} more" if len(columns) > _LISTED else ""
    close = difflib.get_close_matches(name, list(columns), n=1)
    hint = f' Did you mean "{close[0]}"?' if close else ""
    raise DataError(f'{place} has no column "{name}". Its columns are {listed}{more}.{hint}')


def requested(selection: ColumnSelection) -> list[str]:
    """Return each name in a request, once."""
    return list(dict.fromkeys((*selection.numbers, *selection.labels, *selection.raw)))


def positions(selection: ColumnSelection, columns: Sequence[str], place: str) -> dict[str, int]:
    """Return the position in `columns` of each requested name."""
    index = {name: position for position, name in enumerate(columns)}
    unique = len(index) == len(columns)
    return {
        name: index[name if unique and name in index else resolve(name, columns, place)]
        for name in requested(selection)
    }
