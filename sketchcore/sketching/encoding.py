"""From a table's columns to numeric coordinates, and back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.errors import DataError, Option
from sketchcore.records import Record
from sketchcore.sketching.embeddings import Embedding, entry_names
from sketchcore.tables import (
    Block,
    ColumnSelection,
    Expected,
    Labels,
    LabelType,
    TimeForm,
    TimePart,
    typed_array,
)

MAX_COORDINATES = 1024
EXACT_INTEGERS = 2**53  # From here on, several integers are one float.
OTHER = "(other)"
MISSING = "(missing)"

MissingPolicy = Literal["skip", "error", "fill", "keep"]


class Column(Record):
    """One sketched column: a number, or a category if it has `levels`."""

    name: str = Field(min_length=1)
    centre: float = 0.0
    scale: float = Field(default=1.0, ge=1e-300)
    knee: float | None = Field(default=None, gt=0, description="Model asinh(x / knee), not x.")
    integer: bool = False
    bounds: tuple[float, float] | None = Field(default=None, description="In the table's units.")
    usual_range: tuple[float, float] | None = Field(
        default=None, description="Where a release expects the values, if there are no bounds."
    )
    levels: tuple[str, ...] | None = None
    level_type: LabelType | None = Field(
        default=None,
        description="What the levels spell; text for a number stored as text.",
    )
    decimals: int | None = Field(default=None, ge=1, description="The most that a value has.")
    as_printed: bool = Field(default=False, description="Read float32 as the decimal it prints as.")
    complete: bool = Field(default=False, description="No missing value is expected.")
    named: bool = Field(default=True, description="False for a category that nobody asked for.")
    time: TimeForm | None = Field(default=None, description="For seconds since 1970, or a `part`.")
    part: TimePart | None = None
    aside: bool = Field(default=False, description="Neither the features nor the shells see it.")
    added: bool = Field(default=False, description="An extension of the spec brought it.")
    added_levels: int = Field(default=0, ge=0, description="How many extensions appended.")
    optional: bool = Field(default=False, description="A table may lack it.")
    former_names: tuple[str, ...] = ()
    embedding: Embedding | None = Field(
        default=None,
        exclude_if=lambda embedding: embedding is None,
        description="On the last of the columns that stand for a list column.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(ends and ends[0] > ends[1] for ends in (self.bounds, self.usual_range)):
            raise ValueError(f'the lower bound of "{self.name}" is above its upper bound')
        return self

    @property
    def is_time(self) -> bool:
        """Whether it is a time itself, and not a part of one."""
        return self.time is not None and self.part is None

    @property
    def source(self) -> str:
        """The table's column that it is read from."""
        return self.name.rpartition(".")[0] if self.part else self.name

    @cached_property
    def expected(self) -> Expected:
        """What a reader is told of the column."""
        named = Expected(former_names=self.former_names, optional=self.optional)
        if self.levels is not None:
            return replace(named, label_type=self.level_type, levels=self.levels)
        if self.time:
            return replace(named, time=self.time, part=self.part)
        with np.errstate(all="ignore"):
            near = self.restore(self.centre + self.scale * np.array([-4.0, 4.0]))
            low, high = self.bounds or self.usual_range or near
            usual = np.linspace(low, high, 101)
        return replace(named, usual=tuple(usual.tolist()), as_printed=self.as_printed)

    def typed(self, labels: Sequence[str | None]) -> pa.Array:
        """Return a category's labels in its own type, or as text if `OTHER` is among them."""
        return typed_array(labels, self.level_type)

    def transform(self, values: Floats) -> Floats:
        """Return the quantity that is modelled."""
        return values if self.knee is None else np.arcsinh(values / np.float64(self.knee))

    def restore(self, values: Floats) -> Floats:
        """Return modelled values in the table's units."""
        return values if self.knee is None else np.sinh(values) * self.knee


class CountedColumn(Record):
    """A column of many values, of which a sketch keeps the number and the commonest."""

    name: str = Field(min_length=1)
    level_type: LabelType = "text"
    unique: bool = Field(default=False, description="Its values seldom repeat, as ids' do.")
    added: bool = False
    former_names: tuple[str, ...] = ()

    @property
    def expected(self) -> Expected:
        return Expected(self.level_type, many=True, former_names=self.former_names, optional=True)


class Encoding:
    """Columns and a policy for missing values, laid out as coordinates.

    A number takes one coordinate, and a category one for each level and one for other values.
    Under `fill` and `keep`, each then has an indicator of a missing value. Under `keep`, that of a
    `complete` column is there for the gaps that later rows may have, and results do not show it.
    """

    def __init__(self, columns: Sequence[Column], missing: MissingPolicy) -> None:
        self.columns = tuple(columns)
        self.missing = missing
        self.numbers = tuple(column for column in columns if column.levels is None)
        self.categories = tuple(column for column in columns if column.levels is not None)
        self.embeddings = tuple(column.embedding for column in columns if column.embedding)
        self.spans: dict[str, slice] = {}
        names: list[str] = []
        for column in columns:
            coordinates = [column.name]
            if column.levels is not None:
                coordinates = [f"{column.name}={level}" for level in self.levels(column)]
            elif self.imputes:
                coordinates.append(f"{column.name}={MISSING}")
            self.spans[column.name] = slice(len(names), len(names) + len(coordinates))
            names += coordinates
        self.names = tuple(names)

    @property
    def imputes(self) -> bool:
        """Whether a missing value stays in its row, as the centre and an indicator."""
        return self.missing in ("fill", "keep")

    @cached_property
    def plain(self) -> Encoding:
        """The same columns with no indicators of missing values."""
        return Encoding(self.columns, "skip") if self.imputes else self

    def check(self) -> None:
        """Raise ValueError unless the coordinates are few enough and distinct."""
        if (width := len(self.names) - self.imputes * len(self.columns)) > MAX_COORDINATES:
            raise ValueError(
                f"the columns and their levels make {width:,} coordinates and the limit is "
                f"{MAX_COORDINATES:,}; choose fewer columns"
            )
        former = [name for column in self.columns for name in column.former_names]
        for names in ([column.name for column in self.columns] + former, self.names):
            name, times = Counter(names).most_common(1)[0]
            if times > 1:
                raise ValueError(f'"{name}" is named twice; name each column and level once')
        for embedding in self.embeddings:
            plain = {column.name for column in self.numbers if column.knee is None}
            if not plain.issuperset(embedding.outputs) or (
                self.names[self._span_of(embedding)][:: 1 + self.imputes] != embedding.outputs
            ):
                raise ValueError(f'the columns of "{embedding.name}" are not whole and in order')

    def levels(self, column: Column) -> tuple[str, ...]:
        """Return what each coordinate of a category stands for."""
        return (*(column.levels or ()), OTHER, *([MISSING] if self.imputes else []))

    def request(self, *labels: str) -> ColumnSelection:
        """Return what to read from a table, with some further label columns."""
        wanted = [*(column.name for column in self.categories), *labels]
        return ColumnSelection(
            tuple(column.name for column in self.numbers),
            tuple(dict.fromkeys(wanted)),
            lists=tuple(embedding.request for embedding in self.embeddings),
            expected={column.name: column.expected for column in self.columns},
        )

    @cached_property
    def list_of(self) -> dict[str, str]:
        """The list column behind each column that stands for one."""
        return {name: each.name for each in self.embeddings for name in each.outputs}

    @cached_property
    def derived(self) -> set[str]:
        """The columns that a table does not have under their own names."""
        return {*self.list_of, *(column.name for column in self.columns if column.part)}

    def places_in(self, extension: Encoding) -> Integers:
        """Return where each coordinate lies in an encoding that appends columns and levels."""
        places: list[int] = []
        for ours, theirs in zip(self.columns, extension.columns, strict=False):
            span = self.spans[ours.name]
            run = extension.spans[theirs.name].start + np.arange(span.stop - span.start)
            run[len(ours.levels or ()) :] += len(theirs.levels or ()) - len(ours.levels or ())
            places += run.tolist()
        return np.array(places)

    @cached_property
    def rests(self) -> list[int]:
        """The coordinates that hold the length of the rest of a vector."""
        return [self.spans[embedding.outputs[-1]].start for embedding in self.embeddings]

    def _span_of(self, embedding: Embedding) -> slice:
        return slice(self.spans[embedding.outputs[0]].start, self.spans[embedding.outputs[-1]].stop)

    @cached_property
    def full_names(self) -> tuple[str, ...]:
        """The coordinates of the full space, in which a list column has one for each entry."""
        names = list(self.names)
        for embedding in reversed(self.embeddings):
            names[self._span_of(embedding)] = entry_names(embedding.name, embedding.length)
        return tuple(names)

    def lift(self, points: Floats) -> Floats:
        """Return points in the full space, leaving out the rest of each vector."""
        for embedding in reversed(self.embeddings):
            span = self._span_of(embedding)
            before, outputs, after = np.split(points, [span.start, span.stop], axis=1)
            points = np.hstack([before, embedding.lift(outputs[:, :: 1 + self.imputes]), after])
        return points

    def project(self, points: Floats) -> Floats:
        """Return the coordinates of points in the full space."""
        for embedding in self.embeddings:
            start = self._span_of(embedding).start
            before, vectors, after = np.split(points, [start, start + embedding.length], axis=1)
            outputs = np.kron(embedding.project(vectors), [1, 0][: 1 + self.imputes])
            points = np.hstack([before, outputs, after])
        return points

    def columns_at(self, coordinates: Integers) -> list[Column]:
        """Return the columns that these coordinates belong to."""
        return [column for column in self.columns if self.spans[column.name].start in coordinates]

    def positions(self, names: Sequence[str]) -> Integers:
        """Return the coordinates of these columns."""
        every = np.arange(len(self.names))
        return np.concatenate([every[self.spans[name]] for name in names])

    @cached_property
    def measured(self) -> Integers:
        """The coordinates that hold numbers, as opposed to indicators."""
        return np.array([self.spans[column.name].start for column in self.numbers], dtype=np.intp)

    @cached_property
    def in_use(self) -> Integers:
        """The coordinates other than the indicators that are reserved for a later gap."""
        complete = [c.name for c in self.columns if c.complete and self.missing == "keep"]
        hidden = [self.spans[name].stop - 1 for name in complete]
        return np.delete(np.arange(len(self.names)), np.array(hidden, np.intp))

    @cached_property
    def shown(self) -> Integers:
        """The coordinates that results are indexed by: those in use, less times."""
        times = [column.name for column in self.columns if column.time]
        if 0 < len(times) < len(self.columns):
            return np.setdiff1d(self.in_use, self.positions(times))
        return self.in_use

    @cached_property
    def metric(self) -> Integers:
        """The coordinates of a distance: the numbers, and the levels of the named categories."""
        columns = [c for c in self.columns if (c.levels is None or c.named) and not c.time]
        columns = columns or [c for c in self.columns if not c.time] or list(self.columns)
        spans = (self.spans[column.name] for column in columns)
        return np.concatenate([np.arange(span.start, span.stop - self.imputes) for span in spans])

    def widen(self, points: Floats) -> Floats:
        """Return all the coordinates of points that are given on the `shown` ones."""
        wide = np.zeros((*points.shape[:-1], len(self.names)))
        wide[..., self.shown] = points
        return wide

    @cached_property
    def centre(self) -> Floats:
        centre = np.zeros(len(self.names))
        centre[self.measured] = [column.centre for column in self.numbers]
        return centre

    @cached_property
    def scale(self) -> Floats:
        scale = np.ones(len(self.names))
        scale[self.measured] = [column.scale for column in self.numbers]
        return scale

    @cached_property
    def bounds(self) -> Floats:
        """The declared ends of each coordinate, 2 x coordinates; infinite where there are none."""
        bounds = np.tile([[0.0], [1.0]], len(self.names))
        for column, at in zip(self.numbers, self.measured, strict=True):
            bounds[:, at] = column.transform(np.array(column.bounds or (-np.inf, np.inf)))
        return bounds

    def encode(self, block: Block) -> Floats:
        """Return rows x coordinates. Unless it is filled, a missing value stays non-finite."""
        fill = self.imputes
        if not (fill or self.categories or any(column.knee for column in self.numbers)):
            return block.numbers
        points = np.zeros((len(block), len(self.names)), order="F")
        for column, values, at in zip(self.numbers, block.numbers.T, self.measured, strict=True):
            points[:, at] = column.transform(values)
            if fill:
                absent = ~np.isfinite(values)
                points[absent, at] = column.centre
                points[:, at + 1] = absent
        for column in self.categories:
            span, labels = self.spans[column.name], block.labels[column.name]
            codes = recode(labels, column.levels or ())
            points[
                np.arange(len(block)), np.where(codes < 0, span.stop - 1, span.start + codes)
            ] = 1
            if not fill:
                points[codes < 0, span.start] = np.nan
        return points

    def level_codes(self, block: Block) -> Integers:
        """Return categories x rows: the place of a level, with other and missing values last."""
        codes = np.empty((len(self.categories), len(block)), np.uint16)
        for row, column in zip(codes, self.categories, strict=True):
            labels, known = block.labels[column.name], column.levels or ()
            each_name = Labels(np.append(np.arange(len(labels.names)), -1), labels.names)
            places = recode(each_name, known) % (len(known) + 2)
            places.astype(np.uint16).take(labels.codes, out=row, mode="wrap")
        return np.asarray(codes)

    def is_imputed(self, points: Floats, names: Sequence[str]) -> Flags:
        """Return, as points x names, where a column's value stands in for a missing one."""
        if not self.imputes:
            return np.zeros((len(points), len(names)), bool)
        return points[:, [self.spans[name].stop - 1 for name in names]] > 0.5

    def absences(self, block: Block, *others: str) -> dict[str, Flags]:
        """Return, for each column and some further labels, which rows have no usable value."""
        absent = ~np.isfinite(block.numbers)
        names = [self.list_of.get(column.name, column.name) for column in self.numbers]
        numbers = dict(zip(names, absent.T, strict=True))
        labels = [*(column.name for column in self.categories), *others]
        return numbers | {name: block.labels[name].codes < 0 for name in labels}

    def transform(self, points: Floats) -> Floats:
        """Put the log-scaled coordinates of points in the table's units on their scale."""
        points = np.array(points, dtype=np.float64)
        for column, at in zip(self.numbers, self.measured, strict=True):
            points[..., at] = column.transform(points[..., at])
        return points

    def restore(self, points: Floats) -> Floats:
        """Undo `transform`."""
        points = np.array(points, dtype=np.float64)
        for column, at in zip(self.numbers, self.measured, strict=True):
            points[..., at] = column.restore(points[..., at])
        return points

    def decode(self, points: Floats) -> Block:
        """Return the rows that these points stand for: the inverse of `encode`."""
        numbers = np.array(points[:, self.measured], np.float64, order="F")
        for column, values in zip(self.numbers, numbers.T, strict=True):
            values[:] = column.restore(values)
        whole = np.array([column.integer for column in self.numbers], bool)
        rounded = np.rint(numbers)
        # The round trip through the spec's scale must not leave 2.9999999999 for 3.
        numbers = np.where(whole & np.isclose(numbers, rounded, 1e-12, 1e-9), rounded, numbers)
        if self.imputes:
            numbers[points[:, self.measured + 1] > 0.5] = np.nan
        labels = {}
        for column in self.categories:
            names = (*(column.levels or ()), OTHER)
            codes = points[:, self.spans[column.name]].argmax(axis=1)
            labels[column.name] = Labels(np.where(codes < len(names), codes, -1), names)
        return Block(numbers, labels)


def recode(labels: Labels, levels: Sequence[str]) -> Integers:
    """Return each row's place in `levels`: one past the end if it is not there, -1 if missing."""
    places = {level: place for place, level in enumerate(levels)}
    table = np.array([*(places.get(name, len(levels)) for name in labels.names), -1])
    codes: Integers = table[labels.codes]
    return codes


def with_missing_group(labels: Labels) -> Labels:
    """Return the labels of `by`, with the rows that have none in a group of their own."""
    if not (labels.codes < 0).any():
        return labels
    names = tuple(dict.fromkeys([*labels.names, MISSING]))
    return Labels(np.where(labels.codes < 0, names.index(MISSING), labels.codes), names)


def missing_value_error(block: Block, absences: Mapping[str, Flags]) -> DataError:
    """Return the error for the first of a block's rows that lacks a value."""
    row, column = min((int(rows.argmax()), name) for name, rows in absences.items() if rows.any())
    return DataError(
        f'{block.place(row)}: column "{column}" has a missing or infinite value, which the spec '
        "treats as an error. "
        "Repair the data, or make the spec with ",
        Option("missing", "keep"),
        ".",
    )
