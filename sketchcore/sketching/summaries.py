"""A site's summary of its table: enough to agree on a spec without pooling rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import numpy as np
import scipy
from pydantic import Field, model_validator

from sketchcore.arrays import Floats
from sketchcore.errors import DataError, SpecError
from sketchcore.files import PathLike, read_file, write_file
from sketchcore.records import Record, as_list, parse_json, require_version
from sketchcore.sketching.bins import MAX_ORDERS
from sketchcore.sketching.columns import MAX_LEVELS, notice
from sketchcore.sketching.distributions import MIN_ROWS, Distribution, common_levels, number_fields
from sketchcore.sketching.encoding import MAX_COORDINATES, recode
from sketchcore.sketching.layout import find_orders
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.pilot import kind_of_labels, pilot_rows
from sketchcore.tables import (
    Block,
    ColumnSelection,
    ReadOptions,
    Table,
    ValueParser,
    open_table,
    thin,
)

NEWEST_VERSION = 2
MAX_DESCRIBED = 2 * MAX_COORDINATES
# Text with more different values than this in its first rows, and few repeats, is not read on.
MANY_LABELS = 2000


class Summary(Record):
    """What a site tells the others about its table, so that they can agree on a spec.

    Attributes
    ----------
    columns : list of str
        The numeric columns that have values.
    count, skipped : int
        The rows that have a value in all of those, and the other rows.
    mean, covariance : list
        Of those `count` rows.
    distributions : list
        For every column, its kind and its rounded quantiles, common values or common levels.
    correlations : list
        Between the ranks of the columns in `distributions`, to two decimals.
    orders : list
        The pairs of columns of which the first is at most the second in next to every row.

    Notes
    -----
    Get one from `summarize`, and give the sites' summaries to `Spec.from_summaries`. A file of
    version 1 has only the counts, the mean and the covariance.

    Examples
    --------
    >>> sc.summarize(rows).save("north.json")
    >>> sc.Summary.load("north.json").count
    600
    """

    version: Literal[1, 2] = 1
    columns: list[str] = Field(max_length=MAX_COORDINATES)
    count: int = Field(ge=0, le=2**53)
    skipped: int = Field(default=0, ge=0, le=2**53)
    mean: list[float]
    covariance: list[list[float]]
    distributions: list[Distribution] = Field(default=[], max_length=MAX_DESCRIBED)
    correlations: list[list[Annotated[float, Field(ge=-1, le=1)]]] = Field(default=[])
    orders: list[tuple[str, str]] = Field(default=[], max_length=MAX_ORDERS)

    @model_validator(mode="before")
    @classmethod
    def _check_version(cls, content: Any) -> Any:
        if isinstance(content, dict):
            require_version(content, NEWEST_VERSION)
        return content

    @model_validator(mode="after")
    def _check(self) -> Self:
        if {len(self.mean), len(self.covariance), *map(len, self.covariance)} != {
            len(self.columns)
        }:
            raise ValueError("the mean and covariance do not match the columns")
        names = {each.name for each in self.distributions}
        sizes = {len(names), len(self.correlations), *map(len, self.correlations)}
        if sizes != {len(self.distributions)} or not names >= {n for o in self.orders for n in o}:
            raise ValueError("the distributions, correlations and orders do not match")
        if self.version == 1 and (names or not (self.columns and self.count)):
            raise ValueError("version 1 has the moments of some rows, and nothing else")
        if self.version == 2 and not (names and names >= set(self.columns) and self.rows):
            raise ValueError("version 2 describes some rows, and each of their columns")
        return self

    @property
    def rows(self) -> int:
        """All the rows that were summarised."""
        return self.count + self.skipped

    def moments(self, names: Sequence[str]) -> Moments:
        if absent := set(names) - set(self.columns):
            raise SpecError(f'A summary lacks "{min(absent)}". Name columns that every site has.')
        at = [self.columns.index(name) for name in names]
        scatter = np.array(self.covariance)[np.ix_(at, at)] * self.count
        return Moments(self.count, np.array(self.mean)[at], scatter)

    def save(self, path: PathLike) -> None:
        """Write the summary as JSON."""
        write_file(path, self.model_dump_json().encode())

    @classmethod
    def load(cls, path: PathLike) -> Summary:
        """Read the file that `save` wrote."""
        content = parse_json(read_file(path, SpecError), SpecError, str(path))
        return cls.checked(content, SpecError, f"{path} is not a summary")


def summarize(
    data: object, columns: Sequence[str] | None = None, *, read: ReadOptions | None = None
) -> Summary:
    """Summarise a table in one pass and in bounded memory, for `Spec.from_summaries`.

    Each value, level and quantile in the summary rests on at least ten rows. That is a precaution,
    and not differential privacy.

    Parameters
    ----------
    data : path, glob, URL, DataFrame, Arrow table, 2-D array, or an iterator of these
    columns : list of str, optional
        By default every column of numbers or text.
    read : ReadOptions, optional

    Returns
    -------
    Summary

    Examples
    --------
    >>> summary = sc.summarize(rows)
    >>> summary.columns, sorted(summary.distributions[2].levels)
    (['x', 'y'], ['north', 'south'])
    """
    table = open_table(data, read)
    named = list(dict.fromkeys(table.resolve(str(name)) for name in as_list(columns) or ()))
    kinds: dict[str, str] = {name: table.columns[name] for name in named or table.columns if name}
    if not named:
        kinds |= dict.fromkeys(table.numeric_columns(), "number")
    kinds |= {name: "other" for name, kind in kinds.items() if kind == "records"}
    request = _request(table, kinds, named=bool(named))
    if len(request.numbers) > MAX_COORDINATES or len(kinds) > MAX_DESCRIBED:
        raise DataError(
            f"{table.name} has {len(kinds):,} columns, and a spec takes at most "
            f"{MAX_COORDINATES:,}. Name the columns to use."
        )
    if not request.numbers and not request.labels:
        raise DataError(f"{table.name} has no column of numbers or labels. Check its format.")
    moments = _RunningMoments(len(request.numbers))
    blocks = moments.adding(table.blocks(request))
    sample = thin(blocks, request, pilot_rows(len(kinds)), np.random.default_rng(0))
    if not len(sample):
        raise DataError(f"{table.name} has no rows. Check that it is the right table.")
    if moments.rows < MIN_ROWS:
        notice(f"{table.name} has fewer than {MIN_ROWS} rows, which its summary can give away.")

    numbers = dict(zip(request.numbers, sample.numbers.T, strict=True))
    described: dict[str, dict[str, Any]] = {
        name: {"name": name, "kind": kind} for name, kind in kinds.items()
    }
    for name, labels in sample.labels.items():
        kind = kind_of_labels(table, name, labels)
        if kind == "number" and name not in numbers:
            parsed = map(ValueParser(table.options, ".").number, labels.names)
            numbers[name] = np.array([*parsed, None], np.float64)[labels.codes]
        levels = None if kind == "time" else common_levels(labels)
        described[name] |= {"kind": kind, "present": np.mean(labels.codes >= 0), "levels": levels}
    for name, values in numbers.items():
        described[name] |= number_fields(values)
    for name, column in zip(request.numbers, moments.columns, strict=True):
        if column and column.count >= MIN_ROWS:
            deviation = column.covariance.item() ** 0.5
            described[name] |= {"mean": column.mean.item(), "deviation": deviation}
            described[name]["present"] = column.count / moments.rows
        if not column:
            described[name]["kind"] = "empty"
        elif described[name]["kind"] != "boolean":
            described[name]["kind"] = "number"
    fields = {
        "version": NEWEST_VERSION,
        **moments.fields(request.numbers),
        "distributions": list(described.values()),
        "correlations": _rank_correlations(described, numbers, sample).round(2).tolist(),
        "orders": _orders(numbers),
    }
    return Summary.checked(fields, DataError, f"{table.name} cannot be summarised")


def _request(table: Table, kinds: dict[str, str], *, named: bool) -> ColumnSelection:
    """Choose what to read from the first rows, and mark in `kinds` the text that is not read."""
    numbers, labels = [], [name for name, kind in kinds.items() if kind == "blank"]
    for name, kind in kinds.items():
        if kind == "number" or (named and _reads_as_numbers(table, name)):
            numbers.append(name)
    texts = [name for name, kind in kinds.items() if kind == "text"]
    for name in () if named else list(texts):
        try:
            table.first_block(ColumnSelection(raw=(name,)))
        except DataError:  # Two columns share the name, which need not stop the others.
            kinds[name] = "other"
            texts.remove(name)
    first = table.first_block(ColumnSelection(tuple(numbers), tuple(texts)))
    # A number with few values may be wanted as a category, whose levels are spelled as in the file.
    for name, values in zip(numbers, first.numbers.T, strict=True):
        if len(np.unique(values)) <= MAX_LEVELS + 1:
            labels.append(name)
    for name in texts:
        if not named and len(first.labels[name].names) > max(MANY_LABELS, 0.9 * len(first)):
            kinds[name] = "unique"
        else:
            labels.append(name)
    return ColumnSelection(tuple(numbers), tuple(dict.fromkeys(labels)))


def _reads_as_numbers(table: Table, name: str) -> bool:
    with suppress(DataError):
        values = table.first_block(ColumnSelection((name,))).numbers
        return table.columns[name] == "blank" or bool(np.isfinite(values).any())
    return False


class _RunningMoments:
    """The moments of each column's values, and of the rows complete in every column with any."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.columns: list[Moments | None] = [None] * width
        self._complete: Moments | None = None
        self._live = np.zeros(width, bool)

    def adding(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            self._add(np.asarray(block.numbers, np.float64))
            yield block

    def _add(self, numbers: Floats) -> None:
        self.rows += len(numbers)
        present = np.isfinite(numbers)
        for at, column in enumerate(self.columns):
            self.columns[at] = _joined(column, numbers[:, at][present[:, at], None])
        live = self._live | present.any(axis=0)
        if (live != self._live).any():  # Every earlier row lacked the column that has now begun.
            self._live, self._complete = live, None
        if live.any():
            complete = present[:, live].all(axis=1)
            self._complete = _joined(self._complete, numbers[complete][:, live])

    def fields(self, names: Sequence[str]) -> dict[str, object]:
        """Return a summary's fields. A few complete rows among many others are not described."""
        columns = [name for name, live in zip(names, self._live, strict=True) if live]
        moments, width = self._complete, len(columns)
        if moments is None or moments.count < MIN_ROWS <= self.rows:
            moments = Moments(0, np.zeros(width), np.zeros((width, width)))
        return {
            "columns": columns,
            "count": moments.count,
            "skipped": self.rows - moments.count,
            "mean": moments.mean.tolist(),
            "covariance": (moments.scatter / max(1, moments.count)).tolist(),
        }


def _joined(moments: Moments | None, points: Floats) -> Moments | None:
    if not len(points):
        return moments
    return moments + Moments.of(points) if moments else Moments.of(points)


def _rank_correlations(
    described: Mapping[str, Mapping[str, Any]], numbers: Mapping[str, Floats], sample: Block
) -> Floats:
    """Return the correlations of the columns' normal scores. Levels rank in the order listed."""
    scores = np.zeros((len(described), len(sample)))
    for score, (name, fields) in zip(scores, described.items(), strict=True):
        if name in numbers:
            values, present = numbers[name], np.isfinite(numbers[name])
        elif fields.get("levels"):
            values = recode(sample.labels[name], list(fields["levels"])).astype(np.float64)
            present = values >= 0
        else:
            continue
        _, places, counts = np.unique(values[present], return_inverse=True, return_counts=True)
        if counts.sum() - counts.max(initial=0) >= MIN_ROWS:
            normal = scipy.special.ndtri((np.cumsum(counts) - counts / 2) / counts.sum())[places]
            score[present] = (normal - normal.mean()) / np.linalg.norm(normal - normal.mean())
    correlations: Floats = scores @ scores.T
    np.fill_diagonal(correlations, 1)
    return correlations


def _orders(numbers: Mapping[str, Floats]) -> list[tuple[str, str]]:
    names = list(numbers)
    return [(names[a], names[b]) for a, b in find_orders(dict(enumerate(numbers.values())))]
