"""A site's means and covariance: enough to agree on a spec without pooling rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from sketchcore.errors import DataError, SpecError
from sketchcore.files import PathLike, read_file, write_file
from sketchcore.records import Record, as_list, parse_json
from sketchcore.sketching.encoding import MAX_COORDINATES
from sketchcore.sketching.moments import Moments
from sketchcore.tables import ColumnSelection, ReadOptions, open_table


class Summary(Record):
    """The count, mean and covariance of the complete rows of a table.

    Notes
    -----
    Get one from `summarize`, and give the sites' summaries to `Spec.from_summaries`.

    Examples
    --------
    >>> sc.summarize(rows).save("north.json")
    >>> sc.Summary.load("north.json").count
    600
    """

    version: Literal[1] = 1
    columns: list[str] = Field(min_length=1, max_length=MAX_COORDINATES)
    count: int = Field(ge=1, le=2**53)
    skipped: int = Field(default=0, ge=0)
    mean: list[float]
    covariance: list[list[float]]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if {len(self.mean), len(self.covariance), *map(len, self.covariance)} != {
            len(self.columns)
        }:
            raise ValueError("the mean and covariance do not match the columns")
        return self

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
    """Summarise a table's numeric columns in one pass, for `Spec.from_summaries`.

    Parameters
    ----------
    data : path, glob, URL, DataFrame, Arrow table, 2-D array, or an iterator of these
    columns : list of str, optional
        By default every numeric column.
    read : ReadOptions, optional

    Returns
    -------
    Summary

    Examples
    --------
    >>> sc.summarize(rows).columns
    ['x', 'y']
    """
    table = open_table(data, read)
    names = [table.resolve(str(name)) for name in as_list(columns) or ()]
    names = names or table.numeric_columns()
    total, seen = None, 0
    for block in table.blocks(ColumnSelection(tuple(names))) if names else ():
        seen += len(block)
        rows = block.numbers[np.isfinite(block.numbers).all(axis=1)].astype(np.float64)
        if len(rows):
            total = total + Moments.of(rows) if total else Moments.of(rows)
    if total is None:
        raise DataError(f"{table.name} has no complete row of numbers. Name the columns to use.")
    fields = {"columns": names, "count": total.count, "skipped": seen - total.count}
    moments = {"mean": total.mean.tolist(), "covariance": total.covariance.tolist()}
    return Summary.checked(fields | moments, DataError, f"{table.name} cannot be summarised")
