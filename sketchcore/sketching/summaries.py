"""A site's summary of its table: enough to agree on a spec without pooling rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
import scipy
from pydantic import Field, model_validator

from sketchcore.arrays import Floats
from sketchcore.errors import DataError, SpecError
from sketchcore.files import PathLike, read_file, write_file
from sketchcore.records import Record, as_list, parse_json, require_version
from sketchcore.sketching.bins import MAX_ORDERS
from sketchcore.sketching.columns import MAX_LEVELS
from sketchcore.sketching.distributions import MIN_ROWS, Distribution, common_levels, number_fields
from sketchcore.sketching.encoding import MAX_COORDINATES, recode
from sketchcore.sketching.layout import find_orders
from sketchcore.sketching.options import SpecOptions
from sketchcore.sketching.pilot import kind_of_labels, kinds_of, pilot_rows, settled, time_forms
from sketchcore.tables import (
    Block,
    ColumnSelection,
    Expected,
    ReadOptions,
    Table,
    ValueParser,
    open_table,
    thin,
)

NEWEST_VERSION = 3
MAX_DESCRIBED = 2 * MAX_COORDINATES
# Text with more different values than this in its first rows, and few repeats, is not read on.
MANY_LABELS = 2000


class Summary(Record):
    """What a site tells the others about its table, so that they can agree on a spec.

    Attributes
    ----------
    count : int
        The table's rows.
    columns, mean : list
        The numeric columns that are described, and the mean of each.
    distributions : list
        Each column's kind, mean, deviation, rounded quantiles, and common values or levels.
    correlations : list
        Between the ranks of the columns in `distributions`, to two decimals.
    orders : list
        The pairs of columns of which the first is at most the second in next to every row.
    read : ReadOptions or None
        How the table was read, for the spec to remember.

    Notes
    -----
    Get one from `summarize`, and give the sites' summaries to `Spec.from_summaries`.

    Examples
    --------
    >>> sc.summarize(rows).save("north.json")
    >>> sc.Summary.load("north.json").count
    600
    """

    version: Literal[3]
    count: int = Field(ge=1, le=2**53)
    distributions: list[Distribution] = Field(min_length=1, max_length=MAX_DESCRIBED)
    correlations: list[list[Annotated[float, Field(ge=-1, le=1)]]]
    orders: list[tuple[str, str]] = Field(default=[], max_length=MAX_ORDERS)
    read: ReadOptions | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_newest_format(cls, content: Any) -> Any:
        if isinstance(content, dict):
            require_version(content, NEWEST_VERSION)
            if content.get("version", 1) in (1, 2):
                from sketchcore.migrations.summaries import upgraded

                return upgraded(content)
        return content

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = {each.name for each in self.distributions}
        sizes = {len(names), len(self.correlations), *map(len, self.correlations)}
        if sizes != {len(self.distributions)} or not names >= {n for o in self.orders for n in o}:
            raise ValueError("the distributions, correlations and orders do not match")
        return self

    @property
    def columns(self) -> list[str]:
        return [each.name for each in self.distributions if each.mean is not None]

    @property
    def mean(self) -> list[float]:
        return [each.mean for each in self.distributions if each.mean is not None]

    def save(self, path: PathLike) -> None:
        """Write the summary as JSON."""
        write_file(path, self.model_dump_json(exclude_defaults=True).encode())

    @classmethod
    def load(cls, path: PathLike) -> Summary:
        """Read the file that `save` wrote."""
        content = parse_json(read_file(path, SpecError), SpecError, str(path))
        return cls.checked(content, SpecError, f"{path} is not a summary")


def summarize(
    data: object, columns: Sequence[str] | None = None, *, read: ReadOptions | None = None
) -> Summary:
    """Summarise a table in one pass and in bounded memory, for `Spec.from_summaries`.

    Each value, level, mean and quantile in the summary rests on at least ten rows, so a smaller
    table gives only its columns' names and kinds. That is not differential privacy.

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
    kinds = kinds_of(table, SpecOptions(columns=named or None))
    kinds = {name: kinds[name] for name in named or kinds if name}
    kinds |= {name: "other" for name, kind in kinds.items() if kind == "records"}
    request = _request(table, kinds, named=bool(named))
    times = time_forms(table, [name for name in kinds if kinds[name] == "time"], None)
    expected = {**request.expected, **{name: Expected(time=times[name]) for name in times}}
    request = replace(request, numbers=(*request.numbers, *times), expected=expected)
    if len(request.numbers) > MAX_COORDINATES or len(kinds) > MAX_DESCRIBED:
        raise DataError(
            f"{table.name} has {len(kinds):,} columns, and a spec takes at most "
            f"{MAX_COORDINATES:,}. Name the columns to use."
        )
    if not request.numbers and not request.labels:
        raise DataError(f"{table.name} has no column of numbers or labels. Check its format.")
    count = 0

    def counted(block: Block) -> Block:
        nonlocal count
        count += len(block)
        return block

    blocks = map(counted, table.blocks(request))
    sample = thin(blocks, request, pilot_rows(len(kinds)), np.random.default_rng(0))
    if not len(sample):
        raise DataError(f"{table.name} has no rows. Check that it is the right table.")

    sample = settled(table, request.numbers, sample)
    numbers = dict(zip(request.numbers, sample.numbers.T, strict=True))
    described: dict[str, dict[str, Any]] = {
        name: {"name": name, "kind": kind} for name, kind in kinds.items()
    }
    for name, labels in sample.labels.items():
        kind = kinds[name]
        if kind == "empty":  # A stream's column can begin after its first rows.
            kind = kind_of_labels(table, name, labels)
        if kind == "number" and name not in numbers:
            parsed = map(ValueParser(table.options, ".").number, labels.names)
            numbers[name] = np.array([*parsed, None], np.float64)[labels.codes]
        described[name] |= {"kind": kind, "present": np.mean(labels.codes >= 0)}
        described[name] |= {"levels": common_levels(labels), "level_type": labels.type}
    for name, values in numbers.items():
        described[name] |= number_fields(values) | {"time": times.get(name)}
        if name in table.digits:
            described[name]["level_type"] = "text"
        if not described[name]["present"]:
            described[name]["kind"] = "empty"
    fields = {
        "version": NEWEST_VERSION,
        "count": count,
        "distributions": list(described.values()),
        "correlations": _rank_correlations(described, numbers, sample).round(2).tolist(),
        "orders": _orders({name: numbers[name] for name in numbers if name not in times}),
        "read": table.options.lasting(),
    }
    return Summary.checked(fields, DataError, f"{table.name} cannot be summarised")


def _request(table: Table, kinds: dict[str, str], *, named: bool) -> ColumnSelection:
    """Choose what to read from the first rows, and mark in `kinds` the text that is not read."""
    numbers = [name for name, kind in kinds.items() if kind in ("number", "boolean")]
    labels = [name for name, kind in kinds.items() if kind == "empty"]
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
    expected = dict.fromkeys(numbers, Expected(as_printed=True))
    expected |= dict.fromkeys(labels, Expected("text", as_printed=True))
    return ColumnSelection(tuple(numbers), tuple(labels), expected=expected)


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
